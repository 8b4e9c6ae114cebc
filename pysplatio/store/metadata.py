"""The parts of a scene file other than its objects: cameras, JSON values such as the provenance, and tables."""

import json
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pysplatio.runtime.errors import ContentError, ErrorCode
from pysplatio.runtime.limits import MAX_METADATA_BYTES
from pysplatio.scene import Camera
from pysplatio.scene.scene import ColumnTable
from pysplatio.store.datasets import (
    create_array_dataset,
    open_array_dataset,
    read_array,
    read_dataset,
    write_array,
    write_rows,
)
from pysplatio.store.groups import (
    create_subgroup,
    list_indexed_member_names,
    open_subgroup,
    read_text_attribute,
    write_text_attribute,
)

CAMERAS_ENCODING = "pinhole-cameras"
COLUMNS_ENCODING = "columns"


def write_json(group: Any, name: str, value: Any) -> None:
    """Write `value` as a uint8 dataset of JSON text."""
    try:
        data = json.dumps(value, allow_nan=False).encode()
    except (TypeError, ValueError) as error:
        raise ContentError(
            f"the scene's {name} must be JSON-serializable: {error}", code=ErrorCode.UNREPRESENTABLE
        ) from None
    _write_metadata_array(group, name, np.frombuffer(data, np.uint8))


def read_json(group: Any, name: str, expected_type: type) -> Any:
    """Parse a dataset of JSON text, whose top-level value must be of `expected_type`."""
    try:
        value = json.loads(read_array(group, name, MAX_METADATA_BYTES).tobytes())
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, expected_type):
        raise ContentError(f"dataset {name!r} in {group.name} is not a valid JSON {expected_type.__name__}")
    return value


def _write_metadata_array(group: Any, name: str, values: NDArray[Any]) -> None:
    if values.nbytes > MAX_METADATA_BYTES:
        raise ContentError(
            f"the scene's {name} has {values.nbytes:,} bytes, which exceeds the limit of {MAX_METADATA_BYTES:,}",
            code=ErrorCode.LIMIT_EXCEEDED,
        )
    write_array(group, name, values)


def write_cameras(parent: Any, cameras: list[Camera]) -> None:
    """Write the `cameras` group of `parent`."""
    group = create_subgroup(parent, "cameras", CAMERAS_ENCODING)
    intrinsics = [(camera.fx, camera.fy, camera.cx, camera.cy) for camera in cameras]
    _write_metadata_array(group, "world_to_camera", np.array([camera.world_to_camera for camera in cameras]))
    write_array(group, "intrinsics", np.array(intrinsics, np.float64))
    write_array(group, "sizes", np.array([camera.size for camera in cameras], np.int32))
    write_json(group, "names", [camera.name for camera in cameras])


def read_cameras(parent: Any) -> list[Camera]:
    """Read the `cameras` group of `parent`."""
    group = open_subgroup(parent, "cameras", CAMERAS_ENCODING)
    poses = read_array(group, "world_to_camera", MAX_METADATA_BYTES)
    intrinsics = read_array(group, "intrinsics", MAX_METADATA_BYTES)
    sizes = read_array(group, "sizes", MAX_METADATA_BYTES)
    names = read_json(group, "names", list)
    count = len(names)
    if poses.shape != (count, 4, 4) or intrinsics.shape != (count, 4) or sizes.shape != (count, 2):
        raise ContentError(
            f"the arrays in /cameras have inconsistent shapes for {count:,} names: "
            f"world_to_camera {poses.shape}, intrinsics {intrinsics.shape}, sizes {sizes.shape}"
        )
    rows = zip(poses, intrinsics.tolist(), sizes.tolist(), names, strict=True)
    return [
        Camera(pose, fx, fy, cx, cy, width, height, str(name)) for pose, (fx, fy, cx, cy), (width, height), name in rows
    ]


def create_columns(parent: Any, name: str, row_count: int, template: ColumnTable) -> tuple[Any, list[Any]]:
    """Create a `columns` group with the column names and dtypes of `template`. Return it and its unfilled datasets."""
    group = create_subgroup(parent, name, COLUMNS_ENCODING)
    # The datasets are named by index, because a column's name can contain any character and the order must be kept.
    datasets = []
    for index, column in enumerate(template.values()):
        datasets.append(create_array_dataset(group, str(index), row_count, column))
    for dataset, column_name in zip(datasets, template, strict=True):
        write_text_attribute(dataset, "name", column_name)
    return group, datasets


def open_columns(group: Any) -> dict[str, Any]:
    """Return the datasets of a `columns` group by column name."""
    datasets = [open_array_dataset(group, name) for name in list_indexed_member_names(group)]
    datasets_by_name = {read_text_attribute(dataset, "name"): dataset for dataset in datasets}
    if len(datasets_by_name) < len(datasets):
        raise ContentError(f"the columns in {group.name} must have unique names")
    shapes = {dataset.shape for dataset in datasets}
    if len(shapes) > 1 or any(len(shape) != 1 for shape in shapes):
        raise ContentError(f"the columns in {group.name} must be one-dimensional and of equal length")
    return datasets_by_name


def write_tables(parent: Any, tables: dict[str, ColumnTable]) -> None:
    """Write the `tables` group of `parent`."""
    tables_group = create_subgroup(parent, "tables", "list")
    for index, (name, table) in enumerate(tables.items()):
        row_count = max(map(len, table.values()), default=0)
        group, datasets = create_columns(tables_group, str(index), row_count, table)
        write_text_attribute(group, "name", name)
        write_rows(list(zip(datasets, table.values(), strict=True)), 0)


def read_tables(parent: Any) -> dict[str, ColumnTable]:
    """Read the `tables` group of `parent`."""
    tables_group = open_subgroup(parent, "tables", "list")
    tables = {}
    for member_name in list_indexed_member_names(tables_group):
        group = open_subgroup(tables_group, member_name, COLUMNS_ENCODING)
        table = {name: read_dataset(dataset) for name, dataset in open_columns(group).items()}
        tables[read_text_attribute(group, "name")] = table
    return tables
