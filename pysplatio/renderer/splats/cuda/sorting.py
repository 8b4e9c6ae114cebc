"""Launches the radix sort of radix_sort.cu."""

from typing import Any, NamedTuple

import numpy as np

from pysplatio.kernels.cuda.launch import compute_block_count, launch_kernel
from pysplatio.renderer.splats.cuda.constants import DISCARDED_KEY, RADIX_BITS, RADIX_SIZE, SORT_ITEMS_PER_BLOCK
from pysplatio.renderer.splats.cuda.sources import RADIX_SORT_SOURCE
from pysplatio.renderer.workspace import ScratchAllocator


class KeyValuePairs(NamedTuple):
    """A list of uint32 keys and values on the device.

    Attributes:
        keys: At least `max_length` keys.
        values: At least `max_length` values, or None if the value of each key is its index.
        length: The number of pairs, as a device array of one uint64. Reading it on the host would synchronize.
        max_length: An upper bound of `length` that the host knows.
    """

    keys: Any
    values: Any
    length: Any
    max_length: int


def radix_sort_pairs(
    get_scratch_buffer: ScratchAllocator,
    name: str,
    pairs: KeyValuePairs,
    key_bits: int,
    discard_threshold: int = DISCARDED_KEY,
) -> KeyValuePairs:
    """Sort pairs stably by the low bits of their keys, without synchronizing with the host.

    Args:
        get_scratch_buffer: The workspace of the frame.
        name: Identifies the scratch buffers of this sort, so that another sort does not overwrite its result.
        pairs: The pairs to sort. Their arrays are overwritten.
        key_bits: The number of bits to sort by. It is a multiple of RADIX_BITS.
        discard_threshold: Pairs whose key is at least this are left out of the result.
    """
    keys, values, length, max_length = pairs
    if values is None:
        values = get_scratch_buffer((name, "values"), max_length, np.uint32)
    sorted_keys = get_scratch_buffer((name, "sorted keys"), max_length, np.uint32)
    sorted_values = get_scratch_buffer((name, "sorted values"), max_length, np.uint32)
    block_count = compute_block_count(max_length, SORT_ITEMS_PER_BLOCK)
    digit_counts = get_scratch_buffer("digit counts", RADIX_SIZE * block_count, np.uint32)
    digit_totals = get_scratch_buffer("digit totals", RADIX_SIZE, np.uint64)

    for shift in range(0, key_bits, RADIX_BITS):
        kept_count = get_scratch_buffer((name, "kept count", shift), 1, np.uint64)
        launch_kernel(
            RADIX_SORT_SOURCE,
            "count_digits",
            block_count,
            keys=keys,
            item_count=length,
            shift=shift,
            discard_threshold=discard_threshold,
            digit_counts=digit_counts,
        )
        scan_rows(digit_counts, row_count=RADIX_SIZE, row_length=block_count, row_totals=digit_totals)
        launch_kernel(
            RADIX_SORT_SOURCE,
            "scatter_digits",
            block_count,
            keys=keys,
            values=values,
            use_indices_as_values=pairs.values is None and shift == 0,
            item_count=length,
            shift=shift,
            discard_threshold=discard_threshold,
            digit_offsets=digit_counts,
            digit_totals=digit_totals,
            sorted_keys=sorted_keys,
            sorted_values=sorted_values,
            kept_count=kept_count,
        )
        # The output of one pass is the input of the next.
        keys, sorted_keys = sorted_keys, keys
        values, sorted_values = sorted_values, values
        length = kept_count
    return KeyValuePairs(keys, values, length, max_length)


def scan_rows(rows: Any, *, row_count: int, row_length: int, row_totals: Any) -> None:
    """Replace each row of a flat uint32 array by its exclusive prefix sums, and write the uint64 total of each row."""
    launch_kernel(RADIX_SORT_SOURCE, "scan_rows", row_count, rows=rows, row_length=row_length, row_totals=row_totals)
