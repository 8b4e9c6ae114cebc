"""`compress` and `compare`, from a source scene to the written file and the report."""

from dataclasses import replace

import numpy as np
import pytest

import pysplatio as sio
from pysplatio.runtime.errors import ErrorCode
from tests.support import fields
from tests.support.compression import compare_quickly, compress_quickly, make_glossy_sphere_scene
from tests.support.metrics import compute_psnr
from tests.support.scenes import make_random_scene, make_random_splats, make_splats_at_points


@pytest.mark.parametrize("name", ["a.splatio", "a.spz", "a.sog", "meta.json", "a.glb", "a.compressed.ply", "a.ply"])
def test_each_format_meets_the_psnr_in_no_more_bytes_than_convert(glossy_sphere_path, tmp_path, name):
    path = tmp_path / name
    report = compress_quickly(glossy_sphere_path, path, psnr=32)
    converted_path = tmp_path / "converted" / name
    converted_path.parent.mkdir()
    sio.convert(glossy_sphere_path, converted_path)
    converted_bytes = sio.info(converted_path)["bytes"]

    assert report["psnr"] >= 32
    assert compare_quickly(glossy_sphere_path, path)["psnr"] > 31.5
    assert report["bytes"] == sio.info(path)["bytes"]
    assert report["bytes"] <= converted_bytes
    assert sum(report["attributes"].values()) == (0 if name == "a.glb" else report["bytes"])
    is_variable_rate = name in ("a.splatio", "a.spz", "a.sog")
    if is_variable_rate:
        assert report["psnr"] < 36
        assert report["bytes"] < 0.8 * converted_bytes


@pytest.mark.parametrize(("name", "size"), [("a.splatio", 25_000), ("a.spz", 20_000), ("a.glb", 120_000)])
def test_size_is_met_within_three_percent(glossy_sphere_path, tmp_path, name, size):
    compress_quickly(glossy_sphere_path, tmp_path / name, size=size)
    assert 0.97 * size <= (tmp_path / name).stat().st_size <= size


def test_count_and_sh_degree_are_met(glossy_sphere_path, tmp_path):
    report = compress_quickly(glossy_sphere_path, tmp_path / "a.splatio", count=900, sh_degree=1)
    splats = sio.load(tmp_path / "a.splatio").splats
    assert 800 < len(splats) <= 900
    assert report["count"] == len(splats)
    assert sum(report["sh_degrees"]) == len(splats)
    assert splats.sh_degree == 1


@pytest.mark.parametrize(
    ("targets", "pattern"),
    [
        ({"size": 500}, r"500 bytes.*minimum is [\d,]+ bytes"),
        ({"psnr": 45, "count": 100}, r"psnr=45.*maximum is about \d+\.\d dB"),
        ({"psnr": 50, "size": 15_000}, r"psnr=50.*15,000 bytes.*maximum is \d+\.\d dB"),
    ],
)
def test_unreachable_target_error_gives_the_best_reachable_value(glossy_sphere_path, tmp_path, targets, pattern):
    with pytest.raises(sio.FileError, match=pattern) as error_info:
        compress_quickly(glossy_sphere_path, tmp_path / "a.splatio", **targets)
    assert error_info.value.code == ErrorCode.UNREACHABLE_TARGET
    assert not list(tmp_path.iterdir())


def test_unrepresentable_scene_error_names_the_source_and_not_the_trial_file(tmp_path):
    source_path = tmp_path / "far.splatio"
    sio.save(replace(make_glossy_sphere_scene(300), origin=(4e6, 1e5, 5e6)), source_path)
    with pytest.raises(sio.FileError, match="too far") as error_info:
        compress_quickly(source_path, tmp_path / "a.sog")
    assert error_info.value.path == str(source_path)
    assert error_info.value.code != ErrorCode.UNREACHABLE_TARGET


@pytest.mark.parametrize(
    ("scene", "name", "keywords", "pattern"),
    [
        (make_random_scene(10), "a.sog", {"levels": 2}, r"levels=2.*lod-meta\.json"),
        (make_random_scene(10), "lod-meta.json", {"levels": 0}, r"levels .*\[1, 12\], got 0"),
        (make_random_scene(10), "a.splatio", {"seconds": 5}, "seconds=5.*refit=True"),
        (make_random_scene(10), "a.splatio", {"refit": True, "seconds": 0}, "seconds .* got 0"),
        (fields.make_field_scene(fields.make_box_field()), "a.splatio", {"refit": True}, "refit.*bake"),
    ],
)
def test_invalid_arguments_write_nothing(tmp_path, scene, name, keywords, pattern):
    with pytest.raises(sio.UsageError, match=pattern) as error_info:
        sio.compress(scene, tmp_path / name, **keywords)
    assert error_info.value.code == ErrorCode.INVALID_ARGUMENT
    assert not list(tmp_path.iterdir())


