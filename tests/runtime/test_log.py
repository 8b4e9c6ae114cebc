"""The paths in warnings and in usage errors."""

import pickle
from pathlib import Path

import pytest

from pysplatio.runtime.errors import UsageError, format_message
from pysplatio.runtime.log import CollectedWarning, alias_path_in_warnings, collect_warnings, log_warning


def test_logged_warning_begins_with_its_path(caplog):
    log_warning("the file has padding", path=Path("a.ply"))
    log_warning("the scene is empty")
    assert caplog.messages == ["a.ply: the file has padding", "the scene is empty"]


def test_collected_warning_keeps_its_aliased_path_separate():
    with collect_warnings() as warnings, alias_path_in_warnings("staging/", "memory://bucket/"):
        log_warning("the file has padding", path="staging/a.ply")
    assert warnings == [CollectedWarning(message="the file has padding", path="memory://bucket/a.ply")]


@pytest.mark.parametrize(
    ("implied_path", "expected"),
    [("a.ply", "text"), ("./a.ply", "text"), ("b.ply", "a.ply: text"), (None, "a.ply: text")],
)
def test_only_implied_path_is_omitted_from_message(implied_path, expected):
    assert format_message("text", "a.ply", implied_path) == expected


def test_usage_error_keeps_its_path_when_pickled():
    error = pickle.loads(pickle.dumps(UsageError("level must be 0", path=Path("a.ply"), hint="omit level")))
    assert error.path == "a.ply"
    assert error.cause == "level must be 0"
    assert str(error) == "a.ply: level must be 0; omit level"
