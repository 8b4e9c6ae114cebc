from dataclasses import replace

import numpy as np
import pytest

import pysplatio as sio
from tests.converters.ply.samples import SPLATS, save_copy
from tests.support.plyfiles import make_inria_columns, write_ply_columns
from tests.support.scenes import assert_same_splats


@pytest.mark.parametrize("scene_scale", [0.1, 1, 20, 100])
def test_load_detects_activated_scales_and_opacities(path, scene_scale, get_logged_text):
    expected = replace(SPLATS, means=SPLATS.means * scene_scale, log_scales=SPLATS.log_scales + np.log(scene_scale))
    stored = replace(expected, log_scales=expected.scales, opacity_logits=expected.opacities)
    write_ply_columns(path, make_inria_columns(stored))

    splats = sio.load(path).splats
    np.testing.assert_allclose(splats.scales, expected.scales, rtol=1e-5)
    np.testing.assert_allclose(splats.opacities, expected.opacities, atol=1e-6)
    assert "--scales log" in get_logged_text()
    assert "--opacity logit" in get_logged_text()

    overridden = sio.load(path, scales="log", opacity="logit").splats
    assert np.array_equal(overridden.log_scales, stored.log_scales)


def test_positive_log_scales_in_millimeters_are_not_detected_as_activated(path, get_logged_text):
    splats = replace(SPLATS, means=SPLATS.means * 5000, log_scales=SPLATS.log_scales.clip(-5) + 5.5)
    write_ply_columns(path, make_inria_columns(splats))
    assert_same_splats(sio.load(path).splats, splats)
    assert not get_logged_text()


def test_saved_files_are_never_detected_as_activated(path):
    splats = replace(SPLATS, log_scales=SPLATS.scales, opacity_logits=SPLATS.opacities)
    assert_same_splats(sio.load(save_copy(sio.Scene(splats), path)).splats, splats)
