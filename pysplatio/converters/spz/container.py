"""The SPZ container: a header, and six byte streams that each hold one attribute of every Gaussian.

The `writer` module describes the content of the streams. All integers are little-endian. The header is:

    offset  type     field
    0       char[4]  magic number, "NGSP"
    4       uint32   version
    8       uint32   number of Gaussians
    12      uint8    SH degree
    13      uint8    fractional bits of the fixed-point positions
    14      uint8    flags: 1 = antialiased, 2 = has extension records
    15      uint8    number of non-empty streams in version 4, otherwise 0
    16      uint32   offset of the stream table (version 4 only)
    20      byte[12] reserved (version 4 only)

In versions 1 to 3, the header, the streams and any extension records are compressed together as one gzip member:

    gzip(header, positions, alphas, colors, scales, rotations, sh, extension records)

In version 4, only the streams are compressed, each as one Zstandard frame (see `zstd_streams`):

    header, extension records, stream table, zstd(positions), zstd(alphas), ..., zstd(sh)

An extension record is a uint32 ID, a uint32 length, and a payload of that length.

SPZ has no field for the up axis. In versions 2 and 3, pysplatio stores it in the extra field of the gzip header, which
other decoders skip.
"""

import math
import shutil
import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from tempfile import SpooledTemporaryFile
from typing import IO, BinaryIO, NamedTuple

import numpy as np
from isal import isal_zlib

from pysplatio.converters.input_checks import check_splat_count
from pysplatio.converters.quantization.quaternions import SmallestThreeLayout
from pysplatio.converters.spz.parallel_gzip import GZIP_FLAG_FEXTRA, ParallelGzipWriter
from pysplatio.converters.spz.zstd_streams import compress_zstd_streams, decompress_zstd_streams
from pysplatio.geometry.vectors import Float3
from pysplatio.kernels.dtypes import Bytes
from pysplatio.runtime.errors import ContentError, ErrorCode
from pysplatio.runtime.limits import MAX_HEADER_BYTES, MIB

SPZ_MAGIC = b"NGSP"
HEADER_STRUCT = struct.Struct("<4sIIBBBB")
STREAM_TABLE_OFFSET_STRUCT = struct.Struct("<I12x")
V4_HEADER_BYTES = HEADER_STRUCT.size + STREAM_TABLE_OFFSET_STRUCT.size
FLAG_ANTIALIASED = 1
FLAG_HAS_EXTENSIONS = 2
# A header with a larger value than one of these is corrupt.
MAX_HEADER_SH_DEGREE = 4
MAX_HEADER_FRACTIONAL_BITS = 30
# The prefix of a file that is read to parse its header. A gzip extra field alone can take 64 KiB.
HEADER_PREFIX_BYTES = 2**17

EXTENSION_HEADER_STRUCT = struct.Struct("<II")
COORDINATE_SYSTEM_EXTENSION_ID = 0xADBE0003
# The directions of +X, +Y and +Z for the extension's values 1 to 16.
COORDINATE_SYSTEM_AXES = "LDB RDB LUB RUB LDF RDF LUF RUF LFD RFD LFU RFU LBD RBD LBU RBU".split()  # noqa: SIM905

# The gzip subfield for the up axis: the ID "Up", the payload length 24 as a uint16, and three doubles.
UP_SUBFIELD_TAG = b"Up\x18\0"
UP_SUBFIELD_STRUCT = struct.Struct("<4s3d")
# The first subfield follows the 10 fixed bytes of the gzip header and the uint16 length of the extra field.
UP_SUBFIELD_OFFSET = 12
GZIP_FLAGS_OFFSET = 3
# The zlib window parameter that selects a gzip wrapper and a 32 KiB window.
GZIP_WBITS = 31
# A compressed stream that grows beyond this size moves from memory to a temporary file.
MAX_SPOOL_MEMORY_BYTES = 16 * MIB

