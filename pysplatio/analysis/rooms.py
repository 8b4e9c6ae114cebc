"""Distinguishes a room from a hollow object, and finds a point inside it from which to view it."""

import math
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from pysplatio.analysis.foreground import MIN_ANALYSIS_POINT_COUNT, Foreground, sample_surfaces
from pysplatio.analysis.ground_plane import estimate_ground_normal
from pysplatio.analysis.voxel_grid import GRID_MARGIN_VOXELS, VoxelGrid
from pysplatio.geometry.vectors import build_basis_from_up
from pysplatio.kernels.dtypes import Doubles
from pysplatio.scene import Scene

# The radii within which a room is searched for, as multiples of the foreground's radius.
SEARCH_RADIUS_FACTORS = (1.2, 2, 4, 8, 16, 32)
# A larger radius is tried only if it increases the surface area by this factor.
MIN_AREA_GROWTH = 1.1
MIN_ROOM_HEIGHT_VOXELS = 4

# The horizontal rays that measure the distances to the walls, in voxel coordinates. Azimuth 0 is forward (+y).
WALL_RAY_COUNT = 32
WALL_RAY_AZIMUTHS_RADIANS = np.linspace(0, 2 * math.pi, WALL_RAY_COUNT, endpoint=False)
WALL_RAY_DIRECTIONS = np.stack(
    [-np.sin(WALL_RAY_AZIMUTHS_RADIANS), np.cos(WALL_RAY_AZIMUTHS_RADIANS), np.zeros(WALL_RAY_COUNT)], axis=1
)
GRID_UP_AXIS = np.array([0.0, 0.0, 1.0])

# The candidates for the interior point, as fractions of the room's sides. Of equally good ones, the first is chosen.
CANDIDATE_HORIZONTAL_FRACTIONS = (0.5, 0.35, 0.65, 0.2, 0.8)
CANDIDATE_HEIGHT_FRACTION = 0.55
# The interior point must have a wall in this fraction of the directions, and this fraction of the height as clearance.
MIN_ENCLOSED_FRACTION = 0.7
MIN_CLEARANCE_FRACTION = 0.2

# Fractions of the rays that must find a vertical wall, a floor at one level, and a ceiling.
MIN_VERTICAL_WALL_FRACTION = 0.5
MIN_FLAT_FLOOR_FRACTION = 0.4
MIN_CEILING_FRACTION = 0.7
# A room is furnished if more than this fraction of its Gaussians are away from the walls, the floor and the ceiling.
MIN_FURNITURE_FRACTION = 0.003


@dataclass(frozen=True)
class Room:
    """An enclosed space that is meant to be viewed from inside.

    Attributes:
        voxel_grid: The room's surfaces.
        basis: The grid's right, forward and up axes in world coordinates, as rows. Shape (3, 3).
        interior_point: An unobstructed point, in voxel coordinates. Shape (3,).
        wall_distances: The distance in voxels from that point along each of WALL_RAY_DIRECTIONS, or infinity where
            the room is open. Shape (WALL_RAY_COUNT,).
    """

    voxel_grid: VoxelGrid
    basis: Doubles
    interior_point: Doubles
    wall_distances: Doubles

    def contains_points(self, points: Doubles) -> bool:
        """Return whether all `points` (N, 3), in world coordinates, are inside the room and away from its surfaces."""
        voxel_points = self.world_to_voxel(points)
        horizontal_offsets = (voxel_points - self.interior_point) * (1, 1, 0)
        azimuths = np.arctan2(-horizontal_offsets[:, 0], horizontal_offsets[:, 1])
        ray_indices = np.rint(azimuths / WALL_RAY_AZIMUTHS_RADIANS[1]).astype(int) % WALL_RAY_COUNT
        is_within_walls = np.linalg.norm(horizontal_offsets, axis=1) < 0.9 * self.wall_distances[ray_indices]
        # This is the room's bounding box, less one voxel on each side.
        lower = GRID_MARGIN_VOXELS + 1
        upper = GRID_MARGIN_VOXELS - 1 + self.voxel_grid.extent
        return bool(is_within_walls.all() and ((voxel_points > lower) & (voxel_points < upper)).all())

    def world_to_voxel(self, points: Doubles) -> Doubles:
        """Convert `points` (N, 3) from world coordinates to voxel coordinates."""
        return (points @ self.basis.T - self.voxel_grid.aabb_min) / self.voxel_grid.voxel_size


def find_room(scene: Scene, foreground: Foreground, estimate_tilt: bool) -> Room | None:
    """Return the room that the foreground is, or is inside, or None if there is no such room.

    The walls can be far beyond the foreground, and a sky can be beyond them, so increasing radii are searched. With
    `estimate_tilt`, the room's up axis is corrected by its floor; otherwise it is that of `foreground`.
    """
    if len(foreground.points) < MIN_ANALYSIS_POINT_COUNT:
        return None
    surfaces = sample_surfaces(scene, foreground.basis)
    center = foreground.points.mean(axis=0)
    distances = np.linalg.norm(surfaces.points - center, axis=1)
    foreground_radius = np.linalg.norm(foreground.points - center, axis=1).max()

    rooms = []
    previous_area = 0.0
    for radius_factor in SEARCH_RADIUS_FACTORS:
        nearby = surfaces[distances <= radius_factor * foreground_radius]
        area = nearby.coverage_areas.sum()
        if len(nearby.points) < MIN_ANALYSIS_POINT_COUNT or not area > MIN_AREA_GROWTH * previous_area:
            continue
        previous_area = area
        room = _detect_room(_align_to_floor(nearby) if estimate_tilt else nearby)
        if room:
            rooms.append(room)
            if np.isfinite(room.wall_distances).all():
                break
    # A side can be open only because a small radius cut the room off, so the most enclosed result is the best.
    return max(rooms, key=lambda room: int(np.isfinite(room.wall_distances).sum()), default=None)


