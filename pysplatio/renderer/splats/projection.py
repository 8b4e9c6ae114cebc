"""EWA projection (Zwicker et al. 2001) of 3D Gaussians to means2d, conics and SH colors.

Both devices compile this source, so the functions take only scalars and arrays. Each processes one Gaussian per lane:
on the CPU the LANE_COUNT Gaussians from `gaussian_index`, which is a multiple of LANE_COUNT, and on the GPU just that
one. `layout` describes `geometry`, `sh`, `uniforms` and `projected_gaussians`. An `offset` into an AoSoA (array of
structures of arrays) buffer comes from `get_aosoa_offset`. Camera space has x to the right, y down and z forward.
"""

from pysplatio.geometry.gaussians import GAUSSIAN_EXP2_SCALE, MIN_ALPHA
from pysplatio.geometry.rotations import quaternion_to_matrix_entries
from pysplatio.geometry.spherical_harmonics import (
    SH_C0,
    evaluate_sh_band_1,
    evaluate_sh_band_2,
    evaluate_sh_band_3,
    evaluate_sh_band_4,
)
from pysplatio.kernels.dtypes import Floats, Ints
from pysplatio.kernels.simd import (
    LANE_COUNT,
    Lanes,
    any_lane,
    floor,
    load,
    load_strided,
    log2,
    maximum,
    minimum,
    sqrt,
    store,
    store_int32,
    store_quads,
    where,
)
from pysplatio.renderer.splats import layout
from pysplatio.renderer.splats.constants import LOG2_MIN_ALPHA, NEAR_PLANE

# Converts the coordinates (u, v) of a projected Gaussian to standard deviations.
WHITENING_SCALE = GAUSSIAN_EXP2_SCALE**-0.5
# The depth of a culled Gaussian. It is near the float32 maximum, and so sorts after every visible one.
CULLED_DEPTH = 3e38
# The bound on colors, squared gradients and sensitivities, so that accumulating them cannot overflow float32.
OVERFLOW_LIMIT = 1e30


def get_aosoa_offset(gaussian_index: int, component_count: int) -> int:
    """Return the offset of a Gaussian's first component in an AoSoA array with `component_count` per Gaussian."""
    lane = gaussian_index & (LANE_COUNT - 1)
    return (gaussian_index - lane) * component_count + lane


def load_component(packed: Floats, offset: int, component: int) -> Lanes:
    """Load one component from an AoSoA array."""
    return load(packed, offset + component * LANE_COUNT)


def load_projected_component(projected_gaussians: Floats, gaussian_index: int, component: int) -> Lanes:
    """Load one component of the projected Gaussians."""
    offset = gaussian_index * layout.PROJECTED_STRIDE + component
    return load_strided(projected_gaussians, offset, layout.PROJECTED_STRIDE)


def load_camera_relative_mean(geometry: Floats, offset: int, uniforms: Floats) -> tuple[Lanes, Lanes, Lanes]:
    """Return the vector from the camera to the mean, in world axes."""
    return (
        load_component(geometry, offset, layout.MEAN) - uniforms[layout.CAMERA_POSITION],
        load_component(geometry, offset, layout.MEAN + 1) - uniforms[layout.CAMERA_POSITION + 1],
        load_component(geometry, offset, layout.MEAN + 2) - uniforms[layout.CAMERA_POSITION + 2],
    )


def load_rotation_matrix(geometry: Floats, offset: int) -> tuple[Lanes, ...]:
    """Return the nine entries of the local-to-world rotation, in row-major order. Its columns are the local axes."""
    return quaternion_to_matrix_entries(
        load_component(geometry, offset, layout.QUAT),
        load_component(geometry, offset, layout.QUAT + 1),
        load_component(geometry, offset, layout.QUAT + 2),
        load_component(geometry, offset, layout.QUAT + 3),
    )


def load_scales(geometry: Floats, offset: int) -> tuple[Lanes, Lanes, Lanes]:
    """Return the standard deviations along the local x, y and z axes."""
    return (
        load_component(geometry, offset, layout.SCALE),
        load_component(geometry, offset, layout.SCALE + 1),
        load_component(geometry, offset, layout.SCALE + 2),
    )


