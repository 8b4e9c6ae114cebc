"""Quantizes a chunk of Gaussians into symbols for the entropy coder.

Quantization is closed-loop: the encoder runs the decoder's predictor on the reconstructed values, so errors do not
accumulate.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pysplatio.geometry.linear_solve import back_substitute_row, compute_cholesky_factor, forward_substitute_product
from pysplatio.kernels import kernel
from pysplatio.kernels.dtypes import Floats, Ints, Longs
from pysplatio.kernels.simd import offset_pointer
from pysplatio.store.coded import octree, predictor, rans
from pysplatio.store.coded.predictor import (
    FIRST_SH_COLUMN,
    FIXED_POINT_ONE,
    ChunkGeometry,
    PredictorState,
    begin_row,
    create_predictor_state,
    fixed_point_exp2,
    get_sh_coefficient_count,
    get_used_column_count,
    predict_column,
    reconstruct_value,
    select_context,
    skip_unused_columns,
)
from pysplatio.store.coded.rans import write_signed_integer

# An offset below 0.5 biases rounding toward zero, because small residuals cost fewer bits.
DEAD_ZONE_ROUNDING_OFFSET = 0.46
# In steps. This keeps residuals within the range of `rans.tokenize_magnitude`.
MAX_RESIDUAL_MAGNITUDE = 2.0**23
# To save bits, SH coefficients shrink toward their predictions with a ridge penalty of this * step**2 / variance.
SH_RIDGE_WEIGHT = 0.028
# That variance is the predicted one plus this fraction of the squared residual, so large residuals shrink less.
RESIDUAL_VARIANCE_WEIGHT = 0.15

# A trace records these inputs of the predictor for each value, so that its weights can be fitted.
TRACE_NEIGHBOR_VALUE = 0
TRACE_NEIGHBOR_SCALE = 1
TRACE_SCALE_CORRECTION = 2
TRACE_LOG_STEP = 3
TRACE_FIELD_COUNT = 4


@dataclass(frozen=True)
class EncoderChunk:
    """The encoder's input for a chunk of N Gaussians with K SH coefficients per channel, in Morton order.

    Attributes:
        morton_keys: Shape (N,).
        octree_levels: Shape (N,).
        neighbor_offsets: The result of `octree.find_causal_neighbors`. Shape (NEIGHBOR_COUNT, N).
        target_values: The unquantized columns. Shape (N, column_count).
        gram_matrices: For each Gaussian, the matrix G such that an error e in one channel's SH coefficients costs
            e @ G @ e. Shape (N, K, K).
        log_step_sizes: The log2 step sizes that the step models are fitted to. Shape (sensitivity terms, N).
    """

    morton_keys: Longs
    octree_levels: Longs
    neighbor_offsets: Longs
    target_values: Floats
    gram_matrices: Floats
    log_step_sizes: Floats


class QuantizedChunk(NamedTuple):
    """The encoder's output for a chunk of N Gaussians.

    Attributes:
        symbols: The symbol buffer for `rans.encode_symbols`. Shape (symbols, SYMBOL_FIELD_COUNT).
        predictor_state: The final state, whose `values` are exactly what the decoder will reconstruct.
        traces: In fixed point. Shape (N, column_count, TRACE_FIELD_COUNT), with no rows if they were not requested.
    """

    symbols: Longs
    predictor_state: PredictorState
    traces: Ints


class _Targets(NamedTuple):
    """The arrays of an `EncoderChunk` that say what to approximate."""

    values: Floats  # (row_count, column_count)
    gram_matrices: Floats  # (row_count, K, K)


class _Workspace(NamedTuple):
    """Scratch buffers for one row."""

    solver_buffer: Floats  # At least 5 * K + K * K elements.
    residuals: Longs  # (column_count,), in steps.


class _EncoderOutput(NamedTuple):
    """The buffers that `quantize_rows` fills."""

    symbols: Longs  # (row_count * (column_count + 1), SYMBOL_FIELD_COUNT)
    symbol_count: Longs  # (1,): the number of rows of `symbols` in use, on entry and on return.
    record_traces: int
    traces: Ints  # (row_count, column_count, TRACE_FIELD_COUNT) if `record_traces` is nonzero.


def round_with_dead_zone(value: float, rounding_offset: float) -> int:
    """Round toward zero, unless `value` is within `rounding_offset` of the next integer away from zero."""
    magnitude = int(min(abs(value), MAX_RESIDUAL_MAGNITUDE) + rounding_offset)
    return -magnitude if value < 0 else magnitude


def _quantize_sh_coefficients(
    state: PredictorState, targets: _Targets, row: int, used_column_count: int, workspace: _Workspace
) -> None:
    """Set the SH columns of `workspace.residuals`, minimizing each channel's error under the row's Gram matrix.

    The coefficients are rounded from last to first during back substitution, so that the earlier ones compensate for
    each rounding error, and for the coefficients above the row's SH degree.
    """
    row_offset = row * state.column_count
    coefficient_count = get_sh_coefficient_count(state.column_count)
    used_count = get_sh_coefficient_count(used_column_count)
    gram_offset = row * coefficient_count * coefficient_count
    target_residuals = offset_pointer(workspace.solver_buffer, 0)
    ridge = offset_pointer(workspace.solver_buffer, coefficient_count)
    whitened = offset_pointer(workspace.solver_buffer, 2 * coefficient_count)
    dequantized_residuals = offset_pointer(workspace.solver_buffer, 3 * coefficient_count)
    steps = offset_pointer(workspace.solver_buffer, 4 * coefficient_count)
    cholesky_factor = offset_pointer(workspace.solver_buffer, 5 * coefficient_count)

    for channel in range(3):
        for i in range(coefficient_count):
            column = FIRST_SH_COLUMN + 3 * i + channel
            target_residuals[i] = targets.values[row_offset + column]
            if i >= used_count:
                continue
            prediction = predict_column(state, row_offset, column)
            target_residuals[i] = target_residuals[i] - prediction.value / FIXED_POINT_ONE
            steps[i] = fixed_point_exp2(prediction.log_step) / FIXED_POINT_ONE
            if i == 0:
                ridge[i] = 0  # The DC color does not shrink.
            else:
                log_scale = min(max(prediction.log_residual_scale, predictor.MIN_LOG_STEP), predictor.MAX_LOG_STEP)
                residual_scale = fixed_point_exp2(log_scale) / FIXED_POINT_ONE
                variance = residual_scale * residual_scale + RESIDUAL_VARIANCE_WEIGHT * target_residuals[i] ** 2
                ridge[i] = SH_RIDGE_WEIGHT * steps[0] ** 2 / variance

        compute_cholesky_factor(
            targets.gram_matrices, gram_offset, coefficient_count, used_count, ridge, cholesky_factor
        )
        forward_substitute_product(
            targets.gram_matrices,
            gram_offset,
            coefficient_count,
            used_count,
            cholesky_factor,
            target_residuals,
            whitened,
        )
        for i in range(used_count - 1, -1, -1):
            optimal_residual = back_substitute_row(cholesky_factor, used_count, whitened, dequantized_residuals, i)
            residual = round_with_dead_zone(optimal_residual / steps[i], 0.5)
            workspace.residuals[FIRST_SH_COLUMN + 3 * i + channel] = residual
            dequantized_residuals[i] = residual * steps[i]


def _record_trace(
    traces: Ints, state: PredictorState, row_offset: int, column: int, log_step: int, scale_correction: int
) -> None:
    offset = TRACE_FIELD_COUNT * (row_offset + column)
    traces[offset + TRACE_NEIGHBOR_VALUE] = state.neighbor_means[column]
    traces[offset + TRACE_NEIGHBOR_SCALE] = state.neighbor_means[state.column_count + column]
    traces[offset + TRACE_SCALE_CORRECTION] = scale_correction
    traces[offset + TRACE_LOG_STEP] = log_step


@kernel
def quantize_rows(
    targets: _Targets, geometry: ChunkGeometry, state: PredictorState, workspace: _Workspace, output: _EncoderOutput
) -> None:
    """Quantize the values of a chunk, and append their symbols to `output`. Each tuple states its buffers' sizes."""
    residuals = workspace.residuals
    symbol_index = output.symbol_count[0]
    for row in range(geometry.row_count):
        row_offset = begin_row(state, geometry, row)
        scale_correction = 0
        column = predictor.COLUMN_SHAPE_STEP
        used_column_count = state.column_count  # Until the row's SH degree is known.
        while column < used_column_count:
            if column == FIRST_SH_COLUMN:
                _quantize_sh_coefficients(state, targets, row, used_column_count, workspace)
            prediction = predict_column(state, row_offset, column)
            if column < FIRST_SH_COLUMN:
                error = targets.values[row_offset + column] * FIXED_POINT_ONE - prediction.value
                step = fixed_point_exp2(prediction.log_step)
                residuals[column] = round_with_dead_zone(error / step, DEAD_ZONE_ROUNDING_OFFSET)
            context = select_context(state, column, prediction, scale_correction)
            write_signed_integer(output.symbols, symbol_index, context, residuals[column])
            if output.record_traces:
                _record_trace(output.traces, state, row_offset, column, prediction.log_step, scale_correction)
            scale_correction = reconstruct_value(
                state, row_offset, column, prediction, residuals[column], scale_correction
            )
            if column == predictor.COLUMN_SH_DEGREE:
                used_column_count = get_used_column_count(state, row_offset)
            column += 1
            symbol_index += 1
        skip_unused_columns(state, row_offset, used_column_count)
        if output.record_traces:
            # The octree level is not predicted, but its neighbors' mean is an input for the other columns.
            neighbor_level = state.neighbor_means[predictor.COLUMN_OCTREE_LEVEL]
            output.traces[TRACE_FIELD_COUNT * row_offset + TRACE_NEIGHBOR_VALUE] = neighbor_level
    output.symbol_count[0] = symbol_index


