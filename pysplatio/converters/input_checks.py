"""Checks of the untrusted counts and file names that compressed and multi-file formats declare."""

from pathlib import Path, PurePosixPath, PureWindowsPath

from pysplatio.runtime.errors import ContentError, ErrorCode
from pysplatio.runtime.limits import BASE_SPLAT_COUNT_LIMIT, MAX_SPLAT_COUNT, MAX_SPLATS_PER_FILE_BYTE

# Error messages quote at most this many characters of a value from a file.
MAX_QUOTED_COUNT_LENGTH = 40
MAX_QUOTED_NAME_LENGTH = 80


def check_splat_count(count: object, stored_bytes: int) -> int:
    """Return a declared Gaussian count after validating it. Call this before allocating memory for the Gaussians.

    Raises:
        ContentError: If `count` is not a non-negative integer, or is larger than any real file of `stored_bytes` holds.
    """
    if not isinstance(count, int) or isinstance(count, bool) or count < 0:
        raise ContentError(
            f"the Gaussian count must be a non-negative integer, got {str(count)[:MAX_QUOTED_COUNT_LENGTH]!r}"
        )
    max_count = min(MAX_SPLAT_COUNT, BASE_SPLAT_COUNT_LIMIT + MAX_SPLATS_PER_FILE_BYTE * stored_bytes)
    if count > max_count:
        raise ContentError(
            f"the file claims {count:,} Gaussians in {stored_bytes:,} bytes, which exceeds the limit of {max_count:,}",
            code=ErrorCode.LIMIT_EXCEEDED,
        )
    return count


def check_relative_name(name: object) -> str:
    """Return a referenced file name, with forward slashes.

    Raises:
        ContentError: If `name` is not a relative path that stays inside the scene's directory or archive.
    """
    if not isinstance(name, str) or not name or "\0" in name:
        raise ContentError(f"the reference {_truncate_name(name)!r} is not a file name")
    # Windows path syntax recognizes both separators, and drive letters.
    windows_path = PureWindowsPath(name)
    if windows_path.anchor or ".." in windows_path.parts or ":" in name:
        raise ContentError(f"the referenced file {_truncate_name(name)!r} is outside the scene's directory")
    return str(PurePosixPath(*windows_path.parts))


def resolve_referenced_file(directory: Path, name: object) -> Path:
    """Return the path of the file `name` in `directory`.

    Raises:
        ContentError: If the file is missing, or if `name` or a symbolic link leads outside `directory`.
    """
    path = directory / check_relative_name(name)
    if not path.resolve().is_relative_to(directory.resolve()):
        raise ContentError(f"the referenced file {_truncate_name(name)!r} links to outside the scene's directory")
    if not path.is_file():
        raise ContentError(
            f"the scene needs the file {_truncate_name(name)}, which is missing", code=ErrorCode.MISSING_PART
        )
    return path


def _truncate_name(name: object) -> str:
    return str(name)[:MAX_QUOTED_NAME_LENGTH]
