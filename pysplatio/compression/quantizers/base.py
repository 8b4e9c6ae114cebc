"""The description of how one output format is quantized."""

from collections.abc import Callable
from dataclasses import dataclass

from pysplatio.compression.bit_allocation import BitAllocation, BitCosts
from pysplatio.converters.options import QuantizationSettings
from pysplatio.scene import Splats


@dataclass(frozen=True)
class Quantizer:
    """What compression needs to know about an output format.

    Attributes:
        bit_costs: The format's approximate bit costs.
        quantize_splats: A function of a bit allocation and the file's SH degree, which returns the Gaussians and the
            settings for the format's writer.
        refit_headroom_db: How far above the target PSNR a refit should stop, to leave some error to quantization.
    """

    bit_costs: BitCosts
    quantize_splats: Callable[[BitAllocation, int], tuple[Splats, QuantizationSettings]]
    refit_headroom_db: float
