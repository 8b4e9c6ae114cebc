"""Converts stored Gaussian parameters to the activated values that rendering and quantization need.

Activation also repairs or drops invalid rows, and counts them. Lossless conversions never activate.
"""

import math
from collections import Counter
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pysplatio.geometry.spherical_harmonics import SH_DEGREE_BY_COEFFICIENT_COUNT
from pysplatio.kernels import kernel
from pysplatio.kernels.dtypes import Doubles, Floats
from pysplatio.runtime.log import format_count
from pysplatio.runtime.threads import parallel_map, split_into_balanced_slices
from pysplatio.scene.splats import FILTER_3D_COLUMN, IDENTITY_QUATERNION, Splats, take_rows

ROWS_PER_JOB = 2**16


class Repair(StrEnum):
    """A correction that activation makes to a Gaussian. The members are the keys of the repair counters."""

    DROP_NON_FINITE = auto()
    DROP_ZERO_FILLED = auto()
    RESET_ZERO_QUATERNION = auto()
    APPLY_FILTER_3D = auto()


REPAIR_MESSAGES = {
    Repair.DROP_NON_FINITE: "dropped {gaussians} with NaN or infinite values",
    Repair.DROP_ZERO_FILLED: "dropped {gaussians} filled with zeros",
    Repair.RESET_ZERO_QUATERNION: "left {gaussians} with a zero quaternion unrotated",
    Repair.APPLY_FILTER_3D: "applied filter_3D to {gaussians}",
}


@dataclass(frozen=True)
class ActivatedSplats:
    """N Gaussians after activation, as float32 arrays in which every value is finite.

    Attributes:
        means: (N, 3) centers, relative to the scene's origin.
        scales: (N, 3) standard deviations. The third is 0 for a surfel, unless `filter_3D` widened it.
        quats: (N, 4) unit quaternions in wxyz order.
        opacities: (N,) opacities, as `Splats.opacities` defines them.
        sh: (N, K, 3) SH coefficients.
        source_rows: The slice or boolean mask that selects these Gaussians from the `Splats` that were activated.
            Only `activate_splats` is certain to set it, and indexing resets it to None.
    """

    means: Floats
    scales: Floats
    quats: Floats
    opacities: Floats
    sh: Floats
    source_rows: Any = None

    def __len__(self) -> int:
        return len(self.means)

    def __getitem__(self, rows: slice | NDArray[Any]) -> "ActivatedSplats":
        return ActivatedSplats(
            means=take_rows(self.means, rows),
            scales=take_rows(self.scales, rows),
            quats=take_rows(self.quats, rows),
            opacities=take_rows(self.opacities, rows),
            sh=take_rows(self.sh, rows),
        )

    @property
    def sh_dc(self) -> Floats:
        """A contiguous (N, 3) copy of the degree-0 coefficients."""
        # Copying each RGB triple as one 12-byte item is faster than NumPy's inner loop over three floats.
        return self.sh.view("V12")[:, 0].copy().view(np.float32)

    @property
    def areas(self) -> Doubles:
        """The (N,) float64 products of each Gaussian's two largest standard deviations."""
        x, y, z = self.scales.T.astype(np.float64)
        return np.maximum(np.maximum(x * y, y * z), z * x)

    @property
    def sh_degree(self) -> int:
        """The degree of the spherical harmonics."""
        return SH_DEGREE_BY_COEFFICIENT_COUNT[self.sh.shape[1]]


@kernel
def normalize_quaternions(quats: Floats, count: int, unit_quats: Floats, lengths: Floats) -> None:
    """Divide each quaternion by its length. A zero quaternion becomes NaN.

    `quats` and `unit_quats` have `4 * count` elements, and `lengths` has `count`.
    """
    for row in range(count):
        offset = 4 * row
        w = quats[offset]
        x = quats[offset + 1]
        y = quats[offset + 2]
        z = quats[offset + 3]
        length = math.sqrt(w * w + x * x + y * y + z * z)
        lengths[row] = length
        unit_quats[offset] = w / length
        unit_quats[offset + 1] = x / length
        unit_quats[offset + 2] = y / length
        unit_quats[offset + 3] = z / length


