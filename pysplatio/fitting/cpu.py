"""The CPU training backend, which runs the forward pass, the loss, the backward pass and Adam on the thread pool.

The result does not depend on the thread count.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from pysplatio.fitting.losses import LossBuffers, compute_loss_stage
from pysplatio.fitting.optimizer import OptimizerBuffers, apply_adam_step
from pysplatio.kernels import kernel
from pysplatio.kernels.dtypes import Floats, Longs, allocate_aligned
from pysplatio.kernels.simd import LANE_COUNT, load, store
from pysplatio.renderer.splats.cpu.backward import (
    BackwardImages,
    IntersectionAccumulators,
    compute_accumulator_offsets,
    rasterize_tiles_backward,
)
from pysplatio.renderer.splats.cpu.binning import GaussianArrays
from pysplatio.renderer.splats.cpu.rasterizer import CpuRasterizer, CpuTileIntersections
from pysplatio.renderer.splats.gradient_layout import ACCUMULATOR_FLOAT_COUNT
from pysplatio.renderer.splats.layout import TILE_SIZE
from pysplatio.renderer.splats.packing import PackedSplats
from pysplatio.renderer.splats.projection_backward import project_gaussians_backward
from pysplatio.renderer.view import View
from pysplatio.runtime.threads import parallel_map, split_into_slices

# The Gaussians in one optimizer job. It must be a multiple of LANE_COUNT.
ROWS_PER_JOB = 2**13
# The RGB values in one loss job.
LOSS_VALUES_PER_JOB = 2**17


class ViewGradients(NamedTuple):
    """The result of one view's tile backward pass, with the projection that it belongs to.

    Attributes:
        row_offsets: As in `IntersectionAccumulators`.
        accumulator_rows: ACCUMULATOR_FLOAT_COUNT floats for each tile intersection.
        projected_gaussians: PROJECTED_STRIDE floats for each Gaussian.
        uniforms: The view uniforms.
    """

    row_offsets: Longs
    accumulator_rows: Floats
    projected_gaussians: Floats
    uniforms: Floats


@kernel
def compute_loss_range(stage: int, start: int, stop: int, buffers: LossBuffers) -> None:
    """Run one stage of the loss on the RGB values from `start` to `stop`, which index `buffers.rgb`.

    `stop` must be at least LANE_COUNT.
    """
    rgb, target, uniforms, channels, channel_stride, padding, row_stride = buffers
    for vector_start in range(start, stop, LANE_COUNT):
        # The last vector is moved back to end at `stop`. Computing a value twice is harmless.
        value_index = min(vector_start, stop - LANE_COUNT)
        compute_loss_stage(stage, value_index, rgb, target, uniforms, channels, channel_stride, padding, row_stride)


@kernel
def optimize_gaussian_range(
    start: int,
    stop: int,
    view: ViewGradients,
    block_accumulators: Floats,
    optimizer: OptimizerBuffers,
    gaussians: GaussianArrays,
) -> None:
    """Backpropagate through the projection and apply Adam, for the Gaussians from `start` to `stop`.

    Both bounds must be multiples of LANE_COUNT. `block_accumulators` is LANE_COUNT * ACCUMULATOR_FLOAT_COUNT floats of
    scratch memory. The Gaussians' rows in `view.accumulator_rows` are reset to zero, for the next step.
    """
    row_offsets, accumulator_rows, projected_gaussians, uniforms = view
    gradients, hyperparameters, moments = optimizer
    geometry, sh, sh_degree = gaussians
    for block_start in range(start, stop, LANE_COUNT):
        # Sum each Gaussian's rows over its tiles. A row is one vector.
        for lane in range(LANE_COUNT):
            # A literal 0.0 would be typed as a scalar, not as a vector.
            total = load(uniforms, 0) * 0.0
            for row in range(row_offsets[block_start + lane], row_offsets[block_start + lane + 1]):
                total += load(accumulator_rows, row * ACCUMULATOR_FLOAT_COUNT)
                store(accumulator_rows, row * ACCUMULATOR_FLOAT_COUNT, 0.0)
            store(block_accumulators, lane * ACCUMULATOR_FLOAT_COUNT, total)
        project_gaussians_backward(
            block_start, block_accumulators, 0, projected_gaussians, geometry, sh, sh_degree, uniforms, gradients
        )
        apply_adam_step(block_start, gradients, hyperparameters, moments, geometry, sh, sh_degree)


class CpuTrainingBackend:
    """Trains packed splats in place, on the CPU. `CudaTrainingBackend` has the same interface.

    Attributes:
        geometry: The current AoSoA geometry.
        sh: The current AoSoA SH coefficients.
    """

    def __init__(self, splats: PackedSplats) -> None:
        self.geometry = splats.geometry
        self.sh = splats.sh
        self._gaussians = GaussianArrays(geometry=splats.geometry, sh=splats.sh, sh_degree=splats.sh_degree)
        self._padded_count = splats.padded_count
        self._rasterizer = CpuRasterizer(splats)
        # It is all zeros between steps.
        self._accumulator_rows = self.allocate_zeros(0)

    def allocate_zeros(self, length: int) -> Floats:
        """Allocate a flat float32 array of zeros."""
        array = allocate_aligned(length, np.float32)
        array.fill(0)
        return array

    def to_device(self, array: Floats) -> Floats:
        """Return `array` itself, because the device is the host."""
        return array

    def to_host(self, array: Floats) -> Floats:
        """Return `array` itself, because the device is the host."""
        return array

    @contextmanager
    def rasterize_forward(self, view: View) -> Iterator[tuple[Floats, CpuTileIntersections]]:
        """Yield the view's flat RGB image, and its tile intersections, which are valid only inside the block."""
        with self._rasterizer.intersect_tiles(view) as intersections:
            yield self._rasterizer.rasterize_forward(intersections, view).rgb.reshape(-1), intersections

    def run_loss_stage(self, stage: int, value_count: int, buffers: LossBuffers) -> None:
        """Run one stage of the loss on all `value_count` RGB values, which must fill at least one SIMD vector."""
        if value_count < LANE_COUNT:
            raise ValueError(f"value_count must be at least {LANE_COUNT}, got {value_count}")
        parallel_map(
            lambda values: compute_loss_range(stage, values.start, values.stop, buffers),
            split_into_slices(value_count, LOSS_VALUES_PER_JOB),
        )

    def backpropagate_and_update(
        self,
        view: View,
        intersections: CpuTileIntersections,
        rgb: Floats,
        grad_rgb: Floats,
        buffers: OptimizerBuffers,
    ) -> None:
        """Backpropagate the loss's gradient to the Gaussians, and apply one Adam step to them.

        Args:
            view: The view that was passed to `rasterize_forward`.
            intersections: The tile intersections that `rasterize_forward` yielded.
            rgb: The flat image that `rasterize_forward` yielded.
            grad_rgb: The gradient of the loss with respect to `rgb`.
            buffers: Its gradients and moments are updated.
        """
        width, height = view.supersampled_size
        images = BackwardImages(width=width, height=height, rgb=rgb, grad_rgb=grad_rgb)
        accumulators = self._prepare_accumulators(intersections)
        intersections.launch_tile_kernel(rasterize_tiles_backward, images, accumulators)

        view_gradients = ViewGradients(
            row_offsets=accumulators.row_offsets,
            accumulator_rows=accumulators.rows,
            projected_gaussians=intersections.projected_gaussians,
            uniforms=view.pack_uniforms(TILE_SIZE),
        )

        def optimize_rows(rows: slice) -> None:
            block_accumulators = allocate_aligned(LANE_COUNT * ACCUMULATOR_FLOAT_COUNT, np.float32)
            optimize_gaussian_range(rows.start, rows.stop, view_gradients, block_accumulators, buffers, self._gaussians)

        parallel_map(optimize_rows, split_into_slices(self._padded_count, ROWS_PER_JOB))

    def _prepare_accumulators(self, intersections: CpuTileIntersections) -> IntersectionAccumulators:
        """Assign a zeroed row to each tile intersection."""
        tile_rects = intersections.tile_rects
        row_offsets = intersections.get_scratch_buffer("accumulator_row_offsets", self._padded_count + 1, np.int64)
        compute_accumulator_offsets(
            tile_rects.extents, self._padded_count, intersections.max_tiles_per_gaussian, row_offsets
        )
        required_length = int(row_offsets[self._padded_count]) * ACCUMULATOR_FLOAT_COUNT
        if len(self._accumulator_rows) < required_length:
            # 50% of headroom makes further growth rare.
            self._accumulator_rows = self.allocate_zeros(required_length + required_length // 2)
        return IntersectionAccumulators(tile_rects=tile_rects, row_offsets=row_offsets, rows=self._accumulator_rows)
