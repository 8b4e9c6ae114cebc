import numpy as np

import pysplatio as sio
from pysplatio.compression.sensitivity import compute_sensitivity
from pysplatio.compression.sh_reduction import project_sh_to_degrees
from pysplatio.geometry.spherical_harmonics import evaluate_sh_basis
from pysplatio.geometry.vectors import normalize_vectors
from pysplatio.scene.canonical import deactivate_splats
from tests.support.coded_splats import make_canonical_splats
from tests.support.scenes import make_random_splats


def test_projection_has_less_error_than_truncation_in_the_observed_directions():
    splats = make_canonical_splats(make_random_splats(40, degree=3, half_extent=0.3))
    camera_positions = 3 * normalize_vectors(np.random.default_rng(0).normal((0, 0, -2), 1, (40, 3)))
    cameras = [sio.Camera.look_at(position, (0, 0, 0), size=(64, 64)) for position in camera_positions]
    scene = sio.Scene(deactivate_splats(splats))
    sensitivity = compute_sensitivity(
        scene, cameras, np.ones(len(cameras)), filter_radius_world=0.01, view_side_pixels=64
    )

    projected_sh = project_sh_to_degrees(splats.means, splats.sh, sensitivity, degrees=np.ones(len(splats), np.int64))

    assert not projected_sh[:, 4:].any()
    truncated_sh = splats.sh.copy()
    truncated_sh[:, 4:] = 0
    basis = evaluate_sh_basis(normalize_vectors(-camera_positions), 3)
    projection_error = np.square(basis @ (projected_sh - splats.sh)).mean()
    truncation_error = np.square(basis @ (truncated_sh - splats.sh)).mean()
    assert projection_error < 0.7 * truncation_error
