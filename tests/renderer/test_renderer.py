"""Reuse of a `Renderer`, and the validation of its options."""

from dataclasses import replace

import numpy as np
import pytest

import pysplatio as sio
from pysplatio.runtime.errors import ErrorCode
from tests.support.reference import assert_matches_reference
from tests.support.rendering import slow_when_emulated
from tests.support.scenes import SPLAT_CAMERA, make_random_scene


@slow_when_emulated
def test_renderer_can_be_reused_at_different_sizes(device):
    scene = make_random_scene()
    renderer = sio.Renderer(scene, device)
    cameras = [SPLAT_CAMERA.resized(size) for size in [(40, 30), (200, 120), (40, 30), (64, 64)]]
    # Every frame is rendered before any is checked, which detects one that a later render overwrites.
    frames = [renderer.render(camera) for camera in cameras]
    for frame, camera in zip(frames, cameras, strict=True):
        assert_matches_reference(frame, scene, camera)


def test_on_device_frame_matches_host_frame(device):
    renderer = sio.Renderer(replace(make_random_scene(), color_space="linear"), device)
    device_frame = renderer.render(SPLAT_CAMERA, background="transparent", on_device=True)
    host_frame = renderer.render(SPLAT_CAMERA, background="transparent")
    assert isinstance(device_frame.rgb, np.ndarray) == (device == "cpu")
    assert np.array_equal(device_frame.to_host().depth, host_frame.depth)
    assert np.abs(device_frame.to_bytes().astype(int) - host_frame.to_bytes()).max() <= 1


@pytest.mark.parametrize(
    ("parameter", "value"),
    [
        ("background", "blue"),
        ("background", (0, 0, 255)),
        ("supersample", 0),
        ("size", (20000, 10)),
        ("size", 64),
        ("device", "gpu"),
    ],
)
def test_render_rejects_invalid_option(parameter, value):
    with pytest.raises(sio.UsageError, match=parameter) as error_info:
        sio.render(make_random_scene(), SPLAT_CAMERA, **{parameter: value})
    assert error_info.value.code == ErrorCode.INVALID_ARGUMENT
