"""Checks the backward pass and the loss against finite differences of an independent float64 implementation."""

from functools import cache
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest
from scipy.ndimage import correlate1d
from scipy.spatial.transform import Rotation

import pysplatio as sio
from pysplatio.fitting.config import DEFAULT_LEARNING_RATES, TrainingConfig
from pysplatio.fitting.datasets import TrainingSample
from pysplatio.fitting.losses import LossWeights
from pysplatio.fitting.trainer import Trainer
from pysplatio.geometry.color import linear_to_srgb
from pysplatio.renderer.splats.gradient_layout import (
    GRAD_COLOR,
    GRAD_LOG_SCALE,
    GRAD_OPACITY_LOGIT,
    GRAD_ROTATION,
    GRAD_TRANSLATION,
    SH_BASIS,
    VISIBILITY_WEIGHT,
)
from pysplatio.scene.activation import activate_splats
from tests.support import reference
from tests.support.gradients import GRADIENT_BACKGROUND, GRADIENT_CAMERA, make_edge_case_splats

FINITE_DIFFERENCE_STEP = 1e-7
# The three edge cases, an ordinary Gaussian, and one in the second AoSoA block.
CHECKED_ROWS = (0, 1, 2, 9, 17)
MAX_CHECKED_COMPONENTS_PER_ROW = 4
TARGET_IMAGE = (
    np.random.default_rng(1).uniform(0.05, 0.95, (GRADIENT_CAMERA.height, GRADIENT_CAMERA.width, 3)).astype(np.float32)
)


class GradientCase(NamedTuple):
    sh_degree: int
    filter_name: str
    color_space: str
    loss_weights: LossWeights

    def make_scene(self):
        mode = sio.DrawingMode(self.filter_name, 0.6)
        return sio.Scene(make_edge_case_splats(self.sh_degree), mode, self.color_space)


def compute_ssim_map(x, y):
    """Return SSIM for each value. The window is zero beyond the top and bottom, and wraps into the adjacent rows."""
    taps = np.exp(-0.5 * (np.arange(-5, 6) / 1.5) ** 2)
    taps /= taps.sum()

    def compute_window_mean(values):
        horizontal_mean = correlate1d(values.reshape(-1, 3), taps, axis=0, mode="constant")
        return correlate1d(horizontal_mean.reshape(values.shape), taps, axis=0, mode="constant")

    mean_x = compute_window_mean(x)
    mean_y = compute_window_mean(y)
    variance_sum = compute_window_mean(x**2 + y**2) - mean_x**2 - mean_y**2
    covariance = compute_window_mean(x * y) - mean_x * mean_y
    luminance = (2 * mean_x * mean_y + 0.01**2) / (mean_x**2 + mean_y**2 + 0.01**2)
    contrast = (2 * covariance + 0.03**2) / (variance_sum + 0.03**2)
    return luminance * contrast


def compute_reference_loss(scene, splats, loss_weights):
    """Return the loss of `scene` with its Gaussians replaced by `splats`, whose arrays are float64."""
    float64_scene = SimpleNamespace(splats=splats, mode=scene.mode, origin=scene.origin)
    rgb = reference.render_scene(float64_scene, GRADIENT_CAMERA, GRADIENT_BACKGROUND)[0]
    target = TARGET_IMAGE.astype(float)
    if scene.color_space == "linear":
        rgb = linear_to_srgb(rgb)
        target = linear_to_srgb(target)
    losses = loss_weights.l1 * np.abs(rgb - target) + loss_weights.l2 * (rgb - target) ** 2
    if loss_weights.ssim:
        losses += loss_weights.ssim * (1 - compute_ssim_map(rgb, target))
    return losses.sum()


def perturb_splats(splats, parameter, row, component, step):
    """Return a float64 copy of `splats` with one parameter changed. Translations and rotations are in local axes."""
    perturbed = SimpleNamespace(**{name: array.astype(float) for name, array in splats.get_attributes().items()})
    rotation = Rotation.from_quat(perturbed.quats[row], scalar_first=True)
    if parameter == "translation":
        perturbed.means[row] += step * rotation.as_matrix()[:, component]
    elif parameter == "rotation":
        local_rotation = Rotation.from_rotvec(step * np.eye(3)[component])
        perturbed.quats[row] = (rotation * local_rotation).as_quat(scalar_first=True)
    else:
        array = getattr(perturbed, parameter)
        array.reshape(len(array), -1)[row, component] += step
    return perturbed


@cache
def compute_finite_difference(case, parameter, row, component):
    """Return one entry of the gradient. It is cached, because it is the same for all devices."""
    scene = case.make_scene()
    loss_above, loss_below = (
        compute_reference_loss(scene, perturb_splats(scene.splats, parameter, row, component, step), case.loss_weights)
        for step in (FINITE_DIFFERENCE_STEP, -FINITE_DIFFERENCE_STEP)
    )
    return (loss_above - loss_below) / (2 * FINITE_DIFFERENCE_STEP)


def compute_backward_gradients(case, device):
    """Return the gradients of the backward pass by parameter, each of shape (N, component count)."""
    scene = case.make_scene()
    splats, _ = activate_splats(scene.splats)
    trainer = Trainer(scene, splats, TrainingConfig(case.loss_weights, filter_radius_world=0.01, max_scale=10), device)
    sample = TrainingSample(GRADIENT_CAMERA, TARGET_IMAGE, GRADIENT_BACKGROUND)
    trainer.run_step(sample, DEFAULT_LEARNING_RATES.scale_by(0))
    rows = trainer.get_gradients()
    assert (rows[:, VISIBILITY_WEIGHT] > 0).all()
    grad_sh = rows[:, SH_BASIS:, None] * rows[:, None, GRAD_COLOR : GRAD_COLOR + 3]
    return {
        "translation": rows[:, GRAD_TRANSLATION : GRAD_TRANSLATION + 3],
        "log_scales": rows[:, GRAD_LOG_SCALE : GRAD_LOG_SCALE + 3],
        "rotation": rows[:, GRAD_ROTATION : GRAD_ROTATION + 3],
        "opacity_logits": rows[:, GRAD_OPACITY_LOGIT : GRAD_OPACITY_LOGIT + 1],
        "sh": grad_sh.reshape(len(rows), -1),
    }


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(GradientCase(0, "classic", "linear", LossWeights(l2=1)), id="linear"),
        pytest.param(GradientCase(3, "classic", "srgb", LossWeights(l1=0.8, ssim=0.2)), id="ssim"),
        pytest.param(GradientCase(4, "antialiased", "srgb", LossWeights(l2=1)), id="antialiased"),
    ],
)
def test_backward_gradients_match_finite_differences(device, case):
    random = np.random.default_rng(1)
    for parameter, gradients in compute_backward_gradients(case, device).items():
        entries = [
            (row, component)
            for row in CHECKED_ROWS
            for component in random.permutation(gradients.shape[1])[:MAX_CHECKED_COMPONENTS_PER_ROW]
        ]
        actual = [gradients[entry] for entry in entries]
        expected = [compute_finite_difference(case, parameter, *entry) for entry in entries]
        max_magnitude = np.abs(expected).max()
        assert max_magnitude > 0.1, parameter
        assert actual == pytest.approx(expected, rel=2e-3, abs=2e-4 * max_magnitude), parameter
