"""The offsets of the values in the flat arrays of the Adam optimizer, which the kernels of both devices share."""

# The optimizer's state is packed in AoSoA blocks, like the scene, with these components.
# Ten values each: Adam's m and v for the gradients from GRAD_TRANSLATION to GRAD_OPACITY_LOGIT.
FIRST_MOMENT = 0
SECOND_MOMENT = 10
# All SH coefficients share one v, so that those which the views hardly constrain do not move as fast as the others.
SH_SECOND_MOMENT = 20
# Adam's 1 - beta2 ** t, where t is the number of steps in which the Gaussian was visible.
BIAS_CORRECTION = 21
# The statistics for densification: the sum of GRAD2D_NORM over those steps, and their number.
GRAD2D_SUM = 22
VISIBLE_COUNT = 23
# 3 * (degree + 1) ** 2 values: m for each SH coefficient.
SH_FIRST_MOMENT = 24

# The hyperparameters of one step. `LearningRates` and `TrainingConfig` describe them.
MEANS_LR = 0
SCALES_LR = 1
QUATS_LR = 2
OPACITIES_LR = 3
SH0_LR = 4
SHN_LR = 5
FILTER_RADIUS_WORLD = 6
MAX_SCALE = 7
EPSILON = 8
# Multiplies all the gradients of this step.
LOSS_WEIGHT = 9
HYPERPARAMETER_COUNT = 10
