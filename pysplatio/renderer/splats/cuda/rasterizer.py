"""Launches the GPU kernels of the forward and the backward pass of one frame.

The Gaussians are sorted by depth once. Their intersections with tiles then need only a stable sort by tile. That takes
two radix passes at 1080p, where 64-bit keys of tile and depth would take six.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import cupy
import numpy as np

from pysplatio.kernels.cuda.launch import compute_block_count, launch_elementwise, launch_kernel, use_device
from pysplatio.kernels.cuda.source import CudaSource
from pysplatio.renderer.splats.cuda import elementwise
from pysplatio.renderer.splats.cuda.constants import RADIX_BITS, SAMPLE_CHANNEL_COUNT, WARP_CELLS_PER_ROW
from pysplatio.renderer.splats.cuda.sorting import KeyValuePairs, radix_sort_pairs, scan_rows
from pysplatio.renderer.splats.cuda.sources import BACKWARD_SOURCE, FORWARD_SOURCE, INTERSECT_TILES_SOURCE
from pysplatio.renderer.splats.gradient_layout import ACCUMULATOR_FLOAT_COUNT
from pysplatio.renderer.splats.layout import PROJECTED_STRIDE, TILE_SIZE, VIEW_UNIFORM_COUNT
from pysplatio.renderer.splats.packing import PackedSplats
from pysplatio.renderer.splats.projection import CULLED_DEPTH
from pysplatio.renderer.view import View
from pysplatio.renderer.workspace import ScratchAllocator, WorkspacePool
from pysplatio.runtime.errors import GpuCapacityError

# Positive floats have the same order as their bit patterns, so a depth is its own sort key.
DEPTH_KEY_BITS = 32
CULLED_DEPTH_KEY = int(np.float32(CULLED_DEPTH).view(np.uint32))
# The kernels index intersections and samples with 32-bit integers, also in the excess threads of the last block.
MAX_INTERSECTION_COUNT = 2**31 - 2**16
MAX_FRAME_SAMPLE_COUNT = 2**30


@dataclass(frozen=True)
class CudaTileIntersections:
    """The projected Gaussians of one view, listed by tile and front to back. All arrays are flat and on the device.

    Attributes:
        view_uniforms: float32, the VIEW_UNIFORM_COUNT uniforms and then the background color.
        projected_gaussians: float32, (Gaussian count, PROJECTED_STRIDE).
        gaussian_indices: uint32, the Gaussian of each intersection.
        keys: uint32, the tile index and the culled cells of each intersection.
        tile_ranges: uint32, (tile count, 2), the start and the end of each tile's intersections.
        get_scratch_buffer: The workspace that holds these arrays.
    """

    view_uniforms: Any
    projected_gaussians: Any
    gaussian_indices: Any
    keys: Any
    tile_ranges: Any
    get_scratch_buffer: ScratchAllocator

    def launch_tile_kernel(self, source: CudaSource, name: str, view: View, /, **arguments: Any) -> None:
        """Launch a kernel that traverses the tiles. `arguments` are those that are particular to that kernel."""
        tile_count_x, tile_count_y = view.count_tiles(TILE_SIZE)
        width, height = view.supersampled_size
        launch_kernel(
            source,
            name,
            tile_count_x * tile_count_y * WARP_CELLS_PER_ROW,
            projected_gaussians=self.projected_gaussians,
            gaussian_indices=self.gaussian_indices,
            keys=self.keys,
            tile_ranges=self.tile_ranges,
            tile_count_x=tile_count_x,
            width=width,
            height=height,
            **arguments,
        )


@dataclass(frozen=True)
class _Projection:
    """The outputs of `project_forward_kernel`."""

    projected_gaussians: Any
    depths: Any
    tile_corners: Any
    tile_extents: Any


class CudaRasterizer:
    """Keeps a copy of packed Gaussians on the current GPU, and renders views of them. Threads may share it."""

    def __init__(self, splats: PackedSplats) -> None:
        self.device = cupy.cuda.Device()
        self._gaussian_count = splats.padded_count
        self._sh_degree = splats.sh_degree
        self._workspace_pool = WorkspacePool(cupy.empty)
        with use_device(self.device):
            self.geometry = cupy.asarray(splats.geometry)
            self.sh = cupy.asarray(splats.sh)
            self._gaussian_count_on_device = cupy.asarray(np.array([splats.padded_count], np.uint64))

    def render_view(self, view: View) -> tuple[Any, Any, Any]:
        """Return RGB, (height, width, 3), and alpha and depth, (height, width), as float32 arrays on the device."""
        with self.intersect_tiles(view) as intersections:
            return self.rasterize_forward(intersections, view)

    @contextmanager
    def intersect_tiles(self, view: View) -> Iterator[CudaTileIntersections]:
        """Project the Gaussians and list them by tile. The result is valid only inside the `with` block.

        Raises:
            GpuCapacityError: If the view has too many samples or intersections, or the GPU runs out of memory.
        """
        sample_count = math.prod(view.supersampled_size)
        if sample_count > MAX_FRAME_SAMPLE_COUNT:
            raise GpuCapacityError(
                f"the frame has {sample_count:,} samples, and the GPU renders at most {MAX_FRAME_SAMPLE_COUNT:,}"
            )
        tile_count_x, tile_count_y = view.count_tiles(TILE_SIZE)
        tile_count = tile_count_x * tile_count_y
        tile_key_bits = count_tile_key_bits(tile_count)
        tile_mask = (1 << tile_key_bits) - 1
        with use_device(self.device), self._workspace_pool.acquire_workspace() as get_scratch_buffer:
            view_uniforms = get_scratch_buffer("view uniforms", VIEW_UNIFORM_COUNT + 3, np.float32)
            view_uniforms.set(np.append(view.pack_uniforms(TILE_SIZE), np.array(view.background, np.float32)))
            projection = self._project_gaussians(view_uniforms, get_scratch_buffer)
            intersections = self._generate_intersections(projection, tile_count_x, get_scratch_buffer)
            launch_elementwise(
                elementwise.write_cell_masks,
                intersections.max_length,
                intersection_count=intersections.max_length,
                keys=intersections.keys,
                gaussian_indices=intersections.values,
                projected_gaussians=projection.projected_gaussians,
                tile_count_x=tile_count_x,
                tile_mask=tile_mask,
            )
            intersections = radix_sort_pairs(get_scratch_buffer, "tile", intersections, tile_key_bits)

            tile_ranges = get_scratch_buffer("tile ranges", 2 * tile_count, np.uint32)
            tile_ranges.fill(0)
            launch_elementwise(
                elementwise.find_tile_ranges,
                intersections.max_length,
                intersection_count=intersections.length,
                keys=intersections.keys,
                tile_mask=tile_mask,
                tile_ranges=tile_ranges,
            )
            yield CudaTileIntersections(
                view_uniforms=view_uniforms,
                projected_gaussians=projection.projected_gaussians,
                gaussian_indices=intersections.values,
                keys=intersections.keys,
                tile_ranges=tile_ranges,
                get_scratch_buffer=get_scratch_buffer,
            )

    def rasterize_forward(self, intersections: CudaTileIntersections, view: View) -> tuple[Any, Any, Any]:
        """Blend the intersections, and return the arrays of `render_view`."""
        sample_count = math.prod(view.supersampled_size)
        sample_buffer = intersections.get_scratch_buffer("samples", SAMPLE_CHANNEL_COUNT * sample_count, np.float32)
        intersections.launch_tile_kernel(FORWARD_SOURCE, "rasterize_forward", view, sample_buffer=sample_buffer)

        width, height = view.camera.size
        pixel_count = width * height
        rgb = cupy.empty(3 * pixel_count, np.float32)
        alpha = cupy.empty(pixel_count, np.float32)
        depth = cupy.empty(pixel_count, np.float32)
        launch_elementwise(
            elementwise.resolve_pixels,
            pixel_count,
            pixel_count=pixel_count,
            width=width,
            supersample=view.supersample,
            sample_buffer=sample_buffer,
            background=intersections.view_uniforms[VIEW_UNIFORM_COUNT:],
            rgb=rgb,
            alpha=alpha,
            depth=depth,
        )
        return rgb.reshape(height, width, 3), alpha.reshape(height, width), depth.reshape(height, width)

    def rasterize_backward(
        self, intersections: CudaTileIntersections, view: View, *, rgb: Any, grad_rgb: Any, gradients: Any
    ) -> None:
        """Backpropagate the gradient of a loss from the image to the Gaussians.

        The sums are added atomically, so their last digits differ from run to run.

        Args:
            intersections: Those of the forward pass.
            view: That of the forward pass. It must not be supersampled.
            rgb: The image of the forward pass, flat.
            grad_rgb: The gradient of the loss with respect to `rgb`, flat.
            gradients: The output, in the AoSoA layout of `gradient_layout`.
        """
        accumulator_size = self._gaussian_count * ACCUMULATOR_FLOAT_COUNT
        accumulators = intersections.get_scratch_buffer("accumulators", accumulator_size, np.float32)
        accumulators.fill(0)
        intersections.launch_tile_kernel(
            BACKWARD_SOURCE, "rasterize_backward", view, rgb=rgb, grad_rgb=grad_rgb, accumulators=accumulators
        )
        launch_elementwise(
            elementwise.project_backward_kernel,
            self._gaussian_count,
            gaussian_count=self._gaussian_count,
            accumulators=accumulators,
            projected_gaussians=intersections.projected_gaussians,
            geometry=self.geometry,
            sh=self.sh,
            sh_degree=self._sh_degree,
            view_uniforms=intersections.view_uniforms,
            gradients=gradients,
        )

    def _project_gaussians(self, view_uniforms: Any, get_scratch_buffer: ScratchAllocator) -> _Projection:
        count = self._gaussian_count
        projection = _Projection(
            projected_gaussians=get_scratch_buffer("projected gaussians", count * PROJECTED_STRIDE, np.float32),
            depths=get_scratch_buffer("depths", count, np.float32),
            tile_corners=get_scratch_buffer("tile corners", count, np.int32),
            tile_extents=get_scratch_buffer("tile extents", count, np.int32),
        )
        launch_elementwise(
            elementwise.project_forward_kernel,
            count,
            gaussian_count=count,
            geometry=self.geometry,
            sh=self.sh,
            sh_degree=self._sh_degree,
            view_uniforms=view_uniforms,
            **vars(projection),
        )
        return projection

    def _generate_intersections(
        self, projection: _Projection, tile_count_x: int, get_scratch_buffer: ScratchAllocator
    ) -> KeyValuePairs:
        """Return the tile indices (as keys) and Gaussian indices (as values) of all intersections, front to back."""
        depths = KeyValuePairs(
            keys=projection.depths.view(np.uint32),
            values=None,
            length=self._gaussian_count_on_device,
            max_length=self._gaussian_count,
        )
        visible = radix_sort_pairs(get_scratch_buffer, "depth", depths, DEPTH_KEY_BITS, CULLED_DEPTH_KEY)

        block_count = compute_block_count(self._gaussian_count, INTERSECT_TILES_SOURCE.threads_per_block)
        block_offsets = get_scratch_buffer("block offsets", block_count, np.uint32)
        count_on_device = get_scratch_buffer("intersection count", 1, np.uint64)
        launch_kernel(
            INTERSECT_TILES_SOURCE,
            "count_intersections",
            block_count,
            depth_order=visible.values,
            visible_count=visible.length,
            tile_extents=projection.tile_extents,
            block_intersection_counts=block_offsets,
        )
        scan_rows(block_offsets, row_count=1, row_length=block_count, row_totals=count_on_device)
        # This is the only synchronization in a frame. The host needs the count to size the buffers.
        count = int(count_on_device.get()[0])
        if count > MAX_INTERSECTION_COUNT:
            raise GpuCapacityError(
                f"the view has {count:,} intersections of Gaussians with tiles, "
                f"and the GPU sorts at most {MAX_INTERSECTION_COUNT:,}"
            )

        tile_indices = get_scratch_buffer("tile indices", count, np.uint32)
        gaussian_indices = get_scratch_buffer("gaussian indices", count, np.uint32)
        launch_kernel(
            INTERSECT_TILES_SOURCE,
            "write_intersections",
            block_count,
            depth_order=visible.values,
            visible_count=visible.length,
            tile_corners=projection.tile_corners,
            tile_extents=projection.tile_extents,
            block_offsets=block_offsets,
            tile_count_x=tile_count_x,
            tile_indices=tile_indices,
            gaussian_indices=gaussian_indices,
        )
        return KeyValuePairs(keys=tile_indices, values=gaussian_indices, length=count_on_device, max_length=count)


def count_tile_key_bits(tile_count: int) -> int:
    """Return the number of bits of the largest tile index, rounded up to a positive number of radix digits."""
    index_bits = max(tile_count - 1, 1).bit_length()
    return math.ceil(index_bits / RADIX_BITS) * RADIX_BITS
