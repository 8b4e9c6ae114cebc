"""Launches the GPU kernels of a training step: the forward pass, the loss, the backward pass and Adam."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import cupy
import numpy as np
from cupyx import jit

from pysplatio.fitting.losses import LossBuffers, compute_loss_stage
from pysplatio.fitting.optimizer import OptimizerBuffers, apply_adam_step
from pysplatio.kernels.cuda.launch import launch_elementwise, use_device
from pysplatio.kernels.dtypes import Floats, int32, int64
from pysplatio.renderer.splats.cuda.rasterizer import CudaRasterizer, CudaTileIntersections
from pysplatio.renderer.splats.packing import PackedSplats
from pysplatio.renderer.view import View


def compute_loss_kernel(
    stage: int,
    value_count: int,
    rgb: Floats,
    target: Floats,
    uniforms: Floats,
    channels: Floats,
    channel_stride: int,
    padding: int,
    row_stride: int,
) -> None:
    """Run one stage of the loss for one value in each thread. `compute_loss_stage` gives the sizes of the buffers."""
    index = int32(jit.grid(1))
    if index < value_count:
        compute_loss_stage(stage, index, rgb, target, uniforms, channels, channel_stride, padding, row_stride)


def apply_adam_kernel(
    gaussian_count: int,
    gradients: Floats,
    hyperparameters: Floats,
    moments: Floats,
    geometry: Floats,
    sh: Floats,
    sh_degree: int,
) -> None:
    """Update one Gaussian in each thread. `apply_adam_step` gives the sizes of the buffers."""
    index = int64(jit.grid(1))
    if index < gaussian_count:
        apply_adam_step(index, gradients, hyperparameters, moments, geometry, sh, sh_degree)


class CudaTrainingBackend:
    """The device operations of `Trainer` on the GPU. It has the same methods as `CpuTrainingBackend`.

    Attributes:
        geometry: The packed geometry on the device, which each step updates in place.
        sh: The packed SH coefficients, likewise.
    """

    def __init__(self, splats: PackedSplats) -> None:
        self._gaussian_count = splats.padded_count
        self._sh_degree = splats.sh_degree
        self._rasterizer = CudaRasterizer(splats)
        self.geometry = self._rasterizer.geometry
        self.sh = self._rasterizer.sh

    def allocate_zeros(self, length: int) -> Any:
        """Return a device array of `length` float32 zeros."""
        with use_device(self._rasterizer.device):
            array = cupy.empty(length, np.float32)
            array.fill(0)
        return array

    def to_device(self, array: Any) -> Any:
        """Copy a NumPy array to the device. An array that is already there is returned as it is."""
        with use_device(self._rasterizer.device):
            return cupy.asarray(array) if isinstance(array, np.ndarray) else array

    def to_host(self, array: Any) -> Floats:
        """Copy a device array to the host, which synchronizes."""
        with use_device(self._rasterizer.device):
            return array.get()

    @contextmanager
    def rasterize_forward(self, view: View) -> Iterator[tuple[Any, CudaTileIntersections]]:
        """Yield the flat RGB image and the intersections. The rest of the step must run inside the `with` block."""
        with self._rasterizer.intersect_tiles(view) as intersections:
            rgb = self._rasterizer.rasterize_forward(intersections, view)[0]
            yield rgb.reshape(-1), intersections

    def run_loss_stage(self, stage: int, value_count: int, buffers: LossBuffers) -> None:
        """Run one stage of the loss on all `value_count` RGB values."""
        launch_elementwise(compute_loss_kernel, value_count, stage=stage, value_count=value_count, **buffers._asdict())

    def backpropagate_and_update(
        self, view: View, intersections: CudaTileIntersections, rgb: Any, grad_rgb: Any, buffers: OptimizerBuffers
    ) -> None:
        """Run the backward pass from `grad_rgb`, and apply one Adam step to `geometry` and `sh`."""
        self._rasterizer.rasterize_backward(
            intersections, view, rgb=rgb, grad_rgb=grad_rgb, gradients=buffers.gradients
        )
        launch_elementwise(
            apply_adam_kernel,
            self._gaussian_count,
            gaussian_count=self._gaussian_count,
            gradients=buffers.gradients,
            hyperparameters=buffers.hyperparameters,
            moments=buffers.moments,
            geometry=self.geometry,
            sh=self.sh,
            sh_degree=self._sh_degree,
        )
