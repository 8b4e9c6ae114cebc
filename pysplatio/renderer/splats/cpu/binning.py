"""The kernels that project Gaussians and list their tile intersections.

Each intersection is an int64 key with the bits of the float32 depth above the Gaussian's index, so that keys sort front
to back. Each tile has a list of keys. After the last tile's list comes the shared list, which applies to every tile and
holds the Gaussians that overlap too many tiles to be listed in each.

The kernels process the Gaussians from `start` to `stop`, so each per-Gaussian array must hold at least `stop` of them.
"""

from typing import NamedTuple

from pysplatio.kernels import kernel
from pysplatio.kernels.dtypes import Floats, Ints, Longs
from pysplatio.kernels.simd import LANE_COUNT
from pysplatio.renderer.splats.layout import TILE_COORDINATE_BITS, TILE_COORDINATE_RANGE
from pysplatio.renderer.splats.projection import project_gaussians

KEY_INDEX_BITS = 32
KEY_INDEX_MASK = (1 << KEY_INDEX_BITS) - 1


class GaussianArrays(NamedTuple):
    """The AoSoA arrays of a `PackedSplats`, as a kernel argument."""

    geometry: Floats
    sh: Floats
    sh_degree: int


class TileRects(NamedTuple):
    """For each Gaussian, the rectangle of tiles that its bounding box overlaps, packed as `layout` describes."""

    corners: Ints
    extents: Ints


class ProjectionBuffers(NamedTuple):
    """The outputs of projection. `projected_gaussians` has PROJECTED_STRIDE floats per Gaussian, and `depths` one."""

    projected_gaussians: Floats
    depths: Floats
    tile_rects: TileRects


class TileGrid(NamedTuple):
    """The image's size in tiles. A Gaussian that overlaps more than `max_tiles_per_gaussian` is in the shared list."""

    tile_count_x: int
    tile_count_y: int
    max_tiles_per_gaussian: int


def unpack_tile_coordinates(packed: int) -> tuple[int, int]:
    """Return the x and y of a corner or an extent from `TileRects`."""
    return packed & (TILE_COORDINATE_RANGE - 1), packed >> TILE_COORDINATE_BITS


@kernel
def project_gaussian_range(
    start: int, stop: int, gaussians: GaussianArrays, uniforms: Floats, outputs: ProjectionBuffers
) -> None:
    """Run `project_gaussians` from `start` to `stop`, which must both be multiples of LANE_COUNT."""
    for gaussian_index in range(start, stop, LANE_COUNT):
        project_gaussians(
            gaussian_index,
            gaussians.geometry,
            gaussians.sh,
            gaussians.sh_degree,
            uniforms,
            outputs.projected_gaussians,
            outputs.depths,
            outputs.tile_rects.corners,
            outputs.tile_rects.extents,
        )


@kernel
def accumulate_tile_count_deltas(start: int, stop: int, tile_rects: TileRects, grid: TileGrid, deltas: Ints) -> None:
    """Count intersections in a 2D difference array, which takes constant time for a rectangle of any size.

    `deltas` must hold 1 + (tile_count_y + 1) * (tile_count_x + 1) zeros. Element 0 becomes the shared list's length.
    The rest is the difference array in row-major order, whose 2D prefix sum is the length of each tile's list.
    """
    row_stride = grid.tile_count_x + 1
    for gaussian_index in range(start, stop):
        tile_x, tile_y = unpack_tile_coordinates(tile_rects.corners[gaussian_index])
        extent_x, extent_y = unpack_tile_coordinates(tile_rects.extents[gaussian_index])
        if extent_x * extent_y > grid.max_tiles_per_gaussian:
            deltas[0] += 1
        elif extent_x:
            top_left = 1 + tile_y * row_stride + tile_x
            bottom_left = top_left + extent_y * row_stride
            deltas[top_left] += 1
            deltas[top_left + extent_x] -= 1
            deltas[bottom_left] -= 1
            deltas[bottom_left + extent_x] += 1


@kernel
def write_intersection_keys(
    start: int, stop: int, depth_bits: Ints, tile_rects: TileRects, grid: TileGrid, cursors: Longs, keys: Longs
) -> None:
    """Append each Gaussian's key to the list of every tile in its rectangle, or to the shared list.

    `depth_bits` is the depths viewed as int32. `cursors` has the next write offset into `keys` for each tile, and then
    for the shared list. Each list must have capacity for the length that `accumulate_tile_count_deltas` found.
    """
    shared_list_index = grid.tile_count_x * grid.tile_count_y
    for gaussian_index in range(start, stop):
        tile_x, tile_y = unpack_tile_coordinates(tile_rects.corners[gaussian_index])
        extent_x, extent_y = unpack_tile_coordinates(tile_rects.extents[gaussian_index])
        list_index = tile_y * grid.tile_count_x + tile_x
        if extent_x * extent_y > grid.max_tiles_per_gaussian:
            list_index = shared_list_index
            extent_x = 1
            extent_y = 1
        key = depth_bits[gaussian_index] << KEY_INDEX_BITS | gaussian_index
        row_end = list_index + extent_x
        # A flat loop has one exit branch to mispredict, where nested loops would have one for each row.
        for _ in range(extent_x * extent_y):
            keys[cursors[list_index]] = key
            cursors[list_index] += 1
            list_index += 1
            # At the end of a row, move to the start of the next. The compiler can use conditional moves for this.
            is_row_end = list_index == row_end
            row_step = grid.tile_count_x if is_row_end else 0
            row_end += row_step
            list_index += row_step - (extent_x if is_row_end else 0)
