"""Measures the PSNR of a scene against its source on validation views.

Every view is scored on both a black and a white background, so that errors in alpha count as well as errors in color.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pysplatio.compression.targets import convert_psnr_to_mse
from pysplatio.compression.view_sets import SampledView, ViewSet
from pysplatio.geometry.color import linear_to_srgb
from pysplatio.kernels import kernel
from pysplatio.kernels.dtypes import Doubles, Floats, float32
from pysplatio.renderer.frame import Frame
from pysplatio.renderer.renderer import Renderer
from pysplatio.runtime.threads import parallel_map, split_into_slices
from pysplatio.scene import Camera

# The PSNR that is reported for identical images.
PSNR_CAP_DB = 99.0
PIXELS_PER_JOB = 2**17
# Reference images beyond this total, which takes 512 MiB, are rendered again for each evaluation.
MAX_CACHED_PIXELS = 2**25
EMPTY_DEPTH_MAP = np.empty((0, 0), np.float32)

# Where views differ widely, the mean must exceed the target, so that the mean of any six views is likely (two standard
# errors) to be at most `SMALL_SAMPLE_TOLERANCE_DB` below the target.
SMALL_SAMPLE_MARGIN_SIGMAS = 2 / math.sqrt(6)
SMALL_SAMPLE_TOLERANCE_DB = 1
MIN_MEAN_PSNR_MARGIN_DB = 0.1


class PixelBuffers(NamedTuple):
    """Consecutive pixels of an image: 3 premultiplied color values and 1 alpha value for each."""

    rgb: Floats
    alpha: Floats


def clamp_to_unit_interval(value: float) -> float:
    """Clamp a float32 value to [0, 1]."""
    return min(max(value, float32(0)), float32(1))


@kernel
def sum_squared_errors(first: PixelBuffers, second: PixelBuffers, pixel_count: int, totals: Doubles) -> None:
    """Write the summed squared error of `pixel_count` pixels to `totals`, which has 2 values: on black and on white."""
    total_on_black = 0.0
    total_on_white = 0.0
    for pixel in range(pixel_count):
        first_transmittance = float32(1) - first.alpha[pixel]
        second_transmittance = float32(1) - second.alpha[pixel]
        error_on_black = float32(0)
        error_on_white = float32(0)
        for index in range(3 * pixel, 3 * pixel + 3):
            difference_on_black = clamp_to_unit_interval(first.rgb[index]) - clamp_to_unit_interval(second.rgb[index])
            first_on_white = clamp_to_unit_interval(first.rgb[index] + first_transmittance)
            second_on_white = clamp_to_unit_interval(second.rgb[index] + second_transmittance)
            difference_on_white = first_on_white - second_on_white
            error_on_black += difference_on_black * difference_on_black
            error_on_white += difference_on_white * difference_on_white
        total_on_black += error_on_black
        total_on_white += error_on_white
    totals[0] = total_on_black
    totals[1] = total_on_white


def composite_to_srgb(frame: Frame, background: float) -> Floats:
    """Composite a frame that was rendered on black over a gray level. Returns unrounded sRGB, shape (H, W, 3)."""
    rgb = (frame.rgb + background * (1 - frame.alpha[..., None])).clip(0, 1)
    return linear_to_srgb(rgb) if frame.color_space == "linear" else rgb


def compute_psnr_on_black_and_white(first: Frame, second: Frame) -> Doubles:
    """Return the PSNR in dB, shape (2,), on black and on white, between two frames that were rendered on black."""
    if "linear" in (first.color_space, second.color_space):
        differences = (composite_to_srgb(first, gray) - composite_to_srgb(second, gray) for gray in (0, 1))
        mses = np.array([np.square(difference).mean(dtype=float) for difference in differences])
    else:
        mses = _compute_srgb_mses(first, second)
    return -10 * np.log10(np.maximum(mses, convert_psnr_to_mse(PSNR_CAP_DB)))


def _compute_srgb_mses(first: Frame, second: Frame) -> Doubles:
    first_pixels = PixelBuffers(first.rgb.reshape(-1, 3), first.alpha.reshape(-1))
    second_pixels = PixelBuffers(second.rgb.reshape(first_pixels.rgb.shape), second.alpha.reshape(-1))

    def sum_slice_errors(pixels: slice) -> Doubles:
        totals = np.empty(2)
        sum_squared_errors(
            first=PixelBuffers(first_pixels.rgb[pixels], first_pixels.alpha[pixels]),
            second=PixelBuffers(second_pixels.rgb[pixels], second_pixels.alpha[pixels]),
            pixel_count=pixels.stop - pixels.start,
            totals=totals,
        )
        return totals

    slice_totals = parallel_map(sum_slice_errors, split_into_slices(first.alpha.size, PIXELS_PER_JOB))
    return np.sum(slice_totals, axis=0) / first.rgb.size


@dataclass(frozen=True)
class PsnrScores:
    """The PSNR of every validation view.

    Attributes:
        view_sets: The view sets that were evaluated.
        view_psnrs: For each view set, the PSNRs in dB on black and on white. Shape (views, 2); it can have no rows.
    """

    view_sets: list[ViewSet]
    view_psnrs: list[Doubles]

    @property
    def psnr(self) -> float:
        """The mean PSNR of the worst main view set on its worse background. Targets refer to this value."""
        return min(float(psnrs.mean(axis=0).min()) for psnrs in self._get_main_view_psnrs())

    @property
    def worst_psnr(self) -> float:
        """The PSNR of the worst view in any main view set."""
        return min(float(psnrs.min()) for psnrs in self._get_main_view_psnrs())

    @property
    def conservative_psnr(self) -> float:
        """`psnr` minus a margin for sampling error: the PSNR that other views from the same sets should reach."""
        estimates = []
        for psnrs in self._get_main_view_psnrs():
            margins = SMALL_SAMPLE_MARGIN_SIGMAS * psnrs.std(axis=0) - SMALL_SAMPLE_TOLERANCE_DB
            estimates.append(psnrs.mean(axis=0) - np.maximum(margins, MIN_MEAN_PSNR_MARGIN_DB))
        return float(np.min(estimates))

    def _get_main_view_psnrs(self) -> list[Doubles]:
        return [psnrs for view_set, psnrs in zip(self.view_sets, self.view_psnrs, strict=True) if view_set.is_main]


class FramePair(NamedTuple):
    """One view of the source and of the scene that is evaluated, both rendered on black."""

    view_set_index: int
    reference: Frame
    evaluated: Frame


class _ValidationView(NamedTuple):
    view_set_index: int
    camera: Camera
    cached_reference: Frame | None = None


class QualityEvaluator:
    """A collection of validation views, on which scenes are scored against the source. It starts empty."""

    def __init__(self, source_renderer: Renderer, view_sets: list[ViewSet]) -> None:
        self._source_renderer = source_renderer
        self._view_sets = view_sets
        # The views are ordered by view set, like the rows of `PsnrScores.view_psnrs`.
        self._views: list[_ValidationView] = []

    def sample_views(self, seed: int) -> None:
        """Fill the empty evaluator with the views of `seed`, and cache the source's images for repeated evaluation."""
        pixel_count = 0
        for view, reference in self._render_references(seed):
            pixel_count += reference.alpha.size
            if pixel_count < MAX_CACHED_PIXELS:
                copy = replace(reference, rgb=reference.rgb.copy(), alpha=reference.alpha.copy(), depth=EMPTY_DEPTH_MAP)
                view = view._replace(cached_reference=copy)
            self._views.append(view)

    def sample_views_and_evaluate(self, seed: int, renderer: Renderer) -> PsnrScores:
        """Do `sample_views` and `evaluate_renderer` in one pass, which needs no cached images."""

        def generate_frame_pairs() -> Iterator[FramePair]:
            for view, reference in self._render_references(seed):
                self._views.append(view)
                yield FramePair(view.view_set_index, reference, renderer.render(view.camera, background="black"))

        return self._score_frame_pairs(generate_frame_pairs())

    def merge_views(self, other: "QualityEvaluator") -> None:
        """Add the views of an evaluator that has the same view sets, without its cached images."""
        self._views += [view._replace(cached_reference=None) for view in other._views]
        self._views.sort(key=lambda view: view.view_set_index)

    def evaluate_renderer(self, renderer: Renderer) -> PsnrScores:
        """Score the renderer's scene on every view."""
        return self._score_frame_pairs(self._render_frame_pair(view, renderer) for view in self._views)

    def render_main_frame_pairs(self, renderer: Renderer, view_stride: int) -> list[FramePair]:
        """Render every `view_stride`-th view of the first view set."""
        main_views = [view for view in self._views if view.view_set_index == 0]
        return [self._render_frame_pair(view, renderer) for view in main_views[::view_stride]]

    def find_views_below_threshold(self, scores: PsnrScores, target_psnr: float) -> list[SampledView]:
        """Return the auxiliary views that `scores`, from this evaluator, has too far below `target_psnr`."""
        worse_background_psnrs = np.concatenate(scores.view_psnrs).min(axis=1)
        failing_views = []
        for view, psnr in zip(self._views, worse_background_psnrs, strict=True):
            view_set = self._view_sets[view.view_set_index]
            if view_set.is_auxiliary and psnr + view_set.tolerance_db < target_psnr:
                failing_views.append(SampledView(view_set, view.camera))
        return failing_views

    def _render_references(self, seed: int) -> Iterator[tuple[_ValidationView, Frame]]:
        for view_set_index, view_set in enumerate(self._view_sets):
            for camera in view_set.sample_validation_cameras(seed):
                reference = self._source_renderer.render(camera, background="black")
                if not view_set.is_camera_inside_geometry(reference):
                    yield _ValidationView(view_set_index, camera), reference

    def _render_frame_pair(self, view: _ValidationView, renderer: Renderer) -> FramePair:
        evaluated = renderer.render(view.camera, background="black")
        reference = view.cached_reference or self._source_renderer.render(view.camera, background="black")
        return FramePair(view.view_set_index, reference, evaluated)

    def _score_frame_pairs(self, frame_pairs: Iterable[FramePair]) -> PsnrScores:
        view_psnrs: list[list[Doubles]] = [[] for _ in self._view_sets]
        for pair in frame_pairs:
            view_psnrs[pair.view_set_index].append(compute_psnr_on_black_and_white(pair.reference, pair.evaluated))
        return PsnrScores(self._view_sets, [np.reshape(psnrs, (-1, 2)) for psnrs in view_psnrs])
