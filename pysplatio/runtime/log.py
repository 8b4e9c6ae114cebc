"""Warnings that tell the user what was repaired, assumed or omitted. They go to the `pysplatio` logger."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from pysplatio.runtime.errors import StrPath, format_message

logger = logging.getLogger("pysplatio")


class CollectedWarning(NamedTuple):
    """A warning's message, and the path or URL of the file that it concerns, or None."""

    message: str
    path: str | None


_collected_warnings: ContextVar[list[CollectedWarning] | None] = ContextVar("collected_warnings", default=None)
_path_aliases: dict[str, str] = {}


def log_warning(message: str, *, path: StrPath | None = None) -> None:
    """Log a warning, or add it to the list of the innermost active `collect_warnings`.

    If the warning concerns one file, pass it as `path`. The logged text is then "path: message".
    """
    message = _apply_path_aliases(message)
    path = None if path is None else _apply_path_aliases(os.fspath(path))
    warnings = _collected_warnings.get()
    if warnings is None:
        logger.warning("%s", format_message(message, path))
    else:
        warnings.append(CollectedWarning(message, path))


@contextmanager
def collect_warnings() -> Iterator[list[CollectedWarning]]:
    """Yield a list that receives warnings instead of the logger.

    This applies to the calling thread and to the jobs that it starts through `pysplatio.runtime.threads`.
    """
    warnings: list[CollectedWarning] = []
    token = _collected_warnings.set(warnings)
    try:
        yield warnings
    finally:
        _collected_warnings.reset(token)


def _apply_path_aliases(text: str) -> str:
    # Iterate over a copy, because other threads may add aliases.
    for path, alias in list(_path_aliases.items()):
        text = text.replace(path, alias)
    return text


@contextmanager
def alias_path_in_warnings(path: str, alias: str) -> Iterator[Callable[[str], str]]:
    """Replace `path` by `alias` in the warnings of all threads, for example a temporary download by its URL.

    Yields:
        A function that applies all active aliases to any text.
    """
    _path_aliases[path] = alias
    try:
        yield _apply_path_aliases
    finally:
        del _path_aliases[path]


def format_count(count: int, noun: str) -> str:
    """Format a count with a noun that has a regular plural, as in "1 file" or "1,200 files"."""
    plural_suffix = "" if count == 1 else "s"
    return f"{count:,} {noun}{plural_suffix}"
