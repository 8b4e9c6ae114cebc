"""The parsers of option values."""

import pytest

from pysplatio.cli.options import parse_byte_count, parse_count


@pytest.mark.parametrize(
    ("text", "expected"),
    [("80000", 80_000), ("7b", 7), ("5MB", 5_000_000), ("24.5 KiB", 25_088), ("2mi", 2 * 2**20), ("1G", 10**9)],
)
def test_byte_count_accepts_decimal_and_binary_prefixes(text, expected):
    assert parse_byte_count(text) == expected


@pytest.mark.parametrize("text", ["", "k", "-1", "5MB", "1e3"])
def test_count_rejects_malformed_text(text):
    with pytest.raises(ValueError, match=repr(text)):
        parse_count(text)
