"""The conventions and argument checks of `Camera`."""

import pytest

import pysplatio as sio


def test_look_at_centers_the_target_and_points_up_to_the_top():
    camera = sio.Camera.look_at(eye=(1, -2, -3), target=(0.5, 0, 0))
    x, y, z, _ = camera.world_to_camera @ [0.5, 0, 0, 1]
    assert (x, y) == pytest.approx((0, 0))
    assert z > 0
    _, y_above_target, _, _ = camera.world_to_camera @ [0.5, -1, 0, 1]
    assert y_above_target < 0
    assert camera.fov == pytest.approx(50)
    assert camera.position == pytest.approx((1, -2, -3))


def test_look_at_accepts_a_view_direction_parallel_to_up():
    _, _, forward = sio.Camera.look_at((0, -3, 0), (0, 0, 0)).rotation
    assert forward == pytest.approx((0, 1, 0))


@pytest.mark.parametrize(
    ("arguments", "parameter"),
    [
        ({"target": (0, 0, 0)}, "target"),
        ({"fov": 180}, "fov"),
        ({"up": (0, 0, 0)}, "up"),
        ({"size": (0, 5)}, "width"),
        ({"eye": (1, 2)}, "eye"),
    ],
)
def test_look_at_rejects_invalid_arguments(arguments, parameter):
    valid_arguments = {"eye": (0, 0, 0), "target": (0, 0, 1)}
    with pytest.raises(sio.UsageError, match=parameter) as raised:
        sio.Camera.look_at(**(valid_arguments | arguments))
    assert raised.value.code == sio.ErrorCode.INVALID_ARGUMENT
