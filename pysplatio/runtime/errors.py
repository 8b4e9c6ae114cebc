"""The package's exception classes and error codes. Each message is one line that can be shown to a user."""

import errno
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from numbers import Real
from pathlib import PurePath

StrPath = str | os.PathLike[str]


class ErrorCode(StrEnum):
    """The category of a `SplatioError`. Programs should test the code, because the wording of messages can change.

    Attributes:
        INVALID_ARGUMENT: An argument has an invalid value, or conflicts with another.
        OUTPUT_EXISTS: The output exists, and `force` was not given.
        MISSING_DEPENDENCY: An optional package is not installed.
        DEVICE_UNAVAILABLE: The GPU is missing or does not work.
        OUT_OF_MEMORY: The host or the GPU has too little free memory.
        NOT_FOUND: A file or directory does not exist.
        IO_ERROR: The operating system or a remote store failed to read or write.
        UNKNOWN_FORMAT: The input is not in a format that can be read.
        WRITE_ONLY_FORMAT: The input is in a format that can be written but not read.
        UNSUPPORTED_CONTENT: The input is valid, but has a version or a feature that is not supported.
        NOT_A_SCENE: The input is a mesh or a point cloud.
        CORRUPT_FILE: The input is empty, truncated or damaged.
        MISSING_PART: A file that belongs to the input is missing.
        MISSING_COLUMN: The input lacks a required attribute of the Gaussians.
        INVALID_CONTENT: The data is malformed in another way, or does not suit the operation.
        LIMIT_EXCEEDED: The data is larger than a documented limit.
        UNREPRESENTABLE: The output format cannot store the scene.
        UNREACHABLE_TARGET: Compression cannot meet the target PSNR or size with the given options.
    """

    INVALID_ARGUMENT = "invalid_argument"
    OUTPUT_EXISTS = "output_exists"
    MISSING_DEPENDENCY = "missing_dependency"
    DEVICE_UNAVAILABLE = "device_unavailable"
    OUT_OF_MEMORY = "out_of_memory"
    NOT_FOUND = "not_found"
    IO_ERROR = "io_error"
    UNKNOWN_FORMAT = "unknown_format"
    WRITE_ONLY_FORMAT = "write_only_format"
    UNSUPPORTED_CONTENT = "unsupported_content"
    NOT_A_SCENE = "not_a_scene"
    CORRUPT_FILE = "corrupt_file"
    MISSING_PART = "missing_part"
    MISSING_COLUMN = "missing_column"
    INVALID_CONTENT = "invalid_content"
    LIMIT_EXCEEDED = "limit_exceeded"
    UNREPRESENTABLE = "unrepresentable"
    UNREACHABLE_TARGET = "unreachable_target"


class SplatioError(Exception):
    """The base class of every error that the package raises on purpose.

    Args:
        cause: What is wrong. It names its subject, and the parameter and value where there is one.
        code: The error's category. Each subclass has a default.
        hint: What the user can do about it, or None. `str(error)` appends it to the cause.

    Attributes:
        cause: The message, without the hint or a path.
        code: The `ErrorCode`. Programs should test this, and not the message.
        hint: The advice, or None.
    """

    code = ErrorCode.INVALID_CONTENT

    def __init__(self, cause: str, *, code: ErrorCode | None = None, hint: str | None = None) -> None:
        super().__init__(cause)
        self.cause = cause
        self.code = code or self.code
        self.hint = hint

    @property
    def description(self) -> str:
        """The cause and the hint, without a path."""
        return f"{self.cause}; {self.hint}" if self.hint else self.cause

    def __str__(self) -> str:
        return self.description


class UsageError(SplatioError, ValueError):
    """The arguments of a call are invalid. The CLI exits with status 2.

    Args:
        cause: What is wrong.
        path: The input or output that the arguments do not suit, or None. `str(error)` begins with it.
        code: The error's category.
        hint: What the user can do about it, or None.

    Attributes:
        path: The path or URL as a string, or None if the error does not concern one file.
    """

    code = ErrorCode.INVALID_ARGUMENT

    def __init__(
        self, cause: str, *, path: StrPath | None = None, code: ErrorCode | None = None, hint: str | None = None
    ) -> None:
        super().__init__(cause, code=code, hint=hint)
        self.path = None if path is None else os.fspath(path)

    def __str__(self) -> str:
        return format_message(self.description, self.path)


class DeviceError(SplatioError):
    """The GPU is missing, does not work, or has too little memory."""

    code = ErrorCode.DEVICE_UNAVAILABLE


class GpuCapacityError(DeviceError):
    """The job does not fit on the GPU. With `device="auto"`, it is repeated on the CPU."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause, code=ErrorCode.OUT_OF_MEMORY, hint='use --device cpu (in Python, device="cpu")')


class ContentError(SplatioError):
    """A scene's data is invalid. For data that comes from a file, a `FileError` is raised instead."""


class FileError(SplatioError):
    """A file cannot be read or written.

    Args:
        path: The file. `str(error)` begins with it.
        cause: What is wrong.
        code: The error's category.
        hint: What the user can do about it, or None.

    Attributes:
        path: The path or URL of the file, as a string.
    """

    code = ErrorCode.IO_ERROR

    def __init__(self, path: StrPath, cause: str, *, code: ErrorCode | None = None, hint: str | None = None) -> None:
        super().__init__(cause, code=code, hint=hint)
        self.path = os.fspath(path)
        # Unpickling calls the constructor with `args`.
        self.args = (self.path, cause)

    def __str__(self) -> str:
        return format_message(self.description, self.path)


def format_message(message: str, path: str | None, implied_path: StrPath | None = None) -> str:
    """Return "path: message", or only `message` if `path` is None or is `implied_path`, which the caller shows."""
    # Readers report a `Path`, which has lost the "./" or the trailing slash of the user's text.
    if path is None or (implied_path is not None and PurePath(path) == PurePath(implied_path)):
        return message
    return f"{path}: {message}"


def check_positive_integer(value: object, name: str) -> None:
    """Raise `UsageError` unless the argument `name` is None or a positive integer. Floats such as 1e6 are accepted."""
    if value is None:
        return
    if not (isinstance(value, Real) and 1 <= float(value) < math.inf and value % 1 == 0):
        raise UsageError(f"{name} must be a positive integer, got {value!r}")


@contextmanager
def add_path_to_errors(path: StrPath) -> Iterator[None]:
    """Convert a `ContentError`, `OSError` or `MemoryError` from the block to a `FileError` for `path`."""
    try:
        yield
    except ContentError as error:
        raise FileError(path, error.cause, code=error.code, hint=error.hint) from error
    except OSError as error:
        code = ErrorCode.NOT_FOUND if error.errno == errno.ENOENT else ErrorCode.IO_ERROR
        raise FileError(path, error.strerror or str(error), code=code) from error
    except MemoryError as error:
        raise FileError(path, "there is not enough memory to process the file", code=ErrorCode.OUT_OF_MEMORY) from error
