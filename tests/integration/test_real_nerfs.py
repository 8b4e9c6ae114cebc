"""Published NeRF checkpoints, compared with their trainers' outputs and their test photos."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import pysplatio as sio
from tests.support.nerf_photos import compute_photo_psnrs, load_photo_views

pytestmark = pytest.mark.corpus


def test_lego_matches_tensorflow_outputs(corpus):
    reference = json.loads((corpus / "nerf/lego/tf_reference_samples.json").read_text())
    fine_field = sio.load(corpus / "nerf/lego").field
    coarse_field = replace(fine_field, network=fine_field.proposals[0])
    for name, field in (("fine", fine_field), ("coarse", coarse_field)):
        for ray in reference["examples"]:
            points = ray["ray_o"] + np.outer(reference["z_vals"], ray["ray_d"])
            np.testing.assert_allclose(field.density(points), ray[f"{name}_sigma"], rtol=1e-4, atol=1e-2)
            np.testing.assert_allclose(field.color(points, ray["viewdir_unit"]), ray[f"{name}_rgb"], atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model_name", "published_psnr"), [("lego", 32.8), ("lego-torch", 27.4), ("fern", 23.5), ("fern-torch", 23.8)]
)
def test_model_matches_its_photo_and_is_framed_automatically(corpus, tmp_path, model_name, published_psnr):
    scene = sio.load(corpus / "nerf" / model_name)
    camera, photo = load_photo_views(corpus / "nerf", model_name)[0]
    exact_psnr, default_psnr = compute_photo_psnrs(scene, camera, photo)
    assert exact_psnr > published_psnr - 0.05
    assert default_psnr > exact_psnr - 0.3

    sio.render_file(scene, tmp_path / "a.png", size=(64, 64), supersample=1, background="transparent")
    is_opaque = np.asarray(Image.open(tmp_path / "a.png"))[..., 3] > 127
    if "fern" in model_name:
        assert is_opaque.mean() > 0.98
    else:
        opaque_columns = np.flatnonzero(is_opaque.any(axis=0))
        assert 0 < opaque_columns[0] < 10
        assert 53 < opaque_columns[-1] < 63


@pytest.mark.parametrize(
    ("model_name", "is_forward_facing"), [("lego", False), ("lego-torch", False), ("fern", True), ("fern-torch", True)]
)
def test_ndc_warp_is_inferred_from_weights_without_a_config(corpus, tmp_path, model_name, is_forward_facing):
    for path in (corpus / "nerf" / model_name).iterdir():
        if path.suffix in (".npy", ".ckpt"):
            shutil.copyfile(path, tmp_path / path.name)
    assert (sio.load(tmp_path).field.warp == "ndc") == is_forward_facing
