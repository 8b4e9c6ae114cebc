"""Assembles the code of a .cu file, with the constants that it takes from Python. This module does not need CuPy."""

import re
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

WARP_SIZE = 32
DEFAULT_THREADS_PER_BLOCK = 256

# The NumPy type of each parameter of a kernel, in order. It is None for an array.
ParameterTypes = dict[str, Any]

_SCALAR_TYPES = {"int": np.int32, "unsigned": np.uint32, "float": np.float32}
_INCLUDE_PATTERN = re.compile(r'#include "(?P<path>.+)"')
_COMMENT_PATTERN = re.compile(r"//.*")
_CONSTANT_PATTERN = re.compile(r"\b[A-Z][A-Z0-9_]+\b")
_KERNEL_PATTERN = re.compile(
    r'extern "C" __global__ void __launch_bounds__\(THREADS_PER_BLOCK\)\s+(?P<name>\w+)\((?P<parameters>[^)]*)\)'
)


@dataclass(frozen=True, eq=False)
class CudaSource:
    """A .cu file whose kernels are declared `extern "C" __global__ void __launch_bounds__(THREADS_PER_BLOCK)`.

    Attributes:
        path: The .cu file.
        constant_modules: The modules whose upper-case `int` and `float` constants the file may use by name.
            `WARP_SIZE` and `THREADS_PER_BLOCK` are always available.
        threads_per_block: The block size of every kernel in the file.
    """

    path: Path
    constant_modules: tuple[ModuleType, ...] = ()
    threads_per_block: int = DEFAULT_THREADS_PER_BLOCK

    def generate_code(self) -> str:
        """Return one translation unit: a header of `constexpr` values, then the file with its includes expanded.

        CuPy caches binaries by this text, so it recompiles after an edit to any header or constant.
        """
        code = _expand_includes(self.path)
        constants = [("WARP_SIZE", WARP_SIZE), ("THREADS_PER_BLOCK", self.threads_per_block)]
        for module in self.constant_modules:
            constants += vars(module).items()
        used_names = set(_CONSTANT_PATTERN.findall(_COMMENT_PATTERN.sub("", code)))
        # The set merges a constant that one module imports from another. Two values for one name fail to compile.
        definitions = {
            _format_constant(name, value)
            for name, value in constants
            if name in used_names and isinstance(value, int | float)
        }
        return "\n".join([*sorted(definitions), code])


def parse_kernel_parameters(code: str) -> dict[str, ParameterTypes]:
    """Return the parameters of each kernel that `code` defines, by kernel name."""
    return {
        match["name"]: dict(map(_parse_parameter, match["parameters"].split(",")))
        for match in _KERNEL_PATTERN.finditer(code)
    }


def _parse_parameter(declaration: str) -> tuple[str, Any]:
    type_name, name = declaration.strip().rsplit(maxsplit=1)
    return name, None if "*" in type_name else _SCALAR_TYPES[type_name]


def _expand_includes(path: Path) -> str:
    return _INCLUDE_PATTERN.sub(lambda match: _expand_includes(path.parent / match["path"]), path.read_text("utf-8"))


def _format_constant(name: str, value: float) -> str:
    if isinstance(value, int):
        # Braces make it an error if the value does not fit.
        return f"constexpr int {name}{{{value}}};"
    # The literal is the exact value that NumPy rounds to, so the compiler does not round it again.
    return f"constexpr float {name}{{{float(np.float32(value))!r}f}};"
