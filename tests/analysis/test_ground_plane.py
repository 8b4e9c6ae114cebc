import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import pysplatio as sio
from tests.support.scenes import make_splats_at_points, sample_box_points, sample_sphere_points


@pytest.mark.parametrize("tilt_degrees", [8, 30])
def test_cameras_are_level_with_tilted_ground_unless_up_is_specified(tilt_degrees):
    tilt = Rotation.from_rotvec([tilt_degrees * 0.8, 0, tilt_degrees * 0.6], degrees=True)
    points = np.concatenate([sample_box_points(4000, (5, 0.01, 5)), sample_sphere_points(5000, 0.8, (0, -0.8, 0))])
    scene = sio.Scene(make_splats_at_points(tilt.apply(points), 0.03))
    right_axes = np.array([camera.rotation[0] for camera in sio.turntable_cameras(scene, 4)])
    assert right_axes @ tilt.apply((0, -1, 0)) == pytest.approx(0, abs=0.01)
    assert sio.auto_camera(scene, up=(0, -1, 0)).rotation[0, 1] == pytest.approx(0)
