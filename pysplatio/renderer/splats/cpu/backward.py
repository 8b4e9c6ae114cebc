"""The backward pass of alpha blending, from the gradient of the RGB image to each projected Gaussian's accumulators.

Each tile is traversed front to back again. A sample keeps only its transmittance, and the dot product of its RGB
gradient with the color that is not yet blended, so nothing is stored per Gaussian and pixel. Each tile intersection has
a separate row of accumulators, so threads need no atomics and their order cannot change the result. `gradient_layout`
describes a row, and `projection_backward` consumes the sum of each Gaussian's rows.
"""

from typing import NamedTuple

from pysplatio.kernels import kernel
from pysplatio.kernels.dtypes import Floats, Ints, Longs
from pysplatio.kernels.simd import Lanes, atomic_fetch_add, count_trailing_zeros, load, reduce_sums, store, where
from pysplatio.renderer.splats import layout
from pysplatio.renderer.splats.constants import MAX_ALPHA
from pysplatio.renderer.splats.cpu.binning import TileRects, unpack_tile_coordinates
from pysplatio.renderer.splats.cpu.tile_buffer import (
    BLUE_OFFSET,
    CELL_SIZE,
    CELL_STRIDE,
    DEPTH_OFFSET,
    GREEN_OFFSET,
    RED_OFFSET,
    TRANSMITTANCE_OFFSET,
    clear_tile_buffer,
    get_sample_row_offset,
)
from pysplatio.renderer.splats.cpu.traversal import (
    Tile,
    TileLists,
    TileWorkspace,
    compute_cell_alpha,
    get_tile,
    load_tile_local_gaussian,
    traverse_tile,
)
from pysplatio.renderer.splats.gradient_layout import ACCUMULATOR_FLOAT_COUNT

# The meanings of the tile buffer's channels in this pass.
GRAD_RED = RED_OFFSET
GRAD_GREEN = GREEN_OFFSET
GRAD_BLUE = BLUE_OFFSET
GRAD_DOT_REMAINING_COLOR = DEPTH_OFFSET


class BackwardImages(NamedTuple):
    """The rendered `rgb` and the loss's gradient with respect to it. Each has 3 * `width` * `height` floats."""

    width: int
    height: int
    rgb: Floats
    grad_rgb: Floats


class IntersectionAccumulators(NamedTuple):
    """One row of ACCUMULATOR_FLOAT_COUNT floats for each tile intersection.

    Attributes:
        tile_rects: The tiles of each Gaussian.
        row_offsets: The output of `compute_accumulator_offsets`. Gaussian i has the rows from `row_offsets[i]` to
            `row_offsets[i + 1]`, one for each tile of its rectangle in row-major order.
        rows: The flat array of rows.
    """

    tile_rects: TileRects
    row_offsets: Longs
    rows: Floats


class BackwardContext(NamedTuple):
    """The context of the visitor `store_intersection_gradients`. The coordinates are in tiles."""

    tile_x: int
    tile_y: int
    accumulators: IntersectionAccumulators


@kernel
def compute_accumulator_offsets(
    tile_extents: Ints, gaussian_count: int, max_tiles_per_gaussian: int, row_offsets: Longs
) -> None:
    """Write the prefix sum of the Gaussians' row counts to the `gaussian_count + 1` elements of `row_offsets`.

    A Gaussian in the shared list has no rows, and so gets no gradient from this view.
    """
    row_offsets[0] = 0
    for gaussian_index in range(gaussian_count):
        extent_x, extent_y = unpack_tile_coordinates(tile_extents[gaussian_index])
        tile_count = extent_x * extent_y
        row_count = tile_count if tile_count <= max_tiles_per_gaussian else 0
        row_offsets[gaussian_index + 1] = row_offsets[gaussian_index] + row_count


