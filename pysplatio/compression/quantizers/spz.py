"""The quantizer for SPZ, which is also used for SPZ inside glTF and 3D Tiles."""

import math
from dataclasses import replace

import numpy as np

from pysplatio.compression.bit_allocation import BitAllocation, BitCosts
from pysplatio.compression.quantizers.base import Quantizer
from pysplatio.compression.quantizers.rounding import (
    compute_ridge_weights,
    compute_storage_order,
    quantize_shapes_and_opacities,
    round_steps_to_power_of_two,
    round_to_steps,
)
from pysplatio.compression.sh_reduction import project_sh_to_degrees
from pysplatio.converters.options import QuantizationSettings
from pysplatio.converters.quantization.quaternions import SMALLEST_THREE_MAX_COMPONENT
from pysplatio.converters.spz.container import SPZ_CODES_PER_LOG_SCALE, SPZ_COLOR_SCALE
from pysplatio.kernels.dtypes import Floats
from pysplatio.renderer.splats.cpu.sensitivity import COLOR_TERM, POSITION_TERM
from pysplatio.scene import Splats
from pysplatio.scene.canonical import deactivate_splats

# The difference between consecutive codes of each attribute.
LOG_SCALE_UNIT = 1 / SPZ_CODES_PER_LOG_SCALE
QUATERNION_UNIT = SMALLEST_THREE_MAX_COMPONENT / 511
SH_DC_UNIT = 1 / (255 * SPZ_COLOR_SCALE)
SH_REST_UNIT = 1 / 128
MAX_SH_CODE_MAGNITUDE = 127
# The finest position grid resolves this quantile of the position steps.
POSITION_UNIT_QUANTILE = 0.001


def _quantize_for_spz(allocation: BitAllocation, sh_degree: int) -> tuple[Splats, QuantizationSettings]:
    splats = quantize_shapes_and_opacities(
        allocation, log_scale_unit=LOG_SCALE_UNIT, quaternion_unit=QUATERNION_UNIT, quaternion_anchor=0
    )
    sh = np.ascontiguousarray(_quantize_sh(allocation)[:, : (sh_degree + 1) ** 2])

    position_steps = allocation.step_sizes[POSITION_TERM]
    position_unit = 2.0 ** math.floor(math.log2(np.quantile(position_steps, POSITION_UNIT_QUANTILE)))
    means = round_to_steps(splats.means, position_steps[:, None], position_unit)
    # Positions have three bytes. If the median step is 1 in the middle byte, the low byte is mostly zero and the high
    # byte rarely changes.
    fractional_bits = round(-math.log2(np.median(position_steps))) + 8

    order = compute_storage_order(means, allocation, group_by_sh_degree=True)
    ordered_splats = replace(splats, means=means, sh=sh)[order]
    return deactivate_splats(ordered_splats), QuantizationSettings(position_fractional_bits=fractional_bits)


def _quantize_sh(allocation: BitAllocation) -> Floats:
    color_steps = allocation.step_sizes[COLOR_TERM]
    step_sizes = round_steps_to_power_of_two(
        color_steps[:, None] / allocation.sh_pivots.astype(np.float32), SH_REST_UNIT
    )
    step_sizes[:, 0] = round_steps_to_power_of_two(color_steps, SH_DC_UNIT)
    # Zero lies halfway between two codes of the DC coefficient, so that coefficient is rounded with an offset.
    sh = allocation.splats.sh.copy()
    sh[:, 0] -= SH_DC_UNIT / 2
    sh = project_sh_to_degrees(
        allocation.splats.means,
        sh,
        allocation.sensitivity,
        allocation.sh_degrees,
        step_sizes=step_sizes,
        max_dc_magnitude=MAX_SH_CODE_MAGNITUDE * SH_DC_UNIT,
        max_rest_magnitude=MAX_SH_CODE_MAGNITUDE * SH_REST_UNIT,
        ridge_weights=compute_ridge_weights(allocation),
    )
    sh[:, 0] += SH_DC_UNIT / 2
    return sh


SPZ_QUANTIZER = Quantizer(
    bit_costs=BitCosts(per_gaussian=150, per_used_sh_value=2.5, per_stored_sh_value=0.1),
    quantize_splats=_quantize_for_spz,
    refit_headroom_db=3,
)
