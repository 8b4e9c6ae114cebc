"""The gradient of the image loss: a weighted sum of L1, L2 and 1 - SSIM (Wang et al. 2004), summed over all values.

Both devices compile this source. An image is one flat run of RGB values. So an SSIM window at the left or right edge
wraps into the adjacent row, and only the top and the bottom need padding with zeros.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pysplatio.kernels.dtypes import Floats
from pysplatio.kernels.simd import Lanes, exp2, load, log2, maximum, minimum, store, where

# The Gaussian window, in pixels, and the stabilizing constants of the SSIM paper.
SSIM_WINDOW_RADIUS = 5
SSIM_WINDOW_SIZE = 2 * SSIM_WINDOW_RADIUS + 1
SSIM_WINDOW_SIGMA = 1.5
SSIM_C1 = 0.01**2
SSIM_C2 = 0.03**2

# The number of floats from one pixel to the next.
PIXEL_STRIDE = 3
# The sRGB transfer function is linear below this value.
SRGB_LINEAR_LIMIT = 0.0031308

# The uniforms are the taps of the SSIM window, and then these.
UNIFORM_L1_WEIGHT = SSIM_WINDOW_SIZE
UNIFORM_L2_WEIGHT = SSIM_WINDOW_SIZE + 1
UNIFORM_SSIM_WEIGHT = SSIM_WINDOW_SIZE + 2
UNIFORM_IS_LINEAR = SSIM_WINDOW_SIZE + 3

# The scratch channels (SoA). Each is one padded image.
# The gradient of the L1 and L2 terms.
CHANNEL_PIXEL_GRADIENT = 0
# Rendered minus target, in sRGB.
CHANNEL_RESIDUAL = 1
# The rest are only for SSIM. These are both images in sRGB, and the derivative of the conversion of the rendered one.
CHANNEL_RENDERED = 2
CHANNEL_TARGET = 3
CHANNEL_TRANSFER_DERIVATIVE = 4
# Four channels: the horizontal pass of the separable window.
CHANNEL_HORIZONTAL_BLUR = 5
# Three channels: the partial derivatives of SSIM. The last stage replaces the first by the gradient of the entire loss.
CHANNEL_SSIM_GRADIENT = 9
LOSS_CHANNEL_COUNT = 12

# The stages, in order. Without SSIM only the first is run.
STAGE_PIXEL_LOSS = 0
STAGE_BLUR_MOMENTS = 1
STAGE_SSIM_PARTIALS = 2
STAGE_BLUR_PARTIALS = 3
STAGE_SSIM_GRADIENT = 4
LOSS_STAGE_COUNT = 5


@dataclass(frozen=True)
class LossWeights:
    """The weights of the L1 error, of the squared error, and of 1 - SSIM."""

    l1: float = 0
    l2: float = 0
    ssim: float = 0

    @property
    def stage_count(self) -> int:
        """The number of stages of `compute_loss_stage` that this loss needs."""
        return LOSS_STAGE_COUNT if self.ssim else STAGE_PIXEL_LOSS + 1

    @property
    def channel_count(self) -> int:
        """The number of scratch channels that this loss needs."""
        return LOSS_CHANNEL_COUNT if self.ssim else CHANNEL_RESIDUAL + 1

    @property
    def gradient_channel(self) -> int:
        """The channel that holds the gradient with respect to the rendered image, after the last stage."""
        return CHANNEL_SSIM_GRADIENT if self.ssim else CHANNEL_PIXEL_GRADIENT

    def pack_uniforms(self, is_linear: bool) -> Floats:
        """Return the uniforms. With `is_linear` the images are linear RGB, and are converted to sRGB first."""
        distances = np.arange(-SSIM_WINDOW_RADIUS, SSIM_WINDOW_RADIUS + 1)
        window = np.exp(-0.5 * (distances / SSIM_WINDOW_SIGMA) ** 2)
        taps = window / window.sum()
        return np.array([*taps, self.l1, self.l2, self.ssim, is_linear], np.float32)


class LossBuffers(NamedTuple):
    """The arguments of `compute_loss_stage` that are the same for all stages and values.

    Attributes:
        rgb: The rendered image, (height, width, 3), flat.
        target: The target image, likewise.
        uniforms: The result of `LossWeights.pack_uniforms`.
        channels: Scratch, (`LossWeights.channel_count`, channel_stride), flat. Its padding must be zero.
        channel_stride: The number of values in an image, plus twice `padding`.
        padding: The number of floats before and after each image, SSIM_WINDOW_RADIUS * (row_stride + PIXEL_STRIDE).
        row_stride: PIXEL_STRIDE * width.
    """

    rgb: Floats
    target: Floats
    uniforms: Floats
    channels: Floats
    channel_stride: int
    padding: int
    row_stride: int

    def get_channel(self, channel: int) -> Floats:
        """Return a view of one scratch channel, without its padding."""
        start = channel * self.channel_stride + self.padding
        return self.channels[start : start + len(self.rgb)]


def _encode_srgb_with_derivative(linear: Lanes) -> tuple[Lanes, Lanes]:
    """Return the sRGB value of a linear one (IEC 61966-2-1), and the derivative of the conversion."""
    clamped = maximum(linear, SRGB_LINEAR_LIMIT)
    power = 1.055 * exp2(log2(clamped) * (1.0 / 2.4))
    is_linear_segment = linear < SRGB_LINEAR_LIMIT
    encoded = where(is_linear_segment, 12.92 * linear, power - 0.055)
    derivative = where(is_linear_segment, 12.92, power / (2.4 * clamped))
    return encoded, derivative


def _compute_pixel_loss_gradient(
    index: int, rgb: Floats, target: Floats, uniforms: Floats, channels: Floats, offset: int, stride: int
) -> None:
    """Write the gradient of the L1 and L2 terms, the residual, and the inputs of SSIM."""
    rendered = load(rgb, index)
    expected = minimum(load(target, index), 1.0)
    # A display clips at white, so there is no error where both values reach it.
    is_saturated = (expected >= 1.0) & (rendered >= 1.0)
    rendered = where(is_saturated, 1.0, rendered)
    transfer_derivative = where(is_saturated, 0.0, 1.0)
    if uniforms[UNIFORM_IS_LINEAR] > 0.0:
        rendered, srgb_derivative = _encode_srgb_with_derivative(rendered)
        expected, _ = _encode_srgb_with_derivative(expected)
        transfer_derivative = transfer_derivative * srgb_derivative
    residual = rendered - expected
    sign = where(residual > 0.0, 1.0, 0.0) - where(residual < 0.0, 1.0, 0.0)
    gradient = uniforms[UNIFORM_L1_WEIGHT] * sign + 2.0 * uniforms[UNIFORM_L2_WEIGHT] * residual
    store(channels, offset + CHANNEL_PIXEL_GRADIENT * stride, transfer_derivative * gradient)
    store(channels, offset + CHANNEL_RESIDUAL * stride, residual)
    if uniforms[UNIFORM_SSIM_WEIGHT] > 0.0:
        store(channels, offset + CHANNEL_RENDERED * stride, rendered)
        store(channels, offset + CHANNEL_TARGET * stride, expected)
        store(channels, offset + CHANNEL_TRANSFER_DERIVATIVE * stride, transfer_derivative)


def _convolve_ssim_window(uniforms: Floats, channels: Floats, offset: int, tap_stride: int) -> Lanes:
    """Apply the 1D window at `offset`. `tap_stride` is PIXEL_STRIDE along a row, and the row stride along a column."""
    total = uniforms[SSIM_WINDOW_RADIUS] * load(channels, offset)
    for tap in range(SSIM_WINDOW_RADIUS):
        distance = (SSIM_WINDOW_RADIUS - tap) * tap_stride
        total += uniforms[tap] * (load(channels, offset - distance) + load(channels, offset + distance))
    return total


def _blur_ssim_moments(uniforms: Floats, channels: Floats, offset: int, stride: int) -> None:
    """Write the horizontal means of x, y, xx + yy and xy, where x is the rendered image and y is the target."""
    x_offset = offset + CHANNEL_RENDERED * stride
    y_offset = offset + CHANNEL_TARGET * stride
    mean_squares = load(channels, x_offset) * 0.0
    mean_product = mean_squares
    for tap in range(SSIM_WINDOW_SIZE):
        x = load(channels, x_offset + PIXEL_STRIDE * (tap - SSIM_WINDOW_RADIUS))
        y = load(channels, y_offset + PIXEL_STRIDE * (tap - SSIM_WINDOW_RADIUS))
        mean_squares += uniforms[tap] * (x * x + y * y)
        mean_product += uniforms[tap] * (x * y)
    blur_offset = offset + CHANNEL_HORIZONTAL_BLUR * stride
    store(channels, blur_offset, _convolve_ssim_window(uniforms, channels, x_offset, PIXEL_STRIDE))
    store(channels, blur_offset + stride, _convolve_ssim_window(uniforms, channels, y_offset, PIXEL_STRIDE))
    store(channels, blur_offset + 2 * stride, mean_squares)
    store(channels, blur_offset + 3 * stride, mean_product)


def _compute_ssim_partials(uniforms: Floats, channels: Floats, offset: int, stride: int, row_stride: int) -> None:
    """Finish the means vertically, and write the derivatives of SSIM with respect to the means of x, xx and xy."""
    blur_offset = offset + CHANNEL_HORIZONTAL_BLUR * stride
    mean_x = _convolve_ssim_window(uniforms, channels, blur_offset, row_stride)
    mean_y = _convolve_ssim_window(uniforms, channels, blur_offset + stride, row_stride)
    squared_means = mean_x * mean_x + mean_y * mean_y
    twice_product_of_means = 2.0 * mean_x * mean_y
    mean_squares = _convolve_ssim_window(uniforms, channels, blur_offset + 2 * stride, row_stride)
    contrast_denominator = mean_squares - squared_means + SSIM_C2
    mean_product = _convolve_ssim_window(uniforms, channels, blur_offset + 3 * stride, row_stride)
    contrast_numerator = 2.0 * mean_product - twice_product_of_means + SSIM_C2
    luminance_denominator = squared_means + SSIM_C1
    luminance_numerator = twice_product_of_means + SSIM_C1
    inverse_denominator = 1.0 / (luminance_denominator * contrast_denominator)
    ssim = luminance_numerator * contrast_numerator * inverse_denominator

    numerator_term = mean_y * (contrast_numerator - luminance_numerator)
    denominator_term = mean_x * ssim * (luminance_denominator - contrast_denominator)
    partial_offset = offset + CHANNEL_SSIM_GRADIENT * stride
    store(channels, partial_offset, 2.0 * inverse_denominator * (numerator_term + denominator_term))
    store(channels, partial_offset + stride, -ssim * luminance_denominator * inverse_denominator)
    store(channels, partial_offset + 2 * stride, 2.0 * luminance_numerator * inverse_denominator)


def _blur_ssim_partials(uniforms: Floats, channels: Floats, offset: int, stride: int) -> None:
    """Blur the three derivatives horizontally. The window is symmetric, so it is its own adjoint."""
    for i in range(3):
        blurred = _convolve_ssim_window(uniforms, channels, offset + (CHANNEL_SSIM_GRADIENT + i) * stride, PIXEL_STRIDE)
        store(channels, offset + (CHANNEL_HORIZONTAL_BLUR + i) * stride, blurred)


def _add_ssim_gradient(uniforms: Floats, channels: Floats, offset: int, stride: int, row_stride: int) -> None:
    """Blur the three derivatives vertically, apply the chain rule, and write the gradient of the entire loss."""
    blur_offset = offset + CHANNEL_HORIZONTAL_BLUR * stride
    grad_ssim = _convolve_ssim_window(uniforms, channels, blur_offset, row_stride)
    x = load(channels, offset + CHANNEL_RENDERED * stride)
    grad_ssim += 2.0 * x * _convolve_ssim_window(uniforms, channels, blur_offset + stride, row_stride)
    y = load(channels, offset + CHANNEL_TARGET * stride)
    grad_ssim += y * _convolve_ssim_window(uniforms, channels, blur_offset + 2 * stride, row_stride)
    grad_ssim *= uniforms[UNIFORM_SSIM_WEIGHT] * load(channels, offset + CHANNEL_TRANSFER_DERIVATIVE * stride)
    pixel_gradient = load(channels, offset + CHANNEL_PIXEL_GRADIENT * stride)
    store(channels, offset + CHANNEL_SSIM_GRADIENT * stride, pixel_gradient - grad_ssim)


def compute_loss_stage(
    stage: int,
    index: int,
    rgb: Floats,
    target: Floats,
    uniforms: Floats,
    channels: Floats,
    channel_stride: int,
    padding: int,
    row_stride: int,
) -> None:
    """Run one stage for the image values whose lanes start at `index`. `LossBuffers` describes the other arguments.

    A stage must be complete for all values before the next starts. It may be run more than once for a value.
    """
    offset = padding + index
    if stage == STAGE_PIXEL_LOSS:
        _compute_pixel_loss_gradient(index, rgb, target, uniforms, channels, offset, channel_stride)
    elif stage == STAGE_BLUR_MOMENTS:
        _blur_ssim_moments(uniforms, channels, offset, channel_stride)
    elif stage == STAGE_SSIM_PARTIALS:
        _compute_ssim_partials(uniforms, channels, offset, channel_stride, row_stride)
    elif stage == STAGE_BLUR_PARTIALS:
        _blur_ssim_partials(uniforms, channels, offset, channel_stride)
    elif stage == STAGE_SSIM_GRADIENT:
        _add_ssim_gradient(uniforms, channels, offset, channel_stride, row_stride)
