"""Checks rendered splats against the float64 reference, on the CPU, on an emulated GPU, and on a real GPU if any."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pysplatio as sio
from tests.support import reference
from tests.support.metrics import compute_psnr
from tests.support.reference import assert_matches_reference
from tests.support.rendering import render_on_device, slow_when_emulated
from tests.support.scenes import (
    SPLAT_CAMERA,
    concatenate_test_splats,
    make_random_scene,
    make_random_splats,
    make_splats_at_points,
)

RED = (1, 0, 0)
GREEN = (0, 1, 0)
BLUE = (0, 0, 1)


@pytest.mark.parametrize("sh_degree", range(5))
def test_render_matches_reference_at_every_sh_degree(device, sh_degree):
    scene = make_random_scene(500, sh_degree, seed=sh_degree)
    background = (0.2, 0.4, 1)
    frame = render_on_device(scene, device, background=background)
    assert_matches_reference(frame, scene, SPLAT_CAMERA, background)


@slow_when_emulated
@pytest.mark.parametrize(("filter_name", "variance"), [("antialiased", None), ("antialiased", 0.3), ("classic", 0.05)])
def test_render_matches_reference_with_each_filter(device, filter_name, variance):
    default_scene = make_random_scene(1500, log_scale=-4)
    scene = replace(default_scene, mode=sio.DrawingMode(filter_name, variance))
    frame = render_on_device(scene, device)
    assert_matches_reference(frame, scene, SPLAT_CAMERA)
    # The comparison is meaningful only if the filter visibly changes this scene.
    assert compute_psnr(frame.rgb, render_on_device(default_scene, "cpu").rgb) < 40


@slow_when_emulated
def test_surfels_render_as_flat_gaussians(device):
    splats = make_random_splats(log_scale=-2.5)
    scene = sio.Scene(replace(splats, log_scales=splats.log_scales[:, :2]), sio.DrawingMode("2dgs"))
    assert_matches_reference(render_on_device(scene, device), scene, SPLAT_CAMERA)


@slow_when_emulated
def test_long_tile_lists_with_early_termination_match_reference(device):
    scene = make_random_scene(7000, 0, half_extent=0.5)
    frame = render_on_device(scene, device)
    assert (frame.alpha > 0.999).mean() > 0.05
    assert_matches_reference(frame, scene, SPLAT_CAMERA)


@slow_when_emulated
def test_camera_inside_scene_with_off_center_principal_point(device):
    scene = make_random_scene(800, log_scale=-3.5)
    centered_camera = sio.Camera.look_at((0, 0, 0), (1, 0.2, 1), fov=80, size=(97, 131))
    camera = replace(centered_camera, fx=60, cx=30.25, cy=80)
    assert_matches_reference(render_on_device(scene, device, camera), scene, camera)


@slow_when_emulated
def test_long_thin_gaussians_do_not_lose_precision(device):
    splats = make_random_splats(40)
    splats.log_scales[:] = (1.5, -9, -9)
    scene = sio.Scene(splats)
    camera = SPLAT_CAMERA.resized((700, 400))
    assert_matches_reference(render_on_device(scene, device, camera), scene, camera)


@slow_when_emulated
def test_distant_origin_does_not_lose_precision(device):
    origin = np.array([5e5, 4e6, 100])
    distant_camera = sio.Camera.look_at(SPLAT_CAMERA.position + origin, origin, size=SPLAT_CAMERA.size)
    scene = make_random_scene()
    distant_frame = render_on_device(replace(scene, origin=origin), device, distant_camera)
    assert compute_psnr(distant_frame.rgb, render_on_device(scene, device).rgb) > 70


@slow_when_emulated
@pytest.mark.parametrize("factor", [2, 3, 5, 8])
def test_supersampling_equals_box_filtered_larger_image(device, factor):
    width = 45
    height = 30
    scene = make_random_scene()
    camera = SPLAT_CAMERA.resized((width, height))
    large_rgb, _, _ = reference.render_scene(scene, camera.resized((width * factor, height * factor)))
    expected_rgb = large_rgb.reshape(height, factor, width, factor, 3).mean(axis=(1, 3))
    assert compute_psnr(render_on_device(scene, device, camera, supersample=factor).rgb, expected_rgb) > 60


def test_positive_x_is_right_and_negative_y_is_up(device):
    markers = concatenate_test_splats(
        make_splats_at_points([(1, 0, 0)], 0.1, RED), make_splats_at_points([(0, -1, 0)], 0.1, GREEN)
    )
    camera = sio.Camera.look_at((0, 0, -4), (0, 0, 0), fov=90, size=(81, 81))
    frame = render_on_device(sio.Scene(markers), device, camera)
    assert np.unravel_index(frame.rgb[..., 0].argmax(), frame.alpha.shape) == (40, 50)
    assert np.unravel_index(frame.rgb[..., 1].argmax(), frame.alpha.shape) == (30, 40)
    assert frame.depth[40, 50] == pytest.approx(4, rel=1e-4)
    assert frame.depth[0, 0] == 0
    assert frame.alpha[0, 0] == 0


@slow_when_emulated
@pytest.mark.parametrize("blue_count", [60, 30], ids=["radix_sort", "insertion_sort"])
def test_equal_depths_blend_in_file_order(device, blue_count):
    splats = concatenate_test_splats(
        make_splats_at_points([(0, 0, 0)], 0.2, RED, opacity=1),
        make_splats_at_points([(0, 0, 0)] * blue_count, 0.2, BLUE, opacity=1),
    )
    assert render_on_device(sio.Scene(splats), device).rgb[50, 75, 0] > 0.98


@pytest.mark.parametrize(
    "splats",
    [
        pytest.param(make_random_splats(0), id="empty"),
        pytest.param(make_splats_at_points([(0, 0, -9)], 0.1), id="behind_camera"),
        pytest.param(make_splats_at_points([(0, 0, 0)], 0.1, opacity=0.003), id="below_min_alpha"),
    ],
)
def test_scene_without_visible_gaussians_renders_background(device, splats):
    frame = render_on_device(sio.Scene(splats), device, background="#ff0000")
    assert (frame.rgb == RED).all()
    assert not frame.alpha.any()


@slow_when_emulated
@pytest.mark.parametrize("size", [(1, 1), (33, 1), (3, 65), (32, 32)])
def test_image_sizes_at_tile_boundaries_match_reference(device, size):
    scene = make_random_scene(log_scale=-2)
    camera = SPLAT_CAMERA.resized(size)
    assert_matches_reference(render_on_device(scene, device, camera), scene, camera, min_psnr_db=55)


@slow_when_emulated
def test_random_bit_patterns_render_finite_image(device):
    rng = np.random.default_rng(5)
    scene = make_random_scene(2000)
    for array in scene.splats.get_attributes().values():
        random_floats = rng.integers(0, 2**32, array.shape, np.uint32).view(np.float32)
        np.copyto(array, random_floats, where=rng.random(array.shape) < 0.1)
    frame = render_on_device(scene, device)
    assert np.isfinite(frame.rgb).all()
    assert np.isfinite(frame.depth).all()
    assert frame.alpha.min() >= 0
    assert frame.alpha.max() <= 1


@given(
    seed=st.integers(0, 2**32),
    gaussian_count=st.integers(1, 70),
    log_scale=st.floats(-5, 0),
    fov=st.floats(10, 150),
    width=st.integers(8, 90),
)
def test_random_views_match_reference(seed, gaussian_count, log_scale, fov, width):
    random_splats = make_random_splats(gaussian_count, 0, seed, log_scale)
    scene = sio.Scene(concatenate_test_splats(random_splats, make_splats_at_points([(0, 0, 0)], 0.5)))
    camera_position = np.random.default_rng(seed).normal(size=3)
    camera = sio.Camera.look_at(camera_position, (0, 0, 0), fov=fov, size=(width, 50))
    expected_rgb, _, _ = reference.render_scene(scene, camera)
    assert compute_psnr(render_on_device(scene, "cpu", camera).rgb, expected_rgb) > 55
