"""Writes a binary little-endian PLY in the column order of the original 3DGS trainer."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pysplatio.converters.options import WriteOptions
from pysplatio.converters.ply import columns, sharp
from pysplatio.converters.ply.activation_detection import PROBE_ROW_COUNT, detect_activated_attributes, may_be_activated
from pysplatio.converters.ply.comments import build_comments, infer_filter
from pysplatio.converters.ply.header import DTYPE_CODE_TO_PLY_TYPE, MAX_EXACT_FLOAT64_INTEGER, PlyElement, PlyHeader
from pysplatio.converters.ply.records import ColumnGroup, RecordCopier
from pysplatio.converters.ply.strict import create_strict_source
from pysplatio.runtime.atomic_files import preallocate_file
from pysplatio.runtime.errors import ContentError, ErrorCode
from pysplatio.runtime.log import format_count, log_warning
from pysplatio.runtime.threads import get_thread_count, limit_thread_count, run_with_shared_queue, split_into_slices
from pysplatio.scene import Scene, SceneSource, Splats
from pysplatio.scene.scene import ColumnTable
from pysplatio.scene.splats import FILTER_3D_COLUMN, LINEAR_OPACITY_COLUMN, NORMAL_COLUMNS

FLOAT32_DTYPE_CODE = "<f4"
FLOAT64_DTYPE_CODE = "<f8"
# The size of the buffer in which each thread interleaves records.
WRITE_BUFFER_BYTES = 2**20


def write_ply(source: SceneSource, path: Path, options: WriteOptions) -> None:
    """Write the Gaussians as the vertex element, followed by one element for each table.

    Raises:
        ContentError: If PLY cannot represent the name or the values of a column or a table.
    """
    if options.strict:
        source = create_strict_source(source, options.inria_layout)
    metadata = source.metadata
    attribute_columns = columns.get_attribute_columns(
        scale_count=metadata.splats.log_scales.shape[1], coefficient_count=metadata.splats.sh.shape[1]
    )
    vertex = PlyElement("vertex", source.row_count, _get_vertex_property_types(metadata, attribute_columns))
    tables = {name: table for name, table in sharp.build_tables(metadata).items() if table}
    table_elements = [_build_table_element(name, table) for name, table in tables.items()]
    header = _build_header(source, [vertex, *table_elements], options.inria_layout)

    with path.open("wb") as file:
        offset = file.write(header.to_bytes())
        preallocate_file(file, offset + sum(element.row_count * element.dtype.itemsize for element in header.elements))

    for block in source.iter_blocks(single_block_if_in_memory=True):
        thread_count = get_thread_count()
        if len(block) != source.row_count:
            # The operating system serializes writes to one file, so leave half of the cores to read the next block.
            thread_count = math.ceil(thread_count / 2)
        with limit_thread_count(thread_count):
            _write_records(path, offset, vertex.dtype, _build_vertex_groups(block, metadata, attribute_columns))
        offset += len(block) * vertex.dtype.itemsize

    for element in table_elements:
        groups = [ColumnGroup([name], values) for name, values in tables[element.name].items()]
        _write_records(path, offset, element.dtype, groups)
        offset += element.row_count * element.dtype.itemsize

    if len(metadata.cameras) > 1:
        log_warning(f"omitted {format_count(len(metadata.cameras), 'camera')}, because PLY stores at most one")


def _build_header(source: SceneSource, elements: list[PlyElement], inria_layout: bool) -> PlyHeader:
    metadata = source.metadata
    default_filter = infer_filter(
        scale_count=metadata.splats.log_scales.shape[1], has_filter_3d=FILTER_3D_COLUMN in metadata.splats.extras
    )
    # The original trainer's header has no comments.
    declare_pre_activation = not inria_layout and _appears_activated(source)
    obj_info = metadata.provenance.get("obj_info", [])
    return PlyHeader(
        comments=build_comments(metadata, default_filter, declare_pre_activation),
        obj_info=obj_info if isinstance(obj_info, list) else [],
        elements=elements,
    )


def _appears_activated(source: SceneSource) -> bool:
    """Return whether the reader would mistake the log scales or the opacity logits for activated values."""
    probe = source.read_rows(slice(0, min(source.row_count, PROBE_ROW_COUNT)))
    return may_be_activated(probe) and any(detect_activated_attributes(source.iter_blocks()))


def _get_vertex_property_types(metadata: Scene, attribute_columns: dict[str, list[str]]) -> dict[str, str]:
    """Return the dtype code of each vertex column, in file order."""
    float32_columns = [
        *columns.SH_DC_COLUMNS,
        *columns.get_sh_rest_columns(metadata.splats.sh.shape[1]),
        columns.OPACITY_COLUMN,
        *attribute_columns["log_scales"],
        *columns.QUAT_COLUMNS,
    ]
    reserved_names = {*columns.MEAN_COLUMNS, *columns.SCALE_COLUMNS, *float32_columns}
    extra_types = {name: _get_storage_dtype_code(values) for name, values in metadata.splats.extras.items()}
    for name in extra_types:
        normalized_name = columns.normalize_column_name(name)
        if normalized_name in reserved_names or columns.is_sh_rest_column(normalized_name):
            raise ContentError(
                f"the extra column {name} would be read back from PLY as an attribute of the Gaussians",
                code=ErrorCode.UNREPRESENTABLE,
                hint="rename the column",
            )

    # Positions are written in world coordinates, which need float64 if the scene has an origin.
    position_type = FLOAT64_DTYPE_CODE if any(metadata.origin) else FLOAT32_DTYPE_CODE
    position_types = dict.fromkeys(columns.MEAN_COLUMNS, position_type)
    normal_types = {name: extra_types[name] for name in NORMAL_COLUMNS if name in extra_types}
    return position_types | normal_types | dict.fromkeys(float32_columns, FLOAT32_DTYPE_CODE) | extra_types


def _build_table_element(name: str, table: ColumnTable) -> PlyElement:
    if name.lower() == "vertex":
        raise ContentError(f"PLY cannot store a table named {name}", code=ErrorCode.UNREPRESENTABLE)
    row_count = len(next(iter(table.values())))
    return PlyElement(name, row_count, {column: _get_storage_dtype_code(values) for column, values in table.items()})


def _get_storage_dtype_code(values: NDArray[Any]) -> str:
    """Return the dtype code in which `values` are written. PLY has no float16 and no 64-bit integers."""
    dtype_code = values.dtype.str[1:]
    if dtype_code in DTYPE_CODE_TO_PLY_TYPE:
        return f"<{dtype_code}"
    return FLOAT32_DTYPE_CODE if dtype_code == "f2" else FLOAT64_DTYPE_CODE


def _build_vertex_groups(block: Splats, metadata: Scene, attribute_columns: dict[str, list[str]]) -> list[ColumnGroup]:
    attributes: dict[str, NDArray[Any]] = dict(block.get_attributes())
    if any(metadata.origin):
        attributes["means"] = block.means + metadata.origin
    groups = [ColumnGroup(attribute_columns[attribute], array) for attribute, array in attributes.items()]
    for name, values in block.extras.items():
        # Readers prefer opacity_linear to the logits, so it must reflect any edit to them.
        groups.append(ColumnGroup([name], block.opacities if name == LINEAR_OPACITY_COLUMN else values))
    return groups


def _write_records(path: Path, offset: int, record_dtype: np.dtype[Any], groups: list[ColumnGroup]) -> None:
    """Interleave `groups` into records, and write them into the existing file at `offset`, from several threads."""
    for group in groups:
        _check_integers_are_exact(group)
    copier = RecordCopier(record_dtype, groups)
    record_size = record_dtype.itemsize
    rows_per_block = max(1, WRITE_BUFFER_BYTES // record_size)

    def write_blocks(blocks: Iterator[slice]) -> None:
        buffer = np.empty(min(copier.row_count, rows_per_block) * record_size, np.uint8)
        with path.open("r+b") as file:
            for block in blocks:
                block_bytes = buffer[: (block.stop - block.start) * record_size]
                copier.copy_to_records(block_bytes.view(record_dtype), block)
                file.seek(offset + block.start * record_size)
                file.write(block_bytes.data)

    run_with_shared_queue(write_blocks, split_into_slices(copier.row_count, rows_per_block))


def _check_integers_are_exact(group: ColumnGroup) -> None:
    """Raise `ContentError` if `group` has 64-bit integers that may change when they are written as float64."""
    is_64_bit_integer = group.array.dtype.kind in "iu" and group.array.itemsize == 8
    if is_64_bit_integer and (np.abs(group.array.astype(np.float64)) >= MAX_EXACT_FLOAT64_INTEGER).any():
        raise ContentError(
            f"PLY cannot store the 64-bit integers of the column {group.names[0]} exactly",
            code=ErrorCode.UNREPRESENTABLE,
        )
