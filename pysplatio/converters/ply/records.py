"""Copies values between a PLY's interleaved records and one array per attribute, preserving every bit.

A run is up to four 32-bit columns that are adjacent both in the record and in one array, so one copy moves them all.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pysplatio.kernels import kernel
from pysplatio.kernels.dtypes import CACHE_LINE_BYTES, Longs
from pysplatio.kernels.simd import copy_bytes, prefetch_address

WORD_BYTES = 4
MAX_RUN_BYTES = 4 * WORD_BYTES
# A block of this many rows stays in the L1 cache while each of its runs is copied.
COPY_BLOCK_ROWS = 32
PREFETCH_DISTANCE_BLOCKS = 2

# A descriptor is the location of a run in one buffer, as four int64 fields. Each run has a source descriptor followed
# by a target descriptor.
DESCRIPTOR_ADDRESS = 0  # The address of the first row.
DESCRIPTOR_STRIDE = 1  # The bytes from one row to the next.
DESCRIPTOR_OFFSET = 2  # The byte offset of the run within a row.
DESCRIPTOR_RUN_BYTES = 3  # The size of the run.
DESCRIPTOR_LENGTH = 4


class ColumnGroup(NamedTuple):
    """The names of some columns, and the contiguous array whose flattened rows have those columns in that order."""

    names: list[str]
    array: NDArray[Any]


def _prefetch_and_get_address(descriptors: Longs, descriptor: int, first_row: int, run_bytes: int) -> int:
    """Return the address of a run in `first_row`, and prefetch a part of a later block.

    The hardware prefetcher does not predict the bursts in which blocks are accessed. Each run prefetches a part in
    proportion to its size, so together the runs prefetch the entire block.
    """
    stride = descriptors[descriptor + DESCRIPTOR_STRIDE]
    run_offset = descriptors[descriptor + DESCRIPTOR_OFFSET]
    block_address = descriptors[descriptor + DESCRIPTOR_ADDRESS] + first_row * stride
    prefetch_start = block_address + COPY_BLOCK_ROWS * (PREFETCH_DISTANCE_BLOCKS * stride + run_offset)
    for line_offset in range(0, COPY_BLOCK_ROWS * run_bytes, CACHE_LINE_BYTES):
        prefetch_address(prefetch_start + line_offset)
    return block_address + run_offset


def _copy_run(descriptors: Longs, source_descriptor: int, first_row: int, row_count: int, run_bytes: int) -> None:
    """Copy one run for the block that starts at `first_row`."""
    target_descriptor = source_descriptor + DESCRIPTOR_LENGTH
    source_address = _prefetch_and_get_address(descriptors, source_descriptor, first_row, run_bytes)
    target_address = _prefetch_and_get_address(descriptors, target_descriptor, first_row, run_bytes)
    source_stride = descriptors[source_descriptor + DESCRIPTOR_STRIDE]
    target_stride = descriptors[target_descriptor + DESCRIPTOR_STRIDE]
    for _ in range(min(COPY_BLOCK_ROWS, row_count - first_row)):
        copy_bytes(source_address, target_address, run_bytes)
        source_address += source_stride
        target_address += target_stride


@kernel
def copy_columns(descriptors: Longs, run_count: int, row_count: int) -> None:
    """Copy runs between buffers of `row_count` rows. `descriptors` has the shape (run_count, 2, DESCRIPTOR_LENGTH)."""
    for first_row in range(0, row_count, COPY_BLOCK_ROWS):
        for source_descriptor in range(0, 2 * DESCRIPTOR_LENGTH * run_count, 2 * DESCRIPTOR_LENGTH):
            # A copy of constant size compiles to one or two instructions.
            run_bytes = descriptors[source_descriptor + DESCRIPTOR_RUN_BYTES]
            if run_bytes == WORD_BYTES:
                _copy_run(descriptors, source_descriptor, first_row, row_count, WORD_BYTES)
            elif run_bytes == 2 * WORD_BYTES:
                _copy_run(descriptors, source_descriptor, first_row, row_count, 2 * WORD_BYTES)
            elif run_bytes == 3 * WORD_BYTES:
                _copy_run(descriptors, source_descriptor, first_row, row_count, 3 * WORD_BYTES)
            else:
                _copy_run(descriptors, source_descriptor, first_row, row_count, MAX_RUN_BYTES)


@dataclass
class _Run:
    """The byte offsets of a run within a record and within a row of its array, and the run's size."""

    record_offset: int
    array_offset: int
    byte_count: int = WORD_BYTES

    def can_append(self, record_offset: int, array_offset: int) -> bool:
        """Return whether the word at these offsets directly follows the run, and fits in it."""
        return (
            record_offset == self.record_offset + self.byte_count
            and array_offset == self.array_offset + self.byte_count
            and self.byte_count < MAX_RUN_BYTES
        )


