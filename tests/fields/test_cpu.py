"""The CPU evaluator, compared with the float64 reference."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pysplatio as sio
from pysplatio.kernels import llvm_target
from tests.support.fields import (
    CUBE_BOUNDS,
    evaluate_reference_network,
    make_query_samples,
    make_random_hash_grid,
    make_random_network,
)

POSITION_ENCODINGS = st.one_of(
    st.integers(0, 12).map(sio.Frequencies.from_octaves),
    st.integers(1, 8).map(lambda feature_count: make_random_hash_grid(feature_count=feature_count)),
)
DIRECTION_ENCODINGS = st.one_of(
    st.integers(0, 4).map(sio.Frequencies.from_octaves),
    st.integers(0, 4).map(lambda degree: sio.Harmonics(degree, scale=0.5, shift=0.5)),
)


def assert_matches_reference(network, sample_count):
    field = sio.Field(network, CUBE_BOUNDS)
    points, directions = make_query_samples(sample_count)
    expected_density, expected_color = evaluate_reference_network(network, points.astype(float), directions)
    np.testing.assert_allclose(field.density(points), expected_density, rtol=3e-4, atol=3e-4)
    # The factor checks that directions are normalized.
    np.testing.assert_allclose(field.color(points, 3 * directions), expected_color, atol=1e-4)


@given(
    width=st.integers(1, 140),
    position=POSITION_ENCODINGS,
    direction=DIRECTION_ENCODINGS,
    density_activation=st.sampled_from(["relu", "softplus", "exp"]),
    sample_count=st.integers(1, 300),
)
def test_random_network_matches_reference(width, position, direction, density_activation, sample_count):
    network = make_random_network(
        seed=width, width=width, position=position, direction=direction, density=density_activation
    )
    assert_matches_reference(network, sample_count)


@pytest.mark.parametrize("has_avx512", [False, True])
def test_narrow_and_wide_panels_match_reference(monkeypatch, has_avx512):
    monkeypatch.setattr(llvm_target, "has_avx512", lambda: has_avx512)
    assert_matches_reference(make_random_network(width=130), sample_count=9000)
