"""The forward pass: front-to-back alpha blending of each tile.

Every sample starts with color C = 0 and transmittance T = 1. Each Gaussian, in depth order, then applies

    C += T * alpha * color
    T *= 1 - alpha

Depth is accumulated like a color channel.
"""

from pysplatio.kernels import kernel
from pysplatio.kernels.dtypes import Floats
from pysplatio.kernels.simd import atomic_fetch_add, count_trailing_zeros, load, store
from pysplatio.renderer.splats import layout
from pysplatio.renderer.splats.cpu.tile_buffer import (
    BLUE_OFFSET,
    CELL_STRIDE,
    DEPTH_OFFSET,
    GREEN_OFFSET,
    RED_OFFSET,
    TRANSMITTANCE_OFFSET,
    OutputImages,
    clear_tile_buffer,
    downsample_scanline,
    write_scanline,
)
from pysplatio.renderer.splats.cpu.traversal import (
    Tile,
    TileLists,
    TileWorkspace,
    compute_cell_alpha,
    get_tile,
    load_tile_local_gaussian,
    sort_tile_keys,
    traverse_tile,
)


def blend_gaussian(
    projected_gaussians: Floats, offset: int, cell_mask: int, tile: Tile, workspace: TileWorkspace, _context: int
) -> None:
    """Blend the projected Gaussian at `offset` into the cells of `cell_mask`. This is a `traverse_tile` visitor."""
    tile_buffer = workspace.tile_buffer
    gaussian = load_tile_local_gaussian(projected_gaussians, offset, tile)
    depth = projected_gaussians[offset + layout.DEPTH]
    red = projected_gaussians[offset + layout.RED]
    green = projected_gaussians[offset + layout.GREEN]
    blue = projected_gaussians[offset + layout.BLUE]
    while cell_mask:
        cell_index = count_trailing_zeros(cell_mask)
        cell_mask ^= 1 << cell_index
        cell = cell_index * CELL_STRIDE
        transmittance = load(tile_buffer, cell + TRANSMITTANCE_OFFSET)
        alpha, _, _ = compute_cell_alpha(gaussian, workspace.sample_grid, cell_index)
        weight = transmittance * alpha
        # The transmittance update T *= 1 - alpha, written as T - T * alpha to reuse the weight.
        store(tile_buffer, cell + TRANSMITTANCE_OFFSET, transmittance - weight)
        store(tile_buffer, cell + RED_OFFSET, load(tile_buffer, cell + RED_OFFSET) + weight * red)
        store(tile_buffer, cell + GREEN_OFFSET, load(tile_buffer, cell + GREEN_OFFSET) + weight * green)
        store(tile_buffer, cell + BLUE_OFFSET, load(tile_buffer, cell + BLUE_OFFSET) + weight * blue)
        store(tile_buffer, cell + DEPTH_OFFSET, load(tile_buffer, cell + DEPTH_OFFSET) + weight * depth)


@kernel
def rasterize_tiles(
    lists: TileLists,
    workspace: TileWorkspace,
    width: int,
    height: int,
    supersample: int,
    background: Floats,
    images: OutputImages,
) -> None:
    """Sort, blend and resolve tiles until the queue is empty.

    `images` must hold `width` x `height` pixels, and `background` three floats. The tiles' lists are left sorted.
    """
    tile_buffer = workspace.tile_buffer
    for _ in range(lists.tile_count):
        queue_index = atomic_fetch_add(lists.queue_cursor)
        if queue_index >= lists.tile_count:
            return
        tile_index = lists.queue[queue_index]
        sort_tile_keys(lists, tile_index, workspace)
        tile = get_tile(lists, tile_index, width, height, supersample)
        clear_tile_buffer(tile_buffer)
        traverse_tile(blend_gaussian, 0, lists, tile, workspace)
        for row in range(tile.height):
            # A constant factor lets the compiler unroll the loops over samples.
            if supersample == 2:
                downsample_scanline(tile_buffer, row, 2)
            else:
                downsample_scanline(tile_buffer, row, supersample)
            write_scanline(tile_buffer, (tile.y + row) * width + tile.x, tile.width, background, images)
