"""The linear predictor that the encoder and the decoder both run. Section 3 of spec/coded.md defines it.

Each Gaussian is a row of values. Each column has three linear models, whose inputs are the row's earlier columns and
its neighbors' rows. They predict the value, the log2 of its quantization step, and the log2 of its residual scale (the
magnitude of the prediction error), which selects the entropy coder's context.

All arithmetic is in fixed point, so that every decoder computes exactly the same predictions.
"""

from typing import Any, NamedTuple

import numpy as np

from pysplatio.kernels.dtypes import Ints, Longs, allocate_aligned
from pysplatio.kernels.simd import LANE_COUNT, bit_length, multiply_accumulate_int64
from pysplatio.store.coded.octree import POSITION_CONTEXT_COUNT

FRACTION_BITS = 12
FIXED_POINT_ONE = 1 << FRACTION_BITS
MAX_FIXED_POINT_VALUE = 1 << 22
MIN_LOG_STEP = -FRACTION_BITS * FIXED_POINT_ONE
MAX_LOG_STEP = 6 * FIXED_POINT_ONE

# The columns of a row, in coding order. The three STEP columns hold log2 step sizes, and serve only as model inputs.
COLUMN_OCTREE_LEVEL = 0
COLUMN_SHAPE_STEP = 1
COLUMN_COLOR_STEP = 2
COLUMN_MAJOR_SCALE = 3
COLUMN_INTERMEDIATE_SCALE = 4
COLUMN_EDGE_STEP = 5
COLUMN_MINOR_SCALE_RATIO = 6
COLUMN_OPACITY = 7
COLUMN_SH_DEGREE = 8
COLUMN_SWING_X = 9
COLUMN_SWING_Y = 10
COLUMN_TWIST = 11
# Three color channels follow for each SH coefficient.
FIRST_SH_COLUMN = 12
# The regressors are the leading columns, which are inputs to the models of later columns.
REGRESSOR_COLUMN_COUNT = COLUMN_SWING_X
# The conditioned columns are those whose models take the regressors: all up to and including the DC color.
CONDITIONED_COLUMN_COUNT = FIRST_SH_COLUMN + 3

# The indices of a column's weights. SCALE is the residual scale.
TERM_VALUE_BIAS = 0
TERM_VALUE_FROM_NEIGHBORS = 1
TERM_STEP_BIAS = 2
TERM_SCALE_BIAS = 3
TERM_SCALE_FROM_NEIGHBORS = 4
TERM_SCALE_FROM_CORRECTION = 5
TERM_SCALE_FROM_STEP = 6
TERM_STEP_FROM_COLOR_STEP = 7
# Each of these starts a run of one weight per regressor.
TERM_VALUE_FROM_REGRESSORS = 8
TERM_VALUE_FROM_NEIGHBOR_REGRESSORS = TERM_VALUE_FROM_REGRESSORS + REGRESSOR_COLUMN_COUNT
TERM_STEP_FROM_REGRESSORS = TERM_VALUE_FROM_NEIGHBOR_REGRESSORS + REGRESSOR_COLUMN_COUNT
TERM_SCALE_FROM_REGRESSORS = TERM_STEP_FROM_REGRESSORS + REGRESSOR_COLUMN_COUNT
TERM_COUNT = TERM_SCALE_FROM_REGRESSORS + REGRESSOR_COLUMN_COUNT

# Each conditioned column has a table of contexts, and the higher SH coefficients have one table per color channel.
# A table has one context for each half octave of the ratio of the residual scale to the step.
RESIDUAL_SCALE_CONTEXT_COUNT = 28
UNIT_RATIO_CONTEXT = 12
CONTEXT_COUNT = POSITION_CONTEXT_COUNT + (CONDITIONED_COLUMN_COUNT + 3) * RESIDUAL_SCALE_CONTEXT_COUNT
# The context tables of each attribute, in the order in which the file records the attributes' sizes.
TABLES_BY_ATTRIBUTE = {
    "positions": [COLUMN_OCTREE_LEVEL],
    "scales": [COLUMN_MAJOR_SCALE, COLUMN_INTERMEDIATE_SCALE, COLUMN_MINOR_SCALE_RATIO],
    "rotations": [COLUMN_SWING_X, COLUMN_SWING_Y, COLUMN_TWIST],
    "opacity": [COLUMN_OPACITY],
    "color": [FIRST_SH_COLUMN, FIRST_SH_COLUMN + 1, FIRST_SH_COLUMN + 2],
    "sh": [COLUMN_SH_DEGREE, CONDITIONED_COLUMN_COUNT, CONDITIONED_COLUMN_COUNT + 1, CONDITIONED_COLUMN_COUNT + 2],
    "steps": [COLUMN_SHAPE_STEP, COLUMN_COLOR_STEP, COLUMN_EDGE_STEP],
}

