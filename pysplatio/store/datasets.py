"""Lossless arrays, stored as standard HDF5 datasets with the shuffle and Zstandard filters.

This module applies both filters itself, on all cores. HDF5 only stores and locates the compressed chunks, so no filter
plugin is needed.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import h5py
import numpy as np
import zstandard
from numpy.typing import NDArray

from pysplatio.kernels import kernel
from pysplatio.kernels.dtypes import Bytes, Ints
from pysplatio.runtime.errors import ContentError, ErrorCode
from pysplatio.runtime.limits import MAX_CHUNK_BYTES
from pysplatio.runtime.threads import run_with_shared_queue, split_into_slices
from pysplatio.store.groups import get_group_member

# The filters' registered HDF5 identifiers.
SHUFFLE_FILTER_ID = 2
ZSTD_FILTER_ID = 32015

DEFAULT_ZSTD_LEVEL = 1
# Trained floats rarely repeat, so a match table that fits in the L1 cache loses little compression.
FAST_ZSTD_PARAMETERS = {"hash_log": 12, "min_match": 7}
# This divides the row count of the blocks in which scenes are streamed, so each block fills complete chunks.
DATASET_CHUNK_ROWS = 2**14
# These two suit narrow arrays that are always read in full.
LARGE_DATASET_CHUNK_ROWS = 2**20
HIGH_ZSTD_LEVEL = 16
# Zstandard needs at least 4 bytes for each block of 128 KiB.
MAX_ZSTD_COMPRESSION_RATIO = 2**15


class _ChunkJob(NamedTuple):
    """One chunk of a dataset, and the rows in memory that are written to it or read from it."""

    dataset: Any
    chunk_shape: tuple[int, ...]
    first_row: int  # The index of the chunk's first row in the dataset.
    values: NDArray[Any]

    @property
    def chunk_offset(self) -> tuple[int, ...]:
        return (self.first_row,) + (0,) * (len(self.chunk_shape) - 1)


@kernel
def shuffle_words(words: Ints, count: int, shuffled: Bytes) -> None:
    """Apply HDF5's shuffle filter: write byte i of each of `words` (count,) to row i of `shuffled` (4, count)."""
    for byte_index in range(4):
        for index in range(count):
            shuffled[byte_index * count + index] = (words[index] >> (8 * byte_index)) & 0xFF


@kernel
def unshuffle_words(shuffled: Bytes, count: int, words: Ints) -> None:
    """Invert `shuffle_words`, from `shuffled` (4, count) into `words` (count,)."""
    for index in range(count):
        low_half = shuffled[index] | shuffled[count + index] << 8
        words[index] = low_half | shuffled[2 * count + index] << 16 | shuffled[3 * count + index] << 24


def _should_use_shuffle_kernel(values: NDArray[Any]) -> bool:
    # NumPy shuffles a small array, such as a file's metadata, in less time than a kernel takes to load.
    return values.itemsize == 4 and values.size >= DATASET_CHUNK_ROWS


def _compress_chunk(values: NDArray[Any], compressor: zstandard.ZstdCompressor) -> bytes:
    flat = np.ascontiguousarray(values).reshape(-1)
    shuffled = np.empty((flat.itemsize, flat.size), np.uint8)
    if _should_use_shuffle_kernel(flat):
        shuffle_words(flat.view(np.int32), flat.size, shuffled)
    else:
        shuffled[:] = flat.view(np.uint8).reshape(-1, flat.itemsize).T
    stream = compressor.compressobj(size=shuffled.size)
    parts = []
    for byte_row in shuffled:
        parts.append(stream.compress(byte_row.data))
        # Ending the block here keeps exponents and noisy low bytes from sharing one Huffman table.
        parts.append(stream.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK))
    parts.append(stream.flush())
    return b"".join(parts)


