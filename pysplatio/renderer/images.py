"""Encodes color and depth images, and validates the suffixes of their filenames.

Images are encoded in memory, because Pillow does not detect a short write when it writes to a file descriptor.
"""

import io
import zlib
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from pysplatio.kernels.dtypes import Bytes, Floats
from pysplatio.runtime.errors import ContentError, ErrorCode, StrPath, UsageError

_JPEG_SAVE_OPTIONS = {"format": "JPEG", "quality": 92, "subsampling": 0}
# The keywords of Pillow's `Image.save`, by suffix.
IMAGE_SAVE_OPTIONS: dict[str, dict[str, Any]] = {
    # On rendered images, run-length matching compresses as well as zlib's default strategy, in half the time.
    ".png": {"format": "PNG", "compress_level": 1, "compress_type": zlib.Z_RLE},
    ".jpg": _JPEG_SAVE_OPTIONS,
    ".jpeg": _JPEG_SAVE_OPTIONS,
    ".webp": {"format": "WEBP", "quality": 92, "method": 2},
}
DEPTH_SUFFIXES = (".png", ".tif", ".tiff", ".npy")
WEBP_MAX_SIDE_PIXELS = 16383
MAX_PNG_DEPTH_LEVEL = 2**16 - 1


def validate_suffix(path: StrPath, suffixes: Collection[str], description: str) -> str:
    """Return the lowercase suffix of `path`, or raise `UsageError` if it is not one of `suffixes`.

    `description` names the file's content in the message, as in "a depth image".
    """
    suffix = Path(path).suffix.lower()
    if suffix not in suffixes:
        raise UsageError(
            f"the filename of {description} must end in one of {', '.join(suffixes)}, got {suffix!r}", path=path
        )
    return suffix


def validate_image_suffix(path: StrPath, transparent: bool) -> str:
    """Return the lowercase suffix of `path`, or raise `UsageError` if its format cannot store the color image."""
    suffix = validate_suffix(path, IMAGE_SAVE_OPTIONS, "an image")
    if transparent and IMAGE_SAVE_OPTIONS[suffix] is _JPEG_SAVE_OPTIONS:
        raise UsageError("JPEG cannot store a transparent background", path=path, hint="use .png or .webp")
    return suffix


def validate_depth_suffix(path: StrPath) -> str:
    """Return the lowercase suffix of `path`, or raise `UsageError` if its format cannot store a depth image."""
    return validate_suffix(path, DEPTH_SUFFIXES, "a depth image")


def encode_image(pixels: Bytes, suffix: str) -> bytes:
    """Encode RGB or RGBA pixels of shape (H, W, 3) or (H, W, 4) in the format that `suffix` selects."""
    from PIL import Image

    if suffix == ".webp" and max(pixels.shape) > WEBP_MAX_SIDE_PIXELS:
        height, width = pixels.shape[:2]
        raise ContentError(
            f"a WebP image must be at most {WEBP_MAX_SIDE_PIXELS:,} pixels wide and high, got {width} x {height}",
            code=ErrorCode.UNREPRESENTABLE,
            hint="use .png or .jpg",
        )
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, **IMAGE_SAVE_OPTIONS[suffix])
    return stream.getvalue()


def encode_depth(depth: Floats, suffix: str) -> bytes:
    """Encode a depth image of shape (H, W) in the format that `suffix` selects. Only PNG is lossy."""
    from PIL import Image, PngImagePlugin

    stream = io.BytesIO()
    if suffix == ".npy":
        np.save(stream, depth)
    elif suffix == ".png":
        depth_per_level = float(depth.max()) / MAX_PNG_DEPTH_LEVEL or 1.0
        metadata = PngImagePlugin.PngInfo()
        metadata.add_text("depth_per_level", repr(depth_per_level))
        # Level 0 is reserved for pixels that have no depth.
        levels = np.where(depth > 0, np.rint(depth / depth_per_level).clip(1, MAX_PNG_DEPTH_LEVEL), 0).astype(np.uint16)
        Image.fromarray(levels).save(stream, pnginfo=metadata, **IMAGE_SAVE_OPTIONS[".png"])
    else:
        Image.fromarray(depth).save(stream, "TIFF")
    return stream.getvalue()
