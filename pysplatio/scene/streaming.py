"""Edits of a `SceneSource` that change its number of rows, without loading the whole scene into memory."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pysplatio.runtime.threads import split_into_slices
from pysplatio.scene import editing
from pysplatio.scene.scene import Scene
from pysplatio.scene.source import BLOCK_ROWS, MAX_CACHED_ROWS, SceneSource
from pysplatio.scene.splats import Splats


class SourceSegment(NamedTuple):
    """Consecutive rows of a concatenated source. `read_rows` takes a slice relative to the segment's first row."""

    row_count: int
    read_rows: Callable[[slice], Splats]


def concatenate_segments(metadata: Scene, segments: Sequence[SourceSegment]) -> SceneSource:
    """Return a source of all the segments' rows, in order. Each segment must have the columns of `metadata.splats`."""
    *segment_starts, row_count = accumulate((segment.row_count for segment in segments), initial=0)

    def read_rows(rows: slice) -> Splats:
        splats = metadata.splats.allocate_rows(rows.stop - rows.start)
        for segment, segment_start in zip(segments, segment_starts, strict=True):
            start = max(rows.start, segment_start)
            stop = min(rows.stop, segment_start + segment.row_count)
            if start >= stop:
                continue
            segment_splats = segment.read_rows(slice(start - segment_start, stop - segment_start))
            if len(segment_splats) == len(splats):
                return segment_splats
            for column, segment_column in zip(splats.get_columns(), segment_splats.get_columns(), strict=True):
                column[start - rows.start : stop - rows.start] = segment_column
        return splats

    return SceneSource(metadata, int(row_count), read_rows)


def merge_sources(sources: Sequence[SceneSource]) -> SceneSource:
    """Like `editing.merge`, but convert the rows of each source only when they are read."""
    metadata = editing.merge([source.metadata for source in sources])
    block_metadata = replace(metadata, cameras=[], tables={})

    def read_converted_rows(source: SceneSource, rows: slice) -> Splats:
        # Merging a block into the empty merged scene gives the block that scene's columns and origin.
        block = replace(block_metadata, splats=source.read_rows(rows), origin=source.metadata.origin)
        return editing.merge([block_metadata, block]).splats

    segments = []
    for source in sources:
        read_rows = partial(read_converted_rows, source) if len(sources) > 1 else source.read_rows
        segments.append(SourceSegment(source.row_count, read_rows))
    return concatenate_segments(metadata, segments)


def filter_rows(
    source: SceneSource, edit: Callable[[Scene], Scene], blocks: Sequence[slice] | None = None
) -> SceneSource:
    """Apply an edit that treats each row separately, and may drop it.

    Every block is read and edited now, to count the remaining rows. The first `MAX_CACHED_ROWS` of those stay in
    memory, and later blocks are read and edited again on demand.

    Args:
        source: The source to filter.
        edit: The edit. It must give the same result each time that it is called on a block.
        blocks: The ranges of rows to read; other rows are dropped. By default, all rows are read.
    """
    metadata = edit(source.metadata)
    block_metadata = source.block_metadata
    if blocks is None:
        blocks = split_into_slices(source.row_count, BLOCK_ROWS)

    # The range is passed as two integers because slices are not hashable before Python 3.12.
    @lru_cache(1)
    def read_edited_block(start: int, stop: int) -> Splats:
        return edit(replace(block_metadata, splats=source.read_rows(slice(start, stop)))).splats

    def read_uncached_rows(block: slice, rows: slice) -> Splats:
        return read_edited_block(block.start, block.stop)[rows]

    segments = []
    total_row_count = 0
    for block in blocks:
        splats = read_edited_block(block.start, block.stop)
        total_row_count += len(splats)
        read_rows = splats.__getitem__ if total_row_count <= MAX_CACHED_ROWS else partial(read_uncached_rows, block)
        segments.append(SourceSegment(len(splats), read_rows))
    return concatenate_segments(metadata, segments)


def find_blocks_in_aabb(source: SceneSource, box: ArrayLike) -> list[slice] | None:
    """Return the blocks of rows that may have means in the world-space `box`, or None without a spatial index."""
    index = source.spatial_index
    if index is None:
        return None
    aabb_min, aabb_max = editing.parse_aabb(box) - source.metadata.origin
    is_chunk_outside = ((index.bounds[:, 0] > aabb_max) | (index.bounds[:, 1] < aabb_min)).any(axis=1)
    # The mask changes at the start and at the end of each run of chunks that overlap the box.
    run_boundaries = np.flatnonzero(np.diff(is_chunk_outside, prepend=True, append=True)) * index.rows_per_chunk
    runs = np.minimum(run_boundaries, source.row_count).reshape(-1, 2).tolist()
    return [
        slice(start, min(start + BLOCK_ROWS, run_stop))
        for run_start, run_stop in runs
        for start in range(run_start, run_stop, BLOCK_ROWS)
    ]
