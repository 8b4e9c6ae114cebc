"""Compiles and launches GPU kernels.

Arguments are passed by name and checked against the kernel's parameters, because a kernel has no bounds checks and
two swapped arrays would corrupt memory silently. CuPy compiles each kernel on first use and caches it on disk.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from inspect import signature
from typing import Any

import cupy
import numpy as np

from pysplatio.kernels.cuda.source import (
    DEFAULT_THREADS_PER_BLOCK,
    CudaSource,
    ParameterTypes,
    parse_kernel_parameters,
)
from pysplatio.kernels.cuda.transpile import transpile_kernel
from pysplatio.runtime.devices import translate_gpu_memory_errors

NVRTC_OPTIONS = ("--std=c++17", "--use_fast_math")

_SCALAR_TYPES_BY_ANNOTATION = {int: np.int32, float: np.float32}


@contextmanager
def use_device(device: Any) -> Iterator[None]:
    """Run the enclosed work on the default stream of a CuPy device.

    One stream orders all the work, so a workspace can be reused as soon as its last kernel has been launched.

    Raises:
        GpuCapacityError: If the GPU runs out of memory.
    """
    with translate_gpu_memory_errors(cupy), device, cupy.cuda.Stream.null:
        yield


@dataclass(frozen=True)
class CudaKernel:
    """A CuPy kernel, called as `entry_point(grid, block, arguments)`, with the names and types of its parameters."""

    name: str
    entry_point: Any
    parameter_types: ParameterTypes
    threads_per_block: int

    def launch_blocks(self, block_count: int, /, **arguments: Any) -> None:
        """Launch a one-dimensional grid. Scalars are converted to the types that the kernel declares."""
        if arguments.keys() != self.parameter_types.keys():
            raise TypeError(f"kernel {self.name} takes {', '.join(self.parameter_types)}, got {', '.join(arguments)}")
        values = [
            arguments[name] if scalar_type is None else scalar_type(arguments[name])
            for name, scalar_type in self.parameter_types.items()
        ]
        self.entry_point((block_count,), (self.threads_per_block,), tuple(values))


@cache
def load_cuda_kernels(source: CudaSource) -> dict[str, CudaKernel]:
    """Compile a .cu file, and return its kernels by name."""
    code = source.generate_code()
    module = cupy.RawModule(code=code, options=NVRTC_OPTIONS)
    return {
        name: CudaKernel(name, module.get_function(name), parameter_types, source.threads_per_block)
        for name, parameter_types in parse_kernel_parameters(code).items()
    }


@cache
def load_python_kernel(function: Callable[..., None]) -> CudaKernel:
    """Transpile a Python function to a kernel. Parameters that are annotated `int` or `float` have 32 bits."""
    parameter_types = {
        name: _SCALAR_TYPES_BY_ANNOTATION.get(parameter.annotation)
        for name, parameter in signature(function).parameters.items()
    }
    return CudaKernel(function.__name__, transpile_kernel(function), parameter_types, DEFAULT_THREADS_PER_BLOCK)


def launch_kernel(source: CudaSource, name: str, block_count: int, /, **arguments: Any) -> None:
    """Launch `block_count` blocks of the kernel `name` of a .cu file."""
    load_cuda_kernels(source)[name].launch_blocks(block_count, **arguments)


def launch_elementwise(function: Callable[..., None], thread_count: int, /, **arguments: Any) -> None:
    """Launch a Python function on at least `thread_count` threads. The function must ignore the excess threads."""
    load_python_kernel(function).launch_blocks(compute_block_count(thread_count), **arguments)


def compute_block_count(item_count: int, items_per_block: int = DEFAULT_THREADS_PER_BLOCK) -> int:
    """Return the number of blocks that cover `item_count` items. It is at least 1, as CUDA rejects an empty grid."""
    return max(1, -(-item_count // items_per_block))
