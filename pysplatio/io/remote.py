"""Support for fsspec URLs. Inputs and outputs are staged in a local directory, so formats handle only local paths."""

import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

from pysplatio.converters.input_checks import check_relative_name
from pysplatio.io.registry import list_readable_index_names
from pysplatio.runtime.atomic_files import TEMPORARY_SUFFIX, create_temporary_directory, make_output_exists_error
from pysplatio.runtime.errors import ErrorCode, FileError, SplatioError, StrPath, UsageError, add_path_to_errors
from pysplatio.runtime.log import alias_path_in_warnings

# An argument that may be a URL. Any other value, such as a local path, a scene or None, passes through unchanged.
Argument = TypeVar("Argument")

# These stores make an object visible only when its upload is complete.
OBJECT_STORE_PROTOCOLS = {"s3", "s3a", "gs", "gcs", "az", "abfs", "abfss", "oss"}
# A remote directory has this file while images are being uploaded to it.
INCOMPLETE_MARKER_FILE_NAME = "UNFINISHED"
MAX_ERROR_MESSAGE_LENGTH = 300
# A scheme has at least two characters, so that a Windows drive letter is not one.
URL_PATTERN = r"[A-Za-z][\w+.-]+://"
# Characters that Windows forbids in file names, and names that are empty or consist of dots.
UNSAFE_FILE_NAME_PATTERN = r'[\\:*"<>|]|^\.*$'


def is_url(path: object) -> bool:
    """Return whether `path` is a string that starts with a URL scheme."""
    return isinstance(path, str) and bool(re.match(URL_PATTERN, path))


def join_path_or_url(directory: str, relative_name: str) -> str:
    """Append `relative_name`, which has forward slashes, to a local or remote directory."""
    join = posixpath.join if is_url(directory) else os.path.join
    return join(directory, *relative_name.split("/"))


def strip_file_scheme(path: Argument) -> Argument | str:
    """Convert a file:// URL to a local path, and return anything else unchanged."""
    if not (isinstance(path, str) and path.startswith("file://")):
        return path
    from urllib.request import url2pathname

    return url2pathname(path.removeprefix("file://").removeprefix("localhost"))


def get_file_name(path: StrPath) -> str:
    """Return the last component of a local path, or of a URL without its query string."""
    path = strip_file_scheme(path)
    if not is_url(path):
        return Path(path).name
    _, name = _split_url(str(path))
    return name


def _split_url(url: str) -> tuple[str, str]:
    """Return the URL of the parent directory, and the file name without the query string."""
    url_without_query, _, _ = url.partition("?")
    parent_url, _, name = url_without_query.rstrip("/").rpartition("/")
    return parent_url, name


@contextmanager
def open_filesystem(path: StrPath) -> Iterator[tuple[Any, str]]:
    """Yield the fsspec filesystem of a URL or a local path, and the path within that filesystem.

    Errors in the block are raised as a `FileError` that names `path`.
    """
    import fsspec

    with add_path_to_errors(path):
        try:
            if is_url(path):
                filesystem, filesystem_path = fsspec.url_to_fs(path)
            else:
                filesystem = fsspec.filesystem("file")
                filesystem_path = Path(os.path.abspath(path)).as_posix()  # noqa: PTH100
            filesystem.invalidate_cache()
            yield filesystem, filesystem_path.rstrip("/") or filesystem_path
        except FileNotFoundError as error:
            raise FileError(path, "No such file or directory", code=ErrorCode.NOT_FOUND) from error
        except (SplatioError, OSError, MemoryError):
            raise
        except Exception as error:
            # The client library of each store has its own exception classes.
            message = " ".join(str(error).split())[:MAX_ERROR_MESSAGE_LENGTH]
            raise FileError(path, message or type(error).__name__) from error


def find_path_beside(path: StrPath, reference_file: StrPath) -> PurePosixPath | None:
    """Return `path` relative to the directory of `reference_file`, or None if it is outside. Either may be a URL."""
    with open_filesystem(reference_file) as (reference_filesystem, reference_path):
        directory = posixpath.normpath(posixpath.dirname(reference_path))
    with open_filesystem(path) as (filesystem, filesystem_path):
        candidate = PurePosixPath(posixpath.normpath(filesystem_path))
    if filesystem != reference_filesystem or not candidate.is_relative_to(directory):
        return None
    return candidate.relative_to(directory)


@contextmanager
def _create_staging_path(url: str) -> Iterator[Path]:
    """Yield a path with the URL's file name in an empty temporary directory. Errors and warnings show the URL."""
    parent_url, name = _split_url(url)
    with (
        create_temporary_directory() as directory,
        alias_path_in_warnings(f"{directory}{os.sep}", f"{parent_url}/") as restore_url,
    ):
        try:
            yield directory / re.sub(UNSAFE_FILE_NAME_PATTERN, "_", name)
        except FileError as error:
            raise FileError(
                restore_url(error.path), restore_url(error.cause), code=error.code, hint=error.hint
            ) from error
        except UsageError as error:
            path = None if error.path is None else restore_url(error.path)
            raise UsageError(restore_url(error.cause), path=path, code=error.code, hint=error.hint) from error


