"""Codes positions as octree cells in Morton order, by the gap from each cell's key to the next.

Each Gaussian has its own level, which sets its precision: a cell of level L is 2**L finest cells wide.
"""

import numpy as np

from pysplatio.geometry.space_filling_curves import extract_morton_coordinate
from pysplatio.kernels import kernel
from pysplatio.kernels.dtypes import Doubles, Longs
from pysplatio.kernels.simd import bit_length
from pysplatio.store.coded.rans import MAX_RAW_BITS_PER_READ, RansReader, read_raw_bits, read_token, write_symbol

# Three coordinates of this many bits fit in a non-negative int64.
OCTREE_DEPTH = 21
KEY_BITS = 3 * OCTREE_DEPTH
KEY_MASK = (1 << KEY_BITS) - 1

# The entropy coder's first contexts are for levels, and the next are for the bit lengths of gaps.
LEVEL_CONTEXT_COUNT = OCTREE_DEPTH
GAP_CONTEXT_COUNT = 32
POSITION_CONTEXT_COUNT = LEVEL_CONTEXT_COUNT + GAP_CONTEXT_COUNT
# A position is coded as a level and a gap.
SYMBOLS_PER_POSITION = 2

NEIGHBOR_COUNT = 4
# Neighbors are searched for among this many preceding rows. It is 2**n - 1, so that it also serves as a bit mask.
NEIGHBOR_WINDOW_ROWS = 31


def apply_log_warp(offsets: Doubles) -> Doubles:
    """Compress coordinates logarithmically outside [-1, 1], so that a distant sky does not take up most of the grid."""
    magnitudes = np.abs(offsets)
    return np.where(magnitudes > 1, np.copysign(1 + np.log(np.maximum(magnitudes, 1)), offsets), offsets)


def invert_log_warp(warped: Doubles) -> Doubles:
    """Invert `apply_log_warp`. Magnitudes are limited to 200, so that the result is finite."""
    magnitudes = np.abs(warped)
    if magnitudes.max(initial=0) <= 1:
        return warped
    return np.where(magnitudes > 1, np.copysign(np.exp(np.minimum(magnitudes, 200) - 1), warped), warped)


def select_level_context(previous_level: int, second_previous_level: int) -> int:
    """Return the context of a level: the rounded mean of the two levels before it."""
    return (previous_level + second_previous_level + 1) // 2


def select_gap_context(gap_average: int, level: int) -> int:
    """Return the context of a gap's bit length: the expected bit length in cells of `level`, plus 4."""
    expected_bit_count = (gap_average >> 2) - 3 * level
    return LEVEL_CONTEXT_COUNT + min(max(expected_bit_count + 4, 0), GAP_CONTEXT_COUNT - 1)


def update_gap_average(gap_average: int, gap_bit_count: int, level: int) -> int:
    """Update `gap_average`, which is 4 times a moving average of the gaps' bit lengths in cells of level 0."""
    return ((3 * gap_average) >> 2) + gap_bit_count + 3 * level


@kernel
def write_position_symbols(keys: Longs, levels: Longs, row_count: int, symbols: Longs) -> None:
    """Fill the first 2 * row_count rows of the symbol buffer `symbols` with each position's level and gap.

    `keys` and `levels` have shape (row_count,). The keys are sorted, and their low 3 * level bits are zero.
    """
    previous_key = 0
    previous_level = 0
    second_previous_level = 0
    gap_average = 0
    for row in range(row_count):
        symbol_index = SYMBOLS_PER_POSITION * row
        level = levels[row]
        write_symbol(symbols, symbol_index, select_level_context(previous_level, second_previous_level), level, 0, 0)

        gap = (keys[row] >> (3 * level)) - (previous_key >> (3 * level))
        gap_bit_count = bit_length(gap)
        # The token is the bit length, which implies the leading 1.
        raw_bit_count = max(gap_bit_count - 1, 0)
        write_symbol(
            symbols, symbol_index + 1, select_gap_context(gap_average, level), gap_bit_count, raw_bit_count, gap
        )

        previous_key = keys[row]
        second_previous_level = previous_level
        previous_level = level
        gap_average = update_gap_average(gap_average, gap_bit_count, level)