# The encodings that the reader and the writer share.
QUATERNION_LAYOUT = SmallestThreeLayout(10, w_last=True, sign_magnitude=True)
# color byte = 255 * (SPZ_COLOR_SCALE * degree-0 SH coefficient + 0.5)
SPZ_COLOR_SCALE = 0.15
# scale byte = SPZ_CODES_PER_LOG_SCALE * (log scale - SPZ_MIN_LOG_SCALE)
SPZ_CODES_PER_LOG_SCALE = 16
SPZ_MIN_LOG_SCALE = -10


class SpzStreams(NamedTuple):
    """The six streams of N Gaussians, in file order. Each has shape (N, bytes per Gaussian)."""

    positions: Bytes
    alphas: Bytes
    colors: Bytes
    scales: Bytes
    rotations: Bytes
    sh: Bytes

    def select_rows(self, rows: slice) -> "SpzStreams":
        """Return views of the streams of the Gaussians in `rows`."""
        return SpzStreams(*(stream[rows] for stream in self))


@dataclass(frozen=True)
class SpzHeader:
    """The fields of an SPZ header, and the up axis from the gzip extra field if there is one."""

    version: int
    splat_count: int
    sh_degree: int
    fractional_bits: int
    flags: int
    up: Float3 | None = None

    @property
    def stream_row_bytes(self) -> list[int]:
        """The bytes per Gaussian of each stream, in the order of `SpzStreams`."""
        position_bytes = 6 if self.version == 1 else 9
        rotation_bytes = 3 if self.version < 3 else 4
        sh_bytes = 3 * ((self.sh_degree + 1) ** 2 - 1)
        return [position_bytes, 1, 3, 3, rotation_bytes, sh_bytes]

    @property
    def stream_sizes(self) -> list[int]:
        """The uncompressed size of each stream, in bytes."""
        return [self.splat_count * row_bytes for row_bytes in self.stream_row_bytes]

    def to_bytes(self, stream_count: int = 0) -> bytes:
        """Return the 16 bytes that all versions have. Only version 4 records `stream_count`."""
        return HEADER_STRUCT.pack(
            SPZ_MAGIC, self.version, self.splat_count, self.sh_degree, self.fractional_bits, self.flags, stream_count
        )


def read_spz_header(file: BinaryIO, file_bytes: int) -> SpzHeader:
    """Read and validate the header of an SPZ file. Its size, `file_bytes`, limits the number of Gaussians."""
    prefix = file.read(HEADER_PREFIX_BYTES)
    up = _parse_up_subfield(prefix)
    if not prefix.startswith(SPZ_MAGIC):
        prefix = _decompress_gzip(prefix, HEADER_STRUCT.size, require_end=False)
    if not SPZ_MAGIC.startswith(prefix[: len(SPZ_MAGIC)]):
        raise ContentError("the gzip file contains no SPZ scene", code=ErrorCode.UNKNOWN_FORMAT)
    if len(prefix) < HEADER_STRUCT.size:
        raise ContentError("the SPZ header is truncated", code=ErrorCode.CORRUPT_FILE)

    _, version, splat_count, sh_degree, fractional_bits, flags, _ = HEADER_STRUCT.unpack_from(prefix)
    if version not in (1, 2, 3, 4):
        raise ContentError(
            f"SPZ version {version} is not supported; this release reads versions 1 to 4",
            code=ErrorCode.UNSUPPORTED_CONTENT,
        )
    if sh_degree > MAX_HEADER_SH_DEGREE or fractional_bits > MAX_HEADER_FRACTIONAL_BITS:
        raise ContentError(
            f"the SPZ header is damaged: it declares SH degree {sh_degree} and {fractional_bits} fractional bits",
            code=ErrorCode.CORRUPT_FILE,
        )
    return SpzHeader(version, check_splat_count(splat_count, file_bytes), sh_degree, fractional_bits, flags, up)


