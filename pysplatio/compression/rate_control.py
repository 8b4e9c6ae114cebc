"""Rate control: finds the lambda at which a file just meets its target PSNR or size.

The encoder minimizes distortion + lambda * bits, so a larger lambda gives a smaller file of lower quality. `lambda_db`
is lambda in decibels relative to an initial estimate. The target applies to the mean of the main views; auxiliary
views, such as close-ups, have a lower threshold. The package's docstring explains these terms, `protocols` defines
what a compressor prepares and produces, and `lambda_search` has the one-dimensional search.

The distortion and bit models only rank the choices; they are too rough to predict a file's PSNR or size. So each trial
writes a real file and measures it. A search overfits the views that it is scored on, so its result is checked on views
with a new seed, and only that check is reported.
"""

import itertools
import math
from typing import NamedTuple

from pysplatio.compression.evaluation import PsnrScores, QualityEvaluator, compute_psnr_on_black_and_white
from pysplatio.compression.lambda_search import clamp_lambda_db, search_lambda_db
from pysplatio.compression.protocols import Candidate, Compressor, TrialWriter
from pysplatio.compression.targets import DEFAULT_PSNR_DB, CompressionTargets
from pysplatio.compression.view_sets import ENCODER_VIEW_SEED, SampledView, ViewSet
from pysplatio.renderer.renderer import Renderer
from pysplatio.runtime.errors import ContentError, ErrorCode
from pysplatio.scene import Camera

# The search for a PSNR.
PSNR_PER_LAMBDA_DB = -0.9
PSNR_TOLERANCE_DB = 0.2
MAX_CALIBRATION_STEP_DB = 10
MAX_VALIDATION_ROUNDS = 10
# Auxiliary views that take part in the search must clear their threshold by this much, as they stand for other views.
AUXILIARY_PSNR_MARGIN_DB = 0.5
MAX_REWEIGHTING_ROUNDS = 4
# If reweighting has not helped by the last rounds, each of those also raises the PSNR that is searched for.
ESCALATING_ROUND_COUNT = 2
ESCALATION_STEP_DB = 0.7

# The search for nearly the best PSNR that a count or an SH degree allows. The PSNR levels off there.
HIGH_QUALITY_LAMBDA_DB = -20.0
PLATEAU_START_LAMBDA_DB = -5
PLATEAU_PSNR_PER_LAMBDA_DB = -0.06
MAX_QUANTIZATION_LOSS_DB = 0.25
# A PSNR that is at least this far below the plateau is searched for like any other target.
MIN_PLATEAU_DISTANCE_DB = 1

# The search for a size, whose surplus is log(max_bytes / size).
SIZE_SURPLUS_PER_LAMBDA_DB = 0.05
COARSE_SIZE_TOLERANCE = 0.25
MIN_SIZE_BUDGET_FRACTION = 0.975
FINE_SIZE_TOLERANCE = -math.log(MIN_SIZE_BUDGET_FRACTION)
MAX_SIZE_TRIAL_COUNT = 16


class CompressionResult(NamedTuple):
    """The chosen candidate, validation views that had no part in choosing it, and its scores on those views."""

    candidate: Candidate
    evaluator: QualityEvaluator
    scores: PsnrScores


class _PsnrTrial(NamedTuple):
    lambda_db: float
    candidate: Candidate
    scores: PsnrScores


class _SizeSearch(NamedTuple):
    """The `lambda_db` that a search chose, and the file size in bytes at every `lambda_db` that it tried."""

    lambda_db: float
    file_sizes: dict[float, int]


