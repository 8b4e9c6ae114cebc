"""Writes and reads `EncodedSplats` as a `coded-splats` group of a scene file."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from pysplatio.geometry.spherical_harmonics import MAX_SH_DEGREE
from pysplatio.runtime.errors import ContentError, ErrorCode
from pysplatio.runtime.limits import (
    BASE_SPLAT_COUNT_LIMIT,
    MAX_FIELD_BYTES,
    MAX_METADATA_BYTES,
    MAX_SPLAT_COUNT,
    MAX_SPLATS_PER_FILE_BYTE,
)
from pysplatio.scene import DrawingMode
from pysplatio.store.coded import predictor
from pysplatio.store.coded.attributes import QuantizationGrid
from pysplatio.store.coded.decoder import CODED_CHUNK_ROWS, EncodedSplats
from pysplatio.store.coded.rans import TOKEN_COUNT
from pysplatio.store.datasets import (
    DEFAULT_ZSTD_LEVEL,
    HIGH_ZSTD_LEVEL,
    LARGE_DATASET_CHUNK_ROWS,
    open_array_dataset,
    read_array,
    write_array,
)
from pysplatio.store.groups import create_subgroup, open_subgroup, read_numeric_attribute
from pysplatio.store.splats import read_drawing_mode, write_drawing_mode, write_spatial_index

CODED_SPLATS_ENCODING = "coded-splats"

# The HDF5 names that spec/coded.md gives to the fields of `EncodedSplats`.
COUNT_ATTRIBUTE = "count"
ATTRIBUTE_BYTES_ATTRIBUTE = "spent"
PREDICTOR_WEIGHTS_DATASET = "model"
LOG_FREQUENCIES_DATASET = "tallies"
CHUNK_END_OFFSETS_DATASET = "ends"
BITSTREAM_DATASET = "data"
# The HDF5 attributes of the `QuantizationGrid`: name -> (field name, shape).
GRID_ATTRIBUTES: dict[str, tuple[str, tuple[int, ...]]] = {
    "centre": ("center", (3,)),
    "reach": ("half_extent", ()),
    "corner": ("min_corner", (3,)),
    "cell": ("cell_size", ()),
    "blur": ("filter_radius_world", ()),
    "palette": ("color_basis", (3, 3)),
}

# In fixed point. This limit keeps the predictor's arithmetic within 64 bits.
MAX_PREDICTOR_WEIGHT = 2**22
MAX_BITSTREAM_BYTES = 64 * MAX_FIELD_BYTES


def write_encoded_splats(parent: Any, name: str, encoded: EncodedSplats, mode: DrawingMode) -> None:
    """Write `encoded` as a new group of `parent`."""
    group = create_subgroup(parent, name, CODED_SPLATS_ENCODING)
    write_drawing_mode(group, mode)
    group.attrs[COUNT_ATTRIBUTE] = encoded.row_count
    group.attrs[ATTRIBUTE_BYTES_ATTRIBUTE] = encoded.attribute_bytes
    for key, (field_name, _) in GRID_ATTRIBUTES.items():
        group.attrs[key] = getattr(encoded.grid, field_name)
    chunk_rows = LARGE_DATASET_CHUNK_ROWS
    # The weights compress better term by term, because most terms are zero for most columns.
    write_array(group, PREDICTOR_WEIGHTS_DATASET, encoded.predictor_weights.T, chunk_rows, HIGH_ZSTD_LEVEL)
    write_array(group, LOG_FREQUENCIES_DATASET, encoded.log_frequencies, chunk_rows, HIGH_ZSTD_LEVEL)
    write_array(group, CHUNK_END_OFFSETS_DATASET, encoded.chunk_end_offsets, chunk_rows, HIGH_ZSTD_LEVEL)
    write_array(group, BITSTREAM_DATASET, encoded.bitstream, chunk_rows, DEFAULT_ZSTD_LEVEL)
    if encoded.spatial_index:
        write_spatial_index(group, encoded.spatial_index)


class StoredEncodedSplats:
    """A `coded-splats` group whose shapes are validated. It can be used only while its file is open.

    The arrays are not read until `load_encoded_splats` is called.

    Attributes:
        mode: The screen-space filter that the Gaussians were trained with.
        row_count: The number of Gaussians.
        sh_coefficient_count: The number of SH coefficients per color channel.
    """

    def __init__(self, parent: Any, name: str) -> None:
        group = open_subgroup(parent, name, CODED_SPLATS_ENCODING)
        self._group = group
        self.mode = read_drawing_mode(group)
        self.row_count = _read_splat_count(group)

        weight_shapes = [(predictor.TERM_COUNT, predictor.get_column_count(i)) for i in range(MAX_SH_DEGREE + 1)]
        chunk_count = -(-self.row_count // CODED_CHUNK_ROWS)
        bitstream_length = len(open_array_dataset(group, BITSTREAM_DATASET))
        _check_dataset(group, PREDICTOR_WEIGHTS_DATASET, np.int32, weight_shapes)
        _check_dataset(group, LOG_FREQUENCIES_DATASET, np.uint8, [(predictor.CONTEXT_COUNT, TOKEN_COUNT)])
        _check_dataset(group, CHUNK_END_OFFSETS_DATASET, np.int64, [(chunk_count, 2)])
        _check_dataset(group, BITSTREAM_DATASET, np.uint8, [(bitstream_length,)])
        self.sh_coefficient_count = predictor.get_sh_coefficient_count(group[PREDICTOR_WEIGHTS_DATASET].shape[1])

    def read_attribute_bytes(self) -> dict[str, int]:
        """Return the coded size of each attribute, as the encoder estimated it."""
        names = list(predictor.TABLES_BY_ATTRIBUTE)
        sizes = read_numeric_attribute(self._group, ATTRIBUTE_BYTES_ATTRIBUTE, (len(names),))
        return dict(zip(names, map(int, sizes), strict=True))

    def load_encoded_splats(self) -> EncodedSplats:
        """Read the arrays, and check the values that the decoder relies on to stay within its buffers."""
        group = self._group
        grid = _read_quantization_grid(group)
        weights_by_term = read_array(group, PREDICTOR_WEIGHTS_DATASET, MAX_METADATA_BYTES)
        log_frequencies = read_array(group, LOG_FREQUENCIES_DATASET, MAX_METADATA_BYTES)
        chunk_end_offsets = read_array(group, CHUNK_END_OFFSETS_DATASET, MAX_METADATA_BYTES)
        bitstream = read_array(group, BITSTREAM_DATASET, MAX_BITSTREAM_BYTES)

        is_sorted = (np.diff(chunk_end_offsets.ravel(), prepend=0) >= 0).all()
        if not is_sorted or chunk_end_offsets[-1, 1] != len(bitstream):
            raise ContentError(
                f"the offsets in {group.name}/{CHUNK_END_OFFSETS_DATASET} must ascend to the length of "
                f"{BITSTREAM_DATASET}, which is {len(bitstream):,}"
            )
        max_weight = np.abs(weights_by_term.astype(np.int64)).max()
        if max_weight > MAX_PREDICTOR_WEIGHT:
            raise ContentError(
                f"the weights in {group.name}/{PREDICTOR_WEIGHTS_DATASET} must not exceed {MAX_PREDICTOR_WEIGHT:,} "
                f"in magnitude, got {max_weight:,}"
            )
        return EncodedSplats(
            row_count=self.row_count,
            grid=grid,
            predictor_weights=weights_by_term.T.copy(),
            log_frequencies=log_frequencies,
            chunk_end_offsets=chunk_end_offsets,
            bitstream=bitstream,
            attribute_bytes=np.array(list(self.read_attribute_bytes().values())),
        )


def _read_splat_count(group: Any) -> int:
    count = read_numeric_attribute(group, COUNT_ATTRIBUTE, ())
    if not isinstance(count, int) or count <= 0:
        raise ContentError(f"attribute {COUNT_ATTRIBUTE!r} of {group.name} must be a positive integer, got {count}")
    max_count = min(MAX_SPLAT_COUNT, BASE_SPLAT_COUNT_LIMIT + MAX_SPLATS_PER_FILE_BYTE * group.file.id.get_filesize())
    if count > max_count:
        raise ContentError(
            f"{group.name} declares {count:,} Gaussians, which exceeds the limit of {max_count:,} for the file's size",
            code=ErrorCode.LIMIT_EXCEEDED,
        )
    return count


def _check_dataset(group: Any, name: str, dtype: DTypeLike, allowed_shapes: Sequence[tuple[int, ...]]) -> None:
    dataset = open_array_dataset(group, name)
    if dataset.dtype != dtype or dataset.shape not in allowed_shapes:
        raise ContentError(
            f"{dataset.name} must be {np.dtype(dtype)} with shape {' or '.join(map(str, allowed_shapes))}, "
            f"got {dataset.dtype} with shape {dataset.shape}"
        )


def _read_quantization_grid(group: Any) -> QuantizationGrid:
    fields: dict[str, Any] = {}
    for key, (field_name, shape) in GRID_ATTRIBUTES.items():
        value = np.array(read_numeric_attribute(group, key, shape))
        if not np.isfinite(value).all():
            raise ContentError(f"attribute {key!r} of {group.name} must be finite, got {value.tolist()}")
        fields[field_name] = value
    grid = QuantizationGrid(**fields)
    if grid.filter_radius_world <= 0:
        raise ContentError(f"attribute 'blur' of {group.name} must be positive, got {grid.filter_radius_world}")
    return grid
