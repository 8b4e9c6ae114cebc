"""Scores how much detail an object shows from each side. Captures spend their Gaussians on the side that matters."""

import numpy as np

from pysplatio.analysis.foreground import MIN_ANALYSIS_POINT_COUNT, Foreground
from pysplatio.kernels.dtypes import Doubles, Longs
from pysplatio.renderer.framing.orbit import CANDIDATE_AZIMUTHS_RADIANS, Orbit

# Each side is scored on an orthographic image of this width and height.
DETAIL_IMAGE_SIZE_PIXELS = 40
# The depth of the layer behind each pixel's nearest Gaussian, as a fraction of the object's radius.
FRONT_LAYER_DEPTH = 0.15
MAX_GAUSSIAN_OPTICAL_DEPTH = 3
# This is added to each pixel's contrast, so that uniformly colored Gaussians also count.
BASE_CONTRAST = 0.02


def score_detail_by_azimuth(foreground: Foreground, orbit: Orbit) -> Doubles:
    """Return a relative score for the view of `orbit` at each of the phases CANDIDATE_AZIMUTHS_RADIANS."""
    offsets = foreground.points - orbit.target
    radius = float(np.quantile(np.linalg.norm(offsets, axis=1), 0.99))
    if len(offsets) < MIN_ANALYSIS_POINT_COUNT or not radius:
        return np.ones(len(CANDIDATE_AZIMUTHS_RADIANS))
    brightness = foreground.colors.mean(axis=1)
    pixels_per_unit = DETAIL_IMAGE_SIZE_PIXELS / radius / 2
    optical_depths = np.minimum(foreground.coverage_areas * pixels_per_unit**2, MAX_GAUSSIAN_OPTICAL_DEPTH)
    scores = [
        _score_view(
            orbit.compute_rotation(phase) @ offsets.T / radius, foreground.opacities, optical_depths, brightness
        )
        for phase in CANDIDATE_AZIMUTHS_RADIANS
    ]
    smoothed_scores = 2 * np.array(scores) + np.roll(scores, 1) + np.roll(scores, -1)
    # A near tie goes to azimuth 0, the side that a trainer's first camera usually sees.
    return smoothed_scores * (1 + 0.02 * np.cos(CANDIDATE_AZIMUTHS_RADIANS))


def _score_view(points: Doubles, opacities: Doubles, optical_depths: Doubles, brightness: Doubles) -> float:
    """Score N Gaussians whose `points` (3, N) are along the camera's axes, in units of the object's radius."""
    x, y, z = points
    pixel_indices = _to_pixel_coordinates(y) * DETAIL_IMAGE_SIZE_PIXELS + _to_pixel_coordinates(x)
    # Sort by pixel, and within each pixel by depth, which is mapped to [0, 1).
    order = np.argsort(pixel_indices + (z.clip(-1, 1) + 1) / 2.001)
    pixel_indices = pixel_indices[order]
    z = z[order]
    opacities = opacities[order]
    optical_depths = optical_depths[order]
    brightness = brightness[order]

    is_first_in_pixel = np.diff(pixel_indices, prepend=-1) > 0
    front_indices = np.maximum.accumulate(np.where(is_first_in_pixel, np.arange(len(z)), 0))
    preceding_optical_depths = optical_depths.cumsum() - optical_depths
    transmittances = np.exp(preceding_optical_depths[front_indices] - preceding_optical_depths)
    # Geometric detail shows in the entire front layer, but texture only in the light that is transmitted.
    front_layer_weights = np.where(z < z[front_indices] + FRONT_LAYER_DEPTH, opacities, 0)
    geometry_contrast = _compute_contrast(pixel_indices, front_layer_weights, brightness)
    texture_contrast = _compute_contrast(pixel_indices, opacities * transmittances, brightness)
    return np.cbrt(geometry_contrast**2 * texture_contrast)


def _to_pixel_coordinates(coordinates: Doubles) -> Longs:
    return ((coordinates + 1) * DETAIL_IMAGE_SIZE_PIXELS / 2).astype(int).clip(0, DETAIL_IMAGE_SIZE_PIXELS - 1)


def _compute_contrast(pixel_indices: Longs, weights: Doubles, brightness: Doubles) -> float:
    """Sum the weighted standard deviation of the brightness in each pixel, times the root of the pixel's weight."""
    total_weights = np.bincount(pixel_indices, weights)
    first_moments = np.bincount(pixel_indices, weights * brightness)
    second_moments = np.bincount(pixel_indices, weights * brightness**2)
    scaled_variances = np.maximum(second_moments * total_weights - first_moments**2, 0)
    deviations = np.sqrt(scaled_variances) / np.maximum(total_weights, 1e-9)
    return float((np.sqrt(total_weights) * (deviations + BASE_CONTRAST)).sum())
