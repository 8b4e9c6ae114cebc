"""Converts the user's (camera, image) pairs to training samples."""

from collections.abc import Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np

from pysplatio.geometry.color import ColorSpace, srgb_to_linear
from pysplatio.geometry.vectors import Float3, to_numpy
from pysplatio.kernels.dtypes import Floats
from pysplatio.renderer.frame import Frame
from pysplatio.runtime.errors import UsageError
from pysplatio.scene import Camera

# The image is a `Frame`, a Pillow image, or anything that converts to a NumPy array.
CameraImagePair = tuple[Camera, Any]

MIN_IMAGE_SIDE_PIXELS = 8

# Float images may overshoot [0, 1], as rendered ones do. Values beyond these bounds indicate another range, such as
# [-1, 1] or [0, 255].
MIN_FLOAT_VALUE = -0.5
MAX_FLOAT_VALUE = 64
MAX_FLOAT_MEDIAN = 2
MEDIAN_SAMPLE_STRIDE_PIXELS = 7


@dataclass(frozen=True)
class TrainingSample:
    """The target of one training step.

    Attributes:
        camera: The view to render.
        rgb: The expected image: float32, (height, width, 3), in the scene's color space, on the host or the GPU.
        background: The color that `rgb` is composited over.
        weight: Multiplies the loss.
    """

    camera: Camera
    rgb: Floats
    background: Float3
    weight: float = 1


def iter_training_samples(
    pairs: Iterable[CameraImagePair], background: Float3, color_space: ColorSpace
) -> Iterator[TrainingSample]:
    """Yield a sample for each pair. A sequence or a map-style dataset is repeated forever, reshuffled in each epoch.

    An image with alpha is composited over a random color, so that the Gaussians also learn its alpha. Any other is
    taken to have `background` behind it.

    Raises:
        UsageError: If a pair is malformed, or its image has the wrong shape, dtype, range or size.
    """
    random = np.random.default_rng(0)
    if hasattr(pairs, "__getitem__") and isinstance(pairs, Sized) and len(pairs):
        pairs = _iter_shuffled_epochs(pairs, random)
    for pair in pairs:
        _check_pair(pair)
        camera, image = pair
        rgb, alpha = _to_premultiplied_rgb_alpha(image, color_space)
        _check_image_size(rgb, camera)
        sample_background = background
        if alpha is not None:
            color = random.random(3, np.float32)
            rgb = rgb + (1 - alpha) * color
            sample_background = tuple(color.tolist())
        yield TrainingSample(camera, np.ascontiguousarray(rgb, np.float32), sample_background)


def _iter_shuffled_epochs(dataset: Any, random: np.random.Generator) -> Iterator[CameraImagePair]:
    while True:
        for index in random.permutation(len(dataset)).tolist():
            yield dataset[index]


def _check_pair(pair: object) -> None:
    description = type(pair).__name__
    if isinstance(pair, Sequence) and len(pair) == 2:
        if isinstance(pair[0], Camera):
            return
        description = f"({type(pair[0]).__name__}, {type(pair[1]).__name__})"
    raise UsageError(f"each item of pairs must be (Camera, image), got {description}")


def _check_image_size(rgb: Floats, camera: Camera) -> None:
    height, width = rgb.shape[:2]
    if (width, height) != camera.size:
        raise UsageError(
            f"each image in pairs must have the size of its camera, {camera.width} x {camera.height}, "
            f"got {width} x {height}"
        )
    if min(camera.size) < MIN_IMAGE_SIDE_PIXELS:
        raise UsageError(
            f"each image in pairs must have at least {MIN_IMAGE_SIDE_PIXELS} pixels a side, got {width} x {height}"
        )


def _to_premultiplied_rgb_alpha(image: Any, color_space: ColorSpace) -> tuple[Floats, Floats | None]:
    """Return the color over black, (height, width, 3), and the alpha, (height, width, 1), if the image has one."""
    if isinstance(image, Frame):
        if image.color_space != color_space:
            return _to_premultiplied_rgb_alpha(image.to_bytes(), color_space)
        frame = image.to_host()
        return frame.rgb, frame.alpha[..., None] if frame.transparent else None
    values = _to_normalized_array(image)
    rgb = values[..., :3]
    if color_space == "linear":
        rgb = srgb_to_linear(rgb.clip(0))
    if values.shape[2] == 3:
        return rgb, None
    alpha = values[..., 3:]
    return rgb * alpha, alpha


def _to_normalized_array(image: Any) -> Any:
    """Return a Pillow image or an array as float32 RGB or RGBA, (height, width, 3 or 4), with white at 1."""
    is_pillow_image = hasattr(image, "has_transparency_data")
    # Pillow's conversion would clip 16-bit and float grayscale instead of scaling it.
    if is_pillow_image and not image.mode.startswith(("I", "F")):
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    values: Any = to_numpy(image)
    if values.ndim == 2:
        values = values[..., None].repeat(3, axis=2)
    has_valid_dtype = values.dtype.kind == "f" or values.dtype.type in (np.uint8, np.uint16)
    if values.ndim != 3 or values.shape[2] not in (3, 4) or not has_valid_dtype:
        raise UsageError(
            "each image in pairs must be grayscale, RGB or RGBA, with a float, uint8 or uint16 dtype, "
            f"got shape {values.shape} and dtype {values.dtype}"
        )
    white = np.iinfo(values.dtype).max if values.dtype.kind == "u" else 1
    values = values.astype(np.float32) / white
    subsample = values[::MEDIAN_SAMPLE_STRIDE_PIXELS, ::MEDIAN_SAMPLE_STRIDE_PIXELS]
    # The comparisons also fail for NaN.
    if not (
        values.min() > MIN_FLOAT_VALUE and np.median(subsample) <= MAX_FLOAT_MEDIAN and values.max() < MAX_FLOAT_VALUE
    ):
        raise UsageError(
            f"each float image in pairs must be in [0, 1], got values from {values.min():g} to {values.max():g}"
        )
    return values