def test_output_does_not_depend_on_the_thread_count(glossy_sphere_path, tmp_path, monkeypatch):
    compress_quickly(glossy_sphere_path, tmp_path / "a.splatio", psnr=35)
    monkeypatch.setattr("pysplatio.runtime.threads.get_thread_count", lambda: 1)
    monkeypatch.setattr("pysplatio.renderer.splats.cpu.rasterizer.get_thread_count", lambda: 1)
    compress_quickly(glossy_sphere_path, tmp_path / "b.splatio", psnr=35)
    assert (tmp_path / "a.splatio").read_bytes() == (tmp_path / "b.splatio").read_bytes()


@pytest.mark.parametrize(
    ("engine", "name", "content_name"),
    [("three", "a.spz", "a.spz"), ("unity", "a.spz", "a.spz"), ("cesium", "tileset.json", "scene.glb")],
)
def test_output_for_an_engine_has_the_same_coordinates_as_with_save(tmp_path, engine, name, content_name):
    scene = replace(sio.translate(make_glossy_sphere_scene(300), (1, 2, 3)), up=(0, 0, 1))
    saved_directory = tmp_path / "saved"
    compressed_directory = tmp_path / "compressed"
    saved_directory.mkdir()
    compressed_directory.mkdir()
    sio.save(scene, saved_directory / name, engine=engine)
    compress_quickly(scene, compressed_directory / name, engine=engine, psnr=36)

    assert compare_quickly(saved_directory / content_name, compressed_directory / content_name)["psnr"] > 33
    if engine == "unity":
        assert sio.info(compressed_directory / content_name)["sh_degree"] == 3


def test_compress_preserves_origin_mode_and_cameras(tmp_path):
    origin = (5e5, 0, 0)
    cameras = [sio.Camera.look_at((5e5 + x, 0, -4), origin, size=(80, 60)) for x in (-1, 0, 1)]
    scene = replace(make_glossy_sphere_scene(300), origin=origin, cameras=cameras, mode=sio.DrawingMode("antialiased"))

    report = compress_quickly(scene, tmp_path / "a.splatio")

    loaded = sio.load(tmp_path / "a.splatio")
    assert loaded.origin == scene.origin
    assert loaded.mode == scene.mode
    assert len(loaded.cameras) == 3
    assert next(iter(report["views"])) == "cameras"
    psnrs = [compute_psnr(sio.render(scene, camera).rgb, sio.render(loaded, camera).rgb) for camera in cameras]
    assert np.mean(psnrs) > 41.5


def test_compress_warns_about_dropped_columns_and_nan_rows(tmp_path, get_logged_text):
    scene = make_glossy_sphere_scene(300)
    scene.splats.extras["label"] = np.arange(300)
    scene.splats.means[3] = np.nan
    compress_quickly(scene, tmp_path / "a.splatio", psnr=30)
    assert "extra column label" in get_logged_text()
    assert "1 Gaussian with NaN" in get_logged_text()


def test_2dgs_surfels_are_written_as_3d_gaussians_with_a_warning(tmp_path, get_logged_text):
    splats = make_glossy_sphere_scene(300).splats
    scene = sio.Scene(replace(splats, log_scales=splats.log_scales[:, :2]), sio.DrawingMode("2dgs"))
    compress_quickly(scene, tmp_path / "a.sog", psnr=30)
    assert sio.info(tmp_path / "a.sog")["filter"] == "classic"
    assert "flat 3D Gaussians" in get_logged_text()


@pytest.mark.parametrize(
    "splats",
    [
        pytest.param(make_random_splats(1), id="single"),
        pytest.param(make_splats_at_points(np.zeros((300, 3)), 0.1, (1, 0, 0)), id="coincident"),
        pytest.param(make_random_splats(50, 4, half_extent=1e5, log_scale=8), id="huge"),
    ],
)
def test_degenerate_scenes_meet_the_psnr(tmp_path, splats):
    assert compress_quickly(sio.Scene(splats), tmp_path / "a.splatio", psnr=35)["psnr"] >= 35
