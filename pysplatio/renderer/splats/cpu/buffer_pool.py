"""Recycles the memory of output images, because the page faults of new memory cost as much as filling it."""

import weakref
from collections import deque

import numpy as np

from pysplatio.kernels.dtypes import Floats, allocate_aligned

MAX_IDLE_BUFFER_COUNT = 4


class FrameBufferPool:
    """Allocates float32 arrays, and reuses an array's memory after it and all its views are garbage-collected."""

    def __init__(self) -> None:
        self._idle_buffers: deque[Floats] = deque(maxlen=MAX_IDLE_BUFFER_COUNT)

    def acquire_buffer(self, length: int) -> Floats:
        """Return an uninitialized flat array of exactly `length` floats."""
        buffer = self._pop_or_allocate(length)
        # An array made from a memoryview is the `base` of all its views, so any view delays its finalizer.
        array = np.frombuffer(buffer.data, np.float32)
        weakref.finalize(array, self._idle_buffers.append, buffer)
        return array

    def _pop_or_allocate(self, length: int) -> Floats:
        """Return an idle or a new buffer of `length` floats. The search discards idle buffers of other lengths."""
        while True:
            try:
                buffer = self._idle_buffers.pop()
            except IndexError:
                return allocate_aligned(length, np.float32)
            if len(buffer) == length:
                return buffer
