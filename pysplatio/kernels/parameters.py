"""Maps a kernel's annotated parameters to the flat argument list of its machine code."""

from collections.abc import Iterable, Iterator
from typing import Any, get_args

import numpy as np


def is_named_tuple_class(value: Any) -> bool:
    """Return whether `value` is a `NamedTuple` class, as opposed to an instance of one."""
    return isinstance(value, type) and issubclass(value, tuple) and hasattr(value, "_fields")


def flatten_parameters(annotations: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield the name and type of each machine-level parameter: `int`, `float`, or the dtype of an array.

    A `NamedTuple` contributes its fields, in order, under names such as `buffers.depths`.
    """
    for name, annotation in annotations.items():
        if name == "return":
            continue
        if is_named_tuple_class(annotation):
            fields = {f"{name}.{field}": field_type for field, field_type in annotation.__annotations__.items()}
            yield from flatten_parameters(fields)
        elif annotation in (int, float):
            yield name, annotation
        else:
            yield name, _get_array_dtype(annotation)


def _get_array_dtype(annotation: Any) -> np.dtype[Any]:
    """Return the dtype of `NDArray[T]`, whose last type argument is `np.dtype[T]` or `T`, by NumPy version."""
    dtype_argument = get_args(annotation)[-1]
    scalar_types = get_args(dtype_argument)
    return np.dtype(scalar_types[0] if scalar_types else dtype_argument)


def flatten_arguments(arguments: Iterable[Any]) -> list[Any]:
    """Replace each tuple by its fields, in the order of `flatten_parameters`."""
    flat_arguments = []
    for argument in arguments:
        if isinstance(argument, tuple):
            flat_arguments += flatten_arguments(argument)
        else:
            flat_arguments.append(argument)
    return flat_arguments
