import numpy as np

from pysplatio.analysis.foreground import compute_weighted_quantile


def test_weighted_quantile_matches_numpy_inverted_cdf():
    values, weights = np.random.default_rng(0).random((2, 1000))
    quantiles = np.linspace(0, 1, 21)
    expected = np.quantile(values, quantiles, weights=weights, method="inverted_cdf")
    assert np.array_equal(compute_weighted_quantile(values, weights, quantiles), expected)
