"""Transpiles the Python kernel code that the CPU also runs to CUDA, with `cupyx.jit`.

On the GPU a SIMD lane is a thread. So each primitive of `kernels.simd` is replaced by a version that works on one
float, and the strides between lanes are unused.
"""

import warnings
from functools import cache
from typing import Any

import cupy
import numpy as np
from cupyx import jit

from pysplatio.kernels import simd
from pysplatio.kernels.callgraph import rebind_callees


def _load_scalar(array: Any, offset: int) -> Any:
    return array[offset]


def _load_strided_scalar(array: Any, offset: int, stride: int) -> Any:
    return array[offset]


def _gather_scalar_byte(array: Any, row: float, stride: int, column: float) -> Any:
    return np.float32(array[np.int32(row) * stride + np.int32(column)])


def _store_scalar(array: Any, offset: int, value: float) -> None:
    array[offset] = value


def _store_scalar_int32(array: Any, offset: int, value: float) -> None:
    array[offset] = np.int32(value)


def _store_scalar_quad(array: Any, offset: int, stride: int, x: float, y: float, z: float, w: float) -> None:
    array[offset] = x
    array[offset + 1] = y
    array[offset + 2] = z
    array[offset + 3] = w


def _select_scalar(condition: bool, if_true: float, if_false: float) -> float:
    return if_true if condition else if_false


def _test_scalar_lane(condition: bool) -> bool:
    return condition


_CUPY_UFUNCS: dict[Any, Any] = {
    simd.sqrt: cupy.sqrt,
    simd.floor: cupy.floor,
    simd.exp2: cupy.exp2,
    simd.log2: cupy.log2,
    simd.minimum: cupy.fmin,
    simd.maximum: cupy.fmax,
}
_SCALAR_PRIMITIVES: dict[Any, Any] = {
    simd.load: _load_scalar,
    simd.load_strided: _load_strided_scalar,
    simd.gather_byte: _gather_scalar_byte,
    simd.store: _store_scalar,
    simd.store_int32: _store_scalar_int32,
    simd.store_quads: _store_scalar_quad,
    simd.where: _select_scalar,
    simd.any_lane: _test_scalar_lane,
}


def _transpile_function(function: Any, is_device_function: bool) -> Any:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "cupyx.jit.rawkernel is experimental")
        return jit.rawkernel(device=is_device_function)(rebind_callees(function, _get_device_function))


@cache
def _get_device_function(function: Any) -> Any:
    if function in _CUPY_UFUNCS:
        return _CUPY_UFUNCS[function]
    return _transpile_function(_SCALAR_PRIMITIVES.get(function, function), is_device_function=True)


@cache
def transpile_kernel(function: Any) -> Any:
    """Return `function` as a CuPy kernel, which is launched as `kernel(grid, block, arguments)`."""
    return _transpile_function(function, is_device_function=False)
