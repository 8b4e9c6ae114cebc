"""The shared list, which holds the Gaussians that overlap too many tiles."""

import numpy as np

import pysplatio as sio
from pysplatio.renderer.splats.cpu.rasterizer import BinningConfig, CpuRasterizer
from pysplatio.renderer.splats.packing import pack_splats
from tests.support.reference import assert_matches_reference
from tests.support.rendering import make_view, render_on_device
from tests.support.scenes import SPLAT_CAMERA, concatenate_test_splats, make_random_splats


def test_moving_large_gaussians_to_shared_list_preserves_image():
    large_splats = make_random_splats(100, seed=1, log_scale=0)
    large_splats.opacity_logits[:] = -4
    scene = sio.Scene(concatenate_test_splats(make_random_splats(900), large_splats))
    config = BinningConfig(key_budget_per_gaussian=2, key_budget_per_tile=0)
    rasterizer = CpuRasterizer(pack_splats(scene.splats), config)
    view = make_view()
    with rasterizer.intersect_tiles(view) as intersections:
        assert intersections.shared_key_count > 0
        images = rasterizer.rasterize_forward(intersections, view)
    assert np.abs(images.rgb - render_on_device(scene, "cpu").rgb).max() < 2e-3
    assert_matches_reference(images, scene, SPLAT_CAMERA)
