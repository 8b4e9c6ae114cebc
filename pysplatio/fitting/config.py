"""The hyperparameters of training: the learning rates, the objective, the size limits and the schedule."""

from dataclasses import astuple, dataclass

from pysplatio.fitting.losses import LossWeights


@dataclass(frozen=True)
class LearningRates:
    """Adam's learning rates. Each is about the largest change that one step makes.

    Attributes:
        means_lr: In units of the Gaussian's scale along each local axis, plus the filter radius.
        scales_lr: In the natural logarithm of a scale.
        quats_lr: In radians, before the optimizer adjusts it to the Gaussian's anisotropy.
        opacities_lr: In logits.
        sh0_lr: For the SH coefficients of band 0.
        shN_lr: For the SH coefficients of the higher bands.
    """

    means_lr: float
    scales_lr: float
    quats_lr: float
    opacities_lr: float
    sh0_lr: float
    shN_lr: float

    def scale_by(self, factor: float) -> "LearningRates":
        """Return all the rates multiplied by `factor`."""
        return LearningRates(*(factor * rate for rate in astuple(self)))


@dataclass(frozen=True)
class TrainingConfig:
    """The settings that are the same in all the steps of a `Trainer`.

    Attributes:
        loss_weights: The weights of L1, L2 and SSIM.
        filter_radius_world: The radius of the screen-space filter, in world units.
        max_scale: No Gaussian grows beyond this scale, in world units.
        adam_epsilon: Gradients smaller than this get shorter steps. It is in units of the loss, which is a sum over
            the values of an image and not a mean.
        normalize_by_rmse: Whether to divide each image's loss by its RMS error, so that poor views do not dominate.
    """

    loss_weights: LossWeights
    filter_radius_world: float
    max_scale: float
    adam_epsilon: float = 1e-9
    normalize_by_rmse: bool = False


@dataclass(frozen=True)
class ModelLimits:
    """The largest model that training may produce."""

    max_count: int
    max_sh_degree: int


# The weights of the 3DGS paper.
DEFAULT_LOSS_WEIGHTS = LossWeights(l1=0.8, ssim=0.2)
DEFAULT_LEARNING_RATES = LearningRates(
    means_lr=0.06, scales_lr=0.02, quats_lr=0.03, opacities_lr=0.06, sh0_lr=0.02, shN_lr=0.004
)


@dataclass(frozen=True)
class TrainingSchedule:
    """The schedule of `fit` and `bake`: short rounds, then one long round. Each round starts with densification.

    Fractions are of the training phase, which lasts for a number of steps or for a time.

    Attributes:
        loss_weights: As in `TrainingConfig`.
        adam_epsilon: As in `TrainingConfig`.
        learning_rates: The rates before they decay.
        lr_decay_interval: The fractions between which the rates decay linearly to almost zero.
        short_round_count: The number of rounds before the long one.
        short_round_fraction: The length of each of them.
        rounds_per_sh_degree: The SH degree is raised by one after every so many rounds.
        max_scale_fraction: The largest scale of a Gaussian, relative to the extent of the initial scene.
    """

    loss_weights: LossWeights = DEFAULT_LOSS_WEIGHTS
    adam_epsilon: float = 0.02
    learning_rates: LearningRates = DEFAULT_LEARNING_RATES
    lr_decay_interval: tuple[float, float] = (0.3, 1)
    short_round_count: int = 14
    short_round_fraction: float = 1 / 24
    rounds_per_sh_degree: int = 2
    max_scale_fraction: float = 1 / 4


DEFAULT_TRAINING_SCHEDULE = TrainingSchedule()
