"""Greedy farthest-point seeding for weighted k-means."""

from typing import NamedTuple

import numpy as np

from pysplatio.kernels import kernel
from pysplatio.kernels.dtypes import Doubles, Floats, Ints, float32
from pysplatio.kernels.simd import LANE_COUNT, load, minimum, store, where

# The kernel's scratch buffer holds each point's squared distance to its nearest seed, and then these SIMD vectors.
# The offsets are relative to the end of the distances.
LANE_INDICES_OFFSET = 0
ERROR_SUMS_OFFSET = LANE_COUNT
MAX_ERRORS_OFFSET = 2 * LANE_COUNT
MAX_ERROR_INDICES_OFFSET = 3 * LANE_COUNT
SCRATCH_VECTOR_COUNT = 4


class Seeds(NamedTuple):
    """The seeds for a set of points, in the order of their selection.

    Attributes:
        indices: The index of each seed among the points. Shape (K,).
        remaining_errors: The weighted sum of squared distances to the nearest seed, after each seed. Shape (K,).
    """

    indices: Ints
    remaining_errors: Doubles


class PaddedPoints(NamedTuple):
    """Weighted points in SoA layout, padded with zero-weight points to a multiple of `LANE_COUNT`.

    Attributes:
        coordinates: Shape (dimension_count, padded_count).
        weights: Shape (padded_count,).
        padded_count: The point count, including the padding.
        dimension_count: The number of coordinates per point.
    """

    coordinates: Floats
    weights: Floats
    padded_count: int
    dimension_count: int


@kernel
def select_seeds_kernel(
    points: PaddedPoints, max_seed_count: int, scratch: Floats, seed_indices: Ints, remaining_errors: Floats
) -> None:
    """Repeatedly select the point with the largest weighted error as the next seed, until no error remains.

    Args:
        points: The candidates.
        max_seed_count: The maximum number of seeds.
        scratch: `padded_count` infinities, the lane indices, and three more vectors of `LANE_COUNT` values.
        seed_indices: Receives the seeds. The caller sets the first. Size `max_seed_count`.
        remaining_errors: Zeros, which receive the total error after each seed. Size `max_seed_count`.
    """
    coordinates = points.coordinates
    point_count = points.padded_count
    seed = seed_indices[0]
    for iteration in range(max_seed_count):
        seed_indices[iteration] = seed
        lane_indices = load(scratch, point_count + LANE_INDICES_OFFSET)
        zeros = lane_indices * 0.0
        error_sums = zeros
        max_errors = zeros
        max_error_indices = zeros
        for start in range(0, point_count, LANE_COUNT):
            squared_distances = zeros
            for dimension in range(points.dimension_count):
                offset = dimension * point_count
                difference = load(coordinates, offset + start) - coordinates[offset + seed]
                squared_distances += difference * difference
            squared_distances = minimum(squared_distances, load(scratch, start))
            store(scratch, start, squared_distances)
            errors = squared_distances * load(points.weights, start)
            error_sums += errors
            max_error_indices = where(errors > max_errors, lane_indices + start, max_error_indices)
            max_errors = where(errors > max_errors, errors, max_errors)

        # Reduce over the lanes, through memory.
        store(scratch, point_count + ERROR_SUMS_OFFSET, error_sums)
        store(scratch, point_count + MAX_ERRORS_OFFSET, max_errors)
        store(scratch, point_count + MAX_ERROR_INDICES_OFFSET, max_error_indices)
        max_error = float32(0)
        for lane_offset in range(point_count, point_count + LANE_COUNT):
            remaining_errors[iteration] += scratch[lane_offset + ERROR_SUMS_OFFSET]
            if scratch[lane_offset + MAX_ERRORS_OFFSET] > max_error:
                max_error = scratch[lane_offset + MAX_ERRORS_OFFSET]
                seed = int(scratch[lane_offset + MAX_ERROR_INDICES_OFFSET])
        if max_error == 0:
            return


def select_seeds(points: Floats, weights: Floats, max_seed_count: int) -> Seeds:
    """Select up to `max_seed_count` of the (N, D) `points`, starting with the one that has the largest weight."""
    point_count, dimension_count = points.shape
    padding = -point_count % LANE_COUNT
    padded_count = point_count + padding
    coordinates = np.zeros((dimension_count, padded_count), np.float32)
    coordinates[:, :point_count] = points.T
    padded_points = PaddedPoints(
        coordinates=coordinates,
        weights=np.pad(weights, (0, padding)),
        padded_count=padded_count,
        dimension_count=dimension_count,
    )

    scratch_vectors = np.tile(np.arange(LANE_COUNT), SCRATCH_VECTOR_COUNT)
    scratch = np.concatenate([np.full(padded_count, np.inf), scratch_vectors]).astype(np.float32)
    seed_indices = np.full(max_seed_count, weights.argmax(), np.int32)
    remaining_errors = np.zeros(max_seed_count, np.float32)
    select_seeds_kernel(padded_points, max_seed_count, scratch, seed_indices, remaining_errors)

    # The seed that reduced the error to zero is the last one.
    seed_count = min(np.count_nonzero(remaining_errors) + 1, max_seed_count)
    return Seeds(seed_indices[:seed_count], remaining_errors[:seed_count].astype(np.float64))