def activate_splats(splats: Splats) -> tuple[ActivatedSplats, Counter[Repair]]:
    """Activate `splats` on the calling thread.

    Returns:
        The valid Gaussians, and the number of rows that each `Repair` affected. Zero counts are omitted.
    """
    repair_counts: Counter[Repair] = Counter()
    with np.errstate(all="ignore"):
        scales = splats.scales
        opacities = splats.opacities
        filter_radii = splats.extras.get(FILTER_3D_COLUMN)
        if filter_radii is not None:
            scales, opacities = _apply_filter_3d(scales, opacities, filter_radii.astype(np.float32))
            repair_counts[Repair.APPLY_FILTER_3D] = len(splats)

        quats = np.empty((len(splats), 4), np.float32)
        quat_lengths = np.empty(len(splats), np.float32)
        normalize_quaternions(np.ascontiguousarray(splats.quats, np.float32), len(splats), quats, quat_lengths)
        has_zero_quat = quat_lengths == 0
        is_zero_filled = has_zero_quat.copy()
        if has_zero_quat.any():
            # Trainers normalize a zero quaternion to zero, whose rotation matrix is the identity.
            quats[has_zero_quat] = IDENTITY_QUATERNION
            is_zero_filled &= ~splats.means.any(axis=1) & ~splats.log_scales.any(axis=1)

        is_finite = _find_finite_rows([splats.means, scales, quats, opacities, splats.sh, quat_lengths])

    is_valid = is_finite & ~is_zero_filled
    repair_counts[Repair.DROP_NON_FINITE] = len(splats) - int(np.count_nonzero(is_finite))
    repair_counts[Repair.DROP_ZERO_FILLED] = int(np.count_nonzero(is_finite & is_zero_filled))
    repair_counts[Repair.RESET_ZERO_QUATERNION] = int(np.count_nonzero(is_valid & has_zero_quat))

    # A slice avoids copying the arrays.
    rows = slice(None) if is_valid.all() else is_valid
    activated = ActivatedSplats(
        means=take_rows(splats.means, rows),
        scales=take_rows(scales, rows),
        quats=take_rows(quats, rows),
        opacities=take_rows(opacities, rows),
        sh=take_rows(splats.sh, rows),
        source_rows=rows,
    )
    return activated, +repair_counts


def activate_splats_parallel(splats: Splats) -> tuple[ActivatedSplats, Counter[Repair]]:
    """Like `activate_splats`, but use all threads. The result's `source_rows` may be None."""
    if len(splats) <= ROWS_PER_JOB:
        return activate_splats(splats)
    jobs = split_into_balanced_slices(len(splats), ROWS_PER_JOB)
    results = parallel_map(lambda rows: activate_splats(splats[rows]), jobs)
    parts, part_repair_counts = zip(*results, strict=True)

    # Activation does not change the means or the SH, so they need no copy unless rows were dropped.
    has_all_rows = sum(map(len, parts)) == len(splats)
    arrays = {"means": splats.means, "sh": splats.sh} if has_all_rows else {}
    changed_names = [name for name in ("means", "scales", "quats", "opacities", "sh") if name not in arrays]
    changed_arrays = parallel_map(lambda name: np.concatenate([getattr(part, name) for part in parts]), changed_names)
    arrays.update(zip(changed_names, changed_arrays, strict=True))
    return ActivatedSplats(**arrays), sum(part_repair_counts, Counter[Repair]())


def format_repair_counts(repair_counts: Counter[Repair]) -> str:
    """Describe the number of rows per `Repair` in one line. The result is empty if there were no repairs."""
    return "; ".join(
        REPAIR_MESSAGES[repair].format(gaussians=format_count(count, "Gaussian"))
        for repair, count in repair_counts.items()
    )


def _apply_filter_3d(scales: Floats, opacities: Floats, filter_radii: Floats) -> tuple[Floats, Floats]:
    """Apply Mip-Splatting's 3D smoothing filter (Yu et al. 2024), and return the new scales and opacities.

    The filter widens each axis, and lowers the opacity so that the Gaussian's integral does not change.
    """
    filtered_scales = np.hypot(scales, filter_radii[:, None])
    volume_ratios = np.where(filtered_scales > 0, scales / filtered_scales, 1).prod(axis=1)
    return filtered_scales, opacities * volume_ratios


def _find_finite_rows(arrays: list[Floats]) -> NDArray[np.bool_]:
    """Return the (N,) mask of the rows that are finite in all of the (N, ...) arrays."""
    is_row_finite = np.ones(len(arrays[0]), bool)
    for array in arrays:
        is_value_finite = np.isfinite(array)
        # The reduction per row is much slower than the reduction of the whole array, and is rarely needed.
        if not is_value_finite.all():
            is_row_finite &= is_value_finite.reshape(len(array), -1).all(axis=1)
    return is_row_finite
