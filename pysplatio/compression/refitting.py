"""Refitting: removes Gaussians in rounds, and trains the remaining ones to reproduce renders of the source.

The training time has two parts. In the *decimation* part, each round

1. measures the sensitivity of the Gaussians, and ranks them by the error of eliminating them (`Decimator`);
2. eliminates as many as the count requires (`_DecimationSchedule`) or the target PSNR allows (`_ErrorBudget`);
3. trains the rest on renders of the source (`distillation`);
4. measures the PSNR, to correct the error budget and to give more weight to the view sets that are too low.

The *fine-tuning* part then trains without eliminating any more.
"""

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np

from pysplatio.compression.bit_allocation import compute_importance
from pysplatio.compression.config import CompressionConfig
from pysplatio.compression.decimation import Decimator
from pysplatio.compression.distillation import generate_distillation_samples, scale_filter_for_subsampling
from pysplatio.compression.evaluation import PSNR_CAP_DB, PsnrScores, QualityEvaluator
from pysplatio.compression.sensitivity import Sensitivity, compute_sensitivity
from pysplatio.compression.sh_reduction import reduce_sh_degree
from pysplatio.compression.splat_compressor import SENSITIVITY_VIEW_MARGIN_DB
from pysplatio.compression.targets import convert_psnr_to_mse
from pysplatio.compression.view_sets import ENCODER_VIEW_SEED, ViewSet
from pysplatio.fitting.budget import TrainingPhase
from pysplatio.fitting.config import LearningRates, TrainingConfig
from pysplatio.fitting.losses import LossWeights
from pysplatio.fitting.trainer import TrainingLoop
from pysplatio.geometry.space_filling_curves import compute_hilbert_order
from pysplatio.kernels.dtypes import Doubles
from pysplatio.renderer.framing.view_sampling import estimate_filter_radius_world, sample_fibonacci_lattice
from pysplatio.renderer.renderer import Renderer
from pysplatio.renderer.splats.cpu.sensitivity import COLOR_TERM
from pysplatio.scene import Camera, Scene, Splats
from pysplatio.scene.activation import ActivatedSplats
from pysplatio.scene.canonical import canonicalize_axes, deactivate_splats

# The rates for a scene from which nearly all Gaussians are eliminated. `_compute_learning_rates` scales them down.
REFIT_LEARNING_RATES = LearningRates(
    means_lr=0.008, scales_lr=0.012, quats_lr=0.012, opacities_lr=0.018, sh0_lr=0.006, shN_lr=0.0024
)
LEARNING_RATE_SCALE_EXPONENT = 0.75
MIN_LEARNING_RATE_SCALE = 0.1
MIN_LEARNING_RATE_SCALE_AFTER_SH_REDUCTION = 0.6
REFIT_ADAM_EPSILON = 0.12
MAX_STEP_COUNT_MULTIPLIER = 3

# The fraction of the training time in which Gaussians are eliminated.
DECIMATION_PHASE_FRACTION = 0.45
MAX_DECIMATED_FRACTION_PER_ROUND = 0.4
# With an exponent above 1, the count falls by a larger factor in the early rounds than in the late ones.
COUNT_SCHEDULE_EXPONENT = 1.5
# The learning rates decay over this last fraction of a round, so that their noise is not measured as decimation error.
ROUND_DECAY_FRACTION = 0.6

# Each round may spend this fraction of the remaining error budget.
ERROR_BUDGET_FRACTION_PER_ROUND = 0.7
# The PSNR that fine-tuning is expected to recover after the last round.
FINE_TUNING_GAIN_DB = 1.4
# The ratio of measured to predicted error starts at a pessimistic value, and each observation of it is clamped.
INITIAL_ERROR_RATIO = 10.0
MIN_ERROR_RATIO = 0.5
MAX_ERROR_RATIO = 12
# A round that was predicted to spend less than this fraction of the budget is too noisy to correct the ratio.
MIN_INFORMATIVE_BUDGET_FRACTION = 0.02

