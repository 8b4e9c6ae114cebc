"""Tests the sparse Adam step."""

import numpy as np

import pysplatio as sio
from pysplatio.fitting.config import LearningRates, TrainingConfig
from pysplatio.fitting.datasets import TrainingSample
from pysplatio.fitting.losses import LossWeights
from pysplatio.fitting.trainer import Trainer
from pysplatio.scene.activation import activate_splats
from tests.support.gradients import GRADIENT_BACKGROUND, GRADIENT_CAMERA, make_edge_case_splats


def test_adam_step_changes_only_visible_gaussians(device):
    culled_row = 5
    splats = make_edge_case_splats(sh_degree=2)
    splats.means[culled_row] = 2 * GRADIENT_CAMERA.position
    before, _ = activate_splats(splats)
    config = TrainingConfig(LossWeights(l2=1), filter_radius_world=0.01, max_scale=10)
    trainer = Trainer(sio.Scene(), before, config, device)
    black_image = np.zeros((GRADIENT_CAMERA.height, GRADIENT_CAMERA.width, 3), np.float32)

    trainer.run_step(TrainingSample(GRADIENT_CAMERA, black_image, GRADIENT_BACKGROUND), LearningRates(*[0.1] * 6))

    after = trainer.get_splats()
    for name in ("means", "scales", "quats", "opacities", "sh"):
        max_changes = np.abs(getattr(after, name) - getattr(before, name)).reshape(len(splats), -1).max(axis=1)
        assert max_changes[culled_row] < 2e-7, name
        assert np.median(max_changes) > 1e-4, name
