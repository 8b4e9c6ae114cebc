"""Finds the enclosed spaces of a scene, whose surfaces no exterior view shows and pruning would therefore remove.

A space is a room if it is closed and has flat walls. Any other, such as the inside of a hollow object, is a cavity.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pysplatio.analysis.foreground import MIN_ANALYSIS_POINT_COUNT, Foreground, find_foreground, sample_surfaces
from pysplatio.analysis.rooms import find_room
from pysplatio.analysis.splat_voxelization import voxelize_splats
from pysplatio.compression.config import DEFAULT_CONFIG
from pysplatio.geometry.vectors import build_basis_from_up, normalize_vectors
from pysplatio.kernels.dtypes import Doubles, Ints, Longs
from pysplatio.renderer.splats.cpu.sensitivity import SensitivityAccumulator
from pysplatio.renderer.view import View
from pysplatio.scene import Camera, Scene

BOUNDS_QUANTILES = (0.005, 0.995)
# A distant sky would take up the grid, so the grid ends this many foreground sizes beyond the foreground.
MAX_BACKGROUND_EXTENT = 8
# The padding on each side of the grid, as a fraction of the longest side at the minimum resolution.
GRID_PADDING_FRACTION = 0.02
# A floor of many rooms is far wider than it is high, so the resolution rises to keep this many voxels in its height.
MIN_SHORT_SIDE_VOXELS = 20
MAX_RESOLUTION_MULTIPLIER = 4
MIN_OCCUPIED_OPTICAL_DEPTH = 0.5

# Of the six axis directions, how many must be blocked from a voxel inside a sphere, and from the center of one.
MIN_BLOCKED_DIRECTIONS = 4
MIN_CENTER_BLOCKED_DIRECTIONS = 5
MIN_CLEARANCE_VOXELS = 2.5
MAX_SPHERE_COUNT = 48
MAX_CAVITY_COUNT = 4
# A sphere suppresses those in the same connected space that are within this many radii, or this many times smaller.
SPHERE_SUPPRESSION_RADII = 3
SPHERE_SUPPRESSION_SIZE_RATIO = 3

CUBE_FACE_SIZE_PIXELS = 96
# A room is closed in nearly every direction.
MIN_ROOM_MEAN_ALPHA = 0.9
# Six planes hold at least this fraction of what is visible in a room. Inside a ball, they hold a fifth.
MIN_ROOM_PLANAR_FRACTION = 0.42
ROOM_PLANE_COUNT = 6
# From inside a haze, the few nearby Gaussians that fill the view would fit any planes. These two limits reject that.
MIN_EFFECTIVE_VISIBLE_COUNT = 80
MIN_WALL_DISTANCE_RADII = 0.7
RANSAC_POINT_COUNT = 1500
RANSAC_HYPOTHESIS_COUNT = 400
# The maximum distance of an inlier from its plane, as a fraction of the median distance to the walls.
RANSAC_INLIER_FRACTION = 0.03


@dataclass(frozen=True)
class FreeSpaceSphere:
    """An empty sphere inside an enclosed space.

    Attributes:
        center: The center in world coordinates. Shape (3,).
        radius: The distance from `center` to the nearest surface.
        is_room: Whether the space is a room, as opposed to a cavity.
    """

    center: Doubles
    radius: float
    is_room: bool


class _SphereCenters(NamedTuple):
    """The voxels at which a sphere may be centered: indices (M, 3), radii in voxels (M,) and component labels (M,)."""

    voxels: Longs
    radii: Doubles
    labels: Ints

    def suppress_around(self, index: int) -> "_SphereCenters":
        """Return the centers that remain once the sphere at `index` has been chosen."""
        radius = self.radii[index]
        is_distant = np.linalg.norm(self.voxels - self.voxels[index], axis=1) > SPHERE_SUPPRESSION_RADII * radius
        is_large = self.radii > radius / SPHERE_SUPPRESSION_SIZE_RATIO
        is_retained = (self.labels != self.labels[index]) | (is_distant & is_large)
        return _SphereCenters(self.voxels[is_retained], self.radii[is_retained], self.labels[is_retained])


def find_free_space_spheres(
    scene: Scene, min_resolution: int = DEFAULT_CONFIG.free_space_grid_resolution
) -> list[FreeSpaceSphere]:
    """Find an empty sphere in each enclosed space, or several in a long one.

    Args:
        scene: A scene whose Gaussians are all finite.
        min_resolution: The minimum number of voxels along the longest side of the grid that is searched.

    Returns:
        The spheres of the rooms, and then those of at most `MAX_CAVITY_COUNT` cavities.
    """
    surface_points = sample_surfaces(scene, build_basis_from_up(scene.up)).points
    if len(surface_points) < MIN_ANALYSIS_POINT_COUNT:
        return []
    foreground = find_foreground(scene)
    bounds, resolution = _choose_grid(scene, surface_points, foreground, min_resolution)
    spheres = _select_spheres(scene, bounds, resolution)
    rooms = [sphere for sphere in spheres if sphere.is_room] or _find_open_room(scene, foreground)
    cavities = [sphere for sphere in spheres if not sphere.is_room]
    return rooms + cavities[:MAX_CAVITY_COUNT]


def _choose_grid(
    scene: Scene, surface_points: Doubles, foreground: Foreground, min_resolution: int
) -> tuple[Doubles, int]:
    """Return the grid's bounds relative to `scene.origin`, shape (2, 3), and the voxel count of its longest side."""
    outward_signs = np.array([[-1], [1]])
    foreground_bounds = np.quantile(foreground.points, BOUNDS_QUANTILES, axis=0)
    max_bounds = foreground_bounds + MAX_BACKGROUND_EXTENT * np.ptp(foreground_bounds, axis=0).max() * outward_signs
    bounds = np.quantile(surface_points, BOUNDS_QUANTILES, axis=0).clip(*max_bounds) - scene.origin
    sides = np.maximum(np.ptp(bounds, axis=0), 1e-6)
    required_resolution = MIN_SHORT_SIDE_VOXELS * sides.max() / sides.min()
    resolution = int(np.clip(required_resolution, min_resolution, MAX_RESOLUTION_MULTIPLIER * min_resolution))
    padding = sides.max() * min_resolution / resolution * GRID_PADDING_FRACTION
    return bounds + padding * outward_signs, resolution


