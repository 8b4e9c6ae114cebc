"""Reads the Gaussian splat primitives and the perspective cameras of a glTF's default scene, in world coordinates."""

import io
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pysplatio.converters.gltf.document import (
    COLOR_ATTRIBUTE,
    GLTF_COLOR_SPACE_NAMES,
    LEGACY_SPZ_EXTENSION,
    OPACITY_ATTRIBUTE,
    POSITION_ATTRIBUTE,
    RGB_ITEM_DTYPE,
    ROTATION_ATTRIBUTE,
    SCALE_ATTRIBUTE,
    SPLAT_EXTENSION,
    SPZ_EXTENSION,
    GltfDocument,
    JsonObject,
    get_sh_attribute_name,
)
from pysplatio.converters.gltf.spec import GLTF_CAPABILITIES
from pysplatio.converters.input_checks import check_splat_count
from pysplatio.converters.json_fields import get_float, get_float_array, translate_parse_errors
from pysplatio.converters.options import ReadOptions
from pysplatio.converters.quantization.scalar import create_decoding_source
from pysplatio.converters.spz.reader import create_spz_source
from pysplatio.geometry.color import ColorSpace
from pysplatio.geometry.rotations import quaternions_to_matrices
from pysplatio.geometry.spherical_harmonics import rgb_to_sh_dc
from pysplatio.kernels.dtypes import Doubles, Floats
from pysplatio.runtime.errors import ContentError, ErrorCode
from pysplatio.runtime.limits import MAX_SPLAT_COUNT
from pysplatio.runtime.log import format_count, log_warning
from pysplatio.scene import Camera, DrawingMode, Scene, SceneSource, Splats
from pysplatio.scene.camera import DEFAULT_IMAGE_SIZE, DEFAULT_UP, convert_opengl_pose, fov_to_focal_length
from pysplatio.scene.source import BLOCK_ROWS
from pysplatio.scene.splats import compute_clamped_log_scales, compute_clamped_logits
from pysplatio.scene.streaming import merge_sources
from pysplatio.scene.transform import transform

SUPPORTED_EXTENSIONS = {
    SPLAT_EXTENSION,
    SPZ_EXTENSION,
    LEGACY_SPZ_EXTENSION,
    "KHR_materials_unlit",
    "KHR_mesh_quantization",
}
DEFAULT_NODE_TRANSFORM = {"translation": (0, 0, 0), "rotation": (0, 0, 0, 1), "scale": (1, 1, 1)}
XYZW_TO_WXYZ = [3, 0, 1, 2]
# If more than this fraction of a primitive's scales is negative, they are taken to be logarithms.
MAX_NEGATIVE_SCALE_FRACTION = 0.1

WarningLogger = Callable[[str], None]


class _SceneContents(NamedTuple):
    """The visible splat primitives and the cameras of the node hierarchy, and the number of other primitives."""

    splat_sources: list[SceneSource]
    cameras: list[Camera]
    other_primitive_count: int


def read_gltf(path: Path, options: ReadOptions) -> SceneSource:
    """Open a .gltf or .glb file as one scene, in glTF's axes. The Gaussians are decoded on demand."""
    document = GltfDocument(path)
    with translate_parse_errors("the glTF"):
        _check_required_extensions(document)
        splat_sources, cameras, other_primitive_count = _collect_scene_contents(document)
        # A file that declares the extension without using it is an empty scene.
        if not splat_sources and SPLAT_EXTENSION not in document.json.get("extensionsUsed", ()):
            content_name = "mesh" if other_primitive_count else "file"
            raise ContentError(f"the glTF {content_name} has no Gaussian splats", code=ErrorCode.NOT_A_SCENE)
        if other_primitive_count:
            log_warning(
                f"omitted {format_count(other_primitive_count, 'primitive')} without Gaussian splats", path=path
            )

        merged_source = merge_sources(splat_sources) if splat_sources else SceneSource.from_scene(Scene())
        metadata = _apply_asset_metadata(replace(merged_source.metadata, cameras=cameras), document.json["asset"])

    def read_rows(rows: slice) -> Splats:
        with translate_parse_errors("the glTF"):
            return merged_source.read_rows(rows)

    return SceneSource(metadata, merged_source.row_count, read_rows)


def _check_required_extensions(document: GltfDocument) -> None:
    unsupported_extensions = set(document.json.get("extensionsRequired", ())) - SUPPORTED_EXTENSIONS
    if unsupported_extensions:
        names = ", ".join(sorted(unsupported_extensions))
        raise ContentError(
            f"the glTF requires extensions that are not supported: {names[:200]}", code=ErrorCode.UNSUPPORTED_CONTENT
        )


def _apply_asset_metadata(metadata: Scene, asset: JsonObject) -> Scene:
    """Record `asset` as the provenance, and restore the rendering mode and up axis that the writer stores in it."""
    metadata = replace(metadata, provenance={"asset": asset})
    extras = asset.get("extras", {}).get("pysplatio")
    if not extras:
        return metadata
    return replace(metadata, mode=DrawingMode(extras["filter"], extras["variance"]), up=extras.get("up", DEFAULT_UP))


