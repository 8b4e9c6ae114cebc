"""Renders our files with the real web engines in Chromium, and compares the screenshots with our own images."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import pysplatio as sio
from tests.support.dependencies import skip_or_fail
from tests.support.engines import FRONT_CAMERA, SCREENSHOT_SIZE, make_asymmetric_scene
from tests.support.metrics import compute_psnr

pytestmark = [pytest.mark.peer, pytest.mark.slow]

# Engines truncate and blend Gaussians slightly differently, but that changes an image far less than a reflection does.
MIN_PSNR_DB = 27
MIN_MIRRORED_PSNR_LOSS_DB = 6
# In the HTML viewer, a horizontal drag of this length orbits the camera by 90 degrees.
RIGHT_ANGLE_DRAG_PIXELS = 270

# The engine, the file name, and the format version.
ENGINE_CASES = [
    ("three", "scene.spz", None),
    ("three", "scene.spz", 4),
    ("three", "scene.glb", None),
    ("three", "scene.ply", None),
    ("three", "scene.splat", None),
    ("playcanvas", "scene.sog", None),
    ("playcanvas", "scene.sog", 3),
    ("playcanvas", "scene.compressed.ply", None),
    ("playcanvas", "scene.ply", None),
    ("playcanvas", "scene.glb", None),
    ("playcanvas", "scene.spz", None),
    ("playcanvas", "meta.json", None),
    ("playcanvas", "lod-meta.json", None),
    ("babylon", "scene.spz", None),
    ("babylon", "scene.compressed.ply", None),
    ("babylon", "scene.ply", None),
    ("babylon", "scene.splat", None),
    ("babylon", "scene.glb", None),
    ("babylon", "meta.json", None),
    ("cesium", "tileset.json", None),
]


@pytest.fixture
def take_screenshot(node, tmp_path):
    """A function that opens a page from `tmp_path` in Chromium, and returns an (H, W, 3) image in [0, 1]."""
    chromium = shutil.which("chromium")
    if not chromium:
        skip_or_fail("Chromium is not installed")

    def capture_page(page, size=SCREENSHOT_SIZE, drag_pixels=0):
        node("screenshot.mjs", chromium, tmp_path, page, *size, drag_pixels)
        return np.asarray(Image.open(tmp_path / "screenshot.png").convert("RGB")) / 255

    return capture_page


def rotate_to_z_up(scene):
    """Return the same scene in coordinates whose up axis is +Z, so that a writer must rotate it back."""
    return replace(sio.rotate(scene, (-90, 0, 0)), up=(0, 0, 1))


def assert_screenshot_shows_scene(screenshot, scene, camera):
    """Assert that `screenshot` matches our image of `scene`, and matches it better than any mirror image."""
    psnr = compute_psnr(screenshot, sio.render(scene, camera).to_bytes() / 255)
    assert psnr > MIN_PSNR_DB
    for axis in "xyz":
        mirrored_image = sio.render(sio.mirror(scene, axis), camera).to_bytes() / 255
        assert compute_psnr(screenshot, mirrored_image) < psnr - MIN_MIRRORED_PSNR_LOSS_DB, axis


@pytest.mark.parametrize(("engine", "file_name", "version"), ENGINE_CASES)
def test_engine_renders_scene_upright_and_unmirrored(take_screenshot, tmp_path, engine, file_name, version):
    scene = make_asymmetric_scene()
    sio.save(rotate_to_z_up(scene), tmp_path / file_name, engine=engine, version=version)
    screenshot = take_screenshot(f"engines.html?engine={engine}&file={file_name}")
    expected_scene = sio.with_sh_degree(scene, 0) if file_name.endswith(".splat") else scene
    assert_screenshot_shows_scene(screenshot, expected_scene, FRONT_CAMERA)


def test_html_viewer_starts_at_the_auto_camera_and_orbits(take_screenshot, tmp_path):
    scene = rotate_to_z_up(make_asymmetric_scene())
    path = tmp_path / "scene.html"
    sio.save(scene, path)
    size = (400, 300)
    camera = sio.auto_camera(scene, size)
    assert_screenshot_shows_scene(take_screenshot(path.name, size), scene, camera)

    view_json = path.read_text("utf-8").split("const view = ")[1].split(";")[0]
    target = json.loads(view_json)["target"]
    x, y, z = camera.position - target
    orbited_camera = sio.Camera.look_at(np.add(target, (y, -x, z)), target, scene.up, camera.fov, camera.size)
    assert_screenshot_shows_scene(take_screenshot(path.name, size, RIGHT_ANGLE_DRAG_PIXELS), scene, orbited_camera)
