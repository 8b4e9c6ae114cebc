"""A scene whose Gaussians are read on demand. Every reader returns a `SceneSource`, and every writer takes one."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pysplatio.kernels.dtypes import Floats
from pysplatio.runtime.threads import get_thread_count, prefetch_map, split_into_slices
from pysplatio.scene.scene import Scene, validate_scene_argument
from pysplatio.scene.splats import Splats

# Streaming operations read this many Gaussians at a time.
BLOCK_ROWS = 2**17
# Operations that make two passes keep this many rows in memory, and read the others again.
MAX_CACHED_ROWS = 2**19


class AabbIndex(NamedTuple):
    """The axis-aligned bounding box of the means in each chunk of consecutive rows.

    Attributes:
        rows_per_chunk: The number of rows in each chunk except the last.
        bounds: The minimum and maximum corner of each box, relative to the scene's origin. Shape (chunks, 2, 3).
    """

    rows_per_chunk: int
    bounds: Floats


def compute_chunk_bounds(means: NDArray[Any], rows_per_chunk: int) -> NDArray[Any]:
    """Return the `AabbIndex.bounds` of (N, 3) means. NaN coordinates are ignored."""
    coordinates = np.ascontiguousarray(means.T)
    chunk_starts = np.arange(0, len(means), rows_per_chunk)
    aabb_min = np.fmin.reduceat(coordinates, chunk_starts, axis=1).T
    aabb_max = np.fmax.reduceat(coordinates, chunk_starts, axis=1).T
    return np.stack([aabb_min, aabb_max], axis=1)


@dataclass(frozen=True)
class SceneSource:
    """A scene's metadata, and a function that reads any range of its Gaussians.

    Attributes:
        metadata: The scene without its Gaussians. Its `splats` has all the columns, but no rows.
        row_count: The number of Gaussians.
        read_rows: Reads the Gaussians in a slice. The slice must have a start and a stop in [0, row_count], and no
            step.
        is_in_memory: Whether reading any row puts all rows in memory, so that reading in blocks saves nothing.
        spatial_index: The bounding boxes of the chunks, if the source has them.
    """

    metadata: Scene
    row_count: int
    read_rows: Callable[[slice], Splats]
    is_in_memory: bool = False
    spatial_index: AabbIndex | None = None

    @classmethod
    def from_scene(cls, scene: Scene) -> "SceneSource":
        """Validate an in-memory scene and wrap it, without copying its arrays."""
        scene = validate_scene_argument(scene)
        metadata = replace(scene, splats=scene.splats[:0])
        return cls(metadata, len(scene.splats), scene.splats.__getitem__, is_in_memory=True)

    @classmethod
    def from_loader(cls, metadata: Scene, row_count: int, load_splats: Callable[[], Splats]) -> "SceneSource":
        """Wrap a format that can only be decoded all at once. `load_splats` is called when rows are first read."""
        get_splats = cache(load_splats)
        return cls(metadata, row_count, lambda rows: get_splats()[rows], is_in_memory=True)

    @property
    def block_metadata(self) -> Scene:
        """The metadata without cameras and tables, which an edit would otherwise process again for each block."""
        return replace(self.metadata, cameras=[], tables={})

    def apply_edit(self, edit: Callable[[Scene], Scene]) -> "SceneSource":
        """Return a source that applies `edit` as it is read. The edit must keep all rows and treat each separately."""
        block_metadata = self.block_metadata

        def read_edited_rows(rows: slice) -> Splats:
            return edit(replace(block_metadata, splats=self.read_rows(rows))).splats

        return SceneSource(edit(self.metadata), self.row_count, read_edited_rows)

    def iter_blocks(self, single_block_if_in_memory: bool = False) -> Iterator[Splats]:
        """Yield the Gaussians in blocks of `BLOCK_ROWS`, reading the next block while the caller uses the current one.

        With `single_block_if_in_memory`, an in-memory source yields all its rows at once. No block is empty.
        """
        is_single_block = single_block_if_in_memory and self.is_in_memory
        rows_per_block = max(self.row_count, 1) if is_single_block else BLOCK_ROWS
        blocks = split_into_slices(self.row_count, rows_per_block)
        if len(blocks) < 2 or get_thread_count() == 1:
            yield from map(self.read_rows, blocks)
        else:
            yield from prefetch_map(self.read_rows, blocks, prefetch_count=1)

    def read_scene(self, rows: slice | None = None) -> Scene:
        """Read the scene with the Gaussians in `rows`, or with all of them by default."""
        return replace(self.metadata, splats=self.read_rows(rows or slice(0, self.row_count)))
