"""One camera, and its representation in each camera file format."""

import json
import struct

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import pysplatio as sio

DATASET_CAMERA = sio.Camera.look_at((1, -2, -3), (0.5, 0, 0), size=(64, 48))
DATASET_CAMERA_TO_WORLD = np.linalg.inv(DATASET_CAMERA.world_to_camera)
# Camera-to-world, with the camera's y and z axes negated.
OPENGL_POSE = (DATASET_CAMERA_TO_WORLD * [1, -1, -1, 1]).tolist()
# World-to-camera, as the quaternion (w, x, y, z) and the translation.
COLMAP_POSE = [
    *Rotation.from_matrix(DATASET_CAMERA.rotation.copy()).as_quat(scalar_first=True),
    *DATASET_CAMERA.world_to_camera[:3, 3],
]
INRIA_CAMERA_ENTRY = {
    "img_name": "a",
    "width": 64,
    "height": 48,
    "fx": DATASET_CAMERA.fx,
    "fy": DATASET_CAMERA.fy,
    "position": DATASET_CAMERA_TO_WORLD[:3, 3].tolist(),
    "rotation": DATASET_CAMERA_TO_WORLD[:3, :3].tolist(),
}


def write_colmap_binary_model(directory):
    """Write cameras.bin and images.bin, with `DATASET_CAMERA` as the only image."""
    record_count = struct.pack("<Q", 1)
    camera_id = 7
    pinhole_model_id = 1
    camera = struct.pack("<IIQQ4d", camera_id, pinhole_model_id, 64, 48, DATASET_CAMERA.fx, DATASET_CAMERA.fy, 32, 24)
    (directory / "cameras.bin").write_bytes(record_count + camera)
    image_id = 1
    image = struct.pack("<I7dI", image_id, *COLMAP_POSE, camera_id) + b"a.jpg\0"
    two_points = struct.pack("<Q", 2) + bytes(2 * 24)
    (directory / "images.bin").write_bytes(record_count + image + two_points)


def assert_matches_dataset_camera(camera):
    assert camera.world_to_camera == pytest.approx(DATASET_CAMERA.world_to_camera)
    assert (camera.fx, camera.fy) == pytest.approx((DATASET_CAMERA.fx, DATASET_CAMERA.fy))
    assert (camera.cx, camera.cy) == pytest.approx((32, 24))
    assert camera.size == (64, 48)


def load_cameras_from_json(directory, document, encoding="utf-8"):
    """Write `document` to file.json in `directory`, and load that file."""
    path = directory / "file.json"
    path.write_text(json.dumps(document), encoding)
    return sio.load_cameras(path)
