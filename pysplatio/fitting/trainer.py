"""Trains Gaussians on one image at a time.

`Trainer` runs single steps on a fixed set of Gaussians, and `TrainingLoop` runs rounds of steps within a budget.
`train_with_densification` alternates those rounds with densification.
"""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

import numpy as np

from pysplatio.fitting import layout as adam_layout
from pysplatio.fitting.budget import TrainingPhase
from pysplatio.fitting.config import (
    DEFAULT_TRAINING_SCHEDULE,
    LearningRates,
    ModelLimits,
    TrainingConfig,
    TrainingSchedule,
)
from pysplatio.fitting.cpu import CpuTrainingBackend
from pysplatio.fitting.datasets import TrainingSample
from pysplatio.fitting.densification import densify_and_prune
from pysplatio.fitting.losses import CHANNEL_RESIDUAL, PIXEL_STRIDE, SSIM_WINDOW_RADIUS, LossBuffers
from pysplatio.fitting.optimizer import OptimizerBuffers
from pysplatio.geometry.spherical_harmonics import resize_sh_coefficients
from pysplatio.kernels.dtypes import Floats
from pysplatio.renderer.splats.gradient_layout import SH_BASIS
from pysplatio.renderer.splats.packing import (
    PackedSplats,
    pack_activated_splats,
    unpack_activated_splats,
    unpack_aosoa_blocks,
)
from pysplatio.renderer.view import View
from pysplatio.scene import Scene
from pysplatio.scene.activation import ActivatedSplats
from pysplatio.scene.camera import ImageSize

# The MSE of a step is estimated from every so many values. A prime stride samples every channel and every column.
MSE_SAMPLE_STRIDE = 13
# These are added to an MSE, so that its inverse root and its PSNR stay finite.
RMSE_NORMALIZATION_EPSILON = 1e-8
PSNR_EPSILON = 1e-10
# The reported PSNR is the mean over this many steps.
PSNR_WINDOW_STEPS = 100
# The learning rates decay to this fraction.
FINAL_LR_FACTOR = 0.02


