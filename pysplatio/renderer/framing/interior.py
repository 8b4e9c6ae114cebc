"""Chooses an orbit inside a room."""

import math

import numpy as np

from pysplatio.analysis.foreground import Foreground
from pysplatio.analysis.rooms import (
    GRID_UP_AXIS,
    WALL_RAY_AZIMUTHS_RADIANS,
    WALL_RAY_COUNT,
    WALL_RAY_DIRECTIONS,
    Room,
)
from pysplatio.renderer.framing.orbit import Orbit
from pysplatio.scene.camera import ImageSize

INTERIOR_FOV_DEGREES = 65.0
INTERIOR_ELEVATION_RADIANS = math.radians(9)
# A Gaussian counts as in view if the cosine of its angle to the view direction exceeds this (about 41 degrees).
MIN_VIEW_COSINE = 0.75
# The camera moves back from the interior point by this fraction of the distance to the wall behind it.
WALL_DISTANCE_FRACTION = 0.65


def compute_interior_orbit(
    room: Room, foreground: Foreground, size: ImageSize, fov: float | None, is_turntable: bool
) -> Orbit:
    """Return an orbit whose first camera faces the most Gaussians, from near the opposite wall.

    With `is_turntable`, the entire orbit stays away from the walls; otherwise only its first camera does.
    """
    offsets = room.world_to_voxel(foreground.points) - room.interior_point
    is_in_view = offsets @ WALL_RAY_DIRECTIONS.T > MIN_VIEW_COSINE * np.linalg.norm(offsets, axis=1)[:, None]
    view_ray_index = int(np.argmax(is_in_view.T @ foreground.opacities))

    wall_distances = room.wall_distances
    if is_turntable:
        distances_behind = wall_distances
    else:
        opposite_ray_index = view_ray_index + WALL_RAY_COUNT // 2
        distances_behind = wall_distances.take(opposite_ray_index + np.arange(-2, 3), mode="wrap")
    # Where the room is open, the camera goes no further than the furthest wall allows.
    clearance = min(distances_behind.min(), wall_distances[np.isfinite(wall_distances)].max())
    distance_voxels = max(WALL_DISTANCE_FRACTION * clearance - 0.5, 0.5)

    # The target is below the interior point, so that the cameras are level with that point.
    voxel_target = room.interior_point - GRID_UP_AXIS * distance_voxels * math.sin(INTERIOR_ELEVATION_RADIANS)
    grid = room.voxel_grid
    return Orbit(
        target=(grid.aabb_min + grid.voxel_size * voxel_target) @ room.basis,
        basis=room.basis,
        distance=distance_voxels * grid.voxel_size,
        azimuth=WALL_RAY_AZIMUTHS_RADIANS[view_ray_index],
        elevation=INTERIOR_ELEVATION_RADIANS,
        fov=INTERIOR_FOV_DEGREES if fov is None else fov,
        size=size,
    )
