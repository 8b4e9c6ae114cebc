"""Builds and queries the occupancy grid, which marks the cells of a field that have density.

Sparse random probes find the bulk of the geometry. A flood fill then probes the neighbors of occupied cells more
densely, and most densely around cells with few occupied neighbors. It therefore follows a wire that is far thinner than
a cell to its end.

Grid space is contracted space for an unbounded field, and marching space for any other.
"""

import math
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pysplatio.fields.encoding import compute_contraction_factor, compute_infinity_norm
from pysplatio.fields.field import Field, OccupancyGrid
from pysplatio.fields.network import HashGrid
from pysplatio.fields.validation import CellMask
from pysplatio.geometry.vectors import normalize_vectors
from pysplatio.kernels.dtypes import Bytes, Doubles, Longs
from pysplatio.runtime.threads import split_into_slices

# In cells along the longest axis.
OCCUPANCY_GRID_RESOLUTION = 256
# A cell is occupied if a ray that crosses it loses more than this fraction of its transmittance.
MIN_CELL_OPACITY = 0.001
# Rays take this many samples per cell. Hash grids and unbounded fields get the finer step.
COARSE_SAMPLES_PER_CELL = 2
FINE_SAMPLES_PER_CELL = 4

# In cells. The first pass probes once per block, and the second once per cell in the regions around its hits.
PROBE_BLOCK_SIZE = 2
PROBE_REGION_SIZE = 8
# The margin that is never probed, in cells. It is one block, which keeps the blocks aligned.
BORDER_WIDTH = PROBE_BLOCK_SIZE
# In probes per cell along each axis.
FRONTIER_PROBE_RESOLUTION = 2
THIN_CELL_PROBE_RESOLUTION = 4
# A cell with at most this many of its 26 neighbors occupied is part of a thin structure.
MAX_THIN_CELL_NEIGHBOR_COUNT = 9
# The number of thin cells whose neighbors are probed at THIN_CELL_PROBE_RESOLUTION.
THIN_CELL_BUDGET = 4096
# Up to this many cells take all their probes in one query. More are probed in rounds, and stop at their first hit.
MAX_SINGLE_QUERY_CELL_COUNT = 1024
PROBES_PER_BATCH = 2**18

# A cell's color is compared with the training background from this many directions.
BACKGROUND_PROBE_COUNT = 8
# The largest difference in any channel at which a color matches the background.
BACKGROUND_COLOR_TOLERANCE = 0.04
# A cell whose mismatches outnumber its matches by this much is foreground, and is not probed again.
FOREGROUND_VOTE_MARGIN = 2

# In cells. Rays skip empty blocks of these sizes.
SKIP_BLOCK_SIZES = (4, 16)
# A ray skips only this fraction of a block, because steps are only roughly uniform in contracted space.
SKIP_SAFETY_FACTOR = 0.8
# Just inside the boundary of contracted space, which is infinitely far away.
MAX_CONTRACTED_NORM = 1.9999
UINT8_MAX = 255


def get_occupancy_grid(field: Field) -> OccupancyGrid:
    """Return the field's occupancy grid. If it has none, build one and attach it to the field."""
    occupancy = field.occupancy
    if occupancy is None:
        occupancy = _OccupancyGridBuilder(field).build_grid()
        field.set_occupancy_grid(occupancy)
    return occupancy


def get_foreground_cells(occupancy: OccupancyGrid) -> CellMask:
    """Return the occupied cells, without those that only reproduce the training background."""
    return occupancy.cells if occupancy.cutout is None else occupancy.cutout


def query_occupancy(field: Field, occupancy: OccupancyGrid, points: NDArray[Any]) -> CellMask:
    """Return whether each point in marching space, shape (3, ...), is in a foreground cell.

    A point outside the grid takes the value of the nearest cell.
    """
    if field.unbounded:
        points = points * compute_contraction_factor(*points)
    cell_indices = tuple(
        ((coordinates - origin) / occupancy.cell).clip(0, size - 1).astype(np.int32)
        for coordinates, origin, size in zip(points, occupancy.corner.tolist(), occupancy.cells.shape, strict=True)
    )
    return get_foreground_cells(occupancy)[cell_indices]


