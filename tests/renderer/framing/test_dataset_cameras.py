import numpy as np
import pytest

import pysplatio as sio
from tests.support.framing import FRAMING_IMAGE_SIZE, SPHERE_CENTER, SPHERE_SPLATS


def make_camera_ring(targets):
    """Return one camera per target, on a circle of radius 4 that is 2 above the sphere. Up is +Z."""
    angles = np.linspace(0, 2 * np.pi, len(targets), endpoint=False)
    eyes = SPHERE_CENTER + np.column_stack([4 * np.cos(angles), 4 * np.sin(angles), np.full(len(angles), 2)])
    return [
        sio.Camera.look_at(eye, target, (0, 0, 1), 40, (640, 480)) for eye, target in zip(eyes, targets, strict=True)
    ]


def compute_turntable_positions(dataset_cameras, frame_count):
    cameras = sio.turntable_cameras(sio.Scene(SPHERE_SPLATS, cameras=dataset_cameras), frame_count)
    return np.array([camera.position for camera in cameras])


def test_auto_camera_selects_dataset_camera_that_faces_foreground():
    cameras = make_camera_ring([SPHERE_CENTER + (0, 0, 3)] * 3 + [SPHERE_CENTER] + [SPHERE_CENTER + (0, 0, -2)] * 3)
    selected = sio.auto_camera(sio.Scene(SPHERE_SPLATS, cameras=cameras), FRAMING_IMAGE_SIZE)
    assert np.array_equal(selected.world_to_camera, cameras[3].world_to_camera)
    assert selected.size == FRAMING_IMAGE_SIZE
    assert selected.fov == pytest.approx(40)


def test_turntable_follows_ring_and_up_axis_of_dataset_cameras():
    x, y, z = (compute_turntable_positions(make_camera_ring([SPHERE_CENTER] * 9), 8) - SPHERE_CENTER).T
    assert z == pytest.approx(2)
    assert np.hypot(x, y) == pytest.approx(4)


def test_turntable_radius_does_not_exceed_nearest_dataset_cameras():
    angles = np.linspace(0, 2 * np.pi, 40, endpoint=False)
    ellipse = [SPHERE_CENTER + (6 * np.cos(angle), 0, 2 * np.sin(angle)) for angle in angles]
    cameras = [sio.Camera.look_at(eye, SPHERE_CENTER) for eye in ellipse]
    offsets = compute_turntable_positions(cameras, 8) - SPHERE_CENTER
    assert np.abs(offsets[:, 2]).max() < 2.1


def test_turntable_of_forward_facing_capture_stays_near_its_camera():
    (camera,) = make_camera_ring([SPHERE_CENTER])
    distances = np.linalg.norm(compute_turntable_positions([camera], 120) - camera.position, axis=1)
    assert 0.1 < distances.max() < 0.5
