import numpy as np
import pytest

import pysplatio as sio
from tests.converters.ply.samples import COLUMNS, save_copy
from tests.support.plyfiles import make_ply_element, write_ply_columns

# The rotation is not symmetric, so a missing transpose changes it.
WORLD_TO_CAMERA = np.array([[0, 0, -1, 1], [0, 1, 0, 2], [1, 0, 0, 3], [0, 0, 0, 1]], "f4")
CAMERA_COLUMNS = {
    "extrinsic": WORLD_TO_CAMERA.ravel(),
    "intrinsic": np.array([700, 0, 300, 0, 710, 250, 0, 0, 1], "f4"),
    "image_size": np.array([640, 480], "u4"),
}


def load_sharp_scene(path, sharp_columns):
    """Write a PLY with one element for each of `sharp_columns`, and load it."""
    elements = [make_ply_element(name, {name: values}) for name, values in sharp_columns.items()]
    return sio.load(write_ply_columns(path, COLUMNS, after=elements))


def test_sharp_camera_and_color_space_load_and_round_trip(path):
    other_columns = {"color_space": np.array([1], "u1"), "version": np.array([1, 5, 0], "u1")}
    scene = load_sharp_scene(path, CAMERA_COLUMNS | other_columns)

    (camera,) = scene.cameras
    assert (camera.fx, camera.fy, camera.cx, camera.cy) == (700, 710, 300, 250)
    assert camera.size == (640, 480)
    assert np.array_equal(camera.world_to_camera, WORLD_TO_CAMERA)
    assert scene.color_space == "linear"
    assert save_copy(scene, path).read_bytes() == path.read_bytes()


def test_12_value_extrinsic_has_a_transposed_rotation(path):
    extrinsic = np.array([[0, 0, 1, 1], [0, 1, 0, 2], [-1, 0, 0, 3]], "f4")
    scene = load_sharp_scene(path, CAMERA_COLUMNS | {"extrinsic": extrinsic.ravel()})

    (camera,) = scene.cameras
    assert np.array_equal(camera.world_to_camera, WORLD_TO_CAMERA)
    assert not scene.tables


def test_4_value_intrinsic_has_the_image_size_and_a_centered_principal_point(path):
    intrinsic = np.array([700, 710, 640, 480], "f4")
    scene = load_sharp_scene(path, {"extrinsic": WORLD_TO_CAMERA.ravel(), "intrinsic": intrinsic})

    (camera,) = scene.cameras
    assert (camera.fx, camera.fy, camera.cx, camera.cy) == (700, 710, 320, 240)
    assert camera.size == (640, 480)
    assert not scene.tables


def test_missing_extrinsic_is_the_identity(path):
    scene = load_sharp_scene(path, {name: CAMERA_COLUMNS[name] for name in ("intrinsic", "image_size")})
    (camera,) = scene.cameras
    assert np.array_equal(camera.world_to_camera, np.eye(4))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        pytest.param("extrinsic", np.ones(9, "f4"), id="extrinsic-length"),
        pytest.param("extrinsic", 2 * WORLD_TO_CAMERA.ravel(), id="scaled-extrinsic"),
        pytest.param("intrinsic", np.ones(5, "f4"), id="intrinsic-length"),
        pytest.param("image_size", np.array([640], "u4"), id="image-size-length"),
        pytest.param("image_size", np.array([0, 480], "u4"), id="zero-width"),
    ],
)
def test_invalid_camera_elements_are_kept_as_tables(path, name, values):
    scene = load_sharp_scene(path, CAMERA_COLUMNS | {name: values})
    assert not scene.cameras
    assert list(scene.tables) == list(CAMERA_COLUMNS)
    assert save_copy(scene, path).read_bytes() == path.read_bytes()
