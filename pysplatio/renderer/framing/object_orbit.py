"""Chooses the orbit from which an object is completely in view, unoccluded, and first seen from its best side."""

import math
from dataclasses import replace
from itertools import product
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pysplatio.analysis.foreground import MIN_ANALYSIS_POINT_COUNT, Foreground
from pysplatio.geometry.vectors import parse_vector3
from pysplatio.kernels.dtypes import Doubles
from pysplatio.renderer.framing.detail import score_detail_by_azimuth
from pysplatio.renderer.framing.orbit import CANDIDATE_AZIMUTHS_RADIANS, Orbit
from pysplatio.renderer.framing.visibility import Occluders
from pysplatio.renderer.splats.constants import NEAR_PLANE
from pysplatio.scene.camera import ImageSize, fov_to_focal_length

# These are tried in order. An object in surroundings skips the first.
CANDIDATE_FOVS_DEGREES = (35.0, 50.0, 65.0)
DEFAULT_ELEVATION_RADIANS = math.radians(16)
FLAT_OBJECT_ELEVATION_RADIANS = math.radians(42)
MAX_ELEVATION_RADIANS = math.radians(55)
ELEVATION_OFFSETS_RADIANS = (0.0, math.radians(15), math.radians(30))
# The search stops at the first orbit whose visibility score, from 0 to 1, exceeds this.
SUFFICIENT_VISIBILITY = 0.95
MAX_SEARCH_POINT_COUNT = 1000

# The fraction of the image's width or height that the object fills.
IMAGE_FILL_FRACTION = 0.88
# An object in surroundings has no clear outline, so the camera is this much closer.
SURROUNDINGS_DISTANCE_FACTOR = 0.9
# The range of the fraction of the points that may lie beyond each edge of the filled region.
MIN_OUTLIER_FRACTION = 0.0005
MAX_OUTLIER_FRACTION = 0.02
CENTERING_ITERATION_COUNT = 3


class _Outline(NamedTuple):
    """The world points (N, 3) that must be in view, except for `outlier_fraction` of them at each edge."""

    points: Doubles
    outlier_fraction: float


def compute_foreground_orbit(
    foreground: Foreground, size: ImageSize, fov: float | None, target: ArrayLike | None, is_turntable: bool
) -> Orbit:
    """Choose an orbit around `foreground`.

    Args:
        foreground: The object to show.
        size: The image's (width, height) in pixels.
        fov: The vertical field of view in degrees, or None to choose it.
        target: The world point (3,) to look at, or None to center the object.
        is_turntable: Whether the object must be in view from the entire orbit, or only from its first camera.
    """
    outline = _compute_outline(foreground)
    quantiles = [outline.outlier_fraction, 1 - outline.outlier_fraction]
    aabb_min, aabb_max = np.quantile(outline.points @ foreground.basis.T, quantiles, axis=0)
    sides = aabb_max - aabb_min

    fovs: tuple[float, ...] = CANDIDATE_FOVS_DEGREES
    if fov is not None:
        fovs = (fov,)
    elif foreground.has_surroundings:
        fovs = CANDIDATE_FOVS_DEGREES[1:]
    orbit = Orbit(
        target=(aabb_min + aabb_max) / 2 @ foreground.basis if target is None else parse_vector3(target, "target"),
        basis=foreground.basis,
        distance=1.0,
        azimuth=0.0,
        elevation=_choose_elevation(sides),
        fov=fovs[0],
        size=size,
    )
    orbit = _search_unoccluded_orbit(orbit, foreground, outline, fovs, is_turntable)
    orbit = _fit_orbit_to_outline(orbit, outline, is_turntable, adjust_target=target is None)
    if foreground.has_surroundings:
        orbit = replace(orbit, distance=orbit.distance * SURROUNDINGS_DISTANCE_FACTOR)
    return _avoid_near_plane(orbit, object_radius=float(np.linalg.norm(sides)) / 2)


def _compute_outline(foreground: Foreground) -> _Outline:
    """Use the Gaussians' means, or if there are few, the ends of their axes at two standard deviations."""
    points = foreground.points
    if len(points) < 10 * MIN_ANALYSIS_POINT_COUNT:
        half_axes = 2 * foreground.scaled_axes.transpose(2, 0, 1)
        points = np.concatenate([points + half_axes, points - half_axes]).reshape(-1, 3)
    # The more background a capture has, the more of it remains at the foreground's edges, where it may be cropped.
    background = foreground.background_sample
    background_ratio = len(background.points) / len(foreground.points) if background else 0
    return _Outline(points, min(MIN_OUTLIER_FRACTION + background_ratio / 3, MAX_OUTLIER_FRACTION))


