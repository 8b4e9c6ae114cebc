"""Stores a radiance field as safetensors or .npz: its named arrays, and a uint8 array that holds a JSON description."""

import json
from pathlib import Path

import numpy as np

from pysplatio.converters.checkpoints.tensors import Checkpoint
from pysplatio.converters.json_fields import parse_json_object
from pysplatio.converters.options import ReadOptions, WriteOptions
from pysplatio.fields.serialization import deserialize_field, serialize_field
from pysplatio.runtime.errors import ContentError, ErrorCode
from pysplatio.runtime.log import format_count, log_warning
from pysplatio.scene import Scene, SceneSource

DESCRIPTION_ARRAY_NAME = "splatio-field"
FIELD_ARCHIVE_VERSION = 1
# Each is both a key of the JSON description and an attribute of `Scene`.
SCENE_METADATA_KEYS = ("color_space", "up", "origin", "provenance")


def write_field_archive(source: SceneSource, path: Path, options: WriteOptions) -> None:
    """Write the field of `source` as .npz or safetensors, according to `options.suffix`."""
    scene = source.metadata
    assert scene.field
    field_description, arrays = serialize_field(scene.field)
    description = {"version": FIELD_ARCHIVE_VERSION, "field": field_description}
    description |= {key: getattr(scene, key) for key in SCENE_METADATA_KEYS}
    arrays[DESCRIPTION_ARRAY_NAME] = np.frombuffer(json.dumps(description, default=str).encode(), np.uint8)
    with path.open("wb") as file:
        if options.suffix == ".npz":
            np.savez(file, allow_pickle=False, **arrays)
        else:
            from safetensors.numpy import save

            file.write(save(arrays))

    omitted_counts = {"camera": len(scene.cameras), "table": len(scene.tables)}
    omitted = [format_count(count, noun) for noun, count in omitted_counts.items() if count]
    if omitted:
        log_warning(f"for {options.suffix.removeprefix('.')}, omitted {', '.join(omitted)}")


def read_field_archive(checkpoint: Checkpoint, path: Path, options: ReadOptions) -> SceneSource | None:
    """Read what `write_field_archive` wrote, or return None if the checkpoint has another layout."""
    if DESCRIPTION_ARRAY_NAME not in checkpoint:
        return None
    description = parse_json_object(checkpoint[DESCRIPTION_ARRAY_NAME].tobytes(), "the field description")
    if description["version"] != FIELD_ARCHIVE_VERSION:
        raise ContentError(
            f"the field description has the unsupported version {description['version']!r:.20}",
            code=ErrorCode.UNSUPPORTED_CONTENT,
            hint="a newer pysplatio may support this version",
        )
    field = deserialize_field(description["field"], checkpoint.__getitem__)
    metadata = {key: description[key] for key in SCENE_METADATA_KEYS}
    return SceneSource.from_scene(Scene(field=field, **metadata))
