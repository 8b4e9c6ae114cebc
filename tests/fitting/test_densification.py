"""Tests clone, split and prune."""

import numpy as np
import pytest

from pysplatio.fitting.densification import densify_and_prune
from pysplatio.scene.activation import activate_splats
from tests.support.scenes import make_splats_at_points

# The children of a Gaussian are identified by their x coordinate.
LARGE_X = 0
SMALL_X = 5
TRANSPARENT_X = 10
CONVERGED_X = 15
SMALL_SCALE = 0.001
OPACITY = 0.9


def densify_example(max_count=100):
    """Densify a large, a small and a transparent Gaussian with large gradients, and five with none."""
    positions = [(x, 0, 0) for x in [LARGE_X, SMALL_X, TRANSPARENT_X] + [CONVERGED_X] * 5]
    splats = make_splats_at_points(positions, SMALL_SCALE, opacity=OPACITY)
    splats.log_scales[0, 1] = 0
    splats.opacity_logits[2] = -9
    mean_grad2d = np.array([9, 9, 9, 0, 0, 0, 0, 0], np.float32)
    activated, _ = activate_splats(splats)
    return densify_and_prune(activated, mean_grad2d, filter_radius_world=0.01, max_count=max_count)


def select_children(splats, x):
    return splats[np.abs(splats.means[:, 0] - x) < 1]


def test_large_gaussian_is_split_and_keeps_its_variance():
    halves = select_children(densify_example(), LARGE_X)
    assert len(halves) == 2
    assert np.mean(halves.means[:, 1] ** 2 + halves.scales[:, 1] ** 2) == pytest.approx(1, abs=0.01)


def test_small_gaussian_is_cloned_and_keeps_its_scale_and_combined_opacity():
    clones = select_children(densify_example(), SMALL_X)
    assert len(clones) == 2
    assert np.allclose(clones.scales, SMALL_SCALE)
    assert 1 - np.prod(1 - clones.opacities) == pytest.approx(OPACITY)


def test_transparent_gaussian_is_pruned():
    assert len(select_children(densify_example(), TRANSPARENT_X)) == 0


def test_gaussians_with_small_gradients_are_not_densified():
    assert len(select_children(densify_example(), CONVERGED_X)) == 5


def test_result_has_at_most_max_count_gaussians():
    assert len(densify_example(max_count=5)) == 5
