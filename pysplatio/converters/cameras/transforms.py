"""Reads the transforms.json of NeRF, Instant-NGP and nerfstudio. Poses are camera-to-world, in OpenGL's axes."""

import math
from pathlib import Path
from typing import Any

from pysplatio.converters.cameras.distortion import warn_distortion_ignored
from pysplatio.converters.json_fields import get_float, get_float_array, translate_parse_errors
from pysplatio.runtime.errors import ContentError, ErrorCode
from pysplatio.runtime.log import log_warning
from pysplatio.scene import Camera
from pysplatio.scene.camera import convert_opengl_pose, fov_to_focal_length

DISTORTION_KEYS = ("k1", "k2", "k3", "k4", "p1", "p2")
# Width and height in pixels.
NERF_SYNTHETIC_IMAGE_SIZE = (800, 800)


def read_transforms_cameras(document: dict[str, Any], directory: Path) -> list[Camera]:
    """Convert the frames of a parsed transforms.json to cameras. Image paths are relative to `directory`."""
    cameras = []
    # All frames that state no size take that of the first such frame's image.
    default_size = None
    has_distortion = False
    for index, frame in enumerate(document["frames"]):
        label = f"frame {index}"
        with translate_parse_errors(label):
            # The top level holds defaults, which each frame can override.
            settings = document | frame
            if settings.get("camera_model") == "EQUIRECTANGULAR":
                raise ContentError(
                    f"{label} has the unsupported camera_model EQUIRECTANGULAR", code=ErrorCode.UNSUPPORTED_CONTENT
                )
            image_name = str(settings.get("file_path", ""))
            if "w" in settings or "h" in settings:
                width = get_float(settings, "w")
                height = get_float(settings, "h")
            else:
                default_size = default_size or _read_image_size(directory / image_name)
                width, height = default_size
            cameras.append(_parse_camera(settings, width, height, image_name))
            has_distortion |= any(get_float(settings, key, 0) for key in DISTORTION_KEYS)
    if has_distortion:
        warn_distortion_ignored()
    return cameras


def _parse_camera(settings: dict[str, Any], width: Any, height: Any, name: str) -> Camera:
    """Build the camera of one frame. `Camera` checks that `width` and `height` are integral, and converts them."""
    world_to_camera = convert_opengl_pose(get_float_array(settings, "transform_matrix", (4, 4), (3, 4)))
    fx = _parse_focal_length(settings, "x", width)
    fy = _parse_focal_length(settings, "y", height)
    if fx is None and fy is None:
        # `translate_parse_errors` reports this as a missing key of the frame.
        raise KeyError("fl_x or camera_angle_x")
    return Camera(
        world_to_camera,
        # Pixels are square if only one focal length is stated.
        fx=fx or fy or 0,
        fy=fy or fx or 0,
        cx=get_float(settings, "cx", width / 2),
        cy=get_float(settings, "cy", height / 2),
        width=width,
        height=height,
        name=name,
    )


def _parse_focal_length(settings: dict[str, Any], axis: str, pixel_count: float) -> float | None:
    """Return the focal length in pixels along `axis` ("x" or "y"), on which the image has `pixel_count` pixels."""
    if f"fl_{axis}" in settings:
        return get_float(settings, f"fl_{axis}")
    if f"camera_angle_{axis}" in settings:
        fov_degrees = math.degrees(get_float(settings, f"camera_angle_{axis}"))
        return fov_to_focal_length(fov_degrees, pixel_count)
    return None


def _read_image_size(image_path: Path) -> tuple[int, int]:
    """Return (width, height). The NeRF authors' files state no size, and name their images without the .png suffix."""
    from PIL import Image

    for candidate in (image_path, Path(f"{image_path}.png")):
        if candidate.is_file():
            with Image.open(candidate) as image:
                return image.size
    width, height = NERF_SYNTHETIC_IMAGE_SIZE
    log_warning(f"the cameras state no image size and their images are missing, so {width} x {height} is assumed")
    return NERF_SYNTHETIC_IMAGE_SIZE
