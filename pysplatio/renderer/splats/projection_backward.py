"""The backward pass of the projection: converts the accumulators of blending to the gradients of the parameters.

Both devices compile this source, so all arguments are scalars, `Lanes` or flat arrays. Covariances are handled in the
whitened coordinates (u, v) of the projected Gaussian, in which a long, thin Gaussian loses no precision in float32.
`gradient_layout` defines the accumulators and the gradients. The local axes of a Gaussian are called a, b and c.

The order in which variables are first assigned before a branch or a loop decides which products LLVM fuses into FMAs.
So reordering those assignments changes the last bits of the gradients.
"""

from pysplatio.geometry.gaussians import GAUSSIAN_EXP2_SCALE
from pysplatio.geometry.spherical_harmonics import (
    SH_C0,
    evaluate_sh_band_1,
    evaluate_sh_band_2,
    evaluate_sh_band_3,
    evaluate_sh_band_4,
)
from pysplatio.kernels.dtypes import Floats
from pysplatio.kernels.simd import LANE_COUNT, Lanes, any_lane, load_strided, maximum, sqrt, store, where
from pysplatio.renderer.splats import layout
from pysplatio.renderer.splats.gradient_layout import (
    ACCUMULATOR_BLEND_WEIGHT,
    ACCUMULATOR_COLOR,
    ACCUMULATOR_FLOAT_COUNT,
    ACCUMULATOR_LOG_ALPHA,
    ACCUMULATOR_U,
    ACCUMULATOR_UU,
    ACCUMULATOR_UV,
    ACCUMULATOR_V,
    ACCUMULATOR_VV,
    GRAD2D_NORM,
    GRAD_COLOR,
    GRAD_LOG_SCALE,
    GRAD_OPACITY_LOGIT,
    GRAD_ROTATION,
    GRAD_TRANSLATION,
    SH_BASIS,
    VISIBILITY_WEIGHT,
)
from pysplatio.renderer.splats.projection import (
    WHITENING_SCALE,
    clamp_to_frustum,
    evaluate_sh_channel,
    get_aosoa_offset,
    load_camera_relative_mean,
    load_component,
    load_projected_component,
    load_rotation_matrix,
    load_scales,
    project_whitened_axis,
    rotate_to_camera,
)

# Color is a polynomial of the view direction, so a central difference with this step is accurate to four digits.
FINITE_DIFFERENCE_STEP = 1 / 256
# Bounds the gradient of the antialiasing compensation of a Gaussian that projects to a line.
MIN_WHITENED_DETERMINANT = 1e-6


def store_component(packed: Floats, offset: int, component: int, value: Lanes) -> None:
    """Write one component to an AoSoA array. `offset` comes from `get_aosoa_offset`."""
    store(packed, offset + component * LANE_COUNT, value)


def store_three_components(packed: Floats, offset: int, first_component: int, x: Lanes, y: Lanes, z: Lanes) -> None:
    """Write three consecutive components to an AoSoA array."""
    store_component(packed, offset, first_component, x)
    store_component(packed, offset, first_component + 1, y)
    store_component(packed, offset, first_component + 2, z)


def _load_accumulator(accumulators: Floats, row_offset: int, component: int) -> Lanes:
    return load_strided(accumulators, row_offset + component, ACCUMULATOR_FLOAT_COUNT)


def _compute_quadratic_form_gradient(uu: Lanes, uv: Lanes, vv: Lanes, u: Lanes, v: Lanes) -> tuple[Lanes, Lanes]:
    """Return 2 M p, the gradient of p^T M p, for the symmetric matrix M = [[uu, uv], [uv, vv]] and p = (u, v)."""
    return 2.0 * (uu * u + uv * v), 2.0 * (uv * u + vv * v)


def _rotate_to_world_axis(uniforms: Floats, axis: int, x: Lanes, y: Lanes, z: Lanes) -> Lanes:
    """Return one world coordinate of the vector (x, y, z) of the camera's frame."""
    column = layout.CAMERA_ROTATION + axis
    return uniforms[column] * x + uniforms[column + 3] * y + uniforms[column + 6] * z


