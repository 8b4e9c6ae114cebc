"""Reads the cameras of COLMAP sparse models, binary or text. Poses are world-to-camera, in OpenCV's axes.

A COLMAP "camera" is a set of intrinsics. A COLMAP "image" is a pose that refers to one, and becomes one `Camera`.
"""

import struct
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from pysplatio.converters.cameras.distortion import warn_distortion_ignored
from pysplatio.converters.json_fields import translate_parse_errors
from pysplatio.geometry.rotations import quaternions_to_matrices
from pysplatio.runtime.errors import ContentError, ErrorCode, add_path_to_errors
from pysplatio.scene import Camera


class ColmapCameraModel(NamedTuple):
    """The parameter layout of a camera model: the focal lengths, then cx and cy, then the distortion coefficients."""

    focal_length_count: int
    parameter_count: int


class ColmapCamera(NamedTuple):
    """A record of cameras.bin or cameras.txt. Sizes, focal lengths and the principal point are in pixels."""

    camera_id: int
    model_name: str
    width: int
    height: int
    parameters: Sequence[float]


class ColmapImage(NamedTuple):
    """A record of images.bin or images.txt. `pose` is the quaternion (w, x, y, z) and then the translation."""

    pose: Sequence[float]
    camera_id: int
    name: str


class _Intrinsics(NamedTuple):
    fx: float
    fy: float
    cx: float
    cy: float
    width: int
    height: int


# In lowercase.
COLMAP_FILE_NAMES = {f"{stem}{suffix}" for stem in ("cameras", "images", "points3d") for suffix in (".bin", ".txt")}
# In the order of the model IDs that binary files store.
COLMAP_CAMERA_MODELS = {
    "SIMPLE_PINHOLE": ColmapCameraModel(1, 3),
    "PINHOLE": ColmapCameraModel(2, 4),
    "SIMPLE_RADIAL": ColmapCameraModel(1, 4),
    "RADIAL": ColmapCameraModel(1, 5),
    "OPENCV": ColmapCameraModel(2, 8),
    "OPENCV_FISHEYE": ColmapCameraModel(2, 8),
    "FULL_OPENCV": ColmapCameraModel(2, 12),
    "FOV": ColmapCameraModel(2, 5),
    "SIMPLE_RADIAL_FISHEYE": ColmapCameraModel(1, 4),
    "RADIAL_FISHEYE": ColmapCameraModel(1, 5),
    "THIN_PRISM_FISHEYE": ColmapCameraModel(2, 12),
    "RAD_TAN_THIN_PRISM_FISHEYE": ColmapCameraModel(2, 16),
}
# A 2D point is x and y as float64, and the ID of its 3D point as uint64.
POINT2D_RECORD_BYTES = 24
MAX_IMAGE_NAME_BYTES = 4096
# IMAGE_ID, QW, QX, QY, QZ, TX, TY, TZ, CAMERA_ID and NAME, which may contain spaces.
IMAGE_LINE_FIELD_COUNT = 10


def read_colmap(path: Path) -> list[Camera]:
    """Read one camera for each image of a COLMAP model, sorted by image name.

    `path` is a file of the model, the model's directory, or a directory that has it under `0`, `sparse` or `sparse/0`.
    """
    cameras_path, images_path = _find_model_files(path)
    is_binary = cameras_path.suffix == ".bin"
    iter_cameras = _iter_binary_cameras if is_binary else _iter_text_cameras
    iter_images = _iter_binary_images if is_binary else _iter_text_images

    with add_path_to_errors(cameras_path):
        intrinsics_by_id, has_distortion = _collect_intrinsics(iter_cameras(cameras_path))

    cameras = []
    with add_path_to_errors(images_path):
        for image in iter_images(images_path):
            label = f"the image {image.name[:200]}"
            if image.camera_id not in intrinsics_by_id:
                raise ContentError(f"{label} refers to camera {image.camera_id}, which is not in {cameras_path.name}")
            with translate_parse_errors(label):
                world_to_camera = np.eye(4)
                world_to_camera[:3, :3] = quaternions_to_matrices(np.array(image.pose[:4]))
                world_to_camera[:3, 3] = image.pose[4:]
                cameras.append(Camera(world_to_camera, *intrinsics_by_id[image.camera_id], name=image.name))
    if has_distortion:
        warn_distortion_ignored()
    return sorted(cameras, key=lambda camera: camera.name)


def _find_model_files(path: Path) -> tuple[Path, Path]:
    """Return the paths of the cameras file and the images file."""
    if path.is_dir():
        directories = [path, path / "0", path / "sparse", path / "sparse" / "0"]
        suffixes = [".bin", ".txt"]
    else:
        directories = [path.parent]
        suffixes = [path.suffix.lower()]
    for directory in directories:
        for suffix in suffixes:
            cameras_path = directory / f"cameras{suffix}"
            images_path = directory / f"images{suffix}"
            if cameras_path.is_file() and images_path.is_file():
                return cameras_path, images_path
    raise ContentError(
        "no COLMAP model was found: a model needs cameras.bin and images.bin, or cameras.txt and images.txt",
        code=ErrorCode.MISSING_PART,
    )


