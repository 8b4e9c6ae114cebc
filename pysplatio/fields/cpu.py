"""Evaluates a network on the CPU, one batch of SAMPLES_PER_BATCH samples at a time."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pysplatio.fields import layout as network_layout
from pysplatio.fields import matmul_plan
from pysplatio.fields.compiler import compile_network, round_up_to_multiple
from pysplatio.fields.encoding import (
    activate_outputs,
    evaluate_frequency_encoding,
    interpolate_hash_grid_level,
    normalize_sample_position,
    write_sh_encoding,
)
from pysplatio.fields.matmul_plan import MatmulPlan, build_matmul_plan
from pysplatio.fields.network import Network
from pysplatio.fields.sparse_matmul import (
    SAMPLES_PER_BATCH,
    SAMPLES_PER_GROUP,
    MatmulBuffers,
    allocate_matmul_buffers,
    run_matmul_steps,
)
from pysplatio.fields.warp import PositionWarp
from pysplatio.kernels import kernel
from pysplatio.kernels.dtypes import Bytes, Floats, Ints, Longs
from pysplatio.kernels.simd import LANE_COUNT, store
from pysplatio.runtime.threads import run_with_shared_queue, split_into_slices

QUERY_SAMPLES_PER_JOB = 64 * SAMPLES_PER_BATCH


class NetworkArrays(NamedTuple):
    """The read-only arrays of a network. The first four are those of `CompiledNetwork`."""

    int_uniforms: Longs
    float_uniforms: Floats
    hash_table: Floats
    support_mask: Bytes
    plan: MatmulPlan


class EvaluatorBuffers(NamedTuple):
    """One thread's scratch memory.

    Attributes:
        matmul: The activations of the current batch.
        sample_indices: For each row of activations, the index of its sample. It has SAMPLES_PER_BATCH + LANE_COUNT
            elements, because `compress_store_indices` writes a full vector.
    """

    matmul: MatmulBuffers
    sample_indices: Ints


def get_sample_vector(
    samples: Floats, sample_stride: int, first_channel: int, sample_index: int
) -> tuple[float, float, float]:
    """Return three consecutive channels of one sample."""
    offset = first_channel * sample_stride + sample_index
    return samples[offset], samples[offset + sample_stride], samples[offset + 2 * sample_stride]


def write_frequency_encoding(
    float_uniforms: Floats,
    table_offset: int,
    width: int,
    vector: tuple[float, float, float],
    output: Floats,
    output_offset: int,
) -> None:
    """Write the `width` values of one vector's frequency encoding at `output_offset`."""
    x, y, z = vector
    for column in range(0, width, LANE_COUNT):
        values = evaluate_frequency_encoding(float_uniforms, table_offset + column, width, x, y, z)
        store(output, output_offset + column, values)


def encode_positions(
    network: NetworkArrays, buffers: EvaluatorBuffers, samples: Floats, sample_stride: int, row_count: int
) -> None:
    """Write the position encoding of the first `row_count` rows of the batch."""
    int_uniforms = network.int_uniforms
    float_uniforms = network.float_uniforms
    activations = buffers.matmul.activations
    row_stride = network.plan.steps[matmul_plan.PLAN_ROW_STRIDE]
    level_count = int_uniforms[network_layout.HASH_LEVEL_COUNT]
    if level_count > 0:
        # Levels are the outer loop because neighboring samples read the same entries of a level.
        for level in range(level_count):
            for row in range(row_count):
                sample_index = buffers.sample_indices[row]
                x, y, z = get_sample_vector(samples, sample_stride, network_layout.POSITION_X, sample_index)
                interpolate_hash_grid_level(
                    int_uniforms, float_uniforms, network.hash_table, level, x, y, z, activations, row * row_stride
                )
    else:
        table_offset = int_uniforms[network_layout.POSITION_FREQUENCY_TABLE_OFFSET]
        width = int_uniforms[network_layout.POSITION_ENCODING_WIDTH]
        for row in range(row_count):
            position = get_sample_vector(samples, sample_stride, network_layout.POSITION_X, buffers.sample_indices[row])
            write_frequency_encoding(float_uniforms, table_offset, width, position, activations, row * row_stride)


