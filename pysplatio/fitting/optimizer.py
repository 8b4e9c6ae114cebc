"""Sparse Adam (Kingma and Ba 2015), which updates only the Gaussians that a view shows. Both devices compile it.

Translations and rotations are taken in the local axes a, b and c of each Gaussian, and relative to its scales. So one
learning rate suits Gaussians of all sizes and shapes. Only the second moment is bias-corrected.
"""

from typing import NamedTuple

from pysplatio.fitting import layout as adam_layout
from pysplatio.geometry.gaussians import GAUSSIAN_EXP2_SCALE
from pysplatio.kernels.dtypes import Floats
from pysplatio.kernels.simd import Lanes, any_lane, exp2, maximum, minimum, sqrt, where
from pysplatio.renderer.splats import layout as splat_layout
from pysplatio.renderer.splats.gradient_layout import (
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
    OVERFLOW_LIMIT,
    get_aosoa_offset,
    load_component,
    load_rotation_matrix,
    load_scales,
)
from pysplatio.renderer.splats.projection_backward import store_component

# Adam's beta1 is 0.9, and its beta2 is 0.99.
ONE_MINUS_BETA1 = 0.1
ONE_MINUS_BETA2 = 0.01
LOG2_E = 2 * GAUSSIAN_EXP2_SCALE
# An isotropic Gaussian rotates at the learning rate divided by this.
ROTATION_STEP_REGULARIZER = 0.5
# The lower bound of a scale, and of the squared norm of a quaternion.
MIN_MAGNITUDE = 1e-13
# Prevents a division by zero. It is near the smallest normal float32.
MIN_DENOMINATOR = 1e-37
# Keeps the logit finite.
MAX_TRAINED_OPACITY = 0.9999


class OptimizerBuffers(NamedTuple):
    """The device arrays of one Adam step, other than the parameters. `apply_adam_step` gives their sizes."""

    gradients: Floats
    hyperparameters: Floats
    moments: Floats


def _add_to_component(packed: Floats, offset: int, component: int, increment: Lanes) -> None:
    store_component(packed, offset, component, load_component(packed, offset, component) + increment)


def _load_visibility(gradients: Floats, offset: int) -> Lanes:
    """Return 1 for a Gaussian that the view shows, and 0 for any other."""
    return where(load_component(gradients, offset, VISIBILITY_WEIGHT) > 0.0, 1.0, 0.0)


def _load_weighted_gradient(gradients: Floats, offset: int, component: int, weight: Lanes) -> Lanes:
    """Return a gradient times `weight`, or 0 where that is NaN or has overflowed."""
    value = load_component(gradients, offset, component) * weight
    return where(value * value < OVERFLOW_LIMIT, value, 0.0)


def _update_moving_average(moments: Floats, offset: int, component: int, value: Lanes, weight: Lanes) -> Lanes:
    """Move an exponential moving average toward `value` by `weight`, which is 1 - beta, and return it."""
    average = load_component(moments, offset, component)
    average += weight * (value - average)
    store_component(moments, offset, component, average)
    return average


def _update_second_moment(
    moments: Floats, offset: int, component: int, squared_gradient: Lanes, hyperparameters: Floats, visible: Lanes
) -> Lanes:
    """Update Adam's second moment v and return 1 / (sqrt(v_hat) + epsilon), or 0 where `visible` is 0."""
    second_moment = _update_moving_average(moments, offset, component, squared_gradient, ONE_MINUS_BETA2 * visible)
    bias_correction = maximum(load_component(moments, offset, adam_layout.BIAS_CORRECTION), ONE_MINUS_BETA2)
    return visible / (sqrt(second_moment / bias_correction) + hyperparameters[adam_layout.EPSILON])


