"""Estimates a lower bound on a job's run time on this machine, from the bytes that it moves and its blend count."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

import pysplatio as sio
from benchmarks.common import measure_median_seconds
from pysplatio.kernels import kernel
from pysplatio.kernels.dtypes import Floats, Longs
from pysplatio.kernels.simd import LANE_COUNT, atomic_add, atomic_fetch_add, load, store
from pysplatio.renderer.splats.cpu.forward import blend_gaussian
from pysplatio.renderer.splats.cpu.rasterizer import CpuRasterizer
from pysplatio.renderer.splats.cpu.tile_buffer import CELLS_PER_ROW, clear_tile_buffer
from pysplatio.renderer.splats.cpu.traversal import (
    Tile,
    TileLists,
    TileWorkspace,
    get_tile,
    sort_tile_keys,
    traverse_tile,
)
from pysplatio.renderer.splats.packing import pack_splats
from pysplatio.renderer.view import View
from pysplatio.runtime.threads import get_thread_count, parallel_map, split_into_slices

# The vector instructions that blend a Gaussian into a cell of 16 samples: 5 for the exponent, 9 for alpha, and 6 for
# the accumulators.
BLEND_INSTRUCTIONS = 20
# `multiply_and_add` has this many independent dependency chains, which hide the latency of a multiply-add.
FMA_CHAIN_COUNT = 8
FMA_ITERATION_COUNT = 10**7
# The size of the buffer with which copying and writing are measured.
PROBE_BYTES = 2**28
COPY_BYTES_PER_JOB = 2**25
MEASUREMENT_REPEAT_COUNT = 5


@kernel
def multiply_and_add(values: Floats, iteration_count: int) -> None:
    """Run FMA_CHAIN_COUNT vector multiply-adds per iteration. `values` must hold 4 * LANE_COUNT floats."""
    x0 = load(values, 0)
    x1 = load(values, LANE_COUNT)
    x2 = load(values, 2 * LANE_COUNT)
    x3 = load(values, 3 * LANE_COUNT)
    x4 = x0 + 1.0
    x5 = x1 + 1.0
    x6 = x2 + 1.0
    x7 = x3 + 1.0
    for _ in range(iteration_count):
        x0 = x0 * 0.5 + 1.0
        x1 = x1 * 0.5 + 1.0
        x2 = x2 * 0.5 + 1.0
        x3 = x3 * 0.5 + 1.0
        x4 = x4 * 0.5 + 1.0
        x5 = x5 * 0.5 + 1.0
        x6 = x6 * 0.5 + 1.0
        x7 = x7 * 0.5 + 1.0
    # The store keeps the compiler from deleting the loop.
    store(values, 0, x0 + x1 + x2 + x3 + x4 + x5 + x6 + x7)


def blend_and_count_cells(
    projected_gaussians: Floats, offset: int, cell_mask: int, tile: Tile, workspace: TileWorkspace, blend_count: Longs
) -> None:
    """Blend one Gaussian, and add its cell count to `blend_count[0]`. This is a `traverse_tile` visitor."""
    blend_gaussian(projected_gaussians, offset, cell_mask, tile, workspace, 0)
    cell_count = 0
    for cell_index in range(CELLS_PER_ROW * CELLS_PER_ROW):
        cell_count += cell_mask >> cell_index & 1
    atomic_add(blend_count, 0, cell_count)


@kernel
def count_tile_blends(lists: TileLists, workspace: TileWorkspace, width: int, height: int, blend_count: Longs) -> None:
    """Blend tiles as the forward pass does, and add the count of blended cells to `blend_count[0]`."""
    for _ in range(lists.tile_count):
        queue_index = atomic_fetch_add(lists.queue_cursor)
        if queue_index >= lists.tile_count:
            return
        tile_index = lists.queue[queue_index]
        sort_tile_keys(lists, tile_index, workspace)
        tile = get_tile(lists, tile_index, width, height, supersample=1)
        clear_tile_buffer(workspace.tile_buffer)
        traverse_tile(blend_and_count_cells, blend_count, lists, tile, workspace)


def count_cell_blends(scene: sio.Scene, cameras: list[sio.Camera], supersample: int = 1) -> int:
    """Count how many times rendering all the `cameras` blends a Gaussian into a cell of 16 samples."""
    rasterizer = CpuRasterizer(pack_splats(scene.splats))
    blend_count = np.zeros(1, np.int64)
    for camera in cameras:
        width = camera.width * supersample
        height = camera.height * supersample
        view = View(camera.resized((width, height)), scene.mode, scene.origin, background=(0, 0, 0), supersample=1)
        with rasterizer.intersect_tiles(view) as intersections:
            intersections.launch_tile_kernel(count_tile_blends, width, height, blend_count)
    return int(blend_count[0])


@dataclass(frozen=True)
class MachineThroughput:
    """The peak throughput of this machine.

    Attributes:
        copy_bytes_per_second: Bytes copied in memory per second, on all cores.
        write_bytes_per_second: Bytes written to a file per second.
        fma_per_second: Multiply-adds of 16 floats per second, on all cores.
    """

    copy_bytes_per_second: float
    write_bytes_per_second: float
    fma_per_second: float

    @classmethod
    def measure_throughput(cls, scratch_directory: Path) -> "MachineThroughput":
        """Measure the throughput, with a temporary file in `scratch_directory`."""
        source = np.ones(PROBE_BYTES, np.uint8)
        target = np.ones(PROBE_BYTES, np.uint8)
        probe_path = scratch_directory / "probe"
        thread_values = [np.ones(4 * LANE_COUNT, np.float32) for _ in range(get_thread_count())]

        def copy_memory() -> None:
            jobs = split_into_slices(PROBE_BYTES, COPY_BYTES_PER_JOB)
            parallel_map(lambda job: np.copyto(target[job], source[job]), jobs)

        def write_file() -> None:
            probe_path.write_bytes(source.data)

        def run_multiply_adds() -> None:
            parallel_map(lambda values: multiply_and_add(values, FMA_ITERATION_COUNT), thread_values)

        copy_seconds, write_seconds, compute_seconds = measure_median_seconds(
            [copy_memory, write_file, run_multiply_adds],
            MEASUREMENT_REPEAT_COUNT,
            lambda: probe_path.unlink(missing_ok=True),
        )
        return cls(
            copy_bytes_per_second=PROBE_BYTES / copy_seconds,
            write_bytes_per_second=PROBE_BYTES / write_seconds,
            fma_per_second=len(thread_values) * FMA_CHAIN_COUNT * FMA_ITERATION_COUNT / compute_seconds,
        )

    def estimate_min_seconds(self, bytes_read: float = 0, bytes_written: float = 0, blend_count: float = 0) -> float:
        """Return the minimum time to read and write these byte counts and to do `blend_count` cell blends."""
        blend_seconds = blend_count * BLEND_INSTRUCTIONS / self.fma_per_second
        return bytes_read / self.copy_bytes_per_second + bytes_written / self.write_bytes_per_second + blend_seconds
