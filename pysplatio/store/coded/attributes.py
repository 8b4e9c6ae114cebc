"""Converts between the attributes of Gaussians and the codec's columns. Section 4 of spec/coded.md defines them.

The columns are chosen so that quantization steps of equal size cause about equal error in the image.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pysplatio.kernels.dtypes import Doubles, Floats, Ints, Longs
from pysplatio.scene import Splats
from pysplatio.scene.activation import ActivatedSplats
from pysplatio.scene.canonical import quaternions_to_swing_twist
from pysplatio.scene.splats import compute_clamped_logits
from pysplatio.store.coded import predictor
from pysplatio.store.coded.octree import invert_log_warp

# No decoded scale is smaller than this fraction of `filter_radius_world`.
MIN_DECODED_SCALE_FRACTION = 0.05
MIN_ENCODED_OPACITY = 1e-3


@dataclass(frozen=True)
class QuantizationGrid:
    """The constants of a scene that map the codec's values to world units and colors.

    The grid point p lies at `center + half_extent * invert_log_warp(min_corner + p * cell_size)`.

    Attributes:
        center: The center of the region in which the grid is uniform, relative to the scene's origin. Shape (3,).
        half_extent: Half the side of that region, in world units.
        min_corner: The grid's minimum corner in warped coordinates. Shape (3,).
        cell_size: The side of a level-0 octree cell in warped coordinates.
        filter_radius_world: The radius of the screen-space filter in world units. It is added to each scale before
            coding, because changes far below it are invisible.
        color_basis: Each row is the RGB color that one coded channel represents. Shape (3, 3).
    """

    center: Doubles
    half_extent: float
    min_corner: Doubles
    cell_size: float
    filter_radius_world: float
    color_basis: Doubles

    def dequantize_positions(self, half_cells: Any, axis: int | slice) -> Doubles:
        """Convert coordinates along `axis` from units of half a level-0 cell to positions in the scene."""
        warped = self.min_corner[axis] + half_cells * (self.cell_size / 2)
        return self.center[axis] + self.half_extent * invert_log_warp(warped)


def convert_splats_to_columns(splats: ActivatedSplats, grid: QuantizationGrid) -> Floats:
    """Return the unquantized columns (N, column_count) of Gaussians whose axes are in canonical order.

    The octree level, step and SH degree columns are left at zero.
    """
    columns = np.zeros((len(splats), predictor.get_column_count(splats.sh_degree)), np.float32)
    intermediate, minor, major = (splats.scales / np.float32(grid.filter_radius_world) + 1).T
    columns[:, predictor.COLUMN_MAJOR_SCALE] = np.log2(major)
    columns[:, predictor.COLUMN_INTERMEDIATE_SCALE] = np.log2(intermediate)
    columns[:, predictor.COLUMN_MINOR_SCALE_RATIO] = minor / intermediate
    columns[:, predictor.COLUMN_OPACITY] = np.log2(np.maximum(splats.opacities, MIN_ENCODED_OPACITY))
    columns[:, predictor.COLUMN_SWING_X : predictor.FIRST_SH_COLUMN] = quaternions_to_swing_twist(splats.quats)
    colors = splats.sh.reshape(-1, 3) @ grid.color_basis.T.astype(np.float32)
    columns[:, predictor.FIRST_SH_COLUMN :] = colors.reshape(len(splats), -1)
    return columns


def convert_columns_to_splats(cell_centers: Longs, values: Ints, grid: QuantizationGrid, output: Splats) -> None:
    """Fill the N rows of `output` from `cell_centers` (3, N) and the fixed-point `values` (N, column_count)."""
    for axis, half_cells in enumerate(cell_centers):
        output.means[:, axis] = grid.dequantize_positions(half_cells, axis)

    to_float = np.float32(1 / predictor.FIXED_POINT_ONE)
    columns = np.ascontiguousarray(values[:, : predictor.FIRST_SH_COLUMN].T) * to_float
    _decode_log_scales(columns, grid.filter_radius_world, output.log_scales)
    output.opacity_logits[:] = compute_clamped_logits(np.exp2(np.minimum(columns[predictor.COLUMN_OPACITY], 0)))
    _decode_quaternions(columns, output.quats)

    colors = values[:, predictor.FIRST_SH_COLUMN :].astype(np.float32).reshape(-1, 3)
    to_rgb = (grid.color_basis / predictor.FIXED_POINT_ONE).astype(np.float32)
    np.matmul(colors, to_rgb, out=output.sh.reshape(-1, 3))


def _decode_log_scales(columns: Floats, filter_radius_world: float, log_scales: Floats) -> None:
    major, intermediate = np.exp2(
        columns[[predictor.COLUMN_MAJOR_SCALE, predictor.COLUMN_INTERMEDIATE_SCALE]].clip(0, 100)
    )
    minor = intermediate * columns[predictor.COLUMN_MINOR_SCALE_RATIO].clip(0, 2)
    log_filter_radius = np.float32(np.log(filter_radius_world))
    for axis, filtered_scale in enumerate((intermediate, minor, major)):
        log_scales[:, axis] = np.log(np.maximum(filtered_scale - 1, MIN_DECODED_SCALE_FRACTION)) + log_filter_radius


def _decode_quaternions(columns: Floats, quats: Floats) -> None:
    """Multiply the swing quaternion (w, x, y, 0) by the twist about the z axis."""
    x, y, half_twist = columns[predictor.COLUMN_SWING_X :] / 2
    w = np.sqrt(np.maximum(1 - x * x - y * y, 0))
    cosine = np.cos(half_twist)
    sine = np.sin(half_twist)
    quats[:, 0] = w * cosine
    quats[:, 1] = x * cosine + y * sine
    quats[:, 2] = y * cosine - x * sine
    quats[:, 3] = w * sine
