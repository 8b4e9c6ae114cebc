"""Estimates how much of the foreground the rest of the scene occludes from a camera position."""

import numpy as np

from pysplatio.analysis.foreground import Foreground
from pysplatio.kernels.dtypes import Doubles

MAX_OCCLUDER_COUNT = 160
# Rays go to each camera from up to this many points of the foreground.
VISIBILITY_RAY_COUNT = 16
# An occluder's scales are raised to at least this fraction of its largest.
MIN_SCALE_RATIO = 0.02


class Occluders:
    """The background Gaussians that subtend the largest solid angles from the center of the foreground."""

    def __init__(self, foreground: Foreground) -> None:
        background = foreground.background_sample or foreground[np.arange(0)]
        squared_distances = ((background.points - foreground.points.mean(axis=0)) ** 2).sum(axis=1)
        solid_angles = background.coverage_areas / (squared_distances + 1e-30)
        self._gaussians = background[np.argsort(-solid_angles)[:MAX_OCCLUDER_COUNT]]

        scaled_axes = self._gaussians.scaled_axes
        scales = np.linalg.norm(scaled_axes.astype(np.float64), axis=1) + 1e-12
        scales = np.maximum(scales, MIN_SCALE_RATIO * scales.max(axis=1, keepdims=True))
        unit_axes = scaled_axes / (np.linalg.norm(scaled_axes, axis=1, keepdims=True) + 1e-30)
        self._whitening_matrices = unit_axes.transpose(0, 2, 1) / scales[:, :, None]
        ray_origins = foreground.points[:: len(foreground.points) // VISIBILITY_RAY_COUNT + 1]
        self._whitened_ray_origins = self._whiten_points(ray_origins)

    def _whiten_points(self, points: Doubles) -> Doubles:
        """Map world points (N, 3) to the spaces in which each occluder is a standard normal: (occluders, N, 3)."""
        return (points - self._gaussians.points[:, None]) @ self._whitening_matrices.transpose(0, 2, 1)

    def compute_transmittance(self, eyes: Doubles) -> Doubles:
        """Return the fraction (N,) of the foreground's light that reaches each of the world points `eyes` (N, 3)."""
        # Find the point of each segment that is closest to each occluder. The results are (occluders, rays, eyes).
        starts = self._whitened_ray_origins
        ends = self._whiten_points(eyes)
        start_dot_start = (starts**2).sum(axis=2)[:, :, None]
        end_dot_end = (ends**2).sum(axis=2)[:, None]
        start_dot_end = starts @ ends.transpose(0, 2, 1)
        projections = start_dot_start - start_dot_end
        squared_lengths = start_dot_start - 2 * start_dot_end + end_dot_end + 1e-30
        closest_fractions = (projections / squared_lengths).clip(0, 1)
        squared_distances = start_dot_start - closest_fractions * (
            2 * projections - closest_fractions * squared_lengths
        )

        alphas = self._gaussians.opacities[:, None, None] * np.exp(-0.5 * squared_distances.clip(0, 50))
        # Gaussians are sorted by their means, so one occludes a point only if its mean is in front of that point.
        alphas = np.where(closest_fractions > 0.1, alphas, 0)
        return (1 - alphas.clip(0, 0.99)).prod(axis=0).mean(axis=0)
