"""The CPU's matrix multiplication, which skips the inputs that a ReLU has set to zero.

Samples are processed in groups of four. In a trained NeRF, two thirds of the hidden activations are zero for all of
four neighboring samples, so this does a third of the work that BLAS would. `matmul_plan` describes the data layout.
"""

from typing import NamedTuple

import numpy as np

from pysplatio.fields import matmul_plan
from pysplatio.fields.matmul_plan import WIDE_PANEL_WIDTH, MatmulPlan
from pysplatio.kernels.dtypes import Floats, Ints, allocate_aligned
from pysplatio.kernels.simd import LANE_COUNT, Lanes, bit_length, compress_store_indices, load, maximum, store

SAMPLES_PER_GROUP = 4
SAMPLES_PER_BATCH = 64
GROUPS_PER_BATCH = SAMPLES_PER_BATCH // SAMPLES_PER_GROUP
INDEX_LISTS_PER_GROUP = 2

# The lower bound on the output of a layer that has no ReLU. It is nearly the lowest float32.
MIN_LINEAR_OUTPUT = -3e38


class MatmulBuffers(NamedTuple):
    """One thread's scratch memory for one batch.

    Attributes:
        activations: SAMPLES_PER_BATCH rows of PLAN_ROW_STRIDE values.
        index_lists: For each group, two parallel lists of PLAN_INDEX_LIST_STRIDE values that describe the current
            layer's nonzero inputs: their activation columns, and their weight rows. Element 0 of the first list is
            the offset of that list's end, so the entries of both start at element 1.
    """

    activations: Floats
    index_lists: Ints


class GroupValues(NamedTuple):
    """A scalar or a vector for each sample of a group. Separate fields let the compiler keep them in registers."""

    sample_0: Lanes
    sample_1: Lanes
    sample_2: Lanes
    sample_3: Lanes


def allocate_matmul_buffers(plan: MatmulPlan) -> MatmulBuffers:
    """Allocate one thread's scratch memory for running `plan`."""
    activations = allocate_aligned(SAMPLES_PER_BATCH * int(plan.steps[matmul_plan.PLAN_ROW_STRIDE]), np.float32)
    activations[:] = 0
    list_stride = int(plan.steps[matmul_plan.PLAN_INDEX_LIST_STRIDE])
    return MatmulBuffers(activations, np.empty(GROUPS_PER_BATCH * INDEX_LISTS_PER_GROUP * list_stride, np.int32))


def collect_nonzero_inputs(plan: MatmulPlan, step_offset: int, buffers: MatmulBuffers, group: int) -> None:
    """Fill a group's index lists with the inputs of a step that are nonzero for any of the group's samples."""
    steps = plan.steps
    row_stride = steps[matmul_plan.PLAN_ROW_STRIDE]
    list_stride = steps[matmul_plan.PLAN_INDEX_LIST_STRIDE]
    group_offset = group * SAMPLES_PER_GROUP * row_stride
    list_start = group * INDEX_LISTS_PER_GROUP * list_stride
    list_end = list_start + 1
    weight_row = 1  # Row 0 is the bias.
    for input_index in range(steps[step_offset + matmul_plan.STEP_INPUT_COUNT]):
        descriptor = step_offset + matmul_plan.STEP_HEADER_SIZE + matmul_plan.INPUT_DESCRIPTOR_SIZE * input_index
        first_column = steps[descriptor + matmul_plan.INPUT_FIRST_COLUMN]
        for column in range(first_column, first_column + steps[descriptor + matmul_plan.INPUT_WIDTH], LANE_COUNT):
            input_0 = load(buffers.activations, group_offset + column)
            input_1 = load(buffers.activations, group_offset + row_stride + column)
            input_2 = load(buffers.activations, group_offset + 2 * row_stride + column)
            input_3 = load(buffers.activations, group_offset + 3 * row_stride + column)
            is_nonzero = input_0 * input_0 + input_1 * input_1 + input_2 * input_2 + input_3 * input_3 > 0.0
            compress_store_indices(buffers.index_lists, list_end + list_stride, is_nonzero, weight_row)
            list_end = compress_store_indices(buffers.index_lists, list_end, is_nonzero, column)
            weight_row += LANE_COUNT
    buffers.index_lists[list_start] = list_end


def initialize_accumulators(weights: Floats, bias_offset: int) -> GroupValues:
    """Return accumulators for LANE_COUNT outputs of each sample, set to the bias."""
    bias = load(weights, bias_offset)
    return GroupValues(bias, bias, bias, bias)


def multiply_accumulate(accumulators: GroupValues, weights: Lanes, inputs: GroupValues) -> GroupValues:
    """Return the accumulators plus one row of weights times each sample's scalar input."""
    return GroupValues(
        accumulators.sample_0 + weights * inputs.sample_0,
        accumulators.sample_1 + weights * inputs.sample_1,
        accumulators.sample_2 + weights * inputs.sample_2,
        accumulators.sample_3 + weights * inputs.sample_3,
    )


