"""The per-sample math before and after the MLP: position warping, input encodings and output activations.

Both devices compile this source. A function of `Lanes` processes LANE_COUNT consecutive values on the CPU and one on
the GPU. `layout` describes `int_uniforms`, `float_uniforms` and `samples`, and `CompiledNetwork` describes `hash_table`
and `support_mask`. Multiplying a `Lanes` value by 0.0 is how a constant is broadcast to all lanes.
"""

import math

from pysplatio.fields import layout as network_layout
from pysplatio.geometry.spherical_harmonics import write_sh_basis
from pysplatio.kernels.dtypes import Bytes, Floats, Longs, float32, int64
from pysplatio.kernels.simd import Lanes, exp2, floor, gather_byte, load, log2, maximum, minimum, store, where

PI = math.pi
LOG2_E = math.log2(math.e)
# 2 pi in two parts. Integer multiples of the first are exact in float32 (Cody and Waite 1980).
TWO_PI_HIGH = 6.28125
TWO_PI_LOW = math.tau - TWO_PI_HIGH

# The multipliers of Instant-NGP's spatial hash. That of x is 1.
HASH_PRIME_Y = 2654435761
HASH_PRIME_Z = 805459861

# Activations are clamped so that they stay finite, and within the domain of `exp2`.
MIN_BASE2_EXPONENT = -100.0
MAX_BASE2_EXPONENT = 60.0
MAX_RELU_OUTPUT = 1e18


def compute_infinity_norm(x: Lanes, y: Lanes, z: Lanes) -> Lanes:
    """Return the largest absolute component of a vector."""
    return maximum(maximum(maximum(x, -x), maximum(y, -y)), maximum(z, -z))


def compute_contraction_factor(x: Lanes, y: Lanes, z: Lanes) -> Lanes:
    """Return the factor that maps a point into [-2, 2]³: the contraction of Barron et al. 2022, in the max norm."""
    inverse_norm = 1.0 / maximum(compute_infinity_norm(x, y, z), 1.0)
    return (2.0 - inverse_norm) * inverse_norm


def normalize_to_aabb(
    float_uniforms: Floats, aabb_offset: int, x: Lanes, y: Lanes, z: Lanes
) -> tuple[Lanes, Lanes, Lanes]:
    """Return a point's coordinates in the frame where the AABB at `aabb_offset` is the unit cube."""
    corner_offset = aabb_offset + network_layout.AABB_MIN_CORNER
    scale_offset = aabb_offset + network_layout.AABB_INVERSE_EXTENT
    return (
        (x - float_uniforms[corner_offset]) * float_uniforms[scale_offset],
        (y - float_uniforms[corner_offset + 1]) * float_uniforms[scale_offset + 1],
        (z - float_uniforms[corner_offset + 2]) * float_uniforms[scale_offset + 2],
    )


def compute_cell_index(coordinate: Lanes, cell_count: float) -> Lanes:
    """Return the index of the cell that contains a grid coordinate, as a float clamped to [0, cell_count - 1]."""
    return minimum(maximum(floor(coordinate), 0.0), cell_count - 1.0)


