"""The layout of a compressed PLY, and the kernels that pack and unpack its 3-vectors.

Each row of the vertex element is four 32-bit words. The position, log scale and color words each hold a 3-vector,
quantized between the minimum and maximum in the row of the chunk element. The low byte of the color word is the
opacity. An optional sh element has one byte for each SH value above degree 0.
"""

from pysplatio.converters.quantization.quaternions import SmallestThreeLayout
from pysplatio.kernels import kernel
from pysplatio.kernels.dtypes import Floats, Ints, float32, int32

SPLATS_PER_CHUNK = 256

# The columns of the vertex element, and their indices.
PACKED_COLUMNS = ["packed_position", "packed_rotation", "packed_scale", "packed_color"]
POSITION_WORD = 0
ROTATION_WORD = 1
SCALE_WORD = 2
COLOR_WORD = 3
WORDS_PER_SPLAT = len(PACKED_COLUMNS)
OPACITY_MASK = 0xFF
QUATERNION_LAYOUT = SmallestThreeLayout(component_bits=10)

# The columns of the chunk element. The color ranges are in RGB, and are optional.
POSITION_RANGE_COLUMNS = ["min_x", "min_y", "min_z", "max_x", "max_y", "max_z"]
SCALE_RANGE_COLUMNS = ["min_scale_x", "min_scale_y", "min_scale_z", "max_scale_x", "max_scale_y", "max_scale_z"]
COLOR_RANGE_COLUMNS = ["min_r", "min_g", "min_b", "max_r", "max_g", "max_b"]
RANGE_COLUMNS = POSITION_RANGE_COLUMNS + SCALE_RANGE_COLUMNS + COLOR_RANGE_COLUMNS
RANGE_COLUMN_COUNT = len(RANGE_COLUMNS)
POSITION_RANGE_OFFSET = RANGE_COLUMNS.index("min_x")
SCALE_RANGE_OFFSET = RANGE_COLUMNS.index("min_scale_x")
COLOR_RANGE_OFFSET = RANGE_COLUMNS.index("min_r")
# Avoids a division by zero in a chunk whose values are all equal.
MIN_RANGE_WIDTH = 1e-30

# The bytes of the sh element cover the range from -MAX_ABS_SH to MAX_ABS_SH.
MAX_ABS_SH = 4


def count_chunks(splat_count: int) -> int:
    """Return the number of chunks that `splat_count` Gaussians need. The last chunk may be partial."""
    return (splat_count + SPLATS_PER_CHUNK - 1) // SPLATS_PER_CHUNK


def _get_bit_field(word: int, axis: int) -> tuple[int, int]:
    """Return the bit offset and the maximum code of a component. Colors have 8-8-8 bits, and other vectors 11-10-11."""
    if word == COLOR_WORD:
        return 24 - 8 * axis, 255
    if axis == 0:
        return 21, 2047
    if axis == 1:
        return 11, 1023
    return 0, 2047


def _get_range_offset(chunk: int, word: int) -> int:
    """Return the offset in the flattened ranges of three minima, which three maxima follow."""
    if word == POSITION_WORD:
        return chunk * RANGE_COLUMN_COUNT + POSITION_RANGE_OFFSET
    if word == SCALE_WORD:
        return chunk * RANGE_COLUMN_COUNT + SCALE_RANGE_OFFSET
    return chunk * RANGE_COLUMN_COUNT + COLOR_RANGE_OFFSET


def _load_vec3(values: Floats, offset: int) -> tuple[float, float, float]:
    return values[offset], values[offset + 1], values[offset + 2]


def _store_vec3(values: Floats, offset: int, x: float, y: float, z: float) -> None:
    values[offset] = x
    values[offset + 1] = y
    values[offset + 2] = z


