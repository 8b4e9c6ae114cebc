"""The camera and color space that Apple's SHARP stores in small elements after the Gaussians.

Each element has one column, with the same name as the element.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pysplatio.geometry.color import ColorSpace
from pysplatio.kernels.dtypes import Doubles
from pysplatio.runtime.errors import UsageError
from pysplatio.scene import Camera, Scene
from pysplatio.scene.scene import ColumnTable

EXTRINSIC_TABLE = "extrinsic"
INTRINSIC_TABLE = "intrinsic"
IMAGE_SIZE_TABLE = "image_size"
COLOR_SPACE_TABLE = "color_space"
LINEAR_COLOR_SPACE_CODE = 1


def pop_cameras(tables: dict[str, ColumnTable]) -> list[Camera]:
    """Remove the camera tables and return their one camera. If they form no valid camera, leave them and return []."""
    world_to_camera = _parse_extrinsic(_get_column(tables, EXTRINSIC_TABLE).astype(np.float64))
    if world_to_camera is None:
        return []

    intrinsic = _get_column(tables, INTRINSIC_TABLE).astype(np.float64).tolist()
    image_size = _get_column(tables, IMAGE_SIZE_TABLE).astype(np.float64).tolist()
    if len(intrinsic) == 9 and len(image_size) == 2:
        # The row-major 3 x 3 calibration matrix.
        fx, _, cx, _, fy, cy, *_ = intrinsic
        width, height = image_size
    elif len(intrinsic) == 4:
        fx, fy, width, height = intrinsic
        cx = width / 2
        cy = height / 2
    else:
        return []

    try:
        camera = Camera(world_to_camera, fx, fy, cx, cy, width, height)
    except UsageError:
        return []
    for name in (EXTRINSIC_TABLE, INTRINSIC_TABLE, IMAGE_SIZE_TABLE):
        tables.pop(name, None)
    return [camera]


def pop_color_space(tables: dict[str, ColumnTable]) -> ColorSpace:
    """Return the color space, and remove its table if that declares linear colors."""
    if list(_get_column(tables, COLOR_SPACE_TABLE)) != [LINEAR_COLOR_SPACE_CODE]:
        return "srgb"
    del tables[COLOR_SPACE_TABLE]
    return "linear"


def build_tables(scene: Scene) -> dict[str, ColumnTable]:
    """Return the scene's tables, preceded by its camera if it has exactly one, and by a linear color space."""
    columns = {}
    if len(scene.cameras) == 1:
        camera = scene.cameras[0]
        # The translation needs float64 if the scene is far from the world origin.
        extrinsic_dtype = np.float64 if any(scene.origin) else np.float32
        columns[EXTRINSIC_TABLE] = camera.world_to_camera.ravel().astype(extrinsic_dtype)
        columns[INTRINSIC_TABLE] = np.array([camera.fx, 0, camera.cx, 0, camera.fy, camera.cy, 0, 0, 1], np.float32)
        columns[IMAGE_SIZE_TABLE] = np.array(camera.size, np.uint32)
    if scene.color_space == "linear":
        columns[COLOR_SPACE_TABLE] = np.array([LINEAR_COLOR_SPACE_CODE], np.uint8)
    tables = {name: {name: column} for name, column in columns.items()}
    return tables | {name: table for name, table in scene.tables.items() if name not in tables}


def _get_column(tables: dict[str, ColumnTable], name: str) -> NDArray[Any]:
    """Return the column `name` of the table `name`, or an empty array."""
    return tables.get(name, {}).get(name, np.empty(0))


def _parse_extrinsic(values: Doubles) -> Doubles | None:
    """Return the 4 x 4 world-to-camera matrix for 16, 12 or no values, and None for any other count."""
    if len(values) == 16:
        return values.reshape(4, 4)
    world_to_camera = np.eye(4)
    if len(values) == 12:
        # The 3 x 4 form stores the transpose of the rotation.
        matrix = values.reshape(3, 4)
        world_to_camera[:3, :3] = matrix[:, :3].T
        world_to_camera[:3, 3] = matrix[:, 3]
    elif len(values):
        return None
    return world_to_camera
