"""Entropy-coded Gaussians in memory, and their decoder."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pysplatio.kernels import kernel
from pysplatio.kernels.dtypes import Bytes, Ints, Longs
from pysplatio.runtime.errors import ContentError, ErrorCode
from pysplatio.runtime.threads import run_with_shared_queue
from pysplatio.scene import Splats
from pysplatio.scene.source import AabbIndex
from pysplatio.store.coded import predictor, rans
from pysplatio.store.coded.attributes import QuantizationGrid, convert_columns_to_splats
from pysplatio.store.coded.octree import compute_centers_and_neighbors, decode_positions
from pysplatio.store.coded.predictor import (
    ChunkGeometry,
    PredictorState,
    begin_row,
    create_predictor_state,
    get_sh_coefficient_count,
    get_used_column_count,
    predict_column,
    reconstruct_value,
    select_context,
    skip_unused_columns,
)
from pysplatio.store.coded.rans import DecodingTables, RansReader, read_signed_integer

# The number of Gaussians in each independently decodable chunk, which the format fixes.
CODED_CHUNK_ROWS = 2**13


def _decode_column(
    reader: RansReader, state: PredictorState, row_offset: int, column: int, scale_correction: int
) -> int:
    """Decode one value into `state.values`, and return the updated `scale_correction`."""
    prediction = predict_column(state, row_offset, column)
    residual = read_signed_integer(reader, select_context(state, column, prediction, scale_correction))
    return reconstruct_value(state, row_offset, column, prediction, residual, scale_correction)


@kernel
def decode_values(reader: RansReader, geometry: ChunkGeometry, state: PredictorState) -> None:
    """Decode the values of a chunk into `state.values`, which must have at least `geometry.row_count` rows."""
    for row in range(geometry.row_count):
        row_offset = begin_row(state, geometry, row)
        scale_correction = 0
        # With two loops, the compiler specializes one for the conditioned columns and one for the others.
        for column in range(predictor.COLUMN_SHAPE_STEP, predictor.CONDITIONED_COLUMN_COUNT):
            scale_correction = _decode_column(reader, state, row_offset, column, scale_correction)
        used_column_count = get_used_column_count(state, row_offset)
        for column in range(predictor.CONDITIONED_COLUMN_COUNT, used_column_count):
            scale_correction = _decode_column(reader, state, row_offset, column, scale_correction)
        skip_unused_columns(state, row_offset, used_column_count)


@dataclass(frozen=True)
class EncodedSplats:
    """The contents of a `coded-splats` group.

    Attributes:
        row_count: The number of Gaussians.
        grid: The constants that map decoded values to world units and colors.
        predictor_weights: In fixed point. Shape (column_count, TERM_COUNT).
        log_frequencies: The result of `rans.encode_log_frequencies`. Shape (CONTEXT_COUNT, TOKEN_COUNT).
        chunk_end_offsets: For each chunk, the offsets in `bitstream` at which its rANS bytes and its raw bits end.
            Shape (chunks, 2).
        bitstream: All chunks, concatenated.
        attribute_bytes: The estimated size of each attribute, in the order of `predictor.TABLES_BY_ATTRIBUTE`.
        spatial_index: The chunks' bounding boxes, to be written with them, or None.
    """

    row_count: int
    grid: QuantizationGrid
    predictor_weights: Ints
    log_frequencies: Bytes
    chunk_end_offsets: Longs
    bitstream: Bytes
    attribute_bytes: Longs
    spatial_index: AabbIndex | None = None

    @property
    def sh_coefficient_count(self) -> int:
        """The number of SH coefficients per color channel."""
        return get_sh_coefficient_count(len(self.predictor_weights))

    @cached_property
    def _decoding_tables(self) -> DecodingTables:
        frequencies = rans.decode_frequencies(self.log_frequencies)
        return DecodingTables(rans.build_slot_ranges(frequencies), rans.build_slot_lookup(frequencies))

    def decode_rows(self, rows: slice) -> Splats:
        """Decode the chunks that contain `rows`, which has an explicit start and stop, and return those rows."""
        chunk_indices = range(rows.start // CODED_CHUNK_ROWS, -(-rows.stop // CODED_CHUNK_ROWS))
        first_row = chunk_indices.start * CODED_CHUNK_ROWS
        row_count = max(min(chunk_indices.stop * CODED_CHUNK_ROWS, self.row_count) - first_row, 0)
        splats = Splats.create_empty(3, self.sh_coefficient_count).allocate_rows(row_count)
        tables = self._decoding_tables

        def decode_chunks(chunk_queue: Iterator[int]) -> None:
            state = create_predictor_state(self.predictor_weights, min(self.row_count, CODED_CHUNK_ROWS))
            for chunk_index in chunk_queue:
                start = chunk_index * CODED_CHUNK_ROWS - first_row
                self._decode_chunk(chunk_index, tables, state, splats[start : start + CODED_CHUNK_ROWS])

        run_with_shared_queue(decode_chunks, chunk_indices)
        return splats[rows.start - first_row : rows.stop - first_row]

    def _decode_chunk(self, chunk_index: int, tables: DecodingTables, state: PredictorState, output: Splats) -> None:
        row_count = len(output)
        start = self.chunk_end_offsets[chunk_index - 1, 1] if chunk_index else 0
        rans_end, end = self.chunk_end_offsets[chunk_index]
        rans_byte_count = rans_end - start
        reader = rans.create_reader(self.bitstream[start:end], rans_byte_count, tables)

        keys, levels = np.empty((2, row_count), np.int64)
        decode_positions(reader, row_count, keys, levels)
        cell_centers, neighbor_offsets = compute_centers_and_neighbors(keys, levels)
        geometry = ChunkGeometry(row_count=row_count, octree_levels=levels, neighbor_offsets=neighbor_offsets)
        decode_values(reader, geometry, state)
        if not rans.is_fully_consumed(reader, rans_byte_count):
            raise ContentError(
                f"the entropy-coded Gaussians are damaged from row {chunk_index * CODED_CHUNK_ROWS:,}",
                code=ErrorCode.CORRUPT_FILE,
            )
        with np.errstate(all="ignore"):
            convert_columns_to_splats(cell_centers, state.values[:row_count], self.grid, output)
