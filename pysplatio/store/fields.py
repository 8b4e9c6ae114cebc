"""The `field` encoding of spec/fields.md: a JSON description of a radiance field, and the arrays that it names."""

from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pysplatio.fields import Field
from pysplatio.fields.serialization import deserialize_field, serialize_field
from pysplatio.runtime.errors import ContentError, ErrorCode
from pysplatio.runtime.limits import MAX_FIELD_BYTES
from pysplatio.store.datasets import (
    DEFAULT_ZSTD_LEVEL,
    HIGH_ZSTD_LEVEL,
    LARGE_DATASET_CHUNK_ROWS,
    open_array_dataset,
    read_dataset,
    write_array,
)
from pysplatio.store.groups import (
    create_subgroup,
    list_indexed_member_names,
    open_subgroup,
    read_numeric_attribute,
    read_text_attribute,
    write_text_attribute,
)
from pysplatio.store.metadata import read_json, write_json

FIELD_ENCODING = "field"
# A quantized array stores integers n that represent (n + offset) * step_size. These attributes hold the two constants.
STEP_SIZE_ATTRIBUTE = "step"
OFFSET_ATTRIBUTE = "least"
TARGET_CHUNK_BYTES = 4 * LARGE_DATASET_CHUNK_ROWS
# The category under which an array's size is reported, by the last component of its name. Other arrays are "layers".
SIZE_CATEGORIES = {"table": "hash table", "cells": "grids", "cutout": "grids"}


def write_field(parent: Any, name: str, field: Field, step_sizes: dict[str, float]) -> None:
    """Write `field` as a new group of `parent`.

    An array that is named in `step_sizes` must hold integer multiples of its step size, and is stored as integers.
    """
    group = create_subgroup(parent, name, FIELD_ENCODING)
    description, arrays = serialize_field(field)
    write_json(group, "description", description)
    arrays_group = create_subgroup(group, "arrays", "list")
    for index, (array_name, array) in enumerate(arrays.items()):
        step_size = step_sizes.get(array_name)
        offset = 0
        if step_size:
            array, offset = _quantize_array(array, step_size)
        chunk_rows = max(1, TARGET_CHUNK_BYTES // array[0].nbytes)
        zstd_level = HIGH_ZSTD_LEVEL if step_sizes and array.ndim == 1 else DEFAULT_ZSTD_LEVEL
        dataset = write_array(arrays_group, str(index), array, chunk_rows, zstd_level)
        write_text_attribute(dataset, "name", array_name)
        if step_size:
            dataset.attrs[STEP_SIZE_ATTRIBUTE] = step_size
            dataset.attrs[OFFSET_ATTRIBUTE] = offset


def _quantize_array(array: NDArray[Any], step_size: float) -> tuple[NDArray[Any], int]:
    """Return unsigned integers n and an offset such that `array` is (n + offset) * step_size."""
    multiples = np.rint(array / np.float32(step_size))
    if np.abs(multiples).max() < 128:
        offset = -128
        return (multiples - offset).astype(np.uint8), offset
    # The extra 128 gives small values of either sign the same high byte, which compresses better.
    offset = -(2**15) - 128
    return (multiples - offset).astype(np.uint16), offset


def _read_dequantized_array(dataset: Any) -> NDArray[Any]:
    stored = read_dataset(dataset)
    if STEP_SIZE_ATTRIBUTE not in dataset.attrs:
        return stored
    with np.errstate(all="ignore"):
        offset = np.float32(read_numeric_attribute(dataset, OFFSET_ATTRIBUTE, ()))
        step_size = np.float32(read_numeric_attribute(dataset, STEP_SIZE_ATTRIBUTE, ()))
        return (stored + offset) * step_size


def _open_field_datasets(group: Any) -> list[Any]:
    arrays_group = open_subgroup(group, "arrays", "list")
    return [open_array_dataset(arrays_group, name) for name in list_indexed_member_names(arrays_group)]


def read_field(parent: Any, name: str) -> Field:
    """Read the field in the group `name` of `parent`."""
    group = open_subgroup(parent, name, FIELD_ENCODING)
    datasets = _open_field_datasets(group)
    total_bytes = sum(dataset.nbytes for dataset in datasets)
    if total_bytes > MAX_FIELD_BYTES:
        raise ContentError(
            f"the field has {total_bytes:,} bytes of arrays, which exceeds the limit of {MAX_FIELD_BYTES:,}",
            code=ErrorCode.LIMIT_EXCEEDED,
        )
    arrays = {read_text_attribute(dataset, "name"): _read_dequantized_array(dataset) for dataset in datasets}
    return deserialize_field(read_json(group, "description", dict), arrays.__getitem__)


def measure_field_attribute_bytes(parent: Any, name: str) -> dict[str, int]:
    """Return the compressed sizes of a field's "hash table", "grids" and "layers", for those that it has."""
    bytes_by_category = Counter[str]()
    for dataset in _open_field_datasets(open_subgroup(parent, name, FIELD_ENCODING)):
        last_component = read_text_attribute(dataset, "name").rpartition(".")[2]
        bytes_by_category[SIZE_CATEGORIES.get(last_component, "layers")] += dataset.id.get_storage_size()
    return bytes_by_category
