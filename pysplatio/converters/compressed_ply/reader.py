"""Reads a compressed PLY, with or without color ranges in its chunks."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pysplatio.converters.compressed_ply.chunks import (
    COLOR_RANGE_COLUMNS,
    COLOR_RANGE_OFFSET,
    COLOR_WORD,
    MAX_ABS_SH,
    PACKED_COLUMNS,
    POSITION_RANGE_COLUMNS,
    POSITION_WORD,
    QUATERNION_LAYOUT,
    RANGE_COLUMNS,
    ROTATION_WORD,
    SCALE_RANGE_COLUMNS,
    SCALE_WORD,
    WORDS_PER_SPLAT,
    count_chunks,
    unpack_vec3_words,
)
from pysplatio.converters.options import ReadOptions
from pysplatio.converters.ply.binary_body import BinaryBodyReader
from pysplatio.converters.ply.columns import get_attribute_columns, get_sh_rest_columns, get_vertex_element
from pysplatio.converters.ply.comments import parse_comments
from pysplatio.converters.ply.header import PlyElement, PlyHeader, read_ply_header
from pysplatio.converters.quantization.quaternions import unpack_smallest_three
from pysplatio.converters.quantization.scalar import (
    BYTE_TO_OPACITY_LOGIT,
    BYTE_VALUES,
    SH_DC_VALUE_COUNT,
    create_decoding_source,
    dequantize_with_table,
)
from pysplatio.geometry.spherical_harmonics import SH_DEGREE_BY_COEFFICIENT_COUNT, rgb_to_sh_dc
from pysplatio.kernels.dtypes import Floats, Ints
from pysplatio.runtime.errors import ContentError, ErrorCode
from pysplatio.runtime.log import format_count
from pysplatio.scene import Scene, SceneSource, Splats

# A byte decodes to the center of its interval, except that 0 and 255 decode to the ends of the range.
SH_LEVELS = np.concatenate([[0], BYTE_VALUES[1:-1] + 0.5, [256]])
BYTE_TO_SH_REST = (SH_LEVELS * (2 * MAX_ABS_SH / 256) - MAX_ABS_SH).astype(np.float32)
# Without color ranges, colors are quantized in [0, 1].
DEFAULT_COLOR_RANGE = dict(zip(COLOR_RANGE_COLUMNS, (0, 0, 0, 1, 1, 1), strict=True))
# Records of this dtype can be decoded without conversion.
STANDARD_VERTEX_DTYPE = np.dtype([(name, "<u4") for name in PACKED_COLUMNS])
# The offset of the color word's low byte in a little-endian row.
OPACITY_BYTE_OFFSET = 4 * COLOR_WORD


def read_compressed_ply(path: Path, options: ReadOptions) -> SceneSource:
    """Open a compressed PLY as a source that decodes its Gaussians on demand.

    Raises:
        ContentError: If the file is malformed.
    """
    with path.open("rb") as file:
        header = read_ply_header(file)
        if header.encoding == "ascii":
            raise ContentError(
                "a compressed PLY must be binary, but the encoding is ascii", code=ErrorCode.UNSUPPORTED_CONTENT
            )
        body = BinaryBodyReader(path, header, file)
    decoder = _Decoder(header, body)

    declared = parse_comments(header.comments, default_filter="classic")
    metadata = Scene(
        Splats.create_empty(3, decoder.coefficient_count),
        mode=declared.mode,
        up=declared.up,
        provenance={"comments": header.comments} if header.comments else {},
    )
    return create_decoding_source(metadata, decoder.row_count, decoder.load_ranges, decoder.decode_rows)


class _Decoder:
    """Validates the elements of a compressed PLY, and decodes ranges of its rows.

    Attributes:
        row_count: The number of Gaussians.
        coefficient_count: The SH coefficient count per channel, including the DC term.
    """

    def __init__(self, header: PlyHeader, body: BinaryBodyReader) -> None:
        self._body = body
        self._vertex = get_vertex_element(header)
        self.row_count = self._vertex.row_count
        self._chunks = _get_chunk_element(header, self.row_count)
        _check_columns(self._chunks, self._vertex)
        self._has_standard_dtype = self._vertex.dtype == STANDARD_VERTEX_DTYPE

        self._sh = _find_sh_element(header, self.row_count)
        stored_sh_columns = list(self._sh.property_types) if self._sh else []
        self.coefficient_count = len(stored_sh_columns) // 3 + 1
        # The index in the sh element of each value of `Splats.sh` after the DC term.
        sh_rest_columns = get_attribute_columns(3, self.coefficient_count)["sh"][SH_DC_VALUE_COUNT:]
        self._sh_column_indices = [stored_sh_columns.index(name) for name in sh_rest_columns]

    def load_ranges(self) -> Floats:
        """Return the chunks' `RANGE_COLUMNS` as a matrix, with the colors converted to SH DC coefficients."""
        records = self._body.read_records(self._chunks)
        columns = [
            records[name] if name in self._chunks.property_types else np.full(len(records), DEFAULT_COLOR_RANGE[name])
            for name in RANGE_COLUMNS
        ]
        ranges = np.stack(columns, axis=1, dtype=np.float32)
        with np.errstate(all="ignore"):
            ranges[:, COLOR_RANGE_OFFSET:] = rgb_to_sh_dc(ranges[:, COLOR_RANGE_OFFSET:])
        return ranges

    def decode_rows(self, ranges: Floats, rows: slice, splats: Splats) -> None:
        """Fill `splats` with the file's `rows`."""
        packed = self._read_words(rows)
        for word, values in ((POSITION_WORD, splats.means), (SCALE_WORD, splats.log_scales), (COLOR_WORD, splats.sh)):
            unpack_vec3_words(packed, rows.start, len(splats), word, ranges, values, values[0].size)
        packed_bytes = packed.view(np.uint8)
        dequantize_with_table(packed_bytes, [OPACITY_BYTE_OFFSET], BYTE_TO_OPACITY_LOGIT, splats.opacity_logits)
        unpack_smallest_three(packed[:, ROTATION_WORD], QUATERNION_LAYOUT, splats.quats)

        def decode_sh_block(records: NDArray[Any], block: slice) -> None:
            codes = records.view(np.uint8).reshape(len(records), -1)
            dequantize_with_table(
                codes, self._sh_column_indices, BYTE_TO_SH_REST, splats.sh[block], first_column=SH_DC_VALUE_COUNT
            )

        if self._sh:
            self._body.read_blocks(self._sh, rows, decode_sh_block)

    def _read_words(self, rows: slice) -> Ints:
        """Return the `PACKED_COLUMNS` of `rows` as an (N, 4) matrix."""
        records = self._body.read_records(self._vertex, rows)
        if self._has_standard_dtype:
            return records.view(np.int32).reshape(-1, WORDS_PER_SPLAT)
        return np.stack([records[name].astype(np.int32) for name in PACKED_COLUMNS], axis=1)