def _pack_component(value: float, min_value: float, max_value: float, word: int, axis: int) -> int:
    """Return the code for `value`, shifted to its bit field."""
    shift, max_code = _get_bit_field(word, axis)
    scale = float32(max_code) / max(max_value - min_value, float32(MIN_RANGE_WIDTH))
    code = int32(min((value - min_value) * scale + float32(0.5), float32(max_code)))
    return (code & max_code) << shift


def _unpack_component(bits: int, min_value: float, max_value: float, word: int, axis: int) -> float:
    shift, max_code = _get_bit_field(word, axis)
    code = int32((bits >> shift) & max_code)
    return min_value + (max_value - min_value) / float32(max_code) * float32(code)


@kernel
def pack_vec3_words(values: Floats, row_count: int, word: int, ranges: Floats, packed: Ints) -> None:
    """Compute each chunk's range of a 3-vector attribute, and quantize the attribute into one word of each row.

    Args:
        values: The vectors, starting at a chunk boundary. Shape (row_count, 3).
        row_count: The number of Gaussians.
        word: `POSITION_WORD`, `SCALE_WORD` or `COLOR_WORD`.
        ranges: Receives the attribute's ranges. Shape (count_chunks(row_count), RANGE_COLUMN_COUNT).
        packed: Receives the codes. Shape (row_count, WORDS_PER_SPLAT).
    """
    for start in range(0, row_count, SPLATS_PER_CHUNK):
        stop = min(start + SPLATS_PER_CHUNK, row_count)
        min_x, min_y, min_z = _load_vec3(values, 3 * start)
        max_x, max_y, max_z = _load_vec3(values, 3 * start)
        for row in range(start, stop):
            x, y, z = _load_vec3(values, 3 * row)
            min_x = min(min_x, x)
            min_y = min(min_y, y)
            min_z = min(min_z, z)
            max_x = max(max_x, x)
            max_y = max(max_y, y)
            max_z = max(max_z, z)
        range_offset = _get_range_offset(start // SPLATS_PER_CHUNK, word)
        _store_vec3(ranges, range_offset, min_x, min_y, min_z)
        _store_vec3(ranges, range_offset + 3, max_x, max_y, max_z)

        for row in range(start, stop):
            x, y, z = _load_vec3(values, 3 * row)
            packed[WORDS_PER_SPLAT * row + word] = (
                _pack_component(x, min_x, max_x, word, 0)
                | _pack_component(y, min_y, max_y, word, 1)
                | _pack_component(z, min_z, max_z, word, 2)
            )


@kernel
def unpack_vec3_words(
    packed: Ints, first_row: int, row_count: int, word: int, ranges: Floats, values: Floats, stride: int
) -> None:
    """Dequantize a 3-vector attribute from one word of each row.

    Args:
        packed: The rows to decode. Shape (row_count, WORDS_PER_SPLAT).
        first_row: The index in the file of the first of these rows.
        row_count: The number of Gaussians.
        word: `POSITION_WORD`, `SCALE_WORD` or `COLOR_WORD`.
        ranges: The ranges of all the file's chunks. Shape (chunk count, RANGE_COLUMN_COUNT).
        values: Receives the vectors in its first three columns. Shape (row_count, stride).
        stride: The number of columns of `values`.
    """
    end_row = first_row + row_count
    for chunk in range(first_row // SPLATS_PER_CHUNK, count_chunks(end_row)):
        range_offset = _get_range_offset(chunk, word)
        min_x, min_y, min_z = _load_vec3(ranges, range_offset)
        max_x, max_y, max_z = _load_vec3(ranges, range_offset + 3)
        for file_row in range(max(chunk * SPLATS_PER_CHUNK, first_row), min((chunk + 1) * SPLATS_PER_CHUNK, end_row)):
            row = file_row - first_row
            bits = packed[WORDS_PER_SPLAT * row + word]
            x = _unpack_component(bits, min_x, max_x, word, 0)
            y = _unpack_component(bits, min_y, max_y, word, 1)
            z = _unpack_component(bits, min_z, max_z, word, 2)
            _store_vec3(values, row * stride, x, y, z)