@kernel
def decode_positions(reader: RansReader, row_count: int, keys: Longs, levels: Longs) -> None:
    """Decode the symbols of `write_position_symbols` into `keys` and `levels`, which have shape (row_count,)."""
    key = 0
    previous_level = 0
    second_previous_level = 0
    gap_average = 0
    for row in range(row_count):
        # The limits and masks keep the results in range if the stream is corrupt.
        level = min(read_token(reader, select_level_context(previous_level, second_previous_level)), OCTREE_DEPTH - 1)
        gap_bit_count = min(read_token(reader, select_gap_context(gap_average, level)), KEY_BITS)
        raw_bit_count = gap_bit_count - 1
        gap = ((1 << gap_bit_count) >> 1) & KEY_MASK  # The implied leading 1.
        for shift in range(0, raw_bit_count, MAX_RAW_BITS_PER_READ):
            gap |= read_raw_bits(reader, min(raw_bit_count - shift, MAX_RAW_BITS_PER_READ)) << shift
        key = (((key >> (3 * level)) + gap) << (3 * level)) & KEY_MASK
        keys[row] = key
        levels[row] = level

        second_previous_level = previous_level
        previous_level = level
        gap_average = update_gap_average(gap_average, gap_bit_count, level)


@kernel
def fill_cell_centers(keys: Longs, levels: Longs, row_count: int, centers: Longs) -> None:
    """Convert `keys` and `levels` (row_count,) to `centers` (3, row_count), in units of half a level-0 cell."""
    for axis in range(3):
        for row in range(row_count):
            centers[axis * row_count + row] = 2 * extract_morton_coordinate(keys[row], axis) + (1 << levels[row])


@kernel
def find_causal_neighbors(centers: Longs, row_count: int, neighbor_offsets: Longs) -> None:
    """Find the nearest of `centers` (3, row_count) among the NEIGHBOR_WINDOW_ROWS rows before each row.

    `neighbor_offsets` (NEIGHBOR_COUNT, row_count) receives how many rows back each neighbor is, nearest first. A
    missing neighbor has offset 0.
    """
    # During the search, each entry holds the squared distance in its high bits and the offset in its low bits.
    for index in range(NEIGHBOR_COUNT * row_count):
        neighbor_offsets[index] = 1 << 62
    for offset in range(1, min(NEIGHBOR_WINDOW_ROWS + 1, row_count)):
        for row in range(offset, row_count):
            x = centers[row] - centers[row - offset]
            y = centers[row_count + row] - centers[row_count + row - offset]
            z = centers[2 * row_count + row] - centers[2 * row_count + row - offset]
            candidate = (x * x + y * y + z * z) * (NEIGHBOR_WINDOW_ROWS + 1) + offset
            # This is an insertion into a sorted list, without branches.
            for rank in range(NEIGHBOR_COUNT):
                current = neighbor_offsets[rank * row_count + row]
                neighbor_offsets[rank * row_count + row] = min(current, candidate)
                candidate = max(current, candidate)
    for index in range(NEIGHBOR_COUNT * row_count):
        neighbor_offsets[index] &= NEIGHBOR_WINDOW_ROWS


def compute_cell_centers(keys: Longs, levels: Longs) -> Longs:
    """Return the centers (3, N) of N octree cells, in units of half a level-0 cell."""
    centers = np.empty((3, len(keys)), np.int64)
    fill_cell_centers(keys, levels, len(keys), centers)
    return centers


def compute_centers_and_neighbors(keys: Longs, levels: Longs) -> tuple[Longs, Longs]:
    """Return the cell centers (3, N) and the neighbor offsets (NEIGHBOR_COUNT, N) of a chunk of N rows."""
    centers = compute_cell_centers(keys, levels)
    neighbor_offsets = np.empty((NEIGHBOR_COUNT, len(keys)), np.int64)
    find_causal_neighbors(centers, len(keys), neighbor_offsets)
    return centers, neighbor_offsets