class RateController:
    """Searches for the lambda at which one compressor's candidate meets one set of targets."""

    def __init__(
        self, compressor: Compressor, trial_writer: TrialWriter, source_renderer: Renderer, view_sets: list[ViewSet]
    ) -> None:
        self._compressor = compressor
        self._trial_writer = trial_writer
        self._source_renderer = source_renderer
        self._view_sets = view_sets
        self._unused_seeds = itertools.count(ENCODER_VIEW_SEED + 1)
        # The highest conservative PSNR of any trial, for the error message if the target cannot be met.
        self._best_psnr = -math.inf

    def compress_to_targets(self, targets: CompressionTargets) -> CompressionResult:
        """Return the best candidate of at most `max_bytes`, or without a size, the smallest that has the quality.

        The compressor itself must enforce `max_count` and `max_sh_degree`.

        Raises:
            ContentError: With the code `UNREACHABLE_TARGET`, if no candidate meets the targets.
        """
        if targets.max_bytes:
            result = self._validate_candidate(self._compress_to_size(targets.max_bytes))
            if targets.min_psnr and result.scores.psnr < targets.min_psnr:
                raise ContentError(
                    f"the scene cannot reach psnr={targets.min_psnr:g} in a size of {targets.max_bytes:,} bytes; "
                    f"the maximum is {result.scores.psnr:.1f} dB",
                    code=ErrorCode.UNREACHABLE_TARGET,
                )
            return result
        if targets.min_psnr is None and targets.limits_count_or_degree:
            return self._compress_near_best_psnr(targets.sufficient_psnr)
        return self._compress_to_psnr(targets.min_psnr or DEFAULT_PSNR_DB, MAX_REWEIGHTING_ROUNDS)

    def _compress_to_psnr(self, target_psnr: float, reweighting_rounds: int) -> CompressionResult:
        """Alternate between searching for lambda and validating the result, until a candidate passes on new views.

        Auxiliary views below their threshold are repaired in at most `reweighting_rounds` rounds, and then accepted. In
        some views a tiny change reorders Gaussians that fill the image, and no reasonable bit rate prevents that.
        """
        evaluator = self._create_evaluator()
        lambda_db = self._calibrate_lambda_db(evaluator, target_psnr)
        search_psnr = target_psnr
        is_prepared = True

        for _ in range(MAX_VALIDATION_ROUNDS):
            trial = self._search_for_psnr(evaluator, search_psnr, lambda_db)
            if trial is None:
                if not is_prepared:
                    break
                # A lower lambda cannot restore what the preparation pruned. Start over, for the main views only.
                self._compressor.undo_preparation()
                is_prepared = False
                search_psnr = target_psnr
                reweighting_rounds = 0
                continue
            lambda_db = trial.lambda_db

            # Auxiliary views are checked on the search's views first, because those scores already exist.
            failing_views: list[SampledView] = []
            if reweighting_rounds:
                threshold = target_psnr + AUXILIARY_PSNR_MARGIN_DB
                failing_views = evaluator.find_views_below_threshold(trial.scores, threshold)
            if not failing_views:
                result = self._validate_candidate(trial.candidate)
                if reweighting_rounds:
                    failing_views = result.evaluator.find_views_below_threshold(result.scores, target_psnr)
                if not failing_views and result.scores.psnr >= target_psnr:
                    return result
                # The views that rejected the candidate take part in the next search.
                evaluator.merge_views(result.evaluator)

            if failing_views:
                # Spending bits on a few views is far cheaper than lowering lambda for all of them.
                self._compressor.add_priority_views(failing_views)
                reweighting_rounds -= 1
                if reweighting_rounds < ESCALATING_ROUND_COUNT:
                    search_psnr += ESCALATION_STEP_DB

        max_psnr = math.floor(10 * min(self._best_psnr, target_psnr - 0.1)) / 10
        raise ContentError(
            f"the scene cannot reach psnr={target_psnr:g} with these options; the maximum is about {max_psnr} dB",
            code=ErrorCode.UNREACHABLE_TARGET,
        )

    def _calibrate_lambda_db(self, evaluator: QualityEvaluator, target_psnr: float) -> float:
        """Estimate lambda from one trial, and prepare the compressor with it and with that trial's per-view PSNRs."""
        lambda_db = DEFAULT_PSNR_DB - target_psnr
        renderer = self._trial_writer.create_renderer(self._compressor.create_candidate(lambda_db))
        surplus_db = evaluator.evaluate_renderer(renderer).psnr - target_psnr
        correction_db = min(max(surplus_db, -MAX_CALIBRATION_STEP_DB), MAX_CALIBRATION_STEP_DB)
        lambda_db = clamp_lambda_db(lambda_db + correction_db)

        def measure_view_psnr(camera: Camera) -> float:
            reference = self._source_renderer.render(camera, background="black")
            return float(compute_psnr_on_black_and_white(reference, renderer.render(camera, background="black")).min())

        self._compressor.reweight_views(measure_view_psnr)
        self._compressor.prepare_for_lambda(lambda_db)
        return lambda_db

    def _search_for_psnr(self, evaluator: QualityEvaluator, psnr: float, start_db: float) -> _PsnrTrial | None:
        """Return a trial whose conservative PSNR is just above `psnr`, or None if no trial reaches it."""
        last_passing_trial = None

        def measure_surplus(lambda_db: float) -> float:
            nonlocal last_passing_trial
            trial = self._run_psnr_trial(evaluator, lambda_db)
            trial_psnr = trial.scores.conservative_psnr
            self._best_psnr = max(self._best_psnr, trial_psnr)
            if trial_psnr >= psnr:
                last_passing_trial = trial
            return trial_psnr - psnr

        # The search ends on its last passing trial, which is retained here so that it need not be encoded again.
        search_lambda_db(
            measure_surplus, start_db=start_db, expected_gradient=PSNR_PER_LAMBDA_DB, tolerance=PSNR_TOLERANCE_DB
        )
        return last_passing_trial

    def _compress_near_best_psnr(self, sufficient_psnr: float) -> CompressionResult:
        """Reach `sufficient_psnr`, or if the count or the SH degree allows less, nearly the best possible PSNR."""
        evaluator = self._create_evaluator()

        def measure_psnr(lambda_db: float) -> float:
            return self._run_psnr_trial(evaluator, lambda_db).scores.psnr

        plateau_psnr = measure_psnr(HIGH_QUALITY_LAMBDA_DB) - MAX_QUANTIZATION_LOSS_DB
        if plateau_psnr > sufficient_psnr + MIN_PLATEAU_DISTANCE_DB:
            return self._compress_to_psnr(sufficient_psnr, reweighting_rounds=0)

        search_psnr = min(plateau_psnr, sufficient_psnr)
        lambda_db = search_lambda_db(
            lambda trial_db: measure_psnr(trial_db) - search_psnr,
            start_db=PLATEAU_START_LAMBDA_DB,
            expected_gradient=PLATEAU_PSNR_PER_LAMBDA_DB,
            tolerance=MAX_QUANTIZATION_LOSS_DB / 2,
        )
        if lambda_db is None:
            lambda_db = HIGH_QUALITY_LAMBDA_DB
        return self._validate_candidate(self._compressor.create_candidate(lambda_db))

    def _compress_to_size(self, max_bytes: int) -> Candidate:
        """Find lambda roughly, prepare the compressor for it, and then search until the file nearly has `max_bytes`."""
        search = self._search_for_size(max_bytes, COARSE_SIZE_TOLERANCE, start_db=0)
        self._compressor.prepare_for_lambda(search.lambda_db)
        search = self._search_for_size(max_bytes, FINE_SIZE_TOLERANCE, search.lambda_db)

        min_bytes = MIN_SIZE_BUDGET_FRACTION * max_bytes
        if search.file_sizes[search.lambda_db] < min_bytes < max(search.file_sizes.values()):
            # The size jumped over the accepted range. Stay on the larger side of the jump, and shrink from there.
            larger_side_db = max(lambda_db for lambda_db, size in search.file_sizes.items() if size >= min_bytes)
            self._compressor.freeze_discrete_choices(larger_side_db)
            search = self._search_for_size(max_bytes, FINE_SIZE_TOLERANCE, search.lambda_db)
        return self._compressor.create_candidate(search.lambda_db)

    def _search_for_size(self, max_bytes: int, tolerance: float, start_db: float) -> _SizeSearch:
        file_sizes: dict[float, int] = {}

        def measure_surplus(lambda_db: float) -> float:
            file_sizes[lambda_db] = self._trial_writer.measure_file_size(self._compressor.create_candidate(lambda_db))
            return math.log(max_bytes / file_sizes[lambda_db])

        lambda_db = search_lambda_db(
            measure_surplus,
            start_db=start_db,
            expected_gradient=SIZE_SURPLUS_PER_LAMBDA_DB,
            tolerance=tolerance,
            max_trial_count=MAX_SIZE_TRIAL_COUNT,
        )
        if lambda_db is None:
            raise ContentError(
                f"the scene cannot fit in a size of {max_bytes:,} bytes; "
                f"the minimum is {min(file_sizes.values()):,} bytes",
                code=ErrorCode.UNREACHABLE_TARGET,
            )
        return _SizeSearch(lambda_db, file_sizes)

    def _run_psnr_trial(self, evaluator: QualityEvaluator, lambda_db: float) -> _PsnrTrial:
        candidate = self._compressor.create_candidate(lambda_db)
        scores = evaluator.evaluate_renderer(self._trial_writer.create_renderer(candidate))
        return _PsnrTrial(lambda_db, candidate, scores)

    def _create_evaluator(self) -> QualityEvaluator:
        """Return an evaluator with new views, for repeated use in a search."""
        evaluator = QualityEvaluator(self._source_renderer, self._view_sets)
        evaluator.sample_views(next(self._unused_seeds))
        return evaluator

    def _validate_candidate(self, candidate: Candidate) -> CompressionResult:
        """Score a candidate on new views."""
        evaluator = QualityEvaluator(self._source_renderer, self._view_sets)
        renderer = self._trial_writer.create_renderer(candidate)
        scores = evaluator.sample_views_and_evaluate(next(self._unused_seeds), renderer)
        return CompressionResult(candidate, evaluator, scores)