def _compute_adam_update(
    gradients: Floats,
    gradient_offset: int,
    moments: Floats,
    moment_offset: int,
    hyperparameters: Floats,
    component: int,
) -> Lanes:
    """Update both moments of one gradient component, and return the step in units of the learning rate."""
    visible = _load_visibility(gradients, gradient_offset)
    weight = hyperparameters[adam_layout.LOSS_WEIGHT]
    if component < GRAD_LOG_SCALE:
        # The gradient of a translation is per world unit. Per filter radius it has the magnitude of the others.
        weight *= hyperparameters[adam_layout.FILTER_RADIUS_WORLD]
    gradient = _load_weighted_gradient(gradients, gradient_offset, component, visible * weight)
    first_moment = _update_moving_average(
        moments, moment_offset, adam_layout.FIRST_MOMENT + component, gradient, ONE_MINUS_BETA1 * visible
    )
    return -first_moment * _update_second_moment(
        moments, moment_offset, adam_layout.SECOND_MOMENT + component, gradient * gradient, hyperparameters, visible
    )


def _compute_three_adam_updates(
    gradients: Floats,
    gradient_offset: int,
    moments: Floats,
    moment_offset: int,
    hyperparameters: Floats,
    component: int,
) -> tuple[Lanes, Lanes, Lanes]:
    return (
        _compute_adam_update(gradients, gradient_offset, moments, moment_offset, hyperparameters, component),
        _compute_adam_update(gradients, gradient_offset, moments, moment_offset, hyperparameters, component + 1),
        _compute_adam_update(gradients, gradient_offset, moments, moment_offset, hyperparameters, component + 2),
    )


def _update_mean(
    geometry: Floats, offset: int, hyperparameters: Floats, step_a: Lanes, step_b: Lanes, step_c: Lanes
) -> None:
    """Translate along each local axis by its step, in units of the learning rate times the filtered scale."""
    a_x, b_x, c_x, a_y, b_y, c_y, a_z, b_z, c_z = load_rotation_matrix(geometry, offset)
    scale_a, scale_b, scale_c = load_scales(geometry, offset)
    filter_radius = hyperparameters[adam_layout.FILTER_RADIUS_WORLD]
    step_a *= hyperparameters[adam_layout.MEANS_LR] * (scale_a + filter_radius)
    step_b *= hyperparameters[adam_layout.MEANS_LR] * (scale_b + filter_radius)
    step_c *= hyperparameters[adam_layout.MEANS_LR] * (scale_c + filter_radius)
    _add_to_component(geometry, offset, splat_layout.MEAN, step_a * a_x + step_b * b_x + step_c * c_x)
    _add_to_component(geometry, offset, splat_layout.MEAN + 1, step_a * a_y + step_b * b_y + step_c * c_y)
    _add_to_component(geometry, offset, splat_layout.MEAN + 2, step_a * a_z + step_b * b_z + step_c * c_z)


def _compute_rotation_step_scale(first_scale: Lanes, second_scale: Lanes, filter_radius: float) -> Lanes:
    """Return about the angle, in the plane of two axes, that displaces the ends of a Gaussian by its width."""
    area = (first_scale + filter_radius) * (second_scale + filter_radius)
    anisotropy = first_scale * first_scale - second_scale * second_scale
    return area / maximum(maximum(anisotropy, -anisotropy) + ROTATION_STEP_REGULARIZER * area, MIN_DENOMINATOR)


