"""Morton and Hilbert curves, which order 3D points so that neighbors in the list are neighbors in space."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pysplatio.kernels import kernel
from pysplatio.kernels.dtypes import Doubles, Floats, Ints, Longs, float32, int32
from pysplatio.runtime.threads import parallel_map, split_into_slices

# The positions of a coordinate's 21 bits before the first step of spreading them out, and after each step.
MORTON_MASKS = (
    0x1FFFFF,
    0x1F00000000FFFF,
    0x1F0000FF0000FF,
    0x100F00F00F00F00F,
    0x10C30C30C30C30C3,
    0x1249249249249249,
)
HILBERT_BITS_PER_AXIS = 13
# The number of points whose Hilbert keys one thread computes at a time.
ROWS_PER_JOB = 2**13
PERCENTILE_SAMPLE_COUNT = 2**13


def compute_morton_keys(x: Longs, y: Longs, z: Longs) -> Longs:
    """Interleave integer coordinates into 63-bit Morton keys.

    Bit i of `x`, `y` and `z` becomes bit 3i + 2, 3i + 1 and 3i of the key, so `x` is the most significant axis.
    The coordinates are int64 arrays with values in [0, 2**21), and they broadcast against each other.
    """
    return _spread_morton_bits(x) << 2 | _spread_morton_bits(y) << 1 | _spread_morton_bits(z)


def _spread_morton_bits(bits: Longs) -> Longs:
    """Move bit i to bit 3i."""
    for step, mask in enumerate(MORTON_MASKS[1:]):
        bits = (bits | bits << (32 >> step)) & mask
    return bits


def extract_morton_coordinate(key: Any, axis: int) -> Any:
    """Return the x, y or z coordinate (`axis` 0, 1 or 2) of a Morton key. Runs on NumPy arrays and in CPU kernels."""
    bits = (key >> (2 - axis)) & MORTON_MASKS[5]
    for step in range(5):
        bits = (bits | bits >> (2 << step)) & MORTON_MASKS[4 - step]
    return bits


def _quantize_coordinate(offset: float) -> int:
    """Return the cell index of a normalized coordinate.

    Cells are uniform within [-1, 1] and grow outside it, so that a distant sky does not take up most of the grid.
    """
    inner = min(max(offset, float32(-1)), float32(1))
    outer = min(max(offset - inner, float32(-1e6)), float32(1e6))
    contracted = inner + outer / (abs(outer) + float32(4))  # In (-2, 2).
    cell = (contracted + float32(2)) * float32(2**HILBERT_BITS_PER_AXIS / 4)
    return int32(min(cell, float32(2**HILBERT_BITS_PER_AXIS - 1)))


@kernel
def compute_hilbert_cells(points: Floats, count: int, center: Floats, extent: float, x: Ints, y: Ints, z: Ints) -> None:
    """Quantize `points` (count, 3), relative to `center` (3,) and `extent`, into the cells `x`, `y`, `z` (count,)."""
    center_x = center[0]
    center_y = center[1]
    center_z = center[2]
    for i in range(count):
        x[i] = _quantize_coordinate((points[3 * i] - center_x) / extent)
        y[i] = _quantize_coordinate((points[3 * i + 1] - center_y) / extent)
        z[i] = _quantize_coordinate((points[3 * i + 2] - center_z) / extent)


@kernel
def compute_hilbert_keys(x: Ints, y: Ints, z: Ints, count: int, keys: Longs) -> None:
    """Write each cell's index along the Hilbert curve to `keys`, with Skilling's transform (2004).

    Every buffer has `count` elements. `x`, `y` and `z` are overwritten.
    """
    # The loop over the points is innermost and has no branches, so that it vectorizes.
    for level in range(HILBERT_BITS_PER_AXIS - 1, 0, -1):
        low_bits = (1 << level) - 1
        for i in range(count):
            cell_x = x[i]
            cell_y = y[i]
            cell_z = z[i]
            # For each axis: if its bit is set, invert the low bits of x; otherwise swap its low bits with those of x.
            cell_x ^= low_bits * (cell_x >> level & 1)
            swap_y = (cell_x ^ cell_y) & (low_bits * (~cell_y >> level & 1))
            cell_x = cell_x ^ swap_y ^ (low_bits * (cell_y >> level & 1))
            swap_z = (cell_x ^ cell_z) & (low_bits * (~cell_z >> level & 1))
            x[i] = cell_x ^ swap_z ^ (low_bits * (cell_z >> level & 1))
            y[i] = cell_y ^ swap_y
            z[i] = cell_z ^ swap_z
    for i in range(count):
        key = 0
        for level in range(HILBERT_BITS_PER_AXIS):
            octant = (x[i] >> level & 1) << 2 | (y[i] >> level & 1) << 1 | (z[i] >> level & 1)
            key |= octant << (3 * level)
        # The interleaved bits are a Gray code, which a prefix XOR decodes.
        for shift in (1, 2, 4, 8, 16, 32):
            key ^= key >> shift
        keys[i] = key


def compute_hilbert_order(points: Floats) -> NDArray[np.intp]:
    """Return the permutation that sorts finite `points` (N, 3) along a Hilbert curve.

    Unlike a Morton curve, a Hilbert curve has no jumps. Points in the same cell keep their order.
    """
    count = len(points)
    if count < 2:
        return np.arange(count)
    lower, median, upper = compute_axis_percentiles(points)
    extent = min(max(float((upper - lower).max()), 1e-30), 1e30)
    center = median.astype(np.float32)
    keys = np.empty(count, np.int64)

    def fill_keys(rows: slice) -> None:
        row_count = rows.stop - rows.start
        x, y, z = np.empty((3, row_count), np.int32)
        compute_hilbert_cells(np.ascontiguousarray(points[rows], np.float32), row_count, center, extent, x, y, z)
        compute_hilbert_keys(x, y, z, row_count, keys[rows])

    parallel_map(fill_keys, split_into_slices(count, ROWS_PER_JOB))
    # With the row index in the low bits of each key, an in-place sort is stable and several times faster than argsort.
    index_bits = (count - 1).bit_length()
    keys >>= max(0, 3 * HILBERT_BITS_PER_AXIS + index_bits - 63)
    keys <<= index_bits
    keys |= np.arange(count)
    keys.sort()
    keys &= (1 << index_bits) - 1
    return keys


def compute_axis_percentiles(points: Floats) -> Doubles:
    """Return the 5th, 50th and 95th percentiles (rows) along each axis (columns) of a sample of `points` (N, 3).

    The ranks of the outer two are rounded toward the median.
    """
    stride = len(points) // PERCENTILE_SAMPLE_COUNT + 1
    sorted_sample = np.sort(points[::stride], axis=0).astype(np.float64)
    sample_count = len(sorted_sample)
    tail_rank = -(-(sample_count - 1) // 20) if sample_count > 2 else 0
    return sorted_sample[[tail_rank, sample_count // 2, -1 - tail_rank]]