def _store_sh_basis(gradients: Floats, offset: int, sh_degree: int, x: Lanes, y: Lanes, z: Lanes) -> None:
    """Write the SH basis for the unit direction (x, y, z). Band l starts at coefficient l * l."""
    store_component(gradients, offset, SH_BASIS, x * 0.0 + SH_C0)
    if sh_degree >= 1:
        sh1, sh2, sh3 = evaluate_sh_band_1(x, y, z)
        store_three_components(gradients, offset, SH_BASIS + 1, sh1, sh2, sh3)
    if sh_degree >= 2:
        sh4, sh5, sh6, sh7, sh8 = evaluate_sh_band_2(x, y, z)
        store_three_components(gradients, offset, SH_BASIS + 4, sh4, sh5, sh6)
        store_component(gradients, offset, SH_BASIS + 7, sh7)
        store_component(gradients, offset, SH_BASIS + 8, sh8)
    if sh_degree >= 3:
        sh9, sh10, sh11, sh12, sh13, sh14, sh15 = evaluate_sh_band_3(x, y, z)
        store_three_components(gradients, offset, SH_BASIS + 9, sh9, sh10, sh11)
        store_three_components(gradients, offset, SH_BASIS + 12, sh12, sh13, sh14)
        store_component(gradients, offset, SH_BASIS + 15, sh15)
    if sh_degree >= 4:
        sh16, sh17, sh18, sh19, sh20, sh21, sh22, sh23, sh24 = evaluate_sh_band_4(x, y, z)
        store_three_components(gradients, offset, SH_BASIS + 16, sh16, sh17, sh18)
        store_three_components(gradients, offset, SH_BASIS + 19, sh19, sh20, sh21)
        store_three_components(gradients, offset, SH_BASIS + 22, sh22, sh23, sh24)


def _compute_linearized_color_loss(
    sh: Floats, sh_offset: int, sh_degree: int, gradients: Floats, gradient_offset: int, x: Lanes, y: Lanes, z: Lanes
) -> Lanes:
    """Return the loss, to first order and up to a constant, if the color were that of the direction (x, y, z)."""
    loss = x * 0.0
    for channel in range(3):
        grad_color = load_component(gradients, gradient_offset, GRAD_COLOR + channel)
        loss += grad_color * evaluate_sh_channel(sh, sh_offset + channel * LANE_COUNT, sh_degree, x, y, z)
    return loss


def _backpropagate_view_direction(
    sh: Floats, sh_offset: int, sh_degree: int, gradients: Floats, offset: int, dx: Lanes, dy: Lanes, dz: Lanes
) -> tuple[Lanes, Lanes, Lanes]:
    """Write SH_BASIS, and return the part of the gradient of the mean that is due to the view-dependent color.

    (dx, dy, dz) is the mean relative to the camera, and it and the result are in world axes. GRAD_COLOR must have been
    written to `gradients` at `offset`.
    """
    inverse_distance = 1.0 / sqrt(dx * dx + dy * dy + dz * dz)
    x = dx * inverse_distance
    y = dy * inverse_distance
    z = dz * inverse_distance
    _store_sh_basis(gradients, offset, sh_degree, x, y, z)
    grad_z = x * 0.0
    grad_y = x * 0.0
    grad_x = x * 0.0
    # The two sides of a central difference. At degree 0 the color does not depend on the direction.
    for side in range(2 if sh_degree else 0):
        step = FINITE_DIFFERENCE_STEP if side else -FINITE_DIFFERENCE_STEP
        weight = 0.5 / step
        grad_x += _compute_linearized_color_loss(sh, sh_offset, sh_degree, gradients, offset, x + step, y, z) * weight
        grad_y += _compute_linearized_color_loss(sh, sh_offset, sh_degree, gradients, offset, x, y + step, z) * weight
        grad_z += _compute_linearized_color_loss(sh, sh_offset, sh_degree, gradients, offset, x, y, z + step) * weight
    # The Jacobian of the normalization removes the radial part.
    grad_radial = grad_x * x + grad_y * y + grad_z * z
    return (
        inverse_distance * (grad_x - grad_radial * x),
        inverse_distance * (grad_y - grad_radial * y),
        inverse_distance * (grad_z - grad_radial * z),
    )


