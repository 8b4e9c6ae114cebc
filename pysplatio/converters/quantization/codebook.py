"""A Lloyd-Max scalar quantizer: a codebook of 256 levels that minimizes the weighted squared error."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pysplatio.kernels.dtypes import Bytes, Doubles, Floats
from pysplatio.runtime.threads import parallel_map, split_into_slices

# One level for each value of a byte.
CODEBOOK_SIZE = 256
# The codebook is fitted to a strided sample of about this many values at most.
MAX_SAMPLE_COUNT = 2**17
# Added to every weight, as a fraction of the mean weight, so that no value is ignored.
RELATIVE_WEIGHT_FLOOR = 1e-3
# Keeps the weights positive when all of them are zero.
ABSOLUTE_WEIGHT_FLOOR = 1e-30
# The weight density is estimated over this many segments of equal sample count.
DENSITY_SEGMENT_COUNT = 1024
LLOYD_MAX_ITERATION_COUNT = 8
VALUES_PER_JOB = 2**16


def fit_codebook(values: Floats, weights: NDArray[Any]) -> Floats:
    """Fit a codebook to `values`. If there are at most 256 distinct values, all are represented exactly.

    Args:
        values: The values to quantize, of any shape.
        weights: The non-negative weight of each value's squared error. Same size as `values`.

    Returns:
        The levels in ascending order, padded with the last level. Shape (256,).
    """
    values = values.ravel()
    weights = weights.ravel()
    if not len(values):
        return np.zeros(CODEBOOK_SIZE, np.float32)

    stride = len(values) // MAX_SAMPLE_COUNT + 1
    if stride % 3 == 0:
        # The values are often XYZ or RGB triples, of which this stride would sample only one component.
        stride += 1
    indices = np.append(np.arange(0, len(values), stride), [values.argmin(), values.argmax()])
    indices = indices[np.argsort(values[indices])]
    sample = values[indices].astype(np.float64)
    weight_floor = RELATIVE_WEIGHT_FLOOR * weights[indices].mean(dtype=np.float64)
    sample_weights = weights[indices] + weight_floor + ABSOLUTE_WEIGHT_FLOOR

    levels = sample[np.append(True, np.diff(sample) > 0)]
    if len(levels) <= CODEBOOK_SIZE and stride > 1:
        # The sample may have missed rare values.
        levels = np.unique(values)
    if len(levels) > CODEBOOK_SIZE:
        levels = _optimize_levels(sample, sample_weights)
    return np.pad(levels, (0, CODEBOOK_SIZE - len(levels)), mode="edge").astype(np.float32)


def _optimize_levels(sample: Doubles, weights: Doubles) -> Doubles:
    """Return 256 levels for an ascending `sample`. The first and last levels stay at the sample's extremes."""
    cumulative_weights = np.append(0, np.cumsum(weights))
    cumulative_moments = np.append(0, np.cumsum(weights * sample))

    # The optimal density of levels is the cube root of the weight density (Panter and Dite 1951).
    edges = np.linspace(0, len(sample) - 1, DENSITY_SEGMENT_COUNT + 1).astype(int)
    segment_levels = np.cbrt(np.diff(cumulative_weights[edges]) * np.diff(sample[edges]) ** 2)
    cumulative_levels = np.append(0, np.cumsum(segment_levels))
    levels: Doubles = np.interp(np.linspace(0, cumulative_levels[-1], CODEBOOK_SIZE), cumulative_levels, sample[edges])

    for _ in range(LLOYD_MAX_ITERATION_COUNT):
        thresholds = (levels[1:] + levels[:-1]) / 2
        cell_bounds = np.concatenate([[0], np.searchsorted(sample, thresholds), [len(sample)]])
        cell_weights = np.diff(cumulative_weights[cell_bounds])
        cell_moments = np.diff(cumulative_moments[cell_bounds])
        centroids = np.divide(cell_moments, cell_weights, out=levels.copy(), where=cell_weights > 0)
        levels[1:-1] = centroids[1:-1]
        levels.sort()
    return levels


def find_nearest_codes(values: Floats, codebook: Floats) -> Bytes:
    """Return the index of the nearest level of an ascending `codebook` for each value, in the shape of `values`."""
    flat_values = values.ravel()
    # Halving before adding avoids float32 overflow.
    thresholds = codebook[1:] / 2 + codebook[:-1] / 2
    codes = np.empty(len(flat_values), np.uint8)

    def encode_block(block: slice) -> None:
        codes[block] = np.searchsorted(thresholds, flat_values[block])

    parallel_map(encode_block, split_into_slices(len(flat_values), VALUES_PER_JOB))
    return codes.reshape(values.shape)
