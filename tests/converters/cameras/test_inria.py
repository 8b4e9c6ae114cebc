import pytest

from tests.support.cameras import INRIA_CAMERA_ENTRY, assert_matches_dataset_camera, load_cameras_from_json


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_cameras_json_is_read_in_each_text_encoding(tmp_path, encoding):
    (camera,) = load_cameras_from_json(tmp_path, [INRIA_CAMERA_ENTRY], encoding)
    assert_matches_dataset_camera(camera)
