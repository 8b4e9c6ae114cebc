"""A substitute for the few parts of CuPy that the launch code uses. Kernels run from their real source, on the host."""

import ctypes
import re
import weakref
from contextlib import nullcontext
from functools import cache, partial
from itertools import takewhile
from types import SimpleNamespace

import numpy as np
from cupyx.jit import _compile, _cuda_types
from numpy.lib.mixins import NDArrayOperatorsMixin

from pysplatio.renderer.splats.layout import PROJECTED_STRIDE
from tests.emulation.host_compiler import load_kernel_library, load_scheduler

# New memory is filled with this byte, and each allocation lies between two guard regions that must keep it.
POISON_BYTE = 0xCD
GUARD_BYTES = 4096
# The .cu files read the float32 array of projected Gaussians as structs of this size.
PROJECTED_GAUSSIAN_BYTES = PROJECTED_STRIDE * np.dtype(np.float32).itemsize


class ParameterType(ctypes.Structure):
    """The struct of the same name in cuda_on_host.h."""

    _fields_ = (("code", ctypes.c_char), ("byte_count", ctypes.c_int))


def _unwrap_device_arrays(value):
    if isinstance(value, list | tuple):
        return [_unwrap_device_arrays(item) for item in value]
    return value.host if isinstance(value, DeviceArray) else value


class DeviceArray(NDArrayOperatorsMixin):
    """Like a CuPy array, this is not a NumPy array, and its values reach the host only through `get`."""

    def __init__(self, gpu, host):
        self.gpu = gpu
        self.host = host

    def __len__(self):
        return len(self.host)

    def __getitem__(self, index):
        return DeviceArray(self.gpu, self.host[index])

    def __matmul__(self, other):
        """Multiply float16 matrices as cuBLAS does: accumulate in float32, and round once."""
        assert self.dtype == np.float16
        assert other.dtype == np.float16
        product = self.host.astype(np.float32) @ other.host.astype(np.float32)
        return self.gpu.asarray(product.astype(np.float16))

    def __array_ufunc__(self, ufunc, method, *inputs, out=None):
        host_outputs = None if out is None else tuple(_unwrap_device_arrays(out))
        return DeviceArray(self.gpu, ufunc(*_unwrap_device_arrays(inputs), out=host_outputs))

    def __array_function__(self, function, types, args, kwargs):
        return DeviceArray(self.gpu, function(*_unwrap_device_arrays(args), **kwargs))

    def __getattr__(self, name):
        if name in ("view", "reshape", "clip", "astype", "take"):
            return lambda *args: DeviceArray(self.gpu, getattr(self.host, name)(*_unwrap_device_arrays(args)))
        if name in ("shape", "dtype", "fill"):
            return getattr(self.host, name)
        raise AttributeError(name)

    def get(self):
        self.gpu.sync_count += 1
        return self.host.copy()

    def set(self, values):
        assert values.shape == self.shape
        assert values.dtype == self.dtype
        self.host[:] = values


