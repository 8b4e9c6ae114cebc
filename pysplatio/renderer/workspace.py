"""Scratch buffers that are reused from frame to frame, on either device."""

from collections import deque
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any

from numpy.typing import DTypeLike

# Called with (length, dtype). It returns a new flat array.
ArrayAllocator = Callable[[int, DTypeLike], Any]
# Called with (name, min_length, dtype). It returns the workspace's flat array of that name, which may be longer than
# requested and is not initialized. A name must always be used with the same dtype.
ScratchAllocator = Callable[[Hashable, int, DTypeLike], Any]


class WorkspacePool:
    """Gives each frame in flight exclusive use of a set of scratch buffers, so that threads can share a renderer."""

    def __init__(self, allocate_array: ArrayAllocator) -> None:
        self._allocate_array = allocate_array
        self._idle_workspaces: deque[dict[Hashable, Any]] = deque()

    @contextmanager
    def acquire_workspace(self) -> Iterator[ScratchAllocator]:
        """Yield the allocator of an idle workspace. The workspace returns to the pool unless the block raises."""
        try:
            buffers = self._idle_workspaces.pop()
        except IndexError:
            buffers = {}

        def get_scratch_buffer(name: Hashable, min_length: int, dtype: DTypeLike) -> Any:
            if name not in buffers:
                buffers[name] = self._allocate_array(max(min_length, 1), dtype)
            elif len(buffers[name]) < min_length:
                # Free the old buffer first, to limit peak memory. 25% of headroom makes further growth rare.
                del buffers[name]
                buffers[name] = self._allocate_array(min_length + min_length // 4, dtype)
            return buffers[name]

        yield get_scratch_buffer
        self._idle_workspaces.append(buffers)
