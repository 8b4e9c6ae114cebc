"""The GPU kernels around the MLP's matrix products. They wrap the functions of `encoding`, which the CPU also runs.

`samples` has at least (BLUE + 1) * sample_stride values, and a kernel with no `sample_stride` uses `sample_count` as
the stride. Encodings and layer outputs are row-major float16 matrices, and row i belongs to `sample_indices[i]`.
"""

from cupyx import jit

from pysplatio.fields import layout as network_layout
from pysplatio.fields.encoding import (
    activate_outputs,
    evaluate_frequency_encoding,
    interpolate_hash_grid_level,
    normalize_sample_position,
    write_sh_encoding,
)
from pysplatio.kernels.dtypes import Bytes, Floats, Ints, Longs, float32, int32, int64
from pysplatio.kernels.simd import maximum


def normalize_sample_positions(
    sample_count: int, int_uniforms: Longs, float_uniforms: Floats, support_mask: Bytes, samples: Floats
) -> None:
    """Run `normalize_sample_position` with one thread per sample."""
    sample_index = int32(jit.grid(1))
    if sample_index < sample_count:
        normalize_sample_position(int_uniforms, float_uniforms, support_mask, samples, sample_count, sample_index)


def encode_frequencies(
    row_count: int,
    width: int,
    table_offset: int,
    float_uniforms: Floats,
    samples: Floats,
    sample_stride: int,
    first_channel: int,
    sample_indices: Ints,
    output: Floats,
) -> None:
    """Encode the vector whose x is `first_channel`, with one thread for each of `output`'s row_count * width values."""
    output_index = int32(jit.grid(1))
    if output_index < row_count * width:
        row = output_index // width
        column = output_index - row * width
        offset = first_channel * sample_stride + sample_indices[row]
        x = samples[offset]
        y = samples[offset + sample_stride]
        z = samples[offset + 2 * sample_stride]
        output[output_index] = evaluate_frequency_encoding(float_uniforms, table_offset + column, width, x, y, z)


def encode_hash_grid(
    sample_count: int, int_uniforms: Longs, float_uniforms: Floats, hash_table: Floats, samples: Floats, output: Floats
) -> None:
    """Encode every position, with one thread per level and sample.

    Adjacent threads have the same level, so they read the same entries. `output` has
    sample_count * POSITION_ENCODING_WIDTH values, and the threads of the last level zero each row's padding.
    """
    thread_index = int32(jit.grid(1))
    level = thread_index // sample_count
    level_count = int_uniforms[network_layout.HASH_LEVEL_COUNT]
    if level < level_count:
        sample_index = thread_index - level * sample_count
        width = int_uniforms[network_layout.POSITION_ENCODING_WIDTH]
        row_offset = sample_index * width
        x = samples[network_layout.POSITION_X * sample_count + sample_index]
        y = samples[network_layout.POSITION_Y * sample_count + sample_index]
        z = samples[network_layout.POSITION_Z * sample_count + sample_index]
        interpolate_hash_grid_level(int_uniforms, float_uniforms, hash_table, level, x, y, z, output, row_offset)
        if level == level_count - 1:
            for column in range(level_count * int_uniforms[network_layout.FEATURES_PER_LEVEL], width):
                output[row_offset + column] = 0.0


def encode_spherical_harmonics(
    row_count: int,
    int_uniforms: Longs,
    float_uniforms: Floats,
    samples: Floats,
    sample_stride: int,
    sample_indices: Ints,
    output: Floats,
) -> None:
    """Encode view directions, with one thread per row. `output` has row_count * DIRECTION_ENCODING_WIDTH values."""
    row = int32(jit.grid(1))
    if row < row_count:
        offset = network_layout.VIEW_DIRECTION_X * sample_stride + sample_indices[row]
        x = samples[offset]
        y = samples[offset + sample_stride]
        z = samples[offset + 2 * sample_stride]
        row_offset = row * int_uniforms[network_layout.DIRECTION_ENCODING_WIDTH]
        write_sh_encoding(int_uniforms, float_uniforms, x, y, z, output, row_offset)


def apply_bias_and_activation(row_count: int, width: int, bias: Floats, min_output: float, outputs: Floats) -> None:
    """Add `bias` (width values) to `outputs` and clamp from below, with one thread for each of row_count * width."""
    output_index = int64(jit.grid(1))
    if output_index < int64(row_count) * width:
        column = output_index - output_index // width * width
        outputs[output_index] = maximum(float32(outputs[output_index]) + bias[column], min_output)


def scatter_layer_outputs(
    row_count: int,
    width: int,
    channel_count: int,
    bias: Floats,
    outputs: Floats,
    samples: Floats,
    sample_stride: int,
    first_channel: int,
    sample_indices: Ints,
) -> None:
    """Add the bias to an output layer's values and write them to `samples`, with one thread per row.

    `outputs` has row_count * width values, of which the first `channel_count` of each row are used.
    """
    row = int32(jit.grid(1))
    if row < row_count:
        for channel in range(channel_count):
            value = float32(outputs[row * width + channel]) + bias[channel]
            samples[(first_channel + channel) * sample_stride + sample_indices[row]] = value


def activate_samples(sample_count: int, int_uniforms: Longs, float_uniforms: Floats, samples: Floats) -> None:
    """Run `activate_outputs` with one thread per sample."""
    sample_index = int32(jit.grid(1))
    if sample_index < sample_count:
        activate_outputs(int_uniforms, float_uniforms, samples, sample_count, sample_index)
