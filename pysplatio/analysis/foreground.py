"""Finds the part of a scene that an image should show, without floaters, sky shells and distant surroundings."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pysplatio.analysis.ground_plane import estimate_ground_normal
from pysplatio.geometry.gaussians import MIN_ALPHA
from pysplatio.geometry.rotations import quaternions_to_matrices
from pysplatio.geometry.spherical_harmonics import sh_dc_to_rgb
from pysplatio.geometry.vectors import build_basis_from_up, parse_vector3
from pysplatio.kernels.dtypes import Doubles
from pysplatio.runtime.errors import ContentError, UsageError
from pysplatio.scene import Scene
from pysplatio.scene.activation import activate_splats

PER_GAUSSIAN_FIELDS = ("points", "scaled_axes", "opacities", "coverage_areas", "colors", "sample_indices")
FOREGROUND_SAMPLE_COUNT = 24_000
# With fewer Gaussians than this, floaters cannot be distinguished from the foreground.
MIN_ANALYSIS_POINT_COUNT = 200
# In world units. Gaussians that extend further from the origin are ignored.
MAX_COORDINATE = 1e15
# The radii that contain 80% and 50% of an object have a ratio of about 1.3. With surroundings, it is far higher.
OBJECT_RADIUS_RATIO = 1.3
SURROUNDINGS_RADIUS_RATIO = 2.5
# The minimum ratio of the outer to the inner radius of the empty gap between the foreground and a sky shell.
SKY_SHELL_RADIUS_RATIO = 2.5
# Without surroundings, the foreground extends to this multiple of the radius that contains 80% of it.
FOREGROUND_RADIUS_FACTOR = 2.4
DENSITY_GRID_RESOLUTION = 28
# A Gaussian is a floater if the density around it is less than this fraction of the median.
MIN_RELATIVE_DENSITY = 0.012


@dataclass(frozen=True)
class Foreground:
    """A sample of N visible Gaussians, in world coordinates. Indexing it selects a subset.

    Attributes:
        points: The means. Shape (N, 3).
        scaled_axes: Each Gaussian's principal axes as columns, scaled by its standard deviations. Shape (N, 3, 3).
        opacities: In [0, 1]. Shape (N,).
        coverage_areas: The area that each Gaussian occludes, including that of the unsampled Gaussians that it
            represents. Shape (N,).
        colors: The view-independent RGB colors, in [0, 1]. Shape (N, 3).
        sample_indices: Each Gaussian's index in the original sample. Shape (N,).
        basis: The right, forward and up directions as rows. Shape (3, 3).
        has_surroundings: Whether the scene continues beyond these Gaussians, as a garden does around a table.
        background_sample: The rest of the original sample, or None.
    """

    points: Doubles
    scaled_axes: NDArray[Any]
    opacities: Doubles
    coverage_areas: Doubles
    colors: NDArray[Any]
    sample_indices: NDArray[Any]
    basis: Doubles
    has_surroundings: bool = False
    background_sample: "Foreground | None" = None

    def __getitem__(self, rows: NDArray[Any]) -> "Foreground":
        return replace(self, **{name: getattr(self, name)[rows] for name in PER_GAUSSIAN_FIELDS})

    @property
    def center(self) -> Doubles:
        """The opacity-weighted median of the points along each axis. Shape (3,)."""
        return np.array([compute_weighted_quantile(column, self.opacities, 0.5) for column in self.points.T])

    def compute_center_distances(self) -> Doubles:
        """Return the distance (N,) of each point from `center`."""
        return np.linalg.norm(self.points - self.center, axis=1)


def compute_weighted_quantile(values: NDArray[Any], weights: NDArray[Any], quantiles: ArrayLike) -> Any:
    """Return the smallest of `values` (N,) at which the cumulative fraction of `weights` (N,) reaches each quantile.

    This is the definition of `np.quantile(..., weights=weights, method="inverted_cdf")`, which takes about 1.5 times as
    long on a sample of FOREGROUND_SAMPLE_COUNT values (NumPy 2.4).
    """
    order = np.argsort(values)
    cumulative_weights = np.cumsum(weights[order])
    ranks = np.searchsorted(cumulative_weights, np.multiply(quantiles, cumulative_weights[-1]))
    return values[order[ranks.clip(max=len(values) - 1)]]


def find_foreground(scene: Scene, up: ArrayLike | None = None) -> Foreground:
    """Sample the Gaussians of `scene`, and separate the foreground from the background.

    The result's basis uses `up` as it is. If `up` is None, it uses `scene.up`, corrected by the ground plane if the
    scene has one.

    Raises:
        UsageError: If `up` is not three finite numbers, or is zero.
        ContentError: If the scene has no visible Gaussians.
    """
    up_vector = parse_vector3(scene.up if up is None else up, "up")
    if not up_vector.any():
        raise UsageError("up must not be zero")
    sample = _sample_uniformly(scene, build_basis_from_up(up_vector))
    if len(sample.points) < MIN_ANALYSIS_POINT_COUNT:
        return sample
    foreground = _remove_low_density_points(_remove_surroundings(_remove_sky_shell(sample)))
    basis = sample.basis
    if up is None:
        basis = build_basis_from_up(estimate_ground_normal(foreground.points, basis[2]))
    background = sample[np.delete(sample.sample_indices, foreground.sample_indices)]
    return replace(foreground, basis=basis, background_sample=background)


def _sample_uniformly(scene: Scene, basis: Doubles) -> Foreground:
    splat_count = len(scene.splats)
    # If the sample has too few visible Gaussians, all rows are used: a few real rows can be among a million empty ones.
    for sample_count in (min(splat_count, FOREGROUND_SAMPLE_COUNT), splat_count):
        rows = np.sort(np.random.default_rng(0).choice(splat_count, sample_count, replace=False, shuffle=False))
        sample_weights = np.full(sample_count, splat_count / max(sample_count, 1))
        sample = _build_sample(scene, rows, sample_weights, basis)
        if len(sample.points) >= MIN_ANALYSIS_POINT_COUNT or sample_count == splat_count:
            break
    if not len(sample.points):
        raise ContentError("the scene has no visible Gaussians to frame")
    return sample


def sample_surfaces(scene: Scene, basis: Doubles) -> Foreground:
    """Sample all parts of `scene` in proportion to the Gaussians' sizes, because an untextured wall has few of them."""
    stride = len(scene.splats) // (16 * FOREGROUND_SAMPLE_COUNT) + 1
    max_log_scales = reduce(np.fmax, scene.splats.log_scales[::stride].T)
    sizes = np.exp(np.nan_to_num(max_log_scales).clip(-40, 40))
    sizes = np.minimum(sizes, 100 * np.median(sizes[::16]), dtype=np.float64)
    probabilities = np.minimum(sizes * FOREGROUND_SAMPLE_COUNT / sizes.sum(), 1)
    indices = np.flatnonzero(np.random.default_rng(0).random(len(probabilities)) < probabilities)
    return _build_sample(scene, indices * stride, stride / probabilities[indices], basis)


