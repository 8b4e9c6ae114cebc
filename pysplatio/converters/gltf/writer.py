"""Writes a scene as one splat primitive in a .glb or .gltf file, or in a 3D Tiles tileset for Cesium."""

import base64
import io
import json
from collections.abc import Callable
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pysplatio.converters.gltf.document import (
    COLOR_ATTRIBUTE,
    COMPONENT_COUNT_BY_ACCESSOR_TYPE,
    GLTF_COLOR_SPACE_NAMES,
    OPACITY_ATTRIBUTE,
    POSITION_ATTRIBUTE,
    RGB_ITEM_DTYPE,
    ROTATION_ATTRIBUTE,
    SCALE_ATTRIBUTE,
    SPLAT_EXTENSION,
    SPZ_EXTENSION,
    JsonObject,
    count_padding_bytes,
    get_sh_attribute_name,
    write_glb_prefix,
)
from pysplatio.converters.gltf.spec import GLTF_CAPABILITIES, TILE_FILE_NAME
from pysplatio.converters.lossy_export import BoundsAccumulator, LossyExport
from pysplatio.converters.options import QuantizationSettings, WriteOptions
from pysplatio.converters.quantization.scalar import round_to_codes
from pysplatio.converters.spz.writer import encode_spz
from pysplatio.geometry.spherical_harmonics import sh_dc_to_rgb
from pysplatio.kernels.dtypes import Floats
from pysplatio.runtime.threads import parallel_map, split_into_slices
from pysplatio.scene import DrawingMode, Scene, SceneSource
from pysplatio.scene.activation import ActivatedSplats
from pysplatio.scene.camera import DEFAULT_UP
from pysplatio.version import __version__

# Enumerated values of glTF 2.0.
COMPONENT_TYPE_UNSIGNED_BYTE = 5121
COMPONENT_TYPE_FLOAT = 5126
PRIMITIVE_MODE_POINTS = 0
TARGET_ARRAY_BUFFER = 34962

ACCESSOR_TYPE_BY_COMPONENT_COUNT = {count: name for name, count in COMPONENT_COUNT_BY_ACCESSOR_TYPE.items()}
# The SPZ version that the name of `SPZ_EXTENSION` specifies.
EMBEDDED_SPZ_VERSION = 2
# In scene units. It gives the bounding box of a flat or empty scene a volume.
MIN_TILE_HALF_EXTENT = 1e-3
SH_TRANSPOSE_ROWS_PER_JOB = 2**12

AttributeArrays = dict[str, NDArray[Any]]


class _BinaryBuffer(NamedTuple):
    """The file's only buffer, which is written after the JSON that describes it.

    Attributes:
        byte_count: The length of the buffer, without padding.
        views: The glTF buffer views.
        write_data: Writes the buffer at the position of a seekable file, and leaves the position at the buffer's end.
    """

    byte_count: int
    views: list[JsonObject]
    write_data: Callable[[BinaryIO], object]


class _PreparedGltf(NamedTuple):
    """The JSON of a glTF file, its buffer (None for an empty scene), and the bounds of the Gaussians' means."""

    document: JsonObject
    buffer: _BinaryBuffer | None
    bounds: BoundsAccumulator


def write_gltf(source: SceneSource, path: Path, options: WriteOptions) -> None:
    """Write `source`, which is in glTF's axes, as a .glb file or as a .gltf file with an embedded buffer."""
    gltf = _prepare_gltf(source, options.spz_inside, options.quantization)
    with path.open("wb") as file:
        if options.suffix == ".glb":
            _write_glb(file, gltf)
        else:
            _write_embedded_gltf(file, gltf)


def write_tileset(source: SceneSource, options: WriteOptions) -> dict[str, bytes]:
    """Encode `source` as a 3D Tiles tileset with one GLB tile. Return the contents of both files, by file name."""
    gltf = _prepare_gltf(source, spz_inside=True, quantization=options.quantization)
    tile = io.BytesIO()
    _write_glb(tile, gltf)

    aabb = np.array([gltf.bounds.aabb_min, gltf.bounds.aabb_max]) if gltf.bounds.point_count else np.zeros((2, 3))
    # 3D Tiles are Z-up, and map the (x, y, z) of their glTF content to (x, -z, y).
    x, y, z = aabb.mean(axis=0) + source.metadata.origin
    half_extents = np.maximum(np.ptp(aabb, axis=0)[[0, 2, 1]] / 2, MIN_TILE_HALF_EXTENT)
    # Cesium renders splats only if the tileset requires both extensions.
    extension_names = [SPLAT_EXTENSION, SPZ_EXTENSION]
    tileset = {
        "asset": {"version": "1.1"},
        "extensionsUsed": ["3DTILES_content_gltf"],
        "extensions": {
            "3DTILES_content_gltf": {"extensionsUsed": extension_names, "extensionsRequired": extension_names},
        },
        "geometricError": float(2 * np.linalg.norm(half_extents)),
        "root": {
            "boundingVolume": {"box": [x, -z, y, *np.diag(half_extents).ravel().tolist()]},
            "geometricError": 0,
            "refine": "REPLACE",
            "content": {"uri": TILE_FILE_NAME},
        },
    }
    return {TILE_FILE_NAME: tile.getvalue(), options.suffix: json.dumps(tileset, indent=1).encode()}


