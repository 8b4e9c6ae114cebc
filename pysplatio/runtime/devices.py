"""Chooses between the CPU and the GPU, and explains why a GPU cannot be used."""

import ctypes
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, wraps
from importlib.util import find_spec
from typing import Any, Literal, ParamSpec, TypeVar, get_args

from pysplatio.runtime.errors import DeviceError, GpuCapacityError, UsageError
from pysplatio.runtime.log import log_warning
from pysplatio.runtime.threads import register_after_fork

Device = Literal["auto", "cpu", "cuda"]
Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

CUDA_DRIVER_LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
# Version 7.0 (Volta), in CuPy's notation.
MIN_COMPUTE_CAPABILITY = 70
CUPY_INSTALL_HINT = 'install the extra for your CUDA version, as in pip install ".[cuda12]" or ".[cuda13]"'


def _find_missing_cuda_dependencies() -> str | None:
    """Describe which of CuPy and the driver are missing, or return None if both are installed.

    This does not import CuPy, which would slow down every start on machines without a GPU.
    """
    problems = []
    if not find_spec("cupy"):
        problems.append(f"CuPy is not installed ({CUPY_INSTALL_HINT})")
    try:
        ctypes.CDLL(CUDA_DRIVER_LIBRARY)
    except OSError:
        problems.append("no NVIDIA driver was found")
    return " and ".join(problems) if problems else None


@cache
def _probe_cuda_failure() -> str | None:
    """Run a small computation on the GPU. Return the reason why that failed, or None if it worked."""
    try:
        import cupy

        capability = int(cupy.cuda.Device().compute_capability)
        if capability < MIN_COMPUTE_CAPABILITY:
            return f"the GPU's compute capability must be at least {MIN_COMPUTE_CAPABILITY / 10}, got {capability / 10}"
        # This succeeds only if the driver, a context and the runtime compiler all work.
        cupy.arange(2).sum().item()
    except Exception as error:
        first_line, _, _ = str(error).strip().partition("\n")
        return f"CuPy does not work: {first_line or type(error).__name__}"
    return None


register_after_fork(_probe_cuda_failure.cache_clear)


def is_gpu_present() -> bool:
    """Return whether CuPy and an NVIDIA driver are installed, without testing them."""
    return not _find_missing_cuda_dependencies()


def is_gpu_usable() -> bool:
    """Return whether the GPU works. Log a warning if one is present but does not work."""
    if not is_gpu_present():
        return False
    failure = _probe_cuda_failure()
    if failure:
        log_warning(f"working on the CPU, because {failure}")
    return not failure


def require_gpu() -> None:
    """Raise `DeviceError`, with the reason, unless the GPU works."""
    failure = _find_missing_cuda_dependencies() or _probe_cuda_failure()
    if failure:
        raise DeviceError(f"the GPU cannot be used: {failure}")


def check_device(device: Device) -> None:
    """Raise `UsageError` if `device` is unknown, or `DeviceError` if it is "cuda" and the GPU does not work."""
    if device not in get_args(Device):
        raise UsageError(f"device must be one of {', '.join(get_args(Device))}, got {device!r}")
    if device == "cuda":
        require_gpu()


def select_device(device: Device) -> Literal["cpu", "cuda"]:
    """Check `device`, and resolve "auto" to the GPU if it works and to the CPU otherwise."""
    check_device(device)
    if device != "auto":
        return device
    return "cuda" if is_gpu_usable() else "cpu"


@contextmanager
def translate_gpu_memory_errors(cupy: Any) -> Iterator[None]:
    """Convert CuPy's `OutOfMemoryError` to `GpuCapacityError`. The caller passes the imported `cupy` module."""
    try:
        yield
    except cupy.cuda.memory.OutOfMemoryError as error:
        raise GpuCapacityError("the GPU has too little free memory for this operation") from error


def allow_cpu_fallback(error: GpuCapacityError, requested_device: object) -> None:
    """Log that the work moves to the CPU if `requested_device` is "auto". Otherwise, raise `error`."""
    if requested_device != "auto":
        raise error
    log_warning(f"working on the CPU, because {error.cause}")


def with_cpu_fallback(operation: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Decorate an operation so that, with `device="auto"`, it restarts on the CPU if it does not fit on the GPU.

    `device` must be a keyword argument of the operation. Nothing from the first attempt is reused.
    """

    @wraps(operation)
    def run_with_fallback(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        try:
            return operation(*args, **kwargs)
        except GpuCapacityError as error:
            allow_cpu_fallback(error, kwargs.get("device", "auto"))
        # The retry is outside the `except` block, where the traceback would keep the first attempt's arrays alive.
        kwargs["device"] = "cpu"
        return operation(*args, **kwargs)

    return run_with_fallback
