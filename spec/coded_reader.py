"""A slow, direct implementation of coded.md, which shares no code with the package."""

from bisect import bisect_right
from itertools import accumulate
from typing import Any

import numpy as np

ONE = 4096
TOTAL_FREQUENCY = 4096
CHUNK_ROW_COUNT = 8192
MAX_VALUE = 2**22
SH_DEGREE_COLUMN = 8
FIRST_COLOR_COLUMN = 12
FIRST_HIGHER_SH_COLUMN = 15
NEIGHBOR_WEIGHTS = (6, 4, 3, 3)
NEIGHBOR_WINDOW_ROWS = 31


def clamp(value: int, minimum: int, maximum: int) -> int:
    return min(max(value, minimum), maximum)


def compute_first_slots(log_frequency_deltas: list[int]) -> list[int]:
    """Return the cumulative frequencies of one context's tokens, from its row of `tallies` (section 1)."""
    log_frequencies = [min(total % 256, 160) for total in accumulate(log_frequency_deltas)]
    weights = [(16, 19, 23, 27)[(c - 1) % 4] << ((c + 3) // 4) if c else 0 for c in log_frequencies]
    free_slot_count = TOTAL_FREQUENCY - sum(map(bool, log_frequencies))
    weight_sum = sum(weights)
    frequencies = [1 + weight * free_slot_count // weight_sum if weight else 0 for weight in weights]
    frequencies[log_frequencies.index(max(log_frequencies))] += TOTAL_FREQUENCY - sum(frequencies)
    return [0, *accumulate(frequencies)]


class EntropyDecoder:
    """Reads the rANS tokens and the raw bits of one chunk (section 1)."""

    def __init__(self, token_bytes: bytes, raw_bytes: bytes, first_slots: list[list[int]]) -> None:
        self.token_bytes = token_bytes
        self.raw_bytes = raw_bytes
        self.first_slots = first_slots
        self.state = int.from_bytes(token_bytes[:4], "little")
        self.byte_offset = 4
        self.bit_offset = 0

    def read_token(self, context: int) -> int:
        first_slots = self.first_slots[context]
        slot = self.state % TOTAL_FREQUENCY
        token = bisect_right(first_slots, slot) - 1
        frequency = first_slots[token + 1] - first_slots[token]
        self.state = frequency * (self.state >> 12) + slot - first_slots[token]
        if self.state < 2**16:
            next_word = int.from_bytes(self.token_bytes[self.byte_offset : self.byte_offset + 2], "little")
            self.state = (self.state << 16) + next_word
            self.byte_offset += 2
        return token

    def read_bits(self, bit_count: int) -> int:
        byte_index, bit_index = divmod(self.bit_offset, 8)
        self.bit_offset += bit_count
        bits = int.from_bytes(self.raw_bytes[byte_index : byte_index + 9], "little") >> bit_index
        return bits & ((1 << bit_count) - 1)

    def read_signed_integer(self, context: int) -> int:
        token = self.read_token(context)
        if token == 0:
            return 0
        low_bit_count = max((token >> 2) - 1, 0)
        is_negative = self.read_bits(1)
        magnitude = ((token - 4 * low_bit_count) << low_bit_count) + self.read_bits(low_bit_count)
        return -magnitude if is_negative else magnitude

    def check_finished(self) -> None:
        used_all_tokens = self.state == 2**16 and self.byte_offset == len(self.token_bytes)
        used_all_bits = (self.bit_offset + 7) // 8 == len(self.raw_bytes)
        if not (used_all_tokens and used_all_bits):
            raise ValueError("a chunk is corrupt: its decoder did not end at the end of its data")


def decode_positions(decoder: EntropyDecoder, row_count: int) -> tuple[list[int], Any]:
    """Return the octree level and the point of each row (section 2)."""
    key = 0
    stride = 0
    levels = [0, 0]
    points = []
    for _ in range(row_count):
        level = decoder.read_token((levels[-1] + levels[-2] + 1) // 2)
        bit_length = decoder.read_token(21 + clamp((stride >> 2) - 3 * level + 4, 0, 31))
        gap = 2 ** (bit_length - 1) + decoder.read_bits(bit_length - 1) if bit_length else 0
        key = ((key >> (3 * level)) + gap) << (3 * level)
        stride = ((3 * stride) >> 2) + bit_length + 3 * level
        cell = [sum(((key >> (3 * i + shift)) & 1) << i for i in range(21)) for shift in (2, 1, 0)]
        levels.append(level)
        points.append([2 * coordinate + 2**level for coordinate in cell])
    return levels[2:], np.array(points)


def decode_row(
    decoder: EntropyDecoder, model: list[list[int]], level: int, neighbor_values: list[int], neighbor_scales: list[int]
) -> tuple[list[int], list[int]]:
    """Return the values and the residual scales of one row (section 3). `m` and `q` are named as in the text."""
    values = [level * ONE] + [0] * (len(model) - 1)
    residual_scales = [0, *neighbor_scales[1:]]
    correction = 0
    for column, m in enumerate(model):
        sh_degree = max(values[SH_DEGREE_COLUMN] >> 12, 0)
        if column == 0 or column >= FIRST_COLOR_COLUMN + 3 * (sh_degree + 1) ** 2:
            continue
        is_higher_sh = column >= FIRST_HIGHER_SH_COLUMN
        earlier_columns = range(0 if is_higher_sh else min(column, 9))

        prediction_sum = sum(m[8 + j] * values[j] + m[17 + j] * neighbor_values[j] for j in earlier_columns)
        prediction = clamp(m[0] + ((m[1] * neighbor_values[column] + prediction_sum) >> 12), -MAX_VALUE, MAX_VALUE)
        if column == SH_DEGREE_COLUMN:
            prediction = (prediction + ONE // 2) // ONE * ONE
        step_sum = m[7] * values[2] + sum(m[26 + j] * values[j] for j in earlier_columns)
        step = clamp(m[2] + (step_sum >> 12), -12 * ONE, 6 * ONE)
        scale_sum = m[4] * neighbor_scales[column] + m[6] * step + sum(m[35 + j] * values[j] for j in earlier_columns)
        expected_scale = clamp(m[3] + (scale_sum >> 12), -24 * ONE, 12 * ONE)

        table = 15 + column % 3 if is_higher_sh else column
        scale_class = clamp(((expected_scale + ((m[5] * correction) >> 12) - step) >> 11) + 12, 0, 27)
        q = decoder.read_signed_integer(53 + 28 * table + scale_class)
        linear_step = ((ONE + step % ONE) << ((step >> 12) + 12)) >> 12
        values[column] = clamp(prediction + q * linear_step, -MAX_VALUE, MAX_VALUE)

        magnitude = 4 * abs(q) + 1
        exponent = magnitude.bit_length() - 1
        residual_scale = step + (exponent - 3) * ONE + ((magnitude << 12) >> exponent)
        if q == 0:
            residual_scale = min(residual_scale, expected_scale - 1024)
        residual_scales[column] = residual_scale
        if column == FIRST_COLOR_COLUMN - 1:
            correction = 0
        else:
            correction += (residual_scale - expected_scale - correction) >> (3 if is_higher_sh else 2)
    return values, residual_scales


def decode_chunk(decoder: EntropyDecoder, model: list[list[int]], row_count: int) -> tuple[Any, Any]:
    """Return the points and the values of a chunk's rows."""
    levels, points = decode_positions(decoder, row_count)
    # The extra last row stays zero, and represents a missing neighbor.
    values = np.zeros((row_count + 1, len(model)), np.int64)
    residual_scales = np.zeros_like(values)
    for row, level in enumerate(levels):
        candidates = np.arange(max(row - NEIGHBOR_WINDOW_ROWS, 0), row)[::-1]
        squared_distances = ((points[candidates] - points[row]) ** 2).sum(axis=1)
        neighbors = [*candidates[np.argsort(squared_distances, kind="stable")], -1, -1, -1, -1][:4]
        neighbor_values = (NEIGHBOR_WEIGHTS @ values[neighbors]) >> 4
        neighbor_scales = residual_scales[neighbors].sum(axis=0) >> 2
        values[row], residual_scales[row] = decode_row(
            decoder, model, level, neighbor_values.tolist(), neighbor_scales.tolist()
        )
    decoder.check_finished()
    return points, values[:-1]


def reconstruct_splats(attributes: Any, points: Any, values: Any) -> dict[str, Any]:
    """Convert the decoded integers to the arrays of `splats` (section 4)."""
    u = attributes["corner"] + points * attributes["cell"] / 2
    unwarped = np.where(np.abs(u) > 1, np.sign(u) * np.exp(np.abs(u) - 1), u)
    v = values.T / ONE
    major_scale = 2 ** np.maximum(v[3], 0)
    median_scale = 2 ** np.maximum(v[4], 0)
    relative_scales = np.column_stack([median_scale, median_scale * v[6].clip(0, 2), major_scale])
    x = v[9] / 2
    y = v[10] / 2
    w = np.sqrt(np.maximum(1 - x * x - y * y, 0))
    cosine = np.cos(v[11] / 2)
    sine = np.sin(v[11] / 2)
    opacities = 2 ** np.minimum(v[7], 0)
    with np.errstate(divide="ignore"):
        opacity_logits = np.log(opacities / (1 - opacities))
    return {
        "means": attributes["centre"] + attributes["reach"] * unwarped,
        "log_scales": np.log(attributes["blur"] * np.maximum(relative_scales - 1, 0.05)),
        "quats": np.column_stack([w * cosine, x * cosine + y * sine, y * cosine - x * sine, w * sine]),
        "opacity_logits": opacity_logits,
        "sh": v[FIRST_COLOR_COLUMN:].T.reshape(len(u), -1, 3) @ attributes["palette"],
    }


def decode_splats(attributes: Any, arrays: dict[str, Any]) -> dict[str, Any]:
    """Decode a `coded-splats` group, from its HDF5 attributes and its four arrays."""
    first_slots = [compute_first_slots(row) for row in arrays["tallies"].tolist()]
    model = arrays["model"].T.tolist()
    streams = [stream.tobytes() for stream in np.split(arrays["data"], arrays["ends"].ravel())]
    chunks = []
    for index, first_row in enumerate(range(0, attributes["count"], CHUNK_ROW_COUNT)):
        decoder = EntropyDecoder(streams[2 * index], streams[2 * index + 1], first_slots)
        chunks.append(decode_chunk(decoder, model, min(CHUNK_ROW_COUNT, attributes["count"] - first_row)))
    points, values = (np.concatenate(parts) for parts in zip(*chunks, strict=True))
    return reconstruct_splats(attributes, points, values)
