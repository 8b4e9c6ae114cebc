"""Finds Gaussians that are isolated from their neighbors (floaters) or far from the whole scene (outliers)."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from pysplatio.geometry.space_filling_curves import compute_axis_percentiles, compute_hilbert_order
from pysplatio.kernels.dtypes import Doubles, Floats
from pysplatio.runtime.threads import get_thread_count
from pysplatio.scene.editing import require_splat_scenes
from pysplatio.scene.scene import Scene

# A Gaussian's isolation is the distance to its k-th nearest neighbor, with this k.
FLOATER_NEIGHBOR_COUNT = 16
# For a floater, that distance exceeds this multiple of its median over the scene,
ISOLATION_SPACING_FACTOR = 6
# and also this multiple of the Gaussian's largest standard deviation.
ISOLATION_SCALE_FACTOR = 8
# A scene with at most this many distinct positions is too small to have floaters.
SMALL_SCENE_POINT_COUNT = 4 * FLOATER_NEIGHBOR_COUNT
# The median distance is estimated from at most this many points.
MAX_SPACING_SAMPLE_COUNT = 4096
# An outlier is this many box widths outside the box between the 5th and 95th percentiles of the points.
OUTLIER_DISTANCE_FACTOR = 10


def remove_floaters(scene: Scene) -> Scene:
    """Remove isolated Gaussians.

    A Gaussian is a floater if the distance to its 16th nearest neighbor exceeds both 6 times the scene's median of
    that distance and 8 times the Gaussian's largest standard deviation. The second condition keeps sparse but large
    Gaussians, such as those of a sky. Gaussians whose mean is not finite are kept; `repair` removes those.

    Args:
        scene: The scene to filter. It is not modified.

    Returns:
        A scene with the remaining Gaussians in their original order. This is `scene` itself if it has no more than 64
        distinct positions.

    Raises:
        UsageError: If `scene` holds a radiance field.
    """
    from scipy.spatial import KDTree

    require_splat_scenes("removing floaters", scene)
    splats = scene.splats
    rows = np.flatnonzero(np.isfinite(splats.means).all(axis=1))
    if len(rows) <= SMALL_SCENE_POINT_COUNT:
        return scene
    rows = rows[compute_hilbert_order(splats.means[rows])]
    points = splats.means[rows].astype(np.float64)
    # Duplicates of a point would make the tree's queries quadratic, and they look like a single neighbor anyway.
    distinct_points = points[np.append(True, np.diff(points, axis=0).any(axis=1))]
    if len(distinct_points) <= SMALL_SCENE_POINT_COUNT:
        return scene

    tree = KDTree(distinct_points, balanced_tree=False)

    def compute_neighbor_distances(query_points: Doubles, thread_count: int = 1) -> Doubles:
        # The nearest result of each query is the point itself.
        distances, _ = tree.query(query_points, [FLOATER_NEIGHBOR_COUNT + 1], workers=thread_count)
        return distances[:, 0]

    stride = len(distinct_points) // MAX_SPACING_SAMPLE_COUNT + 1
    median_spacing = np.median(compute_neighbor_distances(distinct_points[::stride]))
    max_distances = np.fmax(
        ISOLATION_SPACING_FACTOR * median_spacing, ISOLATION_SCALE_FACTOR * splats.scales[rows].max(axis=1)
    )
    candidates = _find_floater_candidates(points, max_distances)
    is_floater = compute_neighbor_distances(points[candidates], get_thread_count()) > max_distances[candidates]
    floater_rows = rows[candidates][is_floater]
    return replace(scene, splats=splats[np.delete(np.arange(len(splats)), floater_rows)])


def _find_floater_candidates(points: Doubles, max_distances: Doubles) -> NDArray[np.bool_]:
    """Return the (N,) mask of the points that need a tree query. `points` is (N, 3), in Hilbert order.

    A point is assumed not to be isolated if the k-th point before or after it on the curve is close to it.
    """
    is_candidate = np.ones(len(points), bool)
    for shift in (FLOATER_NEIGHBOR_COUNT, -FLOATER_NEIGHBOR_COUNT):
        distances = np.linalg.norm(points - np.roll(points, shift, axis=0), axis=1)
        is_candidate &= (distances > max_distances / 2) | (distances == 0)
    return is_candidate


def find_outliers(points: Floats, reference_points: Floats | None = None) -> NDArray[np.bool_]:
    """Return the (N,) mask of the finite (N, 3) `points` that are far outside the bulk of `reference_points`.

    By default, the points are their own reference.
    """
    if reference_points is None:
        reference_points = points
    if len(reference_points) < 3 or not len(points):
        return np.zeros(len(points), bool)
    bulk_min, _, bulk_max = compute_axis_percentiles(reference_points)
    margin = OUTLIER_DISTANCE_FACTOR * (bulk_max - bulk_min).max()
    aabb_min = bulk_min - margin
    aabb_max = bulk_max + margin
    # Most scenes have no outliers, which two reductions can show without a comparison per coordinate.
    if points.min() >= aabb_min.max() and points.max() <= aabb_max.min():
        return np.zeros(len(points), bool)
    return ((points < aabb_min) | (points > aabb_max)).any(axis=1)
