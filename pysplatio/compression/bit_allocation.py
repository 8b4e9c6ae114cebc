"""Decides, for one lambda, which Gaussians are retained, the SH degree of each, and every quantization step.

Each decision minimizes distortion + `rd_lambda` * bits, where `rd_lambda` is the mean squared error that one bit must
save to be spent. Distortion is predicted from sensitivities, and bits from a format's `BitCosts`.
"""

import math
from dataclasses import dataclass

import numpy as np

from pysplatio.compression.sensitivity import Sensitivity
from pysplatio.compression.sh_reduction import compute_band_errors
from pysplatio.kernels.dtypes import Doubles, Floats, Longs
from pysplatio.renderer.splats.cpu.sensitivity import (
    COLOR_TERM,
    INTERMEDIATE_SCALE_TERM,
    MAJOR_SCALE_TERM,
    MINOR_SCALE_TERM,
    POSITION_TERM,
    REMOVAL_TERM,
    SENSITIVITY_TERM_COUNT,
    SWING_TERM,
    TWIST_TERM,
)
from pysplatio.scene.activation import ActivatedSplats


def _create_term_column(values_by_term: dict[int, float]) -> Floats:
    """Return an array of shape (SENSITIVITY_TERM_COUNT, 1), which broadcasts over the Gaussians."""
    return np.array([[values_by_term[term]] for term in range(SENSITIVITY_TERM_COUNT)], np.float32)


# Rounding to a step s adds sensitivity * s² / 12 of distortion, and one more bit divides that by 4. The distortion
# saved per bit equals lambda where s² = STEP_SQUARED_PER_LAMBDA * lambda / sensitivity.
STEP_SQUARED_PER_LAMBDA = 12 / (2 * math.log(2))
# How much coarser than that theory the best steps were in experiments. The factor sqrt(4π) converts a color to an SH
# coefficient. The step of the removal term is the relative step of the opacity.
STEP_SIZE_MULTIPLIERS = _create_term_column(
    {
        COLOR_TERM: 1.4 * math.sqrt(4 * math.pi),
        REMOVAL_TERM: 1.4,
        POSITION_TERM: 1.2,
        MAJOR_SCALE_TERM: 1,
        INTERMEDIATE_SCALE_TERM: 1,
        MINOR_SCALE_TERM: 1,
        SWING_TERM: 1,
        TWIST_TERM: 1,
    }
)
# The steps beyond which the quadratic distortion model no longer holds.
MAX_STEP_SIZES = _create_term_column(
    {
        COLOR_TERM: 2,
        REMOVAL_TERM: 1.4,
        POSITION_TERM: math.inf,
        MAJOR_SCALE_TERM: 1.4,
        INTERMEDIATE_SCALE_TERM: 1.4,
        MINOR_SCALE_TERM: 0.7,
        SWING_TERM: 1,
        TWIST_TERM: 1,
    }
)
# No part of a Gaussian moves by more than this many median position steps. Otherwise an occluded Gaussian, whose
# sensitivity is near zero, could come through the surface in front of it.
MAX_DISPLACEMENT_IN_MEDIAN_STEPS = 2.4
# Nor does a Gaussian move by more than this many times its intermediate scale.
MAX_DISPLACEMENT_IN_WIDTHS = 6
# Leave-one-out error is near zero for Gaussians that overlap others of the same color, so pruning by it alone would
# remove them all. Importance = removal error + this weight * color sensitivity.
COLOR_SENSITIVITY_WEIGHT = 0.002
# The total distortion is roughly lambda * (the first value + the second * SH coefficients) for each Gaussian.
DISTORTION_PER_GAUSSIAN_IN_LAMBDAS = 16
DISTORTION_PER_SH_COEFFICIENT_IN_LAMBDAS = 2


@dataclass(frozen=True)
class BitCosts:
    """An approximate model of the bits that a format spends.

    Attributes:
        per_gaussian: The bits of one Gaussian at SH degree 0.
        per_used_sh_value: The bits of each SH value within a Gaussian's degree.
        per_stored_sh_value: The bits of each SH value within the file's degree, even if the value is zero.
    """

    per_gaussian: float
    per_used_sh_value: float
    per_stored_sh_value: float


@dataclass(frozen=True)
class BitAllocation:
    """The N Gaussians that are retained at one lambda, and the precision that each needs.

    Attributes:
        splats: The retained Gaussians, not yet quantized.
        sensitivity: Their sensitivities.
        sh_degrees: The SH degree of each. Shape (N,).
        step_sizes: The quantization step of each sensitivity term, in its unit. Shape (SENSITIVITY_TERM_COUNT, N).
        sh_pivots: The typical importance of each SH coefficient (see `sh_reduction`). Shape (K,).
        rd_lambda: The mean squared error that one bit must save.
    """

    splats: ActivatedSplats
    sensitivity: Sensitivity
    sh_degrees: Longs
    step_sizes: Floats
    sh_pivots: Doubles
    rd_lambda: float


def compute_importance(sensitivity: Sensitivity) -> Floats:
    """Return the mean squared error that removing each Gaussian is assumed to add. Shape (N,)."""
    return sensitivity.errors[REMOVAL_TERM] + np.float32(COLOR_SENSITIVITY_WEIGHT) * sensitivity.errors[COLOR_TERM]