class RecordCopier:
    """Copies between records of one structured dtype and a set of arrays with equal row counts.

    A kernel copies the 32-bit columns that have the same dtype on both sides, and NumPy converts the others.

    Attributes:
        row_count: The number of rows in each array.
    """

    def __init__(self, record_dtype: np.dtype[Any], groups: list[ColumnGroup]) -> None:
        self.row_count = len(groups[0].array)
        # The descriptors hold the addresses of the arrays, so the arrays must stay alive.
        self._groups = groups
        self._record_dtype = record_dtype
        self._converted_columns: list[tuple[str, NDArray[Any]]] = []
        descriptors: list[int] = []
        for names, array in groups:
            assert array.flags.c_contiguous
            assert array.size == self.row_count * len(names)
            array_address = array.ctypes.data
            for run in self._assign_columns(names, array):
                # The address of the records is filled in for each copy.
                descriptors += [0, record_dtype.itemsize, run.record_offset, run.byte_count]
                descriptors += [array_address, WORD_BYTES * len(names), run.array_offset, run.byte_count]
        self._descriptors = np.array(descriptors, np.int64).reshape(-1, 2, DESCRIPTOR_LENGTH)

    def copy_from_records(self, records: NDArray[Any], rows: slice) -> None:
        """Fill `rows` of the arrays from `records`."""
        descriptors = self._build_descriptors(records, rows)
        if len(descriptors):
            copy_columns(descriptors, len(descriptors), len(records))
        for name, column in self._converted_columns:
            with np.errstate(all="ignore"):
                column[rows] = records[name]

    def copy_to_records(self, records: NDArray[Any], rows: slice) -> None:
        """Fill `records` from `rows` of the arrays."""
        descriptors = self._build_descriptors(records, rows)
        if len(descriptors):
            swapped_descriptors = descriptors[:, ::-1].copy()
            copy_columns(swapped_descriptors, len(descriptors), len(records))
        for name, column in self._converted_columns:
            records[name] = column[rows]

    def _assign_columns(self, names: list[str], array: NDArray[Any]) -> list[_Run]:
        """Return the runs of one array, and add its other columns to those that NumPy converts."""
        fields: Any = self._record_dtype.fields
        runs: list[_Run] = []
        for index, name in enumerate(names):
            field_dtype, record_offset = fields[name]
            array_offset = WORD_BYTES * index
            if field_dtype != array.dtype or array.itemsize != WORD_BYTES:
                self._converted_columns.append((name, array.reshape(self.row_count, len(names))[:, index]))
            elif runs and runs[-1].can_append(record_offset, array_offset):
                runs[-1].byte_count += WORD_BYTES
            else:
                runs.append(_Run(record_offset, array_offset))
        return runs

    def _build_descriptors(self, records: NDArray[Any], rows: slice) -> Longs:
        """Return the descriptors for copying from `records` to `rows` of the arrays."""
        assert records.strides == (self._record_dtype.itemsize,)
        assert rows.start + len(records) == rows.stop <= self.row_count
        descriptors = self._descriptors.copy()
        record_descriptors = descriptors[:, 0]
        array_descriptors = descriptors[:, 1]
        record_descriptors[:, DESCRIPTOR_ADDRESS] = records.ctypes.data
        array_descriptors[:, DESCRIPTOR_ADDRESS] += rows.start * array_descriptors[:, DESCRIPTOR_STRIDE]
        return descriptors