def _collect_scene_contents(document: GltfDocument) -> _SceneContents:
    """Open every splat primitive and camera. Nodes can instance a mesh, so the totals are limited by the file size."""
    stored_bytes = document.file_bytes + document.count_external_bytes()
    log_warning_once = cache(log_warning)
    splat_sources = []
    cameras = []
    other_primitive_count = 0
    splat_count = 0
    for node, node_to_world in _traverse_nodes(document):
        if "camera" in node:
            perspective = document.get_item("cameras", node["camera"]).get("perspective")
            if perspective:
                cameras.append(_parse_camera(perspective, node_to_world, str(node.get("name", ""))))
        if "mesh" not in node:
            continue
        for primitive in document.get_item("meshes", node["mesh"])["primitives"]:
            if primitive.get("extensions", {}).keys().isdisjoint({SPLAT_EXTENSION, LEGACY_SPZ_EXTENSION}):
                other_primitive_count += 1
                continue
            # glTF hides a node by giving it a scale of zero.
            if np.linalg.det(node_to_world) == 0:
                continue
            source = _apply_node_transform(_open_primitive(document, primitive, log_warning_once), node_to_world)
            splat_sources.append(source)
            splat_count = check_splat_count(splat_count + source.row_count, stored_bytes)
            if len(splat_sources) > stored_bytes:
                raise ContentError(
                    f"the glTF instances more than {stored_bytes:,} primitives, which is the limit for its size",
                    code=ErrorCode.LIMIT_EXCEEDED,
                )
    return _SceneContents(splat_sources, cameras, other_primitive_count)


def _traverse_nodes(document: GltfDocument) -> Iterator[tuple[JsonObject, Doubles]]:
    """Yield each node of the default scene with its (4, 4) node-to-world matrix, in depth-first order."""
    stack = [(node_index, np.eye(4)) for node_index in reversed(_find_root_nodes(document))]
    visited_indices = set()
    while stack:
        node_index, parent_to_world = stack.pop()
        if node_index in visited_indices:
            raise ContentError(f"glTF node {node_index} has several parents, which the format forbids")
        visited_indices.add(node_index)
        node = document.get_item("nodes", node_index)
        node_to_world = parent_to_world @ _compute_local_transform(node)
        stack += [(child_index, node_to_world) for child_index in reversed(node.get("children", ()))]
        yield node, node_to_world


def _find_root_nodes(document: GltfDocument) -> list[int]:
    """Return the indices of the default scene's nodes or, if the file has no scenes, of the nodes without a parent."""
    if document.json.get("scenes"):
        return list(document.get_item("scenes", document.json.get("scene", 0)).get("nodes", []))
    nodes = document.json.get("nodes", [])
    child_indices = {child_index for node in nodes for child_index in node.get("children", ())}
    return sorted(set(range(len(nodes))) - child_indices)


def _compute_local_transform(node: JsonObject) -> Doubles:
    """Return the (4, 4) node-to-parent matrix."""
    if "matrix" in node:
        # glTF stores matrices in column-major order.
        return get_float_array(node, "matrix", (16,)).reshape(4, 4).T
    components = DEFAULT_NODE_TRANSFORM | node
    rotation = quaternions_to_matrices(get_float_array(components, "rotation", (4,))[XYZW_TO_WXYZ])
    matrix = np.eye(4)
    matrix[:3, :3] = rotation * get_float_array(components, "scale", (3,))
    matrix[:3, 3] = get_float_array(components, "translation", (3,))
    return matrix


def _apply_node_transform(source: SceneSource, node_to_world: Doubles) -> SceneSource:
    if (node_to_world == np.eye(4)).all():
        return source
    return source.apply_edit(lambda scene: transform(scene, node_to_world))


def _parse_camera(perspective: JsonObject, node_to_world: Doubles, name: str) -> Camera:
    """Convert a perspective camera. glTF stores no resolution, so the camera gets the default image height."""
    default_width, height = DEFAULT_IMAGE_SIZE
    aspect_ratio = get_float(perspective, "aspectRatio", default_width / height)
    width = max(1, round(height * aspect_ratio))
    focal_length = fov_to_focal_length(math.degrees(get_float(perspective, "yfov")), height)
    return Camera(
        convert_opengl_pose(node_to_world),
        fx=focal_length,
        fy=focal_length,
        cx=width / 2,
        cy=height / 2,
        width=width,
        height=height,
        name=name,
    )


