"""The CPU ray marcher. The rays of a small tile advance together, and their samples form one batch for the network."""

import math
from collections.abc import Iterator
from functools import cache, partial
from typing import NamedTuple, cast

import numpy as np

from pysplatio.fields import Field
from pysplatio.fields import layout as network_layout
from pysplatio.fields.cpu import CpuFieldEvaluator, EvaluatorBuffers, NetworkArrays, evaluate_colors, evaluate_densities
from pysplatio.fields.encoding import normalize_sample_position
from pysplatio.fields.occupancy_grid import build_skip_grid, get_occupancy_grid
from pysplatio.fields.sparse_matmul import SAMPLES_PER_BATCH
from pysplatio.kernels import kernel
from pysplatio.kernels.dtypes import Bytes, Floats, allocate_aligned
from pysplatio.kernels.simd import LANE_COUNT, compress_store_indices, load
from pysplatio.renderer.fields import layout as ray_layout
from pysplatio.renderer.fields.ray_marching import (
    accumulate_sample_color,
    compute_compositing_weight,
    finalize_ray,
    generate_sample,
    initialize_ray,
)
from pysplatio.renderer.fields.strips import MAX_RAYS_PER_STRIP, ColorAlphaDepth, render_in_strips
from pysplatio.renderer.fields.uniforms import build_marching_uniforms, should_use_cutout
from pysplatio.renderer.view import View
from pysplatio.runtime.threads import run_with_shared_queue, split_into_slices

# A tile has one ray for each sample of a batch, and sample i belongs to ray i. This is the stride of both arrays.
RAYS_PER_TILE = SAMPLES_PER_BATCH
# In rays per side.
RAY_TILE_SIZE = math.isqrt(RAYS_PER_TILE)
RAY_TILES_PER_JOB = 32


def _extract_even_bits(morton_code: int) -> int:
    return (morton_code & 1) | ((morton_code >> 1) & 2) | ((morton_code >> 2) & 4)


# The position of each ray within its tile. In Morton order, each group of four samples comes from a 2 x 2 block of
# rays, whose activations are the most alike.
RAY_OFFSETS_X = np.array([_extract_even_bits(ray_index) for ray_index in range(RAYS_PER_TILE)], np.float32)
RAY_OFFSETS_Y = np.array([_extract_even_bits(ray_index >> 1) for ray_index in range(RAYS_PER_TILE)], np.float32)


class MarchingInputs(NamedTuple):
    """The read-only arrays of one view.

    Attributes:
        ray_uniforms: RAY_UNIFORM_COUNT values.
        skip_grid: The result of `build_skip_grid`.
        ray_offsets_x: RAY_OFFSETS_X. A kernel cannot read a global array.
        ray_offsets_y: RAY_OFFSETS_Y.
    """

    ray_uniforms: Floats
    skip_grid: Bytes
    ray_offsets_x: Floats
    ray_offsets_y: Floats


class TileBuffers(NamedTuple):
    """One thread's scratch memory.

    Attributes:
        rays: RAY_CHANNEL_COUNT * RAYS_PER_TILE values.
        samples: SAMPLE_CHANNEL_COUNT * RAYS_PER_TILE values.
        evaluator: The network's scratch memory.
    """

    rays: Floats
    samples: Floats
    evaluator: EvaluatorBuffers


class StripOutput(NamedTuple):
    """The rows of the supersampled image that are being rendered.

    Attributes:
        accumulators: Shape (ACCUMULATOR_CHANNEL_COUNT, height, width).
        width: The number of rays per row.
        height: The number of rows.
        first_row: The image row at which the strip starts.
    """

    accumulators: Floats
    width: int
    height: int
    first_row: int


def initialize_tile_rays(inputs: MarchingInputs, rays: Floats, left: int, top: int) -> None:
    """Initialize the rays of the tile whose first pixel in the supersampled image is (left, top)."""
    for ray_index in range(0, RAYS_PER_TILE, LANE_COUNT):
        pixel_x = load(inputs.ray_offsets_x, ray_index) + (left + 0.5)
        pixel_y = load(inputs.ray_offsets_y, ray_index) + (top + 0.5)
        initialize_ray(inputs.ray_uniforms, rays, RAYS_PER_TILE, ray_index, pixel_x, pixel_y)


def write_tile_rays(inputs: MarchingInputs, rays: Floats, output: StripOutput, left: int, top: int) -> None:
    """Finalize the rays of the tile at (left, top) within the strip, and write those that are inside the strip."""
    for ray_index in range(0, RAYS_PER_TILE, LANE_COUNT):
        finalize_ray(inputs.ray_uniforms, rays, RAYS_PER_TILE, ray_index)
    for ray_index in range(RAYS_PER_TILE):
        column = left + int(inputs.ray_offsets_x[ray_index])
        row = top + int(inputs.ray_offsets_y[ray_index])
        if column < output.width and row < output.height:
            for channel in range(ray_layout.ACCUMULATOR_CHANNEL_COUNT):
                output_index = (channel * output.height + row) * output.width + column
                output.accumulators[output_index] = rays[channel * RAYS_PER_TILE + ray_index]


