"""The reuse of frame memory."""

import numpy as np

import pysplatio as sio
from tests.support.scenes import SPLAT_CAMERA, make_random_scene


def test_frame_memory_is_reused_only_when_no_array_view_refers_to_it():
    renderer = sio.Renderer(make_random_scene(), "cpu")
    retained_view = renderer.render(SPLAT_CAMERA).alpha[40:60].T
    expected_values = retained_view.copy()
    other_camera = sio.Camera.look_at((3, 0, 0), (0, 0, 0), size=SPLAT_CAMERA.size)
    addresses = {renderer.render(other_camera).rgb.ctypes.data for _ in range(5)}
    assert np.array_equal(retained_view, expected_values)
    assert len(addresses) == 1