def accumulate_gaussian_gradients(
    projected_gaussians: Floats, offset: int, cell_mask: int, tile: Tile, workspace: TileWorkspace
) -> Lanes:
    """Advance the tile buffer past the Gaussian at `offset`, and return its row of accumulators as one vector."""
    tile_buffer = workspace.tile_buffer
    gaussian = load_tile_local_gaussian(projected_gaussians, offset, tile)
    red = projected_gaussians[offset + layout.RED]
    green = projected_gaussians[offset + layout.GREEN]
    blue = projected_gaussians[offset + layout.BLUE]

    # A literal 0.0 would be typed as a scalar, not as a vector.
    zero = load(workspace.sample_grid, 0) * 0.0
    # The moments of the gradient with respect to log(alpha), over the Gaussian's coordinates (u, v).
    moment_0 = zero
    moment_u = zero
    moment_v = zero
    moment_uu = zero
    moment_uv = zero
    moment_vv = zero
    grad_red = zero
    grad_green = zero
    grad_blue = zero
    weight_sum = zero
    while cell_mask:
        cell_index = count_trailing_zeros(cell_mask)
        cell_mask ^= 1 << cell_index
        cell = cell_index * CELL_STRIDE
        alpha, u, v = compute_cell_alpha(gaussian, workspace.sample_grid, cell_index)
        transmittance = load(tile_buffer, cell + TRANSMITTANCE_OFFSET)
        pixel_grad_red = load(tile_buffer, cell + GRAD_RED)
        pixel_grad_green = load(tile_buffer, cell + GRAD_GREEN)
        pixel_grad_blue = load(tile_buffer, cell + GRAD_BLUE)
        weight = transmittance * alpha
        grad_dot_contribution = weight * (pixel_grad_red * red + pixel_grad_green * green + pixel_grad_blue * blue)
        grad_dot_behind = load(tile_buffer, cell + GRAD_DOT_REMAINING_COLOR) - grad_dot_contribution
        store(tile_buffer, cell + TRANSMITTANCE_OFFSET, transmittance - weight)
        store(tile_buffer, cell + GRAD_DOT_REMAINING_COLOR, grad_dot_behind)

        # A larger alpha adds more of this Gaussian's color and hides more of what is behind, unless alpha is clamped.
        grad_log_alpha = where(
            alpha < MAX_ALPHA, grad_dot_contribution - grad_dot_behind * (alpha / (1.0 - alpha)), 0.0
        )
        grad_times_u = grad_log_alpha * u
        grad_times_v = grad_log_alpha * v
        moment_0 += grad_log_alpha
        moment_u += grad_times_u
        moment_v += grad_times_v
        weight_sum += weight
        moment_uu += grad_times_u * u
        moment_uv += grad_times_u * v
        moment_vv += grad_times_v * v
        grad_red += weight * pixel_grad_red
        grad_green += weight * pixel_grad_green
        grad_blue += weight * pixel_grad_blue
    return reduce_sums(
        (moment_0, moment_u, moment_v, moment_uu, moment_uv, moment_vv, grad_red, grad_green, grad_blue, weight_sum)
    )


def store_intersection_gradients(
    projected_gaussians: Floats,
    offset: int,
    cell_mask: int,
    tile: Tile,
    workspace: TileWorkspace,
    context: BackwardContext,
) -> None:
    """Compute the accumulators of one tile intersection, and store its row. This is a `traverse_tile` visitor."""
    tile_rects, row_offsets, rows = context.accumulators
    row = accumulate_gaussian_gradients(projected_gaussians, offset, cell_mask, tile, workspace)
    gaussian_index = offset // layout.PROJECTED_STRIDE
    if row_offsets[gaussian_index + 1] > row_offsets[gaussian_index]:
        corner_x, corner_y = unpack_tile_coordinates(tile_rects.corners[gaussian_index])
        extent_x, _ = unpack_tile_coordinates(tile_rects.extents[gaussian_index])
        index_in_rect = (context.tile_y - corner_y) * extent_x + context.tile_x - corner_x
        store(rows, (row_offsets[gaussian_index] + index_in_rect) * ACCUMULATOR_FLOAT_COUNT, row)


def initialize_backward_tile(tile_buffer: Floats, images: BackwardImages, tile: Tile) -> None:
    """Fill the tile buffer with each pixel's gradient, and with the gradient's dot product with the final color."""
    rgb = images.rgb
    first_pixel = tile.y * images.width + tile.x
    clear_tile_buffer(tile_buffer)
    for y in range(tile.height):
        for x in range(tile.width):
            sample_offset = get_sample_row_offset(y) + x // CELL_SIZE * CELL_STRIDE + x % CELL_SIZE
            rgb_offset = 3 * (first_pixel + y * images.width + x)
            grad_red = images.grad_rgb[rgb_offset]
            grad_green = images.grad_rgb[rgb_offset + 1]
            grad_blue = images.grad_rgb[rgb_offset + 2]
            tile_buffer[sample_offset + GRAD_RED] = grad_red
            tile_buffer[sample_offset + GRAD_GREEN] = grad_green
            tile_buffer[sample_offset + GRAD_BLUE] = grad_blue
            tile_buffer[sample_offset + GRAD_DOT_REMAINING_COLOR] = (
                grad_red * rgb[rgb_offset] + grad_green * rgb[rgb_offset + 1] + grad_blue * rgb[rgb_offset + 2]
            )


@kernel
def rasterize_tiles_backward(
    lists: TileLists, workspace: TileWorkspace, images: BackwardImages, accumulators: IntersectionAccumulators
) -> None:
    """Store the accumulators of the tile intersections, until the queue is empty.

    The forward pass must have rendered `images.rgb` from `lists` without supersampling, which also sorts the lists.
    The rows must be zero on entry, because those of occluded Gaussians are not written.
    """
    for _ in range(lists.tile_count):
        queue_index = atomic_fetch_add(lists.queue_cursor)
        if queue_index >= lists.tile_count:
            return
        tile = get_tile(lists, lists.queue[queue_index], images.width, images.height, supersample=1)
        if tile.key_ranges.tile_stop > tile.key_ranges.tile_start:
            initialize_backward_tile(workspace.tile_buffer, images, tile)
            context = BackwardContext(tile.x // layout.TILE_SIZE, tile.y // layout.TILE_SIZE, accumulators)
            traverse_tile(store_intersection_gradients, context, lists, tile, workspace)
