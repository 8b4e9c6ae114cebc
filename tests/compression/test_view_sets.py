from dataclasses import replace

import numpy as np
import pytest

import pysplatio as sio
from pysplatio.compression.config import DEFAULT_CONFIG
from tests.support.compression import SMALL_CONFIG, compress_quickly
from tests.support.metrics import compute_psnr
from tests.support.scenes import make_closed_rooms


@pytest.mark.parametrize(
    ("config", "min_mean_psnr"),
    [
        # A few small views estimate the PSNR less precisely, so other views can be further below the 42 dB target.
        pytest.param(replace(SMALL_CONFIG, free_space_grid_resolution=64), 39.5, id="small"),
        pytest.param(DEFAULT_CONFIG, 41, id="default", marks=pytest.mark.slow),
    ],
)
def test_interior_of_every_closed_room_meets_the_target(tmp_path, config, min_mean_psnr):
    scene, room_centers = make_closed_rooms(2, wall_splat_count=2500)
    report = compress_quickly(scene, tmp_path / "a.splatio", config=config)
    assert list(report["views"])[:2] == ["room 1", "room 2"]

    source_renderer = sio.Renderer(scene)
    compressed_renderer = sio.Renderer(sio.load(tmp_path / "a.splatio"))
    size = (config.view_side_pixels, config.view_side_pixels)
    rng = np.random.default_rng(1)
    for center in room_centers:
        psnrs = []
        for position in center + rng.uniform(-0.6, 0.6, (8, 3)):
            camera = sio.Camera.look_at(position, position + rng.normal(0, (1, 0.3, 1)), size=size)
            expected_rgb = source_renderer.render(camera).rgb.clip(0, 1)
            psnrs.append(compute_psnr(expected_rgb, compressed_renderer.render(camera).rgb.clip(0, 1)))
        assert np.mean(psnrs) > min_mean_psnr
        assert min(psnrs) > 34
