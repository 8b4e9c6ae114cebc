"""The `FormatSpec`s of PlayCanvas's SOG: bundled in a ZIP, unbundled, and streamed with levels of detail."""

from dataclasses import replace
from pathlib import Path

from pysplatio.converters.format_spec import (
    ALL_FILTERS,
    DetectionPriority,
    DiscoveryRules,
    FormatCapabilities,
    FormatSpec,
    QuantizerType,
    Signature,
)
from pysplatio.converters.options import ReadOptions, WriteOptions
from pysplatio.scene import SceneSource

# In version 3, opacity = (byte / this scale)², which can exceed 1.
V3_SQRT_OPACITY_SCALE = 204
SOG_V2_CAPABILITIES = FormatCapabilities("SOG version 2", supported_filters=ALL_FILTERS)
SOG_V3_CAPABILITIES = FormatCapabilities(
    "SOG", max_sh_degree=4, max_opacity=(255 / V3_SQRT_OPACITY_SCALE) ** 2, supported_filters=ALL_FILTERS
)
ATTRIBUTES_BY_TEXTURE_PREFIX = {
    "means": "positions",
    "scales": "scales",
    "quats": "rotations",
    "sh0": "color and opacity",
    "shN": "sh",
}


def _read_scene(path: Path, options: ReadOptions) -> SceneSource:
    from pysplatio.converters.sog.reader import read_sog

    return read_sog(path, options)


def _write_bundle(source: SceneSource, path: Path, options: WriteOptions) -> None:
    from pysplatio.converters.sog.writer import write_sog

    write_sog(source, path, options)


def _write_unbundled(source: SceneSource, options: WriteOptions) -> dict[str, bytes]:
    from pysplatio.converters.sog.writer import write_unbundled_sog

    return write_unbundled_sog(source, options)


def _read_streamed(path: Path, options: ReadOptions) -> SceneSource:
    from pysplatio.converters.sog.lod_reader import read_streamed_sog

    return read_streamed_sog(path, options)


def _write_streamed(source: SceneSource, options: WriteOptions) -> dict[str, bytes]:
    from pysplatio.converters.sog.lod_writer import write_streamed_sog

    return write_streamed_sog(source, options)


def _list_streamed_files(path: Path) -> set[Path]:
    from pysplatio.converters.sog.lod_reader import list_streamed_sog_files

    return list_streamed_sog_files(path)


def _read_level_count(path: Path) -> int:
    from pysplatio.converters.sog.lod_reader import read_level_count

    return read_level_count(path)


def _list_unbundled_files(path: Path) -> list[Path]:
    textures = [file for file in path.parent.glob("*.webp") if file.is_file()]
    return [path, *textures]


def _sum_bytes_by_attribute(bytes_by_file_name: dict[str, int]) -> dict[str, int]:
    return {
        attribute: sum(byte_count for name, byte_count in bytes_by_file_name.items() if name.startswith(prefix))
        for prefix, attribute in ATTRIBUTES_BY_TEXTURE_PREFIX.items()
    }


def _measure_bundle_attribute_bytes(path: Path) -> dict[str, int]:
    import zipfile

    with zipfile.ZipFile(path) as archive:
        return _sum_bytes_by_attribute({member.filename: member.compress_size for member in archive.infolist()})


def _measure_unbundled_attribute_bytes(path: Path) -> dict[str, int]:
    return _sum_bytes_by_attribute({file.name: file.stat().st_size for file in _list_unbundled_files(path)})


# What the three layouts have in common.
_BASE_SPEC = FormatSpec(
    name="sog",
    capabilities=SOG_V2_CAPABILITIES,
    versions=(2, 3),
    capabilities_by_version={3: SOG_V3_CAPABILITIES},
    records_default_up_axis=True,
    quantizer_type=QuantizerType.SOG,
)
SOG_FORMAT = replace(
    _BASE_SPEC,
    suffixes=(".sog",),
    signatures=(Signature(DetectionPriority.MAGIC_NUMBER, rb"PK\x03\x04"),),
    read_scene=_read_scene,
    write_scene=_write_bundle,
    measure_attribute_bytes=_measure_bundle_attribute_bytes,
)
UNBUNDLED_SOG_FORMAT = replace(
    _BASE_SPEC,
    suffixes=("meta.json",),
    signatures=(Signature(DetectionPriority.JSON_KEY, json_key="means"),),
    # A texture marks the directory, because unrelated directories can have a meta.json.
    discovery=DiscoveryRules(marker_patterns=(r"means_l\.webp",)),
    read_scene=_read_scene,
    write_files=_write_unbundled,
    list_files=_list_unbundled_files,
    measure_attribute_bytes=_measure_unbundled_attribute_bytes,
)
STREAMED_SOG_FORMAT = replace(
    _BASE_SPEC,
    name="streamed sog",
    suffixes=("lod-meta.json",),
    signatures=(Signature(DetectionPriority.UNIQUE_JSON_KEY, json_key="lodLevels"),),
    # The members are the environment, and the unbundled SOGs that are named LEVEL_INDEX.
    discovery=DiscoveryRules(marker_patterns=(r"lod-meta\.json",), member_patterns=(r"env/.*", r"\d+_\d+/.*")),
    read_option_names=("level",),
    read_scene=_read_streamed,
    write_files=_write_streamed,
    list_files=_list_streamed_files,
    removes_stale_files=True,
    read_level_count=_read_level_count,
)
