import numpy as np

from pysplatio.converters.quantization.codebook import find_nearest_codes, fit_codebook

# More than MAX_SAMPLE_COUNT values, so that the codebook is fitted to a sample.
NORMAL_VALUES = np.random.default_rng(0).normal(size=200_000).astype(np.float32)


def quantize_and_dequantize(values):
    codebook = fit_codebook(values, np.ones_like(values))
    return codebook[find_nearest_codes(values, codebook)]


def test_codebook_error_is_near_the_optimum():
    # The minimum mean squared error of 256 levels for a standard normal distribution (Panter and Dite).
    optimal_error = 2.72 / 256**2
    error = np.mean((quantize_and_dequantize(NORMAL_VALUES) - NORMAL_VALUES) ** 2)
    assert error < 1.1 * optimal_error


def test_codebook_is_exact_for_few_distinct_values():
    values = np.append(NORMAL_VALUES.round(1), np.float32(0.123))
    assert np.array_equal(quantize_and_dequantize(values), values)
