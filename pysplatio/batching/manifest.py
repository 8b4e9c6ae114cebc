"""Assigns a name to each output of a batch, and decides on a rerun which outputs are up to date.

The manifest is a JSON file in the output directory. It maps each output's name to digests of the input and the options
that the name stands for. It is written before any job starts, and outputs are written atomically, so it is correct
wherever the batch is interrupted.

A name is relative to the output directory and has forward slashes. That of a directory of images ends in a slash.
"""

import json
import os
import posixpath
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from pysplatio.batching.discovery import (
    BatchInput,
    FileInfo,
    compute_digest,
    compute_file_fingerprint,
    get_absolute_path,
)
from pysplatio.batching.jobs import Outcome
from pysplatio.batching.output_names import (
    find_unused_name,
    has_output_suffix,
    normalize_file_name,
    propose_output_stems,
)
from pysplatio.io.registry import get_formats_by_suffix, list_formats
from pysplatio.io.remote import INCOMPLETE_MARKER_FILE_NAME, is_url, join_path_or_url, open_filesystem, upload_file
from pysplatio.runtime.atomic_files import (
    create_temporary_directory,
    remove_temporary_paths_for_outputs,
    replace_atomically,
)
from pysplatio.runtime.errors import ErrorCode, FileError, StrPath, add_path_to_errors

MANIFEST_FILE_NAME = ".splatio-batch.json"


class ManifestEntry(NamedTuple):
    """What one output name stands for. The file stores an entry as a JSON array, so the order of the fields is fixed.

    Attributes:
        source_digest: A digest of the input's path.
        request_digest: A digest of the operation, its options and the input's fingerprint.
        replaced_output_fingerprint: The fingerprint of the output that the job was to replace, or "" if there was none.
        file_id: The input's `BatchInput.file_id`, by which it is recognized after a move.
    """

    source_digest: str
    request_digest: str
    replaced_output_fingerprint: str
    file_id: str