class Trainer:
    """Holds Gaussians and their Adam state on a device, and optimizes them one step at a time.

    Args:
        metadata: Gives the rendering mode, the origin and the color space. Its Gaussians are ignored.
        splats: The initial Gaussians. They are copied.
        config: The loss and the fixed hyperparameters.
        device: "cpu" or "cuda".
    """

    def __init__(self, metadata: Scene, splats: ActivatedSplats, config: TrainingConfig, device: str) -> None:
        self._metadata = metadata
        self._config = config
        self._gaussian_count = len(splats)
        packed = pack_activated_splats(splats)
        self._backend = _create_backend(packed, device)
        coefficient_count = splats.sh.shape[1]
        moment_component_count = adam_layout.SH_FIRST_MOMENT + 3 * coefficient_count
        self._moments = self._backend.allocate_zeros(packed.padded_count * moment_component_count)
        self._gradients = self._backend.allocate_zeros(packed.padded_count * (SH_BASIS + coefficient_count))
        is_linear = metadata.color_space == "linear"
        self._loss_uniforms = self._backend.to_device(config.loss_weights.pack_uniforms(is_linear))
        self._loss_channels: Any = None
        self._loss_image_size: ImageSize | None = None

    def run_step(self, sample: TrainingSample, learning_rates: LearningRates) -> float:
        """Run the forward pass, the loss, the backward pass and Adam. Return the estimated MSE before the update."""
        backend = self._backend
        view = View(sample.camera, self._metadata.mode, self._metadata.origin, sample.background, supersample=1)
        with backend.rasterize_forward(view) as (rgb, intersections):
            target = backend.to_device(sample.rgb.reshape(-1))
            grad_rgb, residuals = self._compute_loss_gradient(rgb, target, sample.camera.size)
            mse = float(np.square(backend.to_host(residuals[::MSE_SAMPLE_STRIDE])).mean(dtype=float))
            loss_weight = sample.weight
            if self._config.normalize_by_rmse:
                loss_weight = loss_weight / math.sqrt(mse + RMSE_NORMALIZATION_EPSILON)
            hyperparameters = backend.to_device(self._pack_hyperparameters(learning_rates, loss_weight))
            buffers = OptimizerBuffers(
                gradients=self._gradients, hyperparameters=hyperparameters, moments=self._moments
            )
            backend.backpropagate_and_update(view, intersections, rgb, grad_rgb, buffers)
        return mse

    def get_splats(self) -> ActivatedSplats:
        """Return a copy of the current Gaussians on the host."""
        geometry = self._backend.to_host(self._backend.geometry)
        sh = self._backend.to_host(self._backend.sh)
        return unpack_activated_splats(geometry, sh, self._gaussian_count)

    def get_mean_grad2d(self) -> Floats:
        """Return the mean norm of each Gaussian's 2D gradient over the steps in which it was visible, (N,)."""
        moments: Any = unpack_aosoa_blocks(self._backend.to_host(self._moments), self._gaussian_count)
        return moments[:, adam_layout.GRAD2D_SUM] / moments[:, adam_layout.VISIBLE_COUNT].clip(1)

    def get_gradients(self) -> Floats:
        """Return the gradients of the last step, one row for each Gaussian. `gradient_layout` gives the columns."""
        return unpack_aosoa_blocks(self._backend.to_host(self._gradients), self._gaussian_count)

    def _compute_loss_gradient(self, rgb: Any, target: Any, size: ImageSize) -> tuple[Any, Any]:
        """Return the gradient of the loss with respect to `rgb`, and the residuals. All are flat device arrays."""
        loss_weights = self._config.loss_weights
        width, height = size
        row_stride = PIXEL_STRIDE * width
        value_count = row_stride * height
        padding = SSIM_WINDOW_RADIUS * (row_stride + PIXEL_STRIDE)
        channel_stride = value_count + 2 * padding
        if self._loss_image_size != size:
            self._loss_channels = self._backend.allocate_zeros(loss_weights.channel_count * channel_stride)
            self._loss_image_size = size
        buffers = LossBuffers(
            rgb=rgb,
            target=target,
            uniforms=self._loss_uniforms,
            channels=self._loss_channels,
            channel_stride=channel_stride,
            padding=padding,
            row_stride=row_stride,
        )
        for stage in range(loss_weights.stage_count):
            self._backend.run_loss_stage(stage, value_count, buffers)
        return buffers.get_channel(loss_weights.gradient_channel), buffers.get_channel(CHANNEL_RESIDUAL)

    def _pack_hyperparameters(self, learning_rates: LearningRates, loss_weight: float) -> Floats:
        hyperparameters = np.empty(adam_layout.HYPERPARAMETER_COUNT, np.float32)
        hyperparameters[adam_layout.MEANS_LR] = learning_rates.means_lr
        hyperparameters[adam_layout.SCALES_LR] = learning_rates.scales_lr
        hyperparameters[adam_layout.QUATS_LR] = learning_rates.quats_lr
        hyperparameters[adam_layout.OPACITIES_LR] = learning_rates.opacities_lr
        hyperparameters[adam_layout.SH0_LR] = learning_rates.sh0_lr
        hyperparameters[adam_layout.SHN_LR] = learning_rates.shN_lr
        hyperparameters[adam_layout.FILTER_RADIUS_WORLD] = self._config.filter_radius_world
        hyperparameters[adam_layout.MAX_SCALE] = self._config.max_scale
        hyperparameters[adam_layout.EPSILON] = self._config.adam_epsilon
        hyperparameters[adam_layout.LOSS_WEIGHT] = loss_weight
        return hyperparameters


def _create_backend(splats: PackedSplats, device: str) -> Any:
    if device == "cuda":
        from pysplatio.fitting.cuda import CudaTrainingBackend

        return CudaTrainingBackend(splats)
    return CpuTrainingBackend(splats)


