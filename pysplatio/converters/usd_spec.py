"""The `FormatSpec` of OpenUSD."""

from pathlib import Path

from pysplatio.converters.format_spec import (
    ZIP_MEMBER_PATTERN,
    DetectionPriority,
    FormatCapabilities,
    FormatSpec,
    Signature,
)
from pysplatio.converters.options import ReadOptions, WriteOptions
from pysplatio.geometry.spherical_harmonics import MAX_SH_DEGREE
from pysplatio.scene import SceneSource

# Whether the up axis can be stored depends on the scene, because a stage is either Y-up or Z-up.
USD_CAPABILITIES = FormatCapabilities("USD", max_sh_degree=MAX_SH_DEGREE, stores_origin=True)


def _read_scene(path: Path, options: ReadOptions) -> SceneSource:
    from pysplatio.converters.usd import read_usd

    return read_usd(path, options)


def _write_scene(source: SceneSource, path: Path, options: WriteOptions) -> None:
    from pysplatio.converters.usd import write_usd

    write_usd(source, path, options)


USD_FORMAT = FormatSpec(
    name="usd",
    suffixes=(".usdc", ".usda", ".usd", ".usdz"),
    signatures=(
        Signature(DetectionPriority.MAGIC_NUMBER, rb"PXR-USDC|#usda "),
        Signature(DetectionPriority.SUBTYPE, ZIP_MEMBER_PATTERN + rb"[^\0]{1,200}\.usd"),
    ),
    capabilities=USD_CAPABILITIES,
    read_scene=_read_scene,
    write_scene=_write_scene,
)
