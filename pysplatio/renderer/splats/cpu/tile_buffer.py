"""The blending accumulators of one tile, which fit in the L1 cache, and their transfer to the output images.

A tile is 8 x 8 cells in row-major order, so a set of cells is a 64-bit mask. A cell is 4 x 4 samples in row-major
order, so each of its channels is one SIMD vector.
"""

from typing import NamedTuple

from pysplatio.kernels.dtypes import Floats, float32
from pysplatio.kernels.simd import LANE_COUNT, load, load_quads, store, store_interleaved3
from pysplatio.renderer.splats.layout import TILE_SIZE
from pysplatio.renderer.splats.resolve import resolve_pixel

# The width and height of a cell in samples, and of a tile in cells.
CELL_SIZE_BITS = 2
CELL_SIZE = 1 << CELL_SIZE_BITS
CELLS_PER_ROW_BITS = 3
CELLS_PER_ROW = 1 << CELLS_PER_ROW_BITS

# The offsets of the channels within a cell.
RED_OFFSET = 0
GREEN_OFFSET = LANE_COUNT
BLUE_OFFSET = 2 * LANE_COUNT
DEPTH_OFFSET = 3 * LANE_COUNT
TRANSMITTANCE_OFFSET = 4 * LANE_COUNT
TILE_CHANNEL_COUNT = 5
CELL_STRIDE = TILE_CHANNEL_COUNT * LANE_COUNT

# The cells are followed by a staging area for one row of pixels. It has TILE_SIZE downsampled accumulators for each
# channel above, and then the resolved values: interleaved RGB, alpha and depth.
SCANLINE_OFFSET = CELLS_PER_ROW * CELLS_PER_ROW * CELL_STRIDE
SCANLINE_RGB_OFFSET = SCANLINE_OFFSET + TILE_CHANNEL_COUNT * TILE_SIZE
SCANLINE_ALPHA_OFFSET = SCANLINE_RGB_OFFSET + 3 * TILE_SIZE
SCANLINE_DEPTH_OFFSET = SCANLINE_ALPHA_OFFSET + TILE_SIZE
TILE_BUFFER_LENGTH = SCANLINE_DEPTH_OFFSET + TILE_SIZE


class OutputImages(NamedTuple):
    """A frame's C-contiguous images, of shapes (H, W, 3), (H, W) and (H, W)."""

    rgb: Floats
    alpha: Floats
    depth: Floats


def clear_tile_buffer(tile_buffer: Floats) -> None:
    """Set the color and depth accumulators of every sample to 0, and its transmittance to 1."""
    for cell_offset in range(0, SCANLINE_OFFSET, CELL_STRIDE):
        for channel_offset in range(RED_OFFSET, TRANSMITTANCE_OFFSET, LANE_COUNT):
            store(tile_buffer, cell_offset + channel_offset, 0.0)
        store(tile_buffer, cell_offset + TRANSMITTANCE_OFFSET, 1.0)


def compute_valid_cell_mask(width: int, height: int) -> int:
    """Return the mask of the cells that overlap the top-left `width` x `height` samples of a tile."""
    cell_count_x = (width + CELL_SIZE - 1) // CELL_SIZE
    row_mask = (1 << cell_count_x) - 1
    cell_mask = 0
    for cell_y in range((height + CELL_SIZE - 1) // CELL_SIZE):
        cell_mask |= row_mask << cell_y * CELLS_PER_ROW
    return cell_mask


def get_sample_row_offset(y: int) -> int:
    """Return the offset of the first channel of the sample (0, y)."""
    return (y >> CELL_SIZE_BITS) * CELLS_PER_ROW * CELL_STRIDE + (y & (CELL_SIZE - 1)) * CELL_SIZE


def downsample_scanline(tile_buffer: Floats, pixel_y: int, supersample: int) -> None:
    """Average the samples of each pixel in the tile's row `pixel_y` into the staging area."""
    sample_weight = float32(1) / float32(supersample * supersample)
    for channel in range(TILE_CHANNEL_COUNT):
        scanline_offset = SCANLINE_OFFSET + channel * TILE_SIZE
        # Sum vertically, with SIMD.
        for x in range(0, TILE_SIZE, LANE_COUNT):
            column_offset = x // CELL_SIZE * CELL_STRIDE + channel * LANE_COUNT
            total = load_quads(tile_buffer, column_offset + get_sample_row_offset(pixel_y * supersample), CELL_STRIDE)
            for y in range(pixel_y * supersample + 1, (pixel_y + 1) * supersample):
                total += load_quads(tile_buffer, column_offset + get_sample_row_offset(y), CELL_STRIDE)
            store(tile_buffer, scanline_offset + x, total * sample_weight)
        # Sum horizontally, in place.
        if supersample > 1:
            for pixel_x in range(TILE_SIZE // supersample):
                mean = tile_buffer[scanline_offset + pixel_x * supersample]
                for sample_index in range(1, supersample):
                    mean += tile_buffer[scanline_offset + pixel_x * supersample + sample_index]
                tile_buffer[scanline_offset + pixel_x] = mean


def copy_floats(source: Floats, source_offset: int, target: Floats, target_offset: int, count: int) -> None:
    """Copy exactly `count` floats."""
    vectorized_count = count // LANE_COUNT * LANE_COUNT
    for index in range(0, vectorized_count, LANE_COUNT):
        store(target, target_offset + index, load(source, source_offset + index))
    for index in range(vectorized_count, count):
        target[target_offset + index] = source[source_offset + index]


def write_scanline(
    tile_buffer: Floats, first_pixel: int, pixel_count: int, background: Floats, images: OutputImages
) -> None:
    """Resolve the row that `downsample_scanline` staged, and write it to `images` from the flat index `first_pixel`."""
    for x in range(0, pixel_count, LANE_COUNT):
        red, green, blue, alpha, depth = resolve_pixel(
            red=load(tile_buffer, SCANLINE_OFFSET + x),
            green=load(tile_buffer, SCANLINE_OFFSET + TILE_SIZE + x),
            blue=load(tile_buffer, SCANLINE_OFFSET + 2 * TILE_SIZE + x),
            weighted_depth=load(tile_buffer, SCANLINE_OFFSET + 3 * TILE_SIZE + x),
            transmittance=load(tile_buffer, SCANLINE_OFFSET + 4 * TILE_SIZE + x),
            background=background,
        )
        store_interleaved3(tile_buffer, SCANLINE_RGB_OFFSET + 3 * x, red, green, blue)
        store(tile_buffer, SCANLINE_ALPHA_OFFSET + x, alpha)
        store(tile_buffer, SCANLINE_DEPTH_OFFSET + x, depth)
    copy_floats(tile_buffer, SCANLINE_RGB_OFFSET, images.rgb, 3 * first_pixel, 3 * pixel_count)
    copy_floats(tile_buffer, SCANLINE_ALPHA_OFFSET, images.alpha, first_pixel, pixel_count)
    copy_floats(tile_buffer, SCANLINE_DEPTH_OFFSET, images.depth, first_pixel, pixel_count)
