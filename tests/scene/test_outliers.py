"""The removal of isolated Gaussians."""

import numpy as np

import pysplatio as sio
from tests.support.scenes import (
    assert_same_splats,
    concatenate_test_splats,
    make_splats_at_points,
    sample_sphere_points,
)


def test_remove_floaters_keeps_surfaces_sky_and_duplicates():
    surface = make_splats_at_points(sample_sphere_points(5000), 0.02)
    sky = make_splats_at_points(sample_sphere_points(800, 50), 3)
    duplicates = make_splats_at_points([(0, 1, 0)] * 20_000, 0.02)
    expected = concatenate_test_splats(surface, sky, duplicates)
    sparse_shell = sample_sphere_points(30, 4)
    small_cluster = sample_sphere_points(5, 0.01, (9, 9, 9))
    distant_duplicates = [(1e9, 0, 0)] * 3
    floaters = make_splats_at_points(np.concatenate([sparse_shell, small_cluster, distant_duplicates]), 0.02)

    filtered = sio.remove_floaters(sio.Scene(concatenate_test_splats(floaters, expected)))

    assert_same_splats(filtered.splats, expected)