def store_accumulators(
    activations: Floats, offset: int, row_stride: int, accumulators: GroupValues, min_output: float
) -> None:
    """Clamp the accumulators from below, and store them in four consecutive rows."""
    store(activations, offset, maximum(accumulators.sample_0, min_output))
    store(activations, offset + row_stride, maximum(accumulators.sample_1, min_output))
    store(activations, offset + 2 * row_stride, maximum(accumulators.sample_2, min_output))
    store(activations, offset + 3 * row_stride, maximum(accumulators.sample_3, min_output))


def multiply_panel(
    plan: MatmulPlan, step_offset: int, buffers: MatmulBuffers, group: int, first_output: int, panel_width: int
) -> None:
    """Compute one panel of a step's outputs for one group, whose index lists must be filled.

    A wide panel has four blocks of LANE_COUNT outputs. Its 16 accumulators take half of AVX-512's 32 registers.
    """
    steps, weights = plan
    activations, index_lists = buffers
    row_stride = steps[matmul_plan.PLAN_ROW_STRIDE]
    list_stride = steps[matmul_plan.PLAN_INDEX_LIST_STRIDE]
    group_offset = group * SAMPLES_PER_GROUP * row_stride
    list_start = group * INDEX_LISTS_PER_GROUP * list_stride
    weight_row_count = steps[step_offset + matmul_plan.STEP_WEIGHT_ROW_COUNT]
    panel_offset = steps[step_offset + matmul_plan.STEP_WEIGHTS_OFFSET] + first_output * weight_row_count

    block_0 = initialize_accumulators(weights, panel_offset)
    if panel_width == WIDE_PANEL_WIDTH:
        block_1 = initialize_accumulators(weights, panel_offset + LANE_COUNT)
        block_2 = initialize_accumulators(weights, panel_offset + 2 * LANE_COUNT)
        block_3 = initialize_accumulators(weights, panel_offset + 3 * LANE_COUNT)
    else:
        # These are unused, but Numba requires a value on every path.
        block_1 = block_0
        block_2 = block_0
        block_3 = block_0

    for entry in range(list_start + 1, index_lists[list_start]):
        input_offset = group_offset + index_lists[entry]
        weight_offset = panel_offset + index_lists[entry + list_stride] * panel_width
        inputs = GroupValues(
            activations[input_offset],
            activations[input_offset + row_stride],
            activations[input_offset + 2 * row_stride],
            activations[input_offset + 3 * row_stride],
        )
        block_0 = multiply_accumulate(block_0, load(weights, weight_offset), inputs)
        if panel_width == WIDE_PANEL_WIDTH:
            block_1 = multiply_accumulate(block_1, load(weights, weight_offset + LANE_COUNT), inputs)
            block_2 = multiply_accumulate(block_2, load(weights, weight_offset + 2 * LANE_COUNT), inputs)
            block_3 = multiply_accumulate(block_3, load(weights, weight_offset + 3 * LANE_COUNT), inputs)

    output_offset = group_offset + steps[step_offset + matmul_plan.STEP_OUTPUT_COLUMN] + first_output
    min_output = 0.0 if steps[step_offset + matmul_plan.STEP_HAS_RELU] else MIN_LINEAR_OUTPUT
    store_accumulators(activations, output_offset, row_stride, block_0, min_output)
    if panel_width == WIDE_PANEL_WIDTH:
        store_accumulators(activations, output_offset + LANE_COUNT, row_stride, block_1, min_output)
        store_accumulators(activations, output_offset + 2 * LANE_COUNT, row_stride, block_2, min_output)
        store_accumulators(activations, output_offset + 3 * LANE_COUNT, row_stride, block_3, min_output)


def run_matmul_steps(
    plan: MatmulPlan, start_offset: int, stop_offset: int, buffers: MatmulBuffers, group_mask: int
) -> None:
    """Run the steps between two offsets of `plan.steps`, for each group whose bit is set in `group_mask`."""
    steps = plan.steps
    # With a constant bound, LLVM would unroll the loops over groups, which doubles the code size and compile time.
    group_count = bit_length(group_mask)
    step_offset = start_offset
    while step_offset < stop_offset:
        for group in range(group_count):
            if (group_mask >> group) & 1:
                collect_nonzero_inputs(plan, step_offset, buffers, group)
        panel_width = steps[step_offset + matmul_plan.STEP_PANEL_WIDTH]
        for panel_index in range(steps[step_offset + matmul_plan.STEP_PANEL_COUNT]):
            first_output = panel_index * panel_width
            for group in range(group_count):
                if (group_mask >> group) & 1:
                    # Passing the width as a constant makes the compiler specialize the inner loop for it.
                    if panel_width == WIDE_PANEL_WIDTH:
                        multiply_panel(plan, step_offset, buffers, group, first_output, WIDE_PANEL_WIDTH)
                    else:
                        multiply_panel(plan, step_offset, buffers, group, first_output, LANE_COUNT)
        input_count = steps[step_offset + matmul_plan.STEP_INPUT_COUNT]
        step_offset += matmul_plan.STEP_HEADER_SIZE + matmul_plan.INPUT_DESCRIPTOR_SIZE * input_count
