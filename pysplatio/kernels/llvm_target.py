"""Describes the host CPU to LLVM, and links object code into this process."""

from functools import cache
from typing import Any, NamedTuple

import llvmlite
import llvmlite.binding as llvm

ENTRY_POINT_NAME = "pysplatio_kernel"

# Each engine owns the memory of one kernel's machine code, so none may be garbage-collected.
_execution_engines: list[Any] = []


class HostTarget(NamedTuple):
    """The host CPU in LLVM's notation. `features` is comma-separated, as in "+avx2,-avx512f"."""

    triple: str
    cpu_name: str
    features: str


@cache
def get_host_target() -> HostTarget:
    """Initialize LLVM's native backend, and return its description of the host CPU."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return HostTarget(llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())


def has_avx512() -> bool:
    """Return whether the CPU has AVX-512, with which a `Lanes` value fits in one register."""
    return "+avx512f" in get_host_target().features.split(",")


def get_target_id() -> str:
    """Return a string that differs between any two hosts that might not run the same object code."""
    return " ".join((llvmlite.__version__, *get_host_target()))


def create_target_machine() -> Any:
    """Create an LLVM code generator for the host CPU, at the highest optimization level."""
    host = get_host_target()
    return llvm.Target.from_triple(host.triple).create_target_machine(host.cpu_name, host.features, opt=3, jit=True)


def link_object_code(object_code: bytes) -> int:
    """Load `object_code` for the lifetime of the process, and return the address of its entry point."""
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), create_target_machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(object_code))
    engine.finalize_object()
    _execution_engines.append(engine)
    return int(engine.get_function_address(ENTRY_POINT_NAME))