def _parse_up_subfield(prefix: bytes) -> Float3 | None:
    """Return the up axis from the start of a file, or None unless it is the first subfield of a gzip header."""
    has_up_subfield = (
        len(prefix) > UP_SUBFIELD_OFFSET + UP_SUBFIELD_STRUCT.size
        and prefix[GZIP_FLAGS_OFFSET] == GZIP_FLAG_FEXTRA
        and prefix.startswith(UP_SUBFIELD_TAG, UP_SUBFIELD_OFFSET)
    )
    if not has_up_subfield:
        return None
    _, x, y, z = UP_SUBFIELD_STRUCT.unpack_from(prefix, UP_SUBFIELD_OFFSET)
    if not 0 < math.hypot(x, y, z) < math.inf:
        raise ContentError(
            f"the up axis in the gzip header must be finite and nonzero, got ({x:g}, {y:g}, {z:g})",
            code=ErrorCode.CORRUPT_FILE,
        )
    return x, y, z


def read_streams(data: bytes, header: SpzHeader) -> tuple[SpzStreams, bytes]:
    """Decompress `data`, the content of an SPZ file, and return its streams and its extension records."""
    if header.version < 4:
        flat_streams, extension_records = _read_gzip_container(data, header)
    else:
        flat_streams, extension_records = _read_zstd_container(data, header)
    streams = [
        stream.reshape(header.splat_count, row_bytes)
        for stream, row_bytes in zip(flat_streams, header.stream_row_bytes, strict=True)
    ]
    return SpzStreams(*streams), extension_records


def _read_gzip_container(data: bytes, header: SpzHeader) -> tuple[list[Bytes], bytes]:
    """Return the flat streams and the extension records of versions 1 to 3. The gzip wrapper is optional."""
    stream_sizes = header.stream_sizes
    streams_end = HEADER_STRUCT.size + sum(stream_sizes)
    if not data.startswith(SPZ_MAGIC):
        data = _decompress_gzip(data, streams_end + MAX_HEADER_BYTES, require_end=True)
    has_unexpected_bytes = len(data) > streams_end and not header.flags & FLAG_HAS_EXTENSIONS
    if len(data) < streams_end or has_unexpected_bytes:
        raise ContentError(
            f"the SPZ header declares {header.splat_count:,} Gaussians, which need {streams_end:,} bytes, "
            f"but the uncompressed size is {len(data):,}",
            code=ErrorCode.CORRUPT_FILE,
        )
    all_streams = np.frombuffer(data, np.uint8, count=sum(stream_sizes), offset=HEADER_STRUCT.size)
    return np.split(all_streams, np.cumsum(stream_sizes)[:-1]), data[streams_end:]


def _decompress_gzip(data: bytes, max_bytes: int, *, require_end: bool) -> bytes:
    """Decompress at most `max_bytes` of a gzip member. With `require_end`, that must be the entire member."""
    decompressor = isal_zlib.decompressobj(GZIP_WBITS)
    try:
        uncompressed = decompressor.decompress(data, max_bytes)
    except isal_zlib.error as error:  # type: ignore[misc]
        raise ContentError(f"the gzip stream is damaged: {error}", code=ErrorCode.CORRUPT_FILE) from None
    if require_end and not decompressor.eof:
        if len(uncompressed) == max_bytes:
            raise ContentError("the gzip stream is longer than the SPZ header declares", code=ErrorCode.CORRUPT_FILE)
        raise ContentError("the gzip stream is truncated", code=ErrorCode.CORRUPT_FILE)
    return uncompressed


def _read_zstd_container(data: bytes, header: SpzHeader) -> tuple[list[Bytes], bytes]:
    """Return the flat streams and the extension records of version 4."""
    if len(data) < V4_HEADER_BYTES:
        raise ContentError("the SPZ header is truncated", code=ErrorCode.CORRUPT_FILE)
    (table_offset,) = STREAM_TABLE_OFFSET_STRUCT.unpack_from(data, HEADER_STRUCT.size)
    if table_offset < V4_HEADER_BYTES:
        raise ContentError(
            f"the offset of the SPZ stream table must be at least {V4_HEADER_BYTES}, got {table_offset}",
            code=ErrorCode.CORRUPT_FILE,
        )
    streams = decompress_zstd_streams(data, table_offset, header.stream_sizes)
    return streams, data[V4_HEADER_BYTES : min(table_offset, MAX_HEADER_BYTES)]


