"""Finds the ground plane with RANSAC. Structure from motion leaves most scenes tilted as their first photo was."""

import math

import numpy as np
from numpy.typing import NDArray

from pysplatio.kernels.dtypes import Doubles

RANSAC_POINT_COUNT = 1000
RANSAC_ITERATION_COUNT = 800
REFINEMENT_ITERATION_COUNT = 2
# A plane with less tilt needs no correction, and a plane with more is not the ground.
MIN_TILT_RADIANS = math.radians(1)
MAX_TILT_RADIANS = math.radians(40)
# These two are fractions of the points' RMS distance from their centroid.
INLIER_DISTANCE_FRACTION = 0.025
MIN_GROUND_WIDTH_FRACTION = 0.2
# These two are fractions of the number of points.
MIN_INLIER_FRACTION = 0.18
MAX_BELOW_GROUND_FRACTION = 0.06


def estimate_ground_normal(points: Doubles, up: Doubles) -> Doubles:
    """Return the unit normal (3,) of the ground in `points` (N, 3), or the unit vector `up` if there is no ground.

    The ground is a wide plane, roughly perpendicular to `up`, that has nearly all other points on one side.
    """
    rng = np.random.default_rng(0)
    points = points[rng.integers(len(points), size=RANSAC_POINT_COUNT)]
    points = points - points.mean(axis=0)
    radius = math.sqrt((points**2).sum(axis=1).mean())
    inlier_distance = INLIER_DISTANCE_FRACTION * radius
    is_inlier = _find_ransac_inliers(points, up, inlier_distance, rng)
    if is_inlier is None:
        return up

    for _ in range(REFINEMENT_ITERATION_COUNT):
        centroid = points[is_inlier].mean(axis=0)
        variances, principal_axes = np.linalg.eigh(np.cov(points[is_inlier].T))
        normal: Doubles = principal_axes[:, 0] * math.copysign(1, principal_axes[:, 0] @ up)
        heights = (points - centroid) @ normal / inlier_distance
        is_inlier = np.abs(heights) < 1
        if is_inlier.mean() < MIN_INLIER_FRACTION:
            return up

    is_wide = variances[1] > (MIN_GROUND_WIDTH_FRACTION * radius) ** 2
    is_outermost = min((heights > 3).mean(), (heights < -3).mean()) < MAX_BELOW_GROUND_FRACTION
    is_tilt_in_range = math.cos(MAX_TILT_RADIANS) < normal @ up < math.cos(MIN_TILT_RADIANS)
    return normal if is_wide and is_outermost and is_tilt_in_range else up


def _find_ransac_inliers(
    points: Doubles, up: Doubles, inlier_distance: float, rng: np.random.Generator
) -> NDArray[np.bool_] | None:
    """Return the inlier mask of the best plane within MAX_TILT_RADIANS of level, or None if none was sampled."""
    first, second, third = points[rng.integers(len(points), size=(3, RANSAC_ITERATION_COUNT))]
    normals = np.cross(second - first, third - first)
    lengths = np.linalg.norm(normals, axis=1)
    is_level = np.abs(normals @ up) > math.cos(MAX_TILT_RADIANS) * lengths
    if not is_level.any():
        return None
    normals = normals[is_level] / lengths[is_level, None]
    plane_offsets = (normals * first[is_level]).sum(axis=1, keepdims=True)
    inlier_masks = np.abs(normals @ points.T - plane_offsets) < inlier_distance
    return inlier_masks[inlier_masks.sum(axis=1).argmax()]
