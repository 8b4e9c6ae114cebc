"""Helpers for sampling many evenly distributed views of one scene."""

import math

import numpy as np

from pysplatio.kernels.dtypes import Doubles
from pysplatio.scene import Camera, Scene

# The multiples of these, modulo 1, are evenly distributed however few of them are taken.
LATTICE_GENERATORS = np.array([math.sqrt(2) - 1, (math.sqrt(5) - 1) / 2])
# In square pixels. A scene with a smaller screen-space filter is treated as having this one.
MIN_FILTER_VARIANCE = 0.05


def sample_fibonacci_lattice(count: int, seed: int) -> Doubles:
    """Return (count, 3) points of a Fibonacci lattice in [0, 1), with a random shift that depends on `seed`.

    The columns are intended as the fractions of a view's distance, azimuth and elevation ranges.
    """
    shifts = np.random.default_rng(seed).random(3)
    indices = np.arange(count)[:, None]
    return np.hstack([(shifts[:2] + indices * LATTICE_GENERATORS) % 1, (indices + shifts[2]) / max(count, 1)])


def spherical_to_direction(basis: Doubles, azimuth_fraction: float, elevation_degrees: float) -> Doubles:
    """Return a unit vector (3,) in world coordinates.

    The rows of `basis` (3, 3) are right, forward and up. `azimuth_fraction` is the fraction of a full revolution from
    forward toward right.
    """
    azimuth = 2 * math.pi * azimuth_fraction
    elevation = math.radians(elevation_degrees)
    x = math.sin(azimuth) * math.cos(elevation)
    y = math.cos(azimuth) * math.cos(elevation)
    z = math.sin(elevation)
    return np.array([x, y, z]) @ basis


def sample_uniform_elevation(fraction: float, min_degrees: float, max_degrees: float) -> float:
    """Map `fraction` in [0, 1] to an elevation in degrees, so that equal fractions cover equal areas of the sphere."""
    sine_range = np.sin(np.radians([min_degrees, max_degrees]))
    return math.degrees(math.asin(np.interp(fraction, (0, 1), sine_range)))


def limit_pixel_count(camera: Camera, max_pixel_count: int) -> Camera:
    """Return `camera`, downscaled if necessary to about `max_pixel_count` pixels."""
    scale = min(1, math.sqrt(max_pixel_count / (camera.width * camera.height)))
    return camera.resized((max(1, round(camera.width * scale)), max(1, round(camera.height * scale))))


def estimate_filter_radius_world(scene: Scene, cameras: list[Camera]) -> float:
    """Return the standard deviation of the screen-space filter in world units, at the Gaussians near `cameras`."""
    points = scene.splats.means[:: len(scene.splats) // 1000 + 1] + scene.origin
    pixel_sizes = [np.linalg.norm(points - camera.position, axis=1) / camera.fy for camera in cameras]
    filter_radius_pixels = max(scene.mode.variance, MIN_FILTER_VARIANCE) ** 0.5
    return float(np.percentile(pixel_sizes, 10)) * filter_radius_pixels + 1e-30
