"""A horizontal circle of cameras that all look at one point."""

import math
from dataclasses import dataclass

import numpy as np

from pysplatio.kernels.dtypes import Doubles
from pysplatio.scene import Camera
from pysplatio.scene.camera import ImageSize

# The angles around an orbit at which its views are evaluated.
CANDIDATE_AZIMUTHS_RADIANS = np.linspace(0, 2 * math.pi, 16, endpoint=False)


@dataclass(frozen=True)
class Orbit:
    """A circle of cameras. A camera's `phase` is the angle in radians that is added to `azimuth`.

    Attributes:
        target: The point that the cameras look at, in world coordinates. Shape (3,).
        basis: The right, forward and up directions in world coordinates, as rows. Shape (3, 3).
        distance: From each camera to `target`, in world units.
        azimuth: The first camera's rotation about up, in radians. At 0, it looks along the basis's forward direction.
        elevation: The cameras' angle above `target`, in radians.
        fov: The vertical field of view in degrees.
        size: The images' (width, height) in pixels.
    """

    target: Doubles
    basis: Doubles
    distance: float
    azimuth: float
    elevation: float
    fov: float
    size: ImageSize

    def compute_rotation(self, phase: float = 0) -> Doubles:
        """Return the world-to-camera rotation (3, 3), whose rows are the camera's right, down and forward axes."""
        sin_azimuth = math.sin(self.azimuth + phase)
        cos_azimuth = math.cos(self.azimuth + phase)
        sin_elevation = math.sin(self.elevation)
        cos_elevation = math.cos(self.elevation)
        right = (cos_azimuth, sin_azimuth, 0)
        down = (sin_azimuth * sin_elevation, -cos_azimuth * sin_elevation, -cos_elevation)
        forward = (-sin_azimuth * cos_elevation, cos_azimuth * cos_elevation, -sin_elevation)
        return np.dot([right, down, forward], self.basis)

    def compute_eye_position(self, phase: float) -> Doubles:
        """Return the camera's position (3,) in world coordinates."""
        return self.target - self.distance * self.compute_rotation(phase)[2]

    def compute_candidate_eye_positions(self) -> Doubles:
        """Return the camera's position at each of the phases CANDIDATE_AZIMUTHS_RADIANS, as rows."""
        return np.array([self.compute_eye_position(phase) for phase in CANDIDATE_AZIMUTHS_RADIANS])

    def create_camera(self, phase: float) -> Camera:
        """Return the camera at `phase`."""
        return Camera.look_at(self.compute_eye_position(phase), self.target, self.basis[2], self.fov, self.size)