def _decompress_chunk(data: bytes, output: NDArray[Any], decompressor: zstandard.ZstdDecompressor) -> None:
    flat = output.reshape(-1)
    if zstandard.frame_content_size(data) != flat.nbytes:
        raise zstandard.ZstdError(f"the chunk does not decompress to {flat.nbytes:,} bytes")
    shuffled = np.frombuffer(decompressor.decompress(data, allow_extra_data=False), np.uint8)
    if _should_use_shuffle_kernel(flat):
        unshuffle_words(shuffled, flat.size, flat.view(np.int32))
    else:
        flat.view(np.uint8).reshape(-1, flat.itemsize)[:] = shuffled.reshape(flat.itemsize, -1).T


def create_array_dataset(
    group: Any, name: str, row_count: int, template: NDArray[Any], chunk_rows: int = DATASET_CHUNK_ROWS
) -> Any:
    """Create a dataset of `row_count` rows with the dtype and row shape of `template`, for `write_rows` to fill."""
    shape = (row_count, *template.shape[1:])
    if row_count == 0:
        return group.create_dataset(name, shape, template.dtype)
    return group.create_dataset(
        name,
        shape,
        template.dtype,
        chunks=(min(row_count, chunk_rows), *shape[1:]),
        shuffle=True,
        compression=ZSTD_FILTER_ID,
        compression_opts=(DEFAULT_ZSTD_LEVEL,),
        allow_unknown_filter=True,
    )


def write_rows(
    dataset_rows: list[tuple[Any, NDArray[Any]]], first_row: int, zstd_level: int = DEFAULT_ZSTD_LEVEL
) -> None:
    """Write the rows of each (dataset, rows) pair, starting at `first_row`, which must be on a chunk boundary."""
    jobs = [
        _ChunkJob(dataset, dataset.chunks, first_row + part.start, rows[part])
        for dataset, rows in dataset_rows
        if len(rows)
        for part in split_into_slices(len(rows), dataset.chunks[0])
    ]
    # Starting with the largest chunks balances the threads.
    jobs.sort(key=lambda job: -job.values.nbytes)
    if zstd_level == DEFAULT_ZSTD_LEVEL:
        overrides = FAST_ZSTD_PARAMETERS
    else:
        overrides = {"source_size": jobs[0].values.nbytes if jobs else 0}
    parameters = zstandard.ZstdCompressionParameters.from_level(zstd_level, write_checksum=True, **overrides)
    compressed_chunks: dict[int, bytes] = {}

    def compress_chunks(job_indices: Iterator[int]) -> None:
        compressor = zstandard.ZstdCompressor(compression_params=parameters)
        for index in job_indices:
            job = jobs[index]
            compressed_chunks[index] = _compress_chunk(_pad_to_chunk_shape(job.values, job.chunk_shape), compressor)

    run_with_shared_queue(compress_chunks, range(len(jobs)))
    # The chunks are written in a fixed order, so that the same scene always produces the same bytes.
    for index, job in enumerate(jobs):
        job.dataset.id.write_direct_chunk(job.chunk_offset, compressed_chunks[index])


def _pad_to_chunk_shape(rows: NDArray[Any], chunk_shape: tuple[int, ...]) -> NDArray[Any]:
    padding_row_count = chunk_shape[0] - len(rows)
    if not padding_row_count:
        return rows
    return np.concatenate([rows, np.zeros((padding_row_count, *chunk_shape[1:]), rows.dtype)])


def write_array(
    group: Any,
    name: str,
    values: NDArray[Any],
    chunk_rows: int = DATASET_CHUNK_ROWS,
    zstd_level: int = DEFAULT_ZSTD_LEVEL,
) -> Any:
    """Write `values` as a new dataset of `group`, and return the dataset."""
    dataset = create_array_dataset(group, name, len(values), values, chunk_rows)
    write_rows([(dataset, values)], 0, zstd_level)
    return dataset


