"""The `validate` command, which lists the problems of a scene file and how to fix each one."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from pysplatio.converters.format_spec import FormatSpec
from pysplatio.converters.lossy_export import BoundsAccumulator
from pysplatio.converters.options import ReadOptions
from pysplatio.geometry.gaussians import MIN_ALPHA
from pysplatio.io.loading import open_scene
from pysplatio.io.registry import find_format_suffix, get_formats_by_suffix
from pysplatio.io.remote import stage_input
from pysplatio.kernels.dtypes import Floats
from pysplatio.runtime.errors import ErrorCode, FileError, StrPath, format_message
from pysplatio.runtime.log import collect_warnings, format_count
from pysplatio.scene import SceneSource, Splats
from pysplatio.scene.activation import ActivatedSplats, Repair, activate_splats_parallel
from pysplatio.scene.outliers import find_outliers
from pysplatio.scene.source import MAX_CACHED_ROWS

if TYPE_CHECKING:
    from pysplatio.fields import Field

Severity = Literal["error", "warning"]

REPAIR_HINT = "splatio convert IN OUT --repair"
READ_WARNING_HINT = "splatio convert IN OUT rewrites the file in standard form"
DEFAULT_READ_ERROR_HINT = "check the path, or export the scene again"
READ_ERROR_HINTS = {
    ErrorCode.NOT_FOUND: "check the path",
    ErrorCode.LIMIT_EXCEEDED: "split the scene if it is really this large, or else export it again",
    ErrorCode.UNSUPPORTED_CONTENT: "export the scene in another format or version",
    ErrorCode.CORRUPT_FILE: "copy or export the file again",
    ErrorCode.NOT_A_SCENE: "use the trained scene instead",
    ErrorCode.WRITE_ONLY_FORMAT: "validate the scene that the file was made from",
    ErrorCode.MISSING_PART: "keep all of the scene's files together",
    ErrorCode.MISSING_COLUMN: "export the scene again with all of its columns",
}

# Most trained scenes have some invisible Gaussians, so only a larger fraction than this is reported.
MAX_INVISIBLE_FRACTION = 0.1
# A Gaussian is oversized if its largest standard deviation exceeds this multiple of the scene's extent.
MAX_SIZE_TO_EXTENT_RATIO = 1.0
# The extent of fewer visible Gaussians than this is no basis for that test.
MIN_EXTENT_SAMPLE_COUNT = 101


@dataclass(frozen=True)
class Finding:
    """A problem that `validate` found in a scene file.

    Attributes:
        severity: "error" if the problem breaks readers or rendered images, or "warning" if it may.
        problem: A one-line description, without the file's path.
        mend: How to fix the problem, often as a `splatio` command.
    """

    severity: Severity
    problem: str
    mend: str


class _VisibleGaussians(NamedTuple):
    """The means (N, 3) and the largest standard deviations (N,) of Gaussians that are opaque enough to be rendered."""

    means: Floats
    sizes: Floats


@dataclass
class _SplatStatistics:
    """The number of Gaussians with each problem, and the scene's extent: the longest side of its box of inliers."""

    repair_counts: Counter[Repair] = field(default_factory=Counter)
    infinite_count: int = 0
    opacity_above_one_count: int = 0
    invisible_count: int = 0
    visible_count: int = 0
    outlier_count: int = 0
    oversized_count: int = 0
    extent: float = 0


def validate(path: StrPath) -> list[Finding]:
    """Read a whole scene file, and list its problems.

    The checks cover damage, a suffix of another format, features that the importers of engines reject, invalid values,
    and Gaussians that are invisible, far from the rest or larger than the scene.

    Args:
        path: The path or fsspec URL of the scene, as for `load`.

    Returns:
        The findings, which are empty for a valid file. A file that cannot be read gives one finding of severity
        "error" instead of an exception.
    """
    with collect_warnings() as read_warnings:
        try:
            findings = _validate_file(path)
        except FileError as error:
            return [Finding("error", error.description, READ_ERROR_HINTS.get(error.code, DEFAULT_READ_ERROR_HINT))]
    problems = [format_message(warning.message, warning.path, implied_path=path) for warning in read_warnings]
    return findings + [Finding("warning", problem, READ_WARNING_HINT) for problem in problems]


def _validate_file(path: StrPath) -> list[Finding]:
    with stage_input(path) as local_path:
        source, file, format_spec = open_scene(local_path, ReadOptions())
        findings = [*_validate_suffix(local_path, format_spec), *_validate_importer_compatibility(file, format_spec)]
        if source.metadata.field:
            findings += _validate_field_density(source.metadata.field)
        else:
            statistics = _compute_splat_statistics(source)
            findings += _report_invalid_values(statistics)
            findings += _report_distribution_problems(statistics, source.row_count)
    return findings


def _validate_suffix(path: StrPath, format_spec: FormatSpec) -> Iterator[Finding]:
    suffix = find_format_suffix(path)
    if suffix and get_formats_by_suffix()[suffix].name != format_spec.name:
        # Formats that are only read, such as PyTorch checkpoints, may have no suffix of their own.
        if format_spec.suffixes:
            hint = f"rename the file to end in {format_spec.suffixes[0]}"
        else:
            hint = f"rename the file so that its name does not end in {suffix}"
        yield Finding("warning", f"the file's format is {format_spec.name}, but its suffix is {suffix}", hint)


def _validate_importer_compatibility(file: Path, format_spec: FormatSpec) -> Iterator[Finding]:
    violations = format_spec.list_strict_violations(file) if format_spec.list_strict_violations else []
    if violations:
        yield Finding(
            "warning",
            f"the file has features that strict importers reject: {', '.join(violations)}",
            f"splatio convert IN OUT{format_spec.suffixes[0]} --for ENGINE",
        )