def _choose_elevation(sides: Doubles) -> float:
    """Return the elevation in radians for a bounding box. The flatter an object is, the higher it is viewed from."""
    width, length, height = sides
    relative_height = height / max(min(width, length), 1e-30)
    return float(np.interp(relative_height, [0.15, 0.55], [FLAT_OBJECT_ELEVATION_RADIANS, DEFAULT_ELEVATION_RADIANS]))


def _search_unoccluded_orbit(
    orbit: Orbit, foreground: Foreground, outline: _Outline, fovs: tuple[float, ...], is_turntable: bool
) -> Orbit:
    """Choose the field of view, elevation and azimuth, starting from `orbit`.

    Where the background occludes the foreground, the camera moves higher, and closer with a wider field of view, as the
    photographer's had to.
    """
    detail_scores = score_detail_by_azimuth(foreground, orbit)
    occluders = Occluders(foreground)
    sparse_outline = outline._replace(points=outline.points[:: len(outline.points) // MAX_SEARCH_POINT_COUNT + 1])
    scored_orbits = []
    for fov, elevation_offset in product(fovs, ELEVATION_OFFSETS_RADIANS):
        candidate = replace(orbit, fov=fov, elevation=min(orbit.elevation + elevation_offset, MAX_ELEVATION_RADIANS))
        candidate = _fit_orbit_to_outline(candidate, sparse_outline, is_turntable=True, adjust_target=False)
        transmittances = occluders.compute_transmittance(candidate.compute_candidate_eye_positions())
        azimuth_index = int(np.argmax(detail_scores * transmittances**2))
        if is_turntable:
            visibility = transmittances.mean()
        else:
            visibility = transmittances[azimuth_index] * math.sqrt(detail_scores[azimuth_index] / detail_scores.max())
        # Between similar orbits, the lower one with the narrower field of view is preferred.
        score = visibility - elevation_offset / 10 - fov / 1000
        scored_orbits.append((score, replace(candidate, azimuth=CANDIDATE_AZIMUTHS_RADIANS[azimuth_index])))
        if visibility > SUFFICIENT_VISIBILITY:
            break
    _, best_orbit = max(scored_orbits, key=itemgetter(0))
    return best_orbit


def _fit_orbit_to_outline(orbit: Orbit, outline: _Outline, is_turntable: bool, adjust_target: bool) -> Orbit:
    """Return `orbit` at the smallest distance that shows `outline`. With `adjust_target`, also center the outline."""
    rank = -1 - int(outline.outlier_fraction * len(outline.points))

    def compute_trimmed_max(values: Doubles) -> Doubles:
        return np.partition(values, rank)[..., rank]

    # The rows of `shift_axes` are the directions in which the target moves to shift the image in x and in y.
    if is_turntable:
        rotations = np.array([orbit.compute_rotation(phase) for phase in CANDIDATE_AZIMUTHS_RADIANS])
        # A turntable's target may move only along its axis.
        shift_axes = np.array([np.zeros(3), -orbit.basis[2] / math.cos(orbit.elevation)])
    else:
        rotations = np.array([orbit.compute_rotation()])
        shift_axes = rotations[0, :2]
    tan_half_fov = IMAGE_FILL_FRACTION * np.array(orbit.size) / (2 * fov_to_focal_length(orbit.fov, orbit.size[1]))

    target = orbit.target
    centering_count = CENTERING_ITERATION_COUNT if adjust_target else 0
    for iteration in range(centering_count + 1):
        camera_offsets = rotations @ (outline.points - target).T  # (views, 3, N)
        xy = camera_offsets[:, :2]
        z = camera_offsets[:, 2:]
        distance = float(compute_trimmed_max(np.abs(xy) / tan_half_fov[:, None] - z).max())
        if iteration < centering_count:
            projected = xy / np.maximum(z + distance, 0.3 * distance + 1e-30)
            asymmetry = compute_trimmed_max(projected).max(axis=0) - compute_trimmed_max(-projected).max(axis=0)
            # A factor of 0.5 would be the full correction.
            target = target + 0.4 * distance * asymmetry @ shift_axes
    return replace(orbit, target=target, distance=distance)


def _avoid_near_plane(orbit: Orbit, object_radius: float) -> Orbit:
    """Move back until a tiny object is beyond the near plane, and narrow the field of view to keep its image size."""
    min_distance = 2 * NEAR_PLANE
    if orbit.distance < 10 * NEAR_PLANE:
        min_distance += object_radius
    fov_scale = orbit.distance / min_distance if 0 < orbit.distance < min_distance else 1
    fov = math.degrees(2 * math.atan(math.tan(math.radians(orbit.fov) / 2) * fov_scale))
    return replace(orbit, distance=max(orbit.distance, min_distance), fov=fov)
