"""The videos and frame directories that `turntable` writes."""

import av
import numpy as np
import pytest
from PIL import Image, ImageSequence

import pysplatio as sio
from pysplatio.cli.main import run_cli
from tests.support.cli import CLI_SCENE, assert_cli_succeeds, list_file_names, read_pixels
from tests.support.metrics import compute_psnr

pytestmark = pytest.mark.usefixtures("cli_directory")

FRAME_COUNT = 4
FRAME_SIZE = (96, 64)
SMALL_LOOP_FLAGS = ("--frames", "4", "--size", "96x64", "--supersample", "1")


def decode_frames(output):
    """Return the frames of a video or a directory as uint8 arrays of shape (H, W, 3) or (H, W, 4)."""
    if output.endswith(".mp4"):
        with av.open(output) as video:
            return [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]
    if output.endswith((".webp", ".gif")):
        with Image.open(output) as animation:
            # A loop count of 0 repeats forever.
            assert animation.info["loop"] == 0
            return [np.asarray(frame.convert("RGBA")) for frame in ImageSequence.Iterator(animation)]
    return [read_pixels(f"{output}/{frame_index:04d}.png") for frame_index in range(FRAME_COUNT)]


@pytest.fixture(scope="module")
def cameras():
    return sio.turntable_cameras(CLI_SCENE, FRAME_COUNT, FRAME_SIZE)


@pytest.mark.parametrize("output", ["loop.mp4", "loop.webp", "loop.gif", "loop"])
def test_frames_match_renders_and_background_color(output, cameras):
    assert_cli_succeeds("turntable", "scene.ply", output, *SMALL_LOOP_FLAGS, "--background", "#c03020")
    for pixels, camera in zip(decode_frames(output), cameras, strict=True):
        expected = sio.render(CLI_SCENE, camera, background="#c03020").to_bytes()
        assert compute_psnr(pixels[..., :3] / 255, expected / 255) > 25
        assert pixels[0, 0, :3].tolist() == pytest.approx([0xC0, 0x30, 0x20], abs=4)


@pytest.mark.parametrize("output", ["loop.webp", "loop.gif"])
def test_transparent_frames_do_not_show_previous_frames(output, cameras):
    assert_cli_succeeds("turntable", "scene.ply", output, *SMALL_LOOP_FLAGS, "--background", "transparent")
    for pixels, camera in zip(decode_frames(output), cameras, strict=True):
        is_opaque = pixels[..., 3] > 127
        is_expected_opaque = sio.render(CLI_SCENE, camera).alpha > 0.5
        assert (is_opaque != is_expected_opaque).mean() < 0.005


def test_progress_is_reported_after_each_frame():
    calls = []
    sio.turntable(CLI_SCENE, "loop.mp4", frames=3, size=(32, 32), progress=lambda *counts: calls.append(counts))
    assert calls == [(1, 3), (2, 3), (3, 3)]


@pytest.mark.parametrize("output", ["loop.gif", "loop"])
def test_integral_floats_are_accepted_for_frames_and_fps(output):
    sio.turntable(CLI_SCENE, output, frames=float(FRAME_COUNT), fps=10.0, size=(32, 32))
    assert len(decode_frames(output)) == FRAME_COUNT


@pytest.mark.parametrize("frames", [2.5, "2", None])
def test_non_integer_frames_is_rejected(frames):
    with pytest.raises(sio.UsageError, match="frames"):
        sio.turntable(CLI_SCENE, "loop.gif", frames=frames)


def test_output_suffix_is_checked_before_device():
    with pytest.raises(sio.UsageError, match=r"\.avi"):
        sio.turntable(CLI_SCENE, "loop.avi", device="tpu")


def test_existing_directory_keeps_unrelated_files_and_loses_stale_frames(cli_directory):
    directory = cli_directory / "loop"
    directory.mkdir()
    (directory / "readme.txt").touch()
    assert_cli_succeeds("turntable", "scene.ply", "loop", *SMALL_LOOP_FLAGS)
    assert run_cli(["turntable", "scene.ply", "loop", *SMALL_LOOP_FLAGS]) == 2
    assert list_file_names(directory) == ["0000.png", "0001.png", "0002.png", "0003.png", "readme.txt"]
    assert_cli_succeeds("turntable", "scene.ply", "loop", *SMALL_LOOP_FLAGS, "--frames", "2", "--force")
    assert list_file_names(directory) == ["0000.png", "0001.png", "readme.txt"]
