"""Measures the squared image error that removing or perturbing each Gaussian would cause.

Each tile is blended, and then traversed front to back again. The color behind a Gaussian is the final color minus the
contributions passed so far. The error of removing it is therefore exact, and a sample stores only that remainder.
The errors of geometric perturbations are derived from the removal error.
"""

from typing import NamedTuple

import numpy as np

from pysplatio.kernels import kernel
from pysplatio.kernels.dtypes import Floats, Longs, int64
from pysplatio.kernels.simd import (
    LANE_COUNT,
    Lanes,
    atomic_add,
    atomic_fetch_add,
    count_trailing_zeros,
    load,
    minimum,
    reduce_sum,
    store,
    where,
)
from pysplatio.renderer.splats import layout
from pysplatio.renderer.splats.cpu.forward import blend_gaussian
from pysplatio.renderer.splats.cpu.rasterizer import CpuRasterizer
from pysplatio.renderer.splats.cpu.tile_buffer import (
    BLUE_OFFSET,
    CELL_STRIDE,
    DEPTH_OFFSET,
    GREEN_OFFSET,
    RED_OFFSET,
    SCANLINE_OFFSET,
    TRANSMITTANCE_OFFSET,
    clear_tile_buffer,
)
from pysplatio.renderer.splats.cpu.traversal import (
    Tile,
    TileLists,
    TileWorkspace,
    compute_cell_alpha,
    get_tile,
    load_tile_local_gaussian,
    sort_tile_keys,
    traverse_tile,
)
from pysplatio.renderer.splats.packing import pack_splats
from pysplatio.renderer.splats.projection import (
    OVERFLOW_LIMIT,
    load_rotation_matrix,
    load_scales,
    project_whitened_axis,
)
from pysplatio.renderer.view import View
from pysplatio.runtime.threads import parallel_map, split_into_slices
from pysplatio.scene import Splats

# The sensitivity terms. Each is the squared error that one unit of a change to a Gaussian causes.
COLOR_TERM = 0  # Adding 1 to one color channel.
REMOVAL_TERM = 1  # Removing the Gaussian.
POSITION_TERM = 2  # Translating it by one scene unit, averaged over its three axes.
MAJOR_SCALE_TERM = 3  # Multiplying the largest scale by e.
INTERMEDIATE_SCALE_TERM = 4  # Multiplying the intermediate scale by e.
MINOR_SCALE_TERM = 5  # Adding the intermediate scale to the smallest.
SWING_TERM = 6  # Tilting the major axis by one radian.
TWIST_TERM = 7  # Rotating by one radian about the major axis.
SENSITIVITY_TERM_COUNT = 8
# The terms before this index are measured by rasterization, and the others are derived.
RASTERIZED_TERM_COUNT = POSITION_TERM

# Squared errors are summed as integer multiples of this, so that the order of threads cannot change the result.
ERROR_FIXED_POINT_STEP = 2.0**-28
# One Gaussian's squared error in one tile is clamped to this, so that the fixed-point sum does not overflow.
MAX_TILE_ERROR = 1e5
SENSITIVITY_ROWS_PER_JOB = 2**15
# The first-order effect of growing a zero scale is zero. The minor scale's term is therefore evaluated as if that scale
# had already grown by one step, which is this fraction of the intermediate scale.
MINOR_SCALE_STEP = 0.03

# The squared effect of a Gaussian is a Gaussian with half the variance. These are its moments in whitened coordinates.
SECOND_MOMENT = 0.5
FOURTH_MOMENT = 0.75

# In the second traversal, the depth channel of the tile buffer holds the transmittance after all the Gaussians.
FINAL_TRANSMITTANCE_OFFSET = DEPTH_OFFSET

Vector2 = tuple[Lanes, Lanes]


class ViewErrors(NamedTuple):
    """The squared errors that were measured in one view, with the projection that they belong to.

    Attributes:
        fixed_point_errors: RASTERIZED_TERM_COUNT sums for each Gaussian, in units of ERROR_FIXED_POINT_STEP.
        weight: The factor on each error, which is the view's weight divided by its count of RGB values.
        projected_gaussians: PROJECTED_STRIDE floats for each Gaussian.
        uniforms: The view uniforms.
    """

    fixed_point_errors: Longs
    weight: float
    projected_gaussians: Floats
    uniforms: Floats


