"""The volume rendering quadrature, in NumPy."""

from typing import Any

import numpy as np

from pysplatio.kernels.dtypes import Floats


def compute_weights_from_density(density: Floats, interval_lengths: Any) -> Floats:
    """Return each sample's compositing weight: its alpha times the transmittance in front of it.

    Args:
        density: The extinction per unit length, shape (..., samples), ordered front to back.
        interval_lengths: The length of ray that each sample represents. It must broadcast with `density`.
    """
    optical_depth = density * interval_lengths
    cumulative_depth = np.cumsum(optical_depth[..., :-1], axis=-1)
    transmittance = np.exp(-np.concatenate([np.zeros_like(optical_depth[..., :1]), cumulative_depth], axis=-1))
    return -np.expm1(-optical_depth) * transmittance