def sample_support_grid(
    int_uniforms: Longs, float_uniforms: Floats, support_mask: Bytes, x: Lanes, y: Lanes, z: Lanes
) -> Lanes:
    """Return 1 if a point in marching space is in a set cell of the first level that contains it, else 0."""
    unit_x, unit_y, unit_z = normalize_to_aabb(float_uniforms, network_layout.SUPPORT_AABB, x, y, z)
    # The radius is 1 on the boundary of level 0. Multiplying by level_scale = 2^-level makes it relative to `level`.
    radius = 2.0 * compute_infinity_norm(unit_x - 0.5, unit_y - 0.5, unit_z - 0.5)
    level = 0.0 * radius
    level_scale = level + 1.0
    last_level = int_uniforms[network_layout.SUPPORT_LEVEL_COUNT] - 1
    for _ in range(last_level):
        is_outside_level = radius * level_scale > 1.0
        level = where(is_outside_level, level + 1.0, level)
        level_scale = where(is_outside_level, 0.5 * level_scale, level_scale)

    size_x = float32(int_uniforms[network_layout.SUPPORT_SIZE_X])
    size_y = float32(int_uniforms[network_layout.SUPPORT_SIZE_Y])
    size_z = float32(int_uniforms[network_layout.SUPPORT_SIZE_Z])
    # The flat index is split into a (level, x) row and a (y, z) column, each of which is exact in float32.
    row = minimum(maximum(level, 0.0), float32(last_level)) * size_x
    row += compute_cell_index(((unit_x - 0.5) * level_scale + 0.5) * size_x, size_x)
    column = compute_cell_index(((unit_y - 0.5) * level_scale + 0.5) * size_y, size_y) * size_z
    column += compute_cell_index(((unit_z - 0.5) * level_scale + 0.5) * size_z, size_z)
    row_stride = int_uniforms[network_layout.SUPPORT_SIZE_Y] * int_uniforms[network_layout.SUPPORT_SIZE_Z]
    is_supported = gather_byte(support_mask, row, row_stride, column)
    return where(radius * level_scale <= 1.0, is_supported, 0.0)


def normalize_sample_position(
    int_uniforms: Longs,
    float_uniforms: Floats,
    support_mask: Bytes,
    samples: Floats,
    sample_stride: int,
    sample_index: int,
) -> None:
    """Replace a sample's position in marching space by the input of the position encoding, and set IS_INSIDE."""
    x = load(samples, network_layout.POSITION_X * sample_stride + sample_index)
    y = load(samples, network_layout.POSITION_Y * sample_stride + sample_index)
    z = load(samples, network_layout.POSITION_Z * sample_stride + sample_index)
    is_inside = 0.0 * x + 1.0
    if int_uniforms[network_layout.SUPPORT_LEVEL_COUNT] > 0:
        is_inside = sample_support_grid(int_uniforms, float_uniforms, support_mask, x, y, z)
    if int_uniforms[network_layout.IS_CONTRACTED] > 0:
        contraction = compute_contraction_factor(x, y, z)
        x *= contraction
        y *= contraction
        z *= contraction
    if int_uniforms[network_layout.HASH_LEVEL_COUNT] > 0:
        unit_x, unit_y, unit_z = normalize_to_aabb(float_uniforms, network_layout.HASH_GRID_AABB, x, y, z)
        # NaN also fails these comparisons, so the hash table is never read out of bounds.
        is_in_box = (unit_x > 0.0) & (unit_x < 1.0) & (unit_y > 0.0) & (unit_y < 1.0) & (unit_z > 0.0) & (unit_z < 1.0)
        is_inside = where(is_in_box, is_inside, 0.0)
        x = where(is_in_box, unit_x, 0.0)
        y = where(is_in_box, unit_y, 0.0)
        z = where(is_in_box, unit_z, 0.0)
    store(samples, network_layout.POSITION_X * sample_stride + sample_index, x)
    store(samples, network_layout.POSITION_Y * sample_stride + sample_index, y)
    store(samples, network_layout.POSITION_Z * sample_stride + sample_index, z)
    store(samples, network_layout.IS_INSIDE * sample_stride + sample_index, is_inside)


def compute_sine(angle: Lanes, phase: Lanes) -> Lanes:
    """Return sin(angle + phase). The phase is added after range reduction, so a large angle does not round it away."""
    period_count = floor((angle + phase) * (0.5 / PI) + 0.5)
    x = angle - period_count * TWO_PI_HIGH - period_count * TWO_PI_LOW + phase
    # Reflect [-pi, pi] into [-pi / 2, pi / 2], and sum the Taylor series up to x^11.
    x = maximum(minimum(x, PI - x), -PI - x)
    x_squared = x * x
    series = 1.0 / 120.0 + x_squared * (-1.0 / 5040.0 + x_squared * (1.0 / 362880.0 - x_squared * (1.0 / 39916800.0)))
    return x + x * x_squared * (x_squared * series - 1.0 / 6.0)


