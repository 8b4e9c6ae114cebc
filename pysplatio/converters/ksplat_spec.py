"""The `FormatSpec` of GaussianSplats3D's .ksplat, which is read-only."""

from pathlib import Path

from pysplatio.converters.format_spec import DetectionPriority, FormatSpec, Signature
from pysplatio.converters.options import ReadOptions
from pysplatio.scene import SceneSource

# Version 0.1, four counts, a compression level from 0 to 2, and the zero padding that follows the header's fields.
HEADER_PATTERN = rb"(?s)\0\x01\0\0.{16}[\0-\x02]\0\0\0.{20}\0{200}"


def _read_scene(path: Path, options: ReadOptions) -> SceneSource:
    from pysplatio.converters.ksplat import read_ksplat

    return read_ksplat(path, options)


KSPLAT_FORMAT = FormatSpec(
    name="ksplat",
    suffixes=(".ksplat",),
    signatures=(Signature(DetectionPriority.HEADER_LAYOUT, HEADER_PATTERN),),
    read_scene=_read_scene,
)
