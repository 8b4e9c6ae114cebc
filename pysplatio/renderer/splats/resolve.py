"""Converts a pixel's blending accumulators to its final values. Both devices compile this source."""

from pysplatio.kernels.dtypes import Floats
from pysplatio.kernels.simd import Lanes, maximum

# The lower bound on the divisor of the depth, so that an empty pixel has depth 0 and not NaN.
MIN_DEPTH_DIVISOR = 1e-20


def resolve_pixel(
    red: Lanes, green: Lanes, blue: Lanes, weighted_depth: Lanes, transmittance: Lanes, background: Floats
) -> tuple[Lanes, Lanes, Lanes, Lanes, Lanes]:
    """Composite over the RGB `background`, and return red, green, blue, alpha and the mean depth.

    The color and `weighted_depth` are accumulated with the blending weights. `transmittance` is the final one.
    """
    alpha = maximum(1.0 - transmittance, 0.0)
    return (
        red + transmittance * background[0],
        green + transmittance * background[1],
        blue + transmittance * background[2],
        alpha,
        weighted_depth / maximum(alpha, MIN_DEPTH_DIVISOR),
    )
