"""The conversion of frames to 8-bit pixels and image files."""

import numpy as np
import pytest
from PIL import Image

import pysplatio as sio
from pysplatio.runtime.errors import ErrorCode
from tests.support.scenes import SPLAT_CAMERA, make_splats_at_points, sample_sphere_points


def test_transparent_png_composited_over_white_matches_white_background(tmp_path):
    scene = sio.Scene(make_splats_at_points(sample_sphere_points(200), 0.05, opacity=0.5))
    sio.render(scene, SPLAT_CAMERA, background="transparent").save(tmp_path / "out.png")
    white_image = Image.new("RGBA", SPLAT_CAMERA.size, "white")
    composited = Image.alpha_composite(white_image, Image.open(tmp_path / "out.png")).convert("RGB")
    expected_rgb = sio.render(scene, SPLAT_CAMERA, background="white").rgb
    assert np.abs(np.asarray(composited) / 255 - expected_rgb).max() < 0.006


def test_linear_scene_is_blended_in_linear_light_and_quantized_to_srgb():
    # Linear 0.216 is sRGB 128.
    splats = make_splats_at_points([(0, 0, 0)], 0.3, (0.216, 0.216, 0.216), opacity=1)
    pixels = sio.render(sio.Scene(splats, color_space="linear"), SPLAT_CAMERA, background="#204060").to_bytes()
    assert pixels[0, 0].tolist() == [0x20, 0x40, 0x60]
    assert pixels[50, 75].tolist() == pytest.approx([128] * 3, abs=1)


@pytest.mark.parametrize(
    ("filename", "width", "code", "expected_text"),
    [
        ("out.bmp", 1, ErrorCode.INVALID_ARGUMENT, "'.bmp'"),
        ("out.jpg", 1, ErrorCode.INVALID_ARGUMENT, "transparent"),
        ("out.webp", 16384, ErrorCode.UNREPRESENTABLE, "16384 x 1"),
    ],
)
def test_save_rejects_format_that_cannot_store_frame(tmp_path, filename, width, code, expected_text):
    zeros = np.zeros((1, width), np.float32)
    frame = sio.Frame(np.zeros((1, width, 3), np.float32), zeros, zeros, transparent=True)
    with pytest.raises(sio.SplatioError) as error_info:
        frame.save(tmp_path / filename)
    assert error_info.value.code == code
    assert expected_text in error_info.value.cause
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("save", [sio.Frame.save, sio.Frame.save_depth])
def test_save_does_not_overwrite_without_force(tmp_path, save):
    zeros = np.zeros((1, 1), np.float32)
    frame = sio.Frame(np.zeros((1, 1, 3), np.float32), zeros, zeros)
    save(frame, tmp_path / "out.png")
    with pytest.raises(sio.UsageError) as error_info:
        save(frame, tmp_path / "out.png")
    assert error_info.value.code == ErrorCode.OUTPUT_EXISTS
    save(frame, tmp_path / "out.png", force=True)
