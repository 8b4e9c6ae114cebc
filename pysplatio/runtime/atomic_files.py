"""Atomic output: a file is written under a temporary name, and renamed only when it is complete.

Temporary paths are named `.splatio-<hash of the output's name>-<random>.partial`, and are in the output's directory.
"""

import errno
import os
import shutil
import signal
import threading
import time
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

from pysplatio.runtime.errors import ErrorCode, FileError, StrPath, UsageError, add_path_to_errors
from pysplatio.runtime.threads import register_after_fork

TEMPORARY_SUFFIX = ".partial"
# A temporary path that has not been modified for this long was left by a process that was killed.
STALE_TEMPORARY_AGE_SECONDS = 24 * 3600
COMMIT_POLL_INTERVAL_SECONDS = 0.001
TERMINATION_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]

_active_temporary_paths: set[Path] = set()
# The threads that are inside `defer_termination_signals`.
_committing_thread_ids: set[int] = set()
# A forked child must not remove the files that its parent is writing, nor wait for its parent's threads.
register_after_fork(_active_temporary_paths.clear)
register_after_fork(_committing_thread_ids.clear)


def _get_temporary_prefix(output_path: Path) -> str:
    return f".splatio-{zlib.crc32(os.fsencode(output_path.name)):08x}"


def _list_temporary_paths(directory: Path) -> list[Path]:
    with suppress(OSError):
        return list(directory.glob(f".splatio-*{TEMPORARY_SUFFIX}"))
    return []


def _remove_path(path: Path) -> None:
    """Remove a file or a directory tree, and ignore any failure."""
    with suppress(OSError):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()


# The cache keeps a batch from listing the same directory again for each output.
@lru_cache(256)
def _remove_stale_temporary_paths(directory: Path) -> None:
    for temporary_path in _list_temporary_paths(directory):
        with suppress(OSError):
            if temporary_path.lstat().st_mtime < time.time() - STALE_TEMPORARY_AGE_SECONDS:
                _remove_path(temporary_path)


def remove_temporary_paths_for_outputs(output_paths: Iterable[Path]) -> None:
    """Remove the temporary paths of these outputs, whatever their age. No process may still be writing the outputs."""
    prefixes_by_directory = defaultdict[Path, set[str]](set)
    for output_path in output_paths:
        prefixes_by_directory[output_path.parent].add(_get_temporary_prefix(output_path))
    for directory, prefixes in prefixes_by_directory.items():
        for temporary_path in _list_temporary_paths(directory):
            prefix, _, _ = temporary_path.name.rpartition("-")
            if prefix in prefixes:
                _remove_path(temporary_path)


@contextmanager
def allocate_temporary_path(path: Path) -> Iterator[Path]:
    """Yield an unused hidden path next to `path`. Any file or directory that is there on exit is removed."""
    _remove_stale_temporary_paths(path.parent)
    temporary_path = path.parent / f"{_get_temporary_prefix(path)}-{os.urandom(6).hex()}{TEMPORARY_SUFFIX}"
    _active_temporary_paths.add(temporary_path)
    try:
        yield temporary_path
    finally:
        _remove_path(temporary_path)
        _active_temporary_paths.discard(temporary_path)


@contextmanager
def create_temporary_directory() -> Iterator[Path]:
    """Yield a system temporary directory, which is removed on exit or by `remove_active_temporary_paths`."""
    import tempfile

    with tempfile.TemporaryDirectory(prefix="splatio-") as name:
        directory = Path(name)
        _active_temporary_paths.add(directory)
        try:
            yield directory
        finally:
            _active_temporary_paths.discard(directory)


@contextmanager
def defer_termination_signals() -> Iterator[None]:
    """Protect a short sequence of renames from interruption.

    On the main thread, termination signals are delivered after the block. On any thread,
    `remove_active_temporary_paths` waits for the block to end.
    """
    deferred_signals: list[int] = []

    def defer_signal(signum: int, _frame: object) -> None:
        deferred_signals.append(signum)

    previous_handlers = {}
    # Only the main thread can install handlers, and a handler that was not installed from Python cannot be restored.
    if threading.current_thread() is threading.main_thread():
        for signum in TERMINATION_SIGNALS:
            if signal.getsignal(signum) is not None:
                previous_handlers[signum] = signal.signal(signum, defer_signal)
    _committing_thread_ids.add(threading.get_ident())
    try:
        yield
    finally:
        _committing_thread_ids.discard(threading.get_ident())
        for signum, handler in previous_handlers.items():
            signal.signal(signum, handler)
        for signum in deferred_signals:
            signal.raise_signal(signum)


def remove_active_temporary_paths() -> None:
    """Remove all temporary paths of this process, which is about to exit without running its `finally` blocks."""
    while _committing_thread_ids:
        time.sleep(COMMIT_POLL_INTERVAL_SECONDS)
    for temporary_path in list(_active_temporary_paths):
        # Other threads may still be adding files to a directory. Renaming it first stops them.
        with suppress(OSError):
            temporary_path = temporary_path.rename(temporary_path.with_suffix(".discarded"))
        _remove_path(temporary_path)


def commit_temporary_path(temporary_path: Path, path: Path) -> None:
    """Atomically rename `temporary_path` to `path`, keeping the permissions of a file that it replaces."""
    if path.exists():
        shutil.copymode(path, temporary_path)
    temporary_path.replace(path)


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to, which replaces `path` if the block ends without an error.

    If `path` is a symbolic link, its target is replaced.
    """
    real_path = Path(os.path.realpath(path))
    with allocate_temporary_path(real_path) as temporary_path:
        yield temporary_path
        commit_temporary_path(temporary_path, real_path)


def preallocate_file(file: BinaryIO, byte_count: int) -> None:
    """Reserve disk space for a file, if the system and the file system support that.

    A full disk is then reported before any work is done, and Linux writes the file about 25% faster.
    """
    if hasattr(os, "posix_fallocate"):
        try:
            os.posix_fallocate(file.fileno(), 0, byte_count)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.EOPNOTSUPP):
                raise


def flush_to_disk(path: Path) -> None:
    """Wait until the contents of a file are on the storage device."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def make_output_exists_error(path: StrPath) -> UsageError:
    """Create the error for an output that exists and may not be replaced."""
    return UsageError(
        "the output already exists",
        path=path,
        code=ErrorCode.OUTPUT_EXISTS,
        hint="to replace it, use --force (in Python, force=True)",
    )


def check_output_path(path: StrPath, force: bool) -> None:
    """Check that an output file may be written. Call this before any expensive work.

    Raises:
        FileError: If the parent directory does not exist, or `path` exists and is not a regular file.
        UsageError: If the file exists and `force` is false.
    """
    path = Path(path)
    with add_path_to_errors(path):
        if not path.parent.is_dir():
            raise FileError(path, f"the output directory {path.parent} does not exist", code=ErrorCode.NOT_FOUND)
        if path.exists() and not path.is_file():
            raise FileError(path, "the output path exists and is not a regular file")
        if path.exists() and not force:
            raise make_output_exists_error(path)


@contextmanager
def create_output_file(path: StrPath, force: bool) -> Iterator[Path]:
    """Like `replace_atomically`, but replace an existing file only if `force` is true, and add `path` to errors."""
    check_output_path(path, force)
    with add_path_to_errors(path), replace_atomically(Path(path)) as temporary_path:
        yield temporary_path
        # Another process may have created the output in the meantime.
        check_output_path(path, force)