def _open_primitive(document: GltfDocument, primitive: JsonObject, log_warning_once: WarningLogger) -> SceneSource:
    """Return the Gaussians of a splat primitive, in the coordinates of its node."""
    extensions = primitive["extensions"]
    attributes = primitive["attributes"]
    splat_properties = extensions.get(SPLAT_EXTENSION, {})
    kernel_name = splat_properties.get("kernel", "ellipse")
    if kernel_name != "ellipse":
        raise ContentError(
            f"the glTF splat kernel {str(kernel_name)[:40]!r} is not supported; only 'ellipse' is",
            code=ErrorCode.UNSUPPORTED_CONTENT,
        )
    is_linear = splat_properties.get("colorSpace") == GLTF_COLOR_SPACE_NAMES["linear"]
    color_space: ColorSpace = "linear" if is_linear else "srgb"

    spz_properties = splat_properties.get("extensions", {}).get(SPZ_EXTENSION) or extensions.get(LEGACY_SPZ_EXTENSION)
    if spz_properties:
        spz_data = document.read_buffer_view(spz_properties["bufferView"]).tobytes()
        source = create_spz_source(lambda: io.BytesIO(spz_data), len(spz_data))
        return replace(source, metadata=replace(source.metadata, color_space=color_space))

    accessor_indices = {_normalize_attribute_name(name): index for name, index in attributes.items()}
    position_accessor = document.get_item("accessors", accessor_indices[POSITION_ATTRIBUTE])
    # Only the absolute limit applies here. The caller checks the total against the size of the file.
    row_count = check_splat_count(position_accessor["count"], MAX_SPLAT_COUNT)
    decoder = _PrimitiveDecoder(document, accessor_indices, row_count, log_warning_once)
    metadata = Scene(Splats.create_empty(3, (decoder.sh_degree + 1) ** 2), color_space=color_space)
    return create_decoding_source(metadata, row_count, decoder.detect_log_scales, decoder.decode_rows)


def _normalize_attribute_name(name: str) -> str:
    """Replace the underscore with which preliminary versions of the extension prefixed their attribute names."""
    return f"{SPLAT_EXTENSION}:{name[1:]}" if name.startswith("_") else name


@dataclass(frozen=True)
class _PrimitiveDecoder:
    """Decodes a primitive that has one accessor per attribute. `accessor_indices` is keyed by attribute name."""

    document: GltfDocument
    accessor_indices: dict[str, int]
    row_count: int
    log_warning_once: WarningLogger

    @property
    def sh_degree(self) -> int:
        """The highest SH degree whose first coefficient is present."""
        degrees = range(1, GLTF_CAPABILITIES.max_sh_degree + 1)
        return max(
            (degree for degree in degrees if get_sh_attribute_name(degree**2) in self.accessor_indices), default=0
        )

    def detect_log_scales(self) -> bool:
        """Return whether the scales are logarithms, as in preliminary versions of the extension."""
        scales = self._read_attribute(SCALE_ATTRIBUTE, slice(0, min(self.row_count, BLOCK_ROWS)), 3)
        has_log_scales = bool(np.count_nonzero(scales < 0) > MAX_NEGATIVE_SCALE_FRACTION * scales.size)
        if has_log_scales:
            self.log_warning_once(
                "the glTF's scales are negative, so they were read as logarithms, "
                f"which preliminary versions of {SPLAT_EXTENSION} stored"
            )
        return has_log_scales

    def decode_rows(self, has_log_scales: bool, rows: slice, splats: Splats) -> None:
        """Fill `splats` with the Gaussians in `rows`. COLOR_0 substitutes for a missing base color or opacity."""
        splats.means[:] = self._read_attribute(POSITION_ATTRIBUTE, rows, 3)
        splats.quats[:] = self._read_attribute(ROTATION_ATTRIBUTE, rows, 4)[:, XYZW_TO_WXYZ]
        scales = self._read_attribute(SCALE_ATTRIBUTE, rows, 3)
        splats.log_scales[:] = scales if has_log_scales else compute_clamped_log_scales(scales)

        sh_dc_attribute = get_sh_attribute_name(0)
        if sh_dc_attribute in self.accessor_indices:
            splats.sh[:, 0] = self._read_attribute(sh_dc_attribute, rows, 3)
        else:
            splats.sh[:, 0] = rgb_to_sh_dc(self._read_attribute(COLOR_ATTRIBUTE, rows, 3, 4)[:, :3])

        if OPACITY_ATTRIBUTE in self.accessor_indices:
            opacities = self._read_attribute(OPACITY_ATTRIBUTE, rows, 1)[:, 0]
        else:
            opacities = self._read_attribute(COLOR_ATTRIBUTE, rows, 4)[:, 3]
        splats.opacity_logits[:] = compute_clamped_logits(opacities)

        sh_items = splats.sh.view(RGB_ITEM_DTYPE)[:, :, 0]
        for coefficient_index in range(1, splats.sh.shape[1]):
            coefficients = self._read_attribute(get_sh_attribute_name(coefficient_index), rows, 3)
            sh_items[:, coefficient_index] = np.ascontiguousarray(coefficients).view(RGB_ITEM_DTYPE)[:, 0]

    def _read_attribute(self, name: str, rows: slice, *component_counts: int) -> Floats:
        return self.document.read_accessor(self.accessor_indices[name], self.row_count, rows, component_counts)
