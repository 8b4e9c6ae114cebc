"""A small fitting problem: a ground-truth scene, an initial scene, and training and validation cameras."""

import numpy as np

import pysplatio as sio
from tests.support.metrics import compute_psnr
from tests.support.scenes import make_random_scene, make_splats_at_points, sample_sphere_points

GROUND_TRUTH_SCENE = make_random_scene(150, degree=1, log_scale=-2.4, half_extent=0.7)
INITIAL_SCENE = sio.Scene(make_splats_at_points(GROUND_TRUTH_SCENE.splats.means[:40], 0.15, (0.5, 0.5, 0.5), 0.3))
FITTING_CAMERAS = [sio.Camera.look_at(position, (0, 0, 0), size=(64, 48)) for position in sample_sphere_points(44, 3)]
TRAINING_CAMERAS = FITTING_CAMERAS[:40]
VALIDATION_CAMERAS = FITTING_CAMERAS[40:]


def render_training_pairs(background="black"):
    """Return a (camera, frame) pair of the ground truth for each training camera."""
    renderer = sio.Renderer(GROUND_TRUTH_SCENE, "cpu")
    return [(camera, renderer.render(camera, background=background)) for camera in TRAINING_CAMERAS]


def compute_validation_psnr(scene, reference=GROUND_TRUTH_SCENE, cameras=VALIDATION_CAMERAS, background="black"):
    """Return the PSNR of `scene` against `reference` over all of `cameras`, in dB."""

    def render_images(rendered_scene):
        renderer = sio.Renderer(rendered_scene, "cpu")
        return np.array([renderer.render(camera, background=background).rgb.clip(0, 1) for camera in cameras])

    return compute_psnr(render_images(scene), render_images(reference))
