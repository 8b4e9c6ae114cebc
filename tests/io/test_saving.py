"""The write options, and the check that a format can store the scene's type of content."""

import numpy as np
import pytest

import pysplatio as sio
from pysplatio.io.saving import SceneWriter, build_write_options
from tests.support.fields import make_box_field, make_field_scene
from tests.support.rendering import compute_render_psnr
from tests.support.scenes import make_random_scene


def test_field_cannot_be_saved_in_splat_format(tmp_path):
    with pytest.raises(sio.UsageError, match=r"\.ply") as caught:
        sio.save(make_field_scene(make_box_field()), tmp_path / "a.ply")
    assert ".safetensors" in caught.value.hint
    assert not list(tmp_path.iterdir())


def test_splats_cannot_be_saved_in_field_format(tmp_path):
    with pytest.raises(sio.UsageError, match=r"\.npz"):
        sio.save(sio.Scene(), tmp_path / "a.npz")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["scene.spz", "scene.ply", "scene.glb"])
def test_axes_out_and_axes_in_override_axes_of_format(tmp_path, name):
    scene = make_random_scene(degree=3)
    sio.save(scene, tmp_path / name, axes_out="RFU")
    x, y, z = sio.load(tmp_path / name, axes_in="RDF").splats.means.T
    np.testing.assert_allclose(np.stack([x, -z, y], axis=1), scene.splats.means, atol=2e-4)

    loaded = sio.load(tmp_path / name, axes_in="rfu")
    assert loaded.up == scene.up
    assert compute_render_psnr(loaded, scene) > 33


@pytest.mark.parametrize(
    ("name", "options", "expected_text"),
    [
        ("a.ksplat", {}, "ksplat"),
        ("a.xyz", {}, "suffix"),
        ("lod-meta.json", {"version": 1}, "version"),
        ("a.spz", {"version": 1}, "version"),
        ("a.glb", {"version": 2}, "version=2"),
        ("a.spz", {"axes_out": "RLU"}, "RLU"),
        ("a.ply", {"spz_inside": True}, "spz_inside=True"),
        ("a.splatio", {"half": True}, "half=True"),
    ],
)
def test_invalid_write_option_is_rejected(tmp_path, name, options, expected_text):
    with pytest.raises(sio.UsageError, match=expected_text) as caught:
        sio.save(make_random_scene(), tmp_path / name, **options)
    assert caught.value.code == sio.ErrorCode.INVALID_ARGUMENT


@pytest.mark.parametrize(
    ("name", "options", "expected_degree"),
    [
        ("a.splatio", {}, 4),
        ("a.ply", {}, 4),
        ("a.ply", {"engine": "unity"}, 3),
        ("a.sog", {}, 3),
        ("a.sog", {"version": 3}, 4),
        ("a.splat", {"engine": "three"}, 0),
    ],
)
def test_max_sh_degree_depends_on_format_version_and_engine(tmp_path, name, options, expected_degree):
    writer = SceneWriter(tmp_path / name, build_write_options(name, **options))
    assert writer.max_sh_degree == expected_degree
