"""The `FormatSpec` of antimatter15's .splat."""

from pathlib import Path

from pysplatio.converters.format_spec import (
    DetectionPriority,
    FileProbe,
    FormatCapabilities,
    FormatSpec,
    QuantizerType,
    Signature,
    compute_fixed_attribute_bytes,
)
from pysplatio.converters.options import ReadOptions, WriteOptions
from pysplatio.scene import SceneSource

SPLAT_SUFFIX = ".splat"
SPLAT_CAPABILITIES = FormatCapabilities(SPLAT_SUFFIX, max_sh_degree=0)
# Eight rows. Fewer look plausible by chance too often to identify a file that has another suffix.
MIN_HEURISTIC_BYTES = 256


def _read_scene(path: Path, options: ReadOptions) -> SceneSource:
    from pysplatio.converters.splat import read_splat

    return read_splat(path, options)


def _write_scene(source: SceneSource, path: Path, options: WriteOptions) -> None:
    from pysplatio.converters.splat import write_splat

    write_splat(source, path, options)


def _has_plausible_rows(probe: FileProbe) -> bool:
    if len(probe.prefix) < MIN_HEURISTIC_BYTES and not probe.path.name.lower().endswith(SPLAT_SUFFIX):
        return False
    from pysplatio.converters.splat import is_splat_format

    return is_splat_format(probe.prefix)


def _measure_attribute_bytes(path: Path) -> dict[str, int]:
    source = _read_scene(path, ReadOptions())
    return compute_fixed_attribute_bytes(source, positions=12, scales=12, rotations=4, opacity=1, color=3, sh_value=0)


SPLAT_FORMAT = FormatSpec(
    name="splat",
    suffixes=(SPLAT_SUFFIX,),
    signatures=(Signature(DetectionPriority.HEURISTIC, predicate=_has_plausible_rows),),
    capabilities=SPLAT_CAPABILITIES,
    quantizer_type=QuantizerType.FLOAT32,
    read_scene=_read_scene,
    write_scene=_write_scene,
    measure_attribute_bytes=_measure_attribute_bytes,
)
