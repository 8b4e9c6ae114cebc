"""Quantizers for fixed-rate formats. Coarser values save nothing there, so only pruning and the SH degree matter."""

from pysplatio.compression.bit_allocation import BitAllocation, BitCosts
from pysplatio.compression.quantizers.base import Quantizer
from pysplatio.compression.sh_reduction import reduce_sh_degree
from pysplatio.converters.options import QuantizationSettings
from pysplatio.scene import Splats
from pysplatio.scene.canonical import deactivate_splats

# A position, three scales, a quaternion, an opacity and a color.
VALUES_PER_GAUSSIAN = 14


def _reduce_sh_only(allocation: BitAllocation, sh_degree: int) -> tuple[Splats, QuantizationSettings]:
    splats = reduce_sh_degree(allocation.splats, allocation.sensitivity, sh_degree)
    return deactivate_splats(splats), QuantizationSettings()


COMPRESSED_PLY_QUANTIZER = Quantizer(
    bit_costs=BitCosts(per_gaussian=128, per_used_sh_value=0, per_stored_sh_value=8),
    quantize_splats=_reduce_sh_only,
    refit_headroom_db=1.5,
)
FLOAT32_QUANTIZER = Quantizer(
    bit_costs=BitCosts(per_gaussian=VALUES_PER_GAUSSIAN * 32, per_used_sh_value=0, per_stored_sh_value=32),
    quantize_splats=_reduce_sh_only,
    refit_headroom_db=0.7,
)