class SensitivityOutputs(NamedTuple):
    """The outputs of `accumulate_sensitivity_terms`.

    Attributes:
        term_totals: An AoSoA array with SENSITIVITY_TERM_COUNT components, to which the view's terms are added.
        color_sensitivity: One float for each Gaussian, which is set to the view's COLOR_TERM.
    """

    term_totals: Floats
    color_sensitivity: Floats


def accumulate_gaussian_errors(
    projected_gaussians: Floats,
    offset: int,
    cell_mask: int,
    tile: Tile,
    workspace: TileWorkspace,
    fixed_point_errors: Longs,
) -> None:
    """Add one Gaussian's COLOR_TERM and REMOVAL_TERM in one tile. This is a `traverse_tile` visitor.

    The color channels of the tile buffer hold the contributions of this Gaussian and of all those behind it.
    """
    tile_buffer = workspace.tile_buffer
    gaussian = load_tile_local_gaussian(projected_gaussians, offset, tile)
    # A literal 0.0 would be typed as a scalar, not as a vector.
    zero = load(workspace.sample_grid, 0) * 0.0
    removal_error = zero
    color_error = zero
    while cell_mask:
        cell_index = count_trailing_zeros(cell_mask)
        cell_mask ^= 1 << cell_index
        cell = cell_index * CELL_STRIDE
        alpha, _, _ = compute_cell_alpha(gaussian, workspace.sample_grid, cell_index)
        transmittance = load(tile_buffer, cell + TRANSMITTANCE_OFFSET)
        weight = transmittance * alpha
        # Removing the Gaussian increases everything behind it by this fraction.
        disocclusion = alpha / (1.0 - alpha)
        store(tile_buffer, cell + TRANSMITTANCE_OFFSET, transmittance - weight)

        # The mean error over black and white backgrounds is the error over gray, plus the square of half the
        # difference between the two, in each of three channels. Both involve the gray that the removal reveals.
        revealed_gray = 0.5 * disocclusion * load(tile_buffer, cell + FINAL_TRANSMITTANCE_OFFSET)
        removal_error += 3.0 * revealed_gray * revealed_gray
        for channel, component in ((RED_OFFSET, layout.RED), (GREEN_OFFSET, layout.GREEN), (BLUE_OFFSET, layout.BLUE)):
            contribution = weight * projected_gaussians[offset + component]
            color_behind = load(tile_buffer, cell + channel) - contribution
            store(tile_buffer, cell + channel, color_behind)
            difference = contribution - disocclusion * color_behind - revealed_gray
            removal_error += difference * difference
        color_error += weight * weight

    gaussian_index = offset // layout.PROJECTED_STRIDE
    for term, error in ((COLOR_TERM, color_error), (REMOVAL_TERM, removal_error)):
        fixed_point_error = int64(min(MAX_TILE_ERROR, reduce_sum(error)) / ERROR_FIXED_POINT_STEP)
        atomic_add(fixed_point_errors, RASTERIZED_TERM_COUNT * gaussian_index + term, fixed_point_error)


@kernel
def accumulate_tile_errors(
    lists: TileLists, workspace: TileWorkspace, width: int, height: int, fixed_point_errors: Longs
) -> None:
    """Add the errors in each tile to `fixed_point_errors`, which has RASTERIZED_TERM_COUNT elements per Gaussian."""
    tile_buffer = workspace.tile_buffer
    for _ in range(lists.tile_count):
        queue_index = atomic_fetch_add(lists.queue_cursor)
        if queue_index >= lists.tile_count:
            return
        tile_index = lists.queue[queue_index]
        sort_tile_keys(lists, tile_index, workspace)
        tile = get_tile(lists, tile_index, width, height, supersample=1)
        clear_tile_buffer(tile_buffer)
        traverse_tile(blend_gaussian, 0, lists, tile, workspace)
        for cell in range(0, SCANLINE_OFFSET, CELL_STRIDE):
            store(tile_buffer, cell + FINAL_TRANSMITTANCE_OFFSET, load(tile_buffer, cell + TRANSMITTANCE_OFFSET))
            store(tile_buffer, cell + TRANSMITTANCE_OFFSET, 1.0)
        traverse_tile(accumulate_gaussian_errors, fixed_point_errors, lists, tile, workspace)


