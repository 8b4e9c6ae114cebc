"""The compression of SPZ version 4: a stream table, followed by one Zstandard frame per stream.

A table entry is the compressed size and the uncompressed size of a stream, as two little-endian uint64 values. An empty
stream, such as the SH of a scene of degree 0, has neither an entry nor a frame.
"""

import struct
from collections.abc import Iterable, Sequence
from typing import IO, NamedTuple

import numpy as np
import zstandard

from pysplatio.kernels.dtypes import Bytes
from pysplatio.runtime.errors import ContentError, ErrorCode
from pysplatio.runtime.threads import parallel_map

STREAM_TABLE_ENTRY_STRUCT = struct.Struct("<QQ")

DEFAULT_ZSTD_LEVEL = 6
MAX_COMPRESSION_ZSTD_LEVEL = 17
# Only SH has long matches, and they are far apart: neighbors, or Gaussians that came from the same palette entry,
# repeat entire rows. A stream with wider rows than MAX_NARROW_ROW_BYTES is SH, and gets a wider search.
MAX_NARROW_ROW_BYTES = 9
SH_ZSTD_LEVEL = 8
SH_ZSTD_PARAMETERS = {"window_log": 23, "hash_log": 21, "min_match": 7, "search_log": 3}


class _ZstdFrame(NamedTuple):
    data: memoryview
    uncompressed_size: int


def decompress_zstd_streams(data: bytes, table_offset: int, stream_sizes: Sequence[int]) -> list[Bytes]:
    """Decompress the streams of a file in parallel, and return each as a flat array.

    Args:
        data: The content of the file.
        table_offset: The offset of the stream table in `data`.
        stream_sizes: The uncompressed size of each stream in bytes, according to the header. Sizes may be 0.
    """
    frames = _parse_stream_table(data, table_offset, [size for size in stream_sizes if size])
    # Start with the last stream, SH, because it usually takes longest.
    reversed_streams = parallel_map(_decompress_frame, frames[::-1])
    nonempty_streams = reversed(reversed_streams)
    return [next(nonempty_streams) if size else np.empty(0, np.uint8) for size in stream_sizes]


def _parse_stream_table(data: bytes, table_offset: int, expected_sizes: Sequence[int]) -> list[_ZstdFrame]:
    """Locate the frames in `data`, and check that the table has the uncompressed sizes that the header implies."""
    table_end = table_offset + STREAM_TABLE_ENTRY_STRUCT.size * len(expected_sizes)
    if table_end > len(data):
        raise ContentError("the SPZ stream table is truncated", code=ErrorCode.CORRUPT_FILE)
    entries = STREAM_TABLE_ENTRY_STRUCT.iter_unpack(data[table_offset:table_end])
    frames = []
    frame_offset = table_end
    for (compressed_size, uncompressed_size), expected_size in zip(entries, expected_sizes, strict=True):
        if uncompressed_size != expected_size:
            raise ContentError(
                f"the SPZ stream table lists {uncompressed_size:,} bytes where the header implies {expected_size:,}",
                code=ErrorCode.CORRUPT_FILE,
            )
        frame_end = frame_offset + compressed_size
        if frame_end > len(data):
            raise ContentError(
                f"the SPZ data is truncated: a stream ends at byte {frame_end:,}, but the size is {len(data):,}",
                code=ErrorCode.CORRUPT_FILE,
            )
        frames.append(_ZstdFrame(memoryview(data)[frame_offset:frame_end], uncompressed_size))
        frame_offset = frame_end
    return frames


def _decompress_frame(frame: _ZstdFrame) -> Bytes:
    # The spare byte detects a stream that is too long, without decompressing the rest of it.
    buffer = np.empty(frame.uncompressed_size + 1, np.uint8)
    try:
        byte_count = zstandard.ZstdDecompressor().stream_reader(frame.data).readinto(buffer.data)
    except zstandard.ZstdError as error:
        raise ContentError(f"an SPZ stream is damaged: {error}", code=ErrorCode.CORRUPT_FILE) from None
    if byte_count != frame.uncompressed_size:
        raise ContentError(
            f"an SPZ stream does not have the {frame.uncompressed_size:,} bytes that the header implies",
            code=ErrorCode.CORRUPT_FILE,
        )
    return buffer[:byte_count]


def compress_zstd_streams(
    blocks: Iterable[Sequence[Bytes]],
    row_count: int,
    stream_row_bytes: Sequence[int],
    spools: Sequence[IO[bytes]],
    max_compression: bool,
) -> list[bytes]:
    """Compress the streams in parallel, each into one frame, and return the entries of the stream table.

    Args:
        blocks: Consecutive rows of the streams. A block has one contiguous array per stream.
        row_count: The total number of rows in the blocks.
        stream_row_bytes: The bytes per row of each stream.
        spools: An empty file for the frame of each stream.
        max_compression: Whether to use the slowest and strongest level.
    """
    writers = {
        stream_index: _FrameWriter(spools[stream_index], row_count, row_bytes, max_compression)
        for stream_index, row_bytes in enumerate(stream_row_bytes)
        if row_count and row_bytes
    }

    def append_block(streams: Sequence[Bytes]) -> None:
        # Start with the last stream, SH, because it usually takes longest.
        stream_indices = [index for index in reversed(writers) if streams[index].size]
        parallel_map(lambda index: writers[index].append_rows(streams[index]), stream_indices)

    for streams in blocks:
        append_block(streams)
    return parallel_map(_FrameWriter.finish_frame, list(writers.values()))


class _FrameWriter:
    """Compresses one stream into one Zstandard frame, a block of rows at a time."""

    def __init__(self, spool: IO[bytes], row_count: int, row_bytes: int, max_compression: bool) -> None:
        self._spool = spool
        self._uncompressed_size = row_count * row_bytes
        overrides = {}
        if max_compression:
            level = MAX_COMPRESSION_ZSTD_LEVEL
        elif row_bytes > MAX_NARROW_ROW_BYTES:
            level = SH_ZSTD_LEVEL
            overrides = SH_ZSTD_PARAMETERS
        else:
            level = DEFAULT_ZSTD_LEVEL
        parameters = zstandard.ZstdCompressionParameters.from_level(
            level, source_size=self._uncompressed_size, write_checksum=True, **overrides
        )
        self._compressor = zstandard.ZstdCompressor(compression_params=parameters).compressobj(self._uncompressed_size)

    def append_rows(self, rows: Bytes) -> None:
        """Compress the next rows of the stream."""
        self._spool.write(self._compressor.compress(rows.data))

    def finish_frame(self) -> bytes:
        """Write the end of the frame, and return its entry of the stream table."""
        self._spool.write(self._compressor.flush())
        return STREAM_TABLE_ENTRY_STRUCT.pack(self._spool.tell(), self._uncompressed_size)
