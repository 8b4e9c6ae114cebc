"""Cholesky factorization and triangular solves of small symmetric systems, for use inside kernels.

Together, the three functions approximate a `target` vector by a vector x that is nonzero only in its first `size`
components, minimizing (x - target)ᵀ M (x - target) + xᵀ diag(ridge) x.

M is a (stride, stride) row-major matrix that starts at `matrices[offset]`. `factor` is the lower-triangular Cholesky
factor L, stored as a (size, size) row-major matrix.
"""

import math

from pysplatio.kernels.dtypes import Floats, float32


def compute_cholesky_factor(
    matrices: Floats, offset: int, stride: int, size: int, ridge: Floats, factor: Floats
) -> None:
    """Compute L such that L Lᵀ is the leading (size, size) block of M plus diag(ridge).

    `ridge` has `size` elements and `factor` has `size * size`. The upper triangle of `factor` is not written.
    """
    for row in range(size):
        for column in range(row + 1):
            residual = matrices[offset + row * stride + column]
            for inner in range(column):
                residual -= factor[row * size + inner] * factor[column * size + inner]
            if column < row:
                factor[row * size + column] = residual / factor[column * size + column]
            else:
                # The lower bound keeps the pivot positive if the matrix is singular.
                factor[row * size + row] = math.sqrt(max(residual + ridge[row], float32(1e-6)))


def forward_substitute_product(
    matrices: Floats, offset: int, stride: int, size: int, factor: Floats, target: Floats, whitened: Floats
) -> None:
    """Compute `whitened` = L⁻¹ M[:size] `target`. The best fit x then satisfies Lᵀ x = `whitened`.

    `target` has `stride` elements and `whitened` has `size`.
    """
    for row in range(size):
        residual = float32(0)
        for column in range(stride):
            residual += matrices[offset + row * stride + column] * target[column]
        for column in range(row):
            residual -= factor[row * size + column] * whitened[column]
        whitened[row] = residual / factor[row * size + row]


def back_substitute_row(factor: Floats, size: int, whitened: Floats, solution: Floats, row: int) -> float:
    """Solve Lᵀ x = `whitened` for x[row], with the components after it taken from `solution[row + 1 : size]`.

    Solving one row at a time lets the caller quantize each component, so that the rest compensate for its error.
    """
    residual = whitened[row]
    for later_row in range(row + 1, size):
        residual -= factor[later_row * size + row] * solution[later_row]
    return residual / factor[row * size + row]
