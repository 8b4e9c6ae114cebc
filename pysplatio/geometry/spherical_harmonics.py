"""Real spherical harmonics (SH) with the signs and order of 3D Gaussian Splatting (Kerbl et al. 2023).

A basis of degree D has K = (D + 1)² functions, ordered by band l and then by order m from -l to l. Each band is a
polynomial in the components of a unit direction, so the same function runs on NumPy arrays, in CPU kernels and in
CUDA kernels.
"""

from typing import Any

import numpy as np

from pysplatio.kernels.dtypes import Floats, float32

MAX_SH_DEGREE = 4
# The constant basis function of degree 0: 1 / (2 sqrt(pi)).
SH_C0 = 0.28209479177387814
SH_DEGREE_BY_COEFFICIENT_COUNT = {(degree + 1) ** 2: degree for degree in range(MAX_SH_DEGREE + 1)}


def evaluate_sh_band_1(x: Any, y: Any, z: Any) -> tuple[Any, ...]:
    """Return the three basis functions of degree 1 at the unit direction (x, y, z)."""
    return -0.4886025119029199 * y, 0.4886025119029199 * z, -0.4886025119029199 * x


def evaluate_sh_band_2(x: Any, y: Any, z: Any) -> tuple[Any, ...]:
    """Return the five basis functions of degree 2 at the unit direction (x, y, z)."""
    return (
        1.0925484305920792 * x * y,
        -1.0925484305920792 * y * z,
        0.31539156525252005 * (3.0 * z * z - 1.0),
        -1.0925484305920792 * x * z,
        0.5462742152960396 * (x * x - y * y),
    )


def evaluate_sh_band_3(x: Any, y: Any, z: Any) -> tuple[Any, ...]:
    """Return the seven basis functions of degree 3 at the unit direction (x, y, z)."""
    xx = x * x
    yy = y * y
    zz = z * z
    return (
        -0.5900435899266435 * y * (3.0 * xx - yy),
        2.890611442640554 * x * y * z,
        -0.4570457994644658 * y * (5.0 * zz - 1.0),
        0.3731763325901154 * z * (5.0 * zz - 3.0),
        -0.4570457994644658 * x * (5.0 * zz - 1.0),
        1.445305721320277 * z * (xx - yy),
        -0.5900435899266435 * x * (xx - 3.0 * yy),
    )


def evaluate_sh_band_4(x: Any, y: Any, z: Any) -> tuple[Any, ...]:
    """Return the nine basis functions of degree 4 at the unit direction (x, y, z)."""
    xx = x * x
    yy = y * y
    zz = z * z
    return (
        2.5033429417967046 * x * y * (xx - yy),
        -1.7701307697799304 * y * z * (3.0 * xx - yy),
        0.9461746957575601 * x * y * (7.0 * zz - 1.0),
        -0.6690465435572892 * y * z * (7.0 * zz - 3.0),
        0.10578554691520431 * (zz * (35.0 * zz - 30.0) + 3.0),
        -0.6690465435572892 * x * z * (7.0 * zz - 3.0),
        0.47308734787878004 * (xx - yy) * (7.0 * zz - 1.0),
        -1.7701307697799304 * x * z * (xx - 3.0 * yy),
        0.6258357354491761 * (xx * (xx - 3.0 * yy) - yy * (3.0 * xx - yy)),
    )


def write_sh_basis(degree: int, x: float, y: float, z: float, basis: Floats, offset: int) -> None:
    """In a kernel, write the K basis functions at the unit direction (x, y, z) to `basis[offset : offset + K]`."""
    # The bands are unrolled because CuPy's transpiler can index a tuple only with a constant.
    basis[offset] = float32(SH_C0)
    if degree >= 1:
        band_1 = evaluate_sh_band_1(x, y, z)
        basis[offset + 1] = band_1[0]
        basis[offset + 2] = band_1[1]
        basis[offset + 3] = band_1[2]
    if degree >= 2:
        band_2 = evaluate_sh_band_2(x, y, z)
        basis[offset + 4] = band_2[0]
        basis[offset + 5] = band_2[1]
        basis[offset + 6] = band_2[2]
        basis[offset + 7] = band_2[3]
        basis[offset + 8] = band_2[4]
    if degree >= 3:
        band_3 = evaluate_sh_band_3(x, y, z)
        basis[offset + 9] = band_3[0]
        basis[offset + 10] = band_3[1]
        basis[offset + 11] = band_3[2]
        basis[offset + 12] = band_3[3]
        basis[offset + 13] = band_3[4]
        basis[offset + 14] = band_3[5]
        basis[offset + 15] = band_3[6]
    if degree >= 4:
        band_4 = evaluate_sh_band_4(x, y, z)
        basis[offset + 16] = band_4[0]
        basis[offset + 17] = band_4[1]
        basis[offset + 18] = band_4[2]
        basis[offset + 19] = band_4[3]
        basis[offset + 20] = band_4[4]
        basis[offset + 21] = band_4[5]
        basis[offset + 22] = band_4[6]
        basis[offset + 23] = band_4[7]
        basis[offset + 24] = band_4[8]


def evaluate_sh_basis(directions: Any, degree: int) -> Any:
    """Return the (N, K) basis functions at (N, 3) unit directions."""
    band_functions = (evaluate_sh_band_1, evaluate_sh_band_2, evaluate_sh_band_3, evaluate_sh_band_4)
    columns = [np.full(len(directions), SH_C0)]
    for evaluate_band in band_functions[:degree]:
        columns.extend(evaluate_band(*directions.T))
    return np.stack(columns, axis=1)


def resize_sh_coefficients(sh: Floats, degree: int) -> Floats:
    """Return a copy of (N, K, 3) coefficients that is truncated or zero-padded to `degree`."""
    coefficient_count = (degree + 1) ** 2
    truncated = sh[:, :coefficient_count]
    padding = coefficient_count - truncated.shape[1]
    return np.pad(truncated, ((0, 0), (0, padding), (0, 0)))


def rgb_to_sh_dc(rgb: Any) -> Any:
    """Convert colors to degree-0 (DC) coefficients. In 3DGS, a coefficient of 0 is a color of 0.5."""
    return (rgb - 0.5) / SH_C0


def sh_dc_to_rgb(sh_dc: Any) -> Any:
    """Convert degree-0 (DC) coefficients to colors, which are not clipped."""
    return sh_dc * SH_C0 + 0.5