def _backpropagate_covariance(
    index: int,
    accumulators: Floats,
    row_offset: int,
    projected_gaussians: Floats,
    geometry: Floats,
    uniforms: Floats,
    gradients: Floats,
    gradient_offset: int,
) -> tuple[Lanes, Lanes, Lanes]:
    """Write GRAD_LOG_SCALE and GRAD_ROTATION.

    Returns the three gradients through which the covariance depends on the mean: with respect to a shear of u with
    depth, a shear of v with depth, and the logarithm of a uniform scale.
    """
    geometry_offset = get_aosoa_offset(index, layout.GEOMETRY_COMPONENT_COUNT)
    # The columns of the rotation matrix are the local axes.
    a_x, b_x, c_x, a_y, b_y, c_y, a_z, b_z, c_z = load_rotation_matrix(geometry, geometry_offset)
    scale_a, scale_b, scale_c = load_scales(geometry, geometry_offset)
    variance_a = scale_a * scale_a
    variance_b = scale_b * scale_b
    variance_c = scale_c * scale_c
    a_u, a_v = project_whitened_axis(uniforms, projected_gaussians, index, a_x, a_y, a_z)
    b_u, b_v = project_whitened_axis(uniforms, projected_gaussians, index, b_x, b_y, b_z)
    c_u, c_v = project_whitened_axis(uniforms, projected_gaussians, index, c_x, c_y, c_z)

    # The gradient with respect to the whitened 2D covariance.
    grad_uv = _load_accumulator(accumulators, row_offset, ACCUMULATOR_UV) * (0.5 / GAUSSIAN_EXP2_SCALE)
    grad_uu = _load_accumulator(accumulators, row_offset, ACCUMULATOR_UU) * (0.5 / GAUSSIAN_EXP2_SCALE)
    grad_vv = _load_accumulator(accumulators, row_offset, ACCUMULATOR_VV) * (0.5 / GAUSSIAN_EXP2_SCALE)
    if uniforms[layout.IS_ANTIALIASED] > 0.0:
        # The opacity is multiplied by the square root of the determinant of the unfiltered, whitened covariance.
        uu = variance_a * a_u * a_u + variance_b * b_u * b_u + variance_c * c_u * c_u
        uv = variance_a * a_u * a_v + variance_b * b_u * b_v + variance_c * c_u * c_v
        vv = variance_a * a_v * a_v + variance_b * b_v * b_v + variance_c * c_v * c_v
        grad_log_determinant = 0.5 * _load_accumulator(accumulators, row_offset, ACCUMULATOR_LOG_ALPHA)
        grad_determinant = grad_log_determinant / maximum(uu * vv - uv * uv, MIN_WHITENED_DETERMINANT)
        grad_uu = grad_uu + grad_determinant * vv - grad_log_determinant
        grad_uv = grad_uv - grad_determinant * uv
        grad_vv = grad_vv + grad_determinant * uu - grad_log_determinant

    # The gradient with respect to each projected axis, divided by the variance along that axis.
    grad_a_u, grad_a_v = _compute_quadratic_form_gradient(grad_uu, grad_uv, grad_vv, a_u, a_v)
    grad_b_u, grad_b_v = _compute_quadratic_form_gradient(grad_uu, grad_uv, grad_vv, b_u, b_v)
    grad_c_u, grad_c_v = _compute_quadratic_form_gradient(grad_uu, grad_uv, grad_vv, c_u, c_v)
    grad_log_a = variance_a * (grad_a_u * a_u + grad_a_v * a_v)
    grad_log_b = variance_b * (grad_b_u * b_u + grad_b_v * b_v)
    grad_log_c = variance_c * (grad_c_u * c_u + grad_c_v * c_v)
    store_three_components(gradients, gradient_offset, GRAD_LOG_SCALE, grad_log_a, grad_log_b, grad_log_c)
    grad_angle_a = (variance_b - variance_c) * (grad_b_u * c_u + grad_b_v * c_v)
    grad_angle_b = (variance_c - variance_a) * (grad_c_u * a_u + grad_c_v * a_v)
    grad_angle_c = (variance_a - variance_b) * (grad_a_u * b_u + grad_a_v * b_v)
    store_three_components(gradients, gradient_offset, GRAD_ROTATION, grad_angle_a, grad_angle_b, grad_angle_c)

    # A shear moves each axis in proportion to its component along the camera's z axis.
    _, _, depth_a = rotate_to_camera(uniforms, a_x, a_y, a_z)
    _, _, depth_b = rotate_to_camera(uniforms, b_x, b_y, b_z)
    _, _, depth_c = rotate_to_camera(uniforms, c_x, c_y, c_z)
    shear_a = variance_a * depth_a
    shear_b = variance_b * depth_b
    shear_c = variance_c * depth_c
    grad_shear_u = shear_a * grad_a_u + shear_b * grad_b_u + shear_c * grad_c_u
    grad_shear_v = shear_a * grad_a_v + shear_b * grad_b_v + shear_c * grad_c_v
    return grad_shear_u, grad_shear_v, grad_log_a + grad_log_b + grad_log_c


