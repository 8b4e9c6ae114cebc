"""The reader of streamed SOG, which loads one level of detail. The `lod_writer` module describes the format."""

from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from pysplatio.converters.input_checks import check_relative_name, check_splat_count, resolve_referenced_file
from pysplatio.converters.json_fields import get_float, translate_parse_errors
from pysplatio.converters.options import ReadOptions
from pysplatio.converters.sog.archive import SogArchive
from pysplatio.converters.sog.layout import FILTER_BY_MODEL_NAME, META_FILE_NAME
from pysplatio.converters.sog.reader import read_sog
from pysplatio.runtime.errors import ContentError, ErrorCode, UsageError, add_path_to_errors
from pysplatio.scene import DrawingMode, SceneSource, Splats
from pysplatio.scene.editing import merge


class _Run(NamedTuple):
    """Consecutive Gaussians in one of the SOGs, or parts, that a streamed SOG consists of."""

    part: SceneSource
    rows: slice


def read_streamed_sog(path: Path, options: ReadOptions) -> SceneSource:
    """Open level `options.level` of the streamed SOG whose lod-meta.json is `path`.

    If the scene has an environment, such as a sky, that is included at every level.
    """
    lod_meta = SogArchive(path).meta
    version = lod_meta.get("version", 1)
    if version not in (1, "1"):
        raise ContentError(
            f"streamed SOG version {version!s:.20} is not supported; this release reads version 1",
            code=ErrorCode.UNSUPPORTED_CONTENT,
        )
    with translate_parse_errors(path.name):
        level_count = _get_nonnegative_integer(lod_meta, "lodLevels")
    level = options.level or 0
    if level not in range(level_count):
        raise UsageError(f"level must be in [0, {level_count - 1}], where 0 is the finest, got {level}", path=path)

    with translate_parse_errors(path.name):
        row_ranges_by_part = _collect_row_ranges(lod_meta, path.parent, level)
        filter_type = FILTER_BY_MODEL_NAME.get(lod_meta.get("model", ""))
    if not row_ranges_by_part:
        raise ContentError(f"level {level} of the streamed SOG is empty")

    runs: list[_Run] = []
    for part_path, row_ranges in row_ranges_by_part.items():
        runs += _open_runs(part_path, row_ranges, options)
    declared_count = sum(run.rows.stop - run.rows.start for run in runs)
    splat_count = check_splat_count(declared_count, _measure_part_directories(row_ranges_by_part))

    metadata = merge([run.part.metadata for run in runs])
    mode = DrawingMode(filter_type) if filter_type else metadata.mode
    metadata = replace(metadata, mode=mode, provenance={"level": level, "levels": level_count})

    def load_splats() -> Splats:
        return merge([replace(metadata, splats=run.part.read_rows(run.rows)) for run in runs]).splats

    return SceneSource.from_loader(metadata, splat_count, load_splats)


def _collect_row_ranges(lod_meta: dict[str, Any], directory: Path, level: int) -> dict[Path, list[slice]]:
    """Return the row ranges that the tree refers to at `level`, by the resolved path of their part.

    The environment has an empty list, which means all its rows.
    """
    row_ranges_by_part: dict[Path, list[slice]] = defaultdict(list)
    pending_nodes = deque([lod_meta["tree"]])
    while pending_nodes:
        node = pending_nodes.popleft()
        pending_nodes.extend(node.get("children", ()))
        run_entry = node.get("lods", {}).get(str(level))
        if run_entry:
            file_name = lod_meta["filenames"][_get_nonnegative_integer(run_entry, "file")]
            part_path = resolve_referenced_file(directory, file_name).resolve()
            offset = _get_nonnegative_integer(run_entry, "offset")
            row_count = _get_nonnegative_integer(run_entry, "count")
            row_ranges_by_part[part_path].append(slice(offset, offset + row_count))
    if lod_meta.get("environment"):
        environment_path = resolve_referenced_file(directory, lod_meta["environment"]).resolve()
        row_ranges_by_part[environment_path] = []
    return row_ranges_by_part


def _open_runs(part_path: Path, row_ranges: list[slice], options: ReadOptions) -> list[_Run]:
    """Open a part, and return its runs in row order. An empty `row_ranges` selects all rows."""
    with add_path_to_errors(part_path):
        part = read_sog(part_path, options)
    if not row_ranges:
        return [_Run(part, slice(0, part.row_count))]
    runs = []
    previous_stop = 0
    for rows in sorted(row_ranges, key=lambda rows: (rows.start, rows.stop)):
        # Overlapping runs would let a small file expand to any number of Gaussians.
        if not previous_stop <= rows.start <= rows.stop <= part.row_count:
            raise ContentError(
                f"the runs in {part_path.parent.name}/{part_path.name} overlap, "
                f"or exceed its {part.row_count:,} Gaussians"
            )
        runs.append(_Run(part, rows))
        previous_stop = rows.stop
    return runs


def _measure_part_directories(part_paths: Iterable[Path]) -> int:
    """Return the total size, in bytes, of the files in the directories of the parts."""
    directories = {part_path.parent for part_path in part_paths}
    return sum(file.stat().st_size for directory in directories for file in directory.iterdir() if file.is_file())


def read_level_count(path: Path) -> int:
    """Return the number of levels of detail that the lod-meta.json at `path` declares."""
    with translate_parse_errors(path.name):
        return _get_nonnegative_integer(SogArchive(path).meta, "lodLevels")


def list_streamed_sog_files(path: Path) -> set[Path]:
    """Return the lod-meta.json at `path`, and the meta.json and the textures of each part that it refers to.

    Missing files are omitted, because users often keep only some of the levels.
    """
    lod_meta = SogArchive(path).meta
    files = {path}
    with translate_parse_errors(path.name):
        part_names = [*lod_meta["filenames"], lod_meta.get("environment")]
        for part_path in _resolve_existing_files(path.parent, part_names):
            if part_path.name == META_FILE_NAME:
                files.add(part_path)
                files |= _list_part_textures(part_path)
    return files


def _list_part_textures(meta_path: Path) -> set[Path]:
    files: set[Path] = set()
    for entry in SogArchive(meta_path).meta.values():
        if isinstance(entry, dict):
            files |= _resolve_existing_files(meta_path.parent, entry.get("files", ()))
    return {file for file in files if file.suffix == ".webp"}


def _resolve_existing_files(directory: Path, file_names: Iterable[object]) -> set[Path]:
    return {
        resolve_referenced_file(directory, file_name)
        for file_name in file_names
        if file_name and (directory / check_relative_name(file_name)).is_file()
    }


def _get_nonnegative_integer(entry: Any, key: str) -> int:
    value = get_float(entry, key)
    if value < 0 or value % 1:
        raise ValueError(f"{key} must be a nonnegative integer, got {value:g}")
    return int(value)