@dataclass(frozen=True)
class TrainingLoop:
    """Runs rounds of training steps within one phase. The set of Gaussians may change between rounds.

    Attributes:
        metadata: As in `Trainer`.
        config: As in `Trainer`.
        samples: Each step takes one. If they run out, the phase ends.
        phase: Counts the steps and the time of all the rounds.
        device: "cpu" or "cuda".
    """

    metadata: Scene
    config: TrainingConfig
    samples: Iterator[TrainingSample]
    phase: TrainingPhase
    device: str
    _recent_psnrs: deque[float] = field(default_factory=lambda: deque(maxlen=PSNR_WINDOW_STEPS))

    @property
    def psnr(self) -> float:
        """The mean PSNR of the last PSNR_WINDOW_STEPS steps, in dB. It is 0 before the first step."""
        return fmean(self._recent_psnrs or [0])

    def run_round(
        self,
        splats: ActivatedSplats,
        end_fraction: float,
        learning_rates: LearningRates,
        lr_decay_interval: tuple[float, float],
    ) -> tuple[ActivatedSplats, Floats]:
        """Train with a fresh Adam state until `end_fraction` of the phase is complete.

        Args:
            splats: The initial Gaussians. They are not modified.
            end_fraction: The `completed_fraction` of the phase at which the round ends.
            learning_rates: The rates before they decay.
            lr_decay_interval: The fractions of the phase between which the rates decay linearly to FINAL_LR_FACTOR.

        Returns:
            The trained Gaussians, and their mean 2D gradients for densification, (N,).
        """
        if self.phase.completed_fraction >= end_fraction:
            return splats, np.zeros(len(splats), np.float32)
        trainer = Trainer(self.metadata, splats, self.config, self.device)
        while (completed_fraction := self.phase.completed_fraction) < end_fraction:
            sample = next(self.samples, None)
            if sample is None:
                self.phase.mark_dataset_exhausted()
                break
            lr_factor = np.interp(completed_fraction, lr_decay_interval, (1, FINAL_LR_FACTOR)).item()
            mse = trainer.run_step(sample, learning_rates.scale_by(lr_factor))
            self._recent_psnrs.append(-10 * math.log10(mse + PSNR_EPSILON))
            self.phase.record_step(self.psnr)
        return trainer.get_splats(), trainer.get_mean_grad2d()


def train_with_densification(
    metadata: Scene,
    splats: ActivatedSplats,
    samples: Iterator[TrainingSample],
    phase: TrainingPhase,
    filter_radius_world: float,
    limits: ModelLimits,
    device: str,
    schedule: TrainingSchedule = DEFAULT_TRAINING_SCHEDULE,
) -> tuple[ActivatedSplats, float]:
    """Train for all of `phase`. Before each round, densify, prune, and raise the SH degree if that is due.

    `TrainingLoop` and `TrainingConfig` describe the arguments.

    Returns:
        The Gaussians and their PSNR in dB. If the phase ends before the last round, they are those of the best round.
    """
    extent = float(np.ptp(splats.means, axis=0).max() + splats.scales.max())
    config = TrainingConfig(
        loss_weights=schedule.loss_weights,
        filter_radius_world=filter_radius_world,
        max_scale=extent * schedule.max_scale_fraction,
        adam_epsilon=schedule.adam_epsilon,
    )
    loop = TrainingLoop(metadata, config, samples, phase, device)
    initial_sh_degree = splats.sh_degree
    mean_grad2d = np.zeros(len(splats), np.float32)
    best_splats = splats
    best_psnr = -math.inf
    for round_index in range(schedule.short_round_count + 1):
        is_last_round = round_index == schedule.short_round_count
        sh_degree = min(limits.max_sh_degree, initial_sh_degree + round_index // schedule.rounds_per_sh_degree)
        splats = replace(splats, sh=resize_sh_coefficients(splats.sh, sh_degree))
        splats = densify_and_prune(splats, mean_grad2d, filter_radius_world, limits.max_count)
        end_fraction = 1 if is_last_round else (round_index + 1) * schedule.short_round_fraction
        splats, mean_grad2d = loop.run_round(splats, end_fraction, schedule.learning_rates, schedule.lr_decay_interval)
        # The rates decay to almost zero in the last round, so it is the best even if its noisy PSNR is lower.
        if round_index == 0 or is_last_round or loop.psnr >= best_psnr:
            best_splats = splats
            best_psnr = loop.psnr
        if phase.completed_fraction == 1:
            break
    return best_splats, best_psnr
