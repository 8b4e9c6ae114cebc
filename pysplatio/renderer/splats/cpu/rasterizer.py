"""Runs the CPU kernels of one frame on the thread pool: projection, tile intersections, and blending."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pysplatio.kernels.dtypes import Floats, Longs, allocate_aligned
from pysplatio.kernels.simd import LANE_COUNT
from pysplatio.renderer.splats.cpu.binning import (
    GaussianArrays,
    ProjectionBuffers,
    TileGrid,
    TileRects,
    accumulate_tile_count_deltas,
    project_gaussian_range,
    write_intersection_keys,
)
from pysplatio.renderer.splats.cpu.buffer_pool import FrameBufferPool
from pysplatio.renderer.splats.cpu.forward import rasterize_tiles
from pysplatio.renderer.splats.cpu.occlusion_culling import cull_occluded_keys
from pysplatio.renderer.splats.cpu.sorting import RADIX_HISTOGRAM_LENGTH
from pysplatio.renderer.splats.cpu.tile_buffer import TILE_BUFFER_LENGTH, OutputImages
from pysplatio.renderer.splats.cpu.traversal import BATCH_BUFFER_LENGTH, SAMPLE_GRID, TileLists, TileWorkspace
from pysplatio.renderer.splats.layout import PROJECTED_STRIDE, TILE_SIZE
from pysplatio.renderer.splats.packing import PackedSplats
from pysplatio.renderer.view import View
from pysplatio.renderer.workspace import ScratchAllocator, WorkspacePool
from pysplatio.runtime.threads import get_thread_count, parallel_map, split_into_slices

MIN_GAUSSIANS_PER_JOB = 4096
PROJECTION_JOBS_PER_THREAD = 2
# A tile is expensive if its list is longer than one thread's portion of all the keys, divided by this.
EXPENSIVE_TILE_DIVISOR = 16


@dataclass(frozen=True)
class BinningConfig:
    """Limits on the memory and time that very large Gaussians can take.

    Attributes:
        key_budget_per_gaussian: The key count that a frame may use for each Gaussian.
        key_budget_per_tile: The further key count that it may use for each tile. Above the total budget, the largest
            Gaussians move to the shared list.
        min_culling_intersection_count: The shared list is occlusion-culled only if its length times the tile count
            exceeds this. With fewer intersections, blending them all is faster than culling.
    """

    key_budget_per_gaussian: int = 8
    key_budget_per_tile: int = 2**12
    min_culling_intersection_count: int = 2**23


DEFAULT_BINNING_CONFIG = BinningConfig()


class CpuTileIntersections:
    """One view's projected Gaussians and their tile intersections. They are valid only while the workspace is held.

    Args:
        projection: The outputs of projection.
        keys: The lists of intersection keys that `binning` describes. Only the shared list must be sorted.
        list_offsets: The `tile_count + 2` offsets into `keys` that delimit each tile's list and then the shared list.
        max_tiles_per_gaussian: A Gaussian whose rectangle has more tiles than this is in the shared list.
        get_scratch_buffer: The allocator of the frame's workspace.
    """

    def __init__(
        self,
        projection: ProjectionBuffers,
        keys: Longs,
        list_offsets: Longs,
        max_tiles_per_gaussian: int,
        get_scratch_buffer: ScratchAllocator,
    ) -> None:
        self.projected_gaussians = projection.projected_gaussians
        self.tile_rects = projection.tile_rects
        self.max_tiles_per_gaussian = max_tiles_per_gaussian
        self.get_scratch_buffer = get_scratch_buffer
        self._keys = keys
        self._list_offsets = list_offsets
        list_lengths = np.diff(list_offsets)
        self.shared_key_count = int(list_lengths[-1])
        self._max_list_length = int(list_lengths.max())
        # Expensive tiles go first, so that no thread starts one near the end. The others stay in row-major order,
        # because adjacent tiles share Gaussians and memory pages of the image.
        tile_key_count = list_offsets[-2]
        is_cheap = list_lengths[:-1] <= tile_key_count // (EXPENSIVE_TILE_DIVISOR * get_thread_count())
        self._tile_queue = np.argsort(is_cheap, kind="stable")

    def launch_tile_kernel(self, tile_kernel: Callable[..., None], *arguments: Any) -> None:
        """Call `tile_kernel(TileLists, TileWorkspace, *arguments)` on each thread, and wait for all the tiles."""
        lists = TileLists(
            queue=self._tile_queue,
            queue_cursor=np.zeros(1, np.int64),
            tile_count=len(self._tile_queue),
            list_offsets=self._list_offsets,
            keys=self._keys,
            projected_gaussians=self.projected_gaussians,
        )

        def run_worker(worker_index: int) -> None:
            tile_kernel(lists, self._get_tile_workspace(worker_index), *arguments)

        parallel_map(run_worker, range(min(get_thread_count(), lists.tile_count)))

    def _get_tile_workspace(self, worker_index: int) -> TileWorkspace:
        return TileWorkspace(
            sample_grid=SAMPLE_GRID,
            tile_buffer=self.get_scratch_buffer(("tile_buffer", worker_index), TILE_BUFFER_LENGTH, np.float32),
            batch=self.get_scratch_buffer(("batch", worker_index), BATCH_BUFFER_LENGTH, np.int64),
            sort_buffer=self.get_scratch_buffer(("sort_buffer", worker_index), self._max_list_length, np.int64),
            histogram=self.get_scratch_buffer(("histogram", worker_index), RADIX_HISTOGRAM_LENGTH, np.int32),
        )


class CpuRasterizer:
    """Renders packed splats on the CPU. Several threads may use one instance concurrently."""

    def __init__(self, splats: PackedSplats, config: BinningConfig = DEFAULT_BINNING_CONFIG) -> None:
        self._gaussians = GaussianArrays(geometry=splats.geometry, sh=splats.sh, sh_degree=splats.sh_degree)
        self._padded_count = splats.padded_count
        self._config = config
        self._workspace_pool = WorkspacePool(allocate_aligned)
        self._frame_buffer_pool = FrameBufferPool()

    def render_view(self, view: View) -> OutputImages:
        """Return the view's `rgb` of shape (H, W, 3), and its `alpha` and `depth` of shape (H, W)."""
        with self.intersect_tiles(view) as intersections:
            return self.rasterize_forward(intersections, view)

    @contextmanager
    def intersect_tiles(self, view: View) -> Iterator[CpuTileIntersections]:
        """Project the Gaussians, and yield their tile intersections. They must not be used after the block."""
        with self._workspace_pool.acquire_workspace() as get_scratch_buffer:
            yield self._project_and_bin(view, get_scratch_buffer)

    def rasterize_forward(self, intersections: CpuTileIntersections, view: View) -> OutputImages:
        """Sort and blend the tile intersections of `view`, and return the same images as `render_view`."""
        width, height = view.camera.size
        pixel_count = width * height
        frame_buffer = self._frame_buffer_pool.acquire_buffer(5 * pixel_count)
        rgb, alpha, depth = np.split(frame_buffer, [3 * pixel_count, 4 * pixel_count])
        images = OutputImages(
            rgb=rgb.reshape(height, width, 3), alpha=alpha.reshape(height, width), depth=depth.reshape(height, width)
        )
        background = np.array(view.background, np.float32)
        intersections.launch_tile_kernel(rasterize_tiles, width, height, view.supersample, background, images)
        return images

    def _project_and_bin(self, view: View, get_scratch_buffer: ScratchAllocator) -> CpuTileIntersections:
        # No pixel may straddle two tiles, so that each tile can be downsampled independently.
        tile_size = TILE_SIZE // view.supersample * view.supersample
        uniforms = view.pack_uniforms(tile_size)
        tile_count_x, tile_count_y = view.count_tiles(tile_size)
        tile_count = tile_count_x * tile_count_y
        grid = TileGrid(tile_count_x=tile_count_x, tile_count_y=tile_count_y, max_tiles_per_gaussian=tile_count)
        projection = _get_projection_buffers(self._padded_count, get_scratch_buffer)
        jobs = _split_into_jobs(self._padded_count)

        def count_keys(job: slice) -> Longs:
            return _count_keys_per_list(job, projection.tile_rects, grid)

        def project_and_count_keys(job: slice) -> Longs:
            project_gaussian_range(job.start, job.stop, self._gaussians, uniforms, projection)
            return count_keys(job)

        key_counts = np.array(parallel_map(project_and_count_keys, jobs))
        # A Gaussian needs a key for each of its tiles, so the largest move to the shared list until the rest fit.
        config = self._config
        key_budget = config.key_budget_per_gaussian * self._padded_count + config.key_budget_per_tile * tile_count
        while key_counts.sum() > key_budget:
            grid = grid._replace(max_tiles_per_gaussian=grid.max_tiles_per_gaussian // 2)
            key_counts = np.array(parallel_map(count_keys, jobs))

        keys, list_offsets = _write_key_lists(jobs, key_counts, projection, grid, get_scratch_buffer)
        shared_keys = keys[list_offsets[-2] : list_offsets[-1]]
        shared_keys.sort()
        visible_count = cull_occluded_keys(
            shared_keys,
            projection.projected_gaussians,
            lambda occluder_keys: self._render_occluder_alpha(occluder_keys, view, projection, get_scratch_buffer),
            sample_count=math.prod(view.supersampled_size),
            tile_count=tile_count,
            min_intersection_count=config.min_culling_intersection_count,
        )
        list_offsets[-1] = list_offsets[-2] + visible_count
        return CpuTileIntersections(projection, keys, list_offsets, grid.max_tiles_per_gaussian, get_scratch_buffer)

    def _render_occluder_alpha(
        self, keys: Longs, view: View, projection: ProjectionBuffers, get_scratch_buffer: ScratchAllocator
    ) -> Floats:
        """Render only the Gaussians of the sorted `keys`, and return the alpha of each of the view's samples."""
        sample_view = replace(view, camera=view.camera.resized(view.supersampled_size), supersample=1)
        tile_count = math.prod(sample_view.count_tiles(TILE_SIZE))
        # Every tile's list is empty, and `keys` is the shared list.
        list_offsets = np.append(np.zeros(tile_count + 1, np.int64), len(keys))
        intersections = CpuTileIntersections(
            projection, keys, list_offsets, max_tiles_per_gaussian=0, get_scratch_buffer=get_scratch_buffer
        )
        return self.rasterize_forward(intersections, sample_view).alpha


def _get_projection_buffers(gaussian_count: int, get_scratch_buffer: ScratchAllocator) -> ProjectionBuffers:
    return ProjectionBuffers(
        projected_gaussians=get_scratch_buffer("projected_gaussians", gaussian_count * PROJECTED_STRIDE, np.float32),
        depths=get_scratch_buffer("depths", gaussian_count, np.float32),
        tile_rects=TileRects(
            corners=get_scratch_buffer("tile_corners", gaussian_count, np.int32),
            extents=get_scratch_buffer("tile_extents", gaussian_count, np.int32),
        ),
    )


def _split_into_jobs(gaussian_count: int) -> list[slice]:
    """Split the Gaussians at AoSoA block boundaries. An empty scene has one empty job."""
    job_count = PROJECTION_JOBS_PER_THREAD * get_thread_count()
    blocks_per_job = -(-gaussian_count // (job_count * LANE_COUNT))
    return split_into_slices(gaussian_count, max(MIN_GAUSSIANS_PER_JOB, blocks_per_job * LANE_COUNT)) or [slice(0, 0)]


def _count_keys_per_list(job: slice, tile_rects: TileRects, grid: TileGrid) -> Longs:
    """Return how many keys the job's Gaussians add to each tile's list, and then to the shared list."""
    delta_shape = (grid.tile_count_y + 1, grid.tile_count_x + 1)
    deltas = np.zeros(1 + math.prod(delta_shape), np.int32)
    accumulate_tile_count_deltas(job.start, job.stop, tile_rects, grid, deltas)
    tile_key_counts = deltas[1:].reshape(delta_shape).cumsum(axis=0, dtype=np.int64).cumsum(axis=1)
    return np.append(tile_key_counts[:-1, :-1], deltas[0])


def _write_key_lists(
    jobs: list[slice],
    key_counts: Longs,
    projection: ProjectionBuffers,
    grid: TileGrid,
    get_scratch_buffer: ScratchAllocator,
) -> tuple[Longs, Longs]:
    """Return the unsorted keys and the list offsets. `key_counts` has one `_count_keys_per_list` result per job."""
    list_offsets = np.concatenate([[0], key_counts.sum(axis=0).cumsum()])
    # Each job writes to a separate range of every list, so the lists are in Gaussian order for any thread count.
    cursors = list_offsets[:-1] + key_counts.cumsum(axis=0) - key_counts
    keys = get_scratch_buffer("keys", int(list_offsets[-1]), np.int64)
    depth_bits = projection.depths.view(np.int32)

    def write_job_keys(job_index: int) -> None:
        job = jobs[job_index]
        write_intersection_keys(job.start, job.stop, depth_bits, projection.tile_rects, grid, cursors[job_index], keys)

    parallel_map(write_job_keys, range(len(jobs)))
    return keys, list_offsets