def _update_rotation(
    geometry: Floats, offset: int, hyperparameters: Floats, step_a: Lanes, step_b: Lanes, step_c: Lanes
) -> None:
    """Rotate about each local axis by its step, and renormalize the quaternion."""
    scale_a, scale_b, scale_c = load_scales(geometry, offset)
    filter_radius = hyperparameters[adam_layout.FILTER_RADIUS_WORLD]
    half_rate = 0.5 * hyperparameters[adam_layout.QUATS_LR]
    step_a *= half_rate * _compute_rotation_step_scale(scale_b, scale_c, filter_radius)
    step_b *= half_rate * _compute_rotation_step_scale(scale_c, scale_a, filter_radius)
    step_c *= half_rate * _compute_rotation_step_scale(scale_a, scale_b, filter_radius)
    w = load_component(geometry, offset, splat_layout.QUAT)
    x = load_component(geometry, offset, splat_layout.QUAT + 1)
    y = load_component(geometry, offset, splat_layout.QUAT + 2)
    z = load_component(geometry, offset, splat_layout.QUAT + 3)
    # The product with the quaternion (1, step_a, step_b, step_c), which is the rotation to first order.
    new_w = w - x * step_a - y * step_b - z * step_c
    new_x = x + w * step_a + y * step_c - z * step_b
    new_y = y + w * step_b + z * step_a - x * step_c
    new_z = z + w * step_c + x * step_b - y * step_a
    inverse_norm = 1.0 / sqrt(maximum(new_w * new_w + new_x * new_x + new_y * new_y + new_z * new_z, MIN_MAGNITUDE))
    store_component(geometry, offset, splat_layout.QUAT, new_w * inverse_norm)
    store_component(geometry, offset, splat_layout.QUAT + 1, new_x * inverse_norm)
    store_component(geometry, offset, splat_layout.QUAT + 2, new_y * inverse_norm)
    store_component(geometry, offset, splat_layout.QUAT + 3, new_z * inverse_norm)


def _compute_exp_multiplier(exponent: Lanes) -> Lanes:
    """Return e ** exponent. It is exactly 1 for 0, unlike the approximate `exp2`, so hidden Gaussians do not drift."""
    return where(exponent * exponent > 0.0, exp2(LOG2_E * exponent), 1.0)


def _update_scale(geometry: Floats, offset: int, hyperparameters: Floats, axis: int, step: Lanes) -> None:
    """Take a step in the logarithm of one scale. A scale that already exceeds MAX_SCALE can only shrink."""
    scale = load_component(geometry, offset, splat_layout.SCALE + axis)
    multiplier = _compute_exp_multiplier(hyperparameters[adam_layout.SCALES_LR] * step)
    scale = minimum(scale * multiplier, maximum(scale, hyperparameters[adam_layout.MAX_SCALE]))
    store_component(geometry, offset, splat_layout.SCALE + axis, maximum(scale, MIN_MAGNITUDE))


def _update_opacity(geometry: Floats, offset: int, hyperparameters: Floats, step: Lanes) -> None:
    """Take a step in the logit of the opacity, by multiplying the odds, opacity / (1 - opacity)."""
    opacity = load_component(geometry, offset, splat_layout.OPACITY)
    odds_ratio = _compute_exp_multiplier(hyperparameters[adam_layout.OPACITIES_LR] * step)
    opacity = opacity * odds_ratio / (1.0 + opacity * (odds_ratio - 1.0))
    store_component(geometry, offset, splat_layout.OPACITY, minimum(opacity, MAX_TRAINED_OPACITY))


def _update_sh_coefficients(
    gradients: Floats,
    gradient_offset: int,
    moments: Floats,
    moment_offset: int,
    hyperparameters: Floats,
    sh: Floats,
    index: int,
    coefficient_count: int,
) -> None:
    """Update all SH coefficients. Their shared second moment is that of the color gradient."""
    visible = _load_visibility(gradients, gradient_offset)
    sh_offset = get_aosoa_offset(index, 3 * coefficient_count)
    weight = visible * hyperparameters[adam_layout.LOSS_WEIGHT]
    mean_square = visible * 0.0
    for channel in range(3):
        grad_color = _load_weighted_gradient(gradients, gradient_offset, GRAD_COLOR + channel, weight)
        mean_square += grad_color * grad_color * (1.0 / 3.0)
    inverse_rms = _update_second_moment(
        moments, moment_offset, adam_layout.SH_SECOND_MOMENT, mean_square, hyperparameters, visible
    )
    for coefficient in range(coefficient_count):
        weighted_basis = _load_weighted_gradient(gradients, gradient_offset, SH_BASIS + coefficient, weight)
        learning_rate = hyperparameters[adam_layout.SHN_LR] if coefficient else hyperparameters[adam_layout.SH0_LR]
        step_size = inverse_rms * learning_rate
        for channel in range(3):
            component = 3 * coefficient + channel
            gradient = _load_weighted_gradient(gradients, gradient_offset, GRAD_COLOR + channel, weighted_basis)
            first_moment = _update_moving_average(
                moments, moment_offset, adam_layout.SH_FIRST_MOMENT + component, gradient, ONE_MINUS_BETA1 * visible
            )
            value = load_component(sh, sh_offset, component)
            store_component(sh, sh_offset, component, value - step_size * first_moment)


