from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import pysplatio as sio
from tests.support.framing import FRAMING_IMAGE_SIZE
from tests.support.scenes import concatenate_test_splats, make_splats_at_points, sample_box_points, sample_sphere_points


def make_furnished_room(size, open_top=False):
    walls = make_splats_at_points(sample_box_points(30000, size, open_top=open_top), 0.06)
    table = make_splats_at_points(sample_box_points(1500, (1.2, 0.8, 0.8), (0.8, size[1] / 2 - 0.4, 0.3)), 0.03)
    return concatenate_test_splats(walls, table)


# In each of these, the first 1,500 Gaussians are on the walls.
ROOMS = {
    "furnished": make_furnished_room((6, 2.6, 4)),
    "no ceiling": make_furnished_room((6, 2.6, 4), open_top=True),
    "cube": make_furnished_room((3, 3, 3)),
    "empty corridor": make_splats_at_points(sample_box_points(30000, (2, 2.6, 12)), 0.06),
    "with a sky shell": concatenate_test_splats(
        make_furnished_room((6, 2.6, 4)), make_splats_at_points(sample_sphere_points(2000, 50), 3)
    ),
    "coarse walls and detailed furniture": concatenate_test_splats(
        make_splats_at_points(sample_box_points(1500, (6, 2.6, 4)), 0.2),
        make_splats_at_points(sample_box_points(60000, (0.4, 2, 1.5), (2.7, 0.3, 0.5)), 0.008),
    ),
    "two rooms": concatenate_test_splats(
        *(make_splats_at_points(sample_box_points(20000, (4, 2.6, 4), (x, 0, 0)), 0.06) for x in (-2, 2))
    ),
}


@pytest.mark.parametrize("yaw_degrees", [0, 30])
@pytest.mark.parametrize("room_name", ROOMS)
def test_room_is_viewed_from_inside(room_name, yaw_degrees):
    room = ROOMS[room_name]
    rotation = Rotation.from_euler("y", yaw_degrees, degrees=True).as_matrix()
    scene = sio.Scene(replace(room, means=room.means @ rotation.T))
    half_extents = np.abs(room.means[:1500]).max(axis=0)
    for camera in [sio.auto_camera(scene, FRAMING_IMAGE_SIZE), *sio.turntable_cameras(scene, 6, FRAMING_IMAGE_SIZE)]:
        assert (np.abs(camera.position @ rotation) < half_extents - 0.1).all()
        assert np.median(sio.render(scene, camera).depth) > 0.9


def test_camera_in_tilted_room_is_inside_and_level_with_floor():
    room = ROOMS["furnished"]
    tilt = Rotation.from_euler("x", 20, degrees=True)
    camera = sio.auto_camera(sio.Scene(replace(room, means=tilt.apply(room.means))))
    assert (np.abs(tilt.inv().apply(camera.position)) < (3, 1.3, 2)).all()
    assert camera.rotation[0] @ tilt.apply((0, 1, 0)) == pytest.approx(0, abs=0.02)
