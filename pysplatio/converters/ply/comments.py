"""Scene metadata in PLY header comments, in the syntaxes of Brush, nerfstudio, Postshot and splat-transform."""

import math
import re
from typing import NamedTuple

from pysplatio.converters.ply.header import split_text_lines
from pysplatio.geometry.vectors import Float3
from pysplatio.scene import DrawingMode, Scene
from pysplatio.scene.camera import DEFAULT_UP
from pysplatio.scene.scene import FilterType

# A comment is "key: value" or "key=value". Case is ignored when reading.
RENDER_MODE_KEY = "SplatRenderMode"
FILTER_VARIANCE_KEY = "SplatFilterVariance"
UP_AXIS_KEY = "Vertical axis"
ENCODING_KEY = "SplatEncoding"
POSTSHOT_ANTIALIASING_KEY = "postshot.anti_aliasing"

FILTER_BY_RENDER_MODE: dict[str, FilterType] = {"default": "classic", "mip": "antialiased", "2dgs": "2dgs"}
RENDER_MODE_BY_FILTER = {filter_type: render_mode for render_mode, filter_type in FILTER_BY_RENDER_MODE.items()}
FILTER_BY_POSTSHOT_ANTIALIASING: dict[str, FilterType] = {"0": "classic", "1": "antialiased"}
# Brush writes "y" for files whose up vector is -Y; nerfstudio writes "z" for +Z.
UP_VECTOR_BY_AXIS_NAME: dict[str, Float3] = {"x": (1.0, 0.0, 0.0), "y": DEFAULT_UP, "z": (0.0, 0.0, 1.0)}
PRE_ACTIVATION_ENCODING = "log scales, logit opacity"


class CommentMetadata(NamedTuple):
    """The metadata in a header's comments, with defaults for what they do not state.

    Attributes:
        mode: The rendering mode.
        up: The world-space up vector.
        is_pre_activation: Whether the file declares log scales and opacity logits, which disables the detection of
            activated values.
    """

    mode: DrawingMode
    up: Float3
    is_pre_activation: bool


def infer_filter(scale_count: int, has_filter_3d: bool) -> FilterType:
    """Return the filter that a file's columns imply."""
    if scale_count == 2:
        return "2dgs"
    return "antialiased" if has_filter_3d else "classic"


def parse_comments(comments: list[str], default_filter: FilterType) -> CommentMetadata:
    """Parse header comments. Invalid values are ignored, and the last comment for a key wins, as in Brush."""
    filter_type = default_filter
    variance = None
    up = DEFAULT_UP
    is_pre_activation = False
    for key, value in map(_split_key_value, comments):
        if key == RENDER_MODE_KEY.lower():
            filter_type = FILTER_BY_RENDER_MODE.get(value, filter_type)
        elif key == POSTSHOT_ANTIALIASING_KEY:
            filter_type = FILTER_BY_POSTSHOT_ANTIALIASING.get(value, filter_type)
        elif key == FILTER_VARIANCE_KEY.lower():
            floats = _parse_floats(value)
            if len(floats) == 1 and floats[0] >= 0:
                variance = floats[0]
        elif key == UP_AXIS_KEY.lower():
            up = _parse_up_vector(value) or up
        elif key == ENCODING_KEY.lower():
            is_pre_activation = value == PRE_ACTIVATION_ENCODING
    return CommentMetadata(DrawingMode(filter_type, variance), up, is_pre_activation)


def build_comments(scene: Scene, default_filter: FilterType, declare_pre_activation: bool) -> list[str]:
    """Return the comments in the scene's provenance, changed only where they would misstate the scene's metadata.

    Args:
        scene: The scene to write.
        default_filter: The filter that a reader infers from the columns if no comment names one.
        declare_pre_activation: Whether to state that the file has log scales and opacity logits.
    """
    texts = scene.provenance.get("comments", [])
    comments = split_text_lines(texts if isinstance(texts, list) else [texts])
    declared = parse_comments(comments, default_filter)
    if declared.mode != scene.mode:
        comments = _remove_comments(comments, RENDER_MODE_KEY, POSTSHOT_ANTIALIASING_KEY, FILTER_VARIANCE_KEY)
        comments.append(f"{RENDER_MODE_KEY}: {RENDER_MODE_BY_FILTER[scene.mode.filter]}")
        if scene.mode != DrawingMode(scene.mode.filter):
            comments.append(f"{FILTER_VARIANCE_KEY}: {scene.mode.variance!r}")
    if declared.up != scene.up:
        comments = _remove_comments(comments, UP_AXIS_KEY)
        comments.append(f"{UP_AXIS_KEY}: {_format_up_vector(scene.up)}")
    if declare_pre_activation and not declared.is_pre_activation:
        comments.append(f"{ENCODING_KEY}: {PRE_ACTIVATION_ENCODING}")
    return comments


def _split_key_value(comment: str) -> tuple[str, str]:
    """Return the key and the value in lower case. The value is empty if there is no separator."""
    key, *value = re.split(r"[:=]", comment.lower(), maxsplit=1)
    return key.strip(), "".join(value).strip()


def _remove_comments(comments: list[str], *keys: str) -> list[str]:
    removed_keys = {key.lower() for key in keys}
    kept_comments = []
    for comment in comments:
        key, _ = _split_key_value(comment)
        if key not in removed_keys:
            kept_comments.append(comment)
    return kept_comments


def _parse_floats(text: str) -> list[float]:
    """Parse floats that spaces, commas or brackets separate. Return an empty list if any is invalid or not finite."""
    try:
        floats = [float(token) for token in re.findall(r"[^\s,\[\]()]+", text)]
    except ValueError:
        return []
    return floats if all(map(math.isfinite, floats)) else []


def _parse_up_vector(text: str) -> Float3 | None:
    """Parse an axis name or a non-zero vector. Return None for anything else."""
    components = _parse_floats(text)
    if len(components) == 3 and any(components):
        x, y, z = components
        return x, y, z
    return UP_VECTOR_BY_AXIS_NAME.get(text)


def _format_up_vector(up: Float3) -> str:
    for axis_name, vector in UP_VECTOR_BY_AXIS_NAME.items():
        if vector == up:
            return axis_name
    return " ".join(map(repr, up))
