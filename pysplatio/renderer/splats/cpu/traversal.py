"""Visits a tile's Gaussians front to back. The forward, backward and sensitivity passes share this code.

A tile kernel takes `TileLists` and `TileWorkspace` first, and runs on every thread. It takes tiles from the queue, and
calls `traverse_tile` with a visitor that processes one Gaussian. The cells that a Gaussian overlaps are one 64-bit
mask, the cells that are not yet opaque are another, and the visitor processes only the cells in both.
"""

from typing import Any, NamedTuple

import numpy as np

from pysplatio.kernels.dtypes import Floats, Ints, Longs, float32
from pysplatio.kernels.simd import (
    LANE_COUNT,
    Lanes,
    any_lane,
    build_coverage_mask,
    count_trailing_zeros,
    exp2,
    load,
    minimum,
    prefetch,
    where,
)
from pysplatio.renderer.splats import layout
from pysplatio.renderer.splats.constants import LOG2_MIN_ALPHA, MAX_ALPHA, MIN_TRANSMITTANCE
from pysplatio.renderer.splats.cpu.binning import KEY_INDEX_MASK
from pysplatio.renderer.splats.cpu.sorting import sort_by_depth
from pysplatio.renderer.splats.cpu.tile_buffer import (
    CELL_SIZE,
    CELL_STRIDE,
    CELLS_PER_ROW,
    CELLS_PER_ROW_BITS,
    TRANSMITTANCE_OFFSET,
    compute_valid_cell_mask,
)
from pysplatio.renderer.splats.projection import find_cell_row_bound

# A batch has up to this many entries. An entry is a projected Gaussian's offset, followed by its cell mask.
TRAVERSAL_BATCH_SIZE = 32
BATCH_ENTRY_LENGTH = 2
BATCH_BUFFER_LENGTH = TRAVERSAL_BATCH_SIZE * BATCH_ENTRY_LENGTH
# A projected Gaussian is prefetched this many keys before its use.
KEY_PREFETCH_DISTANCE = 12
# It sorts after every real key, and stands for the next key of an exhausted list.
SENTINEL_KEY = 2**63 - 1

# The offsets of the constant vectors in SAMPLE_GRID. Coordinates are in samples from the tile's top-left corner.
SAMPLE_X_OFFSET = 0  # For each column of cells, the x of a cell's sample centers.
SAMPLE_Y_OFFSET = CELLS_PER_ROW * LANE_COUNT  # For each row of cells, the y of a cell's sample centers.
# The `side` and `top` with which `find_cell_row_bound` computes the 8 left and then the 8 right bounds of a tile.
EDGE_SIGN_OFFSET = 2 * CELLS_PER_ROW * LANE_COUNT
EDGE_TOP_OFFSET = EDGE_SIGN_OFFSET + LANE_COUNT


def _build_sample_grid() -> Floats:
    cell_origins = CELL_SIZE * np.arange(CELLS_PER_ROW)
    lanes = np.arange(LANE_COUNT)
    sample_x = cell_origins[:, None] + lanes % CELL_SIZE + 0.5
    sample_y = cell_origins[:, None] + lanes // CELL_SIZE + 0.5
    edge_signs = np.repeat([-1, 1], CELLS_PER_ROW)
    edge_tops = np.tile(cell_origins, 2)
    return np.concatenate([sample_x.ravel(), sample_y.ravel(), edge_signs, edge_tops]).astype(np.float32)


SAMPLE_GRID = _build_sample_grid()


class TileLists(NamedTuple):
    """The tile intersections of one view and the queue of tiles, which all threads share.

    Attributes:
        queue: The `tile_count` row-major tile indices, in processing order.
        queue_cursor: One element, initially 0. Threads increment it atomically to claim positions in `queue`.
        tile_count: The tile count of the image.
        list_offsets: `tile_count + 2` offsets into `keys`, which delimit each tile's list and then the shared list.
        keys: The intersection keys that `binning` describes. The shared list is already sorted.
        projected_gaussians: PROJECTED_STRIDE floats for each Gaussian.
    """

    queue: Longs
    queue_cursor: Longs
    tile_count: int
    list_offsets: Longs
    keys: Longs
    projected_gaussians: Floats


class TileWorkspace(NamedTuple):
    """The buffers that one thread uses to process a tile.

    Attributes:
        sample_grid: The read-only SAMPLE_GRID.
        tile_buffer: TILE_BUFFER_LENGTH floats.
        batch: BATCH_BUFFER_LENGTH elements.
        sort_buffer: As many elements as the longest list has.
        histogram: RADIX_HISTOGRAM_LENGTH elements.
    """

    sample_grid: Floats
    tile_buffer: Floats
    batch: Longs
    sort_buffer: Longs
    histogram: Ints


