"""The `kernel` decorator, which compiles a function on first use, caches the object code and calls it with ctypes."""

import ctypes
import inspect
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, Generic, ParamSpec

from pysplatio.kernels.callgraph import find_reachable_functions, get_referenced_globals
from pysplatio.kernels.parameters import flatten_arguments, flatten_parameters, is_named_tuple_class
from pysplatio.runtime.log import logger
from pysplatio.runtime.threads import register_after_fork

Parameters = ParamSpec("Parameters")

# An edit to one of these modules can change the object code of any kernel.
COMPILER_SOURCE_FILENAMES = ("compiler.py", "lowering.py", "numba_extension.py", "llvm_target.py")
CACHE_KEY_HEX_DIGITS = 24
SCALAR_C_TYPES: dict[Any, Any] = {int: ctypes.c_int64, float: ctypes.c_float}

_load_lock = threading.Lock()
_registered_kernels: list["Kernel[...]"] = []
_log_warning_once = cache(logger.warning)


def _reset_load_lock() -> None:
    """Replace the lock in a forked child, where the thread that held it does not exist."""
    global _load_lock
    _load_lock = threading.Lock()


register_after_fork(_reset_load_lock)


class Kernel(Generic[Parameters]):
    """A function that runs as machine code, without the GIL.

    Each parameter is annotated as `int` (int64), `float` (float32), an array type from `dtypes`, or a `NamedTuple` of
    these. A call checks the dtype and contiguity of each array, but not its length.

    Attributes:
        function: The undecorated Python function.
    """

    def __init__(self, function: Callable[Parameters, None]) -> None:
        self.function = function
        self._signature = inspect.signature(function)
        self._parameter_types = dict(flatten_parameters(function.__annotations__))
        self._entry_point: Any = None

    def __call__(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> None:
        if self._entry_point is None:
            self.load_object_code()
        arguments = flatten_arguments(self._signature.bind(*args, **kwargs).args if kwargs else args)
        bindings = zip(arguments, self._parameter_types.items(), strict=True)
        self._entry_point(*(_marshal_argument(value, name, dtype) for value, (name, dtype) in bindings))

    def load_object_code(self) -> None:
        """Load the kernel into this process, compiling it first if the disk cache does not have it."""
        from pysplatio.kernels import disk_cache, llvm_target

        with _load_lock:
            if self._entry_point is not None:
                return
            filename = f"{self.function.__name__}-{self._compute_cache_key(llvm_target.get_target_id())}.kernel"
            object_code = disk_cache.read_object_code(filename) or self._compile_and_cache(filename)
            c_types = [SCALAR_C_TYPES.get(dtype, ctypes.c_void_p) for dtype in self._parameter_types.values()]
            prototype = ctypes.CFUNCTYPE(None, *c_types)
            self._entry_point = prototype(llvm_target.link_object_code(object_code))

    def _compile_and_cache(self, filename: str) -> bytes:
        _log_warning_once("compiling kernels for this CPU, which takes a few seconds and is done once")
        from pysplatio.kernels import disk_cache
        from pysplatio.kernels.compiler import compile_kernel

        object_code = compile_kernel(self.function)
        if not disk_cache.write_object_code(filename, object_code):
            _log_warning_once(
                "no kernel cache directory is writable, so every run compiles again; "
                "set PYSPLATIO_CACHE_DIR to a writable directory"
            )
        return object_code

    def _compute_cache_key(self, target_id: str) -> str:
        """Hash the target CPU, the compiler's source, and every function and constant that the kernel uses."""
        import hashlib

        digest = hashlib.sha256(f"{target_id} {self._parameter_types}".encode())
        source_paths = [Path(__file__).with_name(filename) for filename in COMPILER_SOURCE_FILENAMES]
        for function in find_reachable_functions(self.function):
            source_paths.append(Path(function.__code__.co_filename))
            digest.update(repr(_find_referenced_constants(function)).encode())
        for source_path in dict.fromkeys(source_paths):
            digest.update(source_path.read_bytes())
        return digest.hexdigest()[:CACHE_KEY_HEX_DIGITS]


def _find_referenced_constants(function: Any) -> list[Any]:
    """Return the constants that Numba compiles into `function`, and the field names of the `NamedTuple`s it builds."""
    values = list(get_referenced_globals(function).values())
    modules = [value for value in values if isinstance(value, ModuleType)]
    for module in modules:
        # `co_names` includes attribute names, so this finds constants such as `layout.FOCAL_X`.
        values += [vars(module).get(name) for name in function.__code__.co_names]
    constants = [value for value in values if isinstance(value, int | float | tuple)]
    return constants + [value._fields for value in values if is_named_tuple_class(value)]


def _marshal_argument(value: Any, name: str, parameter_type: Any) -> Any:
    """Return a scalar unchanged, or the address of an array after checking its dtype and contiguity."""
    if parameter_type is int or parameter_type is float:
        return value
    if value.dtype != parameter_type or not value.flags.c_contiguous:
        raise TypeError(
            f"kernel parameter {name} must be a contiguous {parameter_type} array, "
            f"got dtype {value.dtype} with strides {value.strides}"
        )
    return value.ctypes.data


def kernel(function: Callable[Parameters, None]) -> Kernel[Parameters]:
    """Decorate `function` so that it is compiled on first use, together with the Python functions that it calls.

    The annotations determine the C signature; see `Kernel`. The code must not raise exceptions or allocate memory.
    """
    new_kernel = Kernel(function)
    _registered_kernels.append(new_kernel)
    return new_kernel


def load_kernels() -> int:
    """Load or compile every kernel in the modules imported so far, and return the kernel count."""
    for registered_kernel in _registered_kernels:
        registered_kernel.load_object_code()
    return len(_registered_kernels)
