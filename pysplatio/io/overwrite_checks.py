"""Detects outputs that replace their own source, and refuses those that would lose levels of detail."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from pysplatio.converters.format_spec import FormatSpec
from pysplatio.io.registry import detect_input_format
from pysplatio.io.remote import find_path_beside, is_url, stage_input, stage_single_file, strip_file_scheme
from pysplatio.runtime.errors import ContentError, ErrorCode, FileError, StrPath, UsageError, add_path_to_errors
from pysplatio.scene import Scene


def list_removable_files(output: Path, format_spec: FormatSpec) -> set[Path]:
    """List the files of the existing scene at `output` that are deleted unless the new scene has them too."""
    if format_spec.removes_stale_files:
        with suppress(ContentError, OSError):
            return set(format_spec.list_files(output))
    return set()


def overwrites_source(output: Path, format_spec: FormatSpec, source: StrPath) -> bool:
    """Return whether writing `output` replaces or removes the file that `source` is read from. Both are local."""
    if not output.exists():
        return False
    with add_path_to_errors(source):
        source_file = detect_input_format(Path(source)).file
    return any(file.samefile(source_file) for file in {output, *list_removable_files(output, format_spec)})


def check_levels_preserved(
    output: StrPath, format_spec: FormatSpec, sources: Sequence[Scene | StrPath], level_count: int = 1
) -> None:
    """Refuse to replace a scene that has levels of detail with a copy of itself that has only `level_count` of them.

    `output` and `sources` must be the paths or URLs that the user gave, not staged copies.

    Raises:
        UsageError: If levels of detail would be lost.
        FileError: If the output may be a source, and its remote index file cannot be downloaded.
    """
    if not format_spec.read_level_count:
        return
    output = strip_file_scheme(output)
    sources = [strip_file_scheme(source) for source in sources]
    candidates = [source for source in sources if _may_come_from_output(source, output)]
    if not candidates:
        return
    existing_count = _read_existing_level_count(output, format_spec.read_level_count)
    if existing_count <= level_count:
        return
    for source in candidates:
        if isinstance(source, Scene):
            # A loaded scene does not know its path, but its provenance has the level count of its file.
            is_same_scene = source.provenance["levels"] == existing_count
        else:
            is_same_scene = _overwrites_path_or_url(output, format_spec, source)
        if is_same_scene:
            raise UsageError(
                f"the output is also the source, and only {level_count} of its {existing_count} levels of "
                "detail would be kept",
                path=output,
                hint="write to another directory",
            )


def _may_come_from_output(source: Scene | StrPath, output: StrPath) -> bool:
    """Rule out unrelated sources without reading `output`, for which a remote store may not give permission."""
    if isinstance(source, Scene):
        return "levels" in source.provenance
    if is_url(source) or is_url(output):
        return find_path_beside(source, output) is not None
    return True


def _read_existing_level_count(output: StrPath, read_level_count: Callable[[Path], int]) -> int:
    """Return the level count of the scene at `output`, or 0 if its index file is missing or invalid."""
    try:
        with stage_single_file(output) as index_file:
            return read_level_count(Path(index_file))
    except (ContentError, OSError):
        return 0
    except FileError as error:
        # A failed download does not show that there is nothing to lose.
        if error.code != ErrorCode.NOT_FOUND:
            raise
        return 0


def _overwrites_path_or_url(output: StrPath, format_spec: FormatSpec, source: StrPath) -> bool:
    if not is_url(output) and not is_url(source):
        return overwrites_source(Path(output), format_spec, source)
    relative_source = find_path_beside(source, output)
    if relative_source is None:
        return False
    # Only the index files tell whether a source in the output's directory is part of the output.
    with stage_input(output) as local_output:
        return overwrites_source(Path(local_output), format_spec, Path(local_output).parent / relative_source)