def parse_axes_extension(extension_records: bytes) -> str | None:
    """Return the axes, such as "RUB", that the coordinate system extension declares, or None if there is none."""
    offset = 0
    while offset + EXTENSION_HEADER_STRUCT.size <= len(extension_records):
        extension_id, payload_bytes = EXTENSION_HEADER_STRUCT.unpack_from(extension_records, offset)
        offset += EXTENSION_HEADER_STRUCT.size
        if extension_id == COORDINATE_SYSTEM_EXTENSION_ID:
            coordinate_system = int.from_bytes(extension_records[offset : offset + payload_bytes], "little")
            if 1 <= coordinate_system <= len(COORDINATE_SYSTEM_AXES):
                return COORDINATE_SYSTEM_AXES[coordinate_system - 1]
        offset += payload_bytes
    return None


def write_container(file: BinaryIO, header: SpzHeader, blocks: Iterable[SpzStreams], max_compression: bool) -> None:
    """Compress the streams and write a complete SPZ file.

    Each block holds some rows of all six streams, but the file stores one entire stream after another. So each stream
    is compressed into a separate spool file, and the spools are concatenated after the last block.

    Args:
        file: The output.
        header: The header to write.
        blocks: Consecutive rows of the streams, `header.splat_count` rows in total.
        max_compression: Whether to use the slowest and strongest lossless compression.
    """
    if header.version < 4:
        _write_gzip_container(file, header, blocks, max_compression)
    else:
        _write_zstd_container(file, header, blocks, max_compression)


def _write_gzip_container(
    file: BinaryIO, header: SpzHeader, blocks: Iterable[SpzStreams], max_compression: bool
) -> None:
    # Part 0 of the gzip member is the SPZ header, and parts 1 to 6 are the streams.
    with _open_spools(1 + len(SpzStreams._fields)) as spools:
        gzip_writer = ParallelGzipWriter(spools, max_compression)
        gzip_writer.append_to_parts({0: np.frombuffer(header.to_bytes(), np.uint8)})
        for streams in blocks:
            gzip_writer.append_to_parts(dict(enumerate(streams, start=1)))
        extra_field = UP_SUBFIELD_STRUCT.pack(UP_SUBFIELD_TAG, *header.up) if header.up else b""
        file.write(gzip_writer.build_header(extra_field))
        _concatenate_spools(spools, file)
        file.write(gzip_writer.build_trailer())


def _write_zstd_container(
    file: BinaryIO, header: SpzHeader, blocks: Iterable[SpzStreams], max_compression: bool
) -> None:
    with _open_spools(len(SpzStreams._fields)) as spools:
        table_entries = compress_zstd_streams(
            blocks, header.splat_count, header.stream_row_bytes, spools, max_compression
        )
        file.write(header.to_bytes(stream_count=len(table_entries)))
        # No extension records are written, so the stream table directly follows the header.
        file.write(STREAM_TABLE_OFFSET_STRUCT.pack(V4_HEADER_BYTES))
        file.writelines(table_entries)
        _concatenate_spools(spools, file)


@contextmanager
def _open_spools(spool_count: int) -> Iterator[list[IO[bytes]]]:
    with ExitStack() as stack:
        yield [stack.enter_context(SpooledTemporaryFile(MAX_SPOOL_MEMORY_BYTES)) for _ in range(spool_count)]


def _concatenate_spools(spools: Sequence[IO[bytes]], file: BinaryIO) -> None:
    for spool in spools:
        spool.seek(0)
        shutil.copyfileobj(spool, file, MAX_SPOOL_MEMORY_BYTES)