def build_skip_grid(occupancy: OccupancyGrid, use_cutout: bool) -> Bytes:
    """Return a flat grid with 0 for each occupied cell, and for each empty one the steps that a ray can safely skip."""
    cells = get_foreground_cells(occupancy) if use_cutout else occupancy.cells
    skip_grid = (~cells).astype(np.uint8)
    for block_size in SKIP_BLOCK_SIZES:
        step_count = np.uint8(min(SKIP_SAFETY_FACTOR * block_size * occupancy.cell / occupancy.step, UINT8_MAX))
        is_near_occupied = dilate_mask(max_pool_mask(cells, block_size))
        block_step_counts = np.where(is_near_occupied, np.uint8(0), step_count)
        np.maximum(skip_grid, upsample_grid(block_step_counts, block_size, cells.shape), out=skip_grid)
    return skip_grid.ravel()


def grid_to_marching_space(field: Field, points: NDArray[Any]) -> tuple[NDArray[Any], Any]:
    """Convert points of shape (3, N) from grid space to marching space.

    Returns:
        The converted points, and the length in marching space of a radial unit step in grid space. The latter has
        shape (N,), or is the scalar 1 if the field is bounded.
    """
    if not field.unbounded:
        return points, 1
    contracted_norm = compute_infinity_norm(*points).clip(1, MAX_CONTRACTED_NORM)
    norm = 1 / (2 - contracted_norm)
    return points * (norm / contracted_norm), norm * norm


def dilate_mask(cells: CellMask) -> CellMask:
    """Return a copy of a 3D mask in which the 26 neighbors of each set cell are also set."""
    # scipy.ndimage.maximum_filter gives the same result, but is slower: on a 260³ mask it takes 0.21 s of CPU time
    # and another 0.19 s to import, against 0.025 s for this loop.
    for axis in range(3):
        source = np.moveaxis(cells, axis, 0)
        cells = cells.copy()
        target = np.moveaxis(cells, axis, 0)
        target[1:] |= source[:-1]
        target[:-1] |= source[1:]
    return cells


def max_pool_mask(cells: CellMask, block_size: int) -> CellMask:
    """Return whether each cubic block of `block_size` cells per axis contains a set cell."""
    cells = np.pad(cells, [(0, -length % block_size) for length in cells.shape])
    for axis in range(3):
        leading_axes = (slice(None),) * axis
        cells = np.logical_or.reduce([cells[(*leading_axes, slice(i, None, block_size))] for i in range(block_size)])
    return cells


def upsample_grid(blocks: NDArray[Any], block_size: int, shape: tuple[int, ...]) -> NDArray[Any]:
    """Repeat each element of a 3D grid `block_size` times along each axis, and crop the result to `shape`."""
    for axis in (2, 1, 0):
        blocks = blocks.repeat(block_size, axis)
    size_x, size_y, size_z = shape
    return blocks[:size_x, :size_y, :size_z]


def find_bounding_slices(cells: CellMask) -> tuple[slice, ...]:
    """Return the smallest box that contains all set cells of a 3D mask, or the first cell if none is set."""
    slices = []
    for other_axes in ((1, 2), (0, 2), (0, 1)):
        indices = np.flatnonzero(cells.any(axis=other_axes))
        slices.append(slice(indices[0], indices[-1] + 1) if len(indices) else slice(0, 1))
    return tuple(slices)


def _compute_grid_aabb(field: Field) -> Doubles:
    """Return a box in grid space that contains the field's bounds, shape (2, 3)."""
    if not field.unbounded:
        return field.bounds
    half_extent = np.abs(field.bounds).max()
    return np.outer([-1, 1], np.full(3, half_extent * compute_contraction_factor(half_extent, 0, 0)))


