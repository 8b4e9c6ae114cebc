"""Fits the weights of the native format's predictor.

The predictor (`store.coded.predictor`) has three linear models for each column: of its value, of the logarithm of its
quantization step, and of the logarithm of its residual's scale, which selects the entropy coder's table. Their inputs
are decoded values, which themselves depend on the weights. So fitting alternates between quantizing and least squares.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pysplatio.kernels.dtypes import Doubles, Floats
from pysplatio.renderer.splats.cpu import sensitivity as sensitivity_terms
from pysplatio.runtime.threads import parallel_map
from pysplatio.store.coded import predictor
from pysplatio.store.coded.encoder import TRACE_NEIGHBOR_VALUE, EncoderChunk, quantize_chunk

# Weights are rounded to multiples of 1 / this value, because coarse weights are stored in fewer bytes.
WEIGHT_STEPS_PER_UNIT = 64
MAX_WEIGHT_MAGNITUDE = 400
LEAST_SQUARES_RIDGE = 1e-5
# The edge step is itself quantized in steps of this many octaves. The shape and color steps use one octave.
EDGE_STEP_QUANTIZATION_OCTAVES = 1.8
# The step of an SH coefficient is the color step times its pivot to this power. In theory it would be -1.
SH_STEP_PIVOT_EXPONENT = -0.9
# Before any fitting, a value is predicted halfway between its neighbors' mean and the mean of its column.
INITIAL_NEIGHBOR_WEIGHT = 0.5


class StepSource(NamedTuple):
    """The sensitivity term that sets a column's step, and the size of that term's unit in the column's units."""

    term: int
    column_units_per_term_unit: float


# These terms are in natural logarithms, and their columns in base-2 logarithms.
OCTAVES_PER_LOG_UNIT = math.log2(math.e)
STEP_SOURCES_BY_COLUMN = {
    predictor.COLUMN_MAJOR_SCALE: StepSource(sensitivity_terms.MAJOR_SCALE_TERM, OCTAVES_PER_LOG_UNIT),
    predictor.COLUMN_INTERMEDIATE_SCALE: StepSource(sensitivity_terms.INTERMEDIATE_SCALE_TERM, OCTAVES_PER_LOG_UNIT),
    predictor.COLUMN_MINOR_SCALE_RATIO: StepSource(sensitivity_terms.MINOR_SCALE_TERM, 1),
    predictor.COLUMN_OPACITY: StepSource(sensitivity_terms.REMOVAL_TERM, OCTAVES_PER_LOG_UNIT),
    predictor.COLUMN_SWING_X: StepSource(sensitivity_terms.SWING_TERM, 1),
    predictor.COLUMN_SWING_Y: StepSource(sensitivity_terms.SWING_TERM, 1),
    predictor.COLUMN_TWIST: StepSource(sensitivity_terms.TWIST_TERM, 1),
}

# The inputs of one linear model, each of shape (N,), by predictor term. The first must be the constant 1.
Features = dict[int, Floats | Doubles]


