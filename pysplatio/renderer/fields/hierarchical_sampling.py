"""Renders a field with its trainer's own sampling (Mildenhall et al. 2020), which `exact=True` selects.

The first round of samples is uniform in the spacing, and each later round samples the weights of the previous one.
In shapes, R is the ray count and S the sample count of a round.
"""

from typing import NamedTuple

import numpy as np

from pysplatio.fields import Field
from pysplatio.fields.compositing import compute_weights_from_density
from pysplatio.fields.evaluator import FieldEvaluator, create_evaluator
from pysplatio.kernels.dtypes import Doubles, Floats
from pysplatio.renderer.fields import layout as ray_layout
from pysplatio.renderer.fields.ray_marching import MIN_ACCUMULATED_WEIGHT
from pysplatio.renderer.fields.rays import INFINITE_DISTANCE, clip_ray_to_slab, convert_distance_to_depth, generate_ray
from pysplatio.renderer.fields.strips import ColorAlphaDepth, render_in_strips
from pysplatio.renderer.fields.uniforms import build_hierarchical_uniforms
from pysplatio.renderer.view import View
from pysplatio.runtime.threads import parallel_map, split_into_slices

HIERARCHICAL_SAMPLES_PER_JOB = 2**17
# Added to every weight before resampling, by the NeRF paper's code and by nerfstudio respectively.
POINT_HISTOGRAM_PADDING = 1e-5
INTERVAL_HISTOGRAM_PADDING = 0.01


class RayBatch(NamedTuple):
    """Rays in marching space. The vectors have shape (3, R, 1), and `near` and `far` have shape (R, 1)."""

    origins: Floats
    directions: Floats
    view_directions: Floats
    near: Floats
    far: Floats


class RaySamples(NamedTuple):
    """The last round of samples. `distances` and `weights` have shape (R, S), and `colors` has shape (3, R, S)."""

    distances: Floats
    weights: Floats
    colors: Floats


class ProposalRound(NamedTuple):
    """A round before the last: its network, and the number of samples to take from its weights."""

    evaluator: FieldEvaluator
    next_sample_count: int


def sample_inverse_cdf(bin_edges: Floats | Doubles, bin_weights: Floats, quantiles: Doubles) -> Floats:
    """Evaluate the inverse CDF of each row's piecewise-constant distribution.

    Args:
        bin_edges: Ascending, shape (R, bins + 1).
        bin_weights: Unnormalized, shape (R, bins).
        quantiles: Values in [0, 1], shape (S,).

    Returns:
        The positions of the quantiles, shape (R, S).
    """
    cumulative_weights = np.cumsum(bin_weights, axis=1, dtype=np.float64)
    # Offsetting each row's CDF makes their concatenation monotonic, so one call interpolates all rows.
    row_offsets = 2 * np.arange(len(bin_edges))[:, None]
    cdf = np.pad(cumulative_weights / cumulative_weights[:, -1:], ((0, 0), (1, 0))) + row_offsets
    return np.interp(quantiles + row_offsets, cdf.ravel(), bin_edges.ravel()).astype(np.float32)


