"""Conversions between quaternions and rotation matrices.

Quaternions are in wxyz order. Matrices act on column vectors.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pysplatio.geometry.vectors import normalize_vectors


def quaternion_to_matrix_entries(w: Any, x: Any, y: Any, z: Any) -> tuple[Any, ...]:
    """Return the nine entries of a unit quaternion's rotation matrix, in row-major order.

    This function runs on NumPy arrays, in CPU kernels and in CUDA kernels.
    """
    return (
        1.0 - 2.0 * (y * y + z * z),
        2.0 * (x * y - w * z),
        2.0 * (x * z + w * y),
        2.0 * (x * y + w * z),
        1.0 - 2.0 * (x * x + z * z),
        2.0 * (y * z - w * x),
        2.0 * (x * z - w * y),
        2.0 * (y * z + w * x),
        1.0 - 2.0 * (x * x + y * y),
    )


def quaternions_to_matrices(quats: NDArray[Any]) -> NDArray[Any]:
    """Convert (..., 4) quaternions of any nonzero length to (..., 3, 3) rotation matrices."""
    entries = quaternion_to_matrix_entries(*np.moveaxis(normalize_vectors(quats), -1, 0))
    return np.stack(entries, axis=-1).reshape(*quats.shape[:-1], 3, 3)


def compute_covariances(quats: NDArray[Any], scales: NDArray[Any]) -> NDArray[Any]:
    """Return the (N, 3, 3) covariances R S Sᵀ Rᵀ of (N, 4) quaternions and (N, 3) standard deviations."""
    scaled_axes = quaternions_to_matrices(quats) * scales[:, None, :]
    return scaled_axes @ scaled_axes.transpose(0, 2, 1)


def matrices_to_quaternions(rotations: NDArray[Any]) -> NDArray[Any]:
    """Convert (..., 3, 3) rotation matrices to (..., 4) unit quaternions whose largest component is positive."""
    (r00, r01, r02), (r10, r11, r12), (r20, r21, r22) = np.moveaxis(rotations, (-2, -1), (0, 1))
    # This is 4 q qᵀ, so each row is a multiple of q. The row of q's largest component has the least rounding error.
    outer_product = np.array(
        [
            [1 + r00 + r11 + r22, r21 - r12, r02 - r20, r10 - r01],
            [r21 - r12, 1 + r00 - r11 - r22, r01 + r10, r02 + r20],
            [r02 - r20, r01 + r10, 1 - r00 + r11 - r22, r12 + r21],
            [r10 - r01, r02 + r20, r12 + r21, 1 - r00 - r11 + r22],
        ]
    )
    largest_component = np.einsum("ii...->i...", outer_product).argmax(axis=0)
    best_row = np.take_along_axis(outer_product, largest_component[None, None], axis=0)[0]
    return normalize_vectors(np.moveaxis(best_row, 0, -1))
