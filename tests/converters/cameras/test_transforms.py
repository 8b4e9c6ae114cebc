import numpy as np
from PIL import Image

from tests.support.cameras import DATASET_CAMERA, OPENGL_POSE, assert_matches_dataset_camera, load_cameras_from_json


def test_frame_overrides_shared_intrinsics_and_distortion_logs_a_warning(tmp_path, caplog):
    frames = [{"transform_matrix": OPENGL_POSE}, {"transform_matrix": OPENGL_POSE[:3], "fl_x": 99, "k1": 0.1}]
    document = {"w": 64.0, "h": 48.0, "fl_x": DATASET_CAMERA.fx, "frames": frames}

    default_camera, overriding_camera = load_cameras_from_json(tmp_path, document)

    assert_matches_dataset_camera(default_camera)
    assert (overriding_camera.fx, overriding_camera.fy) == (99, 99)
    assert "lens distortion" in caplog.text


def test_missing_size_is_read_from_the_image(tmp_path):
    Image.new("RGB", (64, 48)).save(tmp_path / "r_0.png")
    document = {
        "camera_angle_x": 2 * np.arctan(32 / DATASET_CAMERA.fx),
        "frames": [{"file_path": "./r_0", "transform_matrix": OPENGL_POSE}],
    }
    (camera,) = load_cameras_from_json(tmp_path, document)
    assert_matches_dataset_camera(camera)
