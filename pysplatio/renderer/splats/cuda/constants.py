"""The constants that the rasterizer's Python and CUDA code share. The .cu files use them by the same names."""

# A tile is divided into square cells of this many samples a side, and one warp blends one cell.
WARP_CELL_SIZE = 8
WARP_CELLS_PER_ROW = 4

# The sort key of an intersection is its tile index. The bits from this one up are free in all but the largest frames,
# and hold one flag for each cell of the tile that the Gaussian does not overlap, in row-major order.
CULLED_CELLS_SHIFT = 16
ALL_CELLS_MASK = (1 << WARP_CELLS_PER_ROW**2) - 1

# Each pass of the radix sort orders the keys by one digit of this many bits.
RADIX_BITS = 8
RADIX_SIZE = 1 << RADIX_BITS
SORT_ITEMS_PER_BLOCK = 2048
# The sort always discards this key.
DISCARDED_KEY = 2**32 - 1

# The channels of the sample buffer (SoA). Color and depth are sums, weighted by alpha times transmittance.
SAMPLE_RED = 0
SAMPLE_GREEN = 1
SAMPLE_BLUE = 2
SAMPLE_DEPTH = 3
SAMPLE_TRANSMITTANCE = 4
SAMPLE_CHANNEL_COUNT = 5
