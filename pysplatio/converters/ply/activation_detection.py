"""Detects PLY files that store activated scales or opacities instead of log scales and opacity logits.

The functions take `Splats` with the file's values unchanged, so `log_scales` and `opacity_logits` may be activated.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from pysplatio.scene import Splats

# Fewer rows than this could fall in any range by chance.
MIN_DETECTION_ROWS = 64
# The number of leading rows from which the encoding of a file is first inferred.
PROBE_ROW_COUNT = 128
# The scene's extent is measured between these percentiles of the positions, which excludes outliers.
EXTENT_PERCENTILES = (5, 95)
# Logits in [0, 1] would put every opacity between 0.5 and 0.73, which training never does. Values in [0, 1] that vary
# by more than this are therefore activated.
MIN_ACTIVATED_OPACITY_RANGE = 0.5
# A median log scale between 0 and this value would mean that all Gaussians are nearly one unit wide.
MIN_PLAUSIBLE_POSITIVE_LOG_SCALE = 0.2
# The scene is at least this many times as large as its median Gaussian.
MIN_EXTENT_TO_SCALE_RATIO = 5


class ActivatedAttributes(NamedTuple):
    """Whether a file's scales, and whether its opacities, are stored after activation."""

    scales: bool
    opacities: bool


def may_be_activated(probe: Splats) -> bool:
    """Return whether the leading rows of a file are in the range of activated scales or opacities.

    This is false for nearly every file, which then need not be read twice for `detect_activated_attributes`.
    """
    if len(probe) < MIN_DETECTION_ROWS:
        return False
    return _is_in_range(probe.log_scales, 0, np.inf) or _is_in_range(probe.opacity_logits, 0, 1)


def detect_activated_attributes(blocks: Iterable[Splats]) -> ActivatedAttributes:
    """Infer from all the rows of a file which attributes are activated."""
    scales_in_range = True
    opacities_in_range = True
    block_bounds = []
    block_median_scales = []
    min_opacity = 1.0
    max_opacity = 0.0
    for block in blocks:
        scales_in_range &= _is_in_range(block.log_scales, 0, np.inf)
        opacities_in_range &= _is_in_range(block.opacity_logits, 0, 1)
        if not (scales_in_range or opacities_in_range):
            return ActivatedAttributes(scales=False, opacities=False)
        is_valid = np.isfinite(block.means).all(axis=1) & np.isfinite(block.log_scales).all(axis=1)
        is_valid &= np.isfinite(block.opacity_logits) & block.log_scales.any(axis=1)
        if is_valid.any():
            block_bounds.append(np.percentile(block.means[is_valid].astype(np.float64), EXTENT_PERCENTILES, axis=0))
            block_median_scales.append(np.median(block.log_scales[is_valid]))
            min_opacity = min(min_opacity, float(block.opacity_logits[is_valid].min()))
            max_opacity = max(max_opacity, float(block.opacity_logits[is_valid].max()))
    if not block_median_scales:
        return ActivatedAttributes(scales=False, opacities=False)

    extent = float(np.ptp(np.concatenate(block_bounds), axis=0).max())
    median_scale = float(np.median(block_median_scales))
    opacities_are_certain = opacities_in_range and max_opacity - min_opacity > MIN_ACTIVATED_OPACITY_RANGE
    # A scene in small units has positive log scales too, so the range alone does not decide.
    scales_are_activated = (
        scales_in_range
        and 0 < median_scale < extent
        and (opacities_are_certain or _is_implausible_log_scale(median_scale, extent))
    )
    return ActivatedAttributes(
        scales=scales_are_activated, opacities=opacities_are_certain or (opacities_in_range and scales_are_activated)
    )


def _is_implausible_log_scale(median_scale: float, extent: float) -> bool:
    """Return whether a positive value, as a log, makes Gaussians about one unit wide or a large part of the scene."""
    max_plausible_log_scale = float(np.log(extent / MIN_EXTENT_TO_SCALE_RATIO))
    return median_scale < MIN_PLAUSIBLE_POSITIVE_LOG_SCALE or median_scale > max_plausible_log_scale


def _is_in_range(values: np.ndarray, min_value: float, max_value: float) -> bool:
    """Return whether no value is outside [min_value, max_value]. NaN values are ignored."""
    return not ((values < min_value) | (values > max_value)).any()