# Each round measures sensitivity in only these fractions of each view set's sensitivity views.
MAIN_SENSITIVITY_VIEW_FRACTION = 0.6
AUXILIARY_SENSITIVITY_VIEW_FRACTION = 0.36
# The change in a view set's weight, in dB, for each decibel by which its PSNR is too low, and the limits on both.
REWEIGHTING_RATE = 0.6
MIN_PSNR_DEFICIT_DB = -3
MAX_PSNR_DEFICIT_DB = 6
MIN_MAIN_WEIGHT_MULTIPLIER = 0.3
MAX_WEIGHT_MULTIPLIER = 30
# Rate control counts its seeds from 1, so it never validates on these views.
REFIT_VALIDATION_SEED = 500
FIRST_SENSITIVITY_SEED = 600


@dataclass(frozen=True)
class _DecimationSchedule:
    """The timing and the Gaussian counts of the decimation rounds. Times are fractions of the training phase."""

    initial_count: int
    max_count: int
    round_count: int

    def has_rounds_left(self, completed_rounds: int, time: float) -> bool:
        return completed_rounds < self.round_count and time < DECIMATION_PHASE_FRACTION

    def advance_round(self, completed_rounds: int, time: float) -> int:
        """Return the next round, counted from 1. Overdue rounds are skipped, and the last one can be repeated."""
        overdue_rounds = int(time / DECIMATION_PHASE_FRACTION * self.round_count)
        return min(max(completed_rounds, overdue_rounds) + 1, self.round_count)

    def compute_count_limit(self, current_round: int) -> int:
        """Return the count that a round should reach. It falls from `initial_count` to `max_count`."""
        exponent = (1 - current_round / self.round_count) ** COUNT_SCHEDULE_EXPONENT
        return int(self.max_count * max(self.initial_count / self.max_count, 1) ** exponent)

    def compute_decay_interval(self, current_round: int) -> tuple[float, float]:
        """Return the time at which a round's learning rates start to decay, and the time at which the round ends."""
        end_time = DECIMATION_PHASE_FRACTION * current_round / self.round_count
        return end_time - ROUND_DECAY_FRACTION * DECIMATION_PHASE_FRACTION / self.round_count, end_time


class _ErrorBudget:
    """A feedback controller that spends the mean squared error that a target PSNR allows. Without a target, it is 0.

    The decimator's predictions are wrong by a factor that depends on the scene, because they ignore both the
    interaction between Gaussians and the recovery by training. The controller learns that factor from each round.
    """

    def __init__(self, target_psnr: float | None) -> None:
        self._allowed_mse = convert_psnr_to_mse(target_psnr - FINE_TUNING_GAIN_DB) if target_psnr else 0
        self._current_mse = 0.0
        self._error_ratio = INITIAL_ERROR_RATIO

    def count_affordable_eliminations(self, cumulative_errors: Doubles) -> int:
        """Return how many Gaussians this round may eliminate, if eliminating n adds `cumulative_errors[n]`."""
        remaining_mse = max(self._allowed_mse - self._current_mse, 0)
        spendable_error = remaining_mse * ERROR_BUDGET_FRACTION_PER_ROUND / self._error_ratio
        if not spendable_error:
            return 0
        return int(np.searchsorted(cumulative_errors, spendable_error, "right")) - 1

    def record_round(self, predicted_increase: float, measured_mse: float) -> None:
        """Move the error ratio halfway, geometrically, to the ratio that a round had."""
        if self._allowed_mse and predicted_increase > MIN_INFORMATIVE_BUDGET_FRACTION * self._allowed_mse:
            observed_ratio = (measured_mse - self._current_mse) / predicted_increase
            observed_ratio = min(max(observed_ratio, MIN_ERROR_RATIO), MAX_ERROR_RATIO)
            self._error_ratio = math.sqrt(self._error_ratio * observed_ratio)
        self._current_mse = measured_mse


def _compute_learning_rates(eliminated_fraction: float, reduces_sh_degree: bool) -> LearningRates:
    """Scale the rates with the size of the change, since after a small one the optimizer's noise would dominate.

    The rate of the means falls fastest, because moving Gaussians changes their depth order, which no gradient sees.
    """
    scale = max(eliminated_fraction**LEARNING_RATE_SCALE_EXPONENT, MIN_LEARNING_RATE_SCALE)
    means_lr = REFIT_LEARNING_RATES.means_lr * scale**2
    if reduces_sh_degree:
        scale = max(scale, MIN_LEARNING_RATE_SCALE_AFTER_SH_REDUCTION)
    return replace(REFIT_LEARNING_RATES.scale_by(scale), means_lr=means_lr)


