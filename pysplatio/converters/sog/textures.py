"""Arranges per-Gaussian values as textures, and encodes and decodes those as WebP."""

import io
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pysplatio.kernels.dtypes import Bytes
from pysplatio.runtime.errors import ContentError, ErrorCode

MAX_WEBP_SIDE_PIXELS = 16383
# The width and the height of a per-Gaussian texture are multiples of this.
TEXTURE_ALIGNMENT_PIXELS = 4
MAX_TEXTURE_PIXEL_COUNT = (MAX_WEBP_SIDE_PIXELS // TEXTURE_ALIGNMENT_PIXELS * TEXTURE_ALIGNMENT_PIXELS) ** 2
# In lossless mode, both of libwebp's settings only trade time for size.
WEBP_FAST_OPTIONS = {"method": 1, "quality": 0}
WEBP_MAX_COMPRESSION_OPTIONS = {"method": 4, "quality": 60}
# The width and the height in a VP8 or VP8L bitstream have 14 bits each.
WEBP_SIDE_MASK = 2**14 - 1


def pack_texture(*channels: NDArray[Any]) -> Bytes:
    """Return a nearly square (H, W, C) texture with one pixel per Gaussian.

    Each argument has integers from 0 to 255, with shape (N,) for one channel or (N, k) for k channels. The padding
    repeats the last pixel.
    """
    pixels = np.column_stack(channels)
    pixel_count, channel_count = pixels.shape
    width = _align_texture_side(math.sqrt(pixel_count))
    height = _align_texture_side(pixel_count / width)
    texture = np.zeros((height * width, channel_count), np.uint8)
    if pixel_count:
        texture[:pixel_count] = pixels
        texture[pixel_count:] = pixels[-1]
    return texture.reshape(height, width, channel_count)


def _align_texture_side(min_pixels: float) -> int:
    return max(1, math.ceil(min_pixels / TEXTURE_ALIGNMENT_PIXELS)) * TEXTURE_ALIGNMENT_PIXELS


def encode_webp(texture: Bytes, max_compression: bool) -> bytes:
    """Encode an (H, W, 3) or (H, W, 4) texture as lossless WebP."""
    from PIL import Image

    webp_options = WEBP_MAX_COMPRESSION_OPTIONS if max_compression else WEBP_FAST_OPTIONS
    buffer = io.BytesIO()
    # Without `exact`, libwebp discards the RGB values of pixels whose alpha is 0.
    Image.fromarray(texture).save(buffer, "WEBP", lossless=True, exact=True, **webp_options)
    return buffer.getvalue()


def decode_webp(data: bytes, file_name: str) -> Bytes:
    """Decode a WebP file to (H, W, 4) RGBA. The caller must limit its size first, using `parse_webp_size`."""
    from PIL import Image, WebPImagePlugin

    try:
        # Image.open is avoided, because its decompression bomb check would reject large scenes.
        image: Image.Image = WebPImagePlugin.WebPImageFile(io.BytesIO(data))
        return np.asarray(image if image.mode == "RGBA" else image.convert("RGBA"))
    except (OSError, SyntaxError, ValueError, EOFError):
        raise ContentError(f"{file_name:.80} is damaged, or is not a WebP image", code=ErrorCode.CORRUPT_FILE) from None


def parse_webp_size(data: bytes) -> tuple[int, int]:
    """Return the width and the height from a WebP header (RFC 9649). The result is arbitrary for other data.

    The decoder cannot be asked instead, because it allocates the entire image before it reports the size.
    """
    chunk_type = data[12:16]
    if chunk_type == b"VP8X":
        # Extended format: width - 1 and height - 1, in 24 bits each.
        return int.from_bytes(data[24:27], "little") + 1, int.from_bytes(data[27:30], "little") + 1
    if chunk_type == b"VP8L":
        # Lossless format: width - 1 and height - 1, in 14 bits each.
        size_bits = int.from_bytes(data[21:25], "little")
        return (size_bits & WEBP_SIDE_MASK) + 1, (size_bits >> 14 & WEBP_SIDE_MASK) + 1
    # Lossy format: the width and the height, in the low 14 bits of a uint16 each.
    size_bits = int.from_bytes(data[26:30], "little")
    return size_bits & WEBP_SIDE_MASK, size_bits >> 16 & WEBP_SIDE_MASK
