"""The public `Renderer`, which selects a device and a backend for a scene, and the validation of its options."""

from typing import Protocol

import numpy as np

from pysplatio.geometry.color import Background, is_transparent, parse_background_color
from pysplatio.kernels.dtypes import Floats
from pysplatio.renderer.frame import Frame
from pysplatio.renderer.framing.auto_camera import auto_camera
from pysplatio.renderer.splats.cpu.rasterizer import CpuRasterizer
from pysplatio.renderer.splats.packing import pack_splats
from pysplatio.renderer.view import View
from pysplatio.runtime.devices import Device, allow_cpu_fallback, select_device
from pysplatio.runtime.errors import GpuCapacityError, UsageError
from pysplatio.runtime.limits import MAX_IMAGE_SIDE_PIXELS, MAX_SUPERSAMPLE_FACTOR
from pysplatio.runtime.log import log_warning
from pysplatio.scene import Camera, Scene
from pysplatio.scene.activation import format_repair_counts
from pysplatio.scene.camera import DEFAULT_IMAGE_SIZE, ImageSize
from pysplatio.scene.scene import validate_scene_argument

# Splats are trained on images whose shorter side has about this many pixels. At a much lower resolution, the
# screen-space low-pass filter visibly dilates every thin Gaussian.
SPLAT_TRAINING_RESOLUTION = 1024
# The same for NeRFs, which have little detail beyond this resolution.
FIELD_TRAINING_RESOLUTION = 360
# The candidates for the default supersample factor, in increasing order.
SPLAT_SUPERSAMPLE_FACTORS = (2, 4, MAX_SUPERSAMPLE_FACTOR)
FIELD_SUPERSAMPLE_FACTORS = (1, 2, 3, 4)


class Rasterizer(Protocol):
    """A backend that renders one prepared scene on one device: a splat rasterizer or a field's ray marcher."""

    def render_view(self, view: View) -> tuple[Floats, Floats, Floats]:
        """Return the `rgb`, `alpha` and `depth` images of a `Frame`, as arrays on the backend's device."""


