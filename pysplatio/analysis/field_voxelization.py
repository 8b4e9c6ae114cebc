"""Samples the density and color of a radiance field on a voxel grid, which lies in the field's marching space."""

import numpy as np

from pysplatio.analysis.field_proxy import build_proxy_scene
from pysplatio.analysis.opacity_volume import OpacityVolume, compute_foreground_aabb, compute_grid_dimensions
from pysplatio.fields import Field
from pysplatio.fields.compositing import compute_weights_from_density
from pysplatio.fields.occupancy_grid import get_occupancy_grid, query_occupancy
from pysplatio.kernels.dtypes import Doubles, Floats
from pysplatio.runtime.threads import split_into_slices
from pysplatio.scene import Scene

# The grid holds the optical depth of a layer that is this many cells of the occupancy grid thick.
LAYER_THICKNESS_CELLS = 2.5
# A coarser grid is supersampled to about this resolution, or it would miss thin structures.
MIN_SAMPLING_RESOLUTION = 192
MAX_VOXEL_OPTICAL_DEPTH = 8
# The number of samples along x that are evaluated at once, which limits memory use.
SLAB_WIDTH_SAMPLES = 8
# This covers what the photos of a forward-facing scene show, out to 40 times the near plane's depth.
NDC_VOLUME_AABB = np.array([[-1.1, -1.1, -1], [1.1, 1.1, 0.95]])
# The depths below the surface at which its color is sampled, in steps.
COLOR_SAMPLE_OFFSETS = np.arange(-1.5, 4)


def voxelize_field(scene: Scene, field: Field, aabb: Doubles | None, resolution: int) -> OpacityVolume:
    """Voxelize a radiance field.

    Args:
        scene: The scene that holds the field.
        field: `scene.field`.
        aabb: The box (2, 3) to cover, relative to the scene's origin, or None for a box around the foreground.
        resolution: The number of grid points along the longest side of the box in marching space.
    """
    marching_aabb = _compute_marching_aabb(scene, field, aabb)
    aabb_min = marching_aabb[0]
    voxel_size, shape = compute_grid_dimensions(marching_aabb, resolution)
    supersampling = -(-MIN_SAMPLING_RESOLUTION // resolution)
    optical_depth = _sample_optical_depth(field, aabb_min, voxel_size, shape, supersampling)

    def sample_colors(voxel_points: Doubles, normals: Doubles) -> Floats:
        """Composite short rays that enter the surface along its normals."""
        step = voxel_size / supersampling
        depths = step * supersampling**0.5 * COLOR_SAMPLE_OFFSETS[:, None, None]
        points = aabb_min + voxel_size * voxel_points - depths * normals
        if field.warp == "ndc":
            directions = np.full(points.shape, (0, 0, -1.0))
        else:
            directions = np.broadcast_to(-normals, points.shape)
        density, color = field.evaluator.query_points(points.reshape(-1, 3).T, directions.reshape(-1, 3).T)
        sample_count = len(COLOR_SAMPLE_OFFSETS)
        weights = compute_weights_from_density(density.reshape(sample_count, -1).T, np.float32(step)).T + 1e-9
        return ((color.reshape(3, sample_count, -1) * weights).sum(axis=1) / weights.sum(axis=0)).T

    def voxel_to_scene(voxel_points: Doubles) -> Doubles:
        return field.marching_to_scene_space(aabb_min + voxel_size * voxel_points)

    return OpacityVolume(optical_depth, sample_colors, voxel_to_scene)


def _compute_marching_aabb(scene: Scene, field: Field, aabb: Doubles | None) -> Doubles:
    """Return the box (2, 3) in marching space that contains `aabb`, clipped to the field's bounds but never flat."""
    if aabb is None:
        if field.warp == "ndc":
            return NDC_VOLUME_AABB
        aabb = compute_foreground_aabb(build_proxy_scene(scene))
    min_side = 1e-6
    corners = field.scene_to_marching_space(np.stack(np.meshgrid(*aabb.T), axis=-1).reshape(-1, 3))
    lower, upper = field.bounds + np.array([[0], [min_side]])
    marching_aabb = np.array([corners.min(axis=0), corners.max(axis=0)]).clip(lower, upper)
    marching_aabb[1] = np.maximum(marching_aabb[1], marching_aabb[0] + min_side)
    return marching_aabb


def _sample_optical_depth(
    field: Field, aabb_min: Doubles, voxel_size: float, shape: tuple[int, ...], supersampling: int
) -> Floats:
    """Return a grid of `shape` in which each voxel is the mean of supersampling**3 samples."""
    occupancy = get_occupancy_grid(field)
    layer_thickness = LAYER_THICKNESS_CELLS * occupancy.cell
    x, y, z = (
        start + voxel_size * ((np.arange(size * supersampling) + 0.5) / supersampling - 0.5)
        for start, size in zip(aabb_min, shape, strict=True)
    )
    size_x, size_y, size_z = shape
    optical_depth = np.empty(shape, np.float32)
    for slab in split_into_slices(size_x, max(1, SLAB_WIDTH_SAMPLES // supersampling)):
        slab_x = x[slab.start * supersampling : slab.stop * supersampling]
        points = np.array(np.meshgrid(slab_x, y, z, indexing="ij"), np.float32)
        is_occupied = query_occupancy(field, occupancy, points)
        density, _ = field.evaluator.query_points(points[:, is_occupied])
        samples = np.zeros(points.shape[1:], np.float32)
        samples[is_occupied] = np.minimum(density * layer_thickness, MAX_VOXEL_OPTICAL_DEPTH)
        samples_by_voxel = samples.reshape(-1, supersampling, size_y, supersampling, size_z, supersampling)
        optical_depth[slab] = samples_by_voxel.mean(axis=(1, 3, 5))
    return optical_depth
