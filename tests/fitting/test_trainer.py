"""Tests that training converges, follows its schedule, and gives the same result on all devices and thread counts."""

import numpy as np
import pytest

import pysplatio as sio
from pysplatio.fitting.budget import TrainingBudget, TrainingPhase
from pysplatio.fitting.config import (
    DEFAULT_LEARNING_RATES,
    DEFAULT_LOSS_WEIGHTS,
    ModelLimits,
    TrainingConfig,
    TrainingSchedule,
)
from pysplatio.fitting.cpu import LOSS_VALUES_PER_JOB, ROWS_PER_JOB
from pysplatio.fitting.datasets import TrainingSample, iter_training_samples
from pysplatio.fitting.trainer import Trainer, train_with_densification
from pysplatio.scene.activation import activate_splats
from tests.support.fitting import (
    GROUND_TRUTH_SCENE,
    INITIAL_SCENE,
    TRAINING_CAMERAS,
    compute_validation_psnr,
    render_training_pairs,
)
from tests.support.scenes import assert_same_splats, make_random_scene


def test_fit_generalizes_to_validation_views_and_reports_progress():
    psnrs = []
    progress_reports = []
    fitted = sio.fit(
        INITIAL_SCENE,
        render_training_pairs(),
        steps=1500,
        count=400,
        sh_degree=1,
        watch=psnrs.append,
        progress=lambda done, total: progress_reports.append(done / total),
    )
    assert compute_validation_psnr(INITIAL_SCENE) < 18
    assert compute_validation_psnr(fitted) > 27
    assert 100 < len(fitted.splats) <= 400
    assert fitted.splats.sh_degree == 1
    assert len(psnrs) == 1500
    assert psnrs[-1] > psnrs[50] + 8
    assert progress_reports[-1] == 1


def test_schedule_sets_rounds_of_densification_and_sh_degree():
    initial, _ = activate_splats(INITIAL_SCENE.splats)
    trained, _ = train_with_densification(
        metadata=sio.Scene(),
        splats=initial,
        samples=iter_training_samples(render_training_pairs(), (0, 0, 0), "srgb"),
        phase=TrainingPhase(TrainingBudget(None, lambda: None, None), step_count=20),
        filter_radius_world=0.01,
        limits=ModelLimits(max_count=1000, max_sh_degree=3),
        device="cpu",
        schedule=TrainingSchedule(short_round_count=1, short_round_fraction=0.5, rounds_per_sh_degree=1),
    )
    assert trained.sh_degree == 1
    # One densification adds at most a quarter, plus one.
    assert len(initial) < len(trained) <= 1.25 * len(initial) + 1


def test_cpu_trainer_rejects_image_smaller_than_one_simd_vector():
    splats, _ = activate_splats(INITIAL_SCENE.splats)
    config = TrainingConfig(DEFAULT_LOSS_WEIGHTS, filter_radius_world=0.01, max_scale=10)
    sample = TrainingSample(TRAINING_CAMERAS[0].resized((2, 2)), np.zeros((2, 2, 3), np.float32), (0, 0, 0))
    with pytest.raises(ValueError, match="value_count must be at least 16, got 12"):
        Trainer(sio.Scene(), splats, config, "cpu").run_step(sample, DEFAULT_LEARNING_RATES)


def test_all_devices_train_like_the_cpu(device):
    fitted = sio.fit(INITIAL_SCENE, render_training_pairs(), steps=6, count=40, device=device)
    expected = sio.fit(INITIAL_SCENE, render_training_pairs(), steps=6, count=40, device="cpu")
    assert compute_validation_psnr(fitted, expected) > compute_validation_psnr(fitted, INITIAL_SCENE) + 15


def test_fit_to_rgba_images_is_accurate_on_any_background():
    pairs = [(camera, frame.to_image()) for camera, frame in render_training_pairs("transparent")]
    fitted = sio.fit(INITIAL_SCENE, pairs, steps=1000, count=300)
    assert compute_validation_psnr(fitted, background="black") > 25
    assert compute_validation_psnr(fitted, background="white") > 25


def test_result_does_not_depend_on_thread_count(monkeypatch):
    # Both the Gaussians and the image are large enough to be divided into several jobs.
    initial = make_random_scene(2 * ROWS_PER_JOB + 100, log_scale=-4.5)
    side = int(np.sqrt(LOSS_VALUES_PER_JOB * 0.75))
    cameras = [camera.resized((side, side)) for camera in TRAINING_CAMERAS[:3]]
    pairs = [(camera, sio.render(GROUND_TRUTH_SCENE, camera, device="cpu")) for camera in cameras]

    def fit_with_thread_count(thread_count):
        for module in ("runtime.threads", "renderer.splats.cpu.rasterizer"):
            monkeypatch.setattr(f"pysplatio.{module}.get_thread_count", lambda: thread_count)
        return sio.fit(initial, pairs, steps=6, sh_degree=1, device="cpu").splats

    assert_same_splats(fit_with_thread_count(1), fit_with_thread_count(3))
