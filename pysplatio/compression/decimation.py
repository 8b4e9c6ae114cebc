"""Reduces the number of Gaussians by dropping the least important ones or merging them into a similar neighbor."""

import math
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from pysplatio.geometry.rotations import compute_covariances, matrices_to_quaternions
from pysplatio.kernels.dtypes import Doubles, Floats, Longs
from pysplatio.runtime.threads import get_thread_count, parallel_map, split_into_slices
from pysplatio.scene.activation import ActivatedSplats

MERGE_CANDIDATE_COUNT = 5
ROWS_PER_JOB = 2**12
# The fractions of a merge's error, from differences in shape and in color, that remain after refitting.
SHAPE_ERROR_WEIGHT = 0.1
COLOR_ERROR_WEIGHT = 0.06
# The shape error has a pole at this dissimilarity, just above the maximum of 1, so disjoint Gaussians do not merge.
DISSIMILARITY_POLE = 1.02
# Shapes are compared after smoothing with this multiple of the screen-space filter's radius.
FILTER_RADIUS_MULTIPLIER = 3


class Decimator:
    """Ranks N Gaussians by the error of eliminating each, by dropping it or by merging it, whichever is less.

    Args:
        splats: The Gaussians.
        removal_errors: The mean squared error of dropping each. Shape (N,).
        color_sensitivities: The mean squared error of changing one color channel of each by 1. Shape (N,).
        filter_radius_world: The radius of the screen-space filter in scene units.

    Attributes:
        sorted_errors: The predicted error of each elimination, in ascending order. Shape (N,).
    """

    def __init__(
        self, splats: ActivatedSplats, removal_errors: Floats, color_sensitivities: Floats, filter_radius_world: float
    ) -> None:
        self._splats = splats
        self._color_sensitivities = color_sensitivities
        self._partner_indices, merge_errors = _find_merge_partners(
            splats, removal_errors, color_sensitivities, FILTER_RADIUS_MULTIPLIER * filter_radius_world
        )
        # The less important Gaussian of a pair is merged into the more important one.
        is_less_important = removal_errors <= removal_errors[self._partner_indices]
        self._should_merge = (merge_errors < removal_errors) & is_less_important
        errors = np.where(self._should_merge, merge_errors, removal_errors)
        self._elimination_order = np.argsort(errors, kind="stable")
        self.sorted_errors = errors[self._elimination_order]

    def decimate_to_count(self, count: int) -> ActivatedSplats:
        """Return `count` Gaussians, at most N, in their original order."""
        eliminated_indices = self._elimination_order[: len(self._splats) - count]
        is_retained = np.ones(len(self._splats), bool)
        is_retained[eliminated_indices] = False
        retained_indices = np.flatnonzero(is_retained)
        result = self._splats[retained_indices]

        # A Gaussian whose partner is eliminated too is dropped instead of merged.
        has_partner = is_retained[self._partner_indices[eliminated_indices]]
        pending_indices = eliminated_indices[self._should_merge[eliminated_indices] & has_partner]
        weights = self._color_sensitivities.astype(np.float64) + 1e-300
        # Several Gaussians can have the same partner, so each pass merges one into each partner.
        while len(pending_indices):
            partner_indices, first_occurrences = np.unique(self._partner_indices[pending_indices], return_index=True)
            merging_indices = pending_indices[first_occurrences]
            weights[partner_indices] += weights[merging_indices]
            merging_fractions = weights[merging_indices] / weights[partner_indices]
            result_rows = np.searchsorted(retained_indices, partner_indices)
            merged = _merge_gaussian_pairs(result[result_rows], self._splats[merging_indices], merging_fractions)
            result.means[result_rows] = merged.means
            result.scales[result_rows] = merged.scales
            result.quats[result_rows] = merged.quats
            result.opacities[result_rows] = merged.opacities
            result.sh[result_rows] = merged.sh
            pending_indices = np.delete(pending_indices, first_occurrences)
        return result


