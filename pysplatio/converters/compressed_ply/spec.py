"""The `FormatSpec` of PlayCanvas's compressed PLY."""

from pathlib import Path

from pysplatio.converters.format_spec import (
    ALL_FILTERS,
    DetectionPriority,
    FormatCapabilities,
    FormatSpec,
    QuantizerType,
    Signature,
    compute_fixed_attribute_bytes,
)
from pysplatio.converters.options import ReadOptions, WriteOptions
from pysplatio.scene import SceneSource

# A PLY header that declares a packed_position property before its end_header line.
HEADER_PATTERN = rb"(?is)(\xef\xbb\xbf)?\s*ply\s((?!end_header\s).)*?[\r\n]property\s+\w+\s+packed_position\s"
COMPRESSED_PLY_CAPABILITIES = FormatCapabilities(
    "compressed PLY", supported_filters=ALL_FILTERS, stores_filter_variance=True, stores_up_axis=True
)


def _read_scene(path: Path, options: ReadOptions) -> SceneSource:
    from pysplatio.converters.compressed_ply.reader import read_compressed_ply

    return read_compressed_ply(path, options)


def _write_scene(source: SceneSource, path: Path, options: WriteOptions) -> None:
    from pysplatio.converters.compressed_ply.writer import write_compressed_ply

    write_compressed_ply(source, path, options)


def _measure_attribute_bytes(path: Path) -> dict[str, int]:
    source = _read_scene(path, ReadOptions())
    return compute_fixed_attribute_bytes(source, positions=4, scales=4, rotations=4, opacity=1, color=3, sh_value=1)


COMPRESSED_PLY_FORMAT = FormatSpec(
    name="compressed ply",
    suffixes=(".compressed.ply",),
    signatures=(Signature(DetectionPriority.SUBTYPE, HEADER_PATTERN),),
    capabilities=COMPRESSED_PLY_CAPABILITIES,
    records_default_up_axis=True,
    quantizer_type=QuantizerType.COMPRESSED_PLY,
    read_scene=_read_scene,
    write_scene=_write_scene,
    measure_attribute_bytes=_measure_attribute_bytes,
)
