"""Packs a compiled network's layers into the two flat arrays that `sparse_matmul` executes.

Each sample of a batch has one row of activations. A row starts with the position and direction encodings, and each
layer writes its outputs to a range of later columns.

`steps` is a header followed by one step per layer. A step is a header followed by one descriptor per input.

`weights` stores each layer as panels of consecutive outputs. A panel is a row-major matrix whose first row is the bias,
followed by one row per input value. Each input is zero-padded to a multiple of LANE_COUNT rows.
"""

from typing import NamedTuple

import numpy as np

from pysplatio.fields import layout as network_layout
from pysplatio.fields.compiler import CompiledNetwork, LinearLayer, round_up_to_multiple
from pysplatio.fields.network import DIRECTION_INPUT, ENCODING_INPUTS, POSITION_INPUT
from pysplatio.kernels import llvm_target
from pysplatio.kernels.dtypes import Doubles, Floats, Longs, allocate_aligned
from pysplatio.kernels.simd import LANE_COUNT

# In outputs. A narrow panel has LANE_COUNT.
WIDE_PANEL_WIDTH = 4 * LANE_COUNT

# Offsets within the header of `steps`.
PLAN_ROW_STRIDE = 0  # The length of a row of activations.
PLAN_INDEX_LIST_STRIDE = 1  # The capacity of one list of nonzero inputs.
PLAN_DENSITY_STEPS_OFFSET = 2
PLAN_COLOR_STEPS_OFFSET = 3
PLAN_END_OFFSET = 4
PLAN_DENSITY_COLUMN = 5
PLAN_COLOR_COLUMN = 6
PLAN_HEADER_SIZE = 7

# Offsets within a step.
STEP_OUTPUT_COLUMN = 0
STEP_PANEL_COUNT = 1
STEP_PANEL_WIDTH = 2
STEP_WEIGHTS_OFFSET = 3
STEP_WEIGHT_ROW_COUNT = 4  # The rows of each panel, including the bias.
STEP_HAS_RELU = 5
STEP_INPUT_COUNT = 6
STEP_HEADER_SIZE = 7

# Offsets within an input's descriptor.
INPUT_FIRST_COLUMN = 0
INPUT_WIDTH = 1
INPUT_DESCRIPTOR_SIZE = 2


class MatmulPlan(NamedTuple):
    """A network's layers, laid out as the module docstring describes."""

    steps: Longs
    weights: Floats


def build_matmul_plan(network: CompiledNetwork) -> MatmulPlan:
    """Assign activation columns to the layers, and pack their weights for this CPU's register count."""
    builder = _PlanBuilder(network)
    steps = builder.steps

    steps[PLAN_DENSITY_STEPS_OFFSET] = len(steps)
    for layer in network.density_layers:
        builder.add_layer(layer)
    steps[PLAN_COLOR_STEPS_OFFSET] = len(steps)
    for layer in network.color_layers:
        builder.add_layer(layer)
    steps[PLAN_END_OFFSET] = len(steps)

    steps[PLAN_DENSITY_COLUMN] = builder.columns[network.density_layers[-1].name].start
    steps[PLAN_COLOR_COLUMN] = builder.columns[network.layers[-1].name].start
    # LANE_COUNT floats are one cache line. An odd line count per row keeps rows from mapping to the same cache sets.
    steps[PLAN_ROW_STRIDE] = builder.row_width | LANE_COUNT

    weights = allocate_aligned(builder.weight_count, np.float32)
    with np.errstate(over="ignore"):
        weights[:] = np.concatenate(builder.packed_weights)
    return MatmulPlan(np.array(steps, np.int64), weights)


class _PlanBuilder:
    """Accumulates the steps and weights of layers, which are added in evaluation order."""

    def __init__(self, network: CompiledNetwork) -> None:
        self.steps = [0] * PLAN_HEADER_SIZE
        self.packed_weights: list[Doubles] = []
        self.weight_count = 0
        self.row_width = 0
        self._free_columns: list[range] = []
        self._last_consumers = network.find_last_consumers()
        self.columns = {
            POSITION_INPUT: self._allocate_columns(int(network.int_uniforms[network_layout.POSITION_ENCODING_WIDTH])),
            DIRECTION_INPUT: self._allocate_columns(int(network.int_uniforms[network_layout.DIRECTION_ENCODING_WIDTH])),
        }

    def add_layer(self, layer: LinearLayer) -> None:
        use_wide_panels = layer.width > WIDE_PANEL_WIDTH // 2 and llvm_target.has_avx512()
        panel_width = WIDE_PANEL_WIDTH if use_wide_panels else LANE_COUNT
        matrix = _stack_padded_weights(layer, panel_width)
        row_count, padded_width = matrix.shape
        self.columns[layer.name] = self._allocate_columns(padded_width)

        header = [0] * STEP_HEADER_SIZE
        header[STEP_OUTPUT_COLUMN] = self.columns[layer.name].start
        header[STEP_PANEL_COUNT] = padded_width // panel_width
        header[STEP_PANEL_WIDTH] = panel_width
        header[STEP_WEIGHTS_OFFSET] = self.weight_count
        header[STEP_WEIGHT_ROW_COUNT] = row_count
        header[STEP_HAS_RELU] = int(layer.has_relu)
        header[STEP_INPUT_COUNT] = len(layer.input_weights)
        self.steps.extend(header)
        for input_name, input_matrix in layer.input_weights.items():
            self.steps.extend([self.columns[input_name].start, round_up_to_multiple(len(input_matrix))])
            if self._last_consumers[input_name] == layer.name and input_name not in ENCODING_INPUTS:
                self._free_columns.append(self.columns[input_name])

        self.packed_weights.append(matrix.reshape(row_count, -1, panel_width).transpose(1, 0, 2).ravel())
        self.weight_count += matrix.size
        # `compress_store_indices` always writes LANE_COUNT values.
        self.steps[PLAN_INDEX_LIST_STRIDE] = max(self.steps[PLAN_INDEX_LIST_STRIDE], row_count + LANE_COUNT)

    def _allocate_columns(self, width: int) -> range:
        """Reuse a free range of the same width if there is one, so that a batch's activations stay in the cache."""
        for columns in self._free_columns:
            if len(columns) == width:
                self._free_columns.remove(columns)
                return columns
        columns = range(self.row_width, self.row_width + width)
        self.row_width = columns.stop
        return columns


def _stack_padded_weights(layer: LinearLayer, panel_width: int) -> Doubles:
    """Return the bias above each input's padded matrix, with the columns padded to a multiple of `panel_width`."""
    matrices = [np.pad(matrix, ((0, -len(matrix) % LANE_COUNT), (0, 0))) for matrix in layer.input_weights.values()]
    return np.pad(np.vstack([layer.bias, *matrices]), ((0, 0), (0, -layer.width % panel_width)))
