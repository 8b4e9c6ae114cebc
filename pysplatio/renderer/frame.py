"""The result of rendering one view, and its conversion to 8-bit pixels and image files."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from pysplatio.geometry.color import ColorSpace, linear_to_srgb
from pysplatio.kernels.dtypes import Bytes, Floats
from pysplatio.renderer import images
from pysplatio.runtime.atomic_files import create_output_file
from pysplatio.runtime.errors import StrPath
from pysplatio.runtime.threads import split_into_slices

if TYPE_CHECKING:
    from PIL.Image import Image

# A frame is quantized in strips of about this many pixels, which keeps the temporary arrays small.
QUANTIZATION_STRIP_PIXELS = 2**15
# The lower bound on the divisor when premultiplied color is converted to straight alpha.
MIN_UNPREMULTIPLY_ALPHA = 1e-6


@dataclass(frozen=True, eq=False, repr=False)
class Frame:
    """The color, alpha and depth images of one rendered view. A notebook displays it as an image.

    The arrays are float32. They are NumPy arrays, or CuPy arrays if a GPU rendered the frame with `on_device=True`.

    Attributes:
        rgb: Color in `color_space`, composited over the background, or over black if `transparent` is true. It is not
            clipped, so values can exceed 1. Shape (H, W, 3).
        alpha: Accumulated opacity in [0, 1]. Shape (H, W).
        depth: Alpha-weighted mean of camera-space z, in scene units, or 0 where `alpha` is 0. Shape (H, W).
        transparent: Whether the background was "transparent". If so, 8-bit output has an alpha channel.
        color_space: The scene's color space, "srgb" or "linear".
    """

    rgb: Floats
    alpha: Floats
    depth: Floats
    transparent: bool = False
    color_space: ColorSpace = "srgb"

    def __repr__(self) -> str:
        return f"<Frame: {self.alpha.shape[1]} x {self.alpha.shape[0]}>"

    def _repr_png_(self) -> bytes:
        return images.encode_image(self.to_bytes(), ".png")

    def to_host(self) -> "Frame":
        """Copy the frame from the GPU to host memory.

        Returns:
            A frame of NumPy arrays. If this frame already has them, it is returned without a copy.
        """
        if isinstance(self.rgb, np.ndarray):
            return self
        return replace(self, rgb=self.rgb.get(), alpha=self.alpha.get(), depth=self.depth.get())

    def to_bytes(self) -> Bytes:
        """Quantize the color image to 8-bit sRGB.

        Returns:
            A uint8 NumPy array of shape (H, W, 3), or (H, W, 4) with straight alpha if `transparent` is true.
        """
        if not isinstance(self.rgb, np.ndarray):
            return self._quantize_rows(slice(None)).get()
        height, width = self.alpha.shape
        pixels = np.empty((height, width, 4 if self.transparent else 3), np.uint8)
        for rows in split_into_slices(height, max(1, QUANTIZATION_STRIP_PIXELS // width)):
            pixels[rows] = self._quantize_rows(rows)
        return pixels

    def to_image(self) -> "Image":
        """Convert the color image to a Pillow image.

        Returns:
            The pixels of `to_bytes`, in mode "RGB", or "RGBA" if `transparent` is true.
        """
        from PIL import Image

        return Image.fromarray(self.to_bytes())

    def save(self, path: StrPath, *, force: bool = False) -> None:
        """Write the color image as 8-bit sRGB.

        Args:
            path: The output file. Its suffix selects the format: .png, .jpg, .jpeg or .webp.
            force: Whether to overwrite an existing file.

        Raises:
            UsageError: If the suffix is not supported or selects JPEG for a transparent frame, or the file exists and
                `force` is false.
            FileError: If the file cannot be written, or the frame is too large for WebP.
        """
        suffix = images.validate_image_suffix(path, self.transparent)
        with create_output_file(path, force) as temporary_path:
            temporary_path.write_bytes(images.encode_image(self.to_bytes(), suffix))

    def save_depth(self, path: StrPath, *, force: bool = False) -> None:
        """Write the depth image.

        Args:
            path: The output file. The suffixes .tif, .tiff and .npy store exact float32 values. The suffix .png stores
                16-bit levels, and the depth of one level in the text chunk "depth_per_level".
            force: Whether to overwrite an existing file.

        Raises:
            UsageError: If the suffix is not supported, or the file exists and `force` is false.
            FileError: If the file cannot be written.
        """
        suffix = images.validate_depth_suffix(path)
        with create_output_file(path, force) as temporary_path:
            temporary_path.write_bytes(images.encode_depth(self.to_host().depth, suffix))

    def _quantize_rows(self, rows: slice) -> Bytes:
        """Quantize a strip of rows on the device that holds the frame."""
        values = self.rgb[rows]
        alpha = self.alpha[rows, :, None]
        if self.transparent:
            values = values / alpha.clip(MIN_UNPREMULTIPLY_ALPHA, 1)
        values = values.clip(0, 1)
        if self.color_space == "linear":
            values = linear_to_srgb(values)
        if self.transparent:
            values = np.concatenate([values, alpha], axis=2)
        values *= 255
        values += 0.5
        return values.astype(np.uint8)
