"""The public edits: transforms, filters, SH degree and merging."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import pysplatio as sio
from tests.support.metrics import compute_psnr
from tests.support.scenes import (
    SPLAT_CAMERA,
    assert_same_splats,
    make_full_featured_scene,
    make_random_scene,
    make_splats_at_points,
)


def make_vector_strategy(max_magnitude):
    coordinates = st.floats(-max_magnitude, max_magnitude)
    return st.tuples(coordinates, coordinates, coordinates)


def render_first_camera(scene):
    return sio.render(scene, scene.cameras[0], device="cpu").rgb


@pytest.mark.parametrize("sh_degree", range(5))
@given(
    degrees=make_vector_strategy(360),
    factor=st.floats(0.1, 50),
    offset=make_vector_strategy(1e5),
    mirror_axis=st.sampled_from([None, "x", "y", "z"]),
)
def test_transforming_a_scene_with_its_camera_preserves_the_image(sh_degree, degrees, factor, offset, mirror_axis):
    scene = replace(make_random_scene(100, sh_degree), cameras=[replace(SPLAT_CAMERA, cx=60)])
    scene.splats.extras["filter_3D"] = np.full(100, 0.03, np.float32)

    mirrored = sio.mirror(scene, mirror_axis) if mirror_axis else scene
    transformed = sio.translate(sio.rotate(sio.scale(mirrored, factor), degrees), offset)

    image = render_first_camera(transformed)
    if mirror_axis:
        image = image[:, ::-1]
    assert compute_psnr(image, render_first_camera(scene)) > 45


def test_rotate_applies_extrinsic_xyz_angles_to_means_and_normals():
    scene = make_random_scene()
    scene.splats.extras = dict(zip(("nx", "ny", "nz"), scene.splats.means.T, strict=True))
    rotated = sio.rotate(scene, (10, 20, 30)).splats
    expected = Rotation.from_euler("xyz", (10, 20, 30), degrees=True).apply(scene.splats.means)
    np.testing.assert_allclose(rotated.means, expected, atol=1e-6)
    np.testing.assert_allclose(rotated.extras["ny"], expected[:, 1], atol=1e-6)


@pytest.mark.parametrize(("edit", "argument"), [(sio.mirror, "y"), (sio.rotate, (0, 0, 180))], ids=["mirror", "rotate"])
def test_mirroring_or_rotating_by_180_degrees_twice_is_lossless(edit, argument):
    scene = make_random_scene(degree=4)
    restored = edit(edit(scene, argument), argument).splats
    assert np.array_equal(restored.sh, scene.splats.sh)
    assert np.array_equal(restored.means, scene.splats.means)
    assert np.array_equal(np.abs(restored.quats), np.abs(scene.splats.quats))


def test_rotate_changes_an_explicit_up_but_not_the_default():
    assert sio.rotate(replace(make_random_scene(), up=(0, 0, 1)), (90, 0, 0)).up == (0, -1, 0)
    assert sio.rotate(make_random_scene(), (180, 0, 0)).up == (0, -1, 0)


@pytest.mark.parametrize("up", [(0, 0, 1), (0, 1, 0), (0, -2, 0), (1, 2, 3)])
def test_upright_maps_up_to_negative_y(up):
    rotated = sio.upright(sio.Scene(make_splats_at_points([up], 0.1), up=up))
    assert rotated.splats.means[0] == pytest.approx((0, -np.linalg.norm(up), 0), abs=1e-6)
    assert rotated.up == (0, -1, 0)


def test_crop_keeps_the_means_inside_a_world_space_box():
    scene = replace(make_random_scene(2000), origin=(5000, 0, 0))
    x, _, z = scene.splats.means.T
    is_inside = (x >= 0) & (x <= 0.5) & (z >= 0)
    assert_same_splats(sio.crop(scene, box=(5000.5, 9, 9, 5000, -9, 0)).splats, scene.splats[is_inside])


def test_crop_keeps_the_means_inside_a_world_space_sphere():
    scene = replace(make_random_scene(2000), origin=(5000, 0, 0))
    is_inside = (scene.splats.means**2).sum(axis=1) <= 0.49
    assert_same_splats(sio.crop(scene, sphere=(5000, 0, 0, 0.7)).splats, scene.splats[is_inside])


def test_select_keeps_gaussians_within_the_opacity_and_size_bounds():
    scene = make_random_scene(2000)
    sizes = scene.splats.scales.max(axis=1)
    is_within_bounds = (scene.splats.opacity_logits >= 0) & (sizes >= 0.05) & (sizes <= 0.2)
    selected = sio.select(scene, min_opacity=0.5, min_size=0.05, max_size=0.2)
    assert_same_splats(selected.splats, scene.splats[is_within_bounds])


def test_with_sh_degree_truncates_and_zero_pads_bands():
    scene = make_random_scene(degree=2)
    sh = sio.with_sh_degree(sio.with_sh_degree(scene, 1), 3).splats.sh
    assert sh.shape[1] == 16
    assert np.array_equal(sh[:, :4], scene.splats.sh[:, :4])
    assert not sh[:, 4:].any()


def test_merge_preserves_world_positions_cameras_and_columns(get_logged_text):
    first = make_full_featured_scene()
    second = replace(make_random_scene(10, degree=3), origin=(500010, 4000000, 12))
    second.splats.extras["segment_id"] = np.arange(10, dtype=np.int16)

    merged = sio.merge([first, second])

    assert merged.origin == first.origin
    assert merged.splats.sh_degree == 3
    assert len(merged.cameras) == 2
    np.testing.assert_allclose(merged.splats.means[40:], second.splats.means + (10, 0, 0), atol=1e-5)
    assert merged.splats.extras["segment_id"].tolist() == [0] * 40 + list(range(10))
    assert merged.splats.extras["label"].dtype == np.uint8
    assert "differ in mode" in get_logged_text()


def test_merge_rejects_origins_too_far_apart_for_float32():
    with pytest.raises(sio.UsageError, match=r"origins .* 5,000,000"):
        sio.merge([make_random_scene(), replace(make_random_scene(), origin=(5e6, 0, 0))])


@pytest.mark.parametrize("factor", [1e45, 1e-50, (1, 2, 3)])
def test_scale_rejects_an_extreme_or_non_scalar_factor(factor):
    with pytest.raises(sio.UsageError, match="scale factor"):
        sio.scale(make_random_scene(), factor)


def test_crop_rejects_a_negative_radius():
    with pytest.raises(sio.UsageError, match=r"radius .* -1"):
        sio.crop(make_random_scene(), sphere=(0, 0, 0, -1))


@pytest.mark.parametrize(
    ("first_names", "second_names", "expected_names"),
    [
        (["frame"], ["frame", "depth"], ["frame", "frame_1", "depth"]),
        (["frame", "frame_1"], ["frame"], ["frame", "frame_1", "frame_1_1"]),
        (["frame"], ["frame", "frame_1"], ["frame", "frame_1_1", "frame_1"]),
    ],
)
def test_merge_gives_every_table_a_unique_name(first_names, second_names, expected_names):
    scenes = [
        sio.Scene(tables={name: {"scene_index": np.array([scene_index])} for name in names})
        for scene_index, names in enumerate([first_names, second_names])
    ]
    tables = sio.merge(scenes).tables
    assert list(tables) == expected_names
    scene_indices = [table["scene_index"].item() for table in tables.values()]
    assert scene_indices == [0] * len(first_names) + [1] * len(second_names)