def open_array_dataset(group: Any, name: str) -> Any:
    """Return a dataset after checking that it is stored as the format requires and that all its chunks are present."""
    dataset = get_group_member(group, name, h5py.Dataset)
    dtype = dataset.dtype
    shape = dataset.shape
    chunk_shape = dataset.chunks
    if dtype.kind not in "iuf" or dtype.itemsize > 8 or not dtype.isnative or not shape:
        raise ContentError(f"{dataset.name} is not an array of little-endian integers or floats")
    if shape[0] == 0:
        return dataset

    properties = dataset.id.get_create_plist()
    filter_ids = [properties.get_filter(index)[0] for index in range(properties.get_nfilters())]
    if chunk_shape is None or chunk_shape[1:] != shape[1:] or filter_ids != [SHUFFLE_FILTER_ID, ZSTD_FILTER_ID]:
        raise ContentError(f"{dataset.name} is not stored in shuffled Zstandard chunks of complete rows")
    chunk_bytes = math.prod(chunk_shape) * dtype.itemsize
    if chunk_bytes > MAX_CHUNK_BYTES:
        raise ContentError(
            f"{dataset.name} has chunks of {chunk_bytes:,} bytes, which exceeds the limit of {MAX_CHUNK_BYTES:,}",
            code=ErrorCode.LIMIT_EXCEEDED,
        )

    chunk_count = -(-shape[0] // chunk_shape[0])
    min_file_bytes = max(math.prod(shape) * dtype.itemsize // MAX_ZSTD_COMPRESSION_RATIO, chunk_count)
    if min_file_bytes > group.file.id.get_filesize() or dataset.id.get_num_chunks() != chunk_count:
        raise ContentError(
            f"{dataset.name} declares {shape[0]:,} rows, but the file does not contain all of them",
            code=ErrorCode.CORRUPT_FILE,
        )
    return dataset


def read_rows(datasets: list[Any], rows: slice) -> list[NDArray[Any]]:
    """Read the same rows of each dataset, decompressing only the chunks that contain them.

    The datasets come from `open_array_dataset`, and `rows` has an explicit start and stop within their length.
    """
    arrays = [np.empty((rows.stop - rows.start, *dataset.shape[1:]), dataset.dtype) for dataset in datasets]
    jobs = []
    for dataset, array in zip(datasets, arrays, strict=True):
        if not len(array):
            continue
        chunk_shape = dataset.chunks
        chunk_rows = chunk_shape[0]
        for first_row in range(rows.start - rows.start % chunk_rows, rows.stop, chunk_rows):
            destination = array[max(first_row - rows.start, 0) : first_row + chunk_rows - rows.start]
            jobs.append(_ChunkJob(dataset, chunk_shape, first_row, destination))

    def read_chunks(job_queue: Iterator[_ChunkJob]) -> None:
        decompressor = zstandard.ZstdDecompressor()
        for job in job_queue:
            _read_chunk(job, max(rows.start - job.first_row, 0), decompressor)

    run_with_shared_queue(read_chunks, jobs)
    return arrays


def _read_chunk(job: _ChunkJob, skipped_row_count: int, decompressor: zstandard.ZstdDecompressor) -> None:
    """Fill `job.values` with the chunk's rows from `skipped_row_count` on."""
    is_partial = len(job.values) < job.chunk_shape[0]
    chunk = np.empty(job.chunk_shape, job.values.dtype) if is_partial else job.values
    skipped_filters, data = job.dataset.id.read_direct_chunk(job.chunk_offset)
    try:
        if skipped_filters:
            raise zstandard.ZstdError("the chunk is not compressed")
        _decompress_chunk(data, chunk, decompressor)
    except zstandard.ZstdError as error:
        raise ContentError(
            f"{job.dataset.name} is damaged from row {job.first_row:,}: {error}", code=ErrorCode.CORRUPT_FILE
        ) from None
    if is_partial:
        job.values[:] = chunk[skipped_row_count : skipped_row_count + len(job.values)]


def read_dataset(dataset: Any) -> NDArray[Any]:
    """Read all rows of a dataset that comes from `open_array_dataset`."""
    return read_rows([dataset], slice(0, len(dataset)))[0]


def read_array(group: Any, name: str, max_bytes: int) -> NDArray[Any]:
    """Open and read a dataset of `group`, whose uncompressed size must not exceed `max_bytes`."""
    dataset = open_array_dataset(group, name)
    if dataset.nbytes > max_bytes:
        raise ContentError(
            f"{dataset.name} has {dataset.nbytes:,} bytes, which exceeds the limit of {max_bytes:,}",
            code=ErrorCode.LIMIT_EXCEEDED,
        )
    return read_dataset(dataset)
