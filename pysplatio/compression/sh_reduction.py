"""Truncates and rounds SH coefficients so that the color changes as little as possible where it is visible.

A Gaussian is visible from only some directions, and over those the SH basis is not orthogonal. Its Gram matrix G, of
shape (K, K) for K coefficients, is the mean outer product of the basis over the views, weighted by the Gaussian's color
sensitivity in each. Changing one channel's coefficients by d costs dᵀ G d, so an error in one coefficient can be partly
canceled by adjusting the others.

With the Cholesky factorization G = L Lᵀ, dropping the last coefficients of x and refitting the rest costs exactly the
last terms of |Lᵀ x|² (as in POTR, Ramlot et al. 2026). The diagonal entries of L are called pivots: each is the
importance of a coefficient once the earlier ones have compensated for its error.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pysplatio.compression.sensitivity import MINIFLOAT_DECODE_TABLE, Sensitivity
from pysplatio.geometry.linear_solve import back_substitute_row, compute_cholesky_factor, forward_substitute_product
from pysplatio.geometry.spherical_harmonics import resize_sh_coefficients, write_sh_basis
from pysplatio.kernels import kernel
from pysplatio.kernels.dtypes import Bytes, Doubles, Floats, Longs, float32
from pysplatio.kernels.simd import LANE_COUNT, load, offset_pointer, store
from pysplatio.renderer.splats.cpu.sensitivity import COLOR_TERM
from pysplatio.runtime.threads import parallel_map, split_into_slices
from pysplatio.scene.activation import ActivatedSplats

# The weight of the identity in a Gram matrix. It stands for the directions that no view happened to sample.
UNOBSERVED_DIRECTION_WEIGHT = 0.08
# Added to a magnitude before it is rounded down. A value below 0.5 favors smaller codes, which cost fewer bits.
SH_ROUNDING_OFFSET = 0.42
# Two SIMD vectors hold the 25 coefficients of the highest SH degree.
SCRATCH_ROW_STRIDE = 2 * LANE_COUNT
ROWS_PER_JOB = 2048


class ViewObservations(NamedTuple):
    """How visible N Gaussians are from `view_count` (V) cameras.

    Attributes:
        camera_positions: V * 3 coordinates.
        minifloats: N * V color sensitivities.
        decode_table: The 256 values of the minifloats.
    """

    view_count: int
    camera_positions: Floats
    minifloats: Bytes
    decode_table: Floats


class ShRows(NamedTuple):
    """The colors of `splat_count` (N) Gaussians with `coefficient_count` (K) coefficients.

    Attributes:
        gram_matrices: N * K * K values.
        sh: N * K * 3 values.
    """

    splat_count: int
    coefficient_count: int
    gram_matrices: Floats
    sh: Floats


class ShConstraints(NamedTuple):
    """The constraints on the coefficients of N Gaussians. See `project_sh_to_degrees`.

    Attributes:
        degrees: N values.
        step_sizes: N * K values.
        max_magnitudes: K values.
        ridge_weights: N values.
    """

    degrees: Longs
    step_sizes: Floats
    max_magnitudes: Floats
    ridge_weights: Floats


def accumulate_outer_product(scratch: Floats, coefficient_count: int, weight: float) -> None:
    """Add `weight` times the outer product of the first row of `scratch` with itself to the rows after it."""
    for row in range(coefficient_count):
        for column in range(0, coefficient_count, LANE_COUNT):
            offset = SCRATCH_ROW_STRIDE * (row + 1) + column
            store(scratch, offset, load(scratch, offset) + (weight * scratch[row]) * load(scratch, column))


@kernel
def accumulate_gram_matrices(
    means: Floats,
    splat_count: int,
    observations: ViewObservations,
    degree: int,
    unobserved_weight: float,
    scratch: Floats,
    gram_matrices: Floats,
) -> None:
    """Write each Gaussian's Gram matrix, scaled so that the mean of its diagonal is 1.

    `means` has `splat_count` * 3 values and `gram_matrices` has `splat_count` * K * K, where K = (`degree` + 1)².
    `scratch` has (K + 1) * SCRATCH_ROW_STRIDE zeros: one row for the basis, and K for the accumulated matrix.
    """
    coefficient_count = (degree + 1) * (degree + 1)
    for splat in range(splat_count):
        total_weight = float32(1e-30)
        for view in range(observations.view_count):
            minifloat = observations.minifloats[splat * observations.view_count + view]
            if minifloat:
                x = means[3 * splat] - observations.camera_positions[3 * view]
                y = means[3 * splat + 1] - observations.camera_positions[3 * view + 1]
                z = means[3 * splat + 2] - observations.camera_positions[3 * view + 2]
                inverse_distance = 1 / math.sqrt(x * x + y * y + z * z)
                weight = observations.decode_table[minifloat]
                write_sh_basis(degree, x * inverse_distance, y * inverse_distance, z * inverse_distance, scratch, 0)
                total_weight += weight
                accumulate_outer_product(scratch, coefficient_count, weight)

        scale = (1 - unobserved_weight) * 4 * math.pi / total_weight
        for row in range(coefficient_count):
            matrix_offset = (splat * coefficient_count + row) * coefficient_count
            scratch_offset = SCRATCH_ROW_STRIDE * (row + 1)
            for column in range(coefficient_count):
                gram_matrices[matrix_offset + column] = scratch[scratch_offset + column] * scale
            # A Gaussian that no view shows gets the identity.
            gram_matrices[matrix_offset + row] += unobserved_weight if total_weight > 1e-29 else 1
            store(scratch, scratch_offset, 0.0)
            store(scratch, scratch_offset + LANE_COUNT, 0.0)


def compute_gram_matrices(means: Floats, sensitivity: Sensitivity, degree: int) -> Floats:
    """Return the Gram matrices G, shape (N, K, K). The MSE of a change d is dᵀ G d * color sensitivity / (4π)."""
    coefficient_count = (degree + 1) ** 2
    gram_matrices = np.ones((len(means), coefficient_count, coefficient_count), np.float32)
    if degree:
        accumulate_gram_matrices(
            means=means,
            splat_count=len(means),
            observations=ViewObservations(
                view_count=len(sensitivity.camera_positions),
                camera_positions=sensitivity.camera_positions,
                minifloats=sensitivity.view_color_sensitivities,
                decode_table=MINIFLOAT_DECODE_TABLE,
            ),
            degree=degree,
            unobserved_weight=UNOBSERVED_DIRECTION_WEIGHT,
            scratch=np.zeros(SCRATCH_ROW_STRIDE * (coefficient_count + 1), np.float32),
            gram_matrices=gram_matrices,
        )
    return gram_matrices


def _create_sh_rows(means: Floats, sh: Floats, sensitivity: Sensitivity) -> ShRows:
    splat_count, coefficient_count, _ = sh.shape
    gram_matrices = compute_gram_matrices(means, sensitivity, degree=math.isqrt(coefficient_count) - 1)
    return ShRows(splat_count=splat_count, coefficient_count=coefficient_count, gram_matrices=gram_matrices, sh=sh)


@kernel
def compute_coefficient_energies(
    rows: ShRows, zero_ridge: Floats, factor: Floats, energies: Floats, pivots: Floats
) -> None:
    """Write each coefficient's term of |Lᵀ x|², summed over the channels, and its pivot.

    `zero_ridge` has K zeros, `factor` is scratch space of K * K values, and `energies` and `pivots` have N * K values.
    """
    size = rows.coefficient_count
    for splat in range(rows.splat_count):
        compute_cholesky_factor(rows.gram_matrices, splat * size * size, size, size, zero_ridge, factor)
        for i in range(size):
            pivots[splat * size + i] = factor[i * size + i]
            energy = float32(0)
            for channel in range(3):
                term = float32(0)
                for j in range(i, size):
                    term += factor[j * size + i] * rows.sh[(splat * size + j) * 3 + channel]
                energy += term * term
            energies[splat * size + i] = energy


def compute_band_errors(means: Floats, sh: Floats, sensitivity: Sensitivity) -> tuple[Floats, Doubles]:
    """Compute what each SH band contributes to the visible color.

    Returns:
        The cost dᵀ G d of dropping each band once the higher ones are gone, shape (N, degree + 1); and the typical
        pivot of each coefficient, shape (K,), as the geometric mean over the more visible half of the Gaussians.
    """
    splat_count, coefficient_count, _ = sh.shape
    energies, pivots = np.empty((2, splat_count, coefficient_count), np.float32)

    def compute_slice_energies(rows: slice) -> None:
        compute_coefficient_energies(
            rows=_create_sh_rows(means[rows], sh[rows], sensitivity[rows]),
            zero_ridge=np.zeros(coefficient_count, np.float32),
            factor=np.zeros(coefficient_count**2, np.float32),
            energies=energies[rows],
            pivots=pivots[rows],
        )

    parallel_map(compute_slice_energies, split_into_slices(splat_count, ROWS_PER_JOB))
    band_starts = np.arange(math.isqrt(coefficient_count)) ** 2
    band_errors = np.add.reduceat(energies, band_starts, axis=1)
    color_sensitivities = sensitivity.errors[COLOR_TERM]
    is_visible = color_sensitivities >= np.median(color_sensitivities)
    return band_errors, np.exp(np.log(pivots[is_visible]).mean(axis=0, dtype=float))


@kernel
def project_sh_rows(rows: ShRows, constraints: ShConstraints, scratch: Floats, factor: Floats) -> None:
    """Replace `rows.sh` by its best fit under the constraints. `scratch` has 4 * K values and `factor` has K * K."""
    size = rows.coefficient_count
    ridge = offset_pointer(scratch, 0)
    original = offset_pointer(scratch, size)
    whitened = offset_pointer(scratch, 2 * size)
    solution = offset_pointer(scratch, 3 * size)
    for splat in range(rows.splat_count):
        matrix_offset = splat * size * size
        retained_count = (constraints.degrees[splat] + 1) * (constraints.degrees[splat] + 1)
        ridge[0] = 0
        for i in range(1, size):
            ridge[i] = constraints.ridge_weights[splat]
        compute_cholesky_factor(rows.gram_matrices, matrix_offset, size, retained_count, ridge, factor)
        for channel in range(3):
            for i in range(size):
                original[i] = rows.sh[(splat * size + i) * 3 + channel]
                rows.sh[(splat * size + i) * 3 + channel] = 0
            forward_substitute_product(
                rows.gram_matrices, matrix_offset, size, retained_count, factor, original, whitened
            )
            # Back substitution sees the rounded later coefficients, so each coefficient compensates for their errors.
            for i in range(retained_count - 1, -1, -1):
                value = back_substitute_row(factor, retained_count, whitened, solution, i)
                step = constraints.step_sizes[splat * size + i]
                if step > 0:
                    value = math.copysign(math.floor(abs(value) / step + SH_ROUNDING_OFFSET) * step, value)
                solution[i] = min(max(value, -constraints.max_magnitudes[i]), constraints.max_magnitudes[i])
                rows.sh[(splat * size + i) * 3 + channel] = solution[i]


def project_sh_to_degrees(
    means: Floats,
    sh: Floats,
    sensitivity: Sensitivity,
    degrees: Longs,
    *,
    step_sizes: Floats | float = 0,
    max_dc_magnitude: float = math.inf,
    max_rest_magnitude: float = math.inf,
    ridge_weights: Floats | float = 0,
) -> Floats:
    """Truncate each Gaussian's SH to its degree, and refit the remaining coefficients to compensate.

    Args:
        means: The positions relative to the scene's origin. Shape (N, 3).
        sh: The coefficients. Shape (N, K, 3).
        sensitivity: The sensitivities of the same Gaussians.
        degrees: The degree that each Gaussian retains. Shape (N,).
        step_sizes: The step to which each coefficient is rounded, or 0 for no rounding. Broadcast to (N, K).
        max_dc_magnitude: The maximum absolute value of the first coefficient.
        max_rest_magnitude: The maximum absolute value of the other coefficients.
        ridge_weights: The weight of an L2 penalty on all but the first coefficient. Broadcast to (N,).

    Returns:
        The new coefficients, which are zero above each Gaussian's degree. Shape (N, K, 3).
    """
    projected_sh = sh.copy()
    splat_count, coefficient_count, _ = sh.shape
    all_step_sizes = np.broadcast_to(step_sizes, (splat_count, coefficient_count))
    all_ridge_weights = np.broadcast_to(ridge_weights, splat_count)
    max_magnitudes = np.full(coefficient_count, max_rest_magnitude, np.float32)
    max_magnitudes[0] = max_dc_magnitude

    def project_slice(rows: slice) -> None:
        project_sh_rows(
            rows=_create_sh_rows(means[rows], projected_sh[rows], sensitivity[rows]),
            constraints=ShConstraints(
                degrees=degrees[rows],
                step_sizes=np.ascontiguousarray(all_step_sizes[rows], np.float32),
                max_magnitudes=max_magnitudes,
                ridge_weights=np.ascontiguousarray(all_ridge_weights[rows], np.float32),
            ),
            scratch=np.zeros(4 * coefficient_count, np.float32),
            factor=np.zeros(coefficient_count**2, np.float32),
        )

    parallel_map(project_slice, split_into_slices(splat_count, ROWS_PER_JOB))
    return projected_sh


def reduce_sh_degree(splats: ActivatedSplats, sensitivity: Sensitivity, degree: int) -> ActivatedSplats:
    """Return the Gaussians without the SH bands above `degree`, with the lower bands refitted to compensate."""
    if degree >= splats.sh_degree:
        return splats
    sh = project_sh_to_degrees(splats.means, splats.sh, sensitivity, np.full(len(splats), degree))
    return replace(splats, sh=resize_sh_coefficients(sh, degree))
