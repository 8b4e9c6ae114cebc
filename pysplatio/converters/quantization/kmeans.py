"""A weighted k-means that fits tens of thousands of centroids in seconds.

The points are first partitioned by their leading principal components. Each partition is seeded greedily, the centroid
budget goes to the seeds that reduce the error most, and Lloyd's algorithm runs within each partition. A GPU is fast
enough to continue with iterations over all centroids at once, which corrects the labels at the partition boundaries.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pysplatio.converters.quantization.seeding import Seeds, select_seeds
from pysplatio.kernels.dtypes import Floats
from pysplatio.runtime.threads import parallel_map, split_into_slices

IndexArray = NDArray[np.intp]

POINTS_PER_PARTITION = 1200
MAX_PARTITION_COUNT = 1024
# With fewer centroids than this, the points are partitioned only if there is a centroid for every two points.
MIN_CENTROIDS_FOR_PARTITIONING = 8 * MAX_PARTITION_COUNT
# The partitions are fitted to a sample of this many points per partition, in this many principal components.
SAMPLES_PER_PARTITION = 48
PCA_COMPONENT_COUNT = 12
# A partition that is larger than this multiple of the mean size is split.
MAX_PARTITION_SIZE_FACTOR = 8
# A partition may use this multiple of its proportional part of the centroid budget.
MAX_PARTITION_BUDGET_FACTOR = 3
KMEANS_ITERATION_COUNT = 2
# A point whose error exceeds this multiple of the tolerance gets a centroid, however low the mean error is.
OUTLIER_TOLERANCE_FACTOR = 256
# Added to the weights after they are scaled to a mean of 1, so that no cluster has zero weight.
WEIGHT_FLOOR = 1e-4

# The size of the point-to-centroid distance matrix of one batch.
CPU_DISTANCES_PER_BATCH = 2**18
GPU_DISTANCES_PER_BATCH = 2**27
MIN_POINTS_PER_BATCH = 16
# Fewer batches than this run on the calling thread.
MIN_PARALLEL_BATCH_COUNT = 16


class Clustering(NamedTuple):
    """The result of k-means.

    Attributes:
        centroids: Shape (K, D).
        labels: The index of each point's centroid. Shape (N,).
    """

    centroids: Floats
    labels: IndexArray


def fit_kmeans(
    points: Floats,
    weights: Floats,
    max_centroid_count: int,
    tolerance: float,
    gpu: Any = None,
    min_gain: float | None = None,
) -> Clustering:
    """Cluster weighted points.

    Args:
        points: Shape (N, D).
        weights: The weight of each point's squared error. They are scaled to a mean of 1. Shape (N,).
        max_centroid_count: The centroid budget.
        tolerance: Fewer centroids are used if they bring the weighted mean squared error below this value.
        gpu: The `cupy` module, or None to use only the CPU.
        min_gain: If set, it replaces `tolerance`: a centroid is used only if it reduces the weighted sum of squared
            errors by more than this value.
    """
    mean_weight = max(float(weights.mean()), 1e-30)
    weights = (weights / mean_weight + WEIGHT_FLOOR).astype(np.float32)
    if max_centroid_count >= MIN_CENTROIDS_FOR_PARTITIONING or max_centroid_count >= len(points) // 2:
        partitions = _partition_points(points, gpu)
    else:
        partitions = [np.arange(len(points))]

    seeds = _seed_partitions(points, weights, partitions, max_centroid_count)
    centroid_counts = _allocate_centroids(seeds, len(points), max_centroid_count, tolerance, min_gain)

    def cluster_partition(index: int) -> Clustering:
        rows = partitions[index]
        partition_points = points[rows]
        initial_centroids = partition_points[seeds[index].indices[: centroid_counts[index]]]
        # Centering reduces the float32 cancellation in `find_nearest_centroids`.
        center = partition_points.mean(axis=0)
        centroids, labels = _run_lloyd_iterations(partition_points - center, weights[rows], initial_centroids - center)
        return Clustering(centroids + center, labels)

    clustering = _merge_clusterings(parallel_map(cluster_partition, range(len(partitions))), partitions, len(points))
    if gpu:
        return _run_lloyd_iterations(points, weights, clustering.centroids, gpu)
    return clustering


def find_nearest_centroids(points: Floats, centroids: Floats, gpu: Any = None) -> IndexArray:
    """Return the index of the nearest of the (K, D) `centroids` for each of the (N, D) `points`.

    The distances come from matrix products, which run on the GPU if `gpu` is the `cupy` module.
    """
    # |p - c|^2 = |p|^2 - 2 p.c + |c|^2, where the first term does not affect which centroid is nearest.
    scaled_centroids = -2 * centroids.T
    squared_norms = (centroids**2).sum(axis=1)
    if gpu:
        scaled_centroids = gpu.asarray(scaled_centroids)
        squared_norms = gpu.asarray(squared_norms)

    def label_batch(rows: slice) -> IndexArray:
        batch = gpu.asarray(points[rows]) if gpu else points[rows]
        scores = batch @ scaled_centroids
        scores += squared_norms
        labels = scores.argmin(axis=1)
        return gpu.asnumpy(labels) if gpu else labels

    distances_per_batch = GPU_DISTANCES_PER_BATCH if gpu else CPU_DISTANCES_PER_BATCH
    batches = split_into_slices(len(points), max(MIN_POINTS_PER_BATCH, distances_per_batch // len(centroids)))
    if gpu or len(batches) < MIN_PARALLEL_BATCH_COUNT:
        return np.concatenate([label_batch(rows) for rows in batches])
    return np.concatenate(parallel_map(label_batch, batches))


def _run_lloyd_iterations(points: Floats, weights: Floats, centroids: Floats, gpu: Any = None) -> Clustering:
    """Refine `centroids` with Lloyd's algorithm. Centroids of empty clusters are dropped."""
    for _ in range(KMEANS_ITERATION_COUNT):
        _, labels, cluster_sizes = np.unique(
            find_nearest_centroids(points, centroids, gpu), return_inverse=True, return_counts=True
        )
        order = np.argsort(labels, kind="stable")
        cluster_starts = cluster_sizes.cumsum() - cluster_sizes
        cluster_moments = np.add.reduceat(points[order] * weights[order, None], cluster_starts, dtype=np.float64)
        cluster_weights = np.add.reduceat(weights[order], cluster_starts, dtype=np.float64)
        centroids = (cluster_moments / cluster_weights[:, None]).astype(np.float32)
    return Clustering(centroids, labels)