def _find_merge_partners(
    splats: ActivatedSplats, removal_errors: Floats, color_sensitivities: Floats, smoothing_radius: float
) -> tuple[Longs, Doubles]:
    """Return the index of the neighbor that each Gaussian merges with best, and the error of that merge."""
    splat_count = len(splats)
    # The nearest neighbor is skipped, because it is usually the Gaussian itself.
    neighbor_ranks = range(min(2, splat_count), min(MERGE_CANDIDATE_COUNT + 1, splat_count) + 1)
    tree = KDTree(splats.means, balanced_tree=False)
    neighbor_indices = tree.query(splats.means, neighbor_ranks, workers=get_thread_count())[1]
    # Lengths are in units of the smoothing radius from here on.
    covariances = (_compute_covariances_float64(splats) / smoothing_radius**2 + np.eye(3))[:, *np.triu_indices(3)]
    sh = splats.sh.reshape(splat_count, -1)
    partner_indices = np.empty(splat_count, np.int64)
    merge_errors = np.empty(splat_count)

    def find_slice_partners(rows: slice) -> None:
        neighbors = neighbor_indices[rows]

        def combine_sensitivities(values: Floats) -> Floats:
            # Moving two values to their weighted mean costs ab / (a + b) times the square of their difference.
            return values[rows, None] * (values[neighbors] / (values[rows, None] + values[neighbors] + 1e-37))

        offsets = (splats.means[neighbors] - splats.means[rows, None]).astype(np.float64) / smoothing_radius
        dissimilarities = 1 - _compute_cosine_similarities(covariances[rows, None], covariances[neighbors], offsets)
        shape_weights = SHAPE_ERROR_WEIGHT * combine_sensitivities(removal_errors)
        shape_errors = shape_weights * 2 * dissimilarities**2 / (DISSIMILARITY_POLE - dissimilarities)

        sh_differences = sh[neighbors] - sh[rows, None]
        squared_color_differences = np.einsum("ijk,ijk->ij", sh_differences, sh_differences) / (4 * math.pi)
        color_errors = COLOR_ERROR_WEIGHT * combine_sensitivities(color_sensitivities) * squared_color_differences

        errors = shape_errors + color_errors
        # Among coincident Gaussians, the skipped neighbor may have been another one.
        errors[neighbors == np.arange(splat_count)[rows, None]] = np.inf
        best_columns = errors.argmin(axis=1)[:, None]
        partner_indices[rows] = np.take_along_axis(neighbors, best_columns, axis=1)[:, 0]
        merge_errors[rows] = np.take_along_axis(errors, best_columns, axis=1)[:, 0]

    parallel_map(find_slice_partners, split_into_slices(splat_count, ROWS_PER_JOB))
    return partner_indices, merge_errors


class _SymmetricMatrices(NamedTuple):
    """The upper triangles of symmetric 3 x 3 matrices."""

    xx: Doubles
    xy: Doubles
    xz: Doubles
    yy: Doubles
    yz: Doubles
    zz: Doubles


def _compute_adjugates_and_determinants(upper_triangles: Doubles) -> tuple[_SymmetricMatrices, Doubles]:
    xx, xy, xz, yy, yz, zz = np.moveaxis(upper_triangles, -1, 0)
    adjugates = _SymmetricMatrices(
        xx=yy * zz - yz * yz,
        xy=xz * yz - xy * zz,
        xz=xy * yz - xz * yy,
        yy=xx * zz - xz * xz,
        yz=xy * xz - xx * yz,
        zz=xx * yy - xy * xy,
    )
    return adjugates, np.maximum(xx * adjugates.xx + xy * adjugates.xy + xz * adjugates.xz, 1e-300)


def _compute_cosine_similarities(first: Doubles, second: Doubles, offsets: Doubles) -> Doubles:
    """Return the normalized inner product, in [0, 1], of pairs of Gaussians as functions of position.

    `first` and `second` are the upper triangles of their covariances, shape (..., 6). `offsets` are the differences of
    their means, shape (..., 3).
    """
    adjugates, sum_determinants = _compute_adjugates_and_determinants(first + second)
    x, y, z = np.moveaxis(offsets, -1, 0)
    diagonal_terms = adjugates.xx * x * x + adjugates.yy * y * y + adjugates.zz * z * z
    cross_terms = adjugates.xy * x * y + adjugates.xz * x * z + adjugates.yz * y * z
    squared_mahalanobis_distances = (diagonal_terms + 2 * cross_terms) / sum_determinants
    _, first_determinants = _compute_adjugates_and_determinants(first)
    _, second_determinants = _compute_adjugates_and_determinants(second)
    volume_products = np.sqrt(first_determinants) * np.sqrt(second_determinants)
    concentric_similarities = np.sqrt(8 * volume_products / sum_determinants)
    return np.minimum(concentric_similarities * np.exp(-0.5 * squared_mahalanobis_distances.clip(0)), 1)


def _merge_gaussian_pairs(
    first: ActivatedSplats, second: ActivatedSplats, second_fractions: Doubles
) -> ActivatedSplats:
    """Merge each pair by matching the mean and covariance of the mixture in which `second` has `second_fractions`."""
    offsets = (second.means - first.means).astype(np.float64)
    fractions = second_fractions[:, None, None]
    covariances = (
        (1 - fractions) * _compute_covariances_float64(first)
        + fractions * _compute_covariances_float64(second)
        + fractions * (1 - fractions) * offsets[:, :, None] * offsets[:, None, :]
    )
    variances, axes = np.linalg.eigh(covariances)
    # Turn reflections into rotations.
    axes[:, :, 0] *= np.linalg.det(axes)[:, None]
    scales = np.sqrt(variances.clip(1e-26))

    # Opacity times area is preserved, up to the opacity of one Gaussian in front of the other.
    opaque_areas = first.opacities * first.areas + second.opacities * second.areas
    stacked_opacities = 1 - (1 - first.opacities) * (1 - second.opacities)
    opacities = np.minimum(opaque_areas / (scales[:, 1] * scales[:, 2]), stacked_opacities)
    return ActivatedSplats(
        means=(first.means + second_fractions[:, None] * offsets).astype(np.float32),
        scales=scales.astype(np.float32),
        quats=matrices_to_quaternions(axes).astype(np.float32),
        opacities=opacities.astype(np.float32),
        sh=(first.sh + fractions * (second.sh - first.sh)).astype(np.float32),
    )


def _compute_covariances_float64(splats: ActivatedSplats) -> Doubles:
    return compute_covariances(splats.quats, splats.scales.astype(np.float64))