@kernel
def march_tiles(
    network: NetworkArrays,
    inputs: MarchingInputs,
    buffers: TileBuffers,
    output: StripOutput,
    start_tile: int,
    stop_tile: int,
) -> None:
    """Render a range of a strip's tiles, which are in row-major order. The argument types state the buffer sizes."""
    int_uniforms = network.int_uniforms
    float_uniforms = network.float_uniforms
    rays, samples, evaluator_buffers = buffers
    stride = RAYS_PER_TILE
    tile_count_x = (output.width + RAY_TILE_SIZE - 1) // RAY_TILE_SIZE
    for tile_index in range(start_tile, stop_tile):
        left = tile_index % tile_count_x * RAY_TILE_SIZE
        top = tile_index // tile_count_x * RAY_TILE_SIZE
        initialize_tile_rays(inputs, rays, left, output.first_row + top)
        while True:
            # Generate the next sample of each ray, and list those that exist for the evaluator.
            sample_count = 0
            for i in range(0, RAYS_PER_TILE, LANE_COUNT):
                generate_sample(inputs.ray_uniforms, inputs.skip_grid, rays, stride, i, samples, stride, i)
                normalize_sample_position(int_uniforms, float_uniforms, network.support_mask, samples, stride, i)
                has_sample = load(samples, network_layout.INTERVAL_LENGTH * stride + i) > 0.0
                sample_count = compress_store_indices(evaluator_buffers.sample_indices, sample_count, has_sample, i)
            if sample_count == 0:
                break

            evaluate_densities(network, evaluator_buffers, samples, stride, sample_count)
            for i in range(0, RAYS_PER_TILE, LANE_COUNT):
                compute_compositing_weight(int_uniforms, float_uniforms, rays, stride, i, samples, stride, i)
            evaluate_colors(network, evaluator_buffers, samples, stride, sample_count)
            for i in range(0, RAYS_PER_TILE, LANE_COUNT):
                accumulate_sample_color(int_uniforms, rays, stride, i, samples, stride, i)
        write_tile_rays(inputs, rays, output, left, top)


class CpuRayMarcher:
    """A `RayMarcher` that runs on all CPU threads. Creating it builds the field's occupancy grid if there is none."""

    def __init__(self, field: Field, max_rays_per_strip: int = MAX_RAYS_PER_STRIP) -> None:
        self._field = field
        self._max_rays_per_strip = max_rays_per_strip
        self._occupancy_grid = get_occupancy_grid(field)
        self._get_skip_grid = cache(partial(build_skip_grid, self._occupancy_grid))

    def render_view(self, view: View) -> ColorAlphaDepth:
        """Return the color, alpha and depth images of a view."""
        inputs = MarchingInputs(
            ray_uniforms=build_marching_uniforms(self._field, self._occupancy_grid, view),
            skip_grid=self._get_skip_grid(should_use_cutout(self._field, view)),
            ray_offsets_x=RAY_OFFSETS_X,
            ray_offsets_y=RAY_OFFSETS_Y,
        )
        width, _ = view.supersampled_size
        return render_in_strips(view, partial(self._march_rows, inputs, width), self._max_rays_per_strip)

    def _march_rows(self, inputs: MarchingInputs, width: int, rows: slice) -> Floats:
        evaluator = cast(CpuFieldEvaluator, self._field.evaluator)
        height = rows.stop - rows.start
        output = StripOutput(
            accumulators=np.empty((ray_layout.ACCUMULATOR_CHANNEL_COUNT, height, width), np.float32),
            width=width,
            height=height,
            first_row=rows.start,
        )

        def run_jobs(jobs: Iterator[slice]) -> None:
            buffers = TileBuffers(
                rays=allocate_aligned(ray_layout.RAY_CHANNEL_COUNT * RAYS_PER_TILE, np.float32),
                samples=np.zeros(network_layout.SAMPLE_CHANNEL_COUNT * RAYS_PER_TILE, np.float32),
                evaluator=evaluator.allocate_buffers(),
            )
            for job in jobs:
                march_tiles(evaluator.network_arrays, inputs, buffers, output, job.start, job.stop)

        tile_count = math.ceil(width / RAY_TILE_SIZE) * math.ceil(height / RAY_TILE_SIZE)
        run_with_shared_queue(run_jobs, split_into_slices(tile_count, RAY_TILES_PER_JOB))
        return output.accumulators
