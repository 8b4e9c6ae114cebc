"""Compares the compiled SIMD primitives with their NumPy definitions."""

from typing import NamedTuple

import numpy as np
import pytest

from pysplatio.kernels import Kernel
from pysplatio.kernels.dtypes import Floats, Ints, Longs
from pysplatio.kernels.simd import (
    LANE_COUNT,
    any_lane,
    atomic_fetch_add,
    build_coverage_mask,
    count_trailing_zeros,
    exp2,
    floor,
    load,
    load_quads,
    log2,
    maximum,
    minimum,
    sqrt,
    store,
    store_int32,
    store_interleaved3,
    store_quads,
    where,
)

pytestmark = pytest.mark.usefixtures("isolated_kernel_cache")


class Outputs(NamedTuple):
    floats: Floats
    ints: Ints
    longs: Longs


def apply_primitives(values: Floats, outputs: Outputs) -> None:
    floats, ints, longs = outputs
    x = load(values, 1)
    y = load_quads(values, 2, 7)
    store(floats, 0, exp2(-9 * x))
    store_interleaved3(floats, 16, log2(x + 0.001), sqrt(y), where((x > y) & (x <= 7), x / y, 2 - y * x))
    # The square roots are NaN in some lanes.
    store_quads(floats, 64, 5, minimum(sqrt(x - 4), 1), maximum(sqrt(y - 4), 1), floor(-x), y)
    store_int32(ints, 0, x)
    longs[1] = build_coverage_mask(floor(x))
    longs[2] = count_trailing_zeros(longs[1] | 1 << 62)
    longs[3] = any_lane(x > 8.7)
    longs[4] = atomic_fetch_add(longs)


def allocate_outputs(initial_counter):
    return Outputs(np.zeros(144, np.float32), np.zeros(LANE_COUNT, np.int32), np.full(5, initial_counter, np.int64))


def test_compiled_primitives_match_numpy_definitions():
    compiled_kernel = Kernel(apply_primitives)
    for seed in range(50):
        values = np.random.default_rng(seed).uniform(0, 9, 2 * LANE_COUNT).astype(np.float32)
        actual = allocate_outputs(initial_counter=seed)
        expected = allocate_outputs(initial_counter=seed)
        compiled_kernel(values, actual)
        with np.errstate(invalid="ignore"):
            apply_primitives(values, expected)
        # The first vector is the result of exp2, whose error bound is relative.
        np.testing.assert_allclose(actual.floats[:LANE_COUNT], expected.floats[:LANE_COUNT], rtol=4e-6)
        np.testing.assert_allclose(actual.floats, expected.floats, atol=2e-5)
        np.testing.assert_equal(actual.ints, expected.ints)
        np.testing.assert_equal(actual.longs, expected.longs)