def _select_spheres(scene: Scene, bounds: Doubles, resolution: int) -> list[FreeSpaceSphere]:
    """Choose spheres by non-maximum suppression, largest first."""
    grid = voxelize_splats(scene, bounds, resolution)
    voxel_size = float(np.ptp(grid.voxel_to_scene(np.eye(3))[:, 0]))
    centers = _find_sphere_centers(grid.optical_depth > MIN_OCCUPIED_OPTICAL_DEPTH)
    accumulator = SensitivityAccumulator(scene.splats)
    spheres: list[FreeSpaceSphere] = []
    cavity_count = 0
    # The search continues past the cavities that are returned, because a smaller space may still be a room.
    while len(centers.voxels) and len(spheres) < MAX_SPHERE_COUNT and cavity_count < 2 * MAX_CAVITY_COUNT:
        largest = int(centers.radii.argmax())
        center = grid.voxel_to_scene(centers.voxels[largest]) + scene.origin
        radius = float(centers.radii[largest] * voxel_size)
        is_room = _is_room(scene, accumulator, center, radius)
        spheres.append(FreeSpaceSphere(center, radius, is_room))
        if not is_room:
            cavity_count += 1
        centers = centers.suppress_around(largest)
    return spheres


def _find_sphere_centers(is_occupied: NDArray[np.bool_]) -> _SphereCenters:
    """Return the voxels that are enclosed by the occupied voxels of a 3D grid, and are not near any of them."""
    from scipy import ndimage

    blocked_direction_counts = np.zeros(is_occupied.shape, np.uint8)
    for axis in range(3):
        blocked_direction_counts += np.logical_or.accumulate(is_occupied, axis)
        blocked_direction_counts += np.flip(np.logical_or.accumulate(np.flip(is_occupied, axis), axis), axis)
    clearances = ndimage.distance_transform_edt(~is_occupied & (blocked_direction_counts >= MIN_BLOCKED_DIRECTIONS))
    is_center = (clearances >= MIN_CLEARANCE_VOXELS) & (blocked_direction_counts >= MIN_CENTER_BLOCKED_DIRECTIONS)
    labels, _ = ndimage.label(is_center)
    return _SphereCenters(np.argwhere(is_center), clearances[is_center], labels[is_center])


