"""Multithreaded gzip compression whose output is one standard gzip member, as every SPZ loader expects.

As in pigz, the input is split into chunks that are deflated independently. Each chunk ends with a sync flush, which
aligns it to a byte and does not end the stream, so the concatenation of the chunks is one valid deflate stream.
"""

import struct
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import IO, Any, NamedTuple

from isal import isal_zlib
from zlib_ng import zlib_ng

from pysplatio.kernels.dtypes import Bytes
from pysplatio.runtime.threads import parallel_map, split_into_slices

# The fixed part of a gzip header (RFC 1952): magic number and method, flags, time, extra flags, operating system.
GZIP_HEADER_STRUCT = struct.Struct("<3sBIBB")
GZIP_MAGIC_AND_METHOD = b"\x1f\x8b\x08"
GZIP_FLAG_FEXTRA = 4
GZIP_OS_UNKNOWN = 255
# An empty deflate block that is marked as the last one.
FINAL_DEFLATE_BLOCK = b"\x03\0"
# The zlib window parameter that selects a 32 KiB window and no wrapper.
RAW_DEFLATE_WBITS = -15

# The uncompressed size of one job.
DEFLATE_CHUNK_BYTES = 2**18
# The size of the sample on which compressors are compared, by default and for maximum compression.
FAST_SAMPLE_BYTES = 2**16
MAX_COMPRESSION_SAMPLE_BYTES = 2**17
# ISA-L is four times as fast as zlib-ng, so zlib-ng is used only if its output is smaller by this fraction.
MIN_ZLIB_NG_SAVING_FRACTION = 0.01

# Creates a raw deflate compressor that has the interface of `zlib.compressobj()`.
DeflaterFactory = Callable[[], Any]

ISAL_DEFLATER: DeflaterFactory = partial(isal_zlib.compressobj, 2, wbits=RAW_DEFLATE_WBITS)
ZLIB_NG_DEFLATER: DeflaterFactory = partial(zlib_ng.compressobj, 4, wbits=RAW_DEFLATE_WBITS, memLevel=9)
# These strategies avoid short matches, which often cost more bits than they save. A low memory level gives short
# deflate blocks, whose Huffman codes adapt to a histogram that drifts along the stream.
MAX_COMPRESSION_DEFLATERS: list[DeflaterFactory] = [
    partial(zlib_ng.compressobj, 7, wbits=RAW_DEFLATE_WBITS, memLevel=memory_level, strategy=strategy)
    for strategy in (zlib_ng.Z_FILTERED, zlib_ng.Z_RLE, zlib_ng.Z_HUFFMAN_ONLY)
    for memory_level in (4, 6, 9)
]


class _Chunk(NamedTuple):
    part_index: int
    data: memoryview
    create_deflater: DeflaterFactory


class ParallelGzipWriter:
    """Compresses several parts that grow at the same time, and that are concatenated in the output.

    The gzip member is `build_header()`, the content of each spool in order, and `build_trailer()`.

    Args:
        spools: An empty file for the compressed data of each part.
        max_compression: Whether to choose compressors for size alone, instead of for size and speed.
    """

    def __init__(self, spools: Sequence[IO[bytes]], max_compression: bool) -> None:
        self._spools = spools
        self._select_deflater = _select_max_compression_deflater if max_compression else _select_fast_deflater
        self._checksums = [0] * len(spools)
        self._uncompressed_sizes = [0] * len(spools)

    def append_to_parts(self, arrays_by_part: Mapping[int, Bytes]) -> None:
        """Append each contiguous array to the part with its index, using the compressor that suits that array."""
        views_by_part = {index: array.data.cast("B") for index, array in arrays_by_part.items() if array.size}
        deflaters = parallel_map(self._select_deflater, list(views_by_part.values()))
        chunks = [
            _Chunk(part_index, view[byte_range], create_deflater)
            for (part_index, view), create_deflater in zip(views_by_part.items(), deflaters, strict=True)
            for byte_range in split_into_slices(len(view), DEFLATE_CHUNK_BYTES)
        ]
        deflated_chunks = parallel_map(lambda chunk: _deflate_chunk(chunk.data, chunk.create_deflater), chunks)
        for chunk, deflated in zip(chunks, deflated_chunks, strict=True):
            part_index = chunk.part_index
            self._spools[part_index].write(deflated)
            self._checksums[part_index] = zlib_ng.crc32(chunk.data, self._checksums[part_index])
            self._uncompressed_sizes[part_index] += len(chunk.data)

    @staticmethod
    def build_header(extra_field: bytes) -> bytes:
        """Return the gzip header, with `extra_field` unless that is empty. Decoders skip the extra field."""
        flags = GZIP_FLAG_FEXTRA if extra_field else 0
        header = GZIP_HEADER_STRUCT.pack(GZIP_MAGIC_AND_METHOD, flags, 0, 0, GZIP_OS_UNKNOWN)
        if extra_field:
            header += struct.pack("<H", len(extra_field)) + extra_field
        return header

    def build_trailer(self) -> bytes:
        """Return the last deflate block, followed by the CRC-32 and the size of all the uncompressed data."""
        checksum = 0
        for part_checksum, part_size in zip(self._checksums, self._uncompressed_sizes, strict=True):
            checksum = zlib_ng.crc32_combine(checksum, part_checksum, part_size)
        return FINAL_DEFLATE_BLOCK + struct.pack("<II", checksum, sum(self._uncompressed_sizes) % 2**32)


def _select_fast_deflater(data: memoryview) -> DeflaterFactory:
    """Return ISA-L, unless zlib-ng compresses a sample of `data` significantly better."""
    sample = _get_central_sample(data, FAST_SAMPLE_BYTES)
    isal_size = len(_deflate_chunk(sample, ISAL_DEFLATER))
    # Data that barely compresses has no matches for zlib-ng's longer search to find.
    if isal_size > len(sample) / 2:
        return ISAL_DEFLATER
    zlib_ng_size = len(_deflate_chunk(sample, ZLIB_NG_DEFLATER))
    return ZLIB_NG_DEFLATER if zlib_ng_size < (1 - MIN_ZLIB_NG_SAVING_FRACTION) * isal_size else ISAL_DEFLATER


def _select_max_compression_deflater(data: memoryview) -> DeflaterFactory:
    """Return the compressor that gives the smallest output for a sample of `data`."""
    sample = _get_central_sample(data, MAX_COMPRESSION_SAMPLE_BYTES)
    return min(MAX_COMPRESSION_DEFLATERS, key=lambda create_deflater: len(_deflate_chunk(sample, create_deflater)))


def _get_central_sample(data: memoryview, max_bytes: int) -> memoryview:
    start = max(0, len(data) // 2 - max_bytes // 2)
    return data[start : start + max_bytes]


def _deflate_chunk(data: memoryview, create_deflater: DeflaterFactory) -> bytes:
    deflater = create_deflater()
    return deflater.compress(data) + deflater.flush(zlib_ng.Z_SYNC_FLUSH)
