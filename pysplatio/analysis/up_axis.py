"""Estimates which direction is up from the cameras of a capture."""

import math

import numpy as np

from pysplatio.geometry.vectors import normalize_vectors
from pysplatio.kernels.dtypes import Doubles
from pysplatio.scene import Scene

# If the mean of the cameras' unit up axes is shorter than this, they do not agree on a direction.
MIN_MEAN_UP_LENGTH = 0.1


def estimate_up_from_cameras(scene: Scene) -> Doubles:
    """Return the up direction (3,) in world coordinates, for a scene with at least one camera.

    Photographers hold cameras without roll, so up is perpendicular to all the cameras' right axes, whatever their
    pitch. If the cameras do not agree on a direction, the result is `scene.up`.
    """
    right_axes, down_axes, _ = np.array([camera.rotation for camera in scene.cameras]).transpose(1, 0, 2)
    mean_up = -down_axes.mean(axis=0)
    if np.linalg.norm(mean_up) < MIN_MEAN_UP_LENGTH:
        return np.array(scene.up)
    eigenvalues, eigenvectors = np.linalg.eigh(right_axes.T @ right_axes)
    right_axes_form_plane = eigenvalues[1] > 4 * eigenvalues[0] + 0.01 * len(right_axes)
    if not right_axes_form_plane:
        return normalize_vectors(mean_up)
    normal = eigenvectors[:, 0]
    return normal * math.copysign(1, normal @ mean_up)
