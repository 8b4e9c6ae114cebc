"""Entropy coding with range asymmetric numeral systems (rANS, Duda 2013) and a static frequency table per context.

A symbol is a token, which is entropy-coded, followed by raw bits, which are stored as they are. rANS encodes in the
reverse of decoding order, so the encoder first collects a chunk's symbols in a buffer.
"""

from typing import NamedTuple

import numpy as np

from pysplatio.kernels import kernel
from pysplatio.kernels.dtypes import Bytes, Ints, Longs, int64
from pysplatio.kernels.simd import bit_length

# The size of each context's alphabet.
TOKEN_COUNT = 96
PROBABILITY_BITS = 12
# The frequencies of a context sum to this. Each token occupies as many consecutive slots as its frequency.
SLOT_COUNT = 1 << PROBABILITY_BITS
# The state stays in [2**16, 2**32), and is renormalized by one 16-bit word at a time.
STATE_LOWER_BOUND = 1 << 16
# A table of every slot's token would not stay in the CPU cache, so the lookup table holds only every 16th slot.
SLOT_LOOKUP_SHIFT = 4
# These are round(16 * 2**(i / 4)). Token counts are stored as logarithms in quarter octaves.
QUARTER_OCTAVE_WEIGHTS = np.array([16, 19, 23, 27])
# This limit keeps the normalization of the frequencies within 64 bits.
MAX_LOG_FREQUENCY = 160
MAX_RAW_BITS_PER_READ = 24
# The reader loads up to this many bytes beyond the end of its stream.
STREAM_PADDING_BYTES = 4

# The columns of a symbol buffer.
SYMBOL_TABLE_INDEX = 0  # context * TOKEN_COUNT + token
SYMBOL_RAW_BIT_COUNT = 1
SYMBOL_RAW_VALUE = 2
SYMBOL_FIELD_COUNT = 3

# The elements of `RansReader.cursors`.
CURSOR_STATE = 0  # The rANS state.
CURSOR_BYTE_OFFSET = 1  # The offset of the next renormalization word.
CURSOR_RAW_BIT_OFFSET = 2  # The offset of the next raw bit, in bits.
CURSOR_STREAM_LENGTH = 3  # In bytes, without the padding.
CURSOR_FIELD_COUNT = 4


class DecodingTables(NamedTuple):
    """The results of `build_slot_ranges` and `build_slot_lookup`, which all chunks of a file use."""

    slot_ranges: Ints
    slot_lookup: Bytes


class RansReader(NamedTuple):
    """The decoder's position in one chunk. Reads stay within the buffers even if the stream is corrupt.

    Attributes:
        stream: The chunk's rANS bytes, then its raw bits, then STREAM_PADDING_BYTES zeros.
        cursors: The mutable part of the reader, indexed by the CURSOR_* constants. Shape (CURSOR_FIELD_COUNT,).
        tables: The frequency tables of all contexts.
    """

    stream: Bytes
    cursors: Longs
    tables: DecodingTables


def tokenize_magnitude(magnitude: int) -> tuple[int, int]:
    """Return the token of an integer in [0, 2**24), and the number of low bits that must be stored raw.

    The token identifies the bit length and the three leading bits.
    """
    raw_bit_count = max(bit_length(magnitude) - 3, 0)
    return 4 * raw_bit_count + (magnitude >> raw_bit_count), raw_bit_count


def write_symbol(symbols: Longs, index: int, context: int, token: int, raw_bit_count: int, raw_value: int) -> None:
    """Set row `index` of a symbol buffer to `token` and the low `raw_bit_count` bits of `raw_value`."""
    offset = SYMBOL_FIELD_COUNT * index
    symbols[offset + SYMBOL_TABLE_INDEX] = context * TOKEN_COUNT + token
    symbols[offset + SYMBOL_RAW_BIT_COUNT] = raw_bit_count
    symbols[offset + SYMBOL_RAW_VALUE] = raw_value & ((1 << raw_bit_count) - 1)


def write_signed_integer(symbols: Longs, index: int, context: int, value: int) -> None:
    """Set row `index` of a symbol buffer to `value`. Unless `value` is 0, the lowest raw bit is its sign."""
    token, low_bit_count = tokenize_magnitude(abs(value))
    sign_bit_count = int(value != 0)
    sign_bit = int(value < 0)
    write_symbol(symbols, index, context, token, low_bit_count + sign_bit_count, abs(value) << 1 | sign_bit)