# The offsets of the three models in `PredictorState.accumulators`.
VALUE_ACCUMULATORS = 0
STEP_ACCUMULATORS = LANE_COUNT
SCALE_ACCUMULATORS = 2 * LANE_COUNT
ACCUMULATOR_COUNT = 3 * LANE_COUNT


class PredictorState(NamedTuple):
    """The predictor's weights and buffers for one chunk. All arrays are in fixed point.

    Attributes:
        weights: Indexed by column and TERM_* constant. Shape (column_count, TERM_COUNT).
        values: The reconstructed values. Shape (rows, column_count).
        log_residual_scales: The log2 magnitudes of the coded residuals. Shape (rows, column_count).
        neighbor_means: For the current row, the mean of its neighbors' `values`, followed by the mean of their
            `log_residual_scales`. Shape (2 * column_count,).
        column_count: The number of columns at the scene's SH degree.
        regressor_weights: `weights` transposed, with one SIMD lane per conditioned column. Shape
            (TERM_COUNT, LANE_COUNT).
        accumulators: For the current row, the regressors' contributions so far to the three models of each
            conditioned column. Shape (ACCUMULATOR_COUNT,).
    """

    weights: Ints
    values: Ints
    log_residual_scales: Ints
    neighbor_means: Ints
    column_count: int
    regressor_weights: Ints
    accumulators: Longs


class ChunkGeometry(NamedTuple):
    """What the predictor uses of a chunk's positions, which are coded before its values.

    Attributes:
        row_count: The number of Gaussians in the chunk.
        octree_levels: Shape (row_count,).
        neighbor_offsets: The result of `octree.find_causal_neighbors`. Shape (NEIGHBOR_COUNT, row_count).
    """

    row_count: int
    octree_levels: Longs
    neighbor_offsets: Longs


class Prediction(NamedTuple):
    """The outputs of one column's three models, in fixed point."""

    value: int
    log_step: int
    log_residual_scale: int


def create_predictor_state(weights: Ints, row_count: int) -> PredictorState:
    """Allocate the state for chunks of up to `row_count` rows. It can be reused from one chunk to the next."""
    column_count = len(weights)
    values, log_residual_scales = np.zeros((2, row_count, column_count), np.int32)

    # A column may depend only on the regressors that are coded before it.
    regressor_by_term = (np.arange(TERM_COUNT) - TERM_VALUE_FROM_REGRESSORS) % REGRESSOR_COLUMN_COUNT
    is_causal = regressor_by_term[:, None] < np.arange(CONDITIONED_COLUMN_COUNT)
    regressor_weights = allocate_aligned(TERM_COUNT * LANE_COUNT, np.int32).reshape(TERM_COUNT, LANE_COUNT)
    regressor_weights[:] = 0
    regressor_weights[:, :CONDITIONED_COLUMN_COUNT] = np.where(is_causal, weights[:CONDITIONED_COLUMN_COUNT].T, 0)

    return PredictorState(
        weights=weights,
        values=values,
        log_residual_scales=log_residual_scales,
        neighbor_means=np.zeros(2 * column_count, np.int32),
        column_count=column_count,
        regressor_weights=regressor_weights,
        accumulators=allocate_aligned(ACCUMULATOR_COUNT, np.int64),
    )


def get_column_count(sh_degree: Any) -> Any:
    """Return the number of columns of a row with `sh_degree`, which is an integer or an array."""
    return FIRST_SH_COLUMN + 3 * (sh_degree + 1) * (sh_degree + 1)


def get_sh_coefficient_count(column_count: int) -> int:
    """Return the number of SH coefficients per color channel in a row of `column_count` columns."""
    return (column_count - FIRST_SH_COLUMN) // 3