def _validate_field_density(radiance_field: "Field") -> Iterator[Finding]:
    from pysplatio.fields.occupancy_grid import get_occupancy_grid

    if not get_occupancy_grid(radiance_field).cells.any():
        yield Finding(
            "error", "the field has no density anywhere", "check --near, --far and --ndc, or train the field again"
        )


def _compute_splat_statistics(source: SceneSource) -> _SplatStatistics:
    """Count the problems of all Gaussians.

    Outliers and oversized Gaussians are defined relative to a sample of the visible means. If the scene is too large
    for the sample to hold all of them, it is read a second time.
    """
    statistics = _SplatStatistics()
    stride = source.row_count // MAX_CACHED_ROWS + 1
    samples = [_accumulate_block(statistics, block, stride) for block in source.iter_blocks()]
    if not statistics.visible_count:
        return statistics

    sample_means = np.concatenate([sample.means for sample in samples])
    inlier_bounds = BoundsAccumulator()
    inlier_bounds.add_points(sample_means[~find_outliers(sample_means)])
    statistics.extent = float((inlier_bounds.aabb_max - inlier_bounds.aabb_min).max())
    is_extent_reliable = statistics.extent != 0 and len(sample_means) >= MIN_EXTENT_SAMPLE_COUNT
    max_size = MAX_SIZE_TO_EXTENT_RATIO * statistics.extent

    visible_blocks: Iterable[_VisibleGaussians] = samples if stride == 1 else _iter_visible_blocks(source)
    for means, sizes in visible_blocks:
        statistics.outlier_count += int(np.count_nonzero(find_outliers(means, sample_means)))
        if is_extent_reliable:
            statistics.oversized_count += int(np.count_nonzero(sizes > max_size))
    return statistics


def _accumulate_block(statistics: _SplatStatistics, block: Splats, stride: int) -> _VisibleGaussians:
    """Add the counts that need no other block to `statistics`, and return every `stride`-th visible Gaussian."""
    splats, repair_counts = activate_splats_parallel(block)
    means, sizes = _select_visible_gaussians(splats)
    # These infinities activate to finite values, so activation does not count them.
    is_infinite = reduce(np.logical_or, np.isneginf(block.log_scales).T, np.isinf(block.opacity_logits))
    statistics.repair_counts.update(repair_counts)
    statistics.infinite_count += int(np.count_nonzero(is_infinite))
    statistics.opacity_above_one_count += int(np.count_nonzero(splats.opacities > 1))
    statistics.invisible_count += len(splats) - len(means)
    statistics.visible_count += len(means)
    # A view would keep the whole block's arrays alive.
    return _VisibleGaussians(means=means[::stride].copy(), sizes=sizes[::stride].copy())


def _iter_visible_blocks(source: SceneSource) -> Iterator[_VisibleGaussians]:
    for block in source.iter_blocks():
        yield _select_visible_gaussians(activate_splats_parallel(block)[0])


def _select_visible_gaussians(splats: ActivatedSplats) -> _VisibleGaussians:
    rows = np.flatnonzero(splats.opacities > MIN_ALPHA)
    x, y, z = splats.scales.T
    return _VisibleGaussians(means=splats.means.take(rows, axis=0), sizes=np.maximum(np.maximum(x, y), z)[rows])


def _report_count(count: int, severity: Severity, description: str, hint: str = REPAIR_HINT) -> Iterator[Finding]:
    """Yield a finding about `count` Gaussians, unless there are none."""
    if count:
        yield Finding(severity, f"the scene has {format_count(count, 'Gaussian')} {description}", hint)


def _report_invalid_values(statistics: _SplatStatistics) -> Iterator[Finding]:
    repair_counts = statistics.repair_counts
    yield from _report_count(
        repair_counts[Repair.DROP_NON_FINITE],
        "error",
        "with NaN or infinite values, which make some viewers render nothing",
    )
    yield from _report_count(
        repair_counts[Repair.DROP_ZERO_FILLED], "error", "filled with zeros, which viewers render as a huge gray sphere"
    )
    yield from _report_count(
        repair_counts[Repair.RESET_ZERO_QUATERNION], "warning", "with a zero quaternion, which some viewers drop"
    )
    yield from _report_count(
        repair_counts[Repair.APPLY_FILTER_3D], "warning", "with a filter_3D column, which engines ignore"
    )
    yield from _report_count(
        statistics.infinite_count, "warning", "with an infinite opacity logit or log scale, which some tools drop"
    )
    yield from _report_count(
        statistics.opacity_above_one_count,
        "warning",
        "with an opacity above 1, which most formats clip",
        "use only .splatio, PLY or SOG version 3",
    )


def _report_distribution_problems(statistics: _SplatStatistics, gaussian_count: int) -> Iterator[Finding]:
    if statistics.invisible_count > MAX_INVISIBLE_FRACTION * gaussian_count:
        yield from _report_count(
            statistics.invisible_count,
            "warning",
            "too transparent to be rendered",
            "splatio convert IN OUT --min-opacity 0.004",
        )
    yield from _report_count(
        statistics.outlier_count,
        "warning",
        "far from all others, which reduces the precision of compressed formats",
        "splatio convert IN OUT --remove-floaters, or --crop",
    )
    yield from _report_count(
        statistics.oversized_count,
        "warning",
        "larger than the scene's extent, which slows down viewers",
        f"splatio convert IN OUT --max-size {statistics.extent:.3g}",
    )
    if not statistics.visible_count:
        yield Finding("error", "the scene has no visible Gaussians", "export the scene again")