def clamp_to_frustum(uniforms: Floats, tan_x: Lanes, tan_y: Lanes) -> tuple[Lanes, Lanes]:
    """Clamp camera-space x/z and y/z to the range in which the projection's Jacobian is evaluated."""
    return (
        minimum(maximum(tan_x, uniforms[layout.TAN_FOV_LEFT]), uniforms[layout.TAN_FOV_RIGHT]),
        minimum(maximum(tan_y, uniforms[layout.TAN_FOV_TOP]), uniforms[layout.TAN_FOV_BOTTOM]),
    )


def rotate_to_camera(uniforms: Floats, x: Lanes, y: Lanes, z: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """Rotate a vector from world axes to camera axes."""
    offset = layout.CAMERA_ROTATION
    return (
        uniforms[offset] * x + uniforms[offset + 1] * y + uniforms[offset + 2] * z,
        uniforms[offset + 3] * x + uniforms[offset + 4] * y + uniforms[offset + 5] * z,
        uniforms[offset + 6] * x + uniforms[offset + 7] * y + uniforms[offset + 8] * z,
    )


def project_axis(
    uniforms: Floats, tan_x: Lanes, tan_y: Lanes, length_over_depth: Lanes, x: Lanes, y: Lanes, z: Lanes
) -> tuple[Lanes, Lanes]:
    """Project an axis of a Gaussian with the Jacobian at (`tan_x`, `tan_y`), and return the 2D vector in samples.

    (x, y, z) is the axis's unit direction in world axes. `length_over_depth` is its length divided by the mean's depth.
    """
    camera_x, camera_y, camera_z = rotate_to_camera(uniforms, x, y, z)
    return (
        uniforms[layout.FOCAL_X] * length_over_depth * (camera_x - tan_x * camera_z),
        uniforms[layout.FOCAL_Y] * length_over_depth * (camera_y - tan_y * camera_z),
    )


def project_whitened_axis(
    uniforms: Floats, projected_gaussians: Floats, gaussian_index: int, x: Lanes, y: Lanes, z: Lanes
) -> tuple[Lanes, Lanes]:
    """Project the world-space unit vector (x, y, z) at a Gaussian that `project_gaussians` has already processed.

    The result is whitened: it is in the coordinates in which the projected Gaussian has the identity covariance.
    """
    mean2d_x = load_projected_component(projected_gaussians, gaussian_index, layout.MEAN2D_X)
    unclamped_tan_x = (mean2d_x - uniforms[layout.PRINCIPAL_X]) / uniforms[layout.FOCAL_X]
    mean2d_y = load_projected_component(projected_gaussians, gaussian_index, layout.MEAN2D_Y)
    unclamped_tan_y = (mean2d_y - uniforms[layout.PRINCIPAL_Y]) / uniforms[layout.FOCAL_Y]
    tan_x, tan_y = clamp_to_frustum(uniforms, unclamped_tan_x, unclamped_tan_y)
    depth = load_projected_component(projected_gaussians, gaussian_index, layout.DEPTH)
    dx, dy = project_axis(uniforms, tan_x, tan_y, WHITENING_SCALE / depth, x, y, z)
    u = (
        load_projected_component(projected_gaussians, gaussian_index, layout.U_X) * dx
        + load_projected_component(projected_gaussians, gaussian_index, layout.U_Y) * dy
    )
    v = load_projected_component(projected_gaussians, gaussian_index, layout.V_Y) * dy
    return u, v


def compute_covariance_2d(
    geometry: Floats, offset: int, uniforms: Floats, camera_x: Lanes, camera_y: Lanes, inverse_depth: Lanes
) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """Return the entries xx, xy and yy of the EWA screen-space covariance, and its determinant, before dilation.

    The covariance is M M^T for M = J W R S, whose columns a, b and c are the Gaussian's three projected axes.
    """
    tan_x, tan_y = clamp_to_frustum(uniforms, camera_x * inverse_depth, camera_y * inverse_depth)
    r00, r01, r02, r10, r11, r12, r20, r21, r22 = load_rotation_matrix(geometry, offset)
    scale_x, scale_y, scale_z = load_scales(geometry, offset)
    a_x, a_y = project_axis(uniforms, tan_x, tan_y, scale_x * inverse_depth, r00, r10, r20)
    b_x, b_y = project_axis(uniforms, tan_x, tan_y, scale_y * inverse_depth, r01, r11, r21)
    c_x, c_y = project_axis(uniforms, tan_x, tan_y, scale_z * inverse_depth, r02, r12, r22)
    # The determinant is a sum of squared minors (Cauchy-Binet), which does not cancel for a thin Gaussian.
    minor_ab = a_x * b_y - a_y * b_x
    minor_bc = b_x * c_y - b_y * c_x
    minor_ca = c_x * a_y - c_y * a_x
    return (
        a_x * a_x + b_x * b_x + c_x * c_x,
        a_x * a_y + b_x * b_y + c_x * c_y,
        a_y * a_y + b_y * b_y + c_y * c_y,
        minor_ab * minor_ab + minor_bc * minor_bc + minor_ca * minor_ca,
    )


def load_sh_coefficient(sh: Floats, channel_offset: int, coefficient_index: int) -> Lanes:
    """Load one SH coefficient of the color channel whose DC coefficient is at `channel_offset`."""
    return load(sh, channel_offset + 3 * coefficient_index * LANE_COUNT)


def evaluate_sh_channel(sh: Floats, channel_offset: int, sh_degree: int, x: Lanes, y: Lanes, z: Lanes) -> Lanes:
    """Evaluate one color channel for the unit view direction (x, y, z), and clamp it to [0, OVERFLOW_LIMIT]."""
    value = 0.5 + SH_C0 * load(sh, channel_offset)
    if sh_degree >= 1:
        basis_1 = evaluate_sh_band_1(x, y, z)
        value += (
            basis_1[0] * load_sh_coefficient(sh, channel_offset, 1)
            + basis_1[1] * load_sh_coefficient(sh, channel_offset, 2)
            + basis_1[2] * load_sh_coefficient(sh, channel_offset, 3)
        )
    if sh_degree >= 2:
        basis_2 = evaluate_sh_band_2(x, y, z)
        value += (
            basis_2[0] * load_sh_coefficient(sh, channel_offset, 4)
            + basis_2[1] * load_sh_coefficient(sh, channel_offset, 5)
            + basis_2[2] * load_sh_coefficient(sh, channel_offset, 6)
        )
        value += (
            basis_2[3] * load_sh_coefficient(sh, channel_offset, 7)
            + basis_2[4] * load_sh_coefficient(sh, channel_offset, 8)
        )  # fmt: skip
    if sh_degree >= 3:
        basis_3 = evaluate_sh_band_3(x, y, z)
        value += (
            basis_3[0] * load_sh_coefficient(sh, channel_offset, 9)
            + basis_3[1] * load_sh_coefficient(sh, channel_offset, 10)
            + basis_3[2] * load_sh_coefficient(sh, channel_offset, 11)
        )
        value += (
            basis_3[3] * load_sh_coefficient(sh, channel_offset, 12)
            + basis_3[4] * load_sh_coefficient(sh, channel_offset, 13)
            + basis_3[5] * load_sh_coefficient(sh, channel_offset, 14)
        )
        value += basis_3[6] * load_sh_coefficient(sh, channel_offset, 15)
    if sh_degree >= 4:
        basis_4 = evaluate_sh_band_4(x, y, z)
        value += (
            basis_4[0] * load_sh_coefficient(sh, channel_offset, 16)
            + basis_4[1] * load_sh_coefficient(sh, channel_offset, 17)
            + basis_4[2] * load_sh_coefficient(sh, channel_offset, 18)
        )
        value += (
            basis_4[3] * load_sh_coefficient(sh, channel_offset, 19)
            + basis_4[4] * load_sh_coefficient(sh, channel_offset, 20)
            + basis_4[5] * load_sh_coefficient(sh, channel_offset, 21)
        )
        value += (
            basis_4[6] * load_sh_coefficient(sh, channel_offset, 22)
            + basis_4[7] * load_sh_coefficient(sh, channel_offset, 23)
            + basis_4[8] * load_sh_coefficient(sh, channel_offset, 24)
        )
    return minimum(maximum(value, 0.0), OVERFLOW_LIMIT)


def compute_tile_range(center: Lanes, half_extent: Lanes, sample_count: float, tile_size: float) -> tuple[Lanes, Lanes]:
    """Along one axis, return the first index and the count of the tiles with a sample in `center` +- `half_extent`."""
    first_sample = maximum(-floor(half_extent + 0.5 - center), 0.0)
    last_sample = minimum(floor(center + half_extent - 0.5), sample_count - 1.0)
    first_tile = floor((first_sample + 0.5) / tile_size)
    is_nonempty = first_sample <= last_sample
    last_tile = floor((last_sample + 0.5) / tile_size)
    return first_tile, where(is_nonempty, last_tile - first_tile + 1.0, 0.0)


def project_gaussians(
    gaussian_index: int,
    geometry: Floats,
    sh: Floats,
    sh_degree: int,
    uniforms: Floats,
    projected_gaussians: Floats,
    depths: Floats,
    tile_corners: Ints,
    tile_extents: Ints,
) -> None:
    """Project and cull one Gaussian per lane, and write its entries in the last four arrays.

    `projected_gaussians` has PROJECTED_STRIDE floats per Gaussian, and the other outputs have one element each. A
    culled Gaussian gets CULLED_DEPTH and an empty tile rectangle, and its record in `projected_gaussians` is undefined.
    """
    offset = get_aosoa_offset(gaussian_index, layout.GEOMETRY_COMPONENT_COUNT)
    dx, dy, dz = load_camera_relative_mean(geometry, offset, uniforms)
    camera_x, camera_y, depth = rotate_to_camera(uniforms, dx, dy, dz)
    inverse_depth = 1.0 / depth
    mean2d_x = uniforms[layout.FOCAL_X] * camera_x * inverse_depth + uniforms[layout.PRINCIPAL_X]
    mean2d_y = uniforms[layout.FOCAL_Y] * camera_y * inverse_depth + uniforms[layout.PRINCIPAL_Y]

    # Dilate the covariance by the low-pass filter. Mip-Splatting also scales the opacity, to preserve the integral.
    covariance_xx, covariance_xy, covariance_yy, undilated_determinant = compute_covariance_2d(
        geometry, offset, uniforms, camera_x, camera_y, inverse_depth
    )
    filter_variance = uniforms[layout.FILTER_VARIANCE]
    determinant = undilated_determinant + filter_variance * (covariance_xx + covariance_yy + filter_variance)
    covariance_xx += filter_variance
    covariance_yy += filter_variance
    opacity = load_component(geometry, offset, layout.OPACITY)
    if uniforms[layout.IS_ANTIALIASED] > 0.0:
        opacity *= sqrt(undilated_determinant / determinant)

    # Find the tiles under the bounding box of the ellipse on which alpha falls to MIN_ALPHA.
    log2_opacity = log2(opacity)
    cutoff_sigmas = sqrt((log2_opacity - LOG2_MIN_ALPHA) * (1.0 / GAUSSIAN_EXP2_SCALE))
    sigma_x = sqrt(covariance_xx)
    sigma_y = sqrt(covariance_yy)
    tile_x, tile_count_x = compute_tile_range(
        mean2d_x, cutoff_sigmas * sigma_x, uniforms[layout.WIDTH], uniforms[layout.EFFECTIVE_TILE_SIZE]
    )
    tile_y, tile_count_y = compute_tile_range(
        mean2d_y, cutoff_sigmas * sigma_y, uniforms[layout.HEIGHT], uniforms[layout.EFFECTIVE_TILE_SIZE]
    )

    # Every comparison is false for NaN, so a Gaussian for which anything overflowed is culled.
    is_visible = (depth > NEAR_PLANE) & (opacity > MIN_ALPHA) & (cutoff_sigmas > 0.0)
    is_visible = is_visible & (tile_count_x * tile_count_y > 0.0) & (determinant > 0.0)
    is_finite = determinant + mean2d_x * mean2d_x + mean2d_y * mean2d_y + depth < CULLED_DEPTH
    is_visible = is_visible & is_finite
    store(depths, gaussian_index, where(is_visible, depth, CULLED_DEPTH))
    packed_corner = tile_x + tile_y * layout.TILE_COORDINATE_RANGE
    store_int32(tile_corners, gaussian_index, where(is_visible, packed_corner, 0.0))
    packed_extent = tile_count_x + tile_count_y * layout.TILE_COORDINATE_RANGE
    store_int32(tile_extents, gaussian_index, where(is_visible, packed_extent, 0.0))

    if any_lane(is_visible):
        inverse_distance = 1.0 / sqrt(dx * dx + dy * dy + dz * dz)
        sh_offset = get_aosoa_offset(gaussian_index, 3 * (sh_degree + 1) * (sh_degree + 1))
        direction_x = dx * inverse_distance
        direction_y = dy * inverse_distance
        direction_z = dz * inverse_distance
        red = evaluate_sh_channel(sh, sh_offset, sh_degree, direction_x, direction_y, direction_z)
        green = evaluate_sh_channel(sh, sh_offset + LANE_COUNT, sh_degree, direction_x, direction_y, direction_z)
        blue = evaluate_sh_channel(sh, sh_offset + 2 * LANE_COUNT, sh_degree, direction_x, direction_y, direction_z)

        # The Cholesky factor of GAUSSIAN_EXP2_SCALE * conic, where the conic is the inverse of the covariance.
        u_x = sqrt(GAUSSIAN_EXP2_SCALE * covariance_yy / determinant)
        u_y = -u_x * covariance_xy / covariance_yy
        v_y = sqrt(GAUSSIAN_EXP2_SCALE / covariance_yy)

        stride = layout.PROJECTED_STRIDE
        record = gaussian_index * stride
        store_quads(projected_gaussians, record + layout.MEAN2D_X, stride, mean2d_x, mean2d_y, log2_opacity, depth)
        rightmost_y = cutoff_sigmas * covariance_xy / sigma_x
        store_quads(projected_gaussians, record + layout.U_X, stride, u_x, u_y, v_y, rightmost_y)
        store_quads(projected_gaussians, record + layout.RED, stride, red, green, blue, 1.0 / u_x)


def find_cell_row_bound(
    projected_gaussians: Floats, offset: int, side: Lanes, left: float, top: Lanes, cell_size: float, cell_count: float
) -> Lanes:
    """In a row of square cells, find one end of the range of cells that a projected Gaussian overlaps.

    The test is exact: it finds the extreme point of the MIN_ALPHA ellipse between the row's first and last sample
    centers. Here the lanes hold different rows or sides of one Gaussian.

    Args:
        projected_gaussians: The output of `project_gaussians`.
        offset: The offset of the Gaussian's record.
        side: -1 for the index of the first cell, or 1 for the index after the last.
        left: The x of the row's left edge, in samples.
        top: The y of the row's top edge, in samples.
        cell_size: The width and height of a cell, in samples.
        cell_count: The cell count of the row. The result is in [0, cell_count].
    """
    top_dy = top + 0.5 - projected_gaussians[offset + layout.MEAN2D_Y]
    extreme_dy = side * projected_gaussians[offset + layout.RIGHTMOST_Y]
    dy = minimum(maximum(extreme_dy, top_dy), top_dy + (cell_size - 1.0))
    v = dy * projected_gaussians[offset + layout.V_Y]
    max_u_squared = (projected_gaussians[offset + layout.LOG2_OPACITY] - v * v) - LOG2_MIN_ALPHA
    scaled_dx = side * sqrt(max_u_squared) - dy * projected_gaussians[offset + layout.U_Y]
    dx = scaled_dx * projected_gaussians[offset + layout.INVERSE_U_X]
    edge_x = dx + (projected_gaussians[offset + layout.MEAN2D_X] - left)
    # The bias makes the floor below select the cells that have a sample center inside the edge.
    biased_x = edge_x + where(side > 0.0, cell_size - 0.5, 0.5)
    # In a row that the ellipse misses, both sides are NaN, which gives the empty range from 0 to 0.
    return minimum(maximum(floor(biased_x * (1.0 / cell_size)), 0.0), cell_count)
