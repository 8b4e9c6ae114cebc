"""Finds the scenes among a batch's input files, directories and URLs, and fingerprints their files."""

import hashlib
import os
import posixpath
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from pysplatio.io.registry import get_formats_by_suffix, list_formats
from pysplatio.io.remote import is_url, join_path_or_url, open_filesystem, strip_file_scheme
from pysplatio.runtime.errors import FileError, StrPath

# Hidden files, an object store's placeholder for the directory itself, the metadata that macOS adds to archives, and
# names that Windows would take for paths.
IGNORED_NAME_PATTERN = re.compile(r"^\.|^$|^__MACOSX$|\\")
# The keys under which fsspec's filesystems report a file's version, in order of preference.
FILE_VERSION_KEYS = ("ETag", "etag", "mtime", "LastModified", "last_modified", "updated", "created")
DIGEST_HEX_DIGIT_COUNT = 16

# The result of fsspec's `info` for one file.
FileInfo = dict[str, Any]
# Receives the absolute paths of a scene and of the searched directory, and returns whether to skip the scene.
OutputPredicate = Callable[[str, str], bool]


@dataclass(frozen=True)
class BatchInput:
    """One scene of a batch, or an input path that could not be searched.

    Attributes:
        path: The path or URL as the user would write it.
        absolute_path: The result of `get_absolute_path`, which identifies the scene.
        relative_name: The name that the output is named after. It keeps the subdirectories below a searched directory.
        fingerprint: A digest of the sizes and versions of the scene's files, which changes when they are modified.
        file_id: A digest that survives a move within one disk, or "" if the filesystem has no inode numbers.
        error: Why the path cannot be processed, or None.
    """

    path: str
    absolute_path: str
    relative_name: str
    fingerprint: str
    file_id: str
    error: str | None = None


class _DirectoryTree(NamedTuple):
    """The files below a directory, and the error of each subdirectory that cannot be listed, by relative name."""

    files: dict[str, FileInfo]
    errors: dict[str, str]


def list_scene_file_suffixes() -> tuple[str, ...]:
    """Return the extensions of the files that a directory search treats as scenes, the longest first."""
    suffixes = [
        suffix
        for format_spec in list_formats()
        if format_spec.read_scene
        for suffix in (*format_spec.suffixes, *format_spec.discovery.extra_suffixes)
        if suffix.startswith(".")
    ]
    return tuple(sorted(suffixes, key=len, reverse=True))


def compute_digest(*values: Any) -> str:
    """Return a short hash of the `ascii` representation of `values`.

    Manifests store these digests, so a change to the order or the types of a caller's values stops existing batches
    from resuming.
    """
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:DIGEST_HEX_DIGIT_COUNT]


def compute_file_fingerprint(*file_infos: FileInfo) -> str:
    """Return a digest of the files' sizes and versions. Their contents are not read."""
    return compute_digest([(file_info["size"], _get_file_version(file_info)) for file_info in file_infos])


def _get_file_version(file_info: FileInfo) -> str:
    return next((str(file_info[key]) for key in FILE_VERSION_KEYS if key in file_info), "")


def get_absolute_path(path: StrPath, follow_final_symlink: bool = False) -> str:
    """Return a URL without a trailing slash, or an absolute path with forward slashes and resolved parent symlinks."""
    if is_url(path):
        return str(path).rstrip("/")
    if follow_final_symlink:
        return Path(os.path.realpath(path)).as_posix()
    directory, name = os.path.split(os.path.abspath(path))  # noqa: PTH100
    return Path(os.path.realpath(directory), name).as_posix()


def discover_inputs(paths: Iterable[StrPath], is_output: OutputPredicate | None = None) -> list[BatchInput]:
    """Return each scene at or below `paths` once. A path without any scene gives one input with an `error`.

    In directories, hidden files and the scenes for which `is_output` is true are skipped.
    """
    inputs_by_absolute_path: dict[str, BatchInput] = {}
    for path_or_url in paths:
        path = os.fspath(strip_file_scheme(path_or_url))
        try:
            scenes = list(_discover_inputs_at_path(path, is_output))
        except FileError as error:
            scenes = [_create_batch_input(path, error=error.description)]
        if not scenes:
            scenes = [_create_batch_input(path, error="the directory contains no scenes")]
        for scene in scenes:
            inputs_by_absolute_path.setdefault(scene.absolute_path, scene)
    return list(inputs_by_absolute_path.values())


