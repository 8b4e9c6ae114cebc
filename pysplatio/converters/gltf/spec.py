"""The `FormatSpec`s of glTF, and of the 3D Tiles tileset through which Cesium loads a GLB file."""

from pathlib import Path

from pysplatio.converters.format_spec import (
    ALL_FILTERS,
    DetectionPriority,
    FileProbe,
    FormatCapabilities,
    FormatSpec,
    QuantizerType,
    Signature,
)
from pysplatio.converters.options import ReadOptions, WriteOptions
from pysplatio.runtime.limits import MAX_SOG_META_BYTES
from pysplatio.scene import SceneSource

GLTF_AXES = "LUF"
GLTF_CAPABILITIES = FormatCapabilities(
    "glTF",
    supported_filters=ALL_FILTERS,
    stores_filter_variance=True,
    stores_up_axis=True,
    stores_origin=True,
    stores_color_space=True,
)
TILE_FILE_NAME = "scene.glb"


def _read_scene(path: Path, options: ReadOptions) -> SceneSource:
    from pysplatio.converters.gltf.reader import read_gltf

    return read_gltf(path, options)


def _write_scene(source: SceneSource, path: Path, options: WriteOptions) -> None:
    from pysplatio.converters.gltf.writer import write_gltf

    write_gltf(source, path, options)


def _write_tileset(source: SceneSource, options: WriteOptions) -> dict[str, bytes]:
    from pysplatio.converters.gltf.writer import write_tileset

    return write_tileset(source, options)


def _is_larger_than_index_file(probe: FileProbe) -> bool:
    """Recognize a glTF file whose embedded buffers push its "asset" key past the probed text."""
    return len(probe.json_text) > MAX_SOG_META_BYTES


def _list_tileset_files(path: Path) -> list[Path]:
    return [file for file in (path, path.with_name(TILE_FILE_NAME)) if file.is_file()]


GLTF_FORMAT = FormatSpec(
    name="gltf",
    suffixes=(".glb", ".gltf"),
    signatures=(
        Signature(DetectionPriority.MAGIC_NUMBER, rb"glTF"),
        Signature(DetectionPriority.COMMON_JSON_KEY, json_key="asset"),
        Signature(DetectionPriority.COMMON_JSON_KEY, predicate=_is_larger_than_index_file),
    ),
    axes=GLTF_AXES,
    capabilities=GLTF_CAPABILITIES,
    write_option_names=("spz_inside",),
    quantizer_type=QuantizerType.FLOAT32,
    read_scene=_read_scene,
    write_scene=_write_scene,
)
TILESET_FORMAT = FormatSpec(
    name="3d tiles",
    suffixes=("tileset.json",),
    signatures=(Signature(DetectionPriority.UNIQUE_JSON_KEY, json_key="geometricError"),),
    axes=GLTF_AXES,
    capabilities=GLTF_CAPABILITIES,
    write_option_names=("spz_inside",),
    # The tile always stores its Gaussians as SPZ.
    quantizer_type=QuantizerType.SPZ,
    write_files=_write_tileset,
    content_file_name=TILE_FILE_NAME,
    list_files=_list_tileset_files,
)
