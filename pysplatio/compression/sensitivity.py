"""Measures how much the rendered images depend on each attribute of each Gaussian.

The distortion model is quadratic and treats attributes as independent: changing one by `delta` adds `sensitivity *
delta**2` to the mean squared error. The terms (color, removal, position, three scales and two rotations) and the unit
of each are defined in `renderer.splats.cpu.sensitivity`, which computes them for one view.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pysplatio.kernels.dtypes import Bytes, Doubles, Floats
from pysplatio.renderer.framing.view_sampling import MIN_FILTER_VARIANCE
from pysplatio.renderer.splats.cpu.sensitivity import (
    COLOR_TERM,
    MAJOR_SCALE_TERM,
    POSITION_TERM,
    REMOVAL_TERM,
    SENSITIVITY_TERM_COUNT,
    SensitivityAccumulator,
)
from pysplatio.renderer.view import View
from pysplatio.scene import Camera, Scene
from pysplatio.scene.splats import take_rows

# The sensitivity of every Gaussian in every view would be too large as float32. A minifloat keeps the exponent and two
# mantissa bits in one byte, and covers 2**-63 to 1. Code 0 means zero; the others decode to the center of their bin.
MINIFLOAT_SHIFT = 21
MINIFLOAT_BIAS = 64 << 2
_MINIFLOAT_BIN_STARTS = (np.arange(1, 256, dtype=np.int32) + MINIFLOAT_BIAS) << MINIFLOAT_SHIFT
_MINIFLOAT_BIN_CENTERS = (_MINIFLOAT_BIN_STARTS + (1 << (MINIFLOAT_SHIFT - 1))).view(np.float32)
MINIFLOAT_DECODE_TABLE = np.append(0, _MINIFLOAT_BIN_CENTERS).astype(np.float32)

# The weight of an imaginary view in which no Gaussian is occluded, relative to a main view set.
UNOBSERVED_VIEW_WEIGHT = 0.0007
# The assumed difference, per channel, between a Gaussian's color and what lies behind it in that view.
TYPICAL_CONTRAST = 0.3


@dataclass(frozen=True)
class Sensitivity:
    """The sensitivities of N Gaussians, measured in V views. Indexing selects Gaussians.

    Attributes:
        errors: The mean squared error that a unit change of each term adds, weighted over the views. Shape
            (SENSITIVITY_TERM_COUNT, N).
        view_color_sensitivities: The weighted color term in each view, as minifloats. Shape (N, V), or (N, 0) at SH
            degree 0, where the direction of a view does not matter.
        camera_positions: The position of each view relative to the scene's origin. Shape (V, 3).
        filter_radius_world: The radius of the screen-space filter in scene units, for the nearer Gaussians in the main
            views. Smaller details are not visible.
    """

    errors: Floats
    view_color_sensitivities: Bytes
    camera_positions: Floats
    filter_radius_world: float

    def __getitem__(self, rows: NDArray[Any] | slice) -> "Sensitivity":
        return replace(
            self, errors=self.errors[:, rows], view_color_sensitivities=take_rows(self.view_color_sensitivities, rows)
        )


def compute_sensitivity(
    scene: Scene,
    cameras: list[Camera],
    view_weights: Doubles,
    *,
    filter_radius_world: float,
    view_side_pixels: int,
    report_progress: Callable[[], None] | None = None,
) -> Sensitivity:
    """Render the scene on the CPU from each camera, and sum the sensitivities.

    Args:
        scene: A scene whose Gaussians are finite and have canonical axes (see `canonicalize_axes`).
        cameras: The sensitivity views.
        view_weights: The weight of each view in the distortion. Shape (V,).
        filter_radius_world: The radius of the screen-space filter in scene units.
        view_side_pixels: The width and height of the views for which `filter_radius_world` was estimated.
        report_progress: A function that is called after each view.
    """
    accumulator = SensitivityAccumulator(scene.splats)
    stored_view_count = len(cameras) if scene.splats.sh_degree else 0
    minifloats = np.empty((stored_view_count, len(scene.splats)), np.uint8)
    for view_index, (camera, weight) in enumerate(zip(cameras, view_weights, strict=True)):
        view = View(camera, scene.mode, scene.origin, (0, 0, 0), 1)
        color_sensitivities = accumulator.accumulate_view(view, weight, filter_radius_world)
        if stored_view_count:
            minifloats[view_index] = _encode_minifloats(color_sensitivities)
        if report_progress:
            report_progress()
    camera_positions = np.array([camera.position - scene.origin for camera in cameras], np.float32)
    errors = accumulator.get_term_totals()
    _add_unobserved_view_prior(errors, scene, filter_radius_world, view_side_pixels)
    return Sensitivity(errors, np.ascontiguousarray(minifloats.T), camera_positions, filter_radius_world)


def _encode_minifloats(values: Floats) -> NDArray[np.int32]:
    return ((values.view(np.int32) >> MINIFLOAT_SHIFT) - MINIFLOAT_BIAS).clip(0, 255)


def _add_unobserved_view_prior(errors: Floats, scene: Scene, filter_radius_world: float, view_side_pixels: int) -> None:
    """Add a little of each Gaussian's unoccluded sensitivity, since a view that was not sampled may show it."""
    intermediate_scales, _, major_scales = scene.splats.scales.T.astype(np.float64) + filter_radius_world
    # `estimate_filter_radius_world` applies the same lower bound, so the ratio below is pixels per unit of area.
    filter_variance = max(scene.mode.variance, MIN_FILTER_VARIANCE)
    pixel_counts = math.pi * major_scales * intermediate_scales * filter_variance / filter_radius_world**2
    image_fractions = np.minimum(pixel_counts / view_side_pixels**2, 1)
    color_errors = UNOBSERVED_VIEW_WEIGHT * scene.splats.opacities**2 * image_fractions / 3
    removal_errors = 3 * TYPICAL_CONTRAST**2 * color_errors
    inverse_widths = (intermediate_scales * major_scales) ** -0.5
    errors[COLOR_TERM] += color_errors
    errors[POSITION_TERM] += removal_errors * inverse_widths**2 / 2
    errors[[REMOVAL_TERM, *range(MAJOR_SCALE_TERM, SENSITIVITY_TERM_COUNT)]] += removal_errors
