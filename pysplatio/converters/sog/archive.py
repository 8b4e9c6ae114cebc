"""Reads the files of one SOG from a directory or a ZIP archive, with limits on their sizes."""

import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from pysplatio.converters.input_checks import check_relative_name, resolve_referenced_file
from pysplatio.converters.json_fields import parse_json_object
from pysplatio.converters.sog.layout import META_FILE_NAME
from pysplatio.converters.sog.textures import decode_webp, parse_webp_size
from pysplatio.kernels.dtypes import Bytes
from pysplatio.runtime.errors import ContentError, ErrorCode
from pysplatio.runtime.limits import MAX_SOG_META_BYTES

ZIP_MAGIC = b"PK"
# A texture may have this many pixels for each one that is needed, and MAX_PADDING_PIXELS more.
MAX_TEXTURE_OVERSIZE_FACTOR = 4
MAX_PADDING_PIXELS = 2**16
# Twice the size of uncompressed RGBA.
MAX_FILE_BYTES_PER_PIXEL = 8


class SogArchive:
    """The files of one SOG. No file is kept open, so several threads can read textures at once.

    Args:
        path: A ZIP archive, or a JSON file whose directory contains the other files.

    Attributes:
        meta: The parsed meta.json of the archive, or the parsed JSON file.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        with path.open("rb") as file:
            self._is_zip = file.read(len(ZIP_MAGIC)) == ZIP_MAGIC
        self._member_directory = self._find_member_directory() if self._is_zip else PurePosixPath()
        meta_file_name = META_FILE_NAME if self._is_zip else path.name
        self.meta = parse_json_object(self._read_file(meta_file_name, MAX_SOG_META_BYTES), meta_file_name)

    def measure_stored_bytes(self, file_names: Iterable[str]) -> int:
        """Return the total size of the distinct files in `file_names`, or for a ZIP archive the archive's size."""
        if self._is_zip:
            return self._path.stat().st_size
        paths = {resolve_referenced_file(self._path.parent, file_name) for file_name in file_names}
        return sum(path.stat().st_size for path in paths)

    def read_texture(self, file_name: str, expected_pixel_count: int) -> Bytes:
        """Return a texture as (H, W, 4) RGBA. One far larger than `expected_pixel_count` is rejected, not decoded."""
        max_pixel_count = MAX_TEXTURE_OVERSIZE_FACTOR * expected_pixel_count + MAX_PADDING_PIXELS
        data = self._read_file(file_name, MAX_FILE_BYTES_PER_PIXEL * max_pixel_count)
        width, height = parse_webp_size(data)
        if width * height > max_pixel_count:
            raise ContentError(
                f"{file_name:.80} has {width} x {height} pixels, "
                f"but the limit for {expected_pixel_count:,} values is {max_pixel_count:,}",
                code=ErrorCode.LIMIT_EXCEEDED,
            )
        return decode_webp(data, file_name)

    def _find_member_directory(self) -> PurePosixPath:
        """Return the directory of the archive's topmost meta.json. Users often zip a directory instead of its files."""
        with self._open_zip() as archive:
            member_paths = [PurePosixPath(name) for name in archive.namelist()]
        meta_paths = [path for path in member_paths if path.name == META_FILE_NAME]
        if not meta_paths:
            raise ContentError(f"the ZIP archive contains no {META_FILE_NAME}", code=ErrorCode.UNKNOWN_FORMAT)
        return min(meta_paths, key=lambda path: len(path.parts)).parent

    def _read_file(self, file_name: str, max_bytes: int) -> bytes:
        read_prefix = self._read_zip_member_prefix if self._is_zip else self._read_directory_file_prefix
        data = read_prefix(file_name, max_bytes + 1)
        if len(data) > max_bytes:
            raise ContentError(
                f"{file_name:.80} is larger than the limit of {max_bytes:,} bytes", code=ErrorCode.LIMIT_EXCEEDED
            )
        return data

    def _read_directory_file_prefix(self, file_name: str, max_bytes: int) -> bytes:
        # The user named the JSON file, so unlike the files that it refers to, it may be a link to another directory.
        path = self._path if file_name == self._path.name else resolve_referenced_file(self._path.parent, file_name)
        with path.open("rb") as file:
            # `read` allocates the requested size in advance, and the limit can be far above the size of the file.
            return file.read(min(max_bytes, path.stat().st_size + 1))

    def _read_zip_member_prefix(self, file_name: str, max_bytes: int) -> bytes:
        with self._open_zip() as archive:
            member_name = str(self._member_directory / check_relative_name(file_name))
            if member_name not in archive.namelist():
                raise ContentError(f"{file_name:.80} is missing from the ZIP archive", code=ErrorCode.MISSING_PART)
            method = archive.getinfo(member_name).compress_type
            if method not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ContentError(
                    f"{file_name:.80} must be stored or deflated, but has ZIP compression method {method}",
                    code=ErrorCode.UNSUPPORTED_CONTENT,
                )
            with archive.open(member_name) as member:
                return member.read(max_bytes)

    @contextmanager
    def _open_zip(self) -> Iterator[zipfile.ZipFile]:
        try:
            with zipfile.ZipFile(self._path) as archive:
                yield archive
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
            raise ContentError(
                f"the ZIP archive is damaged or truncated: {error}", code=ErrorCode.CORRUPT_FILE
            ) from None
