"""Reads the cameras.json of the original 3DGS trainer (Inria). Poses are camera-to-world, in OpenCV's axes."""

from typing import Any

from pysplatio.converters.json_fields import get_float, get_float_array, translate_parse_errors
from pysplatio.scene import Camera
from pysplatio.scene.camera import build_world_to_camera


def read_inria_cameras(entries: list[Any]) -> list[Camera]:
    """Convert the parsed entries of a cameras.json to cameras, in the same order."""
    cameras = []
    for index, entry in enumerate(entries):
        with translate_parse_errors(f"camera {index}"):
            cameras.append(_parse_camera(entry))
    return cameras


def _parse_camera(entry: Any) -> Camera:
    camera_to_world_rotation = get_float_array(entry, "rotation", (3, 3))
    position = get_float_array(entry, "position", (3,))
    # `Camera` checks that the sizes are integral, and converts them to int.
    width: Any = get_float(entry, "width")
    height: Any = get_float(entry, "height")
    return Camera(
        build_world_to_camera(camera_to_world_rotation.T, position),
        fx=get_float(entry, "fx"),
        fy=get_float(entry, "fy"),
        cx=get_float(entry, "cx", width / 2),
        cy=get_float(entry, "cy", height / 2),
        width=width,
        height=height,
        name=str(entry.get("img_name", "")),
    )
