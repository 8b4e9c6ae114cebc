"""CPU kernels: Python functions that Numba compiles once, and that later processes load without importing Numba.

`kernel` is the decorator, `dtypes` has the parameter types, and `simd` has the vector primitives that kernels call.
The `cuda` subpackage compiles the same Python source for the GPU.
"""

from pysplatio.kernels.kernel import Kernel, kernel, load_kernels

__all__ = ["Kernel", "kernel", "load_kernels"]
