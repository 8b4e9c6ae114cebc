"""Reads and validates the fields of JSON-like data, with errors that name the invalid entry."""

import json
import reprlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from pysplatio.kernels.dtypes import Doubles
from pysplatio.runtime.errors import ContentError

# Error messages quote at most this many characters of a value from a file.
MAX_QUOTED_VALUE_LENGTH = 60


@contextmanager
def translate_parse_errors(label: str) -> Iterator[None]:
    """Convert the exceptions of a missing or malformed value to a `ContentError` for the entry that `label` names.

    NumPy's floating-point warnings are disabled in the block.
    """
    try:
        with np.errstate(all="ignore"):
            yield
    except KeyError as error:
        raise ContentError(f"{label} has no {error.args[0]}") from None
    except (ValueError, TypeError, IndexError, OverflowError, AttributeError) as error:
        raise ContentError(f"{label}: {error}") from None


def get_float_array(fields: Any, key: str, *shapes: tuple[int, ...]) -> Doubles:
    """Return `fields[key]` as a float64 array. Call this inside `translate_parse_errors`.

    Raises:
        KeyError: If `key` is missing.
        ValueError: If the value is not an array of finite numbers with one of the `shapes`.
    """
    value = None
    try:
        value = fields[key]
        array = np.array(value, np.float64)
    except (ValueError, TypeError):
        array = np.array(np.nan)
    if array.shape not in shapes or not np.isfinite(array).all():
        expected = " x ".join(map(str, shapes[0])) + " numbers" if shapes[0] else "a number"
        single_line_value = " ".join(reprlib.repr(value).split())
        raise ValueError(f"{key} must be {expected}, got {single_line_value[:MAX_QUOTED_VALUE_LENGTH]}")
    return array


def get_float(fields: Any, key: str, default: float | None = None) -> float:
    """Return `fields[key]` as a finite float, with the errors of `get_float_array`.

    If `default` is not None, it is returned for a missing or null value.
    """
    if default is not None and fields.get(key) is None:
        return default
    return float(get_float_array(fields, key, ()))


def parse_json_object(data: bytes, name: str) -> dict[str, Any]:
    """Parse a JSON document whose top-level value must be an object. `name` identifies it in a `ContentError`."""
    try:
        value = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise ContentError(f"{name} is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise ContentError(f"{name} must be a JSON object, got a value of type {type(value).__name__}")
    return value