class Manifest:
    """The manifest of one output directory, for the duration of one batch.

    Args:
        output_directory: The local path or the URL of the directory. It need not exist.
        output_suffix: What follows a scene's name in the name of its output, such as ".spz", "/meta.json" or "/".

    Raises:
        FileError: If `output_directory` is a file, or its manifest is damaged.
    """

    def __init__(self, output_directory: StrPath, output_suffix: str) -> None:
        self._output_directory = os.fspath(output_directory)
        self._absolute_output_directory = get_absolute_path(output_directory, follow_final_symlink=True)
        self._output_suffix = output_suffix
        self._entries = _read_entries(self._output_directory)
        self._index_file_names = [name for format_spec in list_formats() for name in format_spec.index_file_names]
        self._write_only_index_names = [
            name
            for format_spec in list_formats()
            if format_spec.content_file_name
            for name in format_spec.index_file_names
        ]
        self._scheduled_names_by_path: dict[str | None, str] = {}
        self._replaceable_paths: set[str | None] = set()
        self._list_directory_cached = cache(self._list_directory)

    def is_output(self, absolute_path: str, searched_directory: str) -> bool:
        """Return whether a search is to skip the scene at `absolute_path`, because an earlier batch wrote it.

        If the search starts in or below the output directory, only outputs with this batch's suffix are skipped, so
        that one batch's outputs can be the inputs of another.
        """
        prefix = f"{self._absolute_output_directory}/"
        required_suffix = self._output_suffix if f"{searched_directory}/".startswith(prefix) else ""
        name = absolute_path.removeprefix(prefix)
        # For a multi-file output, a search finds the directory, or else the file beside a write-only index file.
        candidate_names = [
            name,
            *(f"{name}/{index_name}" for index_name in self._index_file_names),
            *(f"{posixpath.dirname(name)}/{index_name}" for index_name in self._write_only_index_names),
        ]
        return any(
            candidate in self._entries and has_output_suffix(candidate, required_suffix)
            for candidate in candidate_names
        )

    def plan_outputs(self, scenes: list[BatchInput], request: Any, force: bool) -> list[Outcome]:
        """Return an outcome for each scene, which is "waiting" if it needs a job, and record those jobs in the file.

        Args:
            scenes: The inputs.
            request: The operation and the options that affect its output. Values that JSON lacks count by `repr`.
            force: Whether every scene needs a job, even if its output exists.
        """
        request_json = json.dumps(request, sort_keys=True, default=repr)
        names = self._assign_output_names([scene for scene in scenes if not scene.error])
        outcomes = []
        for scene in scenes:
            if scene.error:
                outcomes.append(Outcome(scene.path, None, "failed", error=scene.error))
            else:
                outcomes.append(self._plan_output(scene, names[scene.absolute_path], request_json, force))
        if self._scheduled_names_by_path:
            _write_entries(self._output_directory, self._entries)
        return outcomes

    def can_replace_output(self, outcome: Outcome) -> bool:
        """Return whether the job of a "waiting" outcome may replace an existing output."""
        return outcome.output in self._replaceable_paths

    def finalize_outputs(self, outcomes: list[Outcome]) -> None:
        """Release the names under which no job wrote anything, and remove the temporary files of killed workers."""
        entry_count = len(self._entries)
        for outcome in outcomes:
            name = self._scheduled_names_by_path.get(outcome.output)
            is_unwritten = outcome.status in ("failed", "skipped")
            # An entry that was to replace an output stays, so that a rerun retries the replacement.
            if name and is_unwritten and not self._entries[name].replaced_output_fingerprint:
                del self._entries[name]
        if len(self._entries) < entry_count:
            _write_entries(self._output_directory, self._entries)
        if not is_url(self._output_directory):
            paths = [Path(self._output_directory, name) for name in self._scheduled_names_by_path.values()]
            scene_directories = [path.parent for path in paths if path.name in get_formats_by_suffix()]
            remove_temporary_paths_for_outputs([*paths, *scene_directories])

    def _plan_output(self, scene: BatchInput, name: str, request_json: str, force: bool) -> Outcome:
        path = join_path_or_url(self._output_directory, name)
        output_fingerprint = self._compute_output_fingerprint(name)
        previous_entry = self._entries.get(name)
        entry = ManifestEntry(
            source_digest=self._compute_source_digest(scene),
            request_digest=compute_digest(request_json, scene.fingerprint),
            replaced_output_fingerprint=output_fingerprint,
            file_id=scene.file_id,
        )
        # Equal entries mean that a forced batch was interrupted before it replaced this output.
        if force or not output_fingerprint or entry == previous_entry:
            self._entries[name] = entry
            self._scheduled_names_by_path[path] = name
            if force or output_fingerprint:
                self._replaceable_paths.add(path)
            return Outcome(scene.path, path, "waiting")
        if not previous_entry:
            warning = f"the output {path} already exists; to replace it, use --force (in Python, force=True)"
            return Outcome(scene.path, path, "skipped", notes=[warning])
        if previous_entry.request_digest == entry.request_digest:
            return Outcome(scene.path, path, "skipped")
        error = (
            f"the output {path} was made from an older input or with other options; "
            "delete it, or use --force (in Python, force=True)"
        )
        return Outcome(scene.path, path, "failed", error=error)

    def _assign_output_names(self, scenes: list[BatchInput]) -> dict[str, str]:
        """Return a distinct output name for the absolute path of each scene.

        A scene keeps the name of its existing output, even if the scene was moved. A new name is never that of an
        earlier batch's output, nor one under which an input would be overwritten.
        """
        existing_entries = {
            name: entry for name, entry in self._entries.items() if self._compute_output_fingerprint(name)
        }
        source_digests = [self._compute_source_digest(scene) for scene in scenes]
        present_digests = set(source_digests)
        names_by_source_digest = {}
        moved_names_by_file_id = {}
        for name, entry in existing_entries.items():
            if has_output_suffix(name, self._output_suffix):
                names_by_source_digest[entry.source_digest] = name
                if entry.file_id and entry.source_digest not in present_digests:
                    moved_names_by_file_id[entry.file_id] = name

        used_names = {normalize_file_name(name) for name in existing_entries}
        for scene in scenes:
            used_names.update(normalize_file_name(name) for name in self._list_conflicting_names(scene))

        stems = propose_output_stems(scenes)
        names = {}
        for scene, source_digest in zip(scenes, source_digests, strict=True):
            output_name = names_by_source_digest.get(source_digest) or moved_names_by_file_id.pop(scene.file_id, None)
            if not output_name:
                output_name = find_unused_name(stems[scene.absolute_path], self._output_suffix, used_names)
                used_names.add(normalize_file_name(output_name))
            names[scene.absolute_path] = output_name
        return names

    def _list_conflicting_names(self, scene: BatchInput) -> Iterator[str]:
        """Yield the output names that would overwrite `scene`, or write part files into a directory that holds it."""
        prefix = f"{self._absolute_output_directory}/"
        for absolute_path in {scene.absolute_path, get_absolute_path(scene.path, follow_final_symlink=True)}:
            if not absolute_path.startswith(prefix):
                continue
            name = absolute_path.removeprefix(prefix)
            yield name
            for directory in (name, *PurePosixPath(name).parents):
                yield f"{directory}/"
                yield from (f"{directory}/{index_name}" for index_name in self._index_file_names)

    def _compute_source_digest(self, scene: BatchInput) -> str:
        """Hash the scene's path. A local one is relative to the output directory, so that both can move together."""
        if is_url(scene.absolute_path) or is_url(self._absolute_output_directory):
            return compute_digest(scene.absolute_path)
        # The leading slash makes a path with a Windows drive letter absolute for `posixpath`.
        return compute_digest(posixpath.relpath(f"/{scene.absolute_path}", f"/{self._absolute_output_directory}"))

    def _compute_output_fingerprint(self, name: str) -> str:
        """Return the fingerprint of the output `name` before the batch began, or "" if it is missing or incomplete."""
        directory, file_name = posixpath.split(name)
        files = self._list_directory_cached(directory)
        if file_name:
            return compute_file_fingerprint(files[file_name]) if file_name in files else ""
        if not files or INCOMPLETE_MARKER_FILE_NAME in files:
            return ""
        return compute_file_fingerprint(*(files[image_name] for image_name in sorted(files)))

    def _list_directory(self, relative_directory: str) -> dict[str, FileInfo]:
        """Return the files of a subdirectory of the output directory, by name. A missing directory is empty."""
        with (
            open_filesystem(self._output_directory) as (filesystem, root),
            suppress(FileNotFoundError, NotADirectoryError),
        ):
            file_infos = filesystem.ls(posixpath.join(root, relative_directory).rstrip("/") or "/", detail=True)
            return {posixpath.basename(file_info["name"].rstrip("/")): file_info for file_info in file_infos}
        return {}