def encode_direction(
    network: NetworkArrays, direction: tuple[float, float, float], activations: Floats, row_offset: int
) -> None:
    """Write one view direction's encoding into the row of activations at `row_offset`."""
    int_uniforms = network.int_uniforms
    output_offset = row_offset + int_uniforms[network_layout.POSITION_ENCODING_WIDTH]
    if int_uniforms[network_layout.SH_DEGREE] >= 0:
        x, y, z = direction
        write_sh_encoding(int_uniforms, network.float_uniforms, x, y, z, activations, output_offset)
    else:
        table_offset = int_uniforms[network_layout.DIRECTION_FREQUENCY_TABLE_OFFSET]
        width = int_uniforms[network_layout.DIRECTION_ENCODING_WIDTH]
        write_frequency_encoding(network.float_uniforms, table_offset, width, direction, activations, output_offset)


def evaluate_densities(
    network: NetworkArrays, buffers: EvaluatorBuffers, samples: Floats, sample_stride: int, row_count: int
) -> None:
    """Write the raw density of the samples in `buffers.sample_indices[:row_count]`.

    Their positions must have been normalized, and `row_count` must be at most SAMPLES_PER_BATCH.
    """
    encode_positions(network, buffers, samples, sample_stride, row_count)

    steps = network.plan.steps
    group_count = (row_count + SAMPLES_PER_GROUP - 1) // SAMPLES_PER_GROUP
    start_offset = steps[matmul_plan.PLAN_DENSITY_STEPS_OFFSET]
    stop_offset = steps[matmul_plan.PLAN_COLOR_STEPS_OFFSET]
    run_matmul_steps(network.plan, start_offset, stop_offset, buffers.matmul, (1 << group_count) - 1)

    row_stride = steps[matmul_plan.PLAN_ROW_STRIDE]
    density_column = steps[matmul_plan.PLAN_DENSITY_COLUMN]
    for row in range(row_count):
        raw_density = buffers.matmul.activations[row * row_stride + density_column]
        samples[network_layout.DENSITY * sample_stride + buffers.sample_indices[row]] = raw_density


