"""The scene and the camera with which the tests check how an engine orients our files."""

import pysplatio as sio
from tests.support.scenes import concatenate_test_splats, make_random_splats, make_splats_at_points

SCREENSHOT_SIZE = (320, 320)
# The view that tests/node/engines.html sets up in each engine.
FRONT_CAMERA = sio.Camera.look_at((0, 0, -4), (0, 0, 0), size=SCREENSHOT_SIZE)


def make_asymmetric_scene():
    """Return a scene of SH degree 3 that looks different after any reflection or rotation by 180 degrees.

    It has elongated, randomly rotated Gaussians with view-dependent colors. As `FRONT_CAMERA` sees it, there is also a
    red marker on the right, a green one above, and a blue one in front.
    """
    elongated = make_random_splats(60, degree=3, log_scale=-3.2, half_extent=0.9)
    elongated.log_scales[:, 0] = -1.8
    elongated.log_scales[:, 1:] = elongated.log_scales[:, 1:].clip(-3.6, -2.6)
    elongated.opacity_logits[:] = 3
    elongated.sh[:, 0] = elongated.sh[:, 0].clip(-1, 1)
    marker_size = 0.14
    markers = concatenate_test_splats(
        make_splats_at_points([(1.3, 0.2, 0)], marker_size, color=(1, 0, 0)),
        make_splats_at_points([(0.2, -1.3, 0)], marker_size, color=(0, 1, 0)),
        make_splats_at_points([(-0.4, 0.4, -1.5)], marker_size, color=(0, 0, 1)),
    )
    padded_markers = sio.with_sh_degree(sio.Scene(markers), 3).splats
    return sio.Scene(concatenate_test_splats(elongated, padded_markers))
