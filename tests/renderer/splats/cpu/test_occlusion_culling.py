"""The culling of occluded Gaussians from the shared list."""

import numpy as np
import pytest

from pysplatio.renderer.splats.cpu.rasterizer import BinningConfig, CpuRasterizer
from pysplatio.renderer.splats.packing import pack_splats
from tests.support.rendering import make_view
from tests.support.scenes import concatenate_test_splats, make_splats_at_points

# It moves every Gaussian that overlaps several tiles to the shared list, and culls that list at any image size.
ALWAYS_CULL = BinningConfig(key_budget_per_gaussian=1, key_budget_per_tile=0, min_culling_intersection_count=0)


@pytest.mark.parametrize("supersample", [1, 3])
@pytest.mark.parametrize("scales", [(0.3, 0.3, 0.3), (3, 0.001, 0.001)], ids=["spheres", "needles"])
def test_culling_coincident_gaussians_preserves_image(scales, supersample):
    means = np.random.default_rng(0).normal(0, 0.002, (40_000, 3))
    coincident_splats = make_splats_at_points(means, scales, opacity=0.3)
    coincident_splats.quats[:] = (0.92, 0, 0, 0.38)
    partly_occluded_splats = make_splats_at_points([(0.9, -0.6, 1), (0, 0, 2)], 0.8)
    packed_splats = pack_splats(concatenate_test_splats(coincident_splats, partly_occluded_splats))
    view = make_view(supersample=supersample)
    expected_rgb = CpuRasterizer(packed_splats).render_view(view).rgb

    rasterizer = CpuRasterizer(packed_splats, ALWAYS_CULL)
    with rasterizer.intersect_tiles(view) as intersections:
        assert 4096 < intersections.shared_key_count < 20_000
        rgb = rasterizer.rasterize_forward(intersections, view).rgb
    assert np.abs(rgb - expected_rgb).max() < 2e-3