def evaluate_colors(
    network: NetworkArrays, buffers: EvaluatorBuffers, samples: Floats, sample_stride: int, row_count: int
) -> None:
    """Continue the batch of `evaluate_densities`, and write the raw color of the samples with a positive WEIGHT.

    The color of the batch's other samples is undefined afterward.
    """
    steps = network.plan.steps
    activations = buffers.matmul.activations
    row_stride = steps[matmul_plan.PLAN_ROW_STRIDE]
    group_mask = 0
    for row in range(row_count):
        sample_index = buffers.sample_indices[row]
        if samples[network_layout.WEIGHT * sample_stride + sample_index] > 0:
            group_mask |= 1 << (row // SAMPLES_PER_GROUP)
            direction = get_sample_vector(samples, sample_stride, network_layout.VIEW_DIRECTION_X, sample_index)
            encode_direction(network, direction, activations, row * row_stride)

    start_offset = steps[matmul_plan.PLAN_COLOR_STEPS_OFFSET]
    stop_offset = steps[matmul_plan.PLAN_END_OFFSET]
    run_matmul_steps(network.plan, start_offset, stop_offset, buffers.matmul, group_mask)

    color_column = steps[matmul_plan.PLAN_COLOR_COLUMN]
    for row in range(row_count):
        for channel in range(3):
            raw_color = activations[row * row_stride + color_column + channel]
            samples[(network_layout.RED + channel) * sample_stride + buffers.sample_indices[row]] = raw_color


@kernel
def query_samples(
    network: NetworkArrays, buffers: EvaluatorBuffers, samples: Floats, sample_stride: int, sample_count: int
) -> None:
    """Compute the density of each sample, and the color of those with a positive WEIGHT.

    `samples` has SAMPLE_CHANNEL_COUNT * sample_stride values, and `sample_stride` is at least `sample_count` rounded
    up to a multiple of SAMPLES_PER_BATCH. The positions are overwritten.
    """
    for batch_start in range(0, sample_count, SAMPLES_PER_BATCH):
        batch_stop = batch_start + SAMPLES_PER_BATCH
        for sample_index in range(batch_start, batch_stop, LANE_COUNT):
            normalize_sample_position(
                network.int_uniforms, network.float_uniforms, network.support_mask, samples, sample_stride, sample_index
            )

        # List, without branching, the samples that can have density or that need a color.
        row_count = 0
        for sample_index in range(batch_start, min(batch_stop, sample_count)):
            buffers.sample_indices[row_count] = sample_index
            is_inside = samples[network_layout.IS_INSIDE * sample_stride + sample_index]
            weight = samples[network_layout.WEIGHT * sample_stride + sample_index]
            row_count += int(is_inside + weight > 0)

        evaluate_densities(network, buffers, samples, sample_stride, row_count)
        evaluate_colors(network, buffers, samples, sample_stride, row_count)
        for sample_index in range(batch_start, batch_stop, LANE_COUNT):
            activate_outputs(network.int_uniforms, network.float_uniforms, samples, sample_stride, sample_index)


class CpuFieldEvaluator:
    """A `FieldEvaluator` that runs on all CPU threads."""

    def __init__(self, network: Network, warp: PositionWarp) -> None:
        compiled = compile_network(network, warp)
        self.network_arrays = NetworkArrays(
            int_uniforms=compiled.int_uniforms,
            float_uniforms=compiled.float_uniforms,
            hash_table=compiled.hash_table,
            support_mask=compiled.support_mask,
            plan=build_matmul_plan(compiled),
        )

    def allocate_buffers(self) -> EvaluatorBuffers:
        """Allocate one thread's scratch memory."""
        return EvaluatorBuffers(
            matmul=allocate_matmul_buffers(self.network_arrays.plan),
            sample_indices=np.empty(SAMPLES_PER_BATCH + LANE_COUNT, np.int32),
        )

    def query_points(self, points: NDArray[Any], directions: NDArray[Any] | None = None) -> tuple[Floats, Floats]:
        """Return the density (N,) and color (3, N) at `points` (3, N). See `FieldEvaluator.query_points`."""
        point_count = points.shape[1]
        density = np.empty(point_count, np.float32)
        color = np.empty((3, 0 if directions is None else point_count), np.float32)
        sample_stride = min(round_up_to_multiple(point_count, SAMPLES_PER_BATCH), QUERY_SAMPLES_PER_JOB) + LANE_COUNT

        def run_jobs(jobs: Iterator[slice]) -> None:
            buffers = self.allocate_buffers()
            samples = np.zeros((network_layout.SAMPLE_CHANNEL_COUNT, sample_stride), np.float32)
            if directions is not None:
                samples[network_layout.WEIGHT] = 1
            for job in jobs:
                sample_count = job.stop - job.start
                channels = samples[:, :sample_count]
                channels[network_layout.POSITION_X : network_layout.POSITION_Z + 1] = points[:, job]
                if directions is not None:
                    channels[network_layout.VIEW_DIRECTION_X : network_layout.VIEW_DIRECTION_Z + 1] = directions[:, job]
                query_samples(self.network_arrays, buffers, samples, sample_stride, sample_count)
                density[job] = channels[network_layout.DENSITY]
                if directions is not None:
                    color[:, job] = channels[network_layout.RED : network_layout.BLUE + 1]

        run_with_shared_queue(run_jobs, split_into_slices(point_count, QUERY_SAMPLES_PER_JOB))
        return density, color
