"""Approximates the surfaces of a radiance field with Gaussians, so that the analysis of splats also serves fields."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from pysplatio.fields import Field, Frequencies
from pysplatio.fields.occupancy_grid import (
    dilate_mask,
    get_foreground_cells,
    get_occupancy_grid,
    grid_to_marching_space,
)
from pysplatio.geometry.vectors import build_basis_from_up, normalize_vectors
from pysplatio.runtime.errors import ContentError
from pysplatio.scene import Camera, Scene, Splats
from pysplatio.scene.camera import convert_opengl_pose
from pysplatio.scene.splats import IDENTITY_QUATERNION

PROXY_SAMPLE_COUNT = 40_000
# Occupied cells are sampled down to this depth below empty space.
SURFACE_DEPTH_CELLS = 3
MIN_PROXY_OPACITY = 0.05
MAX_PROXY_OPACITY = 0.99
# In marching space. Trainers scale a capture so that its cameras lie in the unit cube.
CAMERA_RING_RADIUS = 0.95
CAMERA_RING_COUNT = 12
CAMERA_RING_FOV_DEGREES = 60
FORWARD_FACING_HEIGHT_PIXELS = 1000


def build_proxy_scene(scene: Scene) -> Scene:
    """Return `scene` with Gaussians in place of its field. A scene of splats is returned as it is.

    A forward-facing or unbounded field without cameras also gets cameras near where its photos were probably taken.

    Raises:
        ContentError: If the field has no density anywhere.
    """
    field = scene.field
    if not field:
        return scene
    splats = _sample_surface_splats(field)
    cameras = scene.cameras or _create_default_cameras(field, scene, splats)
    return replace(scene, field=None, splats=splats, cameras=cameras)


def _find_surface_cells(is_occupied: NDArray[np.bool_]) -> NDArray[np.intp]:
    """Return the flat indices of the occupied cells that are near empty space or near the grid's border."""
    is_near_empty = ~np.pad(is_occupied[1:-1, 1:-1, 1:-1], 1)
    for _ in range(SURFACE_DEPTH_CELLS):
        is_near_empty = dilate_mask(is_near_empty)
    return np.flatnonzero(is_occupied & is_near_empty)


def _sample_surface_splats(field: Field) -> Splats:
    """Create round Gaussians at random points near the surfaces of the field's occupancy grid."""
    occupancy = get_occupancy_grid(field)
    surface_cells = _find_surface_cells(get_foreground_cells(occupancy))
    rng = np.random.default_rng(0)
    sampled_cells = np.sort(rng.choice(surface_cells, PROXY_SAMPLE_COUNT)) if len(surface_cells) else surface_cells
    grid_points = np.array(np.unravel_index(sampled_cells, occupancy.cells.shape)) + rng.random((3, len(sampled_cells)))
    points, step_scales = grid_to_marching_space(field, occupancy.corner[:, None] + occupancy.cell * grid_points)
    inward_directions = normalize_vectors(field.bounds.mean(axis=0) + 1e-9 - points.T).T
    density, color = field.evaluator.query_points(points, inward_directions)
    opacities = -np.expm1(-density * step_scales * occupancy.cell)
    is_kept = opacities > min(MIN_PROXY_OPACITY, opacities.max(initial=0) / 4)
    if not is_kept.any():
        raise ContentError("the field is empty, so there is nothing to frame")

    cell_sizes = np.broadcast_to(step_scales, is_kept.shape)[is_kept] ** 0.5 * occupancy.cell / field.scale
    sample_spacing_cells = min(np.sqrt(len(surface_cells) / PROXY_SAMPLE_COUNT), 1)
    return Splats.from_activated(
        field.marching_to_scene_space(points.T[is_kept]),
        np.repeat(cell_sizes[:, None], 3, axis=1) * sample_spacing_cells / 2,
        np.tile(IDENTITY_QUATERNION, (len(cell_sizes), 1)),
        opacities[is_kept].clip(MIN_PROXY_OPACITY, MAX_PROXY_OPACITY),
        color.T[is_kept],
    )


def _create_default_cameras(field: Field, scene: Scene, splats: Splats) -> list[Camera]:
    """Return cameras for a field that looks correct only from near its training views, and none for other fields."""
    if field.warp == "ndc" or (field.unbounded and isinstance(field.network.position, Frequencies)):
        return [_create_forward_facing_camera(field, scene)]
    if field.unbounded:
        return _create_camera_ring(field, scene, splats)
    return []


def _create_camera_ring(field: Field, scene: Scene, splats: Splats) -> list[Camera]:
    """Return a horizontal ring of cameras that look down at the opaque Gaussians near the field's center."""
    center = field.marching_to_scene_space(np.zeros((1, 3)))[0]
    radius = CAMERA_RING_RADIUS / field.scale
    is_inside = np.linalg.norm(splats.means - center, axis=1) < radius
    is_opaque = splats.opacities > splats.opacities[is_inside].max(initial=0) / 2
    inner_points = splats.means[is_inside & is_opaque]
    target = np.median(inner_points, axis=0) if len(inner_points) else center

    right, forward, up = build_basis_from_up(scene.up)
    ring_height = max(0, (target - center) @ up + radius / 3)
    ring_center = center + up * ring_height + scene.origin
    cameras = []
    for azimuth in np.arange(CAMERA_RING_COUNT) * 2 * np.pi / CAMERA_RING_COUNT:
        eye = ring_center + radius * (np.cos(azimuth) * right + np.sin(azimuth) * forward)
        cameras.append(Camera.look_at(eye, target + scene.origin, up, CAMERA_RING_FOV_DEGREES))
    return cameras


def _create_forward_facing_camera(field: Field, scene: Scene) -> Camera:
    """Return the reference camera of the field's normalized device coordinates (NDC)."""
    camera_to_world = np.linalg.inv(field.to_model).astype(np.float64)
    camera_to_world[:3, 3] += scene.origin
    # The pose must stay right-handed in a mirrored scene.
    camera_to_world[:3, 0] *= np.sign(np.linalg.det(camera_to_world))
    height = FORWARD_FACING_HEIGHT_PIXELS
    focal_length = field.ndc[1] * height / 2
    width = max(1, round(2 * focal_length / field.ndc[0]))
    return Camera(
        convert_opengl_pose(camera_to_world), focal_length, focal_length, width / 2, height / 2, width, height
    )
