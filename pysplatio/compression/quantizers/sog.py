"""The quantizer for SOG. The format's writer rounds the positions and clusters the higher SH bands into a palette."""

import math
from dataclasses import replace

import numpy as np

from pysplatio.compression.bit_allocation import BitAllocation, BitCosts
from pysplatio.compression.quantizers.base import Quantizer
from pysplatio.compression.quantizers.rounding import (
    CODEBOOK_STEP_COUNT,
    compute_ridge_weights,
    compute_storage_order,
    quantize_shapes_and_opacities,
    round_to_steps,
)
from pysplatio.compression.sh_reduction import project_sh_to_degrees
from pysplatio.converters.options import QuantizationSettings
from pysplatio.converters.quantization.quaternions import SMALLEST_THREE_MAX_COMPONENT
from pysplatio.renderer.splats.cpu.sensitivity import COLOR_TERM, POSITION_TERM
from pysplatio.scene import Splats
from pysplatio.scene.canonical import deactivate_splats

# A quaternion component has 256 codes over a symmetric range, so zero lies halfway between two codes.
QUATERNION_UNIT = 2 * SMALLEST_THREE_MAX_COMPONENT / 255
QUATERNION_ANCHOR = SMALLEST_THREE_MAX_COMPONENT / 255
# The codebooks are shared by all the Gaussians, and resolve this quantile of their color steps.
CODEBOOK_STEP_QUANTILE = 0.25
MAX_COLOR_STEP_UNITS = 4
BITS_PER_CENTROID_VALUE = 8


def _quantize_for_sog(allocation: BitAllocation, sh_degree: int) -> tuple[Splats, QuantizationSettings]:
    splats = quantize_shapes_and_opacities(
        allocation, log_scale_unit=None, quaternion_unit=QUATERNION_UNIT, quaternion_anchor=QUATERNION_ANCHOR
    )
    sh = project_sh_to_degrees(
        splats.means,
        splats.sh,
        allocation.sensitivity,
        allocation.sh_degrees,
        ridge_weights=compute_ridge_weights(allocation),
    )
    sh = sh[:, : (sh_degree + 1) ** 2]

    color_steps = allocation.step_sizes[COLOR_TERM]
    codebook_step = float(np.quantile(color_steps, CODEBOOK_STEP_QUANTILE))
    color_unit = max(float(np.ptp(sh[:, 0])) / CODEBOOK_STEP_COUNT, codebook_step)
    dc_steps = np.minimum(color_steps[:, None], MAX_COLOR_STEP_UNITS * color_unit)
    sh[:, 0] = round_to_steps(sh[:, 0], dc_steps, color_unit)

    order = compute_storage_order(splats.means, allocation, group_by_sh_degree=False)
    # Dividing by lambda expresses a squared SH error in bits, which the writer trades against the size of the palette.
    palette_weights = allocation.sensitivity.errors[COLOR_TERM, order] / np.float32(4 * math.pi * allocation.rd_lambda)
    settings = QuantizationSettings(
        position_steps=allocation.step_sizes[POSITION_TERM, order],
        palette_weights=palette_weights,
        centroid_cost_bits=BITS_PER_CENTROID_VALUE * sh[0, 1:].size,
        sh_step=codebook_step,
    )
    return deactivate_splats(replace(splats, sh=sh)[order]), settings


SOG_QUANTIZER = Quantizer(
    bit_costs=BitCosts(per_gaussian=110, per_used_sh_value=0.3, per_stored_sh_value=0.2),
    quantize_splats=_quantize_for_sog,
    refit_headroom_db=3,
)
