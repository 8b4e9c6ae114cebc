"""The SIMD primitives that kernels are written in, each defined here by its NumPy equivalent.

A `Lanes` value is 16 float32 values in vector registers on the CPU, and one thread's float32 on the GPU. It supports
arithmetic and ordering comparisons, and a scalar operand is cast to float32 and broadcast. A comparison gives a mask,
which supports `&` and `|`. Offsets and strides count array elements, and nothing is bounds-checked.

Compiled kernels do not run the bodies below: `lowering` emits the CPU code of each primitive, and `cuda.transpile`
substitutes a scalar version. Arguments must be passed by position.
"""

import ctypes
from typing import Any, TypeAlias

import numpy as np

from pysplatio.kernels.dtypes import Bytes, Floats, Ints, Longs

Lanes: TypeAlias = Any

LANE_COUNT = 16


# Loads and stores


def offset_pointer(array: Floats, offset: int) -> Floats:
    """Return a pointer to `array[offset]`."""
    return array[offset:]


def load(array: Floats, offset: int) -> Lanes:
    """Load 16 consecutive floats. They need not be aligned."""
    return array[offset : offset + LANE_COUNT].copy()


def load_quads(array: Floats, offset: int, stride: int) -> Lanes:
    """Load four runs of four consecutive floats, whose starts are `stride` apart."""
    return np.concatenate([array[offset + quad_index * stride :][:4] for quad_index in range(4)])


def load_strided(array: Floats, offset: int, stride: int) -> Lanes:
    """Load `array[offset + i * stride]` into lane i."""
    return array[offset::stride][:LANE_COUNT].copy()


def gather_byte(array: Bytes, row: Lanes, stride: int, column: Lanes) -> Lanes:
    """Load `array[row * stride + column]` into each lane as a float. `row` and `column` must hold integer values."""
    return array[row.astype(np.int64) * stride + column.astype(np.int64)].astype(np.float32)


def store(array: Floats, offset: int, value: Lanes) -> None:
    """Store 16 consecutive floats. They need not be aligned."""
    array[offset : offset + LANE_COUNT] = value


def store_int32(array: Ints, offset: int, value: Lanes) -> None:
    """Truncate the lanes toward zero, and store them as 16 consecutive int32 values."""
    array[offset : offset + LANE_COUNT] = value.astype(np.int32)


def compress_store_indices(array: Ints, offset: int, condition: Lanes, first_index: int) -> int:
    """Store `first_index + i` consecutively for each lane i in which `condition` is true, and return the end offset.

    The compiled code may overwrite all 16 elements from `offset`, so `array` must have capacity for them.
    """
    end_offset = offset + np.count_nonzero(condition)
    array[offset:end_offset] = first_index + np.flatnonzero(condition)
    return int(end_offset)


def store_interleaved3(array: Floats, offset: int, x: Lanes, y: Lanes, z: Lanes) -> None:
    """Store 48 consecutive floats in the order x[0], y[0], z[0], x[1], and so on."""
    array[offset : offset + 3 * LANE_COUNT] = np.stack([x, y, z], axis=1).ravel()


def store_quads(array: Floats, offset: int, stride: int, x: Lanes, y: Lanes, z: Lanes, w: Lanes) -> None:
    """For each lane i, store x[i], y[i], z[i] and w[i] consecutively from `offset + i * stride`."""
    for lane, quad in enumerate(zip(x, y, z, w, strict=True)):
        array[offset + lane * stride :][:4] = quad


# Elementwise math


def sqrt(value: Lanes) -> Lanes:
    """Return the square root of each lane, which is NaN for a negative value."""
    return np.sqrt(value)


def floor(value: Lanes) -> Lanes:
    """Round each lane toward negative infinity."""
    return np.floor(value)


def minimum(value: Lanes, bound: Lanes) -> Lanes:
    """Return the smaller operand in each lane. A NaN in `value` gives `bound`."""
    return np.fmin(value, bound)


def maximum(value: Lanes, bound: Lanes) -> Lanes:
    """Return the larger operand in each lane. A NaN in `value` gives `bound`."""
    return np.fmax(value, bound)


def exp2(value: Lanes) -> Lanes:
    """Return `2 ** value` with a relative error below 4e-6. The result is undefined outside [-126, 126]."""
    return np.exp2(value)


def log2(value: Lanes) -> Lanes:
    """Return the base-2 logarithm with an absolute error below 2e-5. The result is undefined unless `value` > 0."""
    return np.log2(value)


def where(condition: Lanes, if_true: Lanes, if_false: Lanes) -> Lanes:
    """Select `if_true` in the lanes where the mask `condition` is true, and `if_false` in the others."""
    return np.where(condition, if_true, if_false)


# Reductions


def any_lane(condition: Lanes) -> bool:
    """Return whether the mask `condition` is true in any lane."""
    return bool(np.any(condition))


def reduce_sum(value: Lanes) -> float:
    """Return the sum of the lanes."""
    return float(value.sum())


def reduce_sums(values: tuple[Lanes, ...]) -> Lanes:
    """Return a vector whose lane i is the sum of the lanes of `values[i]`. The remaining lanes are 0."""
    return np.pad(np.sum(values, axis=1), (0, LANE_COUNT - len(values)))


# Integer and bit operations


def build_coverage_mask(edges: Lanes) -> int:
    """Return an 8 x 8 grid of bits, in which bit `8 * row + column` is set if `edges[row] <= column < edges[8 + row]`.

    Every lane of `edges` must hold an integer value in [0, 8].
    """
    columns = np.arange(8)
    is_covered = (columns >= edges[:8, None]) & (columns < edges[8:, None])
    return int(np.packbits(is_covered, bitorder="little").view(np.int64)[0])


def count_trailing_zeros(bits: int) -> int:
    """Return the index of the lowest set bit. The result is undefined if `bits` is 0."""
    return (int(bits) & -int(bits)).bit_length() - 1


def bit_length(value: int) -> int:
    """Return the bit count of a non-negative integer, without leading zeros."""
    return int(value).bit_length()


def multiply_accumulate_int64(
    accumulators: Longs, accumulator_offset: int, weights: Ints, weight_offset: int, factor: int
) -> None:
    """Multiply 16 consecutive weights by the int32 `factor`, and add the 64-bit products to 16 accumulators."""
    products = weights[weight_offset : weight_offset + LANE_COUNT].astype(np.int64) * factor
    accumulators[accumulator_offset : accumulator_offset + LANE_COUNT] += products


# Atomics, with relaxed memory ordering


def atomic_fetch_add(counter: Longs) -> int:
    """Atomically increment `counter[0]`, and return its previous value."""
    counter[0] += 1
    return int(counter[0]) - 1


def atomic_add(array: Longs, offset: int, amount: int) -> None:
    """Atomically add `amount` to `array[offset]`."""
    array[offset] += amount


# Raw memory access and prefetching


def copy_bytes(source_address: int, target_address: int, byte_count: int) -> None:
    """Copy between two memory ranges that do not overlap. `byte_count` must be a small compile-time constant."""
    ctypes.memmove(target_address, source_address, byte_count)


def prefetch(array: Floats, offset: int) -> None:
    """Hint to the CPU that `array[offset]` will be read soon."""


def prefetch_address(address: int) -> None:
    """Hint to the CPU that `address` will be read soon. The address need not be valid."""