def _write_glb(file: BinaryIO, gltf: _PreparedGltf) -> None:
    if gltf.buffer is None:
        write_glb_prefix(file, gltf.document, binary_bytes=0)
        return
    padding_bytes = count_padding_bytes(gltf.buffer.byte_count)
    write_glb_prefix(file, gltf.document, gltf.buffer.byte_count + padding_bytes)
    gltf.buffer.write_data(file)
    file.write(bytes(padding_bytes))


def _write_embedded_gltf(file: BinaryIO, gltf: _PreparedGltf) -> None:
    if gltf.buffer is not None:
        data = io.BytesIO()
        gltf.buffer.write_data(data)
        uri = "data:application/octet-stream;base64," + base64.b64encode(data.getbuffer()).decode()
        gltf.document["buffers"][0]["uri"] = uri
    file.write(json.dumps(gltf.document, allow_nan=False).encode())


def _prepare_gltf(source: SceneSource, spz_inside: bool, quantization: QuantizationSettings | None) -> _PreparedGltf:
    """Make a first pass over the Gaussians for their count and bounds, which the JSON needs, and log the losses."""
    metadata = source.metadata
    asset = _build_asset(metadata)
    spz_file = io.BytesIO()
    with LossyExport(source, GLTF_CAPABILITIES) as export:
        if "extras" in asset:
            export.add_warning(
                "stored the rendering mode and the up axis only in asset.extras, which engines do not read"
            )
        if spz_inside:
            bounds = encode_spz(export, spz_file, EMBEDDED_SPZ_VERSION, quantization)
        else:
            bounds = BoundsAccumulator()
            for splats in export.iter_blocks():
                bounds.add_points(splats.means)

    document: JsonObject = {"asset": asset, "extensionsUsed": [SPLAT_EXTENSION], "scene": 0, "scenes": [{}]}
    # glTF does not allow empty accessors, so an empty scene has no primitive.
    if not bounds.point_count:
        return _PreparedGltf(document, None, bounds)

    # These arrays have no rows. They supply the name, dtype and width of each attribute.
    templates = _build_attribute_arrays(export.prepare_splats(metadata.splats), spz_inside)
    if spz_inside:
        document["extensionsUsed"] = [SPLAT_EXTENSION, SPZ_EXTENSION]
        document["extensionsRequired"] = [SPLAT_EXTENSION, SPZ_EXTENSION]
        buffer = _create_spz_buffer(spz_file)
    else:
        buffer = _create_attribute_buffer(export, templates, bounds.point_count)

    node: JsonObject = {"mesh": 0}
    if any(metadata.origin):
        node["translation"] = metadata.origin
    document["scenes"] = [{"nodes": [0]}]
    document["nodes"] = [node]
    document["meshes"] = [{"primitives": [_build_primitive(metadata, templates, spz_inside)]}]
    document["accessors"] = _build_accessors(templates, bounds, spz_inside)
    document["bufferViews"] = buffer.views
    document["buffers"] = [{"byteLength": buffer.byte_count}]
    return _PreparedGltf(document, buffer, bounds)


def _build_asset(metadata: Scene) -> JsonObject:
    asset: JsonObject = {"version": "2.0", "generator": f"pysplatio {__version__}"}
    if metadata.mode != DrawingMode() or metadata.up != DEFAULT_UP:
        extras = {"filter": metadata.mode.filter, "variance": metadata.mode.variance, "up": metadata.up}
        asset["extras"] = {"pysplatio": extras}
    return asset


def _build_primitive(metadata: Scene, templates: AttributeArrays, spz_inside: bool) -> JsonObject:
    splat_properties: JsonObject = {"kernel": "ellipse", "colorSpace": GLTF_COLOR_SPACE_NAMES[metadata.color_space]}
    if spz_inside:
        splat_properties["extensions"] = {SPZ_EXTENSION: {"bufferView": 0}}
    return {
        "attributes": {name: accessor_index for accessor_index, name in enumerate(templates)},
        "mode": PRIMITIVE_MODE_POINTS,
        "extensions": {SPLAT_EXTENSION: splat_properties},
    }


