"""The `mesh` command, which extracts a vertex-colored proxy or collision mesh from a scene."""

import math
from pathlib import Path
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from pysplatio.analysis.opacity_volume import OpacityVolume
from pysplatio.converters.gltf.spec import GLTF_AXES
from pysplatio.converters.options import ReadKeywords, ReadOptions
from pysplatio.geometry.color import linear_to_srgb, srgb_to_linear
from pysplatio.io.loading import add_source_path_to_errors, resolve_scene
from pysplatio.io.remote import stage_output
from pysplatio.kernels.dtypes import Doubles
from pysplatio.meshing.marching_cubes import Mesh, extract_mesh
from pysplatio.renderer.images import validate_suffix
from pysplatio.runtime.atomic_files import check_output_path, create_output_file
from pysplatio.runtime.errors import StrPath, UsageError
from pysplatio.runtime.limits import MAX_MESH_RESOLUTION
from pysplatio.runtime.log import log_warning
from pysplatio.scene import Scene, editing
from pysplatio.scene.camera import DEFAULT_UP
from pysplatio.scene.scene import MAX_FLOAT32_OFFSET
from pysplatio.scene.transform import build_axes_matrix

MESH_SUFFIXES = (".glb", ".ply", ".obj")
# In grid points along the longest side.
MIN_MESH_RESOLUTION = 8
# An exclusive limit. The optical depth of the surface, -log(1 - threshold), diverges at 1.
MAX_OPACITY_THRESHOLD = 0.999


def mesh(
    source: Scene | StrPath,
    output: StrPath,
    *,
    resolution: int = 192,
    threshold: float = 0.5,
    crop: ArrayLike | None = None,
    upright: bool = False,
    force: bool = False,
    **reading: Unpack[ReadKeywords],
) -> dict[str, int]:
    """Write a vertex-colored triangle mesh of a scene, for use as a proxy or for collisions.

    The scene's opacity is sampled on a voxel grid, and marching cubes extracts the surface at `threshold`. Small
    fragments and small cavities are removed. The vertices are in world coordinates, unless the scene's origin is too
    far from zero for float32: they are then relative to the origin, and a warning says so.

    Args:
        source: A scene of Gaussians or a radiance field, or its path or fsspec URL.
        output: The output file or fsspec URL. It must end in .glb, .ply or .obj.
        resolution: The number of grid points along the longest side of the box, from 8 to 512.
        threshold: The opacity of the surface, in (0, 0.999). A lower value gives a larger, more closed mesh.
        crop: Two opposite corners of the box to cover, in world coordinates, with shape (6,) or (2, 3). The default
            is a box around the foreground.
        upright: Whether to rotate the mesh so that `Scene.up` becomes the format's up direction.
        force: Whether to replace an existing output.
        **reading: The read options for `source`. See `load`.

    Returns:
        The size of the mesh, as `{"vertices": vertex_count, "faces": face_count}`.

    Raises:
        UsageError: If an argument is invalid, or the output exists and `force` is not set.
        FileError: If the input cannot be read or the output cannot be written. If `source` is a path, this also
            replaces `ContentError`.
        ContentError: If no part of the scene in the box reaches `threshold`.
    """
    read_options = ReadOptions(**reading)
    if resolution not in range(MIN_MESH_RESOLUTION, MAX_MESH_RESOLUTION + 1):
        raise UsageError(
            f"resolution must be an integer in [{MIN_MESH_RESOLUTION}, {MAX_MESH_RESOLUTION}], got {resolution}"
        )
    if not 0 < threshold < MAX_OPACITY_THRESHOLD:
        raise UsageError(f"threshold must be in (0, {MAX_OPACITY_THRESHOLD}), got {threshold}")
    world_aabb = None if crop is None else _parse_crop_box(crop)

    with stage_output(output, force) as local_output:
        suffix = validate_suffix(local_output, MESH_SUFFIXES, "a mesh")
        check_output_path(local_output, force)
        scene = resolve_scene(source, read_options)
        with add_source_path_to_errors(source):
            surface = extract_mesh(_voxelize_scene(scene, world_aabb, resolution), -math.log1p(-threshold))
        surface = _convert_for_output(surface, scene, upright)
        if suffix == ".glb" and not upright and scene.up != DEFAULT_UP:
            log_warning(
                "the scene's up direction differs from glTF's, so engines show the mesh tilted; "
                "to correct that, use --upright (in Python, upright=True)"
            )
        with create_output_file(local_output, force) as temporary_path:
            _write_mesh(surface, temporary_path, suffix)
    return {"vertices": len(surface.vertices), "faces": len(surface.faces)}


def _parse_crop_box(crop: ArrayLike) -> Doubles:
    aabb = editing.parse_aabb(crop)
    aabb_min, aabb_max = aabb
    if not (np.isfinite(aabb).all() and (aabb_max > aabb_min).all()):
        raise UsageError(f"crop must be a finite box with a positive size along each axis, got {aabb.tolist()}")
    return aabb


def _voxelize_scene(scene: Scene, world_aabb: Doubles | None, resolution: int) -> OpacityVolume:
    aabb = None if world_aabb is None else world_aabb - scene.origin
    if scene.field:
        from pysplatio.analysis.field_voxelization import voxelize_field

        return voxelize_field(scene, scene.field, aabb, resolution)
    from pysplatio.analysis.splat_voxelization import voxelize_splats

    return voxelize_splats(scene, aabb, resolution)


def _convert_for_output(surface: Mesh, scene: Scene, upright: bool) -> Mesh:
    """Convert a mesh that is relative to the origin of `scene`, and in its color space, to world space and sRGB."""
    vertices = surface.vertices
    if np.abs(scene.origin).max() < MAX_FLOAT32_OFFSET:
        vertices = vertices + scene.origin
    else:
        origin_text = ", ".join(f"{coordinate:.12g}" for coordinate in scene.origin)
        log_warning(f"moved the scene's origin from ({origin_text}) to zero")
    if upright:
        vertices = vertices @ editing.compute_upright_rotation(scene.up).T
    colors = surface.colors.clip(0, 1)
    if scene.color_space == "linear":
        colors = linear_to_srgb(colors)
    return Mesh(vertices, surface.faces, colors)


def _write_mesh(surface: Mesh, path: Path, suffix: str) -> None:
    import trimesh

    vertices = surface.vertices
    colors = surface.colors
    export_options: dict[str, Any] = {}
    if suffix == ".glb":
        vertices = vertices @ build_axes_matrix(GLTF_AXES)
        # glTF defines vertex colors as linear.
        colors = srgb_to_linear(colors)
        export_options = {"include_normals": True, "tree_postprocessor": _set_matte_material}
    vertex_colors = np.rint(255 * colors).astype(np.uint8)
    triangle_mesh = trimesh.Trimesh(vertices, surface.faces, vertex_colors=vertex_colors, process=False)
    triangle_mesh.export(str(path), suffix.removeprefix("."), **export_options)


def _set_matte_material(document: dict[str, Any]) -> None:
    """Replace glTF's default material, which is metallic and which engines therefore render nearly black."""
    document["materials"] = [{"pbrMetallicRoughness": {"metallicFactor": 0, "roughnessFactor": 1}}]
    document["meshes"][0]["primitives"][0]["material"] = 0
