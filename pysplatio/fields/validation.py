"""Validation of the parts of a field. Kernels have no bounds checks, so they rely on whatever passes here."""

import reprlib
from typing import Any, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pysplatio.geometry.vectors import to_numpy
from pysplatio.kernels.dtypes import Doubles
from pysplatio.runtime.errors import ErrorCode, UsageError
from pysplatio.runtime.limits import MAX_GRID_CELL_COUNT

CellMask = NDArray[np.bool_]

# The bound on the absolute value of every number in a field's description.
MAX_FIELD_MAGNITUDE = 1e12
# In cells along one axis.
MAX_GRID_RESOLUTION = 1024


def format_value(value: Any) -> str:
    """Format a value for an error message. The length is limited, because the value can come from a file."""
    return f"{reprlib.repr(value):.80}"


def set_frozen_fields(instance: Any, **values: Any) -> None:
    """Assign attributes of a frozen dataclass."""
    for name, value in values.items():
        object.__setattr__(instance, name, value)


def check_literal_value(value: Any, literal_type: Any, name: str) -> None:
    """Raise `UsageError` unless `value` is one of the strings of `literal_type`."""
    choices = get_args(literal_type)
    if value not in choices:
        raise UsageError(f"{name} must be one of {', '.join(choices)}, got {format_value(value)}")


def validate_weights(values: ArrayLike, dimension_count: int, name: str) -> NDArray[Any]:
    """Return non-empty, finite weights as a contiguous array. Every dtype except float16 becomes float32."""
    array = to_numpy(values)
    array = np.ascontiguousarray(array, np.float16 if array.dtype == np.float16 else np.float32)
    if array.ndim != dimension_count or array.size == 0:
        raise UsageError(f"{name} must be a non-empty {dimension_count}-dimensional array, got shape {array.shape}")
    if not np.isfinite(array).all():
        raise UsageError(f"{name} contains NaN or infinite values, which suggests that training diverged")
    return array


def validate_finite_array(values: ArrayLike, shape: tuple[int, ...], name: str) -> Doubles:
    """Return a float64 copy of `values`, which must have `shape` and magnitudes below `MAX_FIELD_MAGNITUDE`."""
    array = np.array(values, np.float64)
    if array.shape != shape:
        raise UsageError(f"{name} must have shape {shape}, got shape {array.shape}")
    is_valid = np.abs(array) < MAX_FIELD_MAGNITUDE
    if not is_valid.all():
        raise UsageError(
            f"{name} must be finite and below {MAX_FIELD_MAGNITUDE:g} in magnitude, got {array[~is_valid][0]}"
        )
    return array


def validate_finite_float(value: float, name: str) -> float:
    """Return `value` as a float, whose magnitude must be below `MAX_FIELD_MAGNITUDE`."""
    return float(validate_finite_array(value, (), name))


def validate_aabb(values: ArrayLike, name: str) -> Doubles:
    """Return an axis-aligned box with a positive volume as its minimum and maximum corners, shape (2, 3)."""
    corners = validate_finite_array(values, (2, 3), name)
    aabb_min, aabb_max = corners
    if not (aabb_max - aabb_min > 1 / MAX_FIELD_MAGNITUDE).all():
        raise UsageError(f"{name} must be a minimum corner followed by a larger maximum corner, got {corners.tolist()}")
    return corners


def validate_cell_mask(values: ArrayLike, dimension_count: int, name: str) -> CellMask:
    """Return a non-empty grid within the size limits as a contiguous boolean array."""
    cells = np.ascontiguousarray(values, bool)
    if cells.ndim != dimension_count or cells.size == 0:
        raise UsageError(f"{name} must be a non-empty {dimension_count}-dimensional grid, got shape {cells.shape}")
    if cells.size > MAX_GRID_CELL_COUNT or max(cells.shape) > MAX_GRID_RESOLUTION:
        raise UsageError(
            f"{name} must have at most {MAX_GRID_CELL_COUNT:,} cells and {MAX_GRID_RESOLUTION:,} per axis, "
            f"got shape {cells.shape}",
            code=ErrorCode.LIMIT_EXCEEDED,
        )
    return cells
