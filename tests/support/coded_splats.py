"""Helpers for testing the entropy codec and the error estimates that drive it."""

import numpy as np

import pysplatio as sio
from pysplatio.compression.bit_allocation import BitAllocation
from pysplatio.compression.quantizers.native import encode_splats
from pysplatio.compression.sensitivity import Sensitivity
from pysplatio.renderer.splats.cpu.sensitivity import POSITION_TERM, SENSITIVITY_TERM_COUNT
from pysplatio.scene import SceneSource
from pysplatio.scene.activation import activate_splats
from pysplatio.scene.canonical import canonicalize_axes
from pysplatio.store.container import write_native
from tests.support.scenes import SPLAT_CAMERA


def make_canonical_splats(splats):
    """Return the activated Gaussians, with their axes in canonical order."""
    activated, _ = activate_splats(splats)
    return canonicalize_axes(activated)


def compute_render_mse(first, second, camera=SPLAT_CAMERA):
    """Return the mean squared difference between the images of two `Splats`, on black and on white."""

    def render_images(splats):
        return [sio.render(sio.Scene(splats), camera, background=color).rgb for color in ("black", "white")]

    return np.square(np.subtract(render_images(first), render_images(second)), dtype=float).mean()


def write_coded_file(path, splats, step_size=0.02):
    """Write a `coded-splats` file without measuring sensitivity, and return `path`.

    The step sizes vary randomly around `step_size`, as real ones do. Every fifth Gaussian has SH degree 0.
    """
    splats = make_canonical_splats(splats)
    count = len(splats)
    sh_degree = splats.sh_degree
    octaves = np.random.default_rng(0).uniform(-1, 1, (SENSITIVITY_TERM_COUNT, count))
    step_sizes = (step_size * 2**octaves).astype(np.float32)
    step_sizes[POSITION_TERM] /= 20
    sensitivity = Sensitivity(step_sizes, np.zeros((count, 0), np.uint8), np.zeros((0, 3), np.float32), 0.002)
    sh_degrees = np.where(np.arange(count) % 5, sh_degree, 0)
    allocation = BitAllocation(splats, sensitivity, sh_degrees, step_sizes, np.ones((sh_degree + 1) ** 2), 1)
    write_native(SceneSource.from_scene(sio.Scene()), path, encode_splats(allocation, sh_degree))
    return path
