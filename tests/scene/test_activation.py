"""The repairs that activation makes, as observed in rendered images and warnings."""

from dataclasses import replace

import numpy as np

import pysplatio as sio
from pysplatio.scene.activation import Repair, activate_splats
from tests.support.reference import assert_matches_reference
from tests.support.rendering import render_on_device
from tests.support.scenes import SPLAT_CAMERA, concatenate_test_splats, make_random_scene, make_random_splats


def make_invalid_splats():
    """Return 7 Gaussians with a NaN or infinite value, followed by 2 that are filled with zeros."""
    splats = make_random_splats(9, seed=1)
    splats.means[0, 1] = np.nan
    splats.quats[1, 0] = np.nan
    splats.sh[2, 2, 2] = np.nan
    splats.opacity_logits[3] = np.nan
    splats.log_scales[4, 0] = np.nan
    splats.means[5, 0] = np.inf
    splats.log_scales[6, 2] = np.inf
    for array in splats.get_attributes().values():
        array[7:] = 0
    return splats


def test_activation_counts_rows_per_repair():
    activated, repair_counts = activate_splats(make_invalid_splats())
    assert len(activated) == 0
    assert dict(repair_counts) == {Repair.DROP_NON_FINITE: 7, Repair.DROP_ZERO_FILLED: 2}


def test_render_skips_invalid_rows_with_a_warning(device, get_logged_text):
    valid = make_random_splats()
    invalid = make_invalid_splats()
    frame = render_on_device(sio.Scene(concatenate_test_splats(invalid[:4], valid, invalid[4:])), device)
    assert np.array_equal(frame.rgb, render_on_device(sio.Scene(valid), device).rgb)
    assert "7 Gaussians with NaN" in get_logged_text()
    assert "2 Gaussians filled with zeros" in get_logged_text()


def test_infinite_logits_and_zero_scales_are_valid(device, get_logged_text):
    scene = make_random_scene()
    scene.splats.opacity_logits[:50] = np.inf
    scene.splats.opacity_logits[50:60] = -np.inf
    scene.splats.log_scales[::3, 1] = -np.inf
    assert_matches_reference(render_on_device(scene, device), scene, SPLAT_CAMERA)
    assert not get_logged_text()


def test_zero_quaternion_renders_as_identity_rotation(get_logged_text):
    scene = make_random_scene()
    scene.splats.quats[:100] = 0
    expected = make_random_scene()
    expected.splats.quats[:100] = (1, 0, 0, 0)
    assert_matches_reference(render_on_device(scene, "cpu"), expected, SPLAT_CAMERA)
    assert "100 Gaussians with a zero quaternion" in get_logged_text()


def test_filter_3d_is_applied_to_scales_and_opacities(get_logged_text):
    splats = make_random_splats()
    filter_radii = np.linspace(0, 0.08, len(splats))
    variances = splats.scales.astype(float) ** 2
    filtered_variances = variances + filter_radii[:, None] ** 2
    opacities = splats.opacities * np.sqrt(variances.prod(axis=1) / filtered_variances.prod(axis=1))
    expected = sio.Splats.from_activated(splats.means, np.sqrt(filtered_variances), splats.quats, opacities, splats.sh)

    frame = render_on_device(sio.Scene(replace(splats, extras={"filter_3D": filter_radii})), "cpu")

    assert_matches_reference(frame, sio.Scene(expected), SPLAT_CAMERA)
    assert "filter_3D to 300 Gaussians" in get_logged_text()