def fixed_point_exp2(exponent: int) -> int:
    """Approximate 2**exponent by linear interpolation between powers of two. Input and output are in fixed point."""
    mantissa = FIXED_POINT_ONE + (exponent & (FIXED_POINT_ONE - 1))
    integer_part = exponent >> FRACTION_BITS
    return (mantissa << (integer_part + FRACTION_BITS)) >> FRACTION_BITS


def fixed_point_log2(value: int) -> int:
    """Approximate the log2 of a positive integer, in fixed point, by linear interpolation between powers of two."""
    integer_part = bit_length(value) - 1
    mantissa = (value << FRACTION_BITS) >> integer_part
    return (integer_part - 1) * FIXED_POINT_ONE + mantissa


def _clamp_integer(value: int, lower: int, upper: int) -> int:
    return min(max(value, lower), upper)


def _accumulate_term(state: PredictorState, accumulator_offset: int, term: int, value: int) -> None:
    """For all conditioned columns at once, add `value` times the weight `term` to one model's accumulators."""
    multiply_accumulate_int64(state.accumulators, accumulator_offset, state.regressor_weights, term * LANE_COUNT, value)


def _accumulate_regressor(state: PredictorState, column: int, value: int) -> None:
    _accumulate_term(state, VALUE_ACCUMULATORS, TERM_VALUE_FROM_REGRESSORS + column, value)
    _accumulate_term(state, STEP_ACCUMULATORS, TERM_STEP_FROM_REGRESSORS + column, value)
    _accumulate_term(state, SCALE_ACCUMULATORS, TERM_SCALE_FROM_REGRESSORS + column, value)


def _average_neighbors(state: PredictorState, geometry: ChunkGeometry, row: int) -> None:
    """Fill `state.neighbor_means`. The values of the four neighbors have the weights 6, 4, 3 and 3, nearest first."""
    values = state.values
    scales = state.log_residual_scales
    column_count = state.column_count
    row_count, _, neighbor_offsets = geometry
    first = (row - neighbor_offsets[row]) * column_count
    second = (row - neighbor_offsets[row_count + row]) * column_count
    third = (row - neighbor_offsets[2 * row_count + row]) * column_count
    fourth = (row - neighbor_offsets[3 * row_count + row]) * column_count
    for i in range(column_count):
        weighted_sum = 6 * values[first + i] + 4 * values[second + i] + 3 * (values[third + i] + values[fourth + i])
        state.neighbor_means[i] = weighted_sum >> 4
    for i in range(column_count):
        scale_sum = scales[first + i] + scales[second + i] + scales[third + i] + scales[fourth + i]
        state.neighbor_means[column_count + i] = scale_sum >> 2


def begin_row(state: PredictorState, geometry: ChunkGeometry, row: int) -> int:
    """Prepare to predict `row`, and set its octree level column. Return the row's flat offset in `state.values`."""
    level = geometry.octree_levels[row] * FIXED_POINT_ONE
    row_offset = row * state.column_count
    # A missing neighbor refers to this row itself, so clearing the row first makes such a neighbor all zeros.
    for column in range(state.column_count):
        state.values[row_offset + column] = 0
        state.log_residual_scales[row_offset + column] = 0
    _average_neighbors(state, geometry, row)

    for index in range(ACCUMULATOR_COUNT):
        state.accumulators[index] = 0
    for column in range(REGRESSOR_COLUMN_COUNT):
        term = TERM_VALUE_FROM_NEIGHBOR_REGRESSORS + column
        _accumulate_term(state, VALUE_ACCUMULATORS, term, state.neighbor_means[column])
    state.values[row_offset + COLUMN_OCTREE_LEVEL] = level
    _accumulate_regressor(state, COLUMN_OCTREE_LEVEL, level)
    return row_offset


