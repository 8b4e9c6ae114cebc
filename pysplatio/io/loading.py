"""Loads scenes from local paths and URLs, in any registered format."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Unpack

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pysplatio.converters.format_spec import FormatSpec
from pysplatio.converters.options import ReadKeywords, ReadOptions
from pysplatio.io.registry import detect_input_format, list_formats, list_readable_index_names
from pysplatio.io.remote import stage_input
from pysplatio.runtime.errors import (
    ContentError,
    ErrorCode,
    StrPath,
    UsageError,
    add_path_to_errors,
    check_positive_integer,
)
from pysplatio.runtime.threads import split_into_slices
from pysplatio.scene import Scene, SceneSource, Splats
from pysplatio.scene.scene import validate_scene_argument
from pysplatio.scene.source import BLOCK_ROWS
from pysplatio.scene.transform import SCENE_AXES, build_axes_matrix, get_dataset_transform, transform


class OpenedScene(NamedTuple):
    """A scene whose metadata has been read, with the file that it was found in and that file's format."""

    source: SceneSource
    file: Path
    format_spec: FormatSpec


def load(
    path: StrPath, rows: slice | None = None, *, box: ArrayLike | None = None, **reading: Unpack[ReadKeywords]
) -> Scene:
    """Read a scene in any supported format, which is detected from the file's content.

    Args:
        path: A scene file, a checkpoint, the directory of a SOG or of a training run, or an fsspec URL of one.
        rows: If given, only this slice of the Gaussians is read. It must not have a step.
        box: If given, only the Gaussians whose means are inside this axis-aligned box are read. Two opposite corners
            in world coordinates, shape (2, 3). It cannot be combined with `rows`.
        **reading: The fields of `ReadOptions`, which supply or override what the file does not record.

    Returns:
        The scene, transformed from the format's axes to those of a `Scene`.

    Raises:
        FileError: If the file is missing, damaged or in an unsupported format.
        UsageError: If an argument is invalid, or does not apply to this file.
    """
    options = ReadOptions(**reading)
    if rows is not None and box is not None:
        raise UsageError("rows and box cannot both be given")
    with stage_input(path) as local_path:
        source = open_scene(local_path, options).source
        if box is None:
            return source.read_scene(_normalize_row_slice(rows, source.row_count))
        from pysplatio.scene.editing import crop
        from pysplatio.scene.streaming import filter_rows, find_blocks_in_aabb

        blocks = find_blocks_in_aabb(source, box)
        return filter_rows(source, lambda block: crop(block, box=box), blocks).read_scene()


def load_chunks(path: StrPath, rows: int = BLOCK_ROWS, **reading: Unpack[ReadKeywords]) -> Iterator[Scene]:
    """Read a scene in consecutive chunks, so that a format that supports partial reads is never in memory at once.

    Args:
        path: The scene, as for `load`.
        rows: The largest number of Gaussians in a chunk.
        **reading: The fields of `ReadOptions`.

    Returns:
        An iterator of scenes, each with the file's metadata. A field or an empty scene is one chunk.

    Raises:
        FileError: During iteration, if the file is missing, damaged or in an unsupported format.
        UsageError: During iteration, if an argument is invalid, or does not apply to this file.
    """
    options = ReadOptions(**reading)
    check_positive_integer(rows, "rows")
    with stage_input(path) as local_path:
        source = open_scene(local_path, options).source
        for chunk_rows in split_into_slices(source.row_count, int(rows)) or [slice(0, 0)]:
            yield source.read_scene(chunk_rows)


def load_column(path: StrPath, name: str, rows: slice | None = None) -> NDArray[Any]:
    """Read one attribute of the Gaussians. From an uncompressed .splatio file, no other column is read.

    Args:
        path: The scene, as for `load`.
        name: The name of an array of `Splats`, such as "means", or of an extra column.
        rows: If given, only this slice of the Gaussians is read. It must not have a step.

    Returns:
        The array, with the dtype and the shape per Gaussian that it has in `Splats`.

    Raises:
        FileError: If the file is missing, damaged or in an unsupported format.
        UsageError: If the scene is a field or has no such column, or if `rows` is invalid.
    """
    with stage_input(path) as local_path:
        source, file, format_spec = open_scene(local_path, ReadOptions())
        rows = _normalize_row_slice(rows, source.row_count)
        if source.metadata.field:
            raise UsageError("the scene is a field, which has no columns", path=path)
        empty_columns = _get_columns(source.metadata.splats)
        if name not in empty_columns:
            raise UsageError(
                f"the scene has no column {name!r}", path=path, hint=f"use one of {', '.join(empty_columns)}"
            )
        if format_spec.read_column:
            with add_path_to_errors(local_path):
                column = format_spec.read_column(file, name, rows)
            if column is not None:
                return column
        parts = [empty_columns[name]]
        for block in split_into_slices(rows.stop - rows.start, BLOCK_ROWS):
            block_rows = slice(rows.start + block.start, rows.start + block.stop)
            parts.append(_get_columns(source.read_rows(block_rows))[name])
        return np.concatenate(parts)


