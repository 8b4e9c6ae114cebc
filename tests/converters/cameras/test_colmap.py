import pytest

import pysplatio as sio
from pysplatio.runtime.errors import ErrorCode
from tests.support.cameras import COLMAP_POSE, DATASET_CAMERA, assert_matches_dataset_camera, write_colmap_binary_model


@pytest.mark.parametrize(
    "points_line", ["\n", "", "1.5 2.5 -1 3 4 7 5 6 8 7 8 -1\n"], ids=["empty", "absent", "four-points"]
)
def test_text_model_is_found_and_sorted_by_image_name(tmp_path, points_line):
    model_directory = tmp_path / "sparse" / "0"
    model_directory.mkdir(parents=True)
    (model_directory / "cameras.txt").write_text(f"# cameras\n7 SIMPLE_PINHOLE 64 48 {DATASET_CAMERA.fx} 32 24\n")
    pose = " ".join(map(str, COLMAP_POSE))
    images_text = f"# images\n1 {pose} 7 b c d.jpg\n{points_line}2 {pose} 7 a.jpg\n{points_line}"
    (model_directory / "images.txt").write_text(images_text, newline="\r\n")

    cameras = sio.load_cameras(tmp_path)

    assert [camera.name for camera in cameras] == ["a.jpg", "b c d.jpg"]
    assert_matches_dataset_camera(cameras[1])


def test_binary_model_is_read(tmp_path):
    write_colmap_binary_model(tmp_path)
    (camera,) = sio.load_cameras(tmp_path / "images.bin")
    assert_matches_dataset_camera(camera)


def test_every_truncation_of_images_bin_is_rejected(tmp_path):
    write_colmap_binary_model(tmp_path)
    images_path = tmp_path / "images.bin"
    data = images_path.read_bytes()
    for length in range(len(data)):
        images_path.write_bytes(data[:length])
        with pytest.raises(sio.FileError) as raised:
            sio.load_cameras(tmp_path)
        assert raised.value.code == ErrorCode.CORRUPT_FILE
        assert raised.value.path == str(images_path)
