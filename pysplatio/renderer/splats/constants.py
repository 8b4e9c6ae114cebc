"""The thresholds that define the rendered image. All except `MIN_TRANSMITTANCE` are those of the 3DGS trainer."""

import math

from pysplatio.geometry.gaussians import MIN_ALPHA

# A Gaussian is culled unless the camera-space z of its mean exceeds this, in scene units.
NEAR_PLANE = 0.01
# The projection's Jacobian is evaluated no farther outside the image than this fraction of half the image size.
JACOBIAN_MARGIN = 0.3
# A Gaussian's alpha at a sample is clamped to this.
MAX_ALPHA = 0.99
# A Gaussian contributes nothing to a sample at which log2(alpha) is below this.
LOG2_MIN_ALPHA = math.log2(MIN_ALPHA)
# Blending may stop below this transmittance: the remaining Gaussians contribute at most a quarter of an 8-bit level.
MIN_TRANSMITTANCE = 1 / 1024