def quantize_chunk(predictor_weights: Ints, chunk: EncoderChunk, record_traces: bool = False) -> QuantizedChunk:
    """Convert a chunk's positions and values to symbols, with `predictor_weights` (column_count, TERM_COUNT)."""
    row_count, column_count = chunk.target_values.shape
    state = create_predictor_state(predictor_weights, row_count)
    # The octree level column has no symbol of its own.
    max_symbols_per_row = octree.SYMBOLS_PER_POSITION + column_count - 1
    output = _EncoderOutput(
        symbols=np.empty((row_count * max_symbols_per_row, rans.SYMBOL_FIELD_COUNT), np.int64),
        symbol_count=np.array([octree.SYMBOLS_PER_POSITION * row_count]),
        record_traces=record_traces,
        traces=np.zeros((row_count if record_traces else 0, column_count, TRACE_FIELD_COUNT), np.int32),
    )
    octree.write_position_symbols(chunk.morton_keys, chunk.octree_levels, row_count, output.symbols)
    quantize_rows(
        _Targets(values=chunk.target_values, gram_matrices=chunk.gram_matrices),
        ChunkGeometry(row_count=row_count, octree_levels=chunk.octree_levels, neighbor_offsets=chunk.neighbor_offsets),
        state,
        _Workspace(
            solver_buffer=np.zeros(column_count * column_count, np.float32),
            residuals=np.zeros(column_count, np.int64),
        ),
        output,
    )
    return QuantizedChunk(output.symbols[: output.symbol_count[0]].copy(), state, output.traces)


