"""Atomic replacement of outputs that consist of several files.

Wherever the process is killed, a reader never finds a mix of old and new files that looks like a complete output.
"""

import ctypes
import glob
import json
import os
import shutil
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pysplatio.runtime.atomic_files import (
    allocate_temporary_path,
    check_output_path,
    commit_temporary_path,
    defer_termination_signals,
    flush_to_disk,
)
from pysplatio.runtime.errors import FileError, StrPath, add_path_to_errors

# Arguments of Linux's renameat2, from <fcntl.h> and <linux/fs.h>.
AT_FDCWD = -100
RENAME_EXCHANGE = 2

# The length of the random part of a directory's name.
RANDOM_HEX_DIGIT_COUNT = 8


def _generate_random_hex() -> str:
    return os.urandom(RANDOM_HEX_DIGIT_COUNT // 2).hex()


@contextmanager
def _create_staging_directory(path: StrPath, names: list[str], force: bool) -> Iterator[Path]:
    """Check that the files `names` can be written to the directory `path`, and yield an empty temporary directory.

    The temporary directory is inside `path` if that exists, and next to it otherwise. Errors name the final paths.
    """
    directory = Path(path)
    with add_path_to_errors(path):
        if directory.is_dir():
            for name in names:
                if (directory / name).parent.exists():
                    check_output_path(directory / name, force)
            sibling = directory / names[-1]
        elif directory.exists():
            raise FileError(path, "the output path exists and is not a directory")
        else:
            check_output_path(directory, force)
            sibling = directory

        with allocate_temporary_path(sibling) as staging_directory:
            staging_directory.mkdir()
            try:
                yield staging_directory
            except FileError as error:
                failed_path = Path(error.path)
                if failed_path.parent != staging_directory:
                    raise
                raise FileError(directory / failed_path.name, error.cause, code=error.code, hint=error.hint) from error


@contextmanager
def stage_image_directory(
    path: StrPath, names: list[str], force: bool, stale_names: Collection[str] = ()
) -> Iterator[Path]:
    """Yield an empty directory to write images to, and move them to `path` if the block ends without an error.

    Args:
        path: The output directory. It is created if necessary, and unrelated files in it are kept.
        names: The names of all the files that the block writes, with the first image first.
        force: Whether existing files may be replaced.
        stale_names: Files of a previous output, which are removed from `path` in the same step.
    """
    directory = Path(path)
    with _create_staging_directory(path, names, force) as staging_directory:
        yield staging_directory
        with defer_termination_signals():
            if not directory.is_dir():
                staging_directory.rename(directory)
            elif not _try_exchange_directories(staging_directory, directory.resolve(), {*names, *stale_names}):
                _move_files_with_rollback(staging_directory, directory, names, stale_names)


def _try_exchange_directories(staging_directory: Path, directory: Path, replaced_names: set[str]) -> bool:
    """Replace `directory` by the staging directory inside it in one system call, and return whether that was done.

    Only Linux can do this. It is not attempted if anything but the replaced files would change: if the directory has
    other files, is the working directory, or would get another owner, group or device.
    """
    unrelated_names = {file.name for file in directory.iterdir()} - replaced_names - {staging_directory.name}
    renameat2 = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    statuses = [path.stat() for path in (staging_directory, directory, directory.parent)]
    owners_and_devices = {(status.st_uid, status.st_gid, status.st_dev) for status in statuses}
    if renameat2 is None or unrelated_names or len(owners_and_devices) > 1:
        return False
    if directory == Path.cwd() or not os.access(directory.parent, os.W_OK):
        return False

    # After the exchange, `sibling` holds the old files, and is removed at the end of the block.
    with allocate_temporary_path(directory) as sibling:
        shutil.copymode(directory, staging_directory)
        staging_directory.rename(sibling)
        if renameat2(AT_FDCWD, bytes(sibling), AT_FDCWD, bytes(directory), RENAME_EXCHANGE) != 0:
            sibling.rename(staging_directory)
            return False
    return True


def _move_files_with_rollback(
    staging_directory: Path, directory: Path, names: list[str], stale_names: Collection[str]
) -> None:
    """Move all the old files to a backup directory, and then move the new files in. An error undoes every move.

    The backup is not hidden, so that a user can find it after a kill. The first image is the first file to be removed
    and the last to be added, so an incomplete sequence never has one.
    """
    backup_directory = directory / f"replaced-{_generate_random_hex()}"
    old_names = [name for name in (*names, *stale_names) if os.path.lexists(directory / name)]
    moves = [(directory / name, backup_directory / name) for name in old_names]
    moves += [(staging_directory / name, directory / name) for name in reversed(names)]
    backup_directory.mkdir()
    for completed_count, (source, destination) in enumerate(moves):
        try:
            source.rename(destination)
        except OSError:
            for original_path, moved_path in reversed(moves[:completed_count]):
                moved_path.rename(original_path)
            backup_directory.rmdir()
            raise
    shutil.rmtree(backup_directory)


def write_multi_file_output(
    entry_path: Path, files: dict[str, bytes], previous_files: set[Path], force: bool, durable: bool
) -> None:
    """Write a scene that consists of a JSON entry file and the part files that it references.

    An existing scene stays readable at every step. Its entry is first replaced by one that references temporary
    copies of the new parts. Then the parts are replaced, then the entry again, and then the copies are removed.

    Args:
        entry_path: The path of the entry file. The parts are written relative to its directory.
        files: The contents of each file by relative name. The last is the entry, whose name here is ignored.
        previous_files: The files of the scene that is replaced. Those that the new scene does not have are removed.
        force: Whether existing files may be replaced.
        durable: Whether to flush each file to disk before it replaces another.
    """
    directory = entry_path.parent
    *part_names, default_entry_name = files
    entry_data = files[default_entry_name]
    parts = {name: files[name] for name in part_names}
    output_files = parts | {entry_path.name: entry_data}

    with _create_staging_directory(directory, list(output_files), force) as staging_directory:
        _write_files(staging_directory, output_files, durable)
        if not directory.is_dir():
            staging_directory.rename(directory)
            return

        is_replacing = entry_path.exists()
        copies_name = f"{entry_path.name}.{_generate_random_hex()}.parts"
        if is_replacing:
            interim_entry_data = _redirect_part_references(entry_data, part_names, copies_name)
            _write_files(staging_directory / copies_name, parts | {entry_path.name: interim_entry_data}, durable)

        with defer_termination_signals():
            if is_replacing:
                (staging_directory / copies_name).rename(directory / copies_name)
                commit_temporary_path(directory / copies_name / entry_path.name, entry_path)
            for name in output_files:
                (directory / name).parent.mkdir(exist_ok=True)
                commit_temporary_path(staging_directory / name, directory / name)
            _remove_obsolete_files(entry_path, previous_files - {directory / name for name in output_files})


def _write_files(directory: Path, files: dict[str, bytes], durable: bool) -> None:
    for name, data in files.items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        if durable:
            flush_to_disk(path)


def _redirect_part_references(entry_data: bytes, part_names: list[str], subdirectory: str) -> bytes:
    """Prefix each part's name in the JSON text `entry_data` with `subdirectory`."""
    for name in part_names:
        entry_data = entry_data.replace(json.dumps(name).encode(), json.dumps(f"{subdirectory}/{name}").encode())
    return entry_data


def _remove_obsolete_files(entry_path: Path, obsolete_files: set[Path]) -> None:
    """Remove `obsolete_files`, the directories that become empty, and the copies of parts from this or a killed run."""
    for file in obsolete_files:
        file.unlink(missing_ok=True)
        with suppress(OSError):
            file.parent.rmdir()
    random_hex_pattern = "[0-9a-f]" * RANDOM_HEX_DIGIT_COUNT
    for copies_directory in entry_path.parent.glob(f"{glob.escape(entry_path.name)}.{random_hex_pattern}.parts"):
        shutil.rmtree(copies_directory)
