import numpy as np
import pytest

from pysplatio.compression.decimation import Decimator
from pysplatio.scene.activation import activate_splats
from pysplatio.scene.canonical import deactivate_splats
from tests.support.scenes import make_splats_at_points


def test_merging_similar_neighbors_preserves_their_mean_and_covariance():
    # The first two are alike. The third is as near but has another color, and the fourth is far away.
    splats = make_splats_at_points([(-0.1, 0, 0), (0.1, 0, 0), (0, 0.15, 0), (9, 0, 0)], 0.3, (1, 0, 0), 0.2)
    splats.sh[2] *= -1
    activated_splats, _ = activate_splats(splats)
    ones = np.ones(4, np.float32)
    decimator = Decimator(activated_splats, removal_errors=ones, color_sensitivities=ones, filter_radius_world=0.001)

    result = decimator.decimate_to_count(3)

    assert np.allclose(result.means, [(0, 0, 0), *splats.means[2:]], atol=1e-6)
    assert deactivate_splats(result).covariances[0] == pytest.approx(np.diag([0.1, 0.09, 0.09]), abs=1e-6)
    assert result.opacities[0] == pytest.approx(0.36)
    assert np.array_equal(result.sh, splats.sh[1:])
