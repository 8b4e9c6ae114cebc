"""The registry of scene formats. An input's format is detected from its content, and an output's from its suffix.

To add a format, declare its `FormatSpec` and list it in `BUILTIN_FORMATS`, or pass it to `register_format`.
"""

import stat
from pathlib import Path
from typing import NamedTuple

from pysplatio.converters.checkpoints.spec import (
    NGP_SNAPSHOT_FORMAT,
    NPY_FORMAT,
    NPZ_FORMAT,
    SAFETENSORS_FORMAT,
    TORCH_CHECKPOINT_FORMAT,
)
from pysplatio.converters.compressed_ply.spec import COMPRESSED_PLY_FORMAT
from pysplatio.converters.format_spec import DetectionPriority, FileProbe, FormatSpec
from pysplatio.converters.gltf.spec import GLTF_FORMAT, TILESET_FORMAT
from pysplatio.converters.ksplat_spec import KSPLAT_FORMAT
from pysplatio.converters.ply.spec import PLY_FORMAT
from pysplatio.converters.sog.spec import SOG_FORMAT, STREAMED_SOG_FORMAT, UNBUNDLED_SOG_FORMAT
from pysplatio.converters.splat_spec import SPLAT_FORMAT
from pysplatio.converters.spz.spec import SPZ_FORMAT
from pysplatio.converters.usd_spec import USD_FORMAT
from pysplatio.io.html_spec import HTML_FORMAT
from pysplatio.io.native_spec import NATIVE_FORMAT
from pysplatio.runtime.atomic_files import TEMPORARY_SUFFIX
from pysplatio.runtime.errors import ContentError, ErrorCode, StrPath, UsageError

# Messages list suffixes in this order.
BUILTIN_FORMATS = (
    NATIVE_FORMAT,
    COMPRESSED_PLY_FORMAT,
    PLY_FORMAT,
    SPZ_FORMAT,
    SOG_FORMAT,
    UNBUNDLED_SOG_FORMAT,
    STREAMED_SOG_FORMAT,
    SPLAT_FORMAT,
    KSPLAT_FORMAT,
    GLTF_FORMAT,
    TILESET_FORMAT,
    USD_FORMAT,
    HTML_FORMAT,
    TORCH_CHECKPOINT_FORMAT,
    NPY_FORMAT,
    NPZ_FORMAT,
    SAFETENSORS_FORMAT,
    NGP_SNAPSHOT_FORMAT,
)

_custom_formats: list[FormatSpec] = []


class DetectedInput(NamedTuple):
    """The file to read for an input path, which is a file inside it if the path is a directory, and its format."""

    file: Path
    format_spec: FormatSpec


def register_format(format_spec: FormatSpec) -> None:
    """Make a format available to every command in this process. Registering an equal spec again has no effect.

    A batch pickles the registered specs for its worker processes, so their functions must be defined at the top level
    of a module that the workers can import.

    Raises:
        UsageError: If one of the format's suffixes belongs to another format, or if it has a reader but no signature.
    """
    if format_spec in list_formats():
        return
    if format_spec.read_scene and not format_spec.signatures:
        raise UsageError(f"the {format_spec.name} format needs signatures, because inputs are detected by content")
    formats_by_suffix = get_formats_by_suffix()
    for suffix in format_spec.suffixes:
        if suffix in formats_by_suffix:
            raise UsageError(f"the suffix {suffix} already belongs to the {formats_by_suffix[suffix].name} format")
    _custom_formats.append(format_spec)


def unregister_format(format_spec: FormatSpec) -> None:
    """Remove a format that `register_format` added."""
    _custom_formats.remove(format_spec)


def list_custom_formats() -> tuple[FormatSpec, ...]:
    """Return the formats that `register_format` added."""
    return tuple(_custom_formats)


def list_formats() -> tuple[FormatSpec, ...]:
    """Return the built-in formats, followed by the custom ones."""
    return (*BUILTIN_FORMATS, *_custom_formats)


def get_formats_by_suffix() -> dict[str, FormatSpec]:
    """Return the format of each suffix. A suffix is an extension such as .ply, or a file name such as meta.json."""
    return {suffix: format_spec for format_spec in list_formats() for suffix in format_spec.suffixes}


def list_writable_suffixes() -> list[str]:
    """Return the suffixes that a scene can be written with."""
    return [suffix for suffix, format_spec in get_formats_by_suffix().items() if format_spec.is_writable]


def list_readable_index_names() -> list[str]:
    """Return the index file names of the readable multi-file formats, in order of detection priority."""

    def get_best_priority(format_spec: FormatSpec) -> DetectionPriority:
        return min((signature.priority for signature in format_spec.signatures), default=DetectionPriority.FALLBACK)

    readable_formats = [format_spec for format_spec in list_formats() if format_spec.read_scene]
    readable_formats.sort(key=get_best_priority)
    return [name for format_spec in readable_formats for name in format_spec.index_file_names]


def find_format_suffix(path: StrPath) -> str | None:
    """Return the longest registered suffix that the file name matches, ignoring case, or None."""
    name = Path(path).name.lower()
    matching_suffixes = [
        suffix
        for suffix in get_formats_by_suffix()
        if name == suffix or (suffix.startswith(".") and name.endswith(suffix))
    ]
    return max(matching_suffixes, key=len, default=None)


def detect_input_format(path: Path) -> DetectedInput:
    """Find the scene file at `path`, which may be a directory, and detect its format from its content.

    Raises:
        ContentError: If there is no scene file in a known format.
        OSError: If `path` cannot be read.
    """
    file_mode = path.stat().st_mode
    if stat.S_ISDIR(file_mode):
        return detect_input_format(_find_scene_file_in_directory(path))
    if not stat.S_ISREG(file_mode):
        raise ContentError("the input is not a regular file", code=ErrorCode.IO_ERROR)
    if path.name.startswith(".splatio-") and path.suffix == TEMPORARY_SUFFIX:
        raise ContentError("the file is the temporary file of an unfinished output")
    probe = FileProbe(path)
    if not probe.prefix:
        raise ContentError("the file is empty", code=ErrorCode.CORRUPT_FILE)
    for priority in DetectionPriority:
        for format_spec in list_formats():
            for signature in format_spec.signatures:
                if signature.priority == priority and signature.matches_file(probe):
                    return DetectedInput(path, format_spec)
    raise ContentError(
        "the file is not in any splat format or checkpoint format that this release reads",
        code=ErrorCode.UNKNOWN_FORMAT,
    )


def _find_scene_file_in_directory(directory: Path) -> Path:
    """Return the index file of a multi-file scene, or else the latest checkpoint of a training run."""
    for name in list_readable_index_names():
        if (directory / name).is_file():
            return directory / name
    from pysplatio.converters.checkpoints.run_directories import find_scene_file

    return find_scene_file(directory)