def evaluate_frequency_encoding(
    float_uniforms: Floats, column_offset: int, width: int, x: float, y: float, z: float
) -> Lanes:
    """Return the frequency encoding of one vector, with one column per lane.

    `column_offset` is the offset of the frequency table plus the first column, and `width` is the table's column count.
    """
    angle = x * load(float_uniforms, column_offset + network_layout.FREQUENCY_X * width)
    angle += y * load(float_uniforms, column_offset + network_layout.FREQUENCY_Y * width)
    angle += z * load(float_uniforms, column_offset + network_layout.FREQUENCY_Z * width)
    sine = compute_sine(angle, load(float_uniforms, column_offset + network_layout.PHASE * width))
    is_sinusoid = load(float_uniforms, column_offset + network_layout.IS_SINUSOID * width) > 0.0
    return where(is_sinusoid, sine, angle)


def write_sh_encoding(
    int_uniforms: Longs, float_uniforms: Floats, x: float, y: float, z: float, output: Floats, output_offset: int
) -> None:
    """Write the SH encoding of one direction at `output_offset`, zero-padded to DIRECTION_ENCODING_WIDTH values."""
    scale = float_uniforms[network_layout.DIRECTION_SCALE]
    shift = float_uniforms[network_layout.DIRECTION_SHIFT]
    for column in range(int_uniforms[network_layout.DIRECTION_ENCODING_WIDTH]):
        output[output_offset + column] = float32(0.0)
    degree = int_uniforms[network_layout.SH_DEGREE]
    write_sh_basis(degree, x * scale + shift, y * scale + shift, z * scale + shift, output, output_offset)


def compute_hash_entry_offsets(int_uniforms: Longs, level: int, x: int, y: int, z: int) -> tuple[int, int]:
    """Return the offsets in `hash_table` of the features of a level's vertices (x, y, z) and (x + 1, y, z)."""
    descriptor = network_layout.HASH_LEVEL_DESCRIPTORS + network_layout.LEVEL_DESCRIPTOR_SIZE * level
    side = int_uniforms[descriptor + network_layout.LEVEL_SIDE]
    entry_count = int_uniforms[descriptor + network_layout.LEVEL_ENTRY_COUNT]
    hash_yz = (y * HASH_PRIME_Y) ^ (z * HASH_PRIME_Z)
    entry = (x ^ hash_yz) & (entry_count - 1)
    next_entry = ((x + 1) ^ hash_yz) & (entry_count - 1)
    if side > 0:
        # A dense index is below 2 * entry_count, so one subtraction computes the modulo.
        dense_index = x + (y + z * side) * side
        entry = dense_index if dense_index < entry_count else dense_index - entry_count
        next_entry = entry + 1 if entry + 1 < entry_count else entry + 1 - entry_count
    first_entry = int_uniforms[descriptor + network_layout.LEVEL_FIRST_ENTRY]
    feature_count = int_uniforms[network_layout.FEATURES_PER_LEVEL]
    return (first_entry + entry) * feature_count, (first_entry + next_entry) * feature_count


def interpolate_linearly(start: float, end: float, fraction: float) -> float:
    """Return `start` for a fraction of 0 and `end` for a fraction of 1."""
    return start + fraction * (end - start)