class EmulatedGpu:
    """Stands in for the `cupy` module, and records what was requested.

    Attributes:
        reverse_thread_order: Whether blocks, warps and lanes run in descending order.
        sync_count: The number of copies to the host.
        allocation_count: The number of arrays that were allocated.
        launched_kernel_names: One name for each launch.
        jit_results: The transpiler's result for each Python kernel that was launched, by name.
    """

    def __init__(self):
        self.reverse_thread_order = False
        self.sync_count = 0
        self.allocation_count = 0
        self.launched_kernel_names = []
        self.jit_results = {}
        self.cuda = SimpleNamespace(
            Device=nullcontext,
            Stream=SimpleNamespace(null=nullcontext()),
            memory=SimpleNamespace(OutOfMemoryError=MemoryError),
        )
        self._live_allocations = weakref.WeakValueDictionary()

    def empty(self, count, dtype):
        self.allocation_count += 1
        memory = np.full(count * np.dtype(dtype).itemsize + 2 * GUARD_BYTES, POISON_BYTE, np.uint8)
        self._live_allocations[id(memory)] = memory
        return DeviceArray(self, memory[GUARD_BYTES:-GUARD_BYTES].view(dtype))

    def asarray(self, values):
        array = self.empty(values.size, values.dtype).reshape(*values.shape)
        array.set(values)
        return array

    def arange(self, count, dtype):
        return self.asarray(np.arange(count, dtype=dtype))

    def RawModule(self, code, options):
        return SimpleNamespace(get_function=lambda name: partial(self._launch_kernel, code, name))

    def wrap_jit_kernel(self, jit_kernel):
        """Return a function that launches a kernel of `cupyx.jit` on this GPU."""
        return partial(self._launch_jit_kernel, jit_kernel)

    def _launch_jit_kernel(self, jit_kernel, grid, block, arguments):
        result = _transpile_jit_kernel(jit_kernel, tuple(map(_get_jit_type, arguments)))
        self.jit_results[result.func_name] = result
        self._launch_kernel(_remove_includes(result.code), result.func_name, grid, block, arguments)

    def _launch_kernel(self, code, name, grid, block, arguments):
        run_thread, parameter_types = _load_kernel(code, name)
        values = [
            _marshal_argument(name, argument, parameter_type)
            for argument, parameter_type in zip(arguments, parameter_types, strict=True)
        ]
        pointers = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
        fault = load_scheduler().launch_grid(run_thread, pointers, *grid, *block, self.reverse_thread_order)
        assert fault is None, f"{name}: {fault.decode()}"
        self._check_guard_regions(name)
        self.launched_kernel_names.append(name)

    def _check_guard_regions(self, kernel_name):
        expected = bytes([POISON_BYTE]) * GUARD_BYTES
        for memory in self._live_allocations.values():
            for guard in (memory[:GUARD_BYTES], memory[-GUARD_BYTES:]):
                assert guard.tobytes() == expected, f"{kernel_name} wrote outside an array"


def _get_jit_type(argument):
    if isinstance(argument, DeviceArray):
        return _cuda_types.CArray(argument.dtype, argument.host.ndim, argument.host.flags.c_contiguous, True)
    return _cuda_types.Scalar(argument.dtype)


@cache
def _transpile_jit_kernel(jit_kernel, types):
    return _compile.transpile(jit_kernel._func, ['extern "C"', "__global__"], "cuda", types, _cuda_types.void)


@cache
def _remove_includes(code):
    """Remove CuPy's headers, which cuda_on_host.h replaces."""
    return re.sub(r"#include .*", "", code)


@cache
def _load_kernel(code, name):
    """Return the function that runs one thread of a kernel, and the types of the kernel's parameters."""
    library = load_kernel_library(code)
    describe_parameters = getattr(library, f"describe_{name}")
    describe_parameters.restype = ctypes.POINTER(ParameterType)
    parameter_types = list(takewhile(lambda parameter: parameter.code != b"\0", describe_parameters()))
    return getattr(library, f"run_{name}"), parameter_types


def _marshal_argument(kernel_name, argument, parameter_type):
    """Check an argument against its parameter, and return a NumPy array whose memory is the C value."""
    expected = f"{parameter_type.code.decode()}{parameter_type.byte_count}"
    if isinstance(argument, DeviceArray):
        compatible_types = ["a0", f"*{argument.dtype.itemsize}"]
        if argument.dtype == np.float32:
            compatible_types.append(f"*{PROJECTED_GAUSSIAN_BYTES}")
        assert expected in compatible_types, f"{kernel_name} takes {expected}, got an array of {argument.dtype}"
        # A CArray is an address and a size. A pointer reads only the address.
        return np.array([argument.host.ctypes.data, argument.host.size], np.int64)
    actual = f"{argument.dtype.kind}{argument.dtype.itemsize}"
    assert actual == expected, f"{kernel_name} takes {expected}, got a scalar of {argument.dtype}"
    return np.array(argument)