def predict_column(state: PredictorState, row_offset: int, column: int) -> Prediction:
    """Evaluate the models of `column`. The residual scale excludes the correction that `select_context` adds."""
    weights = state.weights
    first_term = column * TERM_COUNT
    value = weights[first_term + TERM_VALUE_FROM_NEIGHBORS] * state.neighbor_means[column]
    log_step = weights[first_term + TERM_STEP_FROM_COLOR_STEP] * state.values[row_offset + COLUMN_COLOR_STEP]
    log_scale = weights[first_term + TERM_SCALE_FROM_NEIGHBORS] * state.neighbor_means[state.column_count + column]
    if column < CONDITIONED_COLUMN_COUNT:
        value += state.accumulators[VALUE_ACCUMULATORS + column]
        log_step += state.accumulators[STEP_ACCUMULATORS + column]
        log_scale += state.accumulators[SCALE_ACCUMULATORS + column]

    value = weights[first_term + TERM_VALUE_BIAS] + (value >> FRACTION_BITS)
    value = _clamp_integer(value, -MAX_FIXED_POINT_VALUE, MAX_FIXED_POINT_VALUE)
    if column == COLUMN_SH_DEGREE:
        value = (value + FIXED_POINT_ONE // 2) & -FIXED_POINT_ONE  # Round to an integer.

    log_step = weights[first_term + TERM_STEP_BIAS] + (log_step >> FRACTION_BITS)
    log_step = _clamp_integer(log_step, MIN_LOG_STEP, MAX_LOG_STEP)

    log_scale += weights[first_term + TERM_SCALE_FROM_STEP] * log_step
    log_scale = weights[first_term + TERM_SCALE_BIAS] + (log_scale >> FRACTION_BITS)
    log_scale = _clamp_integer(log_scale, 2 * MIN_LOG_STEP, 2 * MAX_LOG_STEP)
    return Prediction(value, log_step, log_scale)


def select_context(state: PredictorState, column: int, prediction: Prediction, scale_correction: int) -> int:
    """Return the entropy coder's context for the quantized residual of `column`.

    `scale_correction` is a moving average of how much the row's log2 residual scales have exceeded their predictions.
    """
    correction_weight = state.weights[column * TERM_COUNT + TERM_SCALE_FROM_CORRECTION]
    log_scale = prediction.log_residual_scale + ((correction_weight * scale_correction) >> FRACTION_BITS)
    half_octaves = (log_scale - prediction.log_step) >> (FRACTION_BITS - 1)
    context_in_table = _clamp_integer(half_octaves + UNIT_RATIO_CONTEXT, 0, RESIDUAL_SCALE_CONTEXT_COUNT - 1)
    table = column
    if column >= CONDITIONED_COLUMN_COUNT:
        table = CONDITIONED_COLUMN_COUNT + (column - CONDITIONED_COLUMN_COUNT) % 3
    return POSITION_CONTEXT_COUNT + table * RESIDUAL_SCALE_CONTEXT_COUNT + context_in_table


def reconstruct_value(
    state: PredictorState, row_offset: int, column: int, prediction: Prediction, residual: int, scale_correction: int
) -> int:
    """Store the value that is `residual` steps from its prediction, and return the updated `scale_correction`."""
    index = row_offset + column
    value = prediction.value + residual * fixed_point_exp2(prediction.log_step)
    state.values[index] = _clamp_integer(value, -MAX_FIXED_POINT_VALUE, MAX_FIXED_POINT_VALUE)
    if column < REGRESSOR_COLUMN_COUNT:
        _accumulate_regressor(state, column, state.values[index])

    # This is log2(step * (abs(residual) + 1/4)).
    log_scale = prediction.log_step + fixed_point_log2(4 * abs(residual) + 1) - 2 * FIXED_POINT_ONE
    if residual == 0:
        # A zero shows only that the error was smaller than the step, so the true scale can be far lower.
        log_scale = min(log_scale, prediction.log_residual_scale - FIXED_POINT_ONE // 4)
    state.log_residual_scales[index] = log_scale

    # The colors do not inherit the correction of the geometry.
    if column == FIRST_SH_COLUMN - 1:
        return 0
    smoothing_shift = 2 if column < CONDITIONED_COLUMN_COUNT else 3
    return scale_correction + ((log_scale - prediction.log_residual_scale - scale_correction) >> smoothing_shift)


def get_used_column_count(state: PredictorState, row_offset: int) -> int:
    """Return the number of columns that a row codes. Its SH degree must already be reconstructed."""
    sh_degree = max(state.values[row_offset + COLUMN_SH_DEGREE] >> FRACTION_BITS, 0)
    return min(get_column_count(sh_degree), state.column_count)


def skip_unused_columns(state: PredictorState, row_offset: int, used_column_count: int) -> None:
    """Finish a row. The coefficients above its SH degree stay zero, and inherit their neighbors' residual scales."""
    for column in range(used_column_count, state.column_count):
        state.log_residual_scales[row_offset + column] = state.neighbor_means[state.column_count + column]
