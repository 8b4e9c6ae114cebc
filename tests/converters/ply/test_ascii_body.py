import pytest

import pysplatio as sio
from pysplatio.converters.ply.ascii_body import MAX_LINE_LENGTH
from pysplatio.runtime.errors import ErrorCode
from tests.converters.ply.samples import COLUMNS, SPLATS
from tests.support.plyfiles import write_ply_columns
from tests.support.scenes import assert_same_splats


@pytest.mark.parametrize("line_ending", [b"\r\n", b"\r", b" \n\n"])
def test_load_accepts_any_line_ending(path, line_ending):
    data = write_ply_columns(path, COLUMNS, text=True).read_bytes()
    path.write_bytes(data.replace(b"\n", line_ending).rstrip())
    assert_same_splats(sio.load(path).splats, SPLATS)


@pytest.mark.parametrize(
    ("edit_tokens", "expected_text"),
    [
        (lambda tokens: tokens[:-2], "line 50 has 36 values.* 38 columns"),
        (lambda tokens: [tokens[0], "0,25", *tokens[2:]], "line 50: '0,25' .* float32 for y"),
    ],
)
def test_error_names_the_invalid_line(path, edit_tokens, expected_text):
    lines = write_ply_columns(path, COLUMNS, text=True).read_text().splitlines()
    lines[49] = " ".join(edit_tokens(lines[49].split()))
    path.write_text("\n".join(lines))
    with pytest.raises(sio.FileError, match=expected_text):
        sio.load(path)


def test_line_over_the_length_limit_is_rejected_instead_of_split_into_rows(path):
    *lines, last_line = write_ply_columns(path, COLUMNS, text=True).read_text().splitlines()
    lines[-1] = lines[-1].ljust(MAX_LINE_LENGTH) + last_line
    path.write_text("\n".join(lines))
    with pytest.raises(sio.FileError, match=f"line {len(lines)} ") as error:
        sio.load(path)
    assert error.value.code == ErrorCode.LIMIT_EXCEEDED
