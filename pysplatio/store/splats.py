"""The `splats` encoding, which stores Gaussians losslessly, exactly as the trainer produced them."""

from typing import Any

import numpy as np

from pysplatio.runtime.errors import ContentError, ErrorCode
from pysplatio.runtime.limits import MAX_METADATA_BYTES, MAX_SPLAT_COUNT
from pysplatio.scene import DrawingMode, SceneSource, Splats
from pysplatio.scene.source import AabbIndex, compute_chunk_bounds
from pysplatio.scene.splats import SPLAT_ATTRIBUTE_NAMES
from pysplatio.store.datasets import (
    DATASET_CHUNK_ROWS,
    create_array_dataset,
    open_array_dataset,
    read_array,
    read_rows,
    write_array,
    write_rows,
)
from pysplatio.store.groups import (
    ENCODING_TYPE_ATTRIBUTE,
    create_subgroup,
    open_subgroup,
    read_numeric_attribute,
    read_text_attribute,
    write_encoding_attributes,
    write_text_attribute,
)
from pysplatio.store.metadata import COLUMNS_ENCODING, create_columns, open_columns

SPLATS_ENCODING = "splats"
# Up to this many chunks, reading all of them is as fast as looking some up in a spatial index.
MAX_UNINDEXED_CHUNK_COUNT = 8


def write_drawing_mode(group: Any, mode: DrawingMode) -> None:
    """Write the screen-space filter's type and variance as attributes of `group`."""
    write_text_attribute(group, "filter", mode.filter)
    group.attrs["filter_variance"] = mode.variance


def read_drawing_mode(group: Any) -> DrawingMode:
    """Read the attributes that `write_drawing_mode` writes."""
    filter_name: Any = read_text_attribute(group, "filter")  # DrawingMode validates the value.
    return DrawingMode(filter_name, read_numeric_attribute(group, "filter_variance", ()))


def write_spatial_index(group: Any, index: AabbIndex) -> None:
    """Write the chunks' bounding boxes, unless there are too few to be useful. They need version 1.1 of `group`."""
    if len(index.bounds) > MAX_UNINDEXED_CHUNK_COUNT:
        write_encoding_attributes(group, read_text_attribute(group, ENCODING_TYPE_ATTRIBUTE), minor_version=1)
        dataset = write_array(group, "bounds", index.bounds)
        dataset.attrs["rows"] = index.rows_per_chunk


def read_spatial_index(group: Any, row_count: int) -> AabbIndex | None:
    """Read the chunks' bounding boxes from a group of `row_count` Gaussians. Return None if it has none."""
    if "bounds" not in group:
        return None
    bounds = read_array(group, "bounds", MAX_METADATA_BYTES)
    rows_per_chunk = read_numeric_attribute(group["bounds"], "rows", ())
    if not (isinstance(rows_per_chunk, int) and 0 < rows_per_chunk <= MAX_SPLAT_COUNT):
        raise ContentError(
            f"attribute 'rows' of {group.name}/bounds must be an integer in [1, {MAX_SPLAT_COUNT:,}], "
            f"got {rows_per_chunk}"
        )
    expected_shape = (-(-row_count // rows_per_chunk), 2, 3)
    if bounds.shape != expected_shape:
        raise ContentError(f"{group.name}/bounds must have shape {expected_shape}, got {bounds.shape}")
    return AabbIndex(rows_per_chunk, bounds)


def write_splats(parent: Any, name: str, source: SceneSource) -> None:
    """Stream the Gaussians of `source`, one block at a time, into a new group of `parent`."""
    group = create_subgroup(parent, name, SPLATS_ENCODING)
    template = source.metadata.splats
    write_drawing_mode(group, source.metadata.mode)
    datasets = []
    for attribute_name, values in template.get_attributes().items():
        datasets.append(create_array_dataset(group, attribute_name, source.row_count, values))
    if template.extras:
        _, extra_datasets = create_columns(group, "extras", source.row_count, template.extras)
        datasets += extra_datasets

    first_row = 0
    chunk_bounds = []
    for block in source.iter_blocks():
        write_rows(list(zip(datasets, block.get_columns(), strict=True)), first_row)
        chunk_bounds.append(compute_chunk_bounds(block.means, DATASET_CHUNK_ROWS))
        first_row += len(block)
    if chunk_bounds:
        write_spatial_index(group, AabbIndex(DATASET_CHUNK_ROWS, np.concatenate(chunk_bounds)))


class StoredSplats:
    """A validated `splats` group. It can be used only while its file is open.

    Attributes:
        mode: The screen-space filter that the Gaussians were trained with.
        attribute_datasets: The five float32 datasets of the Gaussians, by attribute name.
        extra_datasets: The datasets of the extra columns, by column name.
        row_count: The number of Gaussians.
    """

    def __init__(self, parent: Any, name: str) -> None:
        group = open_subgroup(parent, name, SPLATS_ENCODING)
        self.mode = read_drawing_mode(group)
        self.attribute_datasets = {key: open_array_dataset(group, key) for key in SPLAT_ATTRIBUTE_NAMES}
        self.extra_datasets = {}
        if "extras" in group:
            self.extra_datasets = open_columns(open_subgroup(group, "extras", COLUMNS_ENCODING))
        self._datasets = [*self.attribute_datasets.values(), *self.extra_datasets.values()]
        self.row_count = len(self.attribute_datasets["means"])

        if self.row_count > MAX_SPLAT_COUNT:
            raise ContentError(
                f"{group.name} declares {self.row_count:,} Gaussians, which exceeds the limit of {MAX_SPLAT_COUNT:,}",
                code=ErrorCode.LIMIT_EXCEEDED,
            )
        for dataset in self._datasets:
            if len(dataset) != self.row_count:
                raise ContentError(f"{dataset.name} has {len(dataset):,} rows, but means has {self.row_count:,}")
        for dataset in self.attribute_datasets.values():
            if dataset.dtype != np.float32:
                raise ContentError(f"{dataset.name} must be float32, got {dataset.dtype}")

    def read_splats(self, rows: slice) -> Splats:
        """Read `rows`, which has an explicit start and stop, with the extra columns."""
        means, log_scales, quats, opacity_logits, sh, *extra_columns = read_rows(self._datasets, rows)
        extras = dict(zip(self.extra_datasets, extra_columns, strict=True))
        return Splats(means, log_scales, quats, opacity_logits, sh, extras)
