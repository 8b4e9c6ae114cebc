"""Rounding that the SPZ and SOG quantizers have in common.

These formats store each attribute as an integer code with a fixed unit, and pass the codes to a general-purpose
compressor. Rounding a value to a power-of-two multiple of the unit keeps the file standard, and makes it smaller
because fewer codes are in use.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from pysplatio.compression.bit_allocation import BitAllocation
from pysplatio.converters.quantization.quaternions import SMALLEST_THREE_MAX_COMPONENT
from pysplatio.geometry.space_filling_curves import compute_hilbert_order
from pysplatio.kernels.dtypes import Floats, Longs
from pysplatio.renderer.splats.cpu.sensitivity import (
    COLOR_TERM,
    INTERMEDIATE_SCALE_TERM,
    MAJOR_SCALE_TERM,
    MINOR_SCALE_TERM,
    POSITION_TERM,
    REMOVAL_TERM,
    SWING_TERM,
    TWIST_TERM,
)
from pysplatio.scene.activation import ActivatedSplats

# The number of steps that a 256-entry codebook covers, less a margin for rounding at both ends.
CODEBOOK_STEP_COUNT = 252
# No axis needs to be thinner than this fraction of the screen-space filter's radius.
MIN_SCALE_FILTER_FRACTION = 0.1
MAX_LOG_SCALE_STEP_UNITS = 16
MAX_QUATERNION_STEP = 0.2
# The largest component of a unit quaternion has a square of at least 0.25 before the others are rounded.
MIN_LARGEST_COMPONENT_SQUARED = 0.2
MAX_RELATIVE_OPACITY_STEP = 0.7
OPACITY_UNIT = 1 / 255
# The ridge weight is step² / (this value * the mean square of the higher SH coefficients).
RIDGE_VARIANCE_MULTIPLIER = 20


def round_steps_to_power_of_two(step_sizes: Any, unit: float) -> Floats:
    """Round each step to `unit` times 1, 2, 4, ..., so that the coarse grids are subsets of the fine ones."""
    return np.float32(unit) * np.exp2(np.rint(np.log2(np.maximum(step_sizes / np.float32(unit), 1))))


def round_to_steps(values: Floats, step_sizes: Any, unit: float, anchor: float = 0) -> Floats:
    """Round each value to `anchor` plus a multiple of its step, after `round_steps_to_power_of_two`."""
    step_sizes = round_steps_to_power_of_two(step_sizes, unit)
    return (np.rint((values - np.float32(anchor)) / step_sizes) * step_sizes + np.float32(anchor)).astype(np.float32)


def quantize_shapes_and_opacities(
    allocation: BitAllocation, *, log_scale_unit: float | None, quaternion_unit: float, quaternion_anchor: float
) -> ActivatedSplats:
    """Return the retained Gaussians with their scales, rotations and opacities rounded.

    Args:
        allocation: The Gaussians and their step sizes.
        log_scale_unit: The format's unit for the logarithm of a scale, or None for the finest that fits a codebook.
        quaternion_unit: The format's unit for a quaternion component.
        quaternion_anchor: A value of a quaternion component that the format stores exactly.
    """
    return replace(
        allocation.splats,
        scales=_quantize_scales(allocation, log_scale_unit),
        quats=_quantize_quaternions(allocation, quaternion_unit, quaternion_anchor),
        opacities=_quantize_opacities(allocation),
    )


def _quantize_scales(allocation: BitAllocation, unit: float | None) -> Floats:
    filter_radius = np.float32(allocation.sensitivity.filter_radius_world)
    # The canonical order of the axes is intermediate, minor, major.
    scales = np.maximum(allocation.splats.scales, MIN_SCALE_FILTER_FRACTION * filter_radius)
    step_sizes = allocation.step_sizes[[INTERMEDIATE_SCALE_TERM, MINOR_SCALE_TERM, MAJOR_SCALE_TERM]].T
    # A step is relative to a filtered scale, and that of the minor axis to the filtered intermediate scale.
    relative_steps = step_sizes * (scales[:, [0, 0, 2]] + filter_radius) / scales
    log_scales = np.log(scales)
    if unit is None:
        # Rounding can extend the range by one maximum step at each end.
        unit = max(float(np.ptp(log_scales)), 1) / (CODEBOOK_STEP_COUNT - 2 * MAX_LOG_SCALE_STEP_UNITS)
    log_steps = np.minimum(np.log1p(relative_steps), MAX_LOG_SCALE_STEP_UNITS * unit)
    return np.exp(round_to_steps(log_scales, log_steps, unit))


def _quantize_quaternions(allocation: BitAllocation, unit: float, anchor: float) -> Floats:
    """Round the three smallest components, and derive the largest from them as a decoder does."""
    # Two of the three degrees of freedom are swing. A component changes by half the angle.
    mean_precisions = (2 * allocation.step_sizes[SWING_TERM] ** -2 + allocation.step_sizes[TWIST_TERM] ** -2) / 3
    step_sizes = np.minimum(mean_precisions**-0.5 / 2, MAX_QUATERNION_STEP)

    quats = allocation.splats.quats
    largest_indices = np.abs(quats).argmax(axis=1)[:, None]
    quats = quats * np.sign(np.take_along_axis(quats, largest_indices, axis=1))
    quats = round_to_steps(quats, step_sizes[:, None], unit, anchor)
    quats = quats.clip(-SMALLEST_THREE_MAX_COMPONENT, SMALLEST_THREE_MAX_COMPONENT)
    np.put_along_axis(quats, largest_indices, 0, axis=1)
    largest_squared = np.maximum(1 - (quats**2).sum(axis=1, keepdims=True), MIN_LARGEST_COMPONENT_SQUARED)
    np.put_along_axis(quats, largest_indices, np.sqrt(largest_squared), axis=1)
    return quats


def _quantize_opacities(allocation: BitAllocation) -> Floats:
    opacities = allocation.splats.opacities
    step_sizes = np.minimum(allocation.step_sizes[REMOVAL_TERM], MAX_RELATIVE_OPACITY_STEP) * opacities
    return round_to_steps(opacities, step_sizes, OPACITY_UNIT, anchor=1).clip(OPACITY_UNIT, 1)


def compute_ridge_weights(allocation: BitAllocation) -> Floats:
    """Return L2 penalties, shape (N,), that shrink SH toward zero as far as the saved bits justify."""
    higher_sh = allocation.splats.sh[:, 1:]
    mean_square = float(np.square(higher_sh).sum()) / max(higher_sh.size, 1)
    return allocation.step_sizes[COLOR_TERM] ** 2 / np.float32(RIDGE_VARIANCE_MULTIPLIER * mean_square + 1e-9)


def compute_storage_order(means: Floats, allocation: BitAllocation, *, group_by_sh_degree: bool) -> Longs:
    """Return the row order that compresses best.

    Rows are grouped by SH degree (optionally) and then by position step, so that the set of codes in use seldom
    changes. Within a group, they follow a Hilbert curve through `means`.
    """
    hilbert_order = compute_hilbert_order(means)
    # `np.lexsort` is stable, and its last key is the primary one.
    sort_keys = [np.rint(np.log2(allocation.step_sizes[POSITION_TERM, hilbert_order]))]
    if group_by_sh_degree:
        sort_keys.append(allocation.sh_degrees[hilbert_order])
    return hilbert_order[np.lexsort(sort_keys)]