def _build_accessors(templates: AttributeArrays, bounds: BoundsAccumulator, spz_inside: bool) -> list[JsonObject]:
    """Return one accessor per attribute. With SPZ, they only describe the decoded data, and have no buffer view."""
    accessors = []
    for accessor_index, (name, template) in enumerate(templates.items()):
        is_float = template.dtype == np.float32
        accessor: JsonObject = {
            "componentType": COMPONENT_TYPE_FLOAT if is_float else COMPONENT_TYPE_UNSIGNED_BYTE,
            "count": bounds.point_count,
            "type": ACCESSOR_TYPE_BY_COMPONENT_COUNT[template.shape[1]],
        }
        if not is_float:
            accessor["normalized"] = True
        if not spz_inside:
            accessor["bufferView"] = accessor_index
        if name == POSITION_ATTRIBUTE:
            accessor["min"] = bounds.aabb_min.tolist()
            accessor["max"] = bounds.aabb_max.tolist()
        accessors.append(accessor)
    return accessors


def _create_spz_buffer(spz_file: io.BytesIO) -> _BinaryBuffer:
    byte_count = spz_file.tell()
    view = {"buffer": 0, "byteOffset": 0, "byteLength": byte_count}
    return _BinaryBuffer(byte_count, [view], lambda file: file.write(spz_file.getbuffer()))


def _create_attribute_buffer(export: LossyExport, templates: AttributeArrays, row_count: int) -> _BinaryBuffer:
    """Lay out the attributes one after another, with a buffer view for each."""
    view_lengths = [row_count * _count_row_bytes(template) for template in templates.values()]
    *view_offsets, byte_count = accumulate(view_lengths, initial=0)
    views = [
        {"buffer": 0, "byteOffset": offset, "byteLength": length, "target": TARGET_ARRAY_BUFFER}
        for offset, length in zip(view_offsets, view_lengths, strict=True)
    ]
    return _BinaryBuffer(byte_count, views, partial(_write_attributes, export, view_offsets))


def _write_attributes(export: LossyExport, view_offsets: list[int], file: BinaryIO) -> None:
    """Make a second pass over the Gaussians, and write each block's part of every buffer view."""
    buffer_offset = file.tell()

    def write_block(splats: ActivatedSplats, first_row: int) -> None:
        arrays = _build_attribute_arrays(splats, spz_inside=False)
        for view_offset, array in zip(view_offsets, arrays.values(), strict=True):
            file.seek(buffer_offset + view_offset + first_row * _count_row_bytes(array))
            file.write(array.data)

    written_row_count = 0
    for splats in export.iter_blocks():
        write_block(splats, written_row_count)
        written_row_count += len(splats)


def _count_row_bytes(array: NDArray[Any]) -> int:
    return int(array.shape[1] * array.itemsize)


def _build_attribute_arrays(splats: ActivatedSplats, spz_inside: bool) -> AttributeArrays:
    """Return a contiguous (N, components) array for each attribute. COLOR_0 is uint8, and the others are float32."""
    # COLOR_0 lets a viewer without the extension show colored points. With SPZ, it replaces the opacity and SH DC.
    with np.errstate(over="ignore"):
        rgba, _ = round_to_codes(255 * np.column_stack([sh_dc_to_rgb(splats.sh_dc), splats.opacities]))
    arrays = {
        POSITION_ATTRIBUTE: splats.means,
        COLOR_ATTRIBUTE: rgba,
        ROTATION_ATTRIBUTE: np.roll(splats.quats, -1, axis=1),  # From wxyz to xyzw.
        SCALE_ATTRIBUTE: splats.scales,
    }
    sh_by_coefficient = _transpose_sh(splats.sh)
    if not spz_inside:
        arrays[OPACITY_ATTRIBUTE] = splats.opacities[:, None]
        arrays[get_sh_attribute_name(0)] = sh_by_coefficient[0]
    for coefficient_index in range(1, len(sh_by_coefficient)):
        arrays[get_sh_attribute_name(coefficient_index)] = sh_by_coefficient[coefficient_index]
    return {name: np.ascontiguousarray(array) for name, array in arrays.items()}


def _transpose_sh(sh: Floats) -> Floats:
    """Copy (N, K, 3) SH coefficients to a contiguous (K, N, 3) array, using all threads."""
    row_count, coefficient_count, _ = sh.shape
    transposed = np.empty((coefficient_count, row_count, 3), np.float32)

    def transpose_rows(rows: slice) -> None:
        transposed[:, rows].view(RGB_ITEM_DTYPE)[:] = sh[rows].view(RGB_ITEM_DTYPE).transpose(1, 0, 2)

    parallel_map(transpose_rows, split_into_slices(row_count, SH_TRANSPOSE_ROWS_PER_JOB))
    return transposed
