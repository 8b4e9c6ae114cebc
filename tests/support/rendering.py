"""Shortcuts for rendering test scenes."""

import pytest

import pysplatio as sio
from pysplatio.renderer.view import View
from tests.support.metrics import compute_psnr
from tests.support.scenes import SPLAT_CAMERA

# For a test that takes the `device` fixture: marks its emulated case, which runs the CUDA kernels on the host, as slow.
slow_when_emulated = pytest.mark.parametrize(
    "device",
    ["cpu", pytest.param("emulated", marks=pytest.mark.slow), pytest.param("cuda", marks=pytest.mark.gpu)],
    indirect=True,
)


def compute_render_psnr(first_scene, second_scene, camera=SPLAT_CAMERA):
    """Return the PSNR, in dB, between the renders of two scenes."""
    return compute_psnr(sio.render(first_scene, camera).rgb, sio.render(second_scene, camera).rgb)


def render_on_device(scene, device, camera=SPLAT_CAMERA, **render_options):
    """Call `sio.render`, with the test camera by default."""
    return sio.render(scene, camera, device=device, **render_options)


def make_view(camera=SPLAT_CAMERA, supersample=1, mode=None):
    """Return a `View` with a black background, for a scene at the world origin."""
    return View(camera, mode or sio.DrawingMode(), origin=(0, 0, 0), background=(0, 0, 0), supersample=supersample)