def estimate_attribute_bytes(token_counts: Any, frequencies: Longs) -> Longs:
    """Return the coded size of each attribute in `predictor.TABLES_BY_ATTRIBUTE`, from the tokens' information content.

    `frequencies` has shape (CONTEXT_COUNT, TOKEN_COUNT), and `token_counts` has that shape or is flat.
    """
    tokens = np.arange(rans.TOKEN_COUNT)
    raw_bit_counts = np.zeros(frequencies.shape)
    # A gap has raw bits below its leading 1, and a nonzero residual has its low bits and a sign.
    raw_bit_counts[octree.LEVEL_CONTEXT_COUNT :] = np.maximum(tokens - 1, 0)
    raw_bit_counts[octree.POSITION_CONTEXT_COUNT :] = np.maximum(tokens // 4 - 1, 0) + (tokens > 0)
    bits_per_symbol = rans.PROBABILITY_BITS - np.log2(np.maximum(frequencies, 1.0)) + raw_bit_counts
    bits_by_context = (token_counts.reshape(frequencies.shape) * bits_per_symbol).sum(axis=1)

    residual_bits = bits_by_context[octree.POSITION_CONTEXT_COUNT :]
    bits_by_table = residual_bits.reshape(-1, predictor.RESIDUAL_SCALE_CONTEXT_COUNT).sum(axis=1)
    # The octree level column's table is unused, so its entry holds the positions' bits.
    bits_by_table[predictor.COLUMN_OCTREE_LEVEL] = bits_by_context[: octree.POSITION_CONTEXT_COUNT].sum()
    attribute_bytes = [bits_by_table[tables].sum() / 8 for tables in predictor.TABLES_BY_ATTRIBUTE.values()]
    return np.array(attribute_bytes).astype(np.int64)
