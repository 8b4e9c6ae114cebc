"""A small scene and a view that exercise the branches of the backward pass."""

import numpy as np

import pysplatio as sio
from tests.support.scenes import make_random_splats

# The field of view is wide, and the size is not a multiple of a tile or a cell.
GRADIENT_CAMERA = sio.Camera.look_at((0.4, -0.3, -2.2), (0, 0, 0), fov=60, size=(75, 42))
GRADIENT_BACKGROUND = (0.2, 0.9, 0.5)


def make_edge_case_splats(sh_degree):
    """Return 18 Gaussians that GRADIENT_CAMERA shows. Each of the first three reaches a different clamp."""
    splats = make_random_splats(18, degree=sh_degree, log_scale=-2.0, half_extent=0.6)
    splats.opacity_logits[:] = splats.opacity_logits.clip(-2, 1)
    splats.sh[:, 1:] *= 0.5
    # Its alpha exceeds MAX_ALPHA.
    splats.opacity_logits[0] = 6
    # Its red channel is negative.
    splats.sh[1, 0, 0] = -5
    # It is outside the frustum that the projection's Jacobian is clamped to.
    splats.means[2] = GRADIENT_CAMERA.position + np.array([3.2, 0, 2]) @ GRADIENT_CAMERA.rotation
    splats.log_scales[2] = (-0.2, -0.9, -1)
    return splats