def apply_adam_step(
    index: int,
    gradients: Floats,
    hyperparameters: Floats,
    moments: Floats,
    geometry: Floats,
    sh: Floats,
    sh_degree: int,
) -> None:
    """Update the Gaussians whose lanes start at `index`, their moments, and their statistics for densification.

    Args:
        index: The Gaussian of the first lane.
        gradients: AoSoA, with SH_BASIS + (sh_degree + 1) ** 2 floats for each Gaussian.
        hyperparameters: HYPERPARAMETER_COUNT floats.
        moments: AoSoA, with SH_FIRST_MOMENT + 3 * (sh_degree + 1) ** 2 floats for each Gaussian. It starts as zeros.
        geometry: That of `PackedSplats`.
        sh: That of `PackedSplats`.
        sh_degree: The SH degree.
    """
    coefficient_count = (sh_degree + 1) * (sh_degree + 1)
    gradient_offset = get_aosoa_offset(index, SH_BASIS + coefficient_count)
    moment_offset = get_aosoa_offset(index, adam_layout.SH_FIRST_MOMENT + 3 * coefficient_count)
    is_visible = load_component(gradients, gradient_offset, VISIBILITY_WEIGHT) > 0.0
    if not any_lane(is_visible):
        return

    visible = where(is_visible, 1.0, 0.0)
    # A moving average of ones that starts at zero equals 1 - beta2 ** t.
    _ = _update_moving_average(moments, moment_offset, adam_layout.BIAS_CORRECTION, visible, ONE_MINUS_BETA2 * visible)
    grad2d_norm = _load_weighted_gradient(gradients, gradient_offset, GRAD2D_NORM, visible)
    _add_to_component(moments, moment_offset, adam_layout.GRAD2D_SUM, grad2d_norm)
    _add_to_component(moments, moment_offset, adam_layout.VISIBLE_COUNT, visible)

    geometry_offset = get_aosoa_offset(index, splat_layout.GEOMETRY_COMPONENT_COUNT)
    step_a, step_b, step_c = _compute_three_adam_updates(
        gradients, gradient_offset, moments, moment_offset, hyperparameters, GRAD_TRANSLATION
    )
    _update_mean(geometry, geometry_offset, hyperparameters, step_a, step_b, step_c)
    step_a, step_b, step_c = _compute_three_adam_updates(
        gradients, gradient_offset, moments, moment_offset, hyperparameters, GRAD_ROTATION
    )
    _update_rotation(geometry, geometry_offset, hyperparameters, step_a, step_b, step_c)
    for axis in range(3):
        component = GRAD_LOG_SCALE + axis
        step = _compute_adam_update(gradients, gradient_offset, moments, moment_offset, hyperparameters, component)
        _update_scale(geometry, geometry_offset, hyperparameters, axis, step)
    step = _compute_adam_update(gradients, gradient_offset, moments, moment_offset, hyperparameters, GRAD_OPACITY_LOGIT)
    _update_opacity(geometry, geometry_offset, hyperparameters, step)
    _update_sh_coefficients(
        gradients, gradient_offset, moments, moment_offset, hyperparameters, sh, index, coefficient_count
    )
