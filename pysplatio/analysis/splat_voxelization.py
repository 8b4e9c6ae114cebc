"""Accumulates the opacity and color of Gaussians on a voxel grid.

Each Gaussian is low-pass filtered to the grid's spacing, and its opacity is divided by the factor by which that
enlarged its largest cross-section.
"""

from typing import NamedTuple

import numpy as np

from pysplatio.analysis.opacity_volume import OpacityVolume, compute_foreground_aabb, compute_grid_dimensions
from pysplatio.geometry.gaussians import GAUSSIAN_EXP2_SCALE
from pysplatio.geometry.rotations import quaternions_to_matrices
from pysplatio.geometry.spherical_harmonics import sh_dc_to_rgb
from pysplatio.kernels import kernel
from pysplatio.kernels.dtypes import Doubles, Floats, Ints
from pysplatio.kernels.simd import LANE_COUNT, exp2, load, maximum, store, where
from pysplatio.runtime.threads import parallel_map, split_into_slices
from pysplatio.scene import Scene
from pysplatio.scene.activation import ActivatedSplats, activate_splats
from pysplatio.scene.source import BLOCK_ROWS

# The grid holds the optical depth of a layer whose thickness is this fraction of the box's longest side.
LAYER_THICKNESS_FRACTION = 1 / 64
FILTER_SIGMA_VOXELS = 0.6
CUTOFF_RADIUS_SIGMAS = 3.0
MIN_PEAK_OPTICAL_DEPTH = 1e-3
# Each job fills a slab of this width along x.
SLAB_WIDTH_VOXELS = 16
# A block of Gaussians may update as many voxels as this many passes over the grid, or MIN_VOXEL_BUDGET if that is more.
MAX_GRID_PASSES_PER_BLOCK = 1024
MIN_VOXEL_BUDGET = 2**30

# The offsets in a Gaussian's record, which is in voxel coordinates.
RECORD_MEAN = 0
RECORD_WHITENING_MATRIX = 3  # Row-major 3 x 3. It maps offsets from the mean to standard deviations.
RECORD_PEAK = 12  # The optical depth at the mean.
RECORD_COLOR = 13
RECORD_FLOAT_COUNT = 16
# The grid's channels are the optical depth, and then its products with red, green and blue.
CHANNEL_COUNT = 4
LANE_OFFSETS = np.arange(LANE_COUNT, dtype=np.float32)


class _GaussianBatch(NamedTuple):
    """Gaussians in the layout that `accumulate_gaussians` reads."""

    gaussian_count: int
    records: Floats  # (gaussian_count, RECORD_FLOAT_COUNT)
    voxel_ranges: Ints  # (gaussian_count, 2, 3): the start and the exclusive stop along x, y and z.


class _AccumulatorGrid(NamedTuple):
    """The grid that `accumulate_gaussians` adds to."""

    accumulators: Floats  # (size_x, size_y, CHANNEL_COUNT, channel_stride)
    size_y: int
    channel_stride: int  # size_z + LANE_COUNT, because the last vector of a row can extend beyond size_z.


@kernel
def accumulate_gaussians(
    batch: _GaussianBatch, grid: _AccumulatorGrid, slab_start: int, slab_stop: int, lane_offsets: Floats
) -> None:
    """Add the Gaussians to the voxels whose x is in [slab_start, slab_stop). `lane_offsets` is LANE_OFFSETS."""
    gaussian_count, records, voxel_ranges = batch
    accumulators, size_y, channel_stride = grid
    for index in range(gaussian_count):
        record = index * RECORD_FLOAT_COUNT
        starts = 6 * index
        stops = starts + 3
        for x in range(max(slab_start, voxel_ranges[starts]), min(slab_stop, voxel_ranges[stops])):
            for y in range(voxel_ranges[starts + 1], voxel_ranges[stops + 1]):
                for z in range(voxel_ranges[starts + 2], voxel_ranges[stops + 2], LANE_COUNT):
                    offset_x = x - records[record + RECORD_MEAN]
                    offset_y = y - records[record + RECORD_MEAN + 1]
                    offset_z = load(lane_offsets, 0) + (z - records[record + RECORD_MEAN + 2])
                    squared_distance = 0.0 * offset_z
                    for row in range(record + RECORD_WHITENING_MATRIX, record + RECORD_PEAK, 3):
                        whitened = records[row] * offset_x + records[row + 1] * offset_y + records[row + 2] * offset_z
                        squared_distance += whitened * whitened
                    falloff = exp2(maximum(-GAUSSIAN_EXP2_SCALE * squared_distance, -99.0))
                    is_within_cutoff = squared_distance < CUTOFF_RADIUS_SIGMAS * CUTOFF_RADIUS_SIGMAS
                    optical_depth = where(is_within_cutoff, records[record + RECORD_PEAK] * falloff, 0.0)

                    voxel = (x * size_y + y) * CHANNEL_COUNT * channel_stride + z
                    store(accumulators, voxel, load(accumulators, voxel) + optical_depth)
                    for channel in range(3):
                        voxel += channel_stride
                        color = records[record + RECORD_COLOR + channel]
                        store(accumulators, voxel, load(accumulators, voxel) + optical_depth * color)


