"""The array types of kernel parameters. Inside a kernel, each array is a flat pointer without bounds checks."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

Bytes: TypeAlias = NDArray[np.uint8]
Ints: TypeAlias = NDArray[np.int32]
Longs: TypeAlias = NDArray[np.int64]
Floats: TypeAlias = NDArray[np.float32]
Doubles: TypeAlias = NDArray[np.float64]

# Casts for use in kernels. They are typed as Any because the compilers treat their results as built-in scalars.
int32: Any = np.int32
int64: Any = np.int64
float32: Any = np.float32

CACHE_LINE_BYTES = 64


def allocate_aligned(count: int, dtype: DTypeLike) -> NDArray[Any]:
    """Allocate `count` uninitialized elements that start on a cache line, so that no SIMD vector straddles two."""
    byte_count = count * np.dtype(dtype).itemsize
    padded_buffer = np.empty(byte_count + CACHE_LINE_BYTES, np.uint8)
    aligned_offset = -padded_buffer.ctypes.data % CACHE_LINE_BYTES
    return padded_buffer[aligned_offset : aligned_offset + byte_count].view(dtype)
