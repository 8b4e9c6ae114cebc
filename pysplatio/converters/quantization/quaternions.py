"""Smallest-three encoding of unit quaternions.

The quaternion is negated if necessary to make its largest component positive. That component is omitted, because the
unit norm determines it.
"""

import math
from typing import NamedTuple

import numpy as np

from pysplatio.kernels import kernel
from pysplatio.kernels.dtypes import Floats, Ints, float32, int32

# Only the largest component of a unit quaternion can exceed this magnitude.
SMALLEST_THREE_MAX_COMPONENT = math.sqrt(0.5)


class SmallestThreeLayout(NamedTuple):
    """The layout of a 32-bit word: three bit fields, and above them the 2-bit index of the omitted component.

    Attributes:
        component_bits: The width of each bit field.
        w_last: Whether the component order is xyzw instead of wxyz.
        lsb_first: Whether the first stored component is in the lowest bit field instead of the highest.
        sign_magnitude: Whether a bit field is a sign bit above a magnitude, instead of an unsigned fraction of the
            range from -sqrt(1/2) to sqrt(1/2).
    """

    component_bits: int
    w_last: bool = False
    lsb_first: bool = False
    sign_magnitude: bool = False


def _quantize_component(value: float, bits: int, sign_magnitude: int) -> int:
    """Return the bit field for a `value` in [-1, 1]. `sign_magnitude` is 0 or 1, which is also the sign bit count."""
    max_code = int32((1 << (bits - sign_magnitude)) - 1)
    fraction = abs(value) if sign_magnitude else value * float32(0.5) + float32(0.5)
    code = int32(min(max(np.rint(fraction * float32(max_code)), float32(0)), float32(max_code)))
    sign_bit = int32(max_code + 1 if sign_magnitude and value < 0 else 0)
    return int32(code | sign_bit)


def _dequantize_component(code: int, bits: int, sign_magnitude: int) -> float:
    """Return the component in the low `bits` of `code`. There are no branches, so that the caller's loop vectorizes."""
    max_code = int32((1 << (bits - sign_magnitude)) - 1)
    sign = int32(1 - 2 * ((code >> (bits - 1)) & sign_magnitude))
    bias = max_code * (1 - sign_magnitude)
    doubled_code = int32(sign * (code & max_code) * 2 - bias)
    return float32(doubled_code) * (float32(SMALLEST_THREE_MAX_COMPONENT) / float32(max_code << sign_magnitude))


def _select_larger(index: int, value: float, other_index: int, other_value: float) -> tuple[int, float]:
    """Return the index and the value of the component with the larger magnitude, or of the first if they are equal."""
    return (other_index, other_value) if abs(other_value) > abs(value) else (index, value)


@kernel
def pack_smallest_three_kernel(
    quats: Floats, row_count: int, bits: int, w_last: int, lsb_first: int, sign_magnitude: int, words: Ints
) -> None:
    """Encode `quats` (4 * row_count values, wxyz) into `words` (row_count values). See `SmallestThreeLayout`."""
    for row in range(row_count):
        w = quats[4 * row]
        x = quats[4 * row + 1]
        y = quats[4 * row + 2]
        z = quats[4 * row + 3]
        # The components in the order of the layout.
        q0 = x if w_last else w
        q1 = y if w_last else x
        q2 = z if w_last else y
        q3 = w if w_last else z

        largest_index, largest = _select_larger(0, q0, 1, q1)
        largest_index, largest = _select_larger(largest_index, largest, 2, q2)
        largest_index, largest = _select_larger(largest_index, largest, 3, q3)

        scale = float32(math.copysign(1 / SMALLEST_THREE_MAX_COMPONENT, largest))
        first = _quantize_component(scale * (q0 if largest_index > 0 else q1), bits, sign_magnitude)
        second = _quantize_component(scale * (q1 if largest_index > 1 else q2), bits, sign_magnitude)
        third = _quantize_component(scale * (q2 if largest_index > 2 else q3), bits, sign_magnitude)
        high = third if lsb_first else first
        low = first if lsb_first else third
        words[row] = ((largest_index << bits | high) << bits | second) << bits | low


@kernel
def unpack_smallest_three_kernel(
    words: Ints, row_count: int, bits: int, w_last: int, lsb_first: int, sign_magnitude: int, quats: Floats
) -> None:
    """Decode `words` (row_count values) into `quats` (4 * row_count values, wxyz). See `SmallestThreeLayout`."""
    for row in range(row_count):
        word = words[row]
        largest_index = (word >> (3 * bits)) & 3
        second = _dequantize_component(word >> bits, bits, sign_magnitude)
        high = _dequantize_component(word >> (2 * bits), bits, sign_magnitude)
        low = _dequantize_component(word, bits, sign_magnitude)
        first = low if lsb_first else high
        third = high if lsb_first else low
        largest = math.sqrt(max(float32(1) - first * first - second * second - third * third, float32(0)))

        # Select with a one-hot mask, because conditions on `largest_index` would compile to a jump table.
        mask0 = float32(largest_index == 0)
        mask1 = float32(largest_index == 1)
        mask2 = float32(largest_index == 2)
        mask3 = float32(largest_index == 3)
        q0 = mask0 * largest + (mask1 + mask2 + mask3) * first
        q1 = mask1 * largest + mask0 * first + (mask2 + mask3) * second
        q2 = mask2 * largest + (mask0 + mask1) * second + mask3 * third
        q3 = mask3 * largest + (mask0 + mask1 + mask2) * third

        quats[4 * row] = q3 if w_last else q0
        quats[4 * row + 1] = q0 if w_last else q1
        quats[4 * row + 2] = q1 if w_last else q2
        quats[4 * row + 3] = q2 if w_last else q3


def pack_smallest_three(quats: Floats, layout: SmallestThreeLayout) -> Ints:
    """Encode (N, 4) unit quaternions in wxyz order as (N,) words."""
    words = np.empty(len(quats), np.int32)
    pack_smallest_three_kernel(np.ascontiguousarray(quats), len(quats), *layout, words)
    return words


def unpack_smallest_three(words: Ints, layout: SmallestThreeLayout, quats: Floats) -> None:
    """Decode (N,) words into `quats`, a contiguous (N, 4) array in wxyz order."""
    assert words.shape == (len(quats),)
    contiguous_words = np.require(words, requirements=["C_CONTIGUOUS", "ALIGNED"])
    unpack_smallest_three_kernel(contiguous_words, len(quats), *layout, quats)
