"""Marching cubes (Lorensen and Cline 1987), followed by the removal of small fragments and small enclosed cavities."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from skimage.measure import marching_cubes

from pysplatio.analysis.opacity_volume import OpacityVolume
from pysplatio.kernels.dtypes import Doubles, Floats, Ints
from pysplatio.runtime.errors import ContentError

# A component with less than this fraction of the largest one's area is a floater.
MIN_COMPONENT_AREA_FRACTION = 0.01
# A cavity with less than this fraction of the grid's volume is not a room.
MIN_CAVITY_VOLUME_FRACTION = 0.1


@dataclass(frozen=True)
class Mesh:
    """A triangle mesh with vertex colors.

    Attributes:
        vertices: Shape (V, 3).
        faces: Vertex indices, counterclockwise as seen from outside. Shape (F, 3).
        colors: RGB, nominally in [0, 1]. They must be sRGB when the mesh is written. Shape (V, 3).
    """

    vertices: Doubles
    faces: Ints
    colors: Floats


def extract_isosurface(values: Floats, level: float) -> tuple[Doubles, Ints, Doubles]:
    """Extract the closed surface around the region in which the 3D grid `values` exceeds `level`.

    Returns:
        The vertices (V, 3) in voxel coordinates, the faces (F, 3), and the outward unit normals (V, 3).
    """
    # A border of zeros closes the surface where it meets the grid's boundary.
    vertices, faces, normals, _ = marching_cubes(np.pad(values, 1), level, gradient_direction="ascent")
    return vertices.astype(float) - 1, faces, normals.astype(float)


def _select_large_components(vertices: Doubles, faces: Ints, voxel_count: int) -> NDArray[np.bool_]:
    """Return a mask (V,) of the vertices whose connected component is neither a floater nor a small cavity."""
    edges = (faces.ravel(), np.roll(faces, 1, axis=1).ravel())
    adjacency = coo_array((np.ones(faces.size, bool), edges), (len(vertices), len(vertices)))
    _, component_by_vertex = connected_components(adjacency, directed=False)
    # The vertices are about one voxel apart, so their number measures the area.
    areas = np.bincount(component_by_vertex)
    # The faces of a cavity point inward, so its signed volume is negative.
    first, second, third = vertices[faces.T]
    signed_volumes = np.bincount(component_by_vertex[faces[:, 0]], (np.cross(first, second) * third).sum(axis=1) / 6)
    is_large_object = (signed_volumes > 0) & (areas >= MIN_COMPONENT_AREA_FRACTION * areas.max())
    is_large_cavity = signed_volumes < -MIN_CAVITY_VOLUME_FRACTION * voxel_count
    return (is_large_object | is_large_cavity)[component_by_vertex]


def extract_mesh(volume: OpacityVolume, level: float) -> Mesh:
    """Return the surface at which the optical depth is `level`, relative to the scene's origin.

    Raises:
        ContentError: If the optical depth does not exceed `level` anywhere.
    """
    if volume.optical_depth.max() <= level:
        raise ContentError(
            f"no part of the scene is opaque enough for a mesh at threshold={-math.expm1(-level):.6g}",
            hint="use a lower --threshold (in Python, threshold=)",
        )
    vertices, faces, normals = extract_isosurface(volume.optical_depth, level)
    is_kept = _select_large_components(vertices, faces, volume.optical_depth.size)
    vertices = vertices[is_kept]
    normals = normals[is_kept]
    new_vertex_indices = is_kept.cumsum(dtype=np.int32) - 1
    faces = new_vertex_indices[faces[is_kept[faces[:, 0]]]]

    voxel_axes = volume.voxel_to_scene(np.eye(3)) - volume.voxel_to_scene(np.zeros((1, 3)))
    if np.linalg.det(voxel_axes) < 0:
        # A mirroring transform reverses the winding order.
        faces = faces[:, ::-1]
    return Mesh(volume.voxel_to_scene(vertices), faces, volume.sample_colors(vertices, normals))
