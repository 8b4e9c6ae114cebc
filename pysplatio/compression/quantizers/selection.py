"""Selects the quantizer for an output format."""

from pysplatio.compression.quantizers.base import Quantizer
from pysplatio.compression.quantizers.native import NATIVE_QUANTIZER
from pysplatio.compression.quantizers.sog import SOG_QUANTIZER
from pysplatio.compression.quantizers.spz import SPZ_QUANTIZER
from pysplatio.compression.quantizers.uncompressed import COMPRESSED_PLY_QUANTIZER, FLOAT32_QUANTIZER
from pysplatio.converters.format_spec import QuantizerType
from pysplatio.io.saving import SceneWriter

QUANTIZERS_BY_TYPE = {
    QuantizerType.NATIVE: NATIVE_QUANTIZER,
    QuantizerType.SPZ: SPZ_QUANTIZER,
    QuantizerType.SOG: SOG_QUANTIZER,
    QuantizerType.COMPRESSED_PLY: COMPRESSED_PLY_QUANTIZER,
    QuantizerType.FLOAT32: FLOAT32_QUANTIZER,
}


def select_quantizer(writer: SceneWriter) -> Quantizer:
    """Return the quantizer for the file that `writer` writes, whose format must have one."""
    quantizer_type = QuantizerType.SPZ if writer.options.spz_inside else writer.format_spec.quantizer_type
    assert quantizer_type
    return QUANTIZERS_BY_TYPE[quantizer_type]
