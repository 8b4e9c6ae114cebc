import numpy as np

from pysplatio.converters.quantization.kmeans import fit_kmeans


class FakeCupy:
    """The two CuPy functions that k-means calls, on the host."""

    asarray = staticmethod(np.array)
    asnumpy = staticmethod(np.array)


def test_kmeans_beats_random_centroids_and_gpu_iterations_reduce_the_error():
    from scipy.spatial import KDTree

    rng = np.random.default_rng(0)
    points = (rng.normal(size=(20_000, 9)) * np.geomspace(1, 0.1, 9)).astype(np.float32)
    weights = rng.lognormal(size=len(points)).astype(np.float32)
    max_centroid_count = 8192

    def measure_error(gpu):
        centroids, labels = fit_kmeans(points, weights, max_centroid_count, tolerance=0, gpu=gpu)
        assert 8000 < len(centroids) <= max_centroid_count
        return weights @ ((centroids[labels] - points) ** 2).sum(axis=1)

    random_centroid_distances, _ = KDTree(points[:max_centroid_count]).query(points)
    cpu_error = measure_error(gpu=None)
    assert cpu_error < 0.5 * weights @ random_centroid_distances**2
    assert measure_error(gpu=FakeCupy) < cpu_error


def test_kmeans_recovers_the_centroids_of_already_quantized_points():
    rng = np.random.default_rng(0)
    palette = rng.normal(size=(3000, 24)).astype(np.float32)
    points = palette[rng.integers(len(palette), size=30_000)]
    centroids, labels = fit_kmeans(points, np.ones(len(points), np.float32), len(points), tolerance=0)
    assert len(centroids) <= len(palette)
    assert np.abs(centroids[labels] - points).max() < 1e-5


def test_kmeans_preserves_outliers_when_the_mean_error_is_within_tolerance():
    points = np.zeros((100_000, 9), np.float32)
    points[:20] = np.random.default_rng(0).normal(0, 0.1, (20, 9))
    centroids, labels = fit_kmeans(points, np.ones(len(points), np.float32), 2**16, tolerance=4e-5)
    assert np.abs(centroids[labels] - points).max() < 1e-5
