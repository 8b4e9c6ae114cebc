"""The object that the framing tests look at: a unit sphere, far from the origin."""

import numpy as np

from tests.support.scenes import make_splats_at_points, sample_sphere_points

FRAMING_IMAGE_SIZE = (160, 120)
SPHERE_CENTER = np.array([30.0, -7.0, 12.0])
SPHERE_SPLATS = make_splats_at_points(sample_sphere_points(6000, 1, SPHERE_CENTER), 0.03)
