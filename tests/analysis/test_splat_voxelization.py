from unittest.mock import Mock

import numpy as np

import pysplatio as sio
from pysplatio.analysis import splat_voxelization
from pysplatio.analysis.splat_voxelization import voxelize_splats
from tests.support.scenes import make_splats_at_points


def test_subsampling_to_voxel_budget_preserves_optical_depth(monkeypatch):
    scene = sio.Scene(make_splats_at_points(np.zeros((20_000, 3)), 0.3))
    aabb = np.array([[-1.0] * 3, [1.0] * 3])
    expected = voxelize_splats(scene, aabb, 16)

    spy = Mock(wraps=splat_voxelization._accumulate_gaussians_parallel)
    monkeypatch.setattr(splat_voxelization, "_accumulate_gaussians_parallel", spy)
    subsampled = voxelize_splats(scene, aabb, 16, min_voxel_budget=0)
    np.testing.assert_allclose(subsampled.optical_depth, expected.optical_depth, rtol=0.1)
    batch, _ = spy.call_args_list[0].args
    assert batch.gaussian_count < 2000
