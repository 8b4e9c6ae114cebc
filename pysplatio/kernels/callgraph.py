"""Walks the call graph of an undecorated Python function, so that one source can be compiled by Numba or by CuPy."""

from collections.abc import Callable
from types import FunctionType
from typing import Any


def get_referenced_globals(function: Any) -> dict[str, Any]:
    """Return the module-level values that `function` refers to, by name."""
    return {name: function.__globals__[name] for name in function.__code__.co_names if name in function.__globals__}


def rebind_callees(function: Any, translate: Callable[[Any], Any]) -> Any:
    """Return a copy of `function` in which each Python function that it refers to is `translate(callee)`."""
    translated_callees = {
        name: translate(value)
        for name, value in get_referenced_globals(function).items()
        if isinstance(value, FunctionType)
    }
    return FunctionType(function.__code__, function.__globals__ | translated_callees, function.__name__)


def find_reachable_functions(function: Any) -> list[Any]:
    """Return `function` and every Python function that it calls directly or indirectly, in breadth-first order."""
    reachable = [function]
    # The list is also the queue: the loop continues over the callees that it appends.
    for caller in reachable:
        for value in get_referenced_globals(caller).values():
            if isinstance(value, FunctionType) and value not in reachable:
                reachable.append(value)
    return reachable
