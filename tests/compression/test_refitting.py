"""`compress` with refitting."""

import signal
from dataclasses import replace

import pytest

import pysplatio as sio
from tests.support.compression import compress_quickly
from tests.support.interrupts import make_interrupt_callback
from tests.support.refitting import SMOOTH_SPHERE_SCENE, measure_smooth_sphere_psnr
from tests.support.scenes import make_random_scene, make_splats_at_points, sample_sphere_points


@pytest.mark.parametrize(
    ("target_name", "limit", "min_gain_db"),
    [("count", 600, 5), pytest.param("sh_degree", 0, 0.2, marks=pytest.mark.slow), ("size", 9000, 0.5)],
)
def test_refit_has_a_higher_psnr_within_the_same_limit(tmp_path, target_name, limit, min_gain_db):
    baseline_path = tmp_path / "baseline.splatio"
    refit_path = tmp_path / "refit.splatio"
    compress_quickly(SMOOTH_SPHERE_SCENE, baseline_path, **{target_name: limit})
    report = compress_quickly(SMOOTH_SPHERE_SCENE, refit_path, refit=True, **{target_name: limit})
    assert measure_smooth_sphere_psnr(refit_path) > measure_smooth_sphere_psnr(baseline_path) + min_gain_db
    achieved = {"count": report["count"], "size": report["bytes"], "sh_degree": len(report["sh_degrees"]) - 1}
    assert achieved[target_name] <= limit


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a.splatio", "a.glb"])
def test_refit_is_smaller_at_the_same_psnr(tmp_path, name):
    baseline_report = compress_quickly(SMOOTH_SPHERE_SCENE, tmp_path / name, psnr=30)
    report = compress_quickly(SMOOTH_SPHERE_SCENE, tmp_path / name, psnr=30, refit=True, force=True)
    assert report["bytes"] < 0.85 * baseline_report["bytes"]
    assert report["psnr"] >= 30
    assert measure_smooth_sphere_psnr(tmp_path / name) > 29.3


def test_refit_is_never_larger_than_the_baseline(tmp_path):
    noise_scene = make_random_scene(200, degree=0)
    baseline_report = compress_quickly(noise_scene, tmp_path / "baseline.splatio", psnr=55)
    report = compress_quickly(noise_scene, tmp_path / "refit.splatio", psnr=55, refit=True)
    assert report["bytes"] <= baseline_report["bytes"]


def test_interrupted_refit_still_meets_the_count_and_sh_degree(tmp_path, ctrl_c, get_logged_text):
    path = tmp_path / "a.ply"
    report = compress_quickly(
        SMOOTH_SPHERE_SCENE, path, count=300, sh_degree=1, refit=True, watch=make_interrupt_callback(5)
    )
    assert report["count"] <= 300
    assert sio.info(path)["sh_degree"] <= 1
    assert "Ctrl-C" in get_logged_text()


def test_interrupt_before_training_preserves_the_existing_file(tmp_path, ctrl_c):
    def raise_interrupt(completed_count, total_count):
        signal.raise_signal(signal.SIGINT)

    path = tmp_path / "a.ply"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt):
        compress_quickly(SMOOTH_SPHERE_SCENE, path, refit=True, force=True, progress=raise_interrupt)
    assert path.read_text() == "old"


@pytest.mark.parametrize("splat_count", [1, pytest.param(2, marks=pytest.mark.slow), 3])
def test_coincident_gaussians_are_merged_into_one(tmp_path, splat_count):
    scene = sio.Scene(make_splats_at_points([(0, 0, 0)] * splat_count, 0.1, (1, 0.5, 0), 0.2))
    report = compress_quickly(scene, tmp_path / "a.ply", count=1, refit=True)
    assert report["count"] == 1
    assert report["psnr"] > 35


@pytest.mark.slow
def test_low_resolution_dataset_cameras_have_full_weight_in_training(tmp_path):
    cameras = [sio.Camera.look_at(position, (0, 0, 0), size=(24, 16)) for position in sample_sphere_points(6, 3)]
    scene = replace(SMOOTH_SPHERE_SCENE, cameras=cameras)
    baseline_report = compress_quickly(scene, tmp_path / "baseline.ply", count=100)
    report = compress_quickly(scene, tmp_path / "refit.ply", count=100, refit=True)
    assert report["psnr"] > baseline_report["psnr"] + 3
