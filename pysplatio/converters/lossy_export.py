"""The steps that all lossy writers share: activate and repair the Gaussians, and report what the format loses."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from pysplatio.converters.format_spec import FormatCapabilities
from pysplatio.geometry.vectors import Float3
from pysplatio.kernels.dtypes import Floats
from pysplatio.runtime.errors import ContentError, ErrorCode
from pysplatio.runtime.log import format_count, log_warning
from pysplatio.scene import DrawingMode, SceneSource, Splats
from pysplatio.scene.activation import ActivatedSplats, Repair, activate_splats_parallel, format_repair_counts
from pysplatio.scene.camera import DEFAULT_UP
from pysplatio.scene.editing import is_precise_after_translation
from pysplatio.scene.source import BLOCK_ROWS, MAX_CACHED_ROWS, compute_chunk_bounds
from pysplatio.scene.splats import FILTER_3D_COLUMN, LINEAR_OPACITY_COLUMN, NORMAL_COLUMNS

# The warning names at most this many of the extra columns that are lost.
MAX_LISTED_COLUMN_COUNT = 6
UPRIGHT_ADVICE = "to rotate the scene instead, use --for or --upright; in Python, engine= or upright()"


class BoundsAccumulator:
    """Counts points and computes their axis-aligned bounding box, one block at a time.

    Attributes:
        point_count: The number of points that have been added.
        aabb_min: The minimum coordinates, or +inf without points. Shape (3,), float64.
        aabb_max: The maximum coordinates, or -inf without points. Shape (3,), float64.
    """

    def __init__(self) -> None:
        self.point_count = 0
        self.aabb_min = np.full(3, np.inf)
        self.aabb_max = np.full(3, -np.inf)

    def add_points(self, points: Floats) -> None:
        """Extend the box to contain the (N, 3) `points`."""
        if len(points) == 0:
            return
        self.point_count += len(points)
        aabb_min, aabb_max = compute_chunk_bounds(points, len(points))[0]
        self.aabb_min = np.minimum(self.aabb_min, aabb_min)
        self.aabb_max = np.maximum(self.aabb_max, aabb_max)


class LossyExport:
    """Gives a writer the valid, activated Gaussians of a scene, restricted to what the writer's format can store.

    The writer reads them with `iter_blocks`, or all at once from `splats`, and records its own losses with
    `add_warning`, `add_clipped_count` and `clip_values`. A `with` block that ends without an exception logs one
    warning that lists all losses.

    Attributes:
        metadata: The scene without its Gaussians. If the format stores no origin, the origin is zero here and is added
            to the means.
        sh_degree: The SH degree of the exported Gaussians.

    Raises:
        ContentError: If the origin must be added to the means, and float32 is too imprecise for the sum.
    """

    def __init__(self, source: SceneSource, capabilities: FormatCapabilities) -> None:
        self._source = source
        self._capabilities = capabilities
        self.metadata = source.metadata
        self.sh_degree = min(source.metadata.splats.sh_degree, capabilities.max_sh_degree)

        self._origin_offset: Float3 | None = None
        if any(source.metadata.origin) and not capabilities.stores_origin:
            _check_origin_precision(source, capabilities.format_name)
            self._origin_offset = source.metadata.origin
            self.metadata = replace(source.metadata, origin=(0, 0, 0))

        self._warnings: list[str] = []
        self._repair_counts: Counter[Repair] = Counter()
        self._clipped_counts: Counter[str] = Counter()
        self._kept_count = 0
        self._truncates_sh = False
        self._has_normals = False
        self._statistics_finalized = False
        self._warned_about_up_axis = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is not None:
            return
        losses = self._list_losses()
        if losses:
            log_warning(f"for {self._capabilities.format_name}, {'; '.join(losses)}")

    @cached_property
    def splats(self) -> ActivatedSplats:
        """All the exported Gaussians, in memory."""
        splats = self.prepare_splats(self._source.read_scene().splats)
        self.finalize_statistics()
        return splats

    def iter_blocks(self) -> Iterator[ActivatedSplats]:
        """Yield the exported Gaussians in at least one block. A writer may make several passes."""
        if self._source.is_in_memory or self._source.row_count <= MAX_CACHED_ROWS:
            yield self.splats
        else:
            yield from map(self.prepare_splats, self._source.iter_blocks())
            self.finalize_statistics()

    def prepare_splats(self, stored: Splats) -> ActivatedSplats:
        """Activate and repair a block of the source, and limit its opacities and SH degree to those of the format.

        The block's losses are counted, unless `finalize_statistics` has been called.
        """
        if self._origin_offset is not None:
            stored = replace(stored, means=(stored.means + self._origin_offset).astype(np.float32))
        splats, repair_counts = activate_splats_parallel(stored)
        max_opacity = self._capabilities.max_opacity
        coefficient_count = (self._capabilities.max_sh_degree + 1) ** 2
        if not self._statistics_finalized:
            self._kept_count += len(splats)
            self._repair_counts += repair_counts
            self._truncates_sh = self._truncates_sh or bool(stored.sh[:, coefficient_count:].any())
            self._has_normals |= any(stored.extras[name].any() for name in NORMAL_COLUMNS if name in stored.extras)
            self.add_clipped_count(_count_out_of_range(splats.opacities, 0, max_opacity), "opacity value")
        return replace(
            splats,
            opacities=splats.opacities.clip(0, max_opacity),
            sh=np.ascontiguousarray(splats.sh[:, :coefficient_count]),
        )

    def finalize_statistics(self) -> None:
        """End the first pass over the source, so that later passes do not count the same losses again.

        Raises:
            ContentError: If the source has Gaussians, and all of them were invalid.
        """
        self._statistics_finalized = True
        if self._source.row_count and not self._kept_count:
            raise ContentError(f"no Gaussian would be left: {format_repair_counts(self._repair_counts)}")

    def get_up_axis_hint(self, is_for_engine: bool) -> Float3 | None:
        """Return the up vector for a writer to store in a field that only pysplatio reads, or None for the default.

        The up axis is then not reported as lost. The warning says that other tools ignore it, unless `is_for_engine`
        is set, in which case the scene has already been rotated upright.
        """
        self._capabilities = self._capabilities._replace(stores_up_axis=True)
        if self.metadata.up == DEFAULT_UP:
            return None
        if not is_for_engine and not self._warned_about_up_axis:
            self.add_warning(f"stored the up axis as a hint that only pysplatio reads ({UPRIGHT_ADVICE})")
            self._warned_about_up_axis = True
        return self.metadata.up

    def add_warning(self, text: str) -> None:
        """Add a clause to the warning, in the past tense, such as "omitted 2 outliers"."""
        self._warnings.append(text)

    def add_clipped_count(self, count: int, noun: str) -> None:
        """Record that `count` values were clipped. `noun` is their name in the singular, such as "SH value"."""
        self._clipped_counts[noun] += count

    def clip_values(self, values: Floats, min_value: float, max_value: float, noun: str) -> NDArray[Any]:
        """Return a copy of `values` clipped to [min_value, max_value], and record how many of them changed."""
        self.add_clipped_count(_count_out_of_range(values, min_value, max_value), noun)
        return values.clip(min_value, max_value)

    def _list_losses(self) -> list[str]:
        """Return the clauses of the warning."""
        losses = []
        if self._repair_counts:
            losses.append(format_repair_counts(self._repair_counts))
        losses += self._warnings
        clipped_values = [format_count(count, noun) for noun, count in self._clipped_counts.items() if count]
        if clipped_values:
            losses.append(f"clipped {', '.join(clipped_values)} to the format's range")
        omitted_data = self._list_omitted_data()
        if omitted_data:
            losses.append(f"omitted {', '.join(omitted_data)}")
        return losses

    def _list_omitted_data(self) -> list[str]:
        """Return a noun phrase for each part of the scene that the format cannot store."""
        metadata = self.metadata
        capabilities = self._capabilities
        omitted_data = []
        if self._truncates_sh:
            omitted_data.append(f"SH above degree {capabilities.max_sh_degree}")
        column_names = self._list_omitted_columns()
        if column_names:
            omitted_data.append(_format_column_names(column_names))
        if metadata.cameras:
            omitted_data.append(format_count(len(metadata.cameras), "camera"))
        if metadata.tables:
            omitted_data.append(format_count(len(metadata.tables), "table"))
        if metadata.mode.filter not in capabilities.supported_filters:
            omitted_data.append(f"the {metadata.mode.filter} mode")
        elif metadata.mode != DrawingMode(metadata.mode.filter) and not capabilities.stores_filter_variance:
            omitted_data.append("the filter's variance")
        if metadata.color_space == "linear" and not capabilities.stores_color_space:
            omitted_data.append("the linear color space")
        if metadata.up != DEFAULT_UP and not capabilities.stores_up_axis:
            omitted_data.append(f"the up axis ({UPRIGHT_ADVICE})")
        return omitted_data

    def _list_omitted_columns(self) -> list[str]:
        # Activation folds these columns into the scales and opacities, and normals that are all zero carry no data.
        lossless_names = {FILTER_3D_COLUMN, LINEAR_OPACITY_COLUMN}
        if not self._has_normals:
            lossless_names.update(NORMAL_COLUMNS)
        return [name for name in self.metadata.splats.extras if name not in lossless_names]


def _check_origin_precision(source: SceneSource, format_name: str) -> None:
    """Raise `ContentError` if adding the origin to the means would be imprecise for the first block's Gaussians."""
    first_block = source.read_rows(slice(0, min(source.row_count, BLOCK_ROWS)))
    if not is_precise_after_translation(first_block, source.metadata.origin):
        origin = ", ".join(f"{coordinate:.12g}" for coordinate in source.metadata.origin)
        raise ContentError(
            f"the scene lies too far from zero for {format_name}: the origin is ({origin})",
            code=ErrorCode.UNREPRESENTABLE,
            hint="move the scene with `convert --recenter` (in Python, recenter=True)",
        )


def _format_column_names(names: list[str]) -> str:
    noun = "column" if len(names) == 1 else "columns"
    ellipsis = " ..." if len(names) > MAX_LISTED_COLUMN_COUNT else ""
    return f"the extra {noun} {' '.join(names[:MAX_LISTED_COLUMN_COUNT])}{ellipsis}"


def _count_out_of_range(values: Floats, min_value: float, max_value: float) -> int:
    return int(np.count_nonzero(values < min_value) + np.count_nonzero(values > max_value))
