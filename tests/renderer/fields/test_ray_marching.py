"""Rendering fields on each device."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import pysplatio as sio
from pysplatio.fields import SupportGrid
from pysplatio.renderer.fields.cpu import CpuRayMarcher
from pysplatio.renderer.view import View
from tests.support.fields import (
    CUBE_BOUNDS,
    FIELD_CAMERA,
    FORWARD_FACING_CAMERA,
    make_box_field,
    make_field_scene,
    make_random_hash_grid,
    make_random_network,
)
from tests.support.metrics import compute_psnr

SCENE_NAMES = ("bounded", "ndc", "contracted")

# Emulation compiles each kernel with g++, so the default suite emulates only one scene.
on_each_device = pytest.mark.parametrize(
    "device",
    ["cpu", pytest.param("emulated", marks=pytest.mark.slow), pytest.param("cuda", marks=pytest.mark.gpu)],
    indirect=True,
)


def make_ndc_field():
    return make_box_field(
        (0.4, 0.4, 0.1),
        center=(0, 0, 0.3),
        bounds=CUBE_BOUNDS * (2, 2, 1),
        sampling=sio.Sampling(0, 1, (128, 128)),
        warp="ndc",
        ndc=(2, 2.5),
        backdrop=True,
    )


def make_contracted_field():
    network = make_random_network(1, 20, make_random_hash_grid(box=2 * CUBE_BOUNDS), sio.Harmonics(4), "exp")
    return sio.Field(
        network,
        bounds=2 * CUBE_BOUNDS,
        sampling=sio.Sampling(0, None, (1024, 256), "intervals", "piecewise"),
        warp="contraction",
        support=SupportGrid(np.random.default_rng(0).random((2, 4, 5, 6)) < 0.3, CUBE_BOUNDS),
    )


@cache
def get_scene(name):
    """Return one of SCENE_NAMES. Scenes are cached so that each occupancy grid is built once."""
    make_field = {"bounded": make_box_field, "ndc": make_ndc_field, "contracted": make_contracted_field}[name]
    return make_field_scene(make_field())


def compute_alpha_centroid(scene, camera):
    alpha = sio.render(scene, camera).alpha
    return (np.indices(alpha.shape) * alpha).sum(axis=(1, 2)) / alpha.sum()


@pytest.mark.parametrize(
    ("device", "scene_name"),
    [
        *[("cpu", name) for name in SCENE_NAMES],
        ("emulated", "bounded"),
        pytest.param("emulated", "ndc", marks=pytest.mark.slow),
        pytest.param("emulated", "contracted", marks=pytest.mark.slow),
        *[pytest.param("cuda", name, marks=pytest.mark.gpu) for name in SCENE_NAMES],
    ],
    indirect=["device"],
)
def test_default_render_matches_exact_render(device, scene_name):
    scene = get_scene(scene_name)
    camera = FORWARD_FACING_CAMERA if scene_name == "ndc" else FIELD_CAMERA
    frame = sio.render(scene, camera, device=device)
    expected = sio.render(scene, camera, device="cpu", exact=True)
    assert expected.rgb.std() > 0.05
    assert compute_psnr(frame.rgb, expected.rgb) > 40
    assert compute_psnr(frame.alpha, expected.alpha) > 35
    relative_depth_error = np.abs(frame.depth / expected.depth.clip(1e-9) - 1)
    assert np.median(relative_depth_error[expected.alpha > 0.6]) < 0.01


@on_each_device
def test_exact_render_matches_cpu(device):
    field = sio.Field(make_random_network(density="softplus"), CUBE_BOUNDS, sio.Sampling(2, 4, (8, 8)))
    scene = make_field_scene(field)
    rgb = sio.render(scene, FIELD_CAMERA, device=device, exact=True).rgb
    expected_rgb = sio.render(scene, FIELD_CAMERA, device="cpu", exact=True).rgb
    assert expected_rgb.std() > 0.05
    assert compute_psnr(rgb, expected_rgb) > 50


@pytest.mark.parametrize("exact", [False, True])
def test_slab_has_analytic_alpha_and_depth(exact):
    # After scaling, the slab has a density of 1 and a thickness of 1, and its top is 6.5 from the camera.
    slab = sio.scale(make_field_scene(make_box_field((2, 2, 0.25), density=2.0, sharpness=1e5)), 2)
    camera = sio.Camera.look_at((0, 0, 7), (0, 0, 0), up=(0, 1, 0), fov=2, size=(3, 3))
    frame = sio.render(slab, camera, exact=exact, background="transparent")
    np.testing.assert_allclose(frame.alpha, 1 - np.exp(-1), atol=0.01)
    np.testing.assert_allclose(frame.depth, 6.5 + 1 - 1 / (np.e - 1), atol=0.02)


def test_ndc_field_depth_is_in_scene_units():
    camera = sio.Camera.look_at((0, 0, 0), (0, 0, -1), up=(0, 1, 0), fov=2, size=(1, 1))
    front_face_ndc_z = 0.2
    assert sio.render(get_scene("ndc"), camera).depth[0, 0] == pytest.approx(2 / (1 - front_face_ndc_z), rel=0.02)


def test_field_and_gaussian_project_to_the_same_pixel():
    position = (0.5, 0.2, 0.4)
    gaussian = sio.Splats.from_activated([position], [[0.05] * 3], [[1, 0, 0, 0]], [0.9], [[1, 1, 1]])
    camera = FIELD_CAMERA.resized((144, 112))
    gaussian_centroid = compute_alpha_centroid(sio.Scene(gaussian), camera)
    field_centroid = compute_alpha_centroid(make_field_scene(make_box_field([0.04] * 3, position)), camera)
    np.testing.assert_allclose(field_centroid, gaussian_centroid, atol=0.15)


@on_each_device
def test_supersampling_in_strips_matches_downsampled_render(device):
    scene = get_scene("bounded")
    large_rgb = sio.render(scene, FIELD_CAMERA.resized((72, 56)), device="cpu").rgb
    expected_rgb = large_rgb.reshape(28, 2, 36, 2, 3).mean(axis=(1, 3))
    view = View(FIELD_CAMERA, scene.mode, scene.origin, scene.field.background, supersample=2)
    rays_per_strip = 1000
    if device == "cuda":
        from pysplatio.renderer.fields.cuda import MIN_BUDGETED_LAYER_WIDTH, CudaRayMarcher

        marcher = CudaRayMarcher(scene.field, max_activations_per_batch=rays_per_strip * MIN_BUDGETED_LAYER_WIDTH)
        device_rgb, _, _ = marcher.render_view(view)
        rgb = device_rgb.get()
    else:
        rgb, _, _ = CpuRayMarcher(scene.field, max_rays_per_strip=rays_per_strip).render_view(view)
    assert compute_psnr(rgb, expected_rgb) > 50
    assert compute_psnr(sio.render(scene, FIELD_CAMERA, supersample=2, device=device).rgb, expected_rgb) > 50


def test_field_is_framed_automatically_on_its_training_background(tmp_path):
    scene = make_field_scene(make_box_field((0.2, 0.1, 0.3), (0.5, -0.4, 0.1), background=(1, 1, 1)))
    frame = sio.render(scene, size=(48, 48), supersample=1)
    rows, columns = np.nonzero(frame.alpha > 0.5)
    assert 0 < rows.min() < 8
    assert 39 < rows.max() < 47
    assert abs(columns.mean() - 23.5) < 3
    assert (frame.rgb[0, 0] == 1).all()
    assert not sio.render(scene, size=(48, 48), background="black").rgb[0, 0].any()

    sio.turntable(scene, tmp_path / "frames", frames=3, size=(24, 24))
    assert len(list((tmp_path / "frames").iterdir())) == 3


def test_exact_render_does_not_clip_object_beyond_training_far_plane():
    scene = make_field_scene(make_box_field(sampling=sio.Sampling(2, 4, by_depth=True)))
    camera = sio.Camera.look_at((0, -20, 0), (0, 0, 0), up=(0, 0, 1), fov=0.5, size=(2, 2))
    np.testing.assert_allclose(sio.render(scene, camera, exact=True).depth, 19.7, atol=0.03)


@pytest.mark.parametrize("scene_name", SCENE_NAMES)
@pytest.mark.parametrize("camera_position", [(0, 0, 0), (0, 0, -5), (1e9, 0, 0), (1e30, 1e30, 0)])
def test_image_is_finite_from_any_camera_position(scene_name, camera_position):
    camera = sio.Camera.look_at(camera_position, (0.1, 0.2, 0.3), fov=170, size=(9, 9))
    assert np.isfinite(sio.render(get_scene(scene_name), camera).rgb).all()


def test_field_without_density_is_reported_by_validate_and_render(tmp_path):
    path = tmp_path / "a.splatio"
    sio.save(make_field_scene(make_box_field(bounds=CUBE_BOUNDS + 5)), path)
    assert "no density" in sio.validate(path)[0].problem
    with pytest.raises(sio.FileError) as raised:
        sio.render(path)
    assert "empty" in raised.value.cause


@on_each_device
def test_density_with_training_background_color_is_omitted_on_other_backgrounds(device):
    field = make_box_field(sampling=sio.Sampling(2, 4), background=(1, 1, 1))
    black_above_white = sio.Layer("position", [[0, 0, -400]] * 3, None, "sigmoid")
    network = replace(field.network, layers=field.network.layers | {"color": black_above_white})
    scene = make_field_scene(replace(field, network=network))
    # The two pixels see the upper and the lower half of the box.
    camera = sio.Camera.look_at((0, -3, 0), (0, 0, 0), up=(0, 0, 1), fov=6, size=(1, 2))
    assert sio.render(scene, camera, device=device).alpha.ravel().tolist() == [1, 1]
    assert sio.render(scene, camera, background="transparent", device=device).alpha.ravel().tolist() == [1, 0]