def project_gaussians_backward(
    index: int,
    accumulators: Floats,
    row_offset: int,
    projected_gaussians: Floats,
    geometry: Floats,
    sh: Floats,
    sh_degree: int,
    uniforms: Floats,
    gradients: Floats,
) -> None:
    """Write the gradients of the Gaussians whose lanes start at `index`.

    Of a Gaussian that the view does not show, only VISIBILITY_WEIGHT is defined.

    Args:
        index: The Gaussian of the first lane.
        accumulators: From `row_offset` on, ACCUMULATOR_FLOAT_COUNT floats for each lane.
        row_offset: The offset of the first lane's accumulators.
        projected_gaussians: The output of `project_gaussians`, with PROJECTED_STRIDE floats for each Gaussian.
        geometry: That of `PackedSplats`.
        sh: That of `PackedSplats`.
        sh_degree: The SH degree.
        uniforms: The VIEW_UNIFORM_COUNT uniforms of the view.
        gradients: The AoSoA output, with SH_BASIS + (sh_degree + 1) ** 2 floats for each Gaussian.
    """
    coefficient_count = (sh_degree + 1) * (sh_degree + 1)
    geometry_offset = get_aosoa_offset(index, layout.GEOMETRY_COMPONENT_COUNT)
    gradient_offset = get_aosoa_offset(index, SH_BASIS + coefficient_count)
    blend_weight = _load_accumulator(accumulators, row_offset, ACCUMULATOR_BLEND_WEIGHT)
    store_component(gradients, gradient_offset, VISIBILITY_WEIGHT, blend_weight)
    if not any_lane(blend_weight > 0.0):
        return

    grad_log_alpha = _load_accumulator(accumulators, row_offset, ACCUMULATOR_LOG_ALPHA)
    opacity = load_component(geometry, geometry_offset, layout.OPACITY)
    store_component(gradients, gradient_offset, GRAD_OPACITY_LOGIT, grad_log_alpha * (1.0 - opacity))
    for channel in range(3):
        # A color that was clamped to 0 has no gradient.
        is_positive = load_projected_component(projected_gaussians, index, layout.RED + channel) > 0.0
        grad_color = _load_accumulator(accumulators, row_offset, ACCUMULATOR_COLOR + channel)
        store_component(gradients, gradient_offset, GRAD_COLOR + channel, where(is_positive, grad_color, 0.0))
    grad_shear_u, grad_shear_v, grad_log_size = _backpropagate_covariance(
        index, accumulators, row_offset, projected_gaussians, geometry, uniforms, gradients, gradient_offset
    )

    # The gradient with respect to the 2D mean.
    u_x = load_projected_component(projected_gaussians, index, layout.U_X)
    u_y = load_projected_component(projected_gaussians, index, layout.U_Y)
    v_y = load_projected_component(projected_gaussians, index, layout.V_Y)
    moment_u = _load_accumulator(accumulators, row_offset, ACCUMULATOR_U)
    moment_v = _load_accumulator(accumulators, row_offset, ACCUMULATOR_V)
    grad2d_x = u_x * moment_u * (1.0 / GAUSSIAN_EXP2_SCALE)
    grad2d_y = (u_y * moment_u + v_y * moment_v) * (1.0 / GAUSSIAN_EXP2_SCALE)
    store_component(gradients, gradient_offset, GRAD2D_NORM, sqrt(grad2d_x * grad2d_x + grad2d_y * grad2d_y))

    # A lateral translation also shears the projected Gaussian, unless x / z or y / z is clamped in the Jacobian.
    dx, dy, dz = load_camera_relative_mean(geometry, geometry_offset, uniforms)
    camera_x, camera_y, depth = rotate_to_camera(uniforms, dx, dy, dz)
    inverse_depth = 1.0 / depth
    tan_x, tan_y = clamp_to_frustum(uniforms, camera_x * inverse_depth, camera_y * inverse_depth)
    is_x_unclamped = (tan_x > uniforms[layout.TAN_FOV_LEFT]) & (tan_x < uniforms[layout.TAN_FOV_RIGHT])
    grad2d_x -= where(is_x_unclamped, WHITENING_SCALE * inverse_depth * u_x * grad_shear_u, 0.0)
    is_y_unclamped = (tan_y > uniforms[layout.TAN_FOV_TOP]) & (tan_y < uniforms[layout.TAN_FOV_BOTTOM])
    grad2d_y -= where(is_y_unclamped, WHITENING_SCALE * inverse_depth * (u_y * grad_shear_u + v_y * grad_shear_v), 0.0)

    # The gradient with respect to the mean: in the camera's axes, then the world's, then the Gaussian's.
    grad_camera_x = grad2d_x * uniforms[layout.FOCAL_X] * inverse_depth
    grad_camera_y = grad2d_y * uniforms[layout.FOCAL_Y] * inverse_depth
    grad_depth = -inverse_depth * (grad_camera_x * camera_x + grad_camera_y * camera_y + grad_log_size)
    sh_offset = get_aosoa_offset(index, 3 * coefficient_count)
    grad_x, grad_y, grad_z = _backpropagate_view_direction(
        sh, sh_offset, sh_degree, gradients, gradient_offset, dx, dy, dz
    )
    grad_x += _rotate_to_world_axis(uniforms, 0, grad_camera_x, grad_camera_y, grad_depth)
    grad_y += _rotate_to_world_axis(uniforms, 1, grad_camera_x, grad_camera_y, grad_depth)
    grad_z += _rotate_to_world_axis(uniforms, 2, grad_camera_x, grad_camera_y, grad_depth)
    a_x, b_x, c_x, a_y, b_y, c_y, a_z, b_z, c_z = load_rotation_matrix(geometry, geometry_offset)
    store_component(gradients, gradient_offset, GRAD_TRANSLATION, grad_x * a_x + grad_y * a_y + grad_z * a_z)
    store_component(gradients, gradient_offset, GRAD_TRANSLATION + 1, grad_x * b_x + grad_y * b_y + grad_z * b_z)
    store_component(gradients, gradient_offset, GRAD_TRANSLATION + 2, grad_x * c_x + grad_y * c_y + grad_z * c_z)
