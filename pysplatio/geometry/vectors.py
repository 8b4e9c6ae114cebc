"""Conversion, validation and normalization of arrays and 3D vectors."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from pysplatio.kernels.dtypes import Doubles
from pysplatio.runtime.errors import UsageError

Float3 = tuple[float, float, float]

# The Z axis is too close to the up direction to define a basis if the cosine between them is at least this.
NEARLY_PARALLEL_COSINE = 0.9


def to_numpy(values: Any, dtype: DTypeLike | None = None) -> NDArray[Any]:
    """Like `np.asarray`, but also accept PyTorch tensors and CuPy arrays on any device. Copy only if necessary."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        if "bfloat" in str(values.dtype):
            # NumPy has no bfloat16.
            values = values.float()
    elif hasattr(values, "__cuda_array_interface__") and hasattr(values, "get"):
        values = values.get()
    return np.asarray(values, dtype)


def normalize_vectors(vectors: NDArray[Any]) -> NDArray[Any]:
    """Scale the vectors along the last axis to unit length. A zero vector becomes NaN."""
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def parse_vector3(value: ArrayLike, name: str) -> Doubles:
    """Convert the argument `name` to a new (3,) float64 array. Raise `UsageError` unless it is three finite numbers."""
    vector = to_numpy(value).astype(np.float64)
    if vector.shape != (3,) or not np.isfinite(vector).all():
        raise UsageError(f"{name} must be three finite numbers, got {vector.tolist()}")
    return vector


def parse_float3(value: ArrayLike, name: str) -> Float3:
    """Like `parse_vector3`, but return a tuple of Python floats."""
    x, y, z = parse_vector3(value, name).tolist()
    return x, y, z


def build_basis_from_up(up: ArrayLike) -> Doubles:
    """Return a right-handed orthonormal (3, 3) basis whose rows are the right, forward and up directions.

    Forward is as close to +Z as possible, or to +Y if `up` is nearly parallel to the Z axis.
    """
    unit_up = normalize_vectors(np.asarray(up, np.float64))
    approximate_forward = (0, 0, 1) if abs(unit_up[2]) < NEARLY_PARALLEL_COSINE else (0, 1, 0)
    right = normalize_vectors(np.cross(approximate_forward, unit_up))
    forward = np.cross(unit_up, right)
    return np.array([right, forward, unit_up])
