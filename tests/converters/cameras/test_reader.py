import numpy as np
import pytest

import pysplatio as sio
from pysplatio.runtime.errors import ErrorCode
from tests.support.cameras import INRIA_CAMERA_ENTRY, OPENGL_POSE, load_cameras_from_json


@pytest.mark.parametrize(
    ("document", "pattern"),
    [
        ([], "no cameras"),
        ([{"width": 3}], "camera 0.*rotation"),
        ([INRIA_CAMERA_ENTRY, INRIA_CAMERA_ENTRY | {"position": [1, 2]}], "camera 1.*position"),
        ([INRIA_CAMERA_ENTRY | {"fx": None}], "camera 0.*fx"),
        ([INRIA_CAMERA_ENTRY | {"rotation": np.ones((3, 3)).tolist()}], "camera 0.*shear"),
        ([7], "camera 0"),
        ({"w": 4, "h": 4, "frames": [{"transform_matrix": OPENGL_POSE}]}, "frame 0.*fl_x or camera_angle_x"),
    ],
)
def test_error_names_the_file_and_the_invalid_entry(tmp_path, document, pattern):
    with pytest.raises(sio.FileError, match=rf"file\.json: .*{pattern}") as raised:
        load_cameras_from_json(tmp_path, document)
    assert raised.value.code == ErrorCode.INVALID_CONTENT


def test_json_of_another_format_is_rejected(tmp_path):
    with pytest.raises(sio.FileError, match=r"file\.json: ") as raised:
        load_cameras_from_json(tmp_path, {"a": 1})
    assert raised.value.code == ErrorCode.UNKNOWN_FORMAT
