"""One frame's camera and render options, and their packing into the uniforms that the splat kernels read."""

from dataclasses import dataclass

import numpy as np

from pysplatio.geometry.vectors import Float3
from pysplatio.kernels.dtypes import Floats
from pysplatio.renderer.splats import layout
from pysplatio.renderer.splats.constants import JACOBIAN_MARGIN
from pysplatio.scene import Camera, DrawingMode


@dataclass(frozen=True)
class View:
    """Everything that a backend needs, besides the prepared scene, to render one frame.

    Attributes:
        camera: The camera in world coordinates, at the output resolution.
        mode: The scene's screen-space low-pass filter.
        origin: The world position to which the scene's coordinates are relative.
        background: The background RGB, in the scene's color space.
        supersample: The sample count per pixel along each axis.
        transparent: Whether the background is transparent, in which case `background` is black.
    """

    camera: Camera
    mode: DrawingMode
    origin: Float3
    background: Float3
    supersample: int
    transparent: bool = False

    @property
    def supersampled_size(self) -> tuple[int, int]:
        """The image's (width, height) in samples."""
        return self.camera.width * self.supersample, self.camera.height * self.supersample

    def count_tiles(self, tile_size: int) -> tuple[int, int]:
        """Return the (x, y) counts of the square tiles, `tile_size` samples wide, that cover the image."""
        width, height = self.supersampled_size
        return -(-width // tile_size), -(-height // tile_size)

    def pack_uniforms(self, tile_size: int) -> Floats:
        """Return the view uniforms that `splats.layout` describes, for tiles that are `tile_size` samples wide."""
        camera = self.camera.resized(self.supersampled_size)
        margin_x = JACOBIAN_MARGIN * camera.width / 2
        margin_y = JACOBIAN_MARGIN * camera.height / 2
        uniforms = np.empty(layout.VIEW_UNIFORM_COUNT)
        uniforms[layout.CAMERA_ROTATION : layout.CAMERA_ROTATION + 9] = camera.rotation.ravel()
        # The subtraction is in float64, so a scene far from the world origin loses no precision.
        uniforms[layout.CAMERA_POSITION : layout.CAMERA_POSITION + 3] = camera.position - self.origin
        uniforms[layout.FOCAL_X] = camera.fx
        uniforms[layout.FOCAL_Y] = camera.fy
        uniforms[layout.PRINCIPAL_X] = camera.cx
        uniforms[layout.PRINCIPAL_Y] = camera.cy
        uniforms[layout.TAN_FOV_LEFT] = -(camera.cx + margin_x) / camera.fx
        uniforms[layout.TAN_FOV_RIGHT] = (camera.width - camera.cx + margin_x) / camera.fx
        uniforms[layout.TAN_FOV_TOP] = -(camera.cy + margin_y) / camera.fy
        uniforms[layout.TAN_FOV_BOTTOM] = (camera.height - camera.cy + margin_y) / camera.fy
        uniforms[layout.FILTER_VARIANCE] = self.mode.variance
        uniforms[layout.IS_ANTIALIASED] = self.mode.filter == "antialiased"
        uniforms[layout.WIDTH] = camera.width
        uniforms[layout.HEIGHT] = camera.height
        uniforms[layout.EFFECTIVE_TILE_SIZE] = tile_size
        with np.errstate(over="ignore"):
            return uniforms.astype(np.float32)
