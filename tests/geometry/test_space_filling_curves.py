import numpy as np

from pysplatio.geometry.space_filling_curves import (
    compute_hilbert_order,
    compute_morton_keys,
    extract_morton_coordinate,
)


def test_hilbert_order_visits_adjacent_grid_points():
    # With 16 points per axis, each point falls in a different cell of the curve's grid.
    axis = np.arange(16, dtype=np.float32)
    grid_points = np.stack(np.meshgrid(axis, axis, axis), axis=-1).reshape(-1, 3)
    points = np.random.default_rng(0).permutation(grid_points)
    order = compute_hilbert_order(points)
    step_lengths = np.abs(np.diff(points[order], axis=0)).sum(axis=1)
    assert sorted(order) == list(range(len(points)))
    assert step_lengths.mean() < 1.4


def test_morton_keys_interleave_bits_with_x_most_significant():
    x, y, z = np.random.default_rng(0).integers(2**21, size=(3, 100))
    expected = sum(((x >> i & 1) << 2 | (y >> i & 1) << 1 | (z >> i & 1)) << (3 * i) for i in range(21))
    assert np.array_equal(compute_morton_keys(x, y, z), expected)


def test_morton_keys_broadcast_and_round_trip():
    keys = compute_morton_keys(*np.indices((5, 6, 7), sparse=True))
    coordinates = [extract_morton_coordinate(keys, axis) for axis in range(3)]
    assert np.array_equal(coordinates, np.indices((5, 6, 7)))