def _partition_points(points: Floats, gpu: Any) -> list[IndexArray]:
    """Return the row indices of each partition, found by a coarse k-means on the leading principal components."""
    target_count = min(len(points) // POINTS_PER_PARTITION, MAX_PARTITION_COUNT)
    if target_count < 2:
        return [np.arange(len(points))]

    sample = points[:: max(1, len(points) // (SAMPLES_PER_PARTITION * target_count))]
    _, eigenvectors = np.linalg.eigh(np.cov(sample.T))
    # The eigenvalues ascend, so the last column is the axis of the largest variance.
    principal_axes = eigenvectors[:, -PCA_COMPONENT_COUNT:].astype(np.float32)
    sample = sample @ principal_axes
    initial_centroids = sample[:: len(sample) // target_count]
    centroids, _ = _run_lloyd_iterations(sample, np.ones(len(sample), np.float32), initial_centroids)
    labels = find_nearest_centroids(points @ principal_axes, centroids, gpu)
    # NumPy's stable sort is a radix sort for 16-bit keys.
    order = np.argsort(labels.astype(np.int16), kind="stable")

    max_size = MAX_PARTITION_SIZE_FACTOR * len(points) // target_count
    partitions = []
    for rows in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1):
        if len(rows) > max_size:
            # Seeding is quadratic in the partition size, so a dense cluster is split along the first principal axis.
            sorted_rows = rows[np.argsort(points[rows] @ principal_axes[:, -1])]
            partitions += np.array_split(sorted_rows, len(rows) // max_size + 1)
        else:
            partitions.append(rows)
    return partitions


def _seed_partitions(
    points: Floats, weights: Floats, partitions: list[IndexArray], max_centroid_count: int
) -> list[Seeds]:
    """Select as many seeds in each partition as it may use."""
    max_seeds_per_point = MAX_PARTITION_BUDGET_FACTOR * max_centroid_count / len(points)
    mean_partition_size = len(points) / len(partitions)

    def seed_partition(rows: IndexArray) -> Seeds:
        budget = int(max_seeds_per_point * max(len(rows), mean_partition_size)) + 1
        return select_seeds(points[rows], weights[rows], min(len(rows), max_centroid_count, budget))

    return parallel_map(seed_partition, partitions)


def _allocate_centroids(
    partition_seeds: list[Seeds], point_count: int, max_centroid_count: int, tolerance: float, min_gain: float | None
) -> IndexArray:
    """Return how many of its seeds each partition keeps, which is at least one. See `fit_kmeans` for the arguments."""
    partition_count = len(partition_seeds)
    # The gain of a seed is the error that it removes. The first seed of a partition is always kept, and has no entry.
    partition_gains = [-np.diff(seeds.remaining_errors) for seeds in partition_seeds]
    # A partition keeps a prefix of its seeds, so each seed ranks as high as the best seed that follows it.
    priorities = np.concatenate([np.maximum.accumulate(gains[::-1])[::-1] for gains in partition_gains])
    ranking = np.argsort(-priorities, kind="stable")[: max(0, max_centroid_count - partition_count)]

    if min_gain is None:
        excess_error = sum(seeds.remaining_errors[0] for seeds in partition_seeds) - tolerance * point_count
        cumulative_gains = np.concatenate(partition_gains)[ranking].cumsum()
        count_for_tolerance = int(np.searchsorted(cumulative_gains, excess_error))
        if excess_error > 0:
            # Include the seed with which the cumulative gain passes the excess.
            count_for_tolerance += 1
        outlier_count = int(np.count_nonzero(priorities > OUTLIER_TOLERANCE_FACTOR * tolerance))
        selected_count = max(count_for_tolerance, outlier_count)
    else:
        selected_count = int(np.count_nonzero(priorities > min_gain))

    partition_indices = np.repeat(np.arange(partition_count), [len(gains) for gains in partition_gains])
    return 1 + np.bincount(partition_indices[ranking[:selected_count]], minlength=partition_count)


def _merge_clusterings(clusterings: list[Clustering], partitions: list[IndexArray], point_count: int) -> Clustering:
    """Concatenate the centroids of all partitions, and offset the labels to match."""
    labels = np.empty(point_count, np.intp)
    first_label = 0
    for rows, clustering in zip(partitions, clusterings, strict=True):
        labels[rows] = first_label + clustering.labels
        first_label += len(clustering.centroids)
    return Clustering(np.concatenate([clustering.centroids for clustering in clusterings]), labels)
