"""Finds the scene file and the cameras in the output directory of a training run."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from pysplatio.runtime.errors import ContentError, ErrorCode, FileError
from pysplatio.runtime.log import log_warning
from pysplatio.scene import Camera

# Groups of patterns, in order of preference. Only the first group that matches a file is used.
SCENE_FILE_GLOBS = (
    ("point_cloud/iteration_*/point_cloud.ply", "iteration_*/point_cloud.ply", "point_cloud.ply"),
    ("nerfstudio_models/step-*.ckpt", "ckpts/ckpt_*.pt"),
    ("model_*.npy",),
    ("*.ingp", "*.msgpack", "*.ckpt", "*.tar", "*.pt", "*.pth", "*.safetensors", "*.npz"),
)
TRAINING_STEP_PATTERN = re.compile(r"\d+")
# Files whose names differ only in this are parts of one checkpoint, and opening any of them reads all.
CHECKPOINT_PART_PATTERN = re.compile(r"_fine|_rank\d+")
MAX_LISTED_FILE_COUNT = 6


def find_scene_file(directory: Path) -> Path:
    """Return the scene file of the latest training step in `directory`.

    Raises:
        ContentError: If there is no scene file, or there are several whose names differ in more than the step.
    """
    for patterns in SCENE_FILE_GLOBS:
        paths_by_name = {
            CHECKPOINT_PART_PATTERN.sub("", path.relative_to(directory).as_posix()): path
            for pattern in patterns
            for path in sorted(directory.glob(pattern))
            if path.is_file() and not path.name.startswith(".")
        }
        names_without_steps = {TRAINING_STEP_PATTERN.sub("", name) for name in paths_by_name}
        if len(names_without_steps) > 1:
            listed_names = ", ".join(sorted(paths_by_name)[:MAX_LISTED_FILE_COUNT])
            raise ContentError("the directory contains several scenes", hint=f"specify one of {listed_names}")
        if paths_by_name:
            return paths_by_name[max(paths_by_name, key=_parse_training_steps)]
    raise ContentError(
        "the directory contains neither the meta.json of a SOG nor a checkpoint", code=ErrorCode.UNKNOWN_FORMAT
    )


def _parse_training_steps(name: str) -> list[int]:
    return [int(digits) for digits in TRAINING_STEP_PATTERN.findall(name)]


def find_first_file(candidate_paths: Iterable[Path]) -> Path | None:
    """Return the first path that is an existing file, or None."""
    # A path from a config may be too long or inaccessible, for which `Path.is_file` raises an error.
    return next(filter(os.path.isfile, candidate_paths), None)


def load_optional_cameras(path: Path | None) -> list[Camera]:
    """Return the cameras in `path`, or none if the file is missing or unreadable: a scene is usable without them."""
    from pysplatio.converters.cameras.reader import load_cameras

    if path is None or not path.is_file():
        return []
    try:
        return load_cameras(path)
    except FileError as error:
        log_warning(f"omitted the cameras of {error}")
        return []