def interpolate_hash_grid_level(
    int_uniforms: Longs,
    float_uniforms: Floats,
    hash_table: Floats,
    level: int,
    unit_x: float,
    unit_y: float,
    unit_z: float,
    output: Floats,
    output_offset: int,
) -> None:
    """Interpolate one level trilinearly at a point in [0, 1)³.

    `output_offset` is the start of the sample's encoding, of which only this level's features are written.
    """
    scale = float_uniforms[network_layout.HASH_LEVEL_SCALES + level]
    shift = float_uniforms[network_layout.HASH_GRID_SHIFT]
    x = unit_x * scale + shift
    y = unit_y * scale + shift
    z = unit_z * scale + shift
    cell_x = int64(x)
    cell_y = int64(y)
    cell_z = int64(z)
    # The digits are the corner's offsets from the cell along x, y and z.
    corner_000, corner_100 = compute_hash_entry_offsets(int_uniforms, level, cell_x, cell_y, cell_z)
    corner_010, corner_110 = compute_hash_entry_offsets(int_uniforms, level, cell_x, cell_y + 1, cell_z)
    corner_001, corner_101 = compute_hash_entry_offsets(int_uniforms, level, cell_x, cell_y, cell_z + 1)
    corner_011, corner_111 = compute_hash_entry_offsets(int_uniforms, level, cell_x, cell_y + 1, cell_z + 1)
    fraction_x = x - float32(cell_x)
    fraction_y = y - float32(cell_y)
    fraction_z = z - float32(cell_z)
    feature_count = int_uniforms[network_layout.FEATURES_PER_LEVEL]
    for i in range(feature_count):
        edge_00 = interpolate_linearly(hash_table[corner_000 + i], hash_table[corner_100 + i], fraction_x)
        edge_10 = interpolate_linearly(hash_table[corner_010 + i], hash_table[corner_110 + i], fraction_x)
        face_0 = interpolate_linearly(edge_00, edge_10, fraction_y)
        edge_01 = interpolate_linearly(hash_table[corner_001 + i], hash_table[corner_101 + i], fraction_x)
        edge_11 = interpolate_linearly(hash_table[corner_011 + i], hash_table[corner_111 + i], fraction_x)
        face_1 = interpolate_linearly(edge_01, edge_11, fraction_y)
        output[output_offset + level * feature_count + i] = interpolate_linearly(face_0, face_1, fraction_z)


def compute_clamped_exp(value: Lanes) -> Lanes:
    """Return exp(value), clamped to [2^MIN_BASE2_EXPONENT, 2^MAX_BASE2_EXPONENT]."""
    return exp2(minimum(maximum(value * LOG2_E, MIN_BASE2_EXPONENT), MAX_BASE2_EXPONENT))


def apply_activation(activation_id: int, value: Lanes) -> Lanes:
    """Apply an output layer's activation. ACTIVATION_NONE is evaluated as a ReLU, as the file format specifies."""
    if activation_id == network_layout.ACTIVATION_SOFTPLUS:
        return maximum(value, 0.0) + log2(1.0 + compute_clamped_exp(minimum(value, -value))) * (1.0 / LOG2_E)
    if activation_id == network_layout.ACTIVATION_EXP:
        return compute_clamped_exp(value)
    if activation_id == network_layout.ACTIVATION_SIGMOID:
        return 1.0 / (1.0 + compute_clamped_exp(-value))
    return minimum(maximum(value, 0.0), MAX_RELU_OUTPUT)


def activate_density(
    int_uniforms: Longs, float_uniforms: Floats, samples: Floats, sample_stride: int, sample_index: int
) -> Lanes:
    """Return a sample's density from its raw DENSITY channel, or 0 if IS_INSIDE is not set."""
    raw_density = load(samples, network_layout.DENSITY * sample_stride + sample_index)
    density = apply_activation(int_uniforms[network_layout.DENSITY_ACTIVATION], raw_density)
    is_inside = load(samples, network_layout.IS_INSIDE * sample_stride + sample_index) > 0.0
    return where(is_inside, density * float_uniforms[network_layout.DENSITY_SCALE], 0.0)


def activate_color(int_uniforms: Longs, samples: Floats, sample_stride: int, sample_index: int, channel: int) -> Lanes:
    """Return a sample's red (`channel` 0), green or blue from its raw value."""
    raw_color = load(samples, (network_layout.RED + channel) * sample_stride + sample_index)
    return apply_activation(int_uniforms[network_layout.COLOR_ACTIVATION], raw_color)


def activate_outputs(
    int_uniforms: Longs, float_uniforms: Floats, samples: Floats, sample_stride: int, sample_index: int
) -> None:
    """Replace a sample's raw density and color by their activated values."""
    density = activate_density(int_uniforms, float_uniforms, samples, sample_stride, sample_index)
    store(samples, network_layout.DENSITY * sample_stride + sample_index, density)
    for channel in range(3):
        color = activate_color(int_uniforms, samples, sample_stride, sample_index, channel)
        store(samples, (network_layout.RED + channel) * sample_stride + sample_index, color)