def decode_weighted_error(view: ViewErrors, gaussian_index: int, term: int) -> float:
    """Return one rasterized term of one Gaussian as a float, multiplied by the view's weight."""
    return view.fixed_point_errors[RASTERIZED_TERM_COUNT * gaussian_index + term] * ERROR_FIXED_POINT_STEP * view.weight


def compute_squared_norm_2d(vector: Vector2) -> Lanes:
    """Return the squared length of a 2D vector."""
    u, v = vector
    return u * u + v * v


def compute_rotation_sensitivity(first_axis: Vector2, second_axis: Vector2, variance_difference: Lanes) -> Lanes:
    """Return the error of a one-radian rotation in the plane of two whitened axes, relative to the removal error."""
    first_u, first_v = first_axis
    second_u, second_v = second_axis
    dot = first_u * second_u + first_v * second_v
    squared_difference = variance_difference * variance_difference
    # The mean of (p . first_axis)^2 (p . second_axis)^2 over points p of variance 1/2, by Isserlis's theorem.
    moment = 0.5 * dot * dot + 0.25 * compute_squared_norm_2d(first_axis) * compute_squared_norm_2d(second_axis)
    return squared_difference * moment


def compute_geometric_terms(
    view: ViewErrors, geometry: Floats, block_start: int, filter_radius_world: float
) -> tuple[Lanes, ...]:
    """Return the terms from POSITION_TERM to TWIST_TERM of one AoSoA block, relative to the removal error.

    The model is that a Gaussian's effect on the image has the shape of its projection, and deforms with it.
    """
    offset = block_start * layout.GEOMETRY_COMPONENT_COUNT
    # In canonical order, the local x axis is the intermediate one, y the minor and z the major.
    r00, r01, r02, r10, r11, r12, r20, r21, r22 = load_rotation_matrix(geometry, offset)
    intermediate, minor, major = load_scales(geometry, offset)
    intermediate_axis = project_whitened_axis(view.uniforms, view.projected_gaussians, block_start, r00, r10, r20)
    minor_axis = project_whitened_axis(view.uniforms, view.projected_gaussians, block_start, r01, r11, r21)
    major_axis = project_whitened_axis(view.uniforms, view.projected_gaussians, block_start, r02, r12, r22)

    # Half the change in whitened variance that one unit of each scale term causes.
    major_growth = major * (major + filter_radius_world) * compute_squared_norm_2d(major_axis)
    intermediate_growth = (
        intermediate * (intermediate + filter_radius_world) * compute_squared_norm_2d(intermediate_axis)
    )
    stepped_minor = minor + MINOR_SCALE_STEP * intermediate
    minor_growth = stepped_minor * (intermediate + filter_radius_world) * compute_squared_norm_2d(minor_axis)

    position_term = (
        compute_squared_norm_2d(major_axis)
        + compute_squared_norm_2d(intermediate_axis)
        + compute_squared_norm_2d(minor_axis)
    ) * (SECOND_MOMENT / 3)
    major_term = FOURTH_MOMENT * major_growth * major_growth
    intermediate_term = FOURTH_MOMENT * intermediate_growth * intermediate_growth
    minor_term = FOURTH_MOMENT * minor_growth * minor_growth
    swing_term = 0.5 * (
        compute_rotation_sensitivity(major_axis, intermediate_axis, major * major - intermediate * intermediate)
        + compute_rotation_sensitivity(major_axis, minor_axis, major * major - minor * minor)
    )
    twist_term = compute_rotation_sensitivity(
        intermediate_axis, minor_axis, intermediate * intermediate - minor * minor
    )
    return position_term, major_term, intermediate_term, minor_term, swing_term, twist_term