@contextmanager
def stage_input(source: Argument) -> Iterator[Argument | StrPath]:
    """Yield a temporary local copy of the file or directory at a URL, or `source` itself if it is not a URL.

    The index file of a multi-file scene is downloaded with its whole directory.
    """
    location = strip_file_scheme(source)
    if not is_url(location):
        yield location
        return
    url = str(location)
    with _create_staging_path(url) as local_path:
        with open_filesystem(url) as (filesystem, remote_path):
            if local_path.name in list_readable_index_names():
                _download_directory(filesystem, posixpath.dirname(remote_path), local_path.parent)
            elif filesystem.info(remote_path)["type"] == "directory":
                _download_directory(filesystem, remote_path, local_path)
            else:
                filesystem.get_file(remote_path, str(local_path))
        yield local_path


@contextmanager
def stage_single_file(path: StrPath) -> Iterator[StrPath]:
    """Yield a temporary local copy of only the file at a URL, even if it is an index file, or else `path` itself."""
    if not is_url(path):
        yield path
        return
    with _create_staging_path(str(path)) as local_path:
        with open_filesystem(path) as (filesystem, remote_path):
            filesystem.get_file(remote_path, str(local_path))
        yield local_path


def _download_directory(filesystem: Any, remote_directory: str, local_directory: Path) -> None:
    for remote_path in filesystem.find(remote_directory):
        # Object stores can list a placeholder object for each directory.
        if remote_path.endswith("/"):
            continue
        local_file = local_directory / check_relative_name(remote_path[len(remote_directory) + 1 :])
        local_file.parent.mkdir(parents=True, exist_ok=True)
        filesystem.get_file(remote_path, str(local_file))


@contextmanager
def stage_output(output: Argument, force: bool) -> Iterator[Argument | StrPath]:
    """Yield a temporary local path for an output at a URL, or `output` itself if it is not a URL.

    If the block succeeds, everything that it wrote at that path and beside it is uploaded. Existing remote files are
    replaced only if `force` is set.
    """
    location = strip_file_scheme(output)
    if not is_url(location):
        yield location
        return
    url = str(location)
    with open_filesystem(url) as (filesystem, remote_path):
        if not force and filesystem.isfile(remote_path):
            raise make_output_exists_error(url)
    with _create_staging_path(url) as local_path:
        # A trailing slash tells a command to write a directory.
        yield f"{local_path}/" if url.endswith("/") else local_path
        _upload_output(local_path, url, force)


def _upload_output(local_path: Path, url: str, force: bool) -> None:
    """Upload the staging directory of `local_path`.

    A store cannot change several files atomically. So that no reader accepts a partial upload, an index file is
    removed first and uploaded last, and a directory of images has a marker file in the meantime.
    """
    staging_directory = local_path.parent
    files = [file for file in staging_directory.rglob("*") if file.is_file()]
    files.sort(key=lambda file: (file == local_path, file))
    with open_filesystem(url) as (filesystem, remote_path):
        remote_parent = posixpath.dirname(remote_path)
        uploads = {
            file: posixpath.join(remote_parent, file.relative_to(staging_directory).as_posix()) for file in files
        }
        if not force and any(map(filesystem.exists, uploads.values())):
            raise make_output_exists_error(url)
        if local_path.is_dir():
            _upload_image_directory(filesystem, uploads, remote_path, force)
            return
        if local_path.is_file() and filesystem.isdir(remote_path):
            raise FileError(url, "the output path exists and is not a regular file")
        if len(uploads) > 1 and filesystem.exists(remote_path):
            filesystem.rm_file(remote_path)
        for file, destination in uploads.items():
            upload_file(filesystem, file, destination)


def _upload_image_directory(filesystem: Any, uploads: dict[Path, str], remote_directory: str, force: bool) -> None:
    """Upload each file of `uploads` to its remote path, and remove the extra frames of an earlier, longer turntable."""
    files = list(uploads)
    is_turntable = bool(files) and files[0].stem.isdecimal()
    stale_names = []
    if force and is_turntable:
        new_names = [file.name for file in files]
        from pysplatio.io.frame_manifest import find_stale_frames

        stale_names = find_stale_frames(lambda name: filesystem.cat_file(f"{remote_directory}/{name}"), new_names)
    filesystem.makedirs(remote_directory, exist_ok=True)
    filesystem.pipe_file(f"{remote_directory}/{INCOMPLETE_MARKER_FILE_NAME}", b"")
    for file, destination in uploads.items():
        upload_file(filesystem, file, destination)
    for name in (*stale_names, INCOMPLETE_MARKER_FILE_NAME):
        filesystem.rm_file(f"{remote_directory}/{name}")


def upload_file(filesystem: Any, file: Path, remote_path: str) -> None:
    """Upload `file` so that `remote_path` never holds a part of it."""
    protocols = [filesystem.protocol] if isinstance(filesystem.protocol, str) else filesystem.protocol
    if OBJECT_STORE_PROTOCOLS.intersection(protocols):
        filesystem.put_file(str(file), remote_path)
        return
    remote_directory = posixpath.dirname(remote_path)
    temporary_path = f"{remote_directory}/.splatio-{os.urandom(6).hex()}{TEMPORARY_SUFFIX}"
    filesystem.makedirs(remote_directory, exist_ok=True)
    filesystem.put_file(str(file), temporary_path)
    filesystem.mv(temporary_path, remote_path)