def _build_sample(scene: Scene, rows: NDArray[Any], sample_weights: Doubles, basis: Doubles) -> Foreground:
    """Collect the visible Gaussians in `rows`. `sample_weights` is how many Gaussians each row represents."""
    activated, _ = activate_splats(scene.splats[rows])
    is_in_range = (np.abs(activated.means) + activated.scales < MAX_COORDINATE).all(axis=1)
    is_visible = (activated.opacities > MIN_ALPHA) & is_in_range
    visible = activated[np.flatnonzero(is_visible)]
    visible_weights = sample_weights[activated.source_rows][is_visible]
    return Foreground(
        points=visible.means + np.array(scene.origin),
        scaled_axes=quaternions_to_matrices(visible.quats) * visible.scales[:, None, :],
        opacities=visible.opacities.astype(np.float64),
        coverage_areas=visible.opacities * 2 * np.pi * visible.areas * visible_weights,
        colors=sh_dc_to_rgb(visible.sh[:, 0].clip(-2, 2)).clip(0, 1),
        sample_indices=np.arange(len(visible)),
        basis=basis,
    )


def _is_separate_object(outer: Foreground, distance: float) -> bool:
    """Return whether Gaussians at about `distance` from the foreground form a cluster instead of enclosing it."""
    return bool(compute_weighted_quantile(outer.compute_center_distances(), outer.opacities, 0.8) < distance / 2)


def _remove_sky_shell(sample: Foreground) -> Foreground:
    """Remove the Gaussians that enclose the foreground beyond a wide empty gap."""
    # A sky consists of large Gaussians, so the small ones locate the center even if most Gaussians are in the sky.
    smallest = sample[sample.coverage_areas <= np.quantile(sample.coverage_areas, 0.25)]
    distances = np.linalg.norm(sample.points - smallest.center, axis=1)
    radii = compute_weighted_quantile(distances, sample.opacities, np.linspace(0.15, 0.95, 41))
    for inner_radius, outer_radius in zip(radii, radii[2:], strict=False):
        if outer_radius > SKY_SHELL_RADIUS_RATIO * inner_radius > 0:
            is_inside = distances < np.sqrt(inner_radius * outer_radius)
            return sample if _is_separate_object(sample[~is_inside], outer_radius) else sample[is_inside]
    return sample


def _remove_surroundings(sample: Foreground) -> Foreground:
    """Keep the dense center of a scene that has surroundings, or else everything but the distant outliers."""
    distances = sample.compute_center_distances()
    median_radius, bulk_radius = compute_weighted_quantile(distances, sample.opacities, [0.5, 0.8])
    has_long_tail = bulk_radius > SURROUNDINGS_RADIUS_RATIO * median_radius > 0
    if has_long_tail and not _is_separate_object(sample[distances >= bulk_radius], bulk_radius):
        return replace(sample[distances <= OBJECT_RADIUS_RATIO * median_radius], has_surroundings=True)
    return sample[distances <= FOREGROUND_RADIUS_FACTOR * bulk_radius]


def _remove_low_density_points(sample: Foreground) -> Foreground:
    """Remove the Gaussians whose neighborhood of 3 x 3 x 3 grid cells is nearly empty."""
    aabb_min = sample.points.min(axis=0)
    cell_size = (sample.points.max(axis=0) - aabb_min).max() / (DENSITY_GRID_RESOLUTION - 1)
    if not cell_size:
        return sample
    # An empty border keeps the box filter from wrapping around.
    cells = tuple(((sample.points - aabb_min) / cell_size).astype(int).T + 1)
    shape = (DENSITY_GRID_RESOLUTION + 2,) * 3
    density = np.bincount(np.ravel_multi_index(cells, shape), sample.opacities, np.prod(shape)).reshape(shape)
    for axis in range(3):
        density = density + np.roll(density, 1, axis) + np.roll(density, -1, axis)
    local_densities = density[cells]
    median_density = compute_weighted_quantile(local_densities, sample.opacities, 0.5)
    return sample[local_densities >= MIN_RELATIVE_DENSITY * median_density]
