"""A stable sort of one tile's intersection keys by depth. A tile's list is short enough to be sorted in the cache."""

from typing import NamedTuple

from pysplatio.kernels.dtypes import Ints, Longs, int64
from pysplatio.renderer.splats.cpu.binning import KEY_INDEX_BITS

MAX_INSERTION_SORT_LENGTH = 40
# Each radix pass clears and scans its histogram, so shorter lists use narrower digits.
MAX_SHORT_LIST_LENGTH = 1024
SHORT_LIST_RADIX_BITS = 8
MAX_RADIX_BITS = 11
RADIX_HISTOGRAM_LENGTH = 1 << MAX_RADIX_BITS


class KeySlice(NamedTuple):
    """The keys of `array` from index `start`."""

    array: Longs
    start: int


def insertion_sort(keys: Longs, start: int, stop: int) -> None:
    """Sort `keys[start:stop]` in place."""
    for unsorted_index in range(start + 1, stop):
        key = keys[unsorted_index]
        index = unsorted_index
        while index > start and keys[index - 1] > key:
            keys[index] = keys[index - 1]
            index -= 1
        keys[index] = key


def run_radix_pass(
    source: KeySlice, target: KeySlice, key_count: int, base_key: int, shift: int, digit_bits: int, histogram: Ints
) -> None:
    """Copy the keys from `source` to `target`, stably sorted by `digit_bits` bits of `(key - base_key) >> shift`."""
    digit_mask = (1 << digit_bits) - 1
    for digit in range(digit_mask + 1):
        histogram[digit] = 0
    for index in range(source.start, source.start + key_count):
        histogram[(source.array[index] - base_key) >> shift & digit_mask] += 1

    # An exclusive prefix sum converts the bucket sizes to write offsets.
    bucket_offset = 0
    for digit in range(digit_mask + 1):
        bucket_size = histogram[digit]
        histogram[digit] = bucket_offset
        bucket_offset += bucket_size

    for index in range(source.start, source.start + key_count):
        key = source.array[index]
        digit = (key - base_key) >> shift & digit_mask
        target.array[target.start + histogram[digit]] = key
        histogram[digit] += 1


def sort_by_depth(keys: Longs, start: int, stop: int, sort_buffer: Longs, histogram: Ints) -> None:
    """Sort `keys[start:stop]` in place, by an LSD radix sort on only the bits that the list's depth range needs.

    The keys must be in the order of their Gaussian indices. The scratch array `sort_buffer` must hold `stop - start`
    elements, and `histogram` RADIX_HISTOGRAM_LENGTH.
    """
    key_count = stop - start
    if key_count <= MAX_INSERTION_SORT_LENGTH:
        insertion_sort(keys, start, stop)
        return

    min_key = keys[start]
    max_key = min_key
    for index in range(start, stop):
        min_key = min(min_key, keys[index])
        max_key = max(max_key, keys[index])
    base_key = min_key >> KEY_INDEX_BITS << KEY_INDEX_BITS
    depth_range_bits = 1
    while (max_key - base_key) >> KEY_INDEX_BITS >> depth_range_bits:
        depth_range_bits += 1
    max_digit_bits = MAX_RADIX_BITS if key_count > MAX_SHORT_LIST_LENGTH else SHORT_LIST_RADIX_BITS
    pass_count = (depth_range_bits + max_digit_bits - 1) // max_digit_bits
    digit_bits = (depth_range_bits + pass_count - 1) // pass_count

    source = KeySlice(keys, start)
    target = KeySlice(sort_buffer, int64(0))
    for pass_index in range(pass_count):
        shift = KEY_INDEX_BITS + pass_index * digit_bits
        run_radix_pass(source, target, key_count, base_key, shift, digit_bits, histogram)
        previous_source = source
        source = target
        target = previous_source
    if pass_count & 1:
        for index in range(key_count):
            keys[start + index] = sort_buffer[index]