class HierarchicalRayMarcher:
    """A `RayMarcher` that samples and composites in NumPy, and evaluates the networks on `device`."""

    def __init__(self, field: Field, device: str) -> None:
        self._field = field
        self._main_evaluator = create_evaluator(field.network, field.position_warp, device)
        evaluators = [create_evaluator(proposal, field.position_warp, device) for proposal in field.proposals]
        if not evaluators:
            evaluators = [self._main_evaluator]
        # If there are more rounds than proposal networks, the last network is repeated.
        self._proposal_rounds = [
            ProposalRound(evaluators[min(round_index, len(evaluators) - 1)], next_sample_count)
            for round_index, next_sample_count in enumerate(field.sampling.counts[1:])
        ]

    def render_view(self, view: View) -> ColorAlphaDepth:
        """Return the color, alpha and depth images of a view, on the host."""
        ray_uniforms = build_hierarchical_uniforms(self._field, view)
        width, _ = view.supersampled_size
        rays_per_job = HIERARCHICAL_SAMPLES_PER_JOB // sum(self._field.sampling.counts)

        def march_rows(rows: slice) -> Floats:
            def run_job(job: slice) -> Floats:
                y, x = np.divmod(np.arange(job.start, job.stop) + rows.start * width, width)
                return self._march_rays(ray_uniforms, x.astype(np.float32) + 0.5, y.astype(np.float32) + 0.5)

            jobs = split_into_slices((rows.stop - rows.start) * width, rays_per_job)
            return np.concatenate(parallel_map(run_job, jobs), axis=1)

        return render_in_strips(view, march_rows)

    def _march_rays(self, ray_uniforms: Floats, pixel_x: Floats, pixel_y: Floats) -> Floats:
        """Return the accumulators of the rays through image points, shape (ACCUMULATOR_CHANNEL_COUNT, R)."""
        origin, direction, view_direction, near, far, depth_scale = generate_ray(ray_uniforms, pixel_x, pixel_y)
        if self._field.sampling.far is None:
            for axis in range(3):
                near, far = clip_ray_to_slab(ray_uniforms, axis, origin[axis], direction[axis], near, far)
        accumulators = np.zeros((ray_layout.ACCUMULATOR_CHANNEL_COUNT, len(pixel_x)), np.float32)
        accumulators[ray_layout.TRANSMITTANCE] = 1
        hit_indices = np.flatnonzero(near < far)
        if len(hit_indices) == 0:
            return accumulators

        components = np.array([*origin, *direction, *view_direction], np.float32)[:, hit_indices, None]
        origins, directions, view_directions = components.reshape(3, 3, -1, 1)
        rays = RayBatch(origins, directions, view_directions, near[hit_indices, None], far[hit_indices, None])
        samples = self._sample_points(rays) if self._field.sampling.style == "points" else self._sample_intervals(rays)

        alpha = samples.weights.sum(axis=1)
        mean_distance = (samples.weights * samples.distances).sum(axis=1) / np.maximum(alpha, MIN_ACCUMULATED_WEIGHT)
        depth = convert_distance_to_depth(ray_uniforms, mean_distance, directions[2, :, 0], depth_scale[hit_indices])
        accumulators[ray_layout.RED : ray_layout.BLUE + 1, hit_indices] = (samples.weights * samples.colors).sum(axis=2)
        accumulators[ray_layout.DEPTH, hit_indices] = alpha * depth
        accumulators[ray_layout.TRANSMITTANCE, hit_indices] = np.maximum(1 - alpha, 0)
        return accumulators

    def _sample_points(self, rays: RayBatch) -> RaySamples:
        """Sample as the NeRF paper does: each sample extends to the next, and the last one to infinity."""
        sampling = self._field.sampling
        fractions = np.linspace(0, 1, sampling.counts[0], dtype=np.float32)
        distances = sampling.interpolate_distance(fractions, rays.near, rays.far)
        for evaluator, next_sample_count in self._proposal_rounds:
            weights = _evaluate_weights(evaluator, rays, distances, _compute_point_lengths(distances))
            bin_weights = weights[:, 1:-1] + POINT_HISTOGRAM_PADDING
            quantiles = np.linspace(0, 1, next_sample_count)
            new_distances = sample_inverse_cdf(_compute_midpoints(distances), bin_weights, quantiles)
            distances = self._merge_rounds(distances, new_distances)
        return _evaluate_samples(self._main_evaluator, rays, distances, _compute_point_lengths(distances))

    def _sample_intervals(self, rays: RayBatch) -> RaySamples:
        """Sample as nerfstudio does: resample interval edges as fractions of the spacing, and evaluate midpoints."""
        sampling = self._field.sampling
        fractions = np.tile(np.linspace(0, 1, sampling.counts[0] + 1, dtype=np.float32), (len(rays.near), 1))
        for evaluator, next_sample_count in self._proposal_rounds:
            edges = sampling.interpolate_distance(fractions, rays.near, rays.far)
            weights = _evaluate_weights(evaluator, rays, _compute_midpoints(edges), np.diff(edges))
            edge_count = next_sample_count + 1
            quantiles = (np.arange(edge_count) + 0.5) / edge_count
            new_fractions = sample_inverse_cdf(fractions, weights + INTERVAL_HISTOGRAM_PADDING, quantiles)
            fractions = self._merge_rounds(fractions, new_fractions)
        edges = sampling.interpolate_distance(fractions, rays.near, rays.far)
        samples = _evaluate_samples(self._main_evaluator, rays, _compute_midpoints(edges), np.diff(edges))
        if self._field.backdrop:
            samples.weights[:, -1] += 1 - samples.weights.sum(axis=1)
        return samples

    def _merge_rounds(self, previous: Floats, current: Floats) -> Floats:
        return np.sort(np.hstack([previous, current])) if self._field.sampling.merged else current


def _compute_midpoints(values: Floats) -> Floats:
    return (values[:, 1:] + values[:, :-1]) / 2


def _compute_point_lengths(distances: Floats) -> Floats:
    return np.diff(distances, append=np.float32(INFINITE_DISTANCE))


def _compute_sample_positions(rays: RayBatch, distances: Floats) -> Floats:
    """Return shape (3, S, R). This order puts nearby points of adjacent rays together, which evaluates fastest."""
    return (rays.origins + rays.directions * distances).transpose(0, 2, 1)


def _evaluate_weights(evaluator: FieldEvaluator, rays: RayBatch, distances: Floats, lengths: Floats) -> Floats:
    """Return the compositing weights, shape (R, S), without evaluating colors."""
    positions = _compute_sample_positions(rays, distances)
    density, _ = evaluator.query_points(positions.reshape(3, -1))
    return compute_weights_from_density(density.reshape(positions.shape[1:]).T, lengths)


def _evaluate_samples(evaluator: FieldEvaluator, rays: RayBatch, distances: Floats, lengths: Floats) -> RaySamples:
    positions = _compute_sample_positions(rays, distances)
    view_directions = np.broadcast_to(rays.view_directions.transpose(0, 2, 1), positions.shape)
    density, colors = evaluator.query_points(positions.reshape(3, -1), view_directions.reshape(3, -1))
    return RaySamples(
        distances=distances,
        weights=compute_weights_from_density(density.reshape(positions.shape[1:]).T, lengths),
        colors=colors.reshape(positions.shape).transpose(0, 2, 1),
    )
