"""Removes occluded Gaussians from a long shared list.

A tile that never becomes fully opaque traverses the entire shared list. To shorten it, the nearest Gaussians are
rendered alone as occluders. A Gaussian behind them is culled if every sample that it overlaps is already opaque. This
repeats with the nearest of the remaining Gaussians, and the occluder count doubles each time.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pysplatio.kernels import kernel
from pysplatio.kernels.dtypes import Bytes, Floats, Ints, Longs, float32, int32
from pysplatio.renderer.splats import layout
from pysplatio.renderer.splats.constants import LOG2_MIN_ALPHA, MIN_TRANSMITTANCE
from pysplatio.renderer.splats.cpu.binning import KEY_INDEX_MASK
from pysplatio.runtime.threads import parallel_map, split_into_slices

INITIAL_OCCLUDER_COUNT = 2**11
CULLING_KEYS_PER_JOB = 2**12
# The search for a Gaussian's first visible sample checks whether it can stop after each group of this many rows.
EARLY_EXIT_ROW_INTERVAL = 64
# Culling allocates several values per sample, so it is skipped for larger images.
MAX_CULLING_SAMPLE_COUNT = 2**26
# Each ellipse is shrunk by this much, so that rounding cannot keep a Gaussian for a sample exactly on its edge.
EDGE_TOLERANCE_SAMPLES = 1 / 1024


class UnoccludedSamples(NamedTuple):
    """Counts the samples that are not yet opaque, in any range of a row, in constant time.

    Attributes:
        prefix_counts: Shape (height, width + 1). Element (y, x) counts those samples of row y that are left of x.
        width: The image's width in samples.
        start_row: The first row that has such a sample.
        stop_row: The row after the last that has one.
    """

    prefix_counts: Ints
    width: int
    start_row: int
    stop_row: int


def clamp_to_int(value: float, min_value: int, max_value: int) -> int:
    """Clamp `value` and truncate it. NaN gives `min_value`."""
    value = value if value > float32(min_value) else float32(min_value)
    return int32(value if value < float32(max_value) else float32(max_value))


@kernel
def mark_visible_keys(
    keys: Longs, key_count: int, projected_gaussians: Floats, unoccluded: UnoccludedSamples, is_visible: Bytes
) -> None:
    """Set `is_visible[i]` to whether the Gaussian of `keys[i]` overlaps an unoccluded sample, for i < `key_count`."""
    prefix_counts, width, start_row, stop_row = unoccluded
    for key_index in range(key_count):
        offset = (keys[key_index] & KEY_INDEX_MASK) * layout.PROJECTED_STRIDE
        mean2d_x = projected_gaussians[offset + layout.MEAN2D_X]
        center_row = projected_gaussians[offset + layout.MEAN2D_Y] - float32(0.5)
        v_y = projected_gaussians[offset + layout.V_Y]
        u_y = projected_gaussians[offset + layout.U_Y]
        inverse_u_x = projected_gaussians[offset + layout.INVERSE_U_X]
        # Alpha is at least MIN_ALPHA where u * u + v * v <= squared_radius.
        squared_radius = projected_gaussians[offset + layout.LOG2_OPACITY] - float32(LOG2_MIN_ALPHA)
        half_height = math.sqrt(abs(squared_radius)) / v_y
        next_row = clamp_to_int(center_row - half_height, start_row, stop_row)
        end_row = clamp_to_int(center_row + half_height + float32(1), start_row, stop_row)
        has_visible_sample = 0
        while next_row < end_row and not has_visible_sample:
            for row in range(next_row, min(next_row + EARLY_EXIT_ROW_INTERVAL, end_row)):
                dy = float32(row) - center_row
                max_u = math.sqrt(abs(max(squared_radius - dy * v_y * dy * v_y, float32(0))))
                half_width = max_u * inverse_u_x - float32(EDGE_TOLERANCE_SAMPLES)
                center_column = mean2d_x + float32(0.5) - dy * u_y * inverse_u_x
                left = clamp_to_int(center_column - half_width, 0, width)
                right = clamp_to_int(center_column + half_width, 0, width)
                row_offset = row * (width + 1)
                has_visible_sample |= prefix_counts[row_offset + right] > prefix_counts[row_offset + left]
            next_row += EARLY_EXIT_ROW_INTERVAL
        is_visible[key_index] = has_visible_sample


def cull_occluded_keys(
    keys: Longs,
    projected_gaussians: Floats,
    render_alpha: Callable[[Longs], Floats],
    *,
    sample_count: int,
    tile_count: int,
    min_intersection_count: int,
) -> int:
    """Move the keys that may be visible to the start of `keys`, in their original order, and return their count.

    Args:
        keys: The shared list, sorted front to back.
        projected_gaussians: The Gaussians that the keys index.
        render_alpha: Renders only the Gaussians of some keys, and returns each sample's alpha. Shape (H, W).
        sample_count: The image's sample count, H * W.
        tile_count: The image's tile count.
        min_intersection_count: Culling stops when `tile_count` times the count of remaining keys is at most this.
    """
    key_count = len(keys)
    if sample_count > MAX_CULLING_SAMPLE_COUNT:
        return key_count
    rendered_count = 0
    occluder_count = INITIAL_OCCLUDER_COUNT
    transmittance = np.ones(1, np.float32)
    while True:
        remaining_count = key_count - rendered_count
        if remaining_count * tile_count <= min_intersection_count or remaining_count <= 2 * occluder_count:
            return key_count
        occluder_keys = keys[rendered_count : rendered_count + occluder_count]
        transmittance = transmittance * (1 - render_alpha(occluder_keys))
        rendered_count += occluder_count
        occluder_count *= 2
        remaining_keys = keys[rendered_count:key_count]
        is_visible = _compute_visibility_mask(remaining_keys, projected_gaussians, transmittance > MIN_TRANSMITTANCE)
        visible_keys = remaining_keys[is_visible]
        key_count = rendered_count + len(visible_keys)
        keys[rendered_count:key_count] = visible_keys


def _compute_visibility_mask(
    keys: Longs, projected_gaussians: Floats, is_unoccluded: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """Return, for each key, whether its Gaussian overlaps a true sample of the (H, W) mask `is_unoccluded`."""
    height, width = is_unoccluded.shape
    prefix_counts = np.zeros((height, width + 1), np.int32)
    np.cumsum(is_unoccluded, axis=1, out=prefix_counts[:, 1:])
    unoccluded_rows = np.flatnonzero(prefix_counts[:, -1])
    is_visible = np.zeros(len(keys), np.uint8)
    if len(unoccluded_rows):
        unoccluded = UnoccludedSamples(
            prefix_counts=prefix_counts,
            width=width,
            start_row=int(unoccluded_rows[0]),
            stop_row=int(unoccluded_rows[-1]) + 1,
        )

        def mark_slice(job: slice) -> None:
            mark_visible_keys(keys[job], job.stop - job.start, projected_gaussians, unoccluded, is_visible[job])

        parallel_map(mark_slice, split_into_slices(len(keys), CULLING_KEYS_PER_JOB))
    return is_visible.view(bool)
