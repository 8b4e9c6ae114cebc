"""Compiles a kernel's Python source to object code that needs neither Numba nor the Python runtime."""

from functools import cache
from typing import Any

import llvmlite.binding as llvm
import numba
import numpy as np

from pysplatio.kernels import (
    llvm_target,
    lowering,  # noqa: F401 - the import registers the SIMD primitives with Numba
    simd,
)
from pysplatio.kernels.callgraph import rebind_callees
from pysplatio.kernels.parameters import flatten_parameters, is_named_tuple_class

# Division by zero does not raise, FMA contraction is the only fast-math transformation, and every callee is inlined.
NUMBA_OPTIONS = {"error_model": "numpy", "fastmath": {"contract"}, "forceinline": True}


def compile_kernel(function: Any) -> bytes:
    """Compile `function` and its callees for the host CPU.

    Returns:
        An object file whose only exported symbol is `llvm_target.ENTRY_POINT_NAME`.

    Raises:
        TypeError: If the compiled code calls an external function, as it does to raise or to allocate.
    """
    parameter_types = [_get_numba_type(dtype) for _, dtype in flatten_parameters(function.__annotations__)]
    compiled = numba.cfunc(numba.void(*parameter_types), **NUMBA_OPTIONS)(_create_entry_function(function))
    module = llvm.parse_assembly(compiled.inspect_llvm())
    _export_only_entry_point(module, compiled.native_name)

    # Numba has already optimized the module. These passes delete what the entry point does not use.
    target_machine = llvm_target.create_target_machine()
    pass_builder = llvm.create_pass_builder(target_machine, llvm.create_pipeline_tuning_options(speed_level=1))
    pass_builder.getModulePassManager().run(module, pass_builder)

    declared_names = [symbol.name for symbol in module.functions if symbol.is_declaration]
    external_names = [name for name in declared_names if not name.startswith("llvm.")]
    if external_names:
        raise TypeError(f"kernel {function.__name__} must not raise or allocate, but calls {', '.join(external_names)}")
    return bytes(target_machine.emit_object(module))


@cache
def _jit_callee(function: Any) -> Any:
    """Return what Numba should call for `function`. SIMD primitives are unchanged, because `lowering` defines them."""
    if function.__module__ == simd.__name__:
        return function
    return numba.njit(
        rebind_callees(function, _jit_callee), no_cpython_wrapper=True, no_cfunc_wrapper=True, **NUMBA_OPTIONS
    )


def _get_numba_type(parameter_type: Any) -> Any:
    if isinstance(parameter_type, np.dtype):
        return numba.types.CPointer(numba.from_dtype(parameter_type))
    return {int: numba.int64, float: numba.float32}[parameter_type]


def _create_entry_function(function: Any) -> Any:
    """Return a function of flat parameters that rebuilds the `NamedTuple` arguments and calls `function`."""
    if not any(map(is_named_tuple_class, function.__annotations__.values())):
        return rebind_callees(function, _jit_callee)
    namespace = {"body": _jit_callee(function)}
    parameter_names: list[str] = []

    def build_expression(annotation: Any) -> str:
        if not is_named_tuple_class(annotation):
            parameter_names.append(f"argument_{len(parameter_names)}")
            return parameter_names[-1]
        class_name = f"tuple_class_{len(namespace)}"
        namespace[class_name] = annotation
        return f"{class_name}({', '.join(map(build_expression, annotation.__annotations__.values()))})"

    arguments = [build_expression(hint) for name, hint in function.__annotations__.items() if name != "return"]
    # Numba needs a real signature, so the function is generated as source. No text in it comes from a user or a file.
    exec(f"def entry({', '.join(parameter_names)}): body({', '.join(arguments)})", namespace)
    return namespace["entry"]


def _export_only_entry_point(module: Any, entry_name: str) -> None:
    """Rename the symbol `entry_name` to `ENTRY_POINT_NAME`, and give every other definition internal linkage."""
    for symbol in (*module.functions, *module.global_variables):
        if symbol.name == entry_name:
            symbol.name = llvm_target.ENTRY_POINT_NAME
        elif not symbol.is_declaration:
            symbol.linkage = "internal"