class KeyRanges(NamedTuple):
    """The two ranges of `TileLists.keys` that apply to a tile: the tile's list and the shared list."""

    tile_start: int
    tile_stop: int
    shared_start: int
    shared_stop: int


class Tile(NamedTuple):
    """One tile of the image.

    Attributes:
        x: The left edge, in pixels.
        y: The top edge, in pixels.
        width: The width in pixels, clipped to the image.
        height: The height in pixels, clipped to the image.
        left: The left edge, in samples.
        top: The top edge, in samples.
        valid_cells: The mask of the cells that overlap the image.
        key_ranges: The tile's intersections.
    """

    x: int
    y: int
    width: int
    height: int
    left: float
    top: float
    valid_cells: int
    key_ranges: KeyRanges


class TileLocalGaussian(NamedTuple):
    """A projected Gaussian's shape, as `layout` describes it, with its (u, v) at the tile's top-left corner."""

    u_x: float
    u_y: float
    v_y: float
    corner_u: float
    corner_v: float
    log2_opacity: float


def sort_tile_keys(lists: TileLists, tile_index: int, workspace: TileWorkspace) -> None:
    """Sort one tile's list front to back, in place. Call it before `get_tile`, to leave the sort more registers."""
    start = lists.list_offsets[tile_index]
    stop = lists.list_offsets[tile_index + 1]
    sort_by_depth(lists.keys, start, stop, workspace.sort_buffer, workspace.histogram)


def get_tile(lists: TileLists, tile_index: int, image_width: int, image_height: int, supersample: int) -> Tile:
    """Return the tile with the row-major index `tile_index`. The image size is in pixels."""
    pixels_per_side = layout.TILE_SIZE // supersample
    tile_count_x = (image_width + pixels_per_side - 1) // pixels_per_side
    x = tile_index % tile_count_x * pixels_per_side
    y = tile_index // tile_count_x * pixels_per_side
    width = min(pixels_per_side, image_width - x)
    height = min(pixels_per_side, image_height - y)
    return Tile(
        x=x,
        y=y,
        width=width,
        height=height,
        left=float32(x * supersample),
        top=float32(y * supersample),
        valid_cells=compute_valid_cell_mask(width * supersample, height * supersample),
        key_ranges=KeyRanges(
            tile_start=lists.list_offsets[tile_index],
            tile_stop=lists.list_offsets[tile_index + 1],
            shared_start=lists.list_offsets[lists.tile_count],
            shared_stop=lists.list_offsets[lists.tile_count + 1],
        ),
    )


def load_tile_local_gaussian(projected_gaussians: Floats, offset: int, tile: Tile) -> TileLocalGaussian:
    """Load the shape of the projected Gaussian at `offset`, relative to `tile`."""
    u_x = projected_gaussians[offset + layout.U_X]
    u_y = projected_gaussians[offset + layout.U_Y]
    v_y = projected_gaussians[offset + layout.V_Y]
    dx = tile.left - projected_gaussians[offset + layout.MEAN2D_X]
    dy = tile.top - projected_gaussians[offset + layout.MEAN2D_Y]
    return TileLocalGaussian(
        u_x=u_x,
        u_y=u_y,
        v_y=v_y,
        corner_u=u_x * dx + u_y * dy,
        corner_v=v_y * dy,
        log2_opacity=projected_gaussians[offset + layout.LOG2_OPACITY],
    )


def compute_cell_alpha(gaussian: TileLocalGaussian, sample_grid: Floats, cell_index: int) -> tuple[Lanes, Lanes, Lanes]:
    """Return the Gaussian's alpha, u and v at the 16 samples of a cell.

    This is the opacity times exp(-d^T conic d / 2) of 3DGS, evaluated through the conic's Cholesky factor.
    """
    y = load(sample_grid, SAMPLE_Y_OFFSET + (cell_index >> CELLS_PER_ROW_BITS) * LANE_COUNT)
    x = load(sample_grid, SAMPLE_X_OFFSET + (cell_index & (CELLS_PER_ROW - 1)) * LANE_COUNT)
    u = gaussian.u_x * x + (gaussian.u_y * y + gaussian.corner_u)
    v = gaussian.v_y * y + gaussian.corner_v
    log2_alpha = gaussian.log2_opacity - v * v - u * u
    alpha = where(log2_alpha >= LOG2_MIN_ALPHA, minimum(exp2(log2_alpha), MAX_ALPHA), 0.0)
    return alpha, u, v


