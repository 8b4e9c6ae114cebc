"""The canonical choice of a Gaussian's local axes."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from pysplatio.scene.activation import activate_splats
from pysplatio.scene.canonical import canonicalize_axes, deactivate_splats
from tests.support.scenes import make_random_splats


@given(seed=st.integers(0, 100))
def test_canonical_axes_preserve_covariances_and_order_the_scales(seed):
    splats = make_random_splats(50, seed=seed)
    activated, _ = activate_splats(splats)

    canonical = canonicalize_axes(activated)

    np.testing.assert_allclose(deactivate_splats(canonical).covariances, splats.covariances, atol=2e-6, rtol=1e-4)
    scale_x, scale_y, scale_z = canonical.scales.T
    assert (scale_y <= scale_x).all()
    assert (scale_x <= scale_z).all()
    # A w of at least 0.5 is a rotation of at most 120 degrees.
    assert (canonical.quats[:, 0] > 0.499).all()
