"""Offsets into the flat arrays that the field kernels of both devices share."""

# `samples` is a float32 structure of arrays: channel c of sample i is at `c * sample_stride + i`.
# The position starts in marching space, and `normalize_sample_position` replaces it by the encoding's input.
POSITION_X = 0
POSITION_Y = 1
POSITION_Z = 2
VIEW_DIRECTION_X = 3
VIEW_DIRECTION_Y = 4
VIEW_DIRECTION_Z = 5
IS_INSIDE = 6  # 1 if the sample is within the support grid and the hash grid's box, else 0.
# The layers write density and color before their output activations.
DENSITY = 7
RED = 8
GREEN = 9
BLUE = 10
INTERVAL_LENGTH = 11  # The length of ray that the sample represents, or 0 if there is no sample.
RAY_DISTANCE = 12
WEIGHT = 13  # The compositing weight, or 0 if the sample needs no color.
SAMPLE_CHANNEL_COUNT = 14

# `int_uniforms` is int64. Encoding widths are padded to a multiple of LANE_COUNT.
POSITION_ENCODING_WIDTH = 0
DIRECTION_ENCODING_WIDTH = 1
HASH_LEVEL_COUNT = 2  # 0 if the position has a frequency encoding.
FEATURES_PER_LEVEL = 3
SH_DEGREE = 4  # -1 if the direction has a frequency encoding, or none.
IS_CONTRACTED = 5
DENSITY_ACTIVATION = 6
COLOR_ACTIVATION = 7
SUPPORT_LEVEL_COUNT = 8  # 0 if there is no support grid.
SUPPORT_SIZE_X = 9
SUPPORT_SIZE_Y = 10
SUPPORT_SIZE_Z = 11
POSITION_FREQUENCY_TABLE_OFFSET = 12  # Into `float_uniforms`.
DIRECTION_FREQUENCY_TABLE_OFFSET = 13  # Into `float_uniforms`.
HASH_LEVEL_DESCRIPTORS = 14  # The start of one descriptor per level.

# Offsets within a hash level's descriptor.
LEVEL_SIDE = 0  # Vertices per axis, or 0 if the level is hashed.
LEVEL_ENTRY_COUNT = 1
LEVEL_FIRST_ENTRY = 2
LEVEL_DESCRIPTOR_SIZE = 3

# The values of DENSITY_ACTIVATION and COLOR_ACTIVATION.
ACTIVATION_NONE = 0
ACTIVATION_RELU = 1
ACTIVATION_SOFTPLUS = 2
ACTIVATION_EXP = 3
ACTIVATION_SIGMOID = 4

# `float_uniforms` is float32.
DENSITY_SCALE = 0
HASH_GRID_SHIFT = 1
DIRECTION_SCALE = 2
DIRECTION_SHIFT = 3
HASH_GRID_AABB = 4
SUPPORT_AABB = 10
HASH_LEVEL_SCALES = 16  # The start of one scale per level. The frequency tables follow.

# Offsets within an AABB. Each part has three values.
AABB_MIN_CORNER = 0
AABB_INVERSE_EXTENT = 3
AABB_SIZE = 6

# The rows of a frequency table, which has one column per value of the padded encoding. With
# angle = dot(frequency, vector), the value is sin(angle + phase) if IS_SINUSOID is 1, and the angle itself otherwise.
FREQUENCY_X = 0
FREQUENCY_Y = 1
FREQUENCY_Z = 2
PHASE = 3
IS_SINUSOID = 4
FREQUENCY_TABLE_ROW_COUNT = 5