def _read_entries(output_directory: str) -> dict[str, ManifestEntry]:
    with open_filesystem(output_directory) as (filesystem, root):
        if filesystem.isfile(root):
            raise FileError(output_directory, "the output path exists and is not a directory")
        manifest_path = f"{root}/{MANIFEST_FILE_NAME}"
        if not filesystem.isfile(manifest_path):
            return {}
        manifest_json = filesystem.cat_file(manifest_path)
    try:
        return _parse_entries(manifest_json)
    except (ValueError, TypeError, AttributeError, RecursionError):
        raise FileError(
            join_path_or_url(output_directory, MANIFEST_FILE_NAME),
            "the batch manifest is damaged",
            code=ErrorCode.CORRUPT_FILE,
            hint="delete it",
        ) from None


def _parse_entries(manifest_json: bytes) -> dict[str, ManifestEntry]:
    entries = {name: ManifestEntry(*map(str, values)) for name, values in json.loads(manifest_json).items()}
    if any(Path(name).anchor or ".." in Path(name).parts for name in entries):
        raise ValueError("an output name is outside the output directory")
    return entries


def _write_entries(output_directory: str, entries: dict[str, ManifestEntry]) -> None:
    manifest_json = json.dumps(entries)
    if is_url(output_directory):
        with create_temporary_directory() as staging_directory, open_filesystem(output_directory) as (filesystem, root):
            local_path = staging_directory / MANIFEST_FILE_NAME
            local_path.write_text(manifest_json)
            upload_file(filesystem, local_path, f"{root}/{MANIFEST_FILE_NAME}")
        return
    with add_path_to_errors(output_directory):
        Path(output_directory).mkdir(parents=True, exist_ok=True)
        with replace_atomically(Path(output_directory, MANIFEST_FILE_NAME)) as temporary_path:
            temporary_path.write_text(manifest_json)
