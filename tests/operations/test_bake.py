"""Tests that baked Gaussians look like their field, and what `bake` writes and reports."""

from dataclasses import replace

import pytest

import pysplatio as sio
from pysplatio.fitting.baking import BakingViewCounts
from pysplatio.fitting.budget import TrainingBudget
from pysplatio.fitting.config import ModelLimits
from pysplatio.operations.bake import BakingConfig, bake_field
from tests.support import fields
from tests.support.fitting import compute_validation_psnr
from tests.support.scenes import sample_sphere_points

ORIGIN = (100, 0, 0)


@pytest.fixture(scope="module")
def box_scene():
    box = fields.make_box_field(center=(0.2, 0, 0), background=(1, 1, 1))
    return replace(fields.make_field_scene(box), origin=ORIGIN)


def bake_from_few_views(scene, max_count, step_count):
    config = BakingConfig(
        limits=ModelLimits(max_count=max_count, max_sh_degree=2),
        resolution=64,
        step_count=step_count,
        view_counts=BakingViewCounts(orbit=32, forward_facing=12),
    )
    budget = TrainingBudget(seconds=None, report_progress=lambda: None, psnr_callback=None)
    return bake_field(scene, config, budget, "cpu", source=scene).scene


def test_baked_scene_matches_field_on_any_background(box_scene):
    baked = bake_from_few_views(box_scene, max_count=2000, step_count=700)
    cameras = [
        sio.Camera.look_at(position, (100.2, 0, 0), box_scene.up, 40, (64, 64))
        for position in sample_sphere_points(6, 2, ORIGIN)
    ]
    assert compute_validation_psnr(baked, box_scene, cameras, "black") > 25.5
    assert compute_validation_psnr(baked, box_scene, cameras, "white") > 25.5


def test_baked_forward_facing_field_matches_near_its_training_views():
    sampling = sio.Sampling(0, 1, (128, 128))
    box = fields.make_box_field((0.5, 0.4, 0.1), (0.1, 0, 0.3), warp="ndc", ndc=(2, 2.6), sampling=sampling)
    scene = sio.Scene(field=box, up=(0, 1, 0))
    baked = bake_from_few_views(scene, max_count=1500, step_count=500)
    camera = fields.FORWARD_FACING_CAMERA.resized((72, 56))
    assert sio.render(scene, camera).alpha.mean() > 0.1
    assert compute_validation_psnr(baked, scene, [camera], "black") > 27
    assert compute_validation_psnr(baked, scene, [camera], "white") > 27


def test_bake_reports_its_output_and_preserves_up_and_origin(box_scene, tmp_path):
    output = tmp_path / "baked.splatio"
    report = sio.bake(box_scene, output, count=300, resolution=32, steps=48)
    baked = sio.load(output)
    assert report["count"] == len(baked.splats)
    assert report["count"] <= 300
    assert report["bytes"] == output.stat().st_size
    assert report["views"] == BakingViewCounts().orbit
    assert baked.up == box_scene.up
    assert baked.origin == ORIGIN
    assert baked.splats.sh_degree == 2
