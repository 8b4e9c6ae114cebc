"""Derives the names of a batch's outputs from the names of its inputs. A stem is a name without its suffix."""

import posixpath
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Container
from itertools import compress, zip_longest

from pysplatio.batching.discovery import BatchInput, list_scene_file_suffixes
from pysplatio.io.registry import find_format_suffix


def normalize_file_name(name: str) -> str:
    """Return a key that is equal for names that case-insensitive or Unicode-normalizing filesystems treat as one."""
    return unicodedata.normalize("NFC", name).casefold()


def has_output_suffix(name: str, suffix: str) -> bool:
    """Return whether `name` ends in `suffix`, and not in a longer format suffix, as .compressed.ply does for .ply."""
    if not name.endswith(suffix):
        return False
    return not suffix.startswith(".") or find_format_suffix(name) == find_format_suffix(f"scene{suffix}")


def find_unused_name(stem: str, suffix: str, used_names: Container[str]) -> str:
    """Return the first of stem, stem-2, stem-3 and so on that, with `suffix`, is not in the normalized `used_names`."""
    name = f"{stem}{suffix}"
    ordinal = 1
    while normalize_file_name(name) in used_names:
        ordinal += 1
        name = f"{stem}-{ordinal}{suffix}"
    return name


def propose_output_stems(scenes: list[BatchInput]) -> dict[str, str]:
    """Return the preferred output stem for the absolute path of each scene. Equal stems are extended to differ."""
    scenes_by_stem = defaultdict[str, list[BatchInput]](list)
    for scene in scenes:
        scenes_by_stem[normalize_file_name(_strip_scene_suffix(scene.relative_name))].append(scene)
    stems = {}
    for colliding_scenes in scenes_by_stem.values():
        for scene, stem in zip(colliding_scenes, _disambiguate_stems(colliding_scenes), strict=True):
            stems[scene.absolute_path] = stem
    return stems


def _strip_scene_suffix(name: str) -> str:
    for suffix in list_scene_file_suffixes():
        if name.lower().endswith(suffix):
            return name[: -len(suffix)] or name
    return name


def _disambiguate_stems(scenes: list[BatchInput]) -> list[str]:
    """Return a stem for each scene that includes the directories in which the paths differ, or else the suffix."""
    if len(scenes) == 1:
        return [_strip_scene_suffix(scenes[0].relative_name)]
    names = _prefix_distinguishing_directories(scenes)
    stems = [_strip_scene_suffix(name) for name in names]
    stem_counts = Counter(normalize_file_name(stem) for stem in stems)
    return [
        stem if stem_counts[normalize_file_name(stem)] == 1 else name for stem, name in zip(stems, names, strict=True)
    ]


def _prefix_distinguishing_directories(scenes: list[BatchInput]) -> list[str]:
    """Return names such as garden/a.ply and room/a.ply for the scenes runs/garden/a.ply and runs/room/a.ply."""
    # Splitting at colons also separates URL schemes, ports and drive letters.
    directories_by_scene = [re.split(r"[/:]+", scene.absolute_path)[:-1] for scene in scenes]
    is_level_distinguishing = [len(set(level)) > 1 for level in zip_longest(*directories_by_scene)]
    if not any(is_level_distinguishing):
        return [scene.relative_name for scene in scenes]
    names = []
    for scene, directories in zip(scenes, directories_by_scene, strict=True):
        # An empty component or ".." would lead out of the output directory.
        prefix = [directory for directory in compress(directories, is_level_distinguishing) if directory.strip(".")]
        names.append("/".join([*prefix, posixpath.basename(scene.relative_name)]))
    return names