def _get_columns(splats: Splats) -> dict[str, NDArray[Any]]:
    return {**splats.extras, **splats.get_attributes()}


def _normalize_row_slice(rows: slice | None, row_count: int) -> slice:
    """Return `rows` with 0 <= start <= stop <= row_count."""
    if rows is None:
        return slice(0, row_count)
    if not isinstance(rows, slice) or rows.step not in (None, 1):
        raise UsageError(f"rows must be a slice without a step, such as slice(0, 100), got {rows}")
    start, stop, _ = rows.indices(row_count)
    return slice(start, max(start, stop))


def open_scene(path: StrPath, options: ReadOptions) -> OpenedScene:
    """Read the metadata of a local scene, and defer reading its rows.

    Errors name `path`, including those that are raised later, when rows are read.
    """
    with add_path_to_errors(path):
        file, format_spec = detect_input_format(Path(path))
        if not format_spec.read_scene:
            raise ContentError(
                f"the {format_spec.name} format can be written but not read", code=ErrorCode.WRITE_ONLY_FORMAT
            )
        _check_format_specific_options(options, format_spec.read_option_names, path)
        source = format_spec.read_scene(file, options)
    if format_spec.read_directory_cameras and Path(path).is_dir():
        source = _replace_metadata(source, cameras=format_spec.read_directory_cameras(Path(path)))
    source = _apply_read_options(source, options, format_spec.axes, path)
    if not format_spec.stores_provenance:
        # Every multi-file scene has the same index file name, so the given name says more.
        source_name = Path(path).name if file.name in list_readable_index_names() else file.name
        source = _replace_metadata(source, provenance={"source": source_name} | source.metadata.provenance)

    def read_rows(rows: slice) -> Splats:
        with add_path_to_errors(path):
            return source.read_rows(rows)

    return OpenedScene(replace(source, read_rows=read_rows), file, format_spec)


def resolve_scene(source: Scene | StrPath, options: ReadOptions) -> Scene:
    """Load `source` if it is a path or a URL. If it is a scene, validate it and apply `options` to it."""
    if isinstance(source, str | os.PathLike):
        with stage_input(source) as local_path:
            return open_scene(local_path, options).source.read_scene()
    _check_format_specific_options(options, (), path=None)
    if not (options.has_field_overrides or options.dataset_frame or options.axes_in):
        scene = validate_scene_argument(source)
        return replace(scene, mode=options.mode or scene.mode)
    return _apply_read_options(SceneSource.from_scene(source), options, SCENE_AXES, path=None).read_scene()


def add_source_path_to_errors(source: Scene | StrPath) -> AbstractContextManager[None]:
    """Return `add_path_to_errors` for a path, and a context that does nothing for a scene in memory."""
    return nullcontext() if isinstance(source, Scene) else add_path_to_errors(source)


def _check_format_specific_options(
    options: ReadOptions, supported_names: tuple[str, ...], path: StrPath | None
) -> None:
    for name in options.list_format_specific_options():
        if name not in supported_names:
            format_names = [format_spec.name for format_spec in list_formats() if name in format_spec.read_option_names]
            raise UsageError(
                f"{name}={getattr(options, name)!r} applies only to {' and '.join(format_names)} files", path=path
            )


def _apply_read_options(
    source: SceneSource, options: ReadOptions, default_axes: str, path: StrPath | None
) -> SceneSource:
    """Apply the options that do not depend on the format. `default_axes` are used unless `axes_in` is set."""
    if options.has_field_overrides:
        if not source.metadata.field:
            raise UsageError("near, far, ndc, lens and trained_on apply only to a field", path=path)
        from pysplatio.converters.checkpoints.nerf_defaults import apply_field_overrides

        source = SceneSource.from_scene(apply_field_overrides(source.metadata, options))
    if options.dataset_frame:
        dataset_to_scene = get_dataset_transform(source.metadata)
        if dataset_to_scene is None:
            raise UsageError(
                "dataset_frame=True needs the trainer's dataset transform, which the scene does not record", path=path
            )
        source = source.apply_edit(lambda block: transform(block, np.linalg.pinv(dataset_to_scene)))
    axes = options.axes_in or default_axes
    if axes != SCENE_AXES:
        file_to_scene = build_axes_matrix(axes)
        source = source.apply_edit(lambda block: transform(block, file_to_scene))
    return _replace_metadata(source, mode=options.mode or source.metadata.mode)


def _replace_metadata(source: SceneSource, **changes: Any) -> SceneSource:
    return replace(source, metadata=replace(source.metadata, **changes))