def _collect_intrinsics(cameras: Iterable[ColmapCamera]) -> tuple[dict[int, _Intrinsics], bool]:
    """Return the pinhole intrinsics by camera ID, and whether any camera has lens distortion."""
    intrinsics_by_id = {}
    has_distortion = False
    for camera in cameras:
        model = COLMAP_CAMERA_MODELS.get(camera.model_name)
        if model is None or len(camera.parameters) != model.parameter_count:
            raise ContentError(
                f"camera {camera.camera_id} has the unknown model {camera.model_name[:40]} "
                f"with {len(camera.parameters)} parameters",
                code=ErrorCode.UNSUPPORTED_CONTENT,
            )
        focal_lengths = camera.parameters[: model.focal_length_count]
        cx, cy, *distortion_coefficients = camera.parameters[model.focal_length_count :]
        intrinsics_by_id[camera.camera_id] = _Intrinsics(
            fx=focal_lengths[0], fy=focal_lengths[-1], cx=cx, cy=cy, width=camera.width, height=camera.height
        )
        has_distortion |= any(distortion_coefficients) or "FISHEYE" in camera.model_name
    return intrinsics_by_id, has_distortion


def _read_struct(file: BinaryIO, struct_format: str) -> tuple[Any, ...]:
    size = struct.calcsize(struct_format)
    data = file.read(size)
    if len(data) < size:
        raise ContentError("the COLMAP file is truncated", code=ErrorCode.CORRUPT_FILE)
    return struct.unpack(struct_format, data)


def _iter_binary_cameras(path: Path) -> Iterator[ColmapCamera]:
    model_names = list(COLMAP_CAMERA_MODELS)
    with path.open("rb") as file:
        (camera_count,) = _read_struct(file, "<Q")
        for _ in range(camera_count):
            camera_id, model_id, width, height = _read_struct(file, "<IIQQ")
            if model_id >= len(model_names):
                raise ContentError(
                    f"camera {camera_id} has the unknown model ID {model_id}", code=ErrorCode.UNSUPPORTED_CONTENT
                )
            model_name = model_names[model_id]
            parameters = _read_struct(file, f"<{COLMAP_CAMERA_MODELS[model_name].parameter_count}d")
            yield ColmapCamera(camera_id, model_name, width, height, parameters)


def _iter_binary_images(path: Path) -> Iterator[ColmapImage]:
    file_size = path.stat().st_size
    with path.open("rb") as file:
        (image_count,) = _read_struct(file, "<Q")
        for _ in range(image_count):
            _image_id, *pose, camera_id = _read_struct(file, "<I7dI")
            name = _read_image_name(file)
            (point_count,) = _read_struct(file, "<Q")
            record_end = file.tell() + point_count * POINT2D_RECORD_BYTES
            if record_end > file_size:
                raise ContentError("the COLMAP file is truncated", code=ErrorCode.CORRUPT_FILE)
            file.seek(record_end)
            yield ColmapImage(pose, camera_id, name)


def _read_image_name(file: BinaryIO) -> str:
    """Read a null-terminated string, and leave `file` positioned after the terminator."""
    start = file.tell()
    name, _, _ = file.read(MAX_IMAGE_NAME_BYTES).partition(b"\0")
    file.seek(start + len(name) + 1)
    return name.decode(errors="replace")


def _iter_text_lines(path: Path) -> Iterator[tuple[str, str]]:
    """Yield a label for error messages and the stripped text of each line that is not a comment."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for line_index, line in enumerate(file):
            if not line.lstrip().startswith("#"):
                yield f"line {line_index + 1}", line.strip()


def _iter_text_cameras(path: Path) -> Iterator[ColmapCamera]:
    for label, line in _iter_text_lines(path):
        if not line:
            continue
        with translate_parse_errors(label):
            camera_id, model_name, width, height, *parameters = line.split()
            camera = ColmapCamera(
                camera_id=int(camera_id),
                model_name=model_name.upper(),
                width=int(width),
                height=int(height),
                parameters=[float(value) for value in parameters],
            )
        yield camera


def _iter_text_images(path: Path) -> Iterator[ColmapImage]:
    """Yield the images. A line of 2D points follows each, but may be empty, or absent in hand-written files."""
    expects_points = False
    for label, line in _iter_text_lines(path):
        if not line or (expects_points and _is_points_line(line)):
            expects_points = False
            continue
        with translate_parse_errors(label):
            fields = line.split(maxsplit=IMAGE_LINE_FIELD_COUNT - 1)
            if len(fields) < IMAGE_LINE_FIELD_COUNT:
                raise ValueError("an image needs an ID, a quaternion, a translation, a camera ID and a name")
            _image_id, *pose, camera_id, name = fields
            image = ColmapImage([float(value) for value in pose], int(camera_id), name)
        expects_points = True
        yield image


def _is_points_line(line: str) -> bool:
    """Return whether a non-empty line looks like (X, Y, POINT3D_ID) triples."""
    fields = line.split()
    return len(fields) % 3 == 0 and fields[-1].lstrip("-").isdecimal()
