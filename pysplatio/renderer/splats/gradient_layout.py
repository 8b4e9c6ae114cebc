"""The offsets of the values in the flat arrays of the backward pass, which the kernels of both devices share."""

# The accumulators of a projected Gaussian are one row of sums over its samples (gsplat: v_means2d, v_conics and so on).
# Let q be the gradient of the loss with respect to ln(alpha) at a sample, and (u, v) the coordinates of the sample as
# layout.py defines them. The first six accumulators are the sums of q times 1, u, v, uu, uv and vv.
ACCUMULATOR_LOG_ALPHA = 0
ACCUMULATOR_U = 1
ACCUMULATOR_V = 2
ACCUMULATOR_UU = 3
ACCUMULATOR_UV = 4
ACCUMULATOR_VV = 5
# Three values: the gradient with respect to red, green and blue.
ACCUMULATOR_COLOR = 6
# The sum of alpha times transmittance.
ACCUMULATOR_BLEND_WEIGHT = 9
# A row is padded to one SIMD vector.
ACCUMULATOR_FLOAT_COUNT = 16

# The gradients of the Gaussians are packed in AoSoA blocks, like the scene, with these components.
# Three values: with respect to a translation along each local axis of the Gaussian, in world units.
GRAD_TRANSLATION = 0
# Three values: with respect to the natural logarithm of each scale.
GRAD_LOG_SCALE = 3
# Three values: with respect to a rotation about each local axis, in radians.
GRAD_ROTATION = 6
GRAD_OPACITY_LOGIT = 9
# Three values: with respect to red, green and blue.
GRAD_COLOR = 10
# A copy of ACCUMULATOR_BLEND_WEIGHT. Where it is 0, the view does not show the Gaussian and the rest is undefined.
VISIBILITY_WEIGHT = 13
# The norm of the gradient with respect to the 2D mean, in pixels, which drives densification (gsplat: grad2d).
GRAD2D_NORM = 14
# (degree + 1) ** 2 values: the SH basis in the view direction. The gradient of an SH coefficient is the GRAD_COLOR of
# its channel times its basis value.
SH_BASIS = 15
