"""The `Compressor` for Gaussians: measures their sensitivity, prunes them in rounds, and quantizes the rest."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pysplatio.compression.bit_allocation import BitAllocator
from pysplatio.compression.camera_samplers import scale_focal_length
from pysplatio.compression.config import CompressionConfig
from pysplatio.compression.protocols import Candidate
from pysplatio.compression.quantizers.base import Quantizer
from pysplatio.compression.sensitivity import compute_sensitivity
from pysplatio.compression.targets import DEFAULT_PSNR_DB, convert_psnr_to_mse
from pysplatio.compression.view_sets import ENCODER_VIEW_SEED, SampledView, ViewSet
from pysplatio.renderer.framing.view_sampling import estimate_filter_radius_world, sample_fibonacci_lattice
from pysplatio.scene import Camera, Scene
from pysplatio.scene.activation import ActivatedSplats
from pysplatio.scene.canonical import deactivate_splats

# Pruning a Gaussian makes those behind it more important. So pruning runs in rounds, at these fractions of lambda, and
# the sensitivity is measured again after each.
PRUNING_LAMBDA_FRACTIONS = (0.2, 0.65)
# A round that would prune less than this does not justify a new measurement.
MIN_PRUNED_FRACTION_PER_ROUND = 0.03
# The limit for each round of pruning to a count.
MAX_PRUNED_FRACTION_PER_ROUND = 0.35

# Sensitivity views score higher than other views from the same set, so they must clear their threshold by this much.
SENSITIVITY_VIEW_MARGIN_DB = 5.5
# The change in a view's weight, in dB, for each decibel by which its PSNR is too low. Main views are only evened out.
# Auxiliary views gain weight quickly if they are too low, and lose it slowly if they are higher than necessary.
MAIN_VIEW_REWEIGHTING_RATE = 0.5
AUXILIARY_VIEW_GAIN_RATE = 1.5
AUXILIARY_VIEW_DECAY_RATE = 0.3
MIN_VIEW_WEIGHT_GAIN_DB = -3
MAX_VIEW_WEIGHT_GAIN_DB = 13

# A view that failed validation is added with this weight, and zoomed out so that it also covers similar views.
PRIORITY_VIEW_WEIGHT = 0.06
PRIORITY_VIEW_FOCAL_LENGTH_SCALE = 0.5


class _SensitivityView(NamedTuple):
    """A camera that measures sensitivity, and the corresponding camera that would score a candidate."""

    view_set: ViewSet
    sensitivity_camera: Camera
    validation_camera: Camera


class SplatCompressor:
    """Creates candidates from Gaussians for one output format. The constructor measures the sensitivity.

    Args:
        metadata: The scene without its Gaussians.
        splats: The Gaussians, with canonical axes.
        view_sets: The view sets, starting with a main one.
        quantizer: The quantizer of the output format.
        max_count: The maximum number of Gaussians in a candidate.
        max_sh_degree: The maximum SH degree of a candidate.
        config: The configuration that `view_sets` were created with.
        report_progress: A function that is called after each view and each candidate.
    """

    def __init__(
        self,
        metadata: Scene,
        splats: ActivatedSplats,
        view_sets: list[ViewSet],
        quantizer: Quantizer,
        *,
        max_count: int,
        max_sh_degree: int,
        config: CompressionConfig,
        report_progress: Callable[[], None],
    ) -> None:
        self._metadata = metadata
        self._quantizer = quantizer
        self._max_sh_degree = min(max_sh_degree, splats.sh_degree)
        self._frozen_sh_degree: int | None = None
        self._config = config
        self._report_progress = report_progress
        self._views = [
            _SensitivityView(view_set, view_set.sample_sensitivity_camera(point), view_set.validation_sampler(point))
            for view_set in view_sets
            for point in sample_fibonacci_lattice(view_set.view_counts.sensitivity, ENCODER_VIEW_SEED)
        ]
        self._view_weights = np.array(
            [view.view_set.weight / view.view_set.view_counts.sensitivity for view in self._views]
        )
        main_cameras = view_sets[0].sample_validation_cameras(ENCODER_VIEW_SEED)
        self._filter_radius_world = estimate_filter_radius_world(self._build_scene(splats), main_cameras)

        self._set_splats_and_measure(splats)
        self._prune_to_count(max_count)
        self._unprepared_splats = self._splats
        self._initial_lambda = self._bit_allocator.estimate_initial_lambda(convert_psnr_to_mse(DEFAULT_PSNR_DB))

    def create_candidate(self, lambda_db: float) -> Candidate:
        """Allocate bits at `lambda_db`, and quantize the Gaussians accordingly."""
        rd_lambda = self._convert_db_to_lambda(lambda_db)
        sh_degree = self._select_file_sh_degree(rd_lambda)
        allocation = self._bit_allocator.allocate_bits(rd_lambda, sh_degree)
        splats, quantization = self._quantizer.quantize_splats(allocation, sh_degree)
        self._report_progress()
        return Candidate(replace(self._metadata, splats=splats), quantization)

    def prepare_for_lambda(self, lambda_db: float) -> None:
        """Prune the Gaussians that are clearly not needed at `lambda_db`, and measure the others again."""
        rd_lambda = self._convert_db_to_lambda(lambda_db)
        sh_degree = self._select_file_sh_degree(rd_lambda)
        for fraction in PRUNING_LAMBDA_FRACTIONS:
            indices = self._bit_allocator.select_retained_indices(fraction * rd_lambda, sh_degree)
            if len(indices) < (1 - MIN_PRUNED_FRACTION_PER_ROUND) * len(self._splats):
                self._set_splats_and_measure(self._splats[indices])
        if self._is_sensitivity_stale:
            self._set_splats_and_measure(self._splats)

    def undo_preparation(self) -> None:
        """Restore the Gaussians that `prepare_for_lambda` pruned."""
        self._set_splats_and_measure(self._unprepared_splats)

    def reweight_views(self, measure_view_psnr: Callable[[Camera], float]) -> None:
        """Change the weight of each view according to how far its PSNR is below what its view set requires."""
        indices = np.flatnonzero([view.view_set.view_counts.validation for view in self._views])
        views = [self._views[index] for index in indices]
        psnrs = np.array([measure_view_psnr(view.validation_camera) for view in views])
        is_main = np.array([view.view_set.is_main for view in views])
        tolerances_db = np.array([view.view_set.tolerance_db for view in views])

        required_psnrs = psnrs[is_main].mean() - np.maximum(tolerances_db - SENSITIVITY_VIEW_MARGIN_DB, 0)
        deficits_db = required_psnrs - psnrs
        auxiliary_rates = np.where(deficits_db > 0, AUXILIARY_VIEW_GAIN_RATE, AUXILIARY_VIEW_DECAY_RATE)
        gains_db = np.where(is_main, MAIN_VIEW_REWEIGHTING_RATE, auxiliary_rates) * deficits_db
        self._view_weights[indices] *= 10 ** (gains_db.clip(MIN_VIEW_WEIGHT_GAIN_DB, MAX_VIEW_WEIGHT_GAIN_DB) / 10)
        self._is_sensitivity_stale = True

    def add_priority_views(self, views: list[SampledView]) -> None:
        """Add `views` to the sensitivity views, and measure again."""
        for view_set, camera in views:
            wide_camera = scale_focal_length(camera, PRIORITY_VIEW_FOCAL_LENGTH_SCALE)
            self._views.append(_SensitivityView(view_set, wide_camera, camera))
        self._view_weights = np.append(self._view_weights, [PRIORITY_VIEW_WEIGHT] * len(views))
        self._set_splats_and_measure(self._splats)

    def freeze_discrete_choices(self, lambda_db: float) -> None:
        """Fix the SH degree of the file, since one more band changes the size of every row at once."""
        self._frozen_sh_degree = self._select_file_sh_degree(self._convert_db_to_lambda(lambda_db))

    def _prune_to_count(self, max_count: int) -> None:
        while len(self._splats) > max_count:
            retained_count = max(max_count, int((1 - MAX_PRUNED_FRACTION_PER_ROUND) * len(self._splats)))
            indices = np.sort(np.argsort(-self._bit_allocator.importance, kind="stable")[:retained_count])
            self._set_splats_and_measure(self._splats[indices])

    def _set_splats_and_measure(self, splats: ActivatedSplats) -> None:
        sensitivity = compute_sensitivity(
            self._build_scene(splats),
            [view.sensitivity_camera for view in self._views],
            self._view_weights,
            filter_radius_world=self._filter_radius_world,
            view_side_pixels=self._config.view_side_pixels,
            report_progress=self._report_progress,
        )
        self._splats = splats
        self._bit_allocator = BitAllocator(splats, sensitivity, self._quantizer.bit_costs)
        self._is_sensitivity_stale = False

    def _build_scene(self, splats: ActivatedSplats) -> Scene:
        return replace(self._metadata, splats=deactivate_splats(splats))

    def _convert_db_to_lambda(self, lambda_db: float) -> float:
        return self._initial_lambda * 10 ** (lambda_db / 10)

    def _select_file_sh_degree(self, rd_lambda: float) -> int:
        if self._frozen_sh_degree is not None:
            return self._frozen_sh_degree
        return self._bit_allocator.select_file_sh_degree(rd_lambda, self._max_sh_degree)
