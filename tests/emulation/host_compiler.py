"""Compiles CUDA source for the host with g++. The libraries are cached on disk, for other workers and later runs."""

import ctypes
import fcntl
import hashlib
import os
import re
import subprocess
from functools import cache
from pathlib import Path

SOURCE_DIRECTORY = Path(__file__).parent
CACHE_DIRECTORY = Path(os.environ.get("PYSPLATIO_CACHE_DIR") or SOURCE_DIRECTORY / "__pycache__") / "emulation"

# A fortified longjmp refuses to switch stacks, and so does a shadow stack.
COMPILER_FLAGS = ("-std=c++17", "-shared", "-fPIC", "-fno-gnu-unique", "-U_FORTIFY_SOURCE", "-fcf-protection=none")
# Kernels run almost as fast as with -O1, and compile faster than with -O0 or -O1.
KERNEL_OPTIMIZATION_FLAG = "-Og"
# The scheduler is small, and every thread of every launch goes through it.
SCHEDULER_OPTIMIZATION_FLAG = "-O2"

KERNEL_NAME_PATTERN = re.compile(r'extern "C" __global__ void(?: __launch_bounds__\([^)]*\))?\s+(\w+)')


@cache
def load_scheduler():
    """Load scheduler.cpp. Its symbols are global, so that all kernel libraries share one set of fibers."""
    path = compile_library((SOURCE_DIRECTORY / "scheduler.cpp").read_text(), SCHEDULER_OPTIMIZATION_FLAG)
    scheduler = ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)
    scheduler.launch_grid.restype = ctypes.c_char_p
    return scheduler


@cache
def load_kernel_library(cuda_code):
    """Load CUDA code as a library that exports `describe_NAME` and `run_NAME` for each kernel."""
    load_scheduler()
    exports = [f"EXPORT_KERNEL({name})" for name in KERNEL_NAME_PATTERN.findall(cuda_code)]
    code = "\n".join(['#include "cuda_on_host.h"', cuda_code, *exports])
    return ctypes.CDLL(str(compile_library(code, KERNEL_OPTIMIZATION_FLAG)))


def compile_library(code, optimization_flag):
    """Return the path of a shared library of `code`, and compile it unless it is cached."""
    flags = [*COMPILER_FLAGS, optimization_flag]
    digest = hashlib.sha256(repr([describe_toolchain(), flags, code]).encode()).hexdigest()[:24]
    path = CACHE_DIRECTORY / f"{digest}.so"
    CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
    # A worker that needs the same library waits here, instead of compiling it again.
    with path.with_suffix(".lock").open("w") as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        if not path.exists():
            temporary_path = path.with_suffix(".tmp")
            command = ["g++", *flags, "-I", SOURCE_DIRECTORY, "-x", "c++", "-", "-o", temporary_path]
            result = subprocess.run(command, input=code, capture_output=True, text=True)
            assert result.returncode == 0, result.stderr
            temporary_path.replace(path)
    return path


@cache
def describe_toolchain():
    """Return the text of all that a library depends on, other than its code and flags."""
    compiler = subprocess.run(["g++", "--version"], capture_output=True, text=True, check=True).stdout
    headers = [path.read_text() for path in sorted(SOURCE_DIRECTORY.glob("*.h"))]
    return [os.uname().machine, compiler, *headers]