class Renderer:
    """Prepares a scene once, in order to render many views of it.

    Later edits to the scene do not affect the renderer. Several threads may call `render` concurrently.

    Args:
        scene: The splats or the radiance field to render.
        device: "cpu", "cuda", or "auto", which uses a GPU if one works and falls back to the CPU if the job does not
            fit on it.
        exact: Whether to sample a field as its trainer did, without using the occupancy grid. It has no effect on
            splats.

    Attributes:
        device: The device in use, "cpu" or "cuda".
        repairs: A description of the invalid Gaussians that were repaired or dropped for rendering, or "".

    Raises:
        UsageError: If `scene` is not a `Scene`, or `device` is not one of the three values.
        DeviceError: If `device` is "cuda" and the GPU is unavailable or has too little memory.
    """

    def __init__(self, scene: Scene, device: Device = "auto", *, exact: bool = False) -> None:
        self.device = select_device(device)
        self.repairs = ""
        self._requested_device = device
        self._exact = exact
        self._scene = validate_scene_argument(scene)
        self._packed_splats = None
        if not scene.field:
            self._packed_splats = pack_splats(self._scene.splats)
            self.repairs = format_repair_counts(self._packed_splats.repair_counts)
        if self.repairs:
            log_warning(f"for rendering, {self.repairs}")
        try:
            self._rasterizer = self._create_rasterizer()
        except GpuCapacityError as error:
            self._fall_back_to_cpu(error)
        if device == "cuda":
            # The host copy is needed only for a fallback to the CPU, which device="cuda" rules out.
            self._packed_splats = None

    def render(
        self,
        camera: Camera | None = None,
        *,
        size: ImageSize | None = None,
        background: Background | None = None,
        supersample: int | None = None,
        on_device: bool = False,
    ) -> Frame:
        """Render one view of the scene.

        Args:
            camera: The viewpoint. If None, `auto_camera` chooses one that frames the scene.
            size: The image's (width, height) in pixels, each from 1 to 16,384. `camera` is resized to it.
            background: "black", "white", "transparent", "#rrggbb", or three sRGB values in [0, 1]. The default is
                black for splats, and the training background for a field.
            supersample: The sample count per pixel along each axis, from 1 to 8. With a `camera`, the default is 1,
                as in training. Without one, the default depends on the image size.
            on_device: Whether a frame that a GPU rendered stays there, as CuPy arrays.

        Returns:
            The color, alpha and depth images.

        Raises:
            UsageError: If `size`, the size of `camera`, `background` or `supersample` is invalid.
            ContentError: If `camera` is None and the scene has nothing visible to frame.
            DeviceError: If the renderer was created with device="cuda" and the frame does not fit on the GPU.
        """
        check_render_options(size, background, supersample)
        scene = self._scene
        if camera is None:
            camera = auto_camera(scene, size or DEFAULT_IMAGE_SIZE)
            supersample = supersample or choose_supersample_factor(scene, camera.size)
        elif size:
            camera = camera.resized(size)
        check_render_options(camera.size, background, supersample)
        if background is None:
            background = scene.field.background if scene.field else "black"
        view = View(
            camera=camera,
            mode=scene.mode,
            origin=scene.origin,
            background=parse_background_color(background, scene.color_space),
            supersample=supersample or 1,
            transparent=is_transparent(background),
        )
        try:
            rgb, alpha, depth = self._rasterizer.render_view(view)
        except GpuCapacityError as error:
            self._fall_back_to_cpu(error)
            rgb, alpha, depth = self._rasterizer.render_view(view)
        frame = Frame(rgb, alpha, depth, view.transparent, scene.color_space)
        return frame if on_device else frame.to_host()

    def _create_rasterizer(self) -> Rasterizer:
        if self._packed_splats is None:
            from pysplatio.renderer.fields.backend import create_ray_marcher

            assert self._scene.field
            return create_ray_marcher(self._scene.field, self.device, self._exact)
        if self.device == "cpu":
            return CpuRasterizer(self._packed_splats)
        from pysplatio.renderer.splats.cuda.rasterizer import CudaRasterizer

        return CudaRasterizer(self._packed_splats)

    def _fall_back_to_cpu(self, error: GpuCapacityError) -> None:
        """Switch to the CPU permanently, or raise `error` if the requested device was not "auto"."""
        allow_cpu_fallback(error, self._requested_device)
        self.device = "cpu"
        self._rasterizer = self._create_rasterizer()


def check_render_options(size: ImageSize | None, background: Background | None, supersample: int | None) -> None:
    """Raise `UsageError` if one of these arguments of `Renderer.render` is invalid. None is always valid."""
    if size is not None and not _is_valid_image_size(size):
        raise UsageError(f"size must be (width, height), both integers in [1, {MAX_IMAGE_SIDE_PIXELS}], got {size}")
    if supersample is not None and supersample not in range(1, MAX_SUPERSAMPLE_FACTOR + 1):
        raise UsageError(f"supersample must be an integer in [1, {MAX_SUPERSAMPLE_FACTOR}], got {supersample}")
    if background is not None:
        parse_background_color(background)


def _is_valid_image_size(size: ImageSize) -> bool:
    return np.shape(size) == (2,) and all(side in range(1, MAX_IMAGE_SIDE_PIXELS + 1) for side in size)


def choose_supersample_factor(scene: Scene, size: ImageSize) -> int:
    """Return a supersample factor at which an image of `size` shows neither aliasing nor dilated Gaussians."""
    shorter_side = min(size)
    if scene.field:
        return _find_smallest_factor(FIELD_SUPERSAMPLE_FACTORS, shorter_side, FIELD_TRAINING_RESOLUTION)
    if shorter_side >= 2 * SPLAT_TRAINING_RESOLUTION:
        return 1
    return _find_smallest_factor(SPLAT_SUPERSAMPLE_FACTORS, shorter_side, SPLAT_TRAINING_RESOLUTION)


def _find_smallest_factor(factors: tuple[int, ...], resolution: int, target_resolution: int) -> int:
    """Return the first factor that scales `resolution` to at least `target_resolution`, or else the last factor."""
    return next((factor for factor in factors if factor * resolution >= target_resolution), factors[-1])
