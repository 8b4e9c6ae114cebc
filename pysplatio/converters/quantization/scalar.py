"""Scalar quantization of values to integer codes, dequantization of bytes, and parallel decoding of a scene's rows."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from pysplatio.kernels import kernel
from pysplatio.kernels.dtypes import Bytes, Floats, Ints, Longs, float32, int32
from pysplatio.runtime.threads import parallel_map, split_into_balanced_slices
from pysplatio.scene import Scene, SceneSource, Splats
from pysplatio.scene.splats import compute_clamped_logits

EncodedT = TypeVar("EncodedT")

# Blocks of this many rows are small enough that NumPy's temporaries stay in the CPU cache.
CODEC_BLOCK_ROWS = 2**15
# Every value of a byte, for building lookup tables.
BYTE_VALUES: NDArray[Any] = np.arange(256, dtype=np.float32)
BYTE_TO_OPACITY_LOGIT = compute_clamped_logits(BYTE_VALUES / 255)
# Each Gaussian's SH coefficients begin with the RGB values of the DC term.
SH_DC_VALUE_COUNT = 3


class StridedRows(NamedTuple):
    """Adjacent columns of a row-major float32 matrix.

    Attributes:
        values: The flattened matrix, from the first of the columns on. For N rows, its size must be at least
            (N - 1) * stride + column_count.
        stride: The number of values from one row to the next.
        column_count: The number of columns.
    """

    values: Floats
    stride: int
    column_count: int


class ColumnQuantizers(NamedTuple):
    """A uniform quantizer for each column: code = floor(value * scale + offset) * step. Shapes (column_count,)."""

    scales: Floats
    offsets: Floats
    steps: Floats


@kernel
def dequantize_with_table_kernel(
    codes: Bytes, code_stride: int, code_columns: Ints, table: Floats, output: StridedRows, row_count: int
) -> None:
    """Set each column of `output` to the `table` entries for one column of `codes`.

    Sizes: `codes` row_count * code_stride, `code_columns` output.column_count, `table` 256.
    """
    for row in range(row_count):
        for column in range(output.column_count):
            output.values[row * output.stride + column] = table[codes[row * code_stride + code_columns[column]]]


def dequantize_with_table(
    codes: Bytes, code_columns: ArrayLike, table: Floats, values: Floats, first_column: int = 0
) -> None:
    """Decode columns of bytes through a lookup table.

    Args:
        codes: Shape (N, C), contiguous.
        code_columns: The indices of the columns of `codes` to decode, in output order.
        table: The value for each byte. Shape (256,).
        values: The contiguous output. Shape (N, ...), where the trailing axes are treated as one flat row.
        first_column: The first column of each output row to write.
    """
    column_indices = np.asarray(code_columns, np.int32)
    row_count = len(codes)
    if not row_count or not len(column_indices):
        return
    assert table.shape == (256,)
    assert len(values) == row_count
    assert column_indices.max() < codes.shape[1]
    output = _select_columns(values, first_column, len(column_indices))
    dequantize_with_table_kernel(codes, codes.shape[1], column_indices, table, output, row_count)


@kernel
def dequantize_uniform_kernel(codes: Bytes, step: float, min_value: float, output: StridedRows, row_count: int) -> None:
    """Set `output` to codes * step + min_value. `codes` has row_count * output.column_count values."""
    for row in range(row_count):
        for column in range(output.column_count):
            code = float32(codes[row * output.column_count + column])
            output.values[row * output.stride + column] = code * step + min_value


def dequantize_uniform(codes: Bytes, step: float, min_value: float, values: Floats, first_column: int = 0) -> None:
    """Decode bytes as code * step + min_value. This is faster than `dequantize_with_table`.

    Args:
        codes: Shape (N, C), contiguous.
        step: The difference between the values of consecutive codes.
        min_value: The value of code 0.
        values: The contiguous output. Shape (N, ...), where the trailing axes are treated as one flat row.
        first_column: The first of the C columns of each output row to write.
    """
    if not codes.size:
        return
    row_count, column_count = codes.shape
    assert len(values) == row_count
    output = _select_columns(values, first_column, column_count)
    if column_count == output.stride:
        # Rows without gaps between them are processed as one long row, which vectorizes.
        output = output._replace(column_count=codes.size)
        row_count = 1
    dequantize_uniform_kernel(codes, step, min_value, output, row_count)


def _select_columns(values: Floats, first_column: int, column_count: int) -> StridedRows:
    """Return a view of adjacent columns of a non-empty array, whose trailing axes are treated as one flat row."""
    stride = values.size // len(values)
    assert values.flags.c_contiguous
    assert first_column + column_count <= stride
    return StridedRows(values=values.reshape(-1)[first_column:], stride=stride, column_count=column_count)


@kernel
def quantize_rows_kernel(
    source: StridedRows, order: Longs, row_count: int, quantizers: ColumnQuantizers, codes: Bytes, clipped_count: Longs
) -> None:
    """Quantize the rows of `source` that `order` lists, and count the codes outside [0, 256].

    Code 256 is in range, and is written as 255.
    Sizes: `order` row_count, `codes` row_count * source.column_count, `clipped_count` 1.
    """
    total_clipped = 0
    for row in range(row_count):
        start = order[row] * source.stride
        for column in range(source.column_count):
            level = np.floor(source.values[start + column] * quantizers.scales[column] + quantizers.offsets[column])
            code = level * quantizers.steps[column]
            total_clipped += int32(code < float32(0)) + int32(code > float32(256))
            codes[row * source.column_count + column] = int32(min(max(code, float32(0)), float32(255)))
    clipped_count[0] = total_clipped


def quantize_sh_rest(
    sh: Floats, order: NDArray[np.intp], max_magnitude: float, steps: Floats, rounding_offset: float, codes: Bytes
) -> int:
    """Quantize the SH coefficients above degree 0 to bytes, and return the number of values that were clipped.

    Args:
        sh: The coefficients, including the DC term. Shape (N, K, 3).
        order: The indices of the rows to quantize. Shape (M,).
        max_magnitude: The range from -max_magnitude to max_magnitude is mapped to the codes from 0 to 256.
        steps: The codes of each column are multiples of its step. Shape (C,).
        rounding_offset: Added before rounding down: 0.5 rounds to the nearest step, and 0 truncates.
        codes: The output, as RGB triples. Shape (M, C), where C <= 3 * (K - 1).
    """
    column_count = codes.shape[1]
    if not column_count:
        return 0
    assert len(order) == len(codes)
    assert 0 <= order.min() <= order.max() < len(sh)
    # The kernel needs contiguous rows. This copies nothing if `sh` already has them.
    source = _select_columns(np.ascontiguousarray(sh), SH_DC_VALUE_COUNT, column_count)
    quantizers = ColumnQuantizers(
        scales=np.array(128 / max_magnitude / steps, np.float32),
        offsets=np.array(128 / steps + rounding_offset, np.float32),
        steps=np.array(steps, np.float32),
    )
    clipped_count = np.zeros(1, np.int64)
    quantize_rows_kernel(source, order, len(order), quantizers, codes, clipped_count)
    return int(clipped_count[0])


def round_to_codes(values: NDArray[Any], max_code: int = 255, dtype: DTypeLike = np.uint8) -> tuple[NDArray[Any], int]:
    """Round to the nearest integers in [0, max_code], overwriting `values`.

    Returns:
        The codes as `dtype`, and the number of values that were clipped.
    """
    np.rint(values, out=values)
    clipped_count = 0
    if values.size and (values.min() < 0 or values.max() > max_code):
        clipped_count = int(np.count_nonzero(values < 0) + np.count_nonzero(values > max_code))
        values.clip(0, max_code, out=values)
    return values.astype(dtype), clipped_count


def create_decoding_source(
    metadata: Scene,
    row_count: int,
    load_encoded: Callable[[], EncodedT],
    decode_rows: Callable[[EncodedT, slice, Splats], None],
) -> SceneSource:
    """Create a source that decodes the requested rows in parallel blocks.

    Args:
        metadata: The scene, without rows.
        row_count: The number of Gaussians.
        load_encoded: Loads the encoded data. It is called when rows are first read, and its result is cached.
        decode_rows: Takes the encoded data, a range of the file's rows, and the `Splats` to fill with those rows. It is
            called from several threads, with NumPy's floating-point warnings disabled.
    """
    get_encoded = cache(load_encoded)

    def read_rows(rows: slice) -> Splats:
        encoded = get_encoded()
        splats = metadata.splats.allocate_rows(rows.stop - rows.start)

        def decode_block(block: slice) -> None:
            with np.errstate(all="ignore"):
                decode_rows(encoded, slice(rows.start + block.start, rows.start + block.stop), splats[block])

        parallel_map(decode_block, split_into_balanced_slices(len(splats), CODEC_BLOCK_ROWS))
        return splats

    return SceneSource(metadata, row_count, read_rows)