class BitAllocator:
    """Allocates bits to a fixed set of Gaussians, for any lambda and without rendering.

    Attributes:
        importance: The result of `compute_importance`.
    """

    def __init__(self, splats: ActivatedSplats, sensitivity: Sensitivity, bit_costs: BitCosts) -> None:
        self._splats = splats
        self._sensitivity = sensitivity
        self._bit_costs = bit_costs
        self._band_errors, self._sh_pivots = compute_band_errors(splats.means, splats.sh, sensitivity)
        self._band_errors *= sensitivity.errors[COLOR_TERM, :, None] / np.float32(4 * math.pi)
        self._values_per_band = 3 * (2 * np.arange(splats.sh_degree + 1) + 1)
        self.importance = compute_importance(sensitivity)

    def estimate_initial_lambda(self, target_mse: float) -> float:
        """Return a rough estimate of the lambda that results in `target_mse`."""
        coefficient_count = self._splats.sh.shape[1]
        lambdas_per_gaussian = (
            DISTORTION_PER_GAUSSIAN_IN_LAMBDAS + DISTORTION_PER_SH_COEFFICIENT_IN_LAMBDAS * coefficient_count
        )
        return target_mse / len(self.importance) / lambdas_per_gaussian

    def select_retained_indices(self, rd_lambda: float, file_sh_degree: int) -> Longs:
        """Return the indices of the Gaussians whose importance pays for their bits. There is always at least one."""
        stored_value_count = self._values_per_band[1 : file_sh_degree + 1].sum()
        bits_per_gaussian = self._bit_costs.per_gaussian + self._bit_costs.per_stored_sh_value * stored_value_count
        indices = np.flatnonzero(self.importance >= bits_per_gaussian * rd_lambda)
        return indices if len(indices) else np.array([self.importance.argmax()])

    def select_file_sh_degree(self, rd_lambda: float, max_sh_degree: int) -> int:
        """Return the SH degree of the file: the one whose benefit most exceeds the cost of storing it for every row."""
        indices = self.select_retained_indices(rd_lambda, file_sh_degree=0)
        # In a file of a given degree, each Gaussian takes its best degree up to that one.
        best_gains = np.maximum.accumulate(self._compute_degree_gains(rd_lambda, indices, max_sh_degree), axis=1)
        storage_bits = self._bit_costs.per_stored_sh_value * self._values_per_band[: max_sh_degree + 1].cumsum()
        return int((best_gains.mean(axis=0) - storage_bits).argmax())

    def allocate_bits(self, rd_lambda: float, file_sh_degree: int) -> BitAllocation:
        """Prune the Gaussians, and choose the SH degree and the step sizes of each one that remains."""
        indices = self.select_retained_indices(rd_lambda, file_sh_degree)
        splats = self._splats[indices]
        sensitivity = self._sensitivity[indices]
        return BitAllocation(
            splats=splats,
            sensitivity=sensitivity,
            sh_degrees=self._compute_degree_gains(rd_lambda, indices, file_sh_degree).argmax(axis=1),
            step_sizes=_compute_step_sizes(splats, sensitivity, rd_lambda),
            sh_pivots=self._sh_pivots,
            rd_lambda=rd_lambda,
        )

    def _compute_degree_gains(self, rd_lambda: float, indices: Longs, max_sh_degree: int) -> Doubles:
        """Return the net gain in bits of each SH degree: saved distortion / lambda - bits. Shape (N, degrees)."""
        band_gains = self._band_errors[indices] / rd_lambda - self._bit_costs.per_used_sh_value * self._values_per_band
        return band_gains.cumsum(axis=1)[:, : max_sh_degree + 1]


def _compute_step_sizes(splats: ActivatedSplats, sensitivity: Sensitivity, rd_lambda: float) -> Floats:
    """Return the optimal steps, softly limited. A precision is 1 / step², and each limit adds one more precision."""
    precisions = (
        sensitivity.errors / (STEP_SQUARED_PER_LAMBDA * rd_lambda * STEP_SIZE_MULTIPLIERS**2) + MAX_STEP_SIZES**-2
    )
    intermediate_scales, _, major_scales = splats.scales.T
    widths = intermediate_scales + sensitivity.filter_radius_world
    precisions[POSITION_TERM] += (MAX_DISPLACEMENT_IN_WIDTHS * widths) ** -2

    # A change of scale or rotation displaces the edge of a Gaussian in proportion to the length of the axis involved.
    displacement_precision = np.median(precisions[POSITION_TERM]) / MAX_DISPLACEMENT_IN_MEDIAN_STEPS**2
    precisions[POSITION_TERM] += displacement_precision
    precisions[[INTERMEDIATE_SCALE_TERM, MINOR_SCALE_TERM, TWIST_TERM]] += (
        displacement_precision * intermediate_scales**2
    )
    precisions[[MAJOR_SCALE_TERM, SWING_TERM]] += displacement_precision * major_scales**2
    return precisions.clip(1e-36, 1e36) ** -0.5