def _find_open_room(scene: Scene, foreground: Foreground) -> list[FreeSpaceSphere]:
    """Return a sphere for a room that is not closed, if there is one. A captured room often has no ceiling."""
    room = find_room(scene, foreground, estimate_tilt=True)
    if not room:
        return []
    grid = room.voxel_grid
    center = (grid.aabb_min + grid.voxel_size * room.interior_point) @ room.basis
    radius = min(room.wall_distances.min(), grid.extent[2] / 2) * grid.voxel_size
    return [FreeSpaceSphere(center, float(radius), is_room=True)]


def _is_room(scene: Scene, accumulator: SensitivityAccumulator, center: Doubles, radius: float) -> bool:
    """Render a cube map from `center`, and test whether it is opaque and shows mostly planes."""
    face_size = (CUBE_FACE_SIZE_PIXELS, CUBE_FACE_SIZE_PIXELS)
    directions = (*np.eye(3), *-np.eye(3))
    cameras = [Camera.look_at(center, center + direction, fov=90, size=face_size) for direction in directions]
    views = [View(camera, scene.mode, scene.origin, (0, 0, 0), 1) for camera in cameras]
    alphas = [alpha for _, alpha, _ in map(accumulator.rasterizer.render_view, views)]
    if np.mean(alphas) < MIN_ROOM_MEAN_ALPHA:
        return False

    # Gaussians are sampled in proportion to their color sensitivity, which measures how visible they are.
    visibilities = np.sum([accumulator.accumulate_view(view) for view in views], axis=0, dtype=np.float64)
    probabilities = visibilities / visibilities.sum()
    rng = np.random.default_rng(0)
    indices = rng.choice(len(probabilities), RANSAC_POINT_COUNT, p=probabilities)
    points = scene.splats.means[indices] + (scene.origin - center)
    distances = np.linalg.norm(points, axis=1)
    effective_visible_count = 1 / (probabilities**2).sum()
    if effective_visible_count < MIN_EFFECTIVE_VISIBLE_COUNT:
        return False
    if np.quantile(distances, 0.2) < MIN_WALL_DISTANCE_RADII * radius:
        return False
    return _is_mostly_planar(points, RANSAC_INLIER_FRACTION * np.median(distances), rng)


def _is_mostly_planar(points: Doubles, inlier_distance: float, rng: np.random.Generator) -> bool:
    """Remove one plane at a time by RANSAC, and return whether the planes hold enough of the (N, 3) points."""
    max_outlier_count = (1 - MIN_ROOM_PLANAR_FRACTION) * len(points)
    for _ in range(ROOM_PLANE_COUNT):
        first, second, third = points[rng.integers(len(points), size=(3, RANSAC_HYPOTHESIS_COUNT))]
        normals = normalize_vectors(np.cross(second - first, third - first) + 1e-30)
        plane_offsets = (normals * first).sum(axis=1, keepdims=True)
        is_inlier = np.abs(normals @ points.T - plane_offsets) < inlier_distance
        best_hypothesis = is_inlier.sum(axis=1).argmax()
        points = points[~is_inlier[best_hypothesis]]
        if len(points) < max_outlier_count:
            return True
    return False