class PredictorFitter:
    """Improves the predictor's weights on a sample of N rows.

    Args:
        chunks: The sample.
        sh_pivots: The typical importance of each SH coefficient. Shape (K,).
        column_count: The number of columns in a row.

    Attributes:
        predictor_weights: The current weights in fixed point, int32. Shape (`column_count`, TERM_COUNT).
    """

    def __init__(self, chunks: list[EncoderChunk], sh_pivots: Doubles, column_count: int) -> None:
        self._chunks = chunks
        # Shapes (column_count, N) and (SENSITIVITY_TERM_COUNT, N).
        self._target_values = np.concatenate([chunk.target_values for chunk in chunks]).T
        self._target_log_steps = np.hstack([chunk.log_step_sizes for chunk in chunks])
        weights = _compute_initial_weights(self._target_values.T, sh_pivots, column_count)
        self.predictor_weights = np.rint(weights * predictor.FIXED_POINT_ONE).astype(np.int32)
        self._fit_step_models(self._target_values)

    def refit_weights(self) -> None:
        """Quantize the sample with the current weights, and fit every model to what the decoder would see."""
        decoded_values, traces = self._quantize_sample()
        used_column_counts = predictor.get_column_count(decoded_values[predictor.COLUMN_SH_DEGREE])

        def fit_column(column: int) -> None:
            self._fit_value_and_scale_models(column, decoded_values, traces, is_used=used_column_counts > column)

        # The first column is the octree level, which is coded with the positions.
        parallel_map(fit_column, range(predictor.COLUMN_SHAPE_STEP, len(self.predictor_weights)))
        self._fit_step_models(decoded_values)

    def _quantize_sample(self) -> tuple[Doubles, Doubles]:
        """Return the decoded values, shape (columns, N), and the encoder's traces, shape (columns, fields, N)."""
        quantized_chunks = parallel_map(
            lambda chunk: quantize_chunk(self.predictor_weights, chunk, record_traces=True), self._chunks
        )
        fixed_point_one = np.float32(predictor.FIXED_POINT_ONE)
        values = np.concatenate([chunk.predictor_state.values for chunk in quantized_chunks])
        traces = np.concatenate([chunk.traces for chunk in quantized_chunks])
        return values.T / fixed_point_one, np.ascontiguousarray(traces.transpose(1, 2, 0)) / fixed_point_one

    def _fit_value_and_scale_models(
        self, column: int, decoded_values: Doubles, traces: Doubles, is_used: NDArray[np.bool_]
    ) -> None:
        """`is_used`, shape (N,), is False for the rows whose SH degree is too low to have this column."""
        neighbor_values, neighbor_log_scales, scale_corrections, log_steps = traces[column]
        is_conditioned = column < predictor.CONDITIONED_COLUMN_COUNT
        regressors = range(min(column, predictor.REGRESSOR_COLUMN_COUNT) if is_conditioned else 0)
        ones = np.ones_like(neighbor_values)

        value_features: Features = {
            predictor.TERM_VALUE_BIAS: ones,
            predictor.TERM_VALUE_FROM_NEIGHBORS: neighbor_values,
        }
        for i in regressors:
            value_features[predictor.TERM_VALUE_FROM_REGRESSORS + i] = decoded_values[i]
        for i in regressors:
            value_features[predictor.TERM_VALUE_FROM_NEIGHBOR_REGRESSORS + i] = traces[i, TRACE_NEIGHBOR_VALUE]
        # A prediction error costs bits according to its size relative to the step and to the expected residual.
        variances = np.exp2(2 * log_steps) + 4 * np.exp2(2 * neighbor_log_scales) + 1e-8
        row_weights = np.where(is_used, 1 / variances, 0)
        predictions = self._fit_linear_model(column, value_features, self._target_values[column], row_weights)

        scale_features: Features = {
            predictor.TERM_SCALE_BIAS: ones,
            predictor.TERM_SCALE_FROM_NEIGHBORS: neighbor_log_scales,
            predictor.TERM_SCALE_FROM_CORRECTION: scale_corrections,
            predictor.TERM_SCALE_FROM_STEP: log_steps,
        }
        for i in regressors:
            scale_features[predictor.TERM_SCALE_FROM_REGRESSORS + i] = decoded_values[i]
        # The encoder shrinks the higher SH bands toward their predictions, so their decoded values are what is coded.
        coded_values = self._target_values[column] if is_conditioned else decoded_values[column]
        log_residuals = np.log2(np.abs(coded_values - predictions) + np.exp2(log_steps) / 4)
        self._fit_linear_model(column, scale_features, log_residuals, is_used.astype(np.float32))

    def _fit_step_models(self, values: Floats | Doubles) -> None:
        """Predict each geometric column's optimal step from the earlier columns of `values`, shape (columns, N)."""
        ones = np.ones_like(values[0])
        for column, source in STEP_SOURCES_BY_COLUMN.items():
            features: Features = {predictor.TERM_STEP_BIAS: ones}
            for i in range(min(column, predictor.COLUMN_SH_DEGREE)):
                features[predictor.TERM_STEP_FROM_REGRESSORS + i] = values[i]
            log_steps = self._target_log_steps[source.term]
            log_excesses = self._fit_linear_model(column, features, log_steps, ones) - log_steps
            # Distortion grows with the square of the step, so the bias is corrected by the RMS excess, not the mean.
            log_rms_excess = math.log2(np.exp2(2 * log_excesses).mean()) / 2
            correction = math.log2(source.column_units_per_term_unit) - log_rms_excess
            self.predictor_weights[column, predictor.TERM_STEP_BIAS] += round(predictor.FIXED_POINT_ONE * correction)

    def _fit_linear_model(
        self, column: int, features: Features, targets: Floats | Doubles, row_weights: Floats | Doubles
    ) -> Doubles:
        """Fit a model by weighted least squares, store its weights for `column`, and return its predictions."""
        inputs = np.array(list(features.values()), np.float64)
        weighted_inputs = inputs * (row_weights / max(float(row_weights.sum()), 1e-30))
        normal_matrix = weighted_inputs @ inputs.T + LEAST_SQUARES_RIDGE * np.eye(len(inputs))
        weights = np.linalg.solve(normal_matrix, weighted_inputs @ targets)
        weights = weights.clip(-MAX_WEIGHT_MAGNITUDE, MAX_WEIGHT_MAGNITUDE)
        weights = np.rint(weights * WEIGHT_STEPS_PER_UNIT) / WEIGHT_STEPS_PER_UNIT
        # The bias retains its full precision, and compensates for the rounding of the other weights.
        mean_residual = weighted_inputs[0] @ (targets - weights @ inputs)
        weights[0] = np.clip(weights[0] + mean_residual, -MAX_WEIGHT_MAGNITUDE, MAX_WEIGHT_MAGNITUDE)
        self.predictor_weights[column, list(features)] = np.rint(weights * predictor.FIXED_POINT_ONE)
        return weights @ inputs


def _compute_initial_weights(target_rows: Floats, sh_pivots: Doubles, column_count: int) -> Doubles:
    """Return weights, shape (columns, TERM_COUNT), from only the statistics of `target_rows`, shape (N, columns)."""
    weights = np.zeros((column_count, predictor.TERM_COUNT))
    weights[:, predictor.TERM_VALUE_BIAS] = (1 - INITIAL_NEIGHBOR_WEIGHT) * target_rows.mean(axis=0)
    weights[:, predictor.TERM_VALUE_FROM_NEIGHBORS] = INITIAL_NEIGHBOR_WEIGHT
    weights[:, predictor.TERM_SCALE_BIAS] = np.log2(target_rows.std(axis=0) + 1e-3) - 1
    weights[predictor.COLUMN_EDGE_STEP, predictor.TERM_STEP_BIAS] = math.log2(EDGE_STEP_QUANTIZATION_OCTAVES)

    sh_weights = weights[predictor.FIRST_SH_COLUMN :]
    log_pivots = np.log2(sh_pivots[: len(sh_weights) // 3])
    sh_weights[:, predictor.TERM_STEP_FROM_COLOR_STEP] = 1
    sh_weights[:, predictor.TERM_STEP_BIAS] = SH_STEP_PIVOT_EXPONENT * log_pivots.repeat(3)
    return weights
