"""The writer of streamed SOG, which viewers load progressively. Start at `write_streamed_sog`.

A streamed SOG is a lod-meta.json and many unbundled SOGs, called parts here, in directories named LEVEL_INDEX. Level 0
is the finest level of detail. The main entries of lod-meta.json are:

    lodLevels  the number of levels
    counts     the number of Gaussians in each level
    filenames  the meta.json of each part
    tree       a binary tree of axis-aligned boxes

Every node of the tree has a "bound" with "min" and "max". An interior node has two "children". A leaf has "lods", which
maps each level to one run of consecutive Gaussians in one part, as {"file": index, "offset": row, "count": rows}.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from pysplatio.converters.format_spec import FormatCapabilities
from pysplatio.converters.lossy_export import LossyExport
from pysplatio.converters.options import QuantizationSettings, WriteOptions
from pysplatio.converters.sog.layout import META_FILE_NAME
from pysplatio.converters.sog.spec import STREAMED_SOG_FORMAT
from pysplatio.converters.sog.writer import GENERATOR_NAME, encode_compact_json, encode_sog_files
from pysplatio.geometry.rotations import quaternions_to_matrices
from pysplatio.geometry.space_filling_curves import compute_hilbert_order
from pysplatio.kernels.dtypes import Doubles, Longs
from pysplatio.runtime.errors import ContentError, ErrorCode
from pysplatio.scene import SceneSource
from pysplatio.scene.activation import ActivatedSplats

LOD_META_FILE_NAME = "lod-meta.json"
# A node's box contains each Gaussian out to this many standard deviations along the Gaussian's axes.
AABB_EXTENT_SIGMAS = 1
# A node is split along the axis with the largest distance between these quantiles, which ignores outliers.
EXTENT_QUANTILES = (0.02, 0.98)
# The number of Gaussians from which those quantiles are estimated.
MAX_EXTENT_SAMPLE_COUNT = 4096
# Each child must get more than this fraction of a node's Gaussians. A split fails if many have the same coordinate.
MIN_CHILD_FRACTION = 0.01

# A node of "tree" in lod-meta.json.
TreeNode = dict[str, Any]


@dataclass(frozen=True)
class LodTreeConfig:
    """The granularity of a streamed SOG. A viewer selects one level for each leaf, and downloads entire parts.

    Attributes:
        max_splats_per_leaf: A node with more Gaussians of the finest level is split, if that is possible.
        max_splats_per_part: The capacity of one part. A longer run gets a part to itself.
    """

    max_splats_per_leaf: int = 2**15
    max_splats_per_part: int = 2**19


class _Level(NamedTuple):
    """The Gaussians of one level of detail, and the settings that `compress` chose for them."""

    splats: ActivatedSplats
    quantization: QuantizationSettings | None


class _Leaf(NamedTuple):
    """A leaf of the tree, and for each level the indices of the Gaussians in it."""

    node: TreeNode
    rows_by_level: list[Longs]


class _Run(NamedTuple):
    """The indices of the Gaussians of one level in one leaf."""

    leaf_node: TreeNode
    rows: Longs


def write_streamed_sog(
    source: SceneSource, options: WriteOptions, config: LodTreeConfig | None = None
) -> dict[str, bytes]:
    """Return the files of a streamed SOG by relative name, with lod-meta.json last.

    Args:
        source: The finest level of detail.
        options: The write options. The coarser levels, if there are any, are in `options.quantization.coarser_lods`.
        config: The sizes of the leaves and the parts, or None for the defaults.
    """
    config = config or LodTreeConfig()
    capabilities = STREAMED_SOG_FORMAT.get_capabilities(options.version)
    with LossyExport(source, capabilities) as export:
        if not len(export.splats):
            raise ContentError("a streamed SOG needs at least one Gaussian", code=ErrorCode.UNREPRESENTABLE)
        levels = _collect_levels(export, options.quantization, capabilities)
        tree, leaves = _build_subtree(levels, [_compute_storage_order(level) for level in levels], config)

        files: dict[str, bytes] = {}
        part_meta_names: list[str] = []
        for level_index, level in enumerate(levels):
            runs = [_Run(leaf.node, leaf.rows_by_level[level_index]) for leaf in leaves]
            for part_index, part_runs in enumerate(_group_runs_into_parts(runs, config.max_splats_per_part)):
                directory = f"{level_index}_{part_index}"
                _record_runs_in_leaves(part_runs, level_index, file_index=len(part_meta_names))
                part_meta_names.append(f"{directory}/{META_FILE_NAME}")
                for file_name, data in _encode_part(export, level, part_runs, options).items():
                    files[f"{directory}/{file_name}"] = data

        splat_counts = [len(level.splats) for level in levels]
        lod_meta = {
            "version": 1,
            "asset": {"generator": GENERATOR_NAME},
            "count": sum(splat_counts),
            "counts": splat_counts,
            "lodLevels": len(levels),
            "filenames": part_meta_names,
            "tree": tree,
        }
        if export.metadata.mode.filter != "classic":
            lod_meta["model"] = export.metadata.mode.filter
        files[LOD_META_FILE_NAME] = encode_compact_json(lod_meta)
        return files


def _collect_levels(
    export: LossyExport, quantization: QuantizationSettings | None, capabilities: FormatCapabilities
) -> list[_Level]:
    """Return the levels of detail, the finest first."""
    levels = [_Level(export.splats, quantization)]
    if quantization:
        for scene, level_quantization in quantization.coarser_lods:
            splats = LossyExport(SceneSource.from_scene(scene), capabilities).splats
            levels.append(_Level(splats, level_quantization._replace(max_compression=True)))
    return levels


def _compute_storage_order(level: _Level) -> Longs:
    """Return the row indices in the order that each run keeps. `compress` has already ordered its rows."""
    return np.arange(len(level.splats)) if level.quantization else compute_hilbert_order(level.splats.means)


def _build_subtree(
    levels: list[_Level], rows_by_level: list[Longs], config: LodTreeConfig
) -> tuple[TreeNode, list[_Leaf]]:
    """Build a k-d tree over some rows of each level, and return its root and its leaves in depth-first order.

    The "lods" of the leaves are left empty.
    """
    can_be_leaf = len(rows_by_level[0]) <= config.max_splats_per_leaf
    halves = None if can_be_leaf else _split_at_median(levels, rows_by_level)
    node: TreeNode
    if halves is None:
        node = {"lods": {}}
        leaves = [_Leaf(node, rows_by_level)]
        boxes = [
            _compute_splat_aabb(level.splats[rows])
            for level, rows in zip(levels, rows_by_level, strict=True)
            if len(rows)
        ]
    else:
        node = {"children": []}
        leaves = []
        boxes = []
        for child_rows_by_level in halves:
            child, child_leaves = _build_subtree(levels, child_rows_by_level, config)
            node["children"].append(child)
            leaves += child_leaves
            boxes.append(np.array([child["bound"]["min"], child["bound"]["max"]]))
    node["bound"] = _merge_boxes(boxes)
    return node, leaves


def _split_at_median(levels: list[_Level], rows_by_level: list[Longs]) -> tuple[list[Longs], list[Longs]] | None:
    """Split the rows of every level by the plane that halves the finest level along its longest axis.

    Returns the rows by level below the plane and above it, or None if the split is too unbalanced.
    """
    finest_means = levels[0].splats.means[rows_by_level[0]]
    sample_stride = len(finest_means) // MAX_EXTENT_SAMPLE_COUNT + 1
    extent_min, extent_max = np.quantile(finest_means[::sample_stride], EXTENT_QUANTILES, axis=0)
    axis = int((extent_max - extent_min).argmax())
    median = np.median(finest_means[:, axis])
    if not MIN_CHILD_FRACTION < (finest_means[:, axis] < median).mean() < 1 - MIN_CHILD_FRACTION:
        return None

    lower_rows_by_level = []
    upper_rows_by_level = []
    for level, rows in zip(levels, rows_by_level, strict=True):
        is_below = level.splats.means[rows, axis] < median
        lower_rows_by_level.append(rows[is_below])
        upper_rows_by_level.append(rows[~is_below])
    return lower_rows_by_level, upper_rows_by_level


def _compute_splat_aabb(splats: ActivatedSplats) -> Doubles:
    """Return the (2, 3) minimum and maximum corner of a box that contains the oriented box of each Gaussian."""
    abs_rotations = np.abs(quaternions_to_matrices(splats.quats))
    half_extents = AABB_EXTENT_SIGMAS * np.einsum("nij,nj->ni", abs_rotations, splats.scales.astype(np.float64))
    return np.array([(splats.means - half_extents).min(axis=0), (splats.means + half_extents).max(axis=0)])


def _merge_boxes(boxes: list[Doubles]) -> dict[str, list[float]]:
    """Return the "bound" that contains all the (2, 3) boxes, rounded to the seven significant digits of float32."""
    min_corners, max_corners = np.stack(boxes, axis=1)
    return {
        "min": [float(f"{coordinate:.7g}") for coordinate in min_corners.min(axis=0)],
        "max": [float(f"{coordinate:.7g}") for coordinate in max_corners.max(axis=0)],
    }


def _group_runs_into_parts(runs: list[_Run], max_splats_per_part: int) -> list[list[_Run]]:
    """Fill one part after another with consecutive runs. A run is never divided, and empty runs are omitted."""
    parts: list[list[_Run]] = []
    remaining_capacity = 0
    for run in runs:
        row_count = len(run.rows)
        if not row_count:
            continue
        if row_count > remaining_capacity:
            parts.append([])
            remaining_capacity = max_splats_per_part
        parts[-1].append(run)
        remaining_capacity -= row_count
    return parts


def _record_runs_in_leaves(part_runs: list[_Run], level_index: int, file_index: int) -> None:
    """Add the location of each run of a part to the "lods" of its leaf. `file_index` is an index into "filenames"."""
    offset = 0
    for run in part_runs:
        run.leaf_node["lods"][str(level_index)] = {"file": file_index, "offset": offset, "count": len(run.rows)}
        offset += len(run.rows)


def _encode_part(export: LossyExport, level: _Level, part_runs: list[_Run], options: WriteOptions) -> dict[str, bytes]:
    """Return the files of the SOG that stores `part_runs` consecutively."""
    rows = np.concatenate([run.rows for run in part_runs])
    quantization = level.quantization.select_rows(rows) if level.quantization else None
    return encode_sog_files(export, level.splats[rows], replace(options, quantization=quantization))