@kernel
def accumulate_sensitivity_terms(
    start: int,
    stop: int,
    view: ViewErrors,
    geometry: Floats,
    filter_radius_world: float,
    lane_buffer: Floats,
    outputs: SensitivityOutputs,
) -> None:
    """Add one view's terms for the Gaussians from `start` to `stop`, which must both be multiples of LANE_COUNT.

    `lane_buffer` is LANE_COUNT floats of scratch memory. The per-Gaussian arrays must hold at least `stop` Gaussians.
    """
    term_totals = outputs.term_totals
    for block_start in range(start, stop, LANE_COUNT):
        block_offset = block_start * SENSITIVITY_TERM_COUNT
        for lane in range(LANE_COUNT):
            gaussian_index = block_start + lane
            for term in range(RASTERIZED_TERM_COUNT):
                term_totals[block_offset + term * LANE_COUNT + lane] += decode_weighted_error(
                    view, gaussian_index, term
                )
            lane_buffer[lane] = decode_weighted_error(view, gaussian_index, REMOVAL_TERM)
            outputs.color_sensitivity[gaussian_index] = decode_weighted_error(view, gaussian_index, COLOR_TERM)

        removal_error = load(lane_buffer, 0)
        term_offset = block_offset + POSITION_TERM * LANE_COUNT
        for relative_error in compute_geometric_terms(view, geometry, block_start, filter_radius_world):
            total = load(term_totals, term_offset)
            # A culled Gaussian has no removal error, and its projection is undefined and may be NaN.
            error = where(removal_error > 0.0, minimum(removal_error * relative_error, OVERFLOW_LIMIT), 0.0)
            store(term_totals, term_offset, total + error)
            term_offset += LANE_COUNT


class SensitivityAccumulator:
    """Sums the sensitivity terms of each Gaussian over views. Each term is a mean squared error over RGB values.

    Args:
        splats: The Gaussians, whose axes must be in the order that `canonicalize_axes` gives.

    Attributes:
        rasterizer: A rasterizer of the same Gaussians.
    """

    def __init__(self, splats: Splats) -> None:
        self._gaussian_count = len(splats)
        self._packed_splats = pack_splats(splats)
        self.rasterizer = CpuRasterizer(self._packed_splats)
        block_count = self._packed_splats.padded_count // LANE_COUNT
        self._term_totals = np.zeros((block_count, SENSITIVITY_TERM_COUNT, LANE_COUNT), np.float32)

    def accumulate_view(self, view: View, weight: float = 1, filter_radius_world: float = 0) -> Floats:
        """Add one view's terms to the totals.

        Args:
            view: The view to measure. It must not be supersampled.
            weight: The factor on this view's terms.
            filter_radius_world: The radius of the screen-space filter, in scene units. One unit of a scale term is
                relative to the scale plus this radius.

        Returns:
            The weighted COLOR_TERM of each Gaussian in this view. Shape (N,).
        """
        if view.supersample != 1:
            raise ValueError(f"view.supersample must be 1, got {view.supersample}")
        padded_count = self._packed_splats.padded_count
        geometry = self._packed_splats.geometry
        width, height = view.camera.size
        fixed_point_errors = np.zeros(RASTERIZED_TERM_COUNT * padded_count, np.int64)
        outputs = SensitivityOutputs(
            term_totals=self._term_totals, color_sensitivity=np.empty(padded_count, np.float32)
        )
        with self.rasterizer.intersect_tiles(view) as intersections:
            intersections.launch_tile_kernel(accumulate_tile_errors, width, height, fixed_point_errors)
            view_errors = ViewErrors(
                fixed_point_errors=fixed_point_errors,
                weight=weight / (3 * width * height),
                projected_gaussians=intersections.projected_gaussians,
                uniforms=view.pack_uniforms(layout.TILE_SIZE),
            )

            def accumulate_rows(rows: slice) -> None:
                lane_buffer = np.empty(LANE_COUNT, np.float32)
                accumulate_sensitivity_terms(
                    rows.start, rows.stop, view_errors, geometry, filter_radius_world, lane_buffer, outputs
                )

            parallel_map(accumulate_rows, split_into_slices(padded_count, SENSITIVITY_ROWS_PER_JOB))
        return outputs.color_sensitivity[: self._gaussian_count]

    def get_term_totals(self) -> Floats:
        """Return the totals over the views so far. Shape (SENSITIVITY_TERM_COUNT, N)."""
        return self._term_totals.transpose(1, 0, 2).reshape(SENSITIVITY_TERM_COUNT, -1)[:, : self._gaussian_count]