def _encode_tokens(symbols: Longs, symbol_count: int, slot_ranges: Ints, stream: Bytes, end_offset: int) -> int:
    """Write the rANS bytes backward from `end_offset`, and return the offset at which they start."""
    state = STATE_LOWER_BOUND
    offset = end_offset
    for index in range(symbol_count - 1, -1, -1):
        slot_range = slot_ranges[symbols[SYMBOL_FIELD_COUNT * index + SYMBOL_TABLE_INDEX]]
        first_slot = slot_range >> 16
        frequency = slot_range & 0xFFFF
        if state >= frequency << (32 - PROBABILITY_BITS):
            offset -= 2
            stream[offset] = state & 0xFF
            stream[offset + 1] = (state >> 8) & 0xFF
            state >>= 16
        state = ((state // frequency) << PROBABILITY_BITS) + state % frequency + first_slot
    # The encoder's final state is the decoder's initial state.
    offset -= 4
    for byte_index in range(4):
        stream[offset + byte_index] = (state >> (8 * byte_index)) & 0xFF
    return offset


def _pack_raw_bits(symbols: Longs, symbol_count: int, stream: Bytes, start_offset: int) -> int:
    """Write the raw bits forward from `start_offset`, low bit first, and return the offset at which they end."""
    bit_offset = 8 * start_offset
    for index in range(symbol_count):
        raw_value = symbols[SYMBOL_FIELD_COUNT * index + SYMBOL_RAW_VALUE]
        raw_bit_count = symbols[SYMBOL_FIELD_COUNT * index + SYMBOL_RAW_BIT_COUNT]
        # The bit of `raw_value` that lines up with the next byte. It is negative if that byte is partly filled.
        shift = -(bit_offset & 7)
        while shift < raw_bit_count:
            aligned_bits = raw_value >> shift if shift > 0 else raw_value << -shift
            stream[(bit_offset + shift) >> 3] |= aligned_bits & 0xFF
            shift += 8
        bit_offset += raw_bit_count
    return (bit_offset + 7) >> 3


@kernel
def encode_symbols_into(
    symbols: Longs, symbol_count: int, slot_ranges: Ints, stream: Bytes, split_offset: int, byte_range: Longs
) -> None:
    """Write the rANS bytes before `split_offset` in `stream`, and the raw bits after it.

    Args:
        symbols: Shape (symbol_count, SYMBOL_FIELD_COUNT).
        symbol_count: The number of symbols.
        slot_ranges: Shape (contexts, TOKEN_COUNT).
        stream: Zeros: `split_offset` bytes, and then enough bytes for all raw bits plus one.
        split_offset: At least 2 * symbol_count + 4.
        byte_range: Receives the start and end offsets of the output. Shape (2,).
    """
    byte_range[0] = _encode_tokens(symbols, symbol_count, slot_ranges, stream, split_offset)
    byte_range[1] = _pack_raw_bits(symbols, symbol_count, stream, split_offset)


def encode_symbols(symbols: Longs, slot_ranges: Ints) -> tuple[bytes, bytes]:
    """Encode a symbol buffer (N, SYMBOL_FIELD_COUNT). Return the rANS bytes and the packed raw bits."""
    # Each token emits at most one 16-bit word, and the final state takes 4 bytes.
    split_offset = 2 * len(symbols) + 4
    raw_byte_capacity = int(symbols[:, SYMBOL_RAW_BIT_COUNT].sum()) // 8 + 2
    stream = np.zeros(split_offset + raw_byte_capacity, np.uint8)
    byte_range = np.zeros(2, np.int64)
    encode_symbols_into(symbols, len(symbols), slot_ranges, stream, split_offset, byte_range)
    start, end = byte_range
    return stream[start:split_offset].tobytes(), stream[split_offset:end].tobytes()


def create_reader(chunk_bytes: Bytes, rans_byte_count: int, tables: DecodingTables) -> RansReader:
    """Return a reader at the start of a chunk, which is `rans_byte_count` rANS bytes followed by raw bits."""
    stream = np.pad(chunk_bytes, (0, STREAM_PADDING_BYTES))
    cursors = np.zeros(CURSOR_FIELD_COUNT, np.int64)
    cursors[CURSOR_STATE] = int.from_bytes(stream[:4].tobytes(), "little")
    cursors[CURSOR_BYTE_OFFSET] = 4
    cursors[CURSOR_RAW_BIT_OFFSET] = 8 * rans_byte_count
    cursors[CURSOR_STREAM_LENGTH] = len(chunk_bytes)
    return RansReader(stream, cursors, tables)


def is_fully_consumed(reader: RansReader, rans_byte_count: int) -> bool:
    """Return whether the reader has reached the encoder's initial state and the end of both parts of its chunk."""
    cursors = reader.cursors
    return bool(
        cursors[CURSOR_STATE] == STATE_LOWER_BOUND
        and cursors[CURSOR_BYTE_OFFSET] == rans_byte_count
        and (cursors[CURSOR_RAW_BIT_OFFSET] + 7) // 8 == cursors[CURSOR_STREAM_LENGTH]
    )


def read_token(reader: RansReader, context: int) -> int:
    """Decode one token with the frequency table of `context`."""
    stream, cursors, tables = reader
    slot = cursors[CURSOR_STATE] & (SLOT_COUNT - 1)
    # The lookup gives the token or an earlier one. The cast keeps the variable signed as the search advances it.
    token = int64(tables.slot_lookup[(context * SLOT_COUNT + slot) >> SLOT_LOOKUP_SHIFT])
    slot_range = tables.slot_ranges[context * TOKEN_COUNT + token]
    while slot >= (slot_range >> 16) + (slot_range & 0xFFFF):
        token += 1
        slot_range = tables.slot_ranges[context * TOKEN_COUNT + token]
    first_slot = slot_range >> 16
    frequency = slot_range & 0xFFFF
    state = frequency * (cursors[CURSOR_STATE] >> PROBABILITY_BITS) + slot - first_slot

    # Renormalization reads 0 or 1 words. It has no branch, because the outcome is unpredictable.
    offset = min(cursors[CURSOR_BYTE_OFFSET], cursors[CURSOR_STREAM_LENGTH])
    next_word = stream[offset] | stream[offset + 1] << 8
    word_count = int(state < STATE_LOWER_BOUND)
    cursors[CURSOR_STATE] = state << (16 * word_count) | next_word * word_count
    cursors[CURSOR_BYTE_OFFSET] += 2 * word_count
    return token


def read_raw_bits(reader: RansReader, bit_count: int) -> int:
    """Read an unsigned integer of up to MAX_RAW_BITS_PER_READ bits."""
    stream, cursors, _ = reader
    offset = min(cursors[CURSOR_RAW_BIT_OFFSET] >> 3, cursors[CURSOR_STREAM_LENGTH])
    shift = cursors[CURSOR_RAW_BIT_OFFSET] & 7
    cursors[CURSOR_RAW_BIT_OFFSET] += bit_count
    word = stream[offset] | stream[offset + 1] << 8 | stream[offset + 2] << 16 | stream[offset + 3] << 24
    return (word >> shift) & ((1 << bit_count) - 1)


def read_signed_integer(reader: RansReader, context: int) -> int:
    """Decode a value that `write_signed_integer` wrote."""
    token = read_token(reader, context)
    low_bit_count = max((token >> 2) - 1, 0)
    sign_bit_count = int(token != 0)
    raw_value = read_raw_bits(reader, low_bit_count + sign_bit_count)
    magnitude = (token - 4 * low_bit_count) << low_bit_count | raw_value >> 1
    sign = 1 - 2 * (raw_value & 1)
    return magnitude * sign


def encode_log_frequencies(token_counts: Longs) -> Bytes:
    """Quantize `token_counts` (contexts, TOKEN_COUNT) to quarter octaves, and delta-code each row modulo 256."""
    codes = np.where(token_counts > 0, 1 + np.rint(4 * np.log2(np.maximum(token_counts, 1))), 0).astype(np.uint8)
    return np.diff(codes, axis=1, prepend=np.uint8(0))


def decode_frequencies(log_frequencies: Bytes) -> Longs:
    """Convert the result of `encode_log_frequencies` to frequencies that sum to SLOT_COUNT in each context (row)."""
    codes = np.minimum(log_frequencies.cumsum(axis=1, dtype=np.uint8), MAX_LOG_FREQUENCY).astype(np.int64)
    is_used = codes > 0
    weights = np.where(is_used, QUARTER_OCTAVE_WEIGHTS[(codes - 1) % 4] << ((codes + 3) // 4), 0)
    # Each token that occurs gets one slot, and the other slots are divided in proportion to the weights.
    free_slot_counts = SLOT_COUNT - np.count_nonzero(codes, axis=1)[:, None]
    frequencies = weights * free_slot_counts // np.maximum(weights.sum(axis=1, keepdims=True), 1)
    frequencies += is_used
    # The most frequent token gets the slots that rounding left over.
    frequencies[np.arange(len(frequencies)), codes.argmax(axis=1)] += SLOT_COUNT - frequencies.sum(axis=1)
    return frequencies


def build_slot_ranges(frequencies: Longs) -> Ints:
    """Return `first_slot << 16 | frequency` for each token, with shape (contexts, TOKEN_COUNT)."""
    first_slots = frequencies.cumsum(axis=1) - frequencies
    return (first_slots << 16 | frequencies).astype(np.int32)


def build_slot_lookup(frequencies: Longs) -> Bytes:
    """Return the token of every 2**SLOT_LOOKUP_SHIFT-th slot of each context, as one flat array."""
    tokens = np.tile(np.arange(TOKEN_COUNT, dtype=np.uint8), len(frequencies))
    token_by_slot = tokens.repeat(frequencies.ravel())
    return token_by_slot[:: 1 << SLOT_LOOKUP_SHIFT].copy()