class Refitter:
    """Runs one refit.

    Args:
        source: The scene whose renders are reproduced.
        view_sets: The view sets, starting with a main one.
        source_renderer: A renderer of `source`. Training runs on its device.
        config: The view size and the number of rounds.
    """

    def __init__(
        self, source: Scene, view_sets: list[ViewSet], source_renderer: Renderer, config: CompressionConfig
    ) -> None:
        self._source = source
        self._metadata = replace(source, splats=Splats.create_empty())
        self._source_renderer = source_renderer
        self._device = source_renderer.device
        self._config = config
        self._view_sets = [view_set for view_set in view_sets if view_set.view_counts.sensitivity]
        self._is_main = np.array([view_set.is_main for view_set in self._view_sets])
        # The generator of training samples reads this array, so it must be updated in place.
        self._weight_multipliers = np.ones(len(self._view_sets))
        self._sensitivity_seeds = itertools.count(FIRST_SENSITIVITY_SEED)

    @property
    def step_count_multiplier(self) -> float:
        """The factor on the configured number of steps. It is above 1 if there are several main view sets (rooms)."""
        return min(math.sqrt(self._is_main.sum()), MAX_STEP_COUNT_MULTIPLIER)

    def refit_splats(
        self,
        splats: ActivatedSplats,
        phase: TrainingPhase,
        *,
        max_count: int,
        max_sh_degree: int,
        target_psnr: float | None,
    ) -> ActivatedSplats:
        """Decimate and train Gaussians.

        Args:
            splats: The initial Gaussians: those of the source, or an earlier reduction of them.
            phase: The training time. The count and the degree are met even if it runs out or is interrupted.
            max_count: The maximum number of Gaussians in the result.
            max_sh_degree: The maximum SH degree of the result.
            target_psnr: If not None, more Gaussians are eliminated as long as the PSNR stays above this value in dB.

        Returns:
            The refitted Gaussians, with canonical axes.
        """
        splats = splats[compute_hilbert_order(splats.means)]
        reduces_sh_degree = max_sh_degree < splats.sh_degree
        main_cameras = self._view_sets[0].sample_validation_cameras(ENCODER_VIEW_SEED)
        filter_radius_world = estimate_filter_radius_world(self._build_scene(splats), main_cameras)
        training_loop = self._create_training_loop(splats, phase, filter_radius_world)
        evaluator = self._create_evaluator()
        schedule = _DecimationSchedule(len(splats), max_count, self._config.decimation_round_count)
        error_budget = _ErrorBudget(target_psnr)

        current_round = 0
        while (
            len(splats) > max_count
            or splats.sh_degree > max_sh_degree
            or schedule.has_rounds_left(current_round, phase.completed_fraction)
        ):
            current_round = schedule.advance_round(current_round, phase.completed_fraction)
            decimator = self._create_decimator(splats, max_sh_degree, filter_radius_world)
            cumulative_errors = np.append(0, decimator.sorted_errors.cumsum())

            # The round that reduces the SH degree adds an error of unknown size, so it spends none of the budget.
            count = len(splats)
            if splats.sh_degree <= max_sh_degree:
                count -= error_budget.count_affordable_eliminations(cumulative_errors)
            count = min(count, schedule.compute_count_limit(current_round))
            count = max(count, int((1 - MAX_DECIMATED_FRACTION_PER_ROUND) * len(splats)), 1)
            predicted_increase = cumulative_errors[len(splats) - count]

            rates = _compute_learning_rates(1 - min(count, max_count) / schedule.initial_count, reduces_sh_degree)
            decay_start, end_time = schedule.compute_decay_interval(current_round)
            splats, _ = training_loop.run_round(
                decimator.decimate_to_count(count), end_time, rates, (decay_start, end_time)
            )

            if phase.completed_fraction < 1:
                scores = evaluator.evaluate_renderer(Renderer(self._build_scene(splats), self._device))
                error_budget.record_round(predicted_increase, convert_psnr_to_mse(scores.conservative_psnr))
                self._update_weight_multipliers(scores)

        rates = _compute_learning_rates(1 - len(splats) / schedule.initial_count, reduces_sh_degree)
        splats, _ = training_loop.run_round(splats, 1, rates, (DECIMATION_PHASE_FRACTION, 1))
        return canonicalize_axes(splats)

    def _create_training_loop(
        self, splats: ActivatedSplats, phase: TrainingPhase, filter_radius_world: float
    ) -> TrainingLoop:
        # The loss is the squared error, because the target is a PSNR.
        training_config = TrainingConfig(
            loss_weights=LossWeights(l2=1),
            filter_radius_world=filter_radius_world,
            max_scale=2 * float(splats.scales.max()),
            adam_epsilon=REFIT_ADAM_EPSILON,
            normalize_by_rmse=True,
        )
        samples = generate_distillation_samples(
            self._source, self._view_sets, self._weight_multipliers, self._config.view_side_pixels, self._device
        )
        return TrainingLoop(scale_filter_for_subsampling(self._metadata), training_config, samples, phase, self._device)

    def _create_evaluator(self) -> QualityEvaluator:
        """Return an evaluator with half the validation views, which is enough to steer the rounds."""
        view_sets = []
        for view_set in self._view_sets:
            view_counts = replace(view_set.view_counts, validation=math.ceil(view_set.view_counts.validation / 2))
            view_sets.append(replace(view_set, view_counts=view_counts))
        evaluator = QualityEvaluator(self._source_renderer, view_sets)
        evaluator.sample_views(REFIT_VALIDATION_SEED)
        return evaluator

    def _create_decimator(self, splats: ActivatedSplats, max_sh_degree: int, filter_radius_world: float) -> Decimator:
        splats = canonicalize_axes(splats)
        sensitivity = self._measure_sensitivity(splats, filter_radius_world)
        return Decimator(
            reduce_sh_degree(splats, sensitivity, max_sh_degree),
            removal_errors=compute_importance(sensitivity),
            color_sensitivities=sensitivity.errors[COLOR_TERM],
            filter_radius_world=filter_radius_world,
        )

    def _measure_sensitivity(self, splats: ActivatedSplats, filter_radius_world: float) -> Sensitivity:
        """Measure in new views each time, so that no Gaussian is missed by every round."""
        seed = next(self._sensitivity_seeds)
        cameras: list[Camera] = []
        view_weights: list[float] = []
        for view_set, multiplier in zip(self._view_sets, self._weight_multipliers, strict=True):
            fraction = AUXILIARY_SENSITIVITY_VIEW_FRACTION if view_set.is_auxiliary else MAIN_SENSITIVITY_VIEW_FRACTION
            view_count = math.ceil(fraction * view_set.view_counts.sensitivity)
            cameras += map(view_set.sample_sensitivity_camera, sample_fibonacci_lattice(view_count, seed))
            view_weights += [multiplier * view_set.weight / view_count] * view_count
        return compute_sensitivity(
            self._build_scene(splats),
            cameras,
            np.array(view_weights) / self._is_main.sum(),
            filter_radius_world=filter_radius_world,
            view_side_pixels=self._config.view_side_pixels,
        )

    def _update_weight_multipliers(self, scores: PsnrScores) -> None:
        """Give the view sets whose PSNR is too low more weight, in both decimation and training."""
        # A view set without validation views has a PSNR of NaN, and so a deficit of 0.
        mean_psnrs = np.array([psnrs.min(axis=1).mean() if len(psnrs) else np.nan for psnrs in scores.view_psnrs])
        main_psnr = np.nan_to_num(mean_psnrs[self._is_main], nan=PSNR_CAP_DB).min()
        tolerances_db = np.array([view_set.tolerance_db for view_set in self._view_sets])
        required_psnrs = main_psnr - np.maximum(tolerances_db - SENSITIVITY_VIEW_MARGIN_DB, 0)
        deficits_db = np.nan_to_num(required_psnrs - mean_psnrs).clip(MIN_PSNR_DEFICIT_DB, MAX_PSNR_DEFICIT_DB)
        self._weight_multipliers *= 10 ** (REWEIGHTING_RATE * deficits_db / 10)
        min_multipliers = np.where(self._is_main, MIN_MAIN_WEIGHT_MULTIPLIER, 1)
        self._weight_multipliers.clip(min_multipliers, MAX_WEIGHT_MULTIPLIER, out=self._weight_multipliers)

    def _build_scene(self, splats: ActivatedSplats) -> Scene:
        return replace(self._metadata, splats=deactivate_splats(splats))
