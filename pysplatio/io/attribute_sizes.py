"""Measures the stored size of a scene, in total and by attribute."""

from pathlib import Path

from pysplatio.io.registry import detect_input_format
from pysplatio.runtime.errors import StrPath, add_path_to_errors
from pysplatio.scene import Scene


def measure_stored_bytes(path: StrPath) -> int:
    """Return the total size of all the files of the local scene at `path`."""
    with add_path_to_errors(path):
        file, format_spec = detect_input_format(Path(path))
        return sum(part.stat().st_size for part in format_spec.list_files(file))


def measure_source_bytes(source: Scene | StrPath) -> int | None:
    """Return `measure_stored_bytes` for a path, and None for a scene in memory."""
    return None if isinstance(source, Scene) else measure_stored_bytes(source)


def measure_attribute_bytes(path: StrPath) -> dict[str, int]:
    """Return the stored bytes of each attribute of the local scene at `path`, and the remaining bytes as "other".

    Attributes that take no space are omitted. The result is empty if the format does not store attributes separately.
    """
    with add_path_to_errors(path):
        file, format_spec = detect_input_format(Path(path))
        if not format_spec.measure_attribute_bytes:
            return {}
        attribute_bytes = format_spec.measure_attribute_bytes(file)
    if not any(attribute_bytes.values()):
        return {}
    remaining_bytes = measure_stored_bytes(path) - sum(attribute_bytes.values())
    attribute_bytes["other"] = attribute_bytes.get("other", 0) + remaining_bytes
    return {attribute: byte_count for attribute, byte_count in attribute_bytes.items() if byte_count > 0}