def find_opaque_cells(tile_buffer: Floats, candidate_cells: int) -> int:
    """Return the mask of those `candidate_cells` in which no sample's transmittance exceeds MIN_TRANSMITTANCE."""
    opaque_cells = 0
    while candidate_cells:
        cell_index = count_trailing_zeros(candidate_cells)
        candidate_cells ^= 1 << cell_index
        transmittance = load(tile_buffer, cell_index * CELL_STRIDE + TRANSMITTANCE_OFFSET)
        is_opaque = not any_lane(transmittance > MIN_TRANSMITTANCE)
        opaque_cells |= is_opaque << cell_index
    return opaque_cells


def fill_traversal_batch(
    lists: TileLists, tile: Tile, remaining_keys: KeyRanges, active_cells: int, workspace: TileWorkspace
) -> tuple[int, KeyRanges]:
    """Merge the two sorted ranges of `remaining_keys`, and batch the next Gaussians that overlap `active_cells`.

    Cell masks are computed apart from blending, so that the long dependency chains of successive Gaussians overlap.

    Returns:
        The count of the elements written to `workspace.batch`, and the keys that still remain.
    """
    keys = lists.keys
    projected_gaussians = lists.projected_gaussians
    tile_cursor, tile_stop, shared_cursor, shared_stop = remaining_keys
    edge_signs = load(workspace.sample_grid, EDGE_SIGN_OFFSET)
    edge_tops = load(workspace.sample_grid, EDGE_TOP_OFFSET) + tile.top
    batch_length = 0
    shared_key = keys[shared_cursor] if shared_cursor < shared_stop else SENTINEL_KEY
    while active_cells and batch_length < BATCH_BUFFER_LENGTH:
        if tile_cursor < tile_stop and keys[tile_cursor] < shared_key:
            key = keys[tile_cursor]
            tile_cursor += 1
            prefetch_key = keys[min(tile_cursor + KEY_PREFETCH_DISTANCE, tile_stop - 1)]
            prefetch_offset = (prefetch_key & KEY_INDEX_MASK) * layout.PROJECTED_STRIDE
            # A record can straddle two cache lines.
            prefetch(projected_gaussians, prefetch_offset)
            prefetch(projected_gaussians, prefetch_offset + layout.PROJECTED_STRIDE - 1)
        elif shared_cursor < shared_stop:
            key = shared_key
            shared_cursor += 1
            shared_key = keys[shared_cursor] if shared_cursor < shared_stop else SENTINEL_KEY
        else:
            break
        offset = (key & KEY_INDEX_MASK) * layout.PROJECTED_STRIDE
        edges = find_cell_row_bound(
            projected_gaussians, offset, edge_signs, tile.left, edge_tops, CELL_SIZE, CELLS_PER_ROW
        )
        cell_mask = build_coverage_mask(edges) & active_cells
        # The entry is written unconditionally, to avoid a branch. The next one overwrites it if it has no cells.
        workspace.batch[batch_length] = offset
        workspace.batch[batch_length + 1] = cell_mask
        batch_length += BATCH_ENTRY_LENGTH if cell_mask != 0 else 0
    return batch_length, KeyRanges(tile_cursor, tile_stop, shared_cursor, shared_stop)


def traverse_tile(visit_gaussian: Any, context: Any, lists: TileLists, tile: Tile, workspace: TileWorkspace) -> None:
    """Visit the tile's Gaussians front to back, until none remains or every cell is opaque.

    The tile's list must be sorted. The visitor is called as
    `visit_gaussian(projected_gaussians, offset, cell_mask, tile, workspace, context)`, and must update the
    transmittance in `workspace.tile_buffer`. It is inlined, so the indirection has no cost.
    """
    batch = workspace.batch
    remaining_keys = tile.key_ranges
    active_cells = tile.valid_cells
    # The initial value only starts the loop.
    batch_length = 1
    while batch_length:
        batch_length, remaining_keys = fill_traversal_batch(lists, tile, remaining_keys, active_cells, workspace)
        updated_cells = 0
        for entry in range(0, batch_length, BATCH_ENTRY_LENGTH):
            visit_gaussian(lists.projected_gaussians, batch[entry], batch[entry + 1], tile, workspace, context)
            updated_cells |= batch[entry + 1]
        active_cells &= ~find_opaque_cells(workspace.tile_buffer, updated_cells)