def _discover_inputs_at_path(path: str, is_output: OutputPredicate | None) -> Iterator[BatchInput]:
    with open_filesystem(path) as (filesystem, filesystem_path):
        file_info = filesystem.info(filesystem_path)
        if file_info["type"] != "directory":
            yield _create_batch_input(path, file_infos=[file_info])
            return
        tree = _list_directory_tree(filesystem, filesystem_path)
    for relative_name, error in tree.errors.items():
        yield _create_batch_input(path, relative_name, error=error)
    searched_directory = get_absolute_path(path, follow_final_symlink=True)
    for relative_name, file_infos in _group_files_by_scene(tree.files).items():
        scene = _create_batch_input(path, relative_name, file_infos)
        if not (is_output and is_output(scene.absolute_path, searched_directory)):
            yield scene


def _create_batch_input(
    root: str, relative_name: str = "", file_infos: Sequence[FileInfo] = (), error: str | None = None
) -> BatchInput:
    """Describe the scene at `relative_name` in the directory `root`, or at `root` itself if the name is empty."""
    path = join_path_or_url(root, relative_name) if relative_name else root
    absolute_path = get_absolute_path(path)
    fingerprint = compute_file_fingerprint(*file_infos)
    inodes = [file_info["ino"] for file_info in file_infos if file_info.get("ino")]
    return BatchInput(
        path=path,
        absolute_path=absolute_path,
        relative_name=relative_name or _get_scene_name(absolute_path),
        fingerprint=fingerprint,
        file_id=compute_digest(fingerprint, inodes) if inodes else "",
        error=error,
    )


def _get_scene_name(absolute_path: str) -> str:
    """Return the file's name, or the name of its directory if it is an index file such as meta.json."""
    if is_url(absolute_path):
        absolute_path, _, _ = absolute_path.partition("?")
    directory, name = posixpath.split(absolute_path)
    if name in get_formats_by_suffix():
        name = posixpath.basename(directory)
    return name or "scene"


def _list_directory_tree(filesystem: Any, root: str) -> _DirectoryTree:
    """List `root` breadth first, without following links to directories.

    fsspec's `walk` is not used, because it silently skips the directories that it cannot read.
    """
    tree = _DirectoryTree(files={}, errors={})
    pending_directories = deque([""])
    while pending_directories:
        relative_directory = pending_directories.popleft()
        directory = posixpath.join(root, relative_directory)
        try:
            entries = filesystem.ls(directory, detail=True)
        except OSError as error:
            tree.errors[relative_directory] = error.strerror or str(error)
            continue
        for file_info in entries:
            name = file_info["name"][len(directory) :].strip("/")
            if IGNORED_NAME_PATTERN.search(name):
                continue
            relative_name = posixpath.join(relative_directory, name)
            if file_info["type"] != "directory":
                tree.files[relative_name] = file_info
            elif not file_info.get("islink"):
                pending_directories.append(relative_name)
    return tree


def _group_files_by_scene(files: dict[str, FileInfo]) -> dict[str, list[FileInfo]]:
    """Return the relative name of each scene, with the files from which its fingerprint is computed.

    A scene is a single file, or a directory with marker files, such as a training run. See `DiscoveryRules`.
    """
    marker_pattern, member_pattern = _compile_directory_patterns()
    scene_suffixes = list_scene_file_suffixes()
    directories_by_marker = {}
    for name in files:
        if match := marker_pattern.search(name):
            directories_by_marker[name] = name[: match.start()]
    scene_directories = set(directories_by_marker.values())

    files_by_scene: dict[str, list[FileInfo]] = {}
    for name in sorted(files):
        owner = _find_owning_directory(name, scene_directories, member_pattern)
        if name in directories_by_marker:
            scene_name = directories_by_marker[name] if owner is None else owner
            files_by_scene.setdefault(scene_name, []).append(files[name])
        elif owner is None and name.lower().endswith(scene_suffixes):
            files_by_scene[name] = [files[name]]
    return files_by_scene


def _compile_directory_patterns() -> tuple[re.Pattern[str], re.Pattern[str]]:
    """Return the union of all formats' marker patterns, anchored at the end of a path, and that of their members."""
    all_rules = [format_spec.discovery for format_spec in list_formats()]
    markers = "|".join(pattern for rules in all_rules for pattern in rules.marker_patterns)
    members = "|".join(pattern for rules in all_rules for pattern in rules.member_patterns)
    return re.compile(f"(?:^|/)(?:{markers})$"), re.compile(members)


def _find_owning_directory(name: str, scene_directories: set[str], member_pattern: re.Pattern[str]) -> str | None:
    """Return the outermost scene directory of which the file `name` is a member (empty for the root), or None."""
    components = name.split("/")
    for depth in range(len(components)):
        directory = "/".join(components[:depth])
        if directory in scene_directories and member_pattern.fullmatch("/".join(components[depth:])):
            return directory
    return None
