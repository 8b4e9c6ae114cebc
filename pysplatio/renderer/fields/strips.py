"""Renders a field in horizontal strips, so that memory use does not grow with the supersampling factor."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pysplatio.kernels.dtypes import Floats
from pysplatio.renderer.fields.layout import ACCUMULATOR_CHANNEL_COUNT
from pysplatio.renderer.splats.resolve import resolve_pixel
from pysplatio.renderer.view import View
from pysplatio.runtime.threads import split_into_slices

# Images of shape (H, W, 3), (H, W) and (H, W).
ColorAlphaDepth = tuple[Floats, Floats, Floats]

MAX_RAYS_PER_STRIP = 2**20


class Strip(NamedTuple):
    """The same rows in the output image and in the supersampled image, which has one ray per pixel."""

    pixel_rows: slice
    ray_rows: slice


def split_into_strips(view: View, max_ray_count: int) -> list[Strip]:
    """Split a view into strips of at most `max_ray_count` rays, but at least one row of pixels."""
    ray_width, _ = view.supersampled_size
    rows_per_strip = max(1, max_ray_count // (ray_width * view.supersample))
    return [
        Strip(pixel_rows=rows, ray_rows=slice(rows.start * view.supersample, rows.stop * view.supersample))
        for rows in split_into_slices(view.camera.height, rows_per_strip)
    ]


def render_in_strips(
    view: View, march_rows: Callable[[slice], Floats], max_ray_count: int = MAX_RAYS_PER_STRIP
) -> ColorAlphaDepth:
    """March each strip, average each pixel's rays, and composite the result over the background.

    Args:
        view: The view to render.
        march_rows: Given rows of the supersampled image, returns their ACCUMULATOR_CHANNEL_COUNT channels, each in
            row-major order.
        max_ray_count: The size limit of a strip.
    """
    width, height = view.camera.size
    background = np.array(view.background, np.float32)
    rgb = np.empty((height, width, 3), np.float32)
    alpha, depth = np.empty((2, height, width), np.float32)
    subpixel_shape = (ACCUMULATOR_CHANNEL_COUNT, -1, view.supersample, width, view.supersample)
    for strip in split_into_strips(view, max_ray_count):
        accumulators = march_rows(strip.ray_rows).reshape(subpixel_shape).mean(axis=(2, 4))
        red, green, blue, weighted_depth, transmittance = accumulators
        *colors, strip_alpha, strip_depth = resolve_pixel(red, green, blue, weighted_depth, transmittance, background)
        rgb[strip.pixel_rows] = np.stack(colors, axis=2)
        alpha[strip.pixel_rows] = strip_alpha
        depth[strip.pixel_rows] = strip_depth
    return rgb, alpha, depth
