"""The image and depth files that `render_file` writes."""

import io
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import pysplatio as sio
from tests.support.cameras import INRIA_CAMERA_ENTRY
from tests.support.cli import CLI_SCENE, assert_cli_succeeds, list_file_names, read_pixels
from tests.support.metrics import compute_psnr
from tests.support.scenes import SPLAT_CAMERA

pytestmark = pytest.mark.usefixtures("cli_directory")

SPLAT_CAMERA_FLAGS = ("--eye", "0.4,-0.7,-3", "--target", "0,0,0", "--size", "150x100")


def write_cameras_json(photo_names):
    entries = [INRIA_CAMERA_ENTRY | {"img_name": name} for name in photo_names]
    Path("cameras.json").write_text(json.dumps(entries))


@pytest.mark.parametrize(("suffix", "min_psnr"), [(".png", 99), (".jpg", 33), (".webp", 28)])
def test_explicit_camera_is_rendered_without_supersampling(suffix, min_psnr):
    assert_cli_succeeds("render", "scene.ply", f"out{suffix}", *SPLAT_CAMERA_FLAGS, "--background", "#336699")
    rgb = sio.render(CLI_SCENE, SPLAT_CAMERA, background=(0.2, 0.4, 0.6)).rgb.clip(0, 1)
    expected = np.floor(rgb * 255 + 0.5) / 255
    assert compute_psnr(read_pixels(f"out{suffix}") / 255, expected) > min_psnr


def test_automatic_camera_gives_same_image_in_cli_and_python():
    assert_cli_succeeds("render", "scene.ply", "out.png", "--size", "64")
    frame = sio.render(CLI_SCENE, size=(64, 64))
    np.testing.assert_array_equal(read_pixels("out.png"), frame.to_bytes())
    np.testing.assert_array_equal(read_pixels(io.BytesIO(frame._repr_png_())), frame.to_bytes())


@pytest.mark.parametrize(("name", "read_depth"), [("depth.npy", np.load), ("depth.tiff", read_pixels)])
def test_float_depth_file_is_lossless(name, read_depth):
    assert_cli_succeeds("render", "scene.ply", "out.png", *SPLAT_CAMERA_FLAGS, "--depth", name)
    np.testing.assert_array_equal(read_depth(name), sio.render(CLI_SCENE, SPLAT_CAMERA).depth)


def test_png_depth_file_is_accurate_to_one_level():
    assert_cli_succeeds("render", "scene.ply", "out.png", *SPLAT_CAMERA_FLAGS, "--depth", "depth.png")
    with Image.open("depth.png") as image:
        depth_per_level = float(image.text["depth_per_level"])
    errors = read_pixels("depth.png") * depth_per_level - sio.render(CLI_SCENE, SPLAT_CAMERA).depth
    assert np.abs(errors).max() <= depth_per_level


def test_image_of_each_camera_is_written_inside_output_directory(cli_directory):
    write_cameras_json(["../../up.jpg", "C:\\photos\\b.JPG", "c.v2"])
    assert_cli_succeeds("render", "scene.ply", "views", "--cameras", "cameras.json", "--depth", "depths")
    expected_names = ["b.png", "c.v2.png", "up.png"]
    assert list_file_names(cli_directory / "views") == expected_names
    assert list_file_names(cli_directory / "depths") == expected_names
    first_camera = sio.load_cameras("cameras.json")[0]
    np.testing.assert_array_equal(read_pixels("views/up.png"), sio.render(CLI_SCENE, first_camera).to_bytes())


def test_cameras_with_equal_names_get_distinct_files(cli_directory):
    write_cameras_json(["left/a", "right/A"])
    assert_cli_succeeds("render", "scene.ply", "views", "--cameras", "cameras.json", "--size", "32x24")
    assert list_file_names(cli_directory / "views") == ["00000_a.png", "00001_A.png"]
    assert read_pixels("views/00000_a.png").shape == (24, 32, 3)