class _OccupancyGridBuilder:
    """Probes a field's density. Cells are flat indices into a grid that includes the border."""

    def __init__(self, field: Field) -> None:
        self._field = field
        self._rng = np.random.default_rng(0)
        aabb_min, aabb_max = _compute_grid_aabb(field)
        extent = aabb_max - aabb_min
        self._cell_size = float(extent.max() / OCCUPANCY_GRID_RESOLUTION)
        self._min_density = MIN_CELL_OPACITY / self._cell_size
        self._grid_origin = aabb_min - BORDER_WIDTH * self._cell_size
        # The tolerance keeps a rounding error from adding a block.
        block_counts = np.ceil(extent / self._cell_size / PROBE_BLOCK_SIZE - 1e-6).astype(int)
        # The highest resolution at which each cell has been probed. The border counts as fully probed.
        self._probe_resolutions = np.pad(
            np.zeros(PROBE_BLOCK_SIZE * block_counts, np.uint8), BORDER_WIDTH, constant_values=UINT8_MAX
        )
        self._occupied_mask = np.zeros(self._probe_resolutions.shape, bool)
        # The flat offsets of a cell's 3 x 3 x 3 neighborhood. An element is one byte, so strides count elements.
        self._neighborhood_offsets = np.array(list(product((-1, 0, 1), repeat=3))) @ self._probe_resolutions.strides

    def build_grid(self) -> OccupancyGrid:
        self._probe_sparsely()
        self._flood_fill()

        # A surface can extend slightly into the next cell.
        cells = dilate_mask(self._occupied_mask)
        crop = find_bounding_slices(dilate_mask(cells))
        cutout = self._compute_cutout_mask() if self._field.is_object_centric else None
        has_fine_detail = isinstance(self._field.network.position, HashGrid) or self._field.unbounded
        return OccupancyGrid(
            cells=cells[crop],
            corner=self._grid_origin + self._cell_size * np.array([axis_slice.start for axis_slice in crop]),
            cell=self._cell_size,
            step=self._cell_size / (FINE_SAMPLES_PER_CELL if has_fine_detail else COARSE_SAMPLES_PER_CELL),
            cutout=None if cutout is None else dilate_mask(cutout)[crop],
        )

    def _probe_sparsely(self) -> None:
        """Probe each block once, and then each cell that is near a hit once."""
        shape = self._occupied_mask.shape
        block_starts = slice(BORDER_WIDTH, -BORDER_WIDTH, PROBE_BLOCK_SIZE)
        is_block_corner = np.zeros(shape, bool)
        is_block_corner[block_starts, block_starts, block_starts] = True
        block_hits = np.zeros(np.array(shape) // PROBE_BLOCK_SIZE, bool)
        block_hits[1:-1, 1:-1, 1:-1].flat[:] = self._test_density(
            np.flatnonzero(is_block_corner), np.zeros(3), PROBE_BLOCK_SIZE
        )

        # A block that is surrounded by hits is interior, and its cells need no probes.
        self._occupied_mask |= upsample_grid(~dilate_mask(~block_hits), PROBE_BLOCK_SIZE, shape)
        region_hits = max_pool_mask(block_hits, PROBE_REGION_SIZE // PROBE_BLOCK_SIZE)
        is_near_hit = upsample_grid(dilate_mask(region_hits), PROBE_REGION_SIZE, shape)
        self._probe_cells(np.flatnonzero(is_near_hit & ~self._occupied_mask & (self._probe_resolutions == 0)), 1)

    def _flood_fill(self) -> None:
        """Probe the empty neighbors of newly occupied cells until no more are found."""
        occupied = self._occupied_mask
        new_cells = np.flatnonzero(occupied & dilate_mask(~occupied))
        frontier = np.flatnonzero(dilate_mask(occupied) & ~occupied)
        thin_cell_budget = THIN_CELL_BUDGET
        while len(new_cells):
            frontier_hits = self._probe_cells(frontier, FRONTIER_PROBE_RESOLUTION)
            # Each round spends at most half of the remaining budget, which leaves some for following long structures.
            thin_cells = self._rng.permutation(self._select_thin_cells(new_cells))[: math.ceil(thin_cell_budget / 2)]
            thin_cell_budget -= len(thin_cells)
            thin_hits = self._probe_cells(self._find_empty_neighbors(thin_cells), THIN_CELL_PROBE_RESOLUTION)
            new_cells = np.append(frontier_hits, thin_hits)
            frontier = self._find_empty_neighbors(new_cells)

    def _select_thin_cells(self, cells: Longs) -> Longs:
        occupied_counts = sum(
            self._occupied_mask.take(cells + offset).view(np.uint8) for offset in self._neighborhood_offsets
        )
        # Each count includes the cell itself.
        return cells[occupied_counts <= MAX_THIN_CELL_NEIGHBOR_COUNT + 1]

    def _find_empty_neighbors(self, cells: Longs) -> Longs:
        neighbors = (cells[:, None] + self._neighborhood_offsets).ravel()
        return np.unique(neighbors[~self._occupied_mask.take(neighbors)])

    def _compute_cutout_mask(self) -> CellMask | None:
        """Return the occupied cells without those that reproduce the background, or None if all or none of them do.

        Training on a constant background is free to fill empty space with density of that color. A specular highlight
        can have the same color, but only from a few directions, so each cell takes a vote over random directions.
        """
        cells = np.flatnonzero(self._occupied_mask)
        background_votes = np.zeros(self._occupied_mask.shape, np.int8)
        for _ in range(BACKGROUND_PROBE_COUNT):
            directions = normalize_vectors(self._rng.normal(size=(len(cells), 3))).T
            # Object-centric scenes are photographed from above.
            directions[2] = -np.abs(directions[2])
            background_votes.ravel()[cells] += self._compute_background_votes(cells, directions)
            cells = cells[background_votes.take(cells) > -FOREGROUND_VOTE_MARGIN]
        # An undecided cell next to a background cell is also background.
        is_background = dilate_mask(background_votes > 0) & (background_votes >= 0)
        cutout = self._occupied_mask & ~is_background
        return cutout if cutout.any() and background_votes.max() > 0 else None

    def _compute_background_votes(self, cells: Longs, directions: Doubles) -> Longs:
        """Probe each cell once. Return 1 for the background's color, -1 for another, and 0 for no density."""
        points, _ = self._sample_cell_points(cells, np.zeros((1, 3)), 1)
        density, color = self._field.evaluator.query_points(points, directions)
        matches_background = np.abs(color.T - self._field.background).max(axis=1) < BACKGROUND_COLOR_TOLERANCE
        return np.where(density > self._min_density, np.where(matches_background, 1, -1), 0)

    def _probe_cells(self, cells: Longs, resolution: int) -> Longs:
        """Probe empty cells at up to `resolution`³ stratified points each. Mark and return those that have density.

        Cells that were already probed at this resolution or a higher one are skipped.
        """
        cells = cells[self._probe_resolutions.take(cells) < resolution]
        self._probe_resolutions.put(cells, resolution)
        strata = np.array(list(product(range(resolution), repeat=3))) / resolution
        round_count = len(strata) if len(cells) > MAX_SINGLE_QUERY_CELL_COUNT else 1
        hits_per_round = []
        for round_strata in np.split(strata, round_count):
            probe_count = len(round_strata)
            offsets = np.tile(round_strata, (len(cells), 1)) if probe_count > 1 else round_strata[0]
            probe_hits = self._test_density(cells.repeat(probe_count), offsets, 1 / resolution)
            is_hit = np.asarray(probe_hits.reshape(len(cells), probe_count).any(axis=1))
            hits_per_round.append(cells[is_hit])
            cells = cells[~is_hit]
        hit_cells = np.concatenate(hits_per_round)
        self._occupied_mask.put(hit_cells, True)
        return hit_cells

    def _test_density(self, cells: Longs, offsets: Doubles, jitter: float) -> CellMask:
        """Return whether one random point per cell has density. The arguments are those of `_sample_cell_points`."""
        hits = np.empty(len(cells), bool)
        offsets = np.broadcast_to(offsets, (len(cells), 3))
        for batch in split_into_slices(len(cells), PROBES_PER_BATCH):
            points, length_scale = self._sample_cell_points(cells[batch], offsets[batch], jitter)
            density, _ = self._field.evaluator.query_points(points)
            hits[batch] = density * length_scale > self._min_density
        return hits

    def _sample_cell_points(self, cells: Longs, offsets: Doubles, jitter: float) -> tuple[NDArray[Any], Any]:
        """Return one random point per cell, as `grid_to_marching_space` returns it.

        Each point is uniform in a cube of edge `jitter` that starts at `offsets`, shape (N, 3), from its cell's
        minimum corner. Both are in cells.
        """
        coordinates = np.array(np.unravel_index(cells, self._probe_resolutions.shape), np.float32)
        coordinates += offsets.T + jitter * self._rng.random(coordinates.shape, np.float32)
        grid_points = coordinates * self._cell_size + self._grid_origin[:, None].astype(np.float32)
        return grid_to_marching_space(self._field, grid_points)
