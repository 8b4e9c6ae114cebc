"""Constants for evaluating a Gaussian's alpha."""

import math

# Evaluates the falloff with exp2: exp(-x / 2) = 2 ** (-GAUSSIAN_EXP2_SCALE * x).
GAUSSIAN_EXP2_SCALE = 0.5 / math.log(2)
# As in 3DGS, a Gaussian does not contribute to a pixel where its alpha is below one 8-bit step.
MIN_ALPHA = 1 / 255
