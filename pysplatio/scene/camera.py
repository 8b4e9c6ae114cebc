"""A pinhole camera in OpenCV's convention: x right, y down, z forward, and pixel centers at +0.5."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from pysplatio.geometry.vectors import build_basis_from_up, normalize_vectors, parse_vector3, to_numpy
from pysplatio.kernels.dtypes import Doubles
from pysplatio.runtime.errors import UsageError

# The width and the height, in pixels.
ImageSize = tuple[int, int]

# Scenes that were trained from COLMAP poses have y down, so -Y is assumed unless a file says otherwise.
DEFAULT_UP = (0.0, -1.0, 0.0)
Y_UP = (0.0, 1.0, 0.0)
Z_UP = (0.0, 0.0, 1.0)
DEFAULT_FOV_DEGREES = 50.0
DEFAULT_IMAGE_SIZE = (1920, 1080)

# The largest accepted entry of R Rᵀ - I for a pose's rotation R. Files often store poses with few digits.
ORTHONORMALITY_TOLERANCE = 1e-2
# `look_at` treats the view direction as parallel to `up` if the sine of their angle is at most this.
PARALLEL_SINE_TOLERANCE = 1e-9


@dataclass(frozen=True, eq=False)
class Camera:
    """An immutable pinhole camera in OpenCV's convention.

    In camera coordinates, x points right, y down and z forward. The point (x, y, z) projects to the image position
    (fx * x / z + cx, fy * y / z + cy). The center of the top-left pixel is at (0.5, 0.5).

    Attributes:
        world_to_camera: The rigid transform from world to camera coordinates, which acts on column vectors. Shape
            (4, 4). It is stored as a read-only float64 copy.
        fx: The horizontal focal length, in pixels.
        fy: The vertical focal length, in pixels.
        cx: The x coordinate of the principal point, in pixels from the left edge of the image.
        cy: The y coordinate of the principal point, in pixels from the top edge of the image.
        width: The width of the image, in pixels.
        height: The height of the image, in pixels.
        name: A label, usually the file name of the camera's photo. It may be empty.

    Raises:
        UsageError: If `world_to_camera` is not a finite rigid (4, 4) matrix, a focal length is not positive and
            finite, the principal point is not finite, or `width` or `height` is not a positive integer.
    """

    world_to_camera: Doubles
    fx: float
    fy: float
    cx: float
    cy: float
    width: int
    height: int
    name: str = ""

    def __post_init__(self) -> None:
        world_to_camera = _parse_world_to_camera(self.world_to_camera)
        if not (0 < self.fx < math.inf and 0 < self.fy < math.inf):
            raise UsageError(f"the focal lengths must be positive and finite, got fx={self.fx}, fy={self.fy}")
        if not math.isfinite(self.cx + self.cy):
            raise UsageError(f"the principal point must be finite, got cx={self.cx}, cy={self.cy}")
        if not all(1 <= side < 2**31 and side == int(side) for side in self.size):
            raise UsageError(
                f"the camera's width and height must be positive 32-bit integers, got {self.width} x {self.height}"
            )
        object.__setattr__(self, "world_to_camera", world_to_camera)
        object.__setattr__(self, "width", int(self.width))
        object.__setattr__(self, "height", int(self.height))

    @classmethod
    def look_at(
        cls,
        eye: ArrayLike,
        target: ArrayLike,
        up: ArrayLike = DEFAULT_UP,
        fov: float = DEFAULT_FOV_DEGREES,
        size: ImageSize = DEFAULT_IMAGE_SIZE,
    ) -> "Camera":
        """Create a camera that looks from `eye` at `target`.

        Args:
            eye: The position of the camera, in world coordinates. Shape (3,).
            target: The point that appears at the center of the image, in world coordinates. Shape (3,).
            up: The world direction that points up in the image, of any nonzero length. Shape (3,). If it is parallel
                to the view direction, an arbitrary but repeatable roll is used.
            fov: The vertical field of view, in degrees.
            size: The (width, height) of the image, in pixels.

        Returns:
            A camera with square pixels and its principal point at the center of the image.

        Raises:
            UsageError: If a vector is not three finite numbers, `eye` equals `target`, `up` is zero, `fov` is not in
                (0, 180), or `size` is not two positive integers.
        """
        position = parse_vector3(eye, "eye")
        up_direction = parse_vector3(up, "up")
        forward = parse_vector3(target, "target") - position
        if not forward.any():
            raise UsageError(f"eye and target must be different points, got {position.tolist()} for both")
        if not up_direction.any():
            raise UsageError("up must not be zero")

        forward = normalize_vectors(forward)
        right = np.cross(forward, normalize_vectors(up_direction))
        if np.linalg.norm(right) > PARALLEL_SINE_TOLERANCE:
            right = normalize_vectors(right)
        else:
            right, _, _ = build_basis_from_up(up_direction)
        down = np.cross(forward, right)

        width, height = size
        focal_length = fov_to_focal_length(fov, height)
        world_to_camera = build_world_to_camera(np.array([right, down, forward]), position)
        return cls(world_to_camera, focal_length, focal_length, width / 2, height / 2, width, height)

    @property
    def size(self) -> ImageSize:
        """The (width, height) of the image, in pixels."""
        return self.width, self.height

    @property
    def rotation(self) -> Doubles:
        """The read-only (3, 3) world-to-camera rotation. Its rows are the right, down and forward directions."""
        return self.world_to_camera[:3, :3]

    @property
    def position(self) -> Doubles:
        """The (3,) position of the camera, in world coordinates."""
        return np.asarray(np.linalg.solve(self.rotation, -self.world_to_camera[:3, 3]), np.float64)

    @property
    def fov(self) -> float:
        """The vertical field of view in degrees, computed as if the principal point were centered."""
        return math.degrees(2 * math.atan(self.height / (2 * self.fy)))

    def resized(self, size: ImageSize) -> "Camera":
        """Return a camera with the same pose and vertical field of view, but another image size.

        Args:
            size: The new (width, height), in pixels. A different aspect ratio extends or crops the view equally on
                the left and the right.

        Returns:
            A new camera, whose intrinsics are scaled by the ratio of the heights.

        Raises:
            UsageError: If `size` is not two positive integers.
        """
        width, height = size
        factor = height / self.height
        return replace(
            self,
            fx=self.fx * factor,
            fy=self.fy * factor,
            cx=width / 2 + (self.cx - self.width / 2) * factor,
            cy=self.cy * factor,
            width=width,
            height=height,
        )


def _parse_world_to_camera(world_to_camera: ArrayLike) -> Doubles:
    """Return a read-only float64 copy of a pose, or raise `UsageError` if the pose is not rigid."""
    matrix = to_numpy(world_to_camera).astype(np.float64)
    if matrix.shape != (4, 4):
        raise UsageError(f"world_to_camera must have shape (4, 4), got {matrix.shape}")
    if not np.isfinite(matrix).all():
        raise UsageError("world_to_camera must not contain NaN or infinite values")
    rotation = matrix[:3, :3]
    # Large entries are rejected first, so that the product cannot overflow.
    if np.abs(rotation).max() > 2 or np.abs(rotation @ rotation.T - np.eye(3)).max() > ORTHONORMALITY_TOLERANCE:
        raise UsageError("world_to_camera must be a rotation and a translation, with no scale or shear")
    matrix.flags.writeable = False
    return matrix


def fov_to_focal_length(fov: float, side_pixels: float) -> float:
    """Return the focal length, in pixels, at which an image side of `side_pixels` subtends `fov` degrees."""
    if not 0 < fov < 180:
        raise UsageError(f"fov must be in (0, 180) degrees, got {fov}")
    return side_pixels / (2 * math.tan(math.radians(fov) / 2))


def build_world_to_camera(rotation: Doubles, position: Doubles) -> Doubles:
    """Return the (4, 4) pose of a camera at `position`. The rows of `rotation` are its x, y and z axes."""
    matrix = np.eye(4)
    matrix[:3, :3] = rotation
    matrix[:3, 3] = -rotation @ position
    return matrix


def convert_opengl_pose(camera_to_world: Doubles) -> Doubles:
    """Convert an OpenGL camera-to-world matrix (y up, looking along -z) to `world_to_camera`, ignoring its scale."""
    opencv_axes = (camera_to_world[:3, :3] * (1, -1, -1)).T
    return build_world_to_camera(normalize_vectors(opencv_axes), camera_to_world[:3, 3])
