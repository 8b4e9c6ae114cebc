"""Background colors, and the sRGB transfer function for scenes that were trained in linear light."""

import re
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from pysplatio.geometry.vectors import Float3, parse_float3
from pysplatio.runtime.errors import UsageError

ColorSpace = Literal["srgb", "linear"]
# "black", "white", "transparent", "#rrggbb", or three sRGB values in [0, 1].
Background = str | Sequence[float]

NAMED_BACKGROUNDS = {"black": "#000000", "white": "#ffffff", "transparent": "#000000"}


def is_transparent(background: Background | None) -> bool:
    """Return whether `background` is the name "transparent", in any letter case."""
    return isinstance(background, str) and background.lower() == "transparent"


def parse_background_color(background: Background, color_space: ColorSpace = "srgb") -> Float3:
    """Convert `background`, which is always specified in sRGB, to an RGB color in `color_space`.

    A transparent background is composited as black.
    """
    if isinstance(background, str):
        hex_code = NAMED_BACKGROUNDS.get(background.lower(), background)
        if not re.fullmatch(r"#[0-9a-fA-F]{6}", hex_code):
            raise UsageError(f"background must be black, white, transparent or #rrggbb, got {background!r}")
        background = [channel / 255 for channel in bytes.fromhex(hex_code[1:])]
    color = np.array(parse_float3(background, "background"))
    if not ((color >= 0) & (color <= 1)).all():
        raise UsageError(f"background values must be in [0, 1], got {color.tolist()}")
    if color_space == "linear":
        color = srgb_to_linear(color)
    return parse_float3(color, "background")


def srgb_to_linear(srgb: Any) -> Any:
    """Decode an array of non-negative sRGB values to linear light (IEC 61966-2-1)."""
    return np.where(srgb <= 0.04045, srgb / 12.92, ((srgb + 0.055) / 1.055) ** 2.4)


def linear_to_srgb(linear: Any) -> Any:
    """Encode an array of non-negative linear-light values as sRGB (IEC 61966-2-1)."""
    return np.where(linear <= 0.0031308, linear * 12.92, 1.055 * linear ** (1 / 2.4) - 0.055)