def _align_to_floor(surfaces: Foreground) -> Foreground:
    """Return `surfaces` with a basis whose up is the normal of the floor, found among points resampled by area."""
    area_positions = np.linspace(0, surfaces.coverage_areas.sum(), 2000)[1:-1] * (1 - 1e-9)
    points = surfaces.points[np.searchsorted(surfaces.coverage_areas.cumsum(), area_positions)]
    return replace(surfaces, basis=build_basis_from_up(estimate_ground_normal(points, surfaces.basis[2])))


def _detect_room(surfaces: Foreground) -> Room | None:
    grid = VoxelGrid(surfaces)
    height = grid.extent[2]
    if height < MIN_ROOM_HEIGHT_VOXELS:
        return None
    fractions = [(x, y, CANDIDATE_HEIGHT_FRACTION) for x, y in product(CANDIDATE_HORIZONTAL_FRACTIONS, repeat=2)]
    candidates = GRID_MARGIN_VOXELS + grid.extent * fractions
    wall_distances = grid.cast_rays(candidates[:, None], WALL_RAY_DIRECTIONS)
    is_enclosed = np.isfinite(wall_distances).mean(axis=1) >= MIN_ENCLOSED_FRACTION
    # The clearance ignores the shortest eighth of the rays.
    clearances = np.where(is_enclosed, np.sort(wall_distances, axis=1)[:, WALL_RAY_COUNT // 8], -1)
    best_index = int(np.argmax(clearances))
    if clearances[best_index] < MIN_CLEARANCE_FRACTION * height:
        return None
    room = Room(grid, surfaces.basis, candidates[best_index], wall_distances[best_index])
    return room if _has_room_geometry(room) else None


def _has_room_geometry(room: Room) -> bool:
    """Return whether an enclosed space is a room, and not the inside of an object."""
    grid = room.voxel_grid
    hits_wall = np.isfinite(room.wall_distances)
    directions = WALL_RAY_DIRECTIONS[hits_wall]
    distances = room.wall_distances[hits_wall]
    probe_points = np.concatenate(
        [room.interior_point + fraction * distances[:, None] * directions for fraction in (0.3, 0.55, 0.8)]
    )
    # A skull or a ball has neither vertical walls nor a flat floor.
    if not (_has_vertical_walls(room, directions, distances) and _has_flat_floor(grid, probe_points)):
        return False
    # A cup has neither corners nor a ceiling.
    has_ceiling = np.isfinite(grid.cast_rays(probe_points, GRID_UP_AXIS)).mean() > MIN_CEILING_FRACTION
    if not (_has_corners(room.wall_distances) or has_ceiling):
        return False
    # A can or a carton is neither wide nor furnished.
    is_wide = grid.extent[:2].max() > 1.2 * grid.extent[2]
    offsets_from_center = np.abs(grid.points - GRID_MARGIN_VOXELS - grid.extent / 2)
    is_furniture = (offsets_from_center < grid.extent * (0.3, 0.3, 0.42)).all(axis=1)
    return bool(is_wide or is_furniture.mean() > MIN_FURNITURE_FRACTION)


def _has_vertical_walls(room: Room, directions: Doubles, distances: Doubles) -> bool:
    """Return whether the walls at `distances` (N,) along `directions` (N, 3) are equally far at other heights."""
    grid = room.voxel_grid
    height = grid.extent[2]
    upper_distances = grid.cast_rays(room.interior_point + 0.28 * height * GRID_UP_AXIS, directions)
    lower_distances = grid.cast_rays(room.interior_point - 0.2 * height * GRID_UP_AXIS, directions)
    matches_above = np.abs(upper_distances - distances) <= np.maximum(grid.surface_tolerance, 0.05 * distances)
    # Furniture can stand in front of the lower part of a wall, so a shorter distance is accepted there.
    matches_below = lower_distances <= distances + 2 * grid.surface_tolerance
    return bool((matches_above & matches_below).mean() >= MIN_VERTICAL_WALL_FRACTION)


def _has_flat_floor(grid: VoxelGrid, probe_points: Doubles) -> bool:
    floor_distances = grid.cast_rays(probe_points, -GRID_UP_AXIS)
    candidate_distances = floor_distances[np.isfinite(floor_distances), None]
    inlier_fractions = (np.abs(candidate_distances - floor_distances) <= grid.surface_tolerance).mean(axis=1)
    return bool(inlier_fractions.max(initial=0) >= MIN_FLAT_FLOOR_FRACTION)


def _has_corners(wall_distances: Doubles) -> bool:
    """Return whether the wall-to-wall distance varies with the direction, as it does not in a cylinder."""
    diameters = wall_distances + np.roll(wall_distances, WALL_RAY_COUNT // 2)
    diameters = diameters[np.isfinite(diameters)]
    return bool(diameters.max() > 1.2 * diameters.min())