def _get_chunk_element(header: PlyHeader, splat_count: int) -> PlyElement:
    chunks = header.find_element("chunk")
    if not chunks:
        raise ContentError("the compressed PLY has no chunk element")
    if chunks.list_length_types:
        raise ContentError("the chunk element of a compressed PLY must not have list properties")
    required_count = count_chunks(splat_count)
    if chunks.row_count < required_count:
        raise ContentError(
            f"the compressed PLY has {format_count(chunks.row_count, 'chunk')}, "
            f"but needs {required_count:,} for {format_count(splat_count, 'Gaussian')}"
        )
    return chunks


def _check_columns(chunks: PlyElement, vertex: PlyElement) -> None:
    missing_names = [name for name in POSITION_RANGE_COLUMNS + SCALE_RANGE_COLUMNS if name not in chunks.property_types]
    missing_names += [name for name in PACKED_COLUMNS if name not in vertex.property_types]
    if missing_names:
        raise ContentError(
            f"the compressed PLY lacks the columns {', '.join(missing_names)}", code=ErrorCode.MISSING_COLUMN
        )
    for name in PACKED_COLUMNS:
        if vertex.property_types[name][1:] not in ("u4", "i4"):
            raise ContentError(f"the column {name} must be a 32-bit integer, got {vertex.dtype[name].name}")


def _find_sh_element(header: PlyHeader, splat_count: int) -> PlyElement | None:
    """Return the validated sh element, or None if it is missing or empty."""
    sh = header.find_element("sh")
    if not sh or not sh.row_count or not sh.property_types:
        return None
    coefficient_count = len(sh.property_types) // 3 + 1
    expected_types = dict.fromkeys(get_sh_rest_columns(coefficient_count), "u1")
    stored_types = {name: dtype_code[1:] for name, dtype_code in sh.property_types.items()}
    if (
        coefficient_count not in SH_DEGREE_BY_COEFFICIENT_COUNT
        or stored_types != expected_types
        or sh.list_length_types
    ):
        raise ContentError("the sh element must have 9, 24, 45 or 72 uchar columns named f_rest_N")
    if sh.row_count != splat_count:
        raise ContentError(
            f"the sh element has {format_count(sh.row_count, 'row')}, but the vertex element has {splat_count:,}"
        )
    return sh
