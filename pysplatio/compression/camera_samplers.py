"""Distributions of cameras.

A sampler maps a point of the unit cube, shape (3,), to a camera in world coordinates. Evenly spaced points, such as
those of `sample_fibonacci_lattice`, give evenly spaced cameras. The coordinates select the distance, the azimuth and
the elevation.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from pysplatio.compression.enclosed_spaces import FreeSpaceSphere
from pysplatio.kernels.dtypes import Doubles
from pysplatio.renderer.framing.view_sampling import limit_pixel_count, sample_uniform_elevation, spherical_to_direction
from pysplatio.scene import Camera

CameraSampler = Callable[[Doubles], Camera]
Interval = tuple[float, float]

DEFAULT_FOV_DEGREES = 50.0
# An interior camera stays within this fraction of the radius of its empty sphere, and within these elevations.
MAX_INTERIOR_OFFSET_FRACTION = 0.7
INTERIOR_OFFSET_ELEVATIONS_DEGREES = (-60, 60)
# The width of the square in which a dataset camera is shifted, relative to the standard deviation of all positions.
JITTER_FRACTION = 0.2
JITTERED_FOCAL_LENGTH_SCALE = 0.9
LOW_RESOLUTION_DIVISOR = 10


@dataclass(frozen=True)
class OrbitSampler:
    """Samples cameras that look at `center` from a part of a spherical shell.

    Attributes:
        center: The point that the cameras look at, in world coordinates. Shape (3,).
        radius: The radius of the scene, which is the unit of `distances`.
        basis: An orthonormal basis whose last row points up. Shape (3, 3).
        side_pixels: The width and height of the image.
        distances: The minimum and maximum distance from `center`.
        elevations_degrees: The minimum and maximum elevation of the camera's position.
        fov_degrees: The field of view.
    """

    center: Doubles
    radius: float
    basis: Doubles
    side_pixels: int
    distances: Interval
    elevations_degrees: Interval
    fov_degrees: float = DEFAULT_FOV_DEGREES

    def __call__(self, point: Doubles) -> Camera:
        distance_fraction, azimuth_fraction, elevation_fraction = point
        distance = np.interp(distance_fraction, (0, 1), self.distances)
        elevation = sample_uniform_elevation(elevation_fraction, *self.elevations_degrees)
        offset = distance * spherical_to_direction(self.basis, azimuth_fraction, elevation)
        position = self.center + self.radius * offset
        size = (self.side_pixels, self.side_pixels)
        return Camera.look_at(position, self.center, self.basis[2], self.fov_degrees, size)


@dataclass(frozen=True)
class InteriorSampler:
    """Samples cameras that look in every direction from inside an enclosed space.

    Attributes:
        sphere: An empty sphere in the space.
        basis: An orthonormal basis whose last row points up. Shape (3, 3).
        side_pixels: The width and height of the image.
        elevations_degrees: The minimum and maximum elevation of the viewing direction.
        fov_degrees: The field of view.
    """

    sphere: FreeSpaceSphere
    basis: Doubles
    side_pixels: int
    elevations_degrees: Interval
    fov_degrees: float = DEFAULT_FOV_DEGREES

    def __call__(self, point: Doubles) -> Camera:
        distance_fraction, azimuth_fraction, elevation_fraction = point
        # The position needs two more angles. Swapping and wrapping the fractions decorrelates them from the direction.
        offset_elevation = sample_uniform_elevation(5 * azimuth_fraction % 1, *INTERIOR_OFFSET_ELEVATIONS_DEGREES)
        offset_direction = spherical_to_direction(self.basis, 7 * elevation_fraction, offset_elevation)
        offset_length = MAX_INTERIOR_OFFSET_FRACTION * self.sphere.radius * distance_fraction
        position = self.sphere.center + offset_length * offset_direction

        elevation = sample_uniform_elevation(elevation_fraction, *self.elevations_degrees)
        target = position + self.sphere.radius * spherical_to_direction(self.basis, azimuth_fraction, elevation)
        size = (self.side_pixels, self.side_pixels)
        return Camera.look_at(position, target, self.basis[2], self.fov_degrees, size)


class DatasetSampler:
    """Samples the cameras that a scene was trained with, scaled down to at most `max_pixel_count` pixels."""

    def __init__(self, cameras: list[Camera], max_pixel_count: int) -> None:
        self._cameras = cameras
        self._max_pixel_count = max_pixel_count
        position_deviations = np.std([camera.position for camera in cameras], axis=0)
        self._jitter_width = JITTER_FRACTION * float(np.linalg.norm(position_deviations))

    def sample_exact_camera(self, point: Doubles) -> Camera:
        """Return the camera that the second coordinate of `point` selects."""
        camera_index = int(point[1] * len(self._cameras))
        return limit_pixel_count(self._cameras[camera_index], self._max_pixel_count)

    def sample_jittered_camera(self, point: Doubles) -> Camera:
        """Return that camera shifted sideways and zoomed out, which leaves the exact one held out for validation."""
        camera = self.sample_exact_camera(point)
        world_to_camera = camera.world_to_camera.copy()
        world_to_camera[:2, 3] += self._jitter_width * np.array([point[0] - 0.5, point[2] - 0.5])
        return replace(scale_focal_length(camera, JITTERED_FOCAL_LENGTH_SCALE), world_to_camera=world_to_camera)


def scale_focal_length(camera: Camera, factor: float) -> Camera:
    """Return the camera zoomed by `factor`. A factor below 1 widens the field of view."""
    return replace(camera, fx=factor * camera.fx, fy=factor * camera.fy)


def sample_low_resolution_camera(sampler: CameraSampler, point: Doubles) -> Camera:
    """Return the sampler's camera with its width and height divided by `LOW_RESOLUTION_DIVISOR`, rounded up."""
    camera = sampler(point)
    width = -(-camera.width // LOW_RESOLUTION_DIVISOR)
    height = -(-camera.height // LOW_RESOLUTION_DIVISOR)
    return camera.resized((width, height))
