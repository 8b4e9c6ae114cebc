"""Combines refitting and rate control, for one file of Gaussians or for several levels of detail."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pysplatio.compression.config import CompressionConfig
from pysplatio.compression.protocols import Candidate, TrialWriter
from pysplatio.compression.quantizers.base import Quantizer
from pysplatio.compression.rate_control import CompressionResult, RateController
from pysplatio.compression.refitting import Refitter
from pysplatio.compression.splat_compressor import SplatCompressor
from pysplatio.compression.targets import DEFAULT_PSNR_DB, CompressionTargets
from pysplatio.compression.view_sets import ViewSet
from pysplatio.fitting.budget import TrainingBudget, TrainingPhase
from pysplatio.renderer.renderer import Renderer
from pysplatio.runtime.errors import ContentError
from pysplatio.scene import Scene, Splats
from pysplatio.scene.activation import ActivatedSplats

# At a given file size, refitting does best with this fraction of the Gaussians that pruning alone would retain.
REFIT_COUNT_FRACTION = 0.78
# The extra headroom for quantization if all the bits of a file were spent on SH.
SH_HEADROOM_DB = 5


class _CompressedLevel(NamedTuple):
    """A compressed level of detail and its Gaussians before quantization, from which the next level starts."""

    result: CompressionResult
    splats: ActivatedSplats


class _RefitDuration(NamedTuple):
    """The nominal length of one refit, and the fraction of the training budget that it gets."""

    step_count: int
    budget_fraction: float


@dataclass(frozen=True)
class SplatPipeline:
    """What all the stages of compressing one scene of Gaussians have in common.

    Attributes:
        source: The scene that every result is compared with.
        source_renderer: A renderer of `source`.
        view_sets: The view sets, starting with a main one.
        quantizer: The quantizer of the output format.
        format_max_sh_degree: The highest SH degree that the output format stores.
        trial_writer: The writer that measures candidates.
        training_budget: The time limit and the progress callbacks.
        config: The workloads.
    """

    source: Scene
    source_renderer: Renderer
    view_sets: list[ViewSet]
    quantizer: Quantizer
    format_max_sh_degree: int
    trial_writer: TrialWriter
    training_budget: TrainingBudget
    config: CompressionConfig

    def compress_lod_levels(
        self, splats: ActivatedSplats, targets: CompressionTargets, level_count: int, refit: bool
    ) -> list[CompressionResult]:
        """Compress Gaussians to one or more levels of detail.

        Args:
            splats: The Gaussians of the source, with canonical axes.
            targets: The targets of the first level, except that `max_bytes` is the total for all the levels.
            level_count: The number of levels. Each after the first is refitted with half the Gaussians.
            refit: Whether the first level is refitted too.

        Returns:
            The result of each level, finest first.

        Raises:
            ContentError: If the targets cannot be met.
        """
        max_total_bytes = targets.max_bytes
        remaining_bytes = max_total_bytes
        first_step_count = self.config.refit_step_count if refit else 0
        lod_step_count = self.config.lod_refit_step_count
        total_step_count = first_step_count + lod_step_count * (level_count - 1)
        results: list[CompressionResult] = []

        for level in range(level_count):
            with _add_level_to_errors(level, level_count, max_total_bytes):
                if remaining_bytes is not None:
                    targets = replace(targets, max_bytes=_compute_level_bytes(remaining_bytes, level_count - level))
                if level > 0:
                    targets = self._derive_coarser_targets(targets, results[-1])
                    duration = _RefitDuration(lod_step_count, lod_step_count / total_step_count)
                    splats = self._refit_splats(splats, targets, duration, target_psnr=None)
                    result = self._compress_splats(splats, targets)
                elif refit:
                    duration = _RefitDuration(first_step_count, first_step_count / total_step_count)
                    result, splats = self._refit_and_compress(splats, targets, duration)
                else:
                    result = self._compress_splats(splats, targets)
                results.append(result)
                if remaining_bytes is not None:
                    remaining_bytes -= self.trial_writer.measure_file_size(result.candidate)

        if max_total_bytes and level_count > 1:
            with _add_level_to_errors(level_count - 1, level_count, max_total_bytes):
                self._shrink_coarsest_level(results, splats, targets, max_total_bytes)
        return results

    def _derive_coarser_targets(self, targets: CompressionTargets, finer: CompressionResult) -> CompressionTargets:
        """Halve the count. The PSNR of the first level is no longer required, but is still enough."""
        return replace(
            targets,
            min_psnr=None,
            max_count=max(1, self._count_decoded_gaussians(finer) // 2),
            sufficient_psnr=targets.min_psnr or targets.sufficient_psnr,
        )

    def _shrink_coarsest_level(
        self, results: list[CompressionResult], splats: ActivatedSplats, targets: CompressionTargets, max_bytes: int
    ) -> None:
        """Replace the last of `results` until all the levels together fit in `max_bytes`.

        The coarser levels are partitioned by the tree of the finest, so their sizes differ slightly from their trials.
        """
        while True:
            excess_bytes = self.trial_writer.measure_file_size(combine_lod_levels(results)) - max_bytes
            if excess_bytes <= 0:
                return
            level_bytes = self.trial_writer.measure_file_size(results[-1].candidate)
            results[-1] = self._compress_splats(splats, replace(targets, max_bytes=max(1, level_bytes - excess_bytes)))

    def _refit_and_compress(
        self, splats: ActivatedSplats, targets: CompressionTargets, duration: _RefitDuration
    ) -> _CompressedLevel:
        """Compress with refitting, and also without it (the baseline) where that can be better. Return the better."""
        baseline = None
        if targets.max_bytes:
            baseline = self._compress_splats(splats, replace(targets, min_psnr=None))
            count = max(1, int(REFIT_COUNT_FRACTION * self._count_decoded_gaussians(baseline)))
            refitted_splats = self._refit_splats(splats, replace(targets, max_count=count), duration, target_psnr=None)
        else:
            if not self._requires_reduction(splats, targets):
                baseline = self._compress_splats(splats, targets)
            target_psnr = (targets.min_psnr or DEFAULT_PSNR_DB) + self._compute_headroom_db(baseline)
            refitted_splats = self._refit_splats(splats, targets, duration, target_psnr)

        if baseline is None or baseline.scores.psnr < (targets.min_psnr or 0):
            return _CompressedLevel(self._compress_splats(refitted_splats, targets), refitted_splats)
        try:
            result = self._compress_splats(refitted_splats, targets)
            if self._is_better(result, baseline, targets):
                return _CompressedLevel(result, refitted_splats)
        except ContentError:
            pass  # The refitted Gaussians cannot meet the targets, but the baseline does.
        return _CompressedLevel(baseline, splats)

    def _requires_reduction(self, splats: ActivatedSplats, targets: CompressionTargets) -> bool:
        return _get_count_limit(splats, targets) < len(splats) or self._get_sh_degree_limit(targets) < splats.sh_degree

    def _compute_headroom_db(self, baseline: CompressionResult | None) -> float:
        """Return how far above the target PSNR a refit should stop, to leave some of the error to quantization.

        The bits that are spent on SH mostly move to the remaining Gaussians. So the more SH the baseline has, the less
        decimation saves, and the more of the error is better left to quantization.
        """
        if not baseline:
            return self.quantizer.refit_headroom_db
        bit_costs = self.quantizer.bit_costs
        sh = self.trial_writer.decode_candidate(baseline.candidate).splats.sh
        sh_bits = bit_costs.per_used_sh_value * np.count_nonzero(sh[:, 1:]) / len(sh)
        return self.quantizer.refit_headroom_db + SH_HEADROOM_DB * sh_bits / (sh_bits + bit_costs.per_gaussian)

    def _is_better(self, result: CompressionResult, baseline: CompressionResult, targets: CompressionTargets) -> bool:
        """Compare by PSNR, on the same views, if the size is fixed. Otherwise compare by size."""
        if targets.max_bytes:
            renderer = self.trial_writer.create_renderer(result.candidate)
            return baseline.evaluator.evaluate_renderer(renderer).psnr > baseline.scores.psnr
        result_bytes = self.trial_writer.measure_file_size(result.candidate)
        return result_bytes < self.trial_writer.measure_file_size(baseline.candidate)

    def _compress_splats(self, splats: ActivatedSplats, targets: CompressionTargets) -> CompressionResult:
        compressor = SplatCompressor(
            replace(self.source, splats=Splats.create_empty()),
            splats,
            self.view_sets,
            self.quantizer,
            max_count=_get_count_limit(splats, targets),
            max_sh_degree=self._get_sh_degree_limit(targets),
            config=self.config,
            report_progress=self.training_budget.report_progress,
        )
        rate_controller = RateController(compressor, self.trial_writer, self.source_renderer, self.view_sets)
        return rate_controller.compress_to_targets(targets)

    def _refit_splats(
        self, splats: ActivatedSplats, targets: CompressionTargets, duration: _RefitDuration, target_psnr: float | None
    ) -> ActivatedSplats:
        refitter = Refitter(self.source, self.view_sets, self.source_renderer, self.config)
        step_count = round(duration.step_count * refitter.step_count_multiplier)
        return refitter.refit_splats(
            splats,
            TrainingPhase(self.training_budget, step_count, duration.budget_fraction),
            max_count=_get_count_limit(splats, targets),
            max_sh_degree=self._get_sh_degree_limit(targets),
            target_psnr=target_psnr,
        )

    def _get_sh_degree_limit(self, targets: CompressionTargets) -> int:
        if targets.max_sh_degree is None:
            return self.format_max_sh_degree
        return min(targets.max_sh_degree, self.format_max_sh_degree)

    def _count_decoded_gaussians(self, result: CompressionResult) -> int:
        return len(self.trial_writer.decode_candidate(result.candidate).splats)


def combine_lod_levels(results: list[CompressionResult]) -> Candidate:
    """Return the candidate that writes all the levels of detail in `results`, which start with the finest."""
    finest, *coarser = (result.candidate for result in results)
    coarser_lods = [(candidate.scene, candidate.quantization) for candidate in coarser]
    return Candidate(finest.scene, finest.quantization._replace(coarser_lods=coarser_lods))


def _get_count_limit(splats: ActivatedSplats, targets: CompressionTargets) -> int:
    return int(targets.max_count or len(splats))


def _compute_level_bytes(remaining_bytes: int, remaining_level_count: int) -> int:
    """Return the size of the next level, assuming that each level after it has half the size of the one before."""
    geometric_sum = 2 - 2 ** (1 - remaining_level_count)
    return max(1, int(remaining_bytes / geometric_sum))


@contextmanager
def _add_level_to_errors(level: int, level_count: int, max_total_bytes: int | None) -> Iterator[None]:
    """Explain errors that mention the size of one level, which is not the size that the user requested."""
    try:
        yield
    except ContentError as error:
        if not max_total_bytes or level_count == 1:
            raise
        cause = f"{level_count} levels share a size of {max_total_bytes:,} bytes, and at level {level}, {error.cause}"
        raise ContentError(cause, code=error.code, hint=error.hint) from None