def voxelize_splats(
    scene: Scene, aabb: Doubles | None, resolution: int, min_voxel_budget: int = MIN_VOXEL_BUDGET
) -> OpacityVolume:
    """Voxelize the Gaussians of `scene`.

    Args:
        scene: A scene of splats.
        aabb: The box (2, 3) to cover, relative to the scene's origin, or None for a box around the foreground.
        resolution: The number of grid points along the box's longest side.
        min_voxel_budget: The number of voxel updates that a block of Gaussians may always make. A block that exceeds
            its budget is subsampled.
    """
    from scipy.ndimage import map_coordinates

    if aabb is None:
        aabb = compute_foreground_aabb(scene)
    aabb_min = aabb[0]
    voxel_size, shape = compute_grid_dimensions(aabb, resolution)
    size_x, size_y, size_z = shape
    accumulators = np.zeros((size_x, size_y, CHANNEL_COUNT, size_z + LANE_COUNT), np.float32)
    voxel_budget = max(MAX_GRID_PASSES_PER_BLOCK * float(np.prod(shape)), min_voxel_budget)
    for block in split_into_slices(len(scene.splats), BLOCK_ROWS):
        splats, _ = activate_splats(scene.splats[block])
        batch = _build_batch(splats, aabb, resolution, voxel_budget, seed=block.start)
        _accumulate_gaussians_parallel(batch, accumulators)

    def sample_colors(voxel_points: Doubles, normals: Doubles) -> Floats:
        optical_depth, *weighted_colors = (
            map_coordinates(accumulators[:, :, channel], voxel_points.T, order=1, mode="nearest")
            for channel in range(CHANNEL_COUNT)
        )
        return np.column_stack(weighted_colors) / np.maximum(optical_depth, 1e-9)[:, None]

    def voxel_to_scene(voxel_points: Doubles) -> Doubles:
        return aabb_min + voxel_size * voxel_points

    return OpacityVolume(accumulators[:, :, 0, :size_z].copy(), sample_colors, voxel_to_scene)


def _build_batch(
    splats: ActivatedSplats, aabb: Doubles, resolution: int, voxel_budget: float, seed: int
) -> _GaussianBatch:
    """Filter the Gaussians, convert them to voxel coordinates, and drop those that do not contribute."""
    voxel_size, shape = compute_grid_dimensions(aabb, resolution)
    means = (splats.means - aabb[0]) / voxel_size
    scales = np.minimum(splats.scales / np.float64(voxel_size), 1e6)
    filtered_scales = np.hypot(scales, FILTER_SIGMA_VOXELS)
    rotations = quaternions_to_matrices(splats.quats)
    whitening_matrices = (rotations / filtered_scales[:, None]).transpose(0, 2, 1).reshape(-1, 9)

    peaks = splats.opacities * np.sort(scales / filtered_scales)[:, 1:].prod(axis=1)
    # A flat Gaussian counts as filling the layer, because a surface is often many of them, one behind another.
    thicknesses = np.sqrt(2 * np.pi) * filtered_scales.min(axis=1)
    peaks *= np.maximum(LAYER_THICKNESS_FRACTION * resolution / thicknesses, 1)

    half_extents = CUTOFF_RADIUS_SIGMAS * np.linalg.norm(rotations * filtered_scales[:, None], axis=2)
    voxel_ranges = np.ceil([means - half_extents, means + half_extents]).clip(0, shape).transpose(1, 0, 2)
    range_sizes = voxel_ranges[:, 1] - voxel_ranges[:, 0]
    # A Gaussian is haze or sky if four standard deviations along its shortest axis span the box's longest side.
    is_smaller_than_box = scales.min(axis=1) < resolution / 4
    is_kept = (peaks > MIN_PEAK_OPTICAL_DEPTH) & (range_sizes > 0).all(axis=1) & is_smaller_than_box

    keep_probabilities = _compute_keep_probabilities(np.where(is_kept, range_sizes.prod(axis=1), 0), voxel_budget)
    is_kept &= np.random.default_rng(seed).random(len(is_kept)) < keep_probabilities
    colors = sh_dc_to_rgb(splats.sh[:, 0]).clip(0, 1)
    records = np.column_stack([means, whitening_matrices, peaks / keep_probabilities, colors])[is_kept]
    return _GaussianBatch(
        gaussian_count=len(records),
        records=records.astype(np.float32),
        voxel_ranges=np.ascontiguousarray(voxel_ranges[is_kept], np.int32),
    )


def _compute_keep_probabilities(voxel_counts: Doubles, voxel_budget: float) -> Doubles:
    """Return probabilities that subsample the largest Gaussians until the expected voxel updates fit in the budget."""
    max_voxel_count = max(voxel_counts.max(initial=0), 1)
    while np.minimum(voxel_counts, max_voxel_count).sum() > voxel_budget:
        max_voxel_count /= 2
    return np.minimum(max_voxel_count / np.maximum(voxel_counts, 1), 1)


def _accumulate_gaussians_parallel(batch: _GaussianBatch, accumulators: Floats) -> None:
    size_x, size_y, _, channel_stride = accumulators.shape
    grid = _AccumulatorGrid(accumulators=accumulators, size_y=size_y, channel_stride=channel_stride)
    parallel_map(
        lambda slab: accumulate_gaussians(batch, grid, slab.start, slab.stop, LANE_OFFSETS),
        split_into_slices(size_x, SLAB_WIDTH_VOXELS),
    )
