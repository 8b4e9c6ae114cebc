"""The rasterizer's kernels with one thread for each element. They wrap the device functions that the CPU runs too."""

from typing import Any

import numpy as np
from cupyx import jit

from pysplatio.kernels.dtypes import Floats, Ints, float32, int32, int64
from pysplatio.renderer.splats.cuda.constants import (
    ALL_CELLS_MASK,
    CULLED_CELLS_SHIFT,
    DISCARDED_KEY,
    SAMPLE_BLUE,
    SAMPLE_DEPTH,
    SAMPLE_GREEN,
    SAMPLE_RED,
    SAMPLE_TRANSMITTANCE,
    WARP_CELL_SIZE,
    WARP_CELLS_PER_ROW,
)
from pysplatio.renderer.splats.gradient_layout import ACCUMULATOR_FLOAT_COUNT
from pysplatio.renderer.splats.layout import PROJECTED_STRIDE, TILE_SIZE
from pysplatio.renderer.splats.projection import find_cell_row_bound, project_gaussians
from pysplatio.renderer.splats.projection_backward import project_gaussians_backward
from pysplatio.renderer.splats.resolve import resolve_pixel


def project_forward_kernel(
    gaussian_count: int,
    geometry: Floats,
    sh: Floats,
    sh_degree: int,
    view_uniforms: Floats,
    projected_gaussians: Floats,
    depths: Floats,
    tile_corners: Ints,
    tile_extents: Ints,
) -> None:
    """Project one Gaussian in each thread.

    `geometry` and `sh` are those of `PackedSplats`. For each Gaussian, the output `projected_gaussians` holds
    PROJECTED_STRIDE floats, and `depths`, `tile_corners` and `tile_extents` hold one value each.
    """
    index = int64(jit.grid(1))
    if index < gaussian_count:
        project_gaussians(
            index, geometry, sh, sh_degree, view_uniforms, projected_gaussians, depths, tile_corners, tile_extents
        )


def project_backward_kernel(
    gaussian_count: int,
    accumulators: Floats,
    projected_gaussians: Floats,
    geometry: Floats,
    sh: Floats,
    sh_degree: int,
    view_uniforms: Floats,
    gradients: Floats,
) -> None:
    """Backpropagate through the projection of one Gaussian in each thread.

    For each Gaussian, `accumulators` holds ACCUMULATOR_FLOAT_COUNT floats, and the output `gradients` holds
    SH_BASIS + (sh_degree + 1) ** 2. The other buffers are those of `project_forward_kernel`.
    """
    index = int64(jit.grid(1))
    if index < gaussian_count:
        row_offset = index * ACCUMULATOR_FLOAT_COUNT
        project_gaussians_backward(
            index, accumulators, row_offset, projected_gaussians, geometry, sh, sh_degree, view_uniforms, gradients
        )


def write_cell_masks(
    intersection_count: int,
    keys: Any,
    gaussian_indices: Any,
    projected_gaussians: Floats,
    tile_count_x: int,
    tile_mask: int,
) -> None:
    """Flag, in the key of each intersection, the cells of the tile that the Gaussian does not overlap.

    `keys` and `gaussian_indices` hold `intersection_count` uint32 values. On entry a key is a tile index, and flags
    that would fall inside `tile_mask` are omitted. An intersection that overlaps no cell gets DISCARDED_KEY. This runs
    before the sort by tile, while neighboring threads still read the same Gaussian.
    """
    index = int32(jit.grid(1))
    if index >= intersection_count:
        return
    tile_index = int32(keys[index])
    offset = int64(gaussian_indices[index]) * PROJECTED_STRIDE
    tile_y = tile_index // tile_count_x
    left = float32((tile_index - tile_y * tile_count_x) * TILE_SIZE)
    cell_size = float(WARP_CELL_SIZE)
    cell_count = float(WARP_CELLS_PER_ROW)
    overlapped_cells = 0
    for row in range(WARP_CELLS_PER_ROW):
        top = float32(tile_y * TILE_SIZE + row * WARP_CELL_SIZE)
        start = int32(find_cell_row_bound(projected_gaussians, offset, -1.0, left, top, cell_size, cell_count))
        stop = int32(find_cell_row_bound(projected_gaussians, offset, 1.0, left, top, cell_size, cell_count))
        row_cells = (-1 << start) & ~(-1 << stop)
        overlapped_cells |= row_cells << (row * WARP_CELLS_PER_ROW)
    culled_flags = np.uint32(overlapped_cells ^ ALL_CELLS_MASK) << np.uint32(CULLED_CELLS_SHIFT)
    flagged_key = (culled_flags & ~np.uint32(tile_mask)) | keys[index]
    keys[index] = flagged_key if overlapped_cells != 0 else np.uint32(DISCARDED_KEY)


def find_tile_ranges(intersection_count: Any, keys: Any, tile_mask: int, tile_ranges: Any) -> None:
    """Write the start and the end of each tile's intersections among the sorted `keys`.

    `intersection_count` is one uint64 on the device, and `keys` holds that many uint32 values. `tile_ranges` is uint32,
    (tile count, 2), and must be zeroed first, because the range of an empty tile is not written.
    """
    index = int32(jit.grid(1))
    last_index = int32(intersection_count[0]) - 1
    if index > last_index:
        return
    tile_index = int32(keys[index]) & tile_mask
    if index == 0 or (int32(keys[max(index - 1, 0)]) & tile_mask) != tile_index:
        tile_ranges[2 * tile_index] = np.uint32(index)
    if index == last_index or (int32(keys[min(index + 1, last_index)]) & tile_mask) != tile_index:
        tile_ranges[2 * tile_index + 1] = np.uint32(index + 1)


def resolve_pixels(
    pixel_count: int,
    width: int,
    supersample: int,
    sample_buffer: Floats,
    background: Floats,
    rgb: Floats,
    alpha: Floats,
    depth: Floats,
) -> None:
    """Average the samples of one pixel in each thread, and composite the result over the background.

    `sample_buffer` is (SAMPLE_CHANNEL_COUNT, height * supersample, width * supersample), and `background` is (3,).
    The outputs are `rgb`, (pixel_count, 3), and `alpha` and `depth`, (pixel_count,).
    """
    pixel = int32(jit.grid(1))
    if pixel >= pixel_count:
        return
    row = pixel // width
    channel_stride = int64(pixel_count) * supersample * supersample
    first_sample = (int64(row) * supersample * width + pixel - row * width) * supersample
    red = 0.0
    green = 0.0
    blue = 0.0
    weighted_depth = 0.0
    transmittance = 0.0
    for y in range(supersample):
        for x in range(supersample):
            sample = first_sample + y * width * supersample + x
            red += sample_buffer[sample + SAMPLE_RED * channel_stride]
            green += sample_buffer[sample + SAMPLE_GREEN * channel_stride]
            blue += sample_buffer[sample + SAMPLE_BLUE * channel_stride]
            weighted_depth += sample_buffer[sample + SAMPLE_DEPTH * channel_stride]
            transmittance += sample_buffer[sample + SAMPLE_TRANSMITTANCE * channel_stride]
    area = float32(supersample * supersample)
    resolved = resolve_pixel(
        red / area, green / area, blue / area, weighted_depth / area, transmittance / area, background
    )
    rgb_offset = 3 * int64(pixel)
    rgb[rgb_offset], rgb[rgb_offset + 1], rgb[rgb_offset + 2], alpha[pixel], depth[pixel] = resolved
