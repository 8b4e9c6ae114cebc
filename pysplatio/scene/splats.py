"""A set of Gaussians, in the parameterization that trainers optimize and store."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pysplatio.geometry.rotations import compute_covariances
from pysplatio.geometry.spherical_harmonics import SH_DEGREE_BY_COEFFICIENT_COUNT, rgb_to_sh_dc, sh_dc_to_rgb
from pysplatio.geometry.vectors import to_numpy
from pysplatio.kernels.dtypes import Floats
from pysplatio.runtime.errors import UsageError

SPLAT_ATTRIBUTE_NAMES = ("means", "log_scales", "quats", "opacity_logits", "sh")
IDENTITY_QUATERNION = (1, 0, 0, 0)

# The extra column of activated opacities. Unlike a logit, it can represent values above 1.
LINEAR_OPACITY_COLUMN = "opacity_linear"
# The extra column with the standard deviation of Mip-Splatting's 3D smoothing filter, in scene units.
FILTER_3D_COLUMN = "filter_3D"
NORMAL_COLUMNS = ["nx", "ny", "nz"]

# In float32, the sigmoid of this logit is 1.
MAX_OPACITY_LOGIT = 17
# A Gaussian with this log scale is indistinguishable from one with a scale of 0.
MIN_LOG_SCALE = -30
# The linear opacity column is used only where it agrees with the logit to within this tolerance.
LINEAR_OPACITY_TOLERANCE = 1e-4

# An index, a slice, a boolean mask, or a sequence of indices.
RowSelector = int | slice | NDArray[Any] | list[int]


def take_rows(array: NDArray[Any], rows: RowSelector) -> NDArray[Any]:
    """Select along the first axis, which is kept even for a single index. Only a slice returns a view."""
    if isinstance(rows, slice):
        return array[rows]
    selector = np.atleast_1d(rows)
    if selector.dtype == bool:
        return array[selector]
    # For entire rows, `take` is several times faster than indexing.
    return array.take(selector.astype(np.intp, copy=False), axis=0)


def sigmoid(logits: NDArray[Any]) -> Floats:
    """Convert logits to float32 opacities."""
    with np.errstate(over="ignore"):
        return np.asarray(1 / (1 + np.exp(-logits)), np.float32)


def logit(opacities: ArrayLike) -> Floats:
    """Convert opacities to float32 logits, which are infinite for opacities outside the open interval (0, 1)."""
    clipped = np.clip(np.asarray(opacities, np.float32), 0, 1)
    with np.errstate(divide="ignore"):
        return np.asarray(np.log(clipped / (1 - clipped)), np.float32)


def compute_log_scales(scales: ArrayLike) -> Floats:
    """Return the float32 natural logarithms of the absolute scales. A scale of 0 gives negative infinity."""
    with np.errstate(divide="ignore"):
        return np.asarray(np.log(np.abs(scales)), np.float32)


def compute_clamped_logits(opacities: ArrayLike) -> Floats:
    """Like `logit`, but with a magnitude of at most `MAX_OPACITY_LOGIT`."""
    return logit(opacities).clip(-MAX_OPACITY_LOGIT, MAX_OPACITY_LOGIT)


def compute_clamped_log_scales(scales: ArrayLike) -> Floats:
    """Like `compute_log_scales`, but never below `MIN_LOG_SCALE`."""
    return np.maximum(compute_log_scales(scales), MIN_LOG_SCALE)


@dataclass(eq=False, repr=False)
class Splats:
    """N Gaussians, stored before activation as in 3DGS and gsplat.

    The constructor accepts NumPy arrays, PyTorch tensors and CuPy arrays on any device. It converts the five
    attributes to contiguous float32 NumPy arrays, and shares the memory of those that need no conversion. Values may
    be NaN or infinite; see `repair`.

    `len(splats)` is N, and `splats[rows]` selects Gaussians. The properties `scales`, `opacities`, `colors` and
    `covariances` compute new arrays, so writing to those has no effect: edit the attributes instead.

    Attributes:
        means: The centers, in scene units and relative to `Scene.origin`. Shape (N, 3).
        log_scales: The natural logarithms of the standard deviations along the local axes. Shape (N, 3), or (N, 2)
            for flat surfels.
        quats: The rotations from local to world axes, as wxyz quaternions that need not be normalized. Shape (N, 4).
        opacity_logits: The opacities before the sigmoid. Shape (N,).
        sh: The RGB spherical-harmonic coefficients, with the signs and order of 3DGS. Shape (N, K, 3), where
            K = (degree + 1)² for a degree from 0 to 4. `sh[:, 0]` is the DC term.
        extras: Further columns by name, each of shape (N,). A column keeps its integer or floating-point dtype, and
            booleans become uint8. "nx", "ny" and "nz" are normals, "filter_3D" is Mip-Splatting's 3D filter, and
            "opacity_linear" is described under `opacities`.

    Raises:
        UsageError: If an array has the wrong shape, or an extra column is not numeric.
    """

    means: Floats
    log_scales: Floats
    quats: Floats
    opacity_logits: Floats
    sh: Floats
    extras: dict[str, NDArray[Any]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in SPLAT_ATTRIBUTE_NAMES:
            setattr(self, name, np.ascontiguousarray(to_numpy(getattr(self, name)), np.float32))
        count = len(self.means)
        allowed_shapes: dict[str, list[tuple[int, ...]]] = {
            "means": [(count, 3)],
            "log_scales": [(count, 3), (count, 2)],
            "quats": [(count, 4)],
            "opacity_logits": [(count,)],
            "sh": [(count, coefficient_count, 3) for coefficient_count in SH_DEGREE_BY_COEFFICIENT_COUNT],
        }
        for name, shapes in allowed_shapes.items():
            shape = getattr(self, name).shape
            if shape not in shapes:
                raise UsageError(f"{name} must have shape {' or '.join(map(str, shapes))}, got {shape}")
        self.extras = {name: validate_column(name, column, count) for name, column in self.extras.items()}

    @classmethod
    def from_activated(
        cls, means: ArrayLike, scales: ArrayLike, quats: ArrayLike, opacities: ArrayLike, colors: ArrayLike
    ) -> "Splats":
        """Create Gaussians from activated values, such as the arguments of gsplat's `rasterization`.

        Args:
            means: The centers, in scene units. Shape (N, 3).
            scales: The standard deviations, in scene units. Shape (N, 3), or (N, 2) for surfels.
            quats: The rotations, as wxyz quaternions that need not be normalized. Shape (N, 4).
            opacities: The opacities, which are clipped to [0, 1]. Shape (N,).
            colors: Either RGB colors, nominally in [0, 1], with shape (N, 3), or SH coefficients with shape (N, K, 3).

        Returns:
            The Gaussians. A scale of 0 gives an infinite log scale, and an opacity of 0 or 1 gives an infinite logit.
            Both are valid.

        Raises:
            UsageError: If an array has the wrong shape.
        """
        rgb_or_sh = to_numpy(colors)
        return cls(
            means=to_numpy(means),
            log_scales=compute_log_scales(to_numpy(scales)),
            quats=to_numpy(quats),
            opacity_logits=logit(to_numpy(opacities)),
            sh=rgb_to_sh_dc(rgb_or_sh)[:, None] if rgb_or_sh.ndim == 2 else rgb_or_sh,
        )

    @classmethod
    def create_empty(
        cls, scale_count: int = 3, sh_coefficient_count: int = 1, extras: dict[str, NDArray[Any]] | None = None
    ) -> "Splats":
        """Create a set of no Gaussians, which only describes a layout of columns.

        Args:
            scale_count: The number of log scales: 3, or 2 for surfels.
            sh_coefficient_count: The number K of SH coefficients per color channel: 1, 4, 9, 16 or 25.
            extras: The extra columns, as arrays of shape (0,).

        Returns:
            Gaussians with N = 0.

        Raises:
            UsageError: If a count has another value, or an extra column is not empty and numeric.
        """
        return cls(
            means=np.empty((0, 3), np.float32),
            log_scales=np.empty((0, scale_count), np.float32),
            quats=np.empty((0, 4), np.float32),
            opacity_logits=np.empty(0, np.float32),
            sh=np.empty((0, sh_coefficient_count, 3), np.float32),
            extras=extras or {},
        )

    def __len__(self) -> int:
        return len(self.means)

    def __getitem__(self, rows: RowSelector) -> "Splats":
        """Select Gaussians, with their extra columns.

        Args:
            rows: An index, a slice, a boolean mask of shape (N,), or a sequence of indices.

        Returns:
            The selected Gaussians; a single index gives N = 1. A slice with a step of 1 shares memory with `self`.

        Raises:
            IndexError: If an index is out of range, or a mask has the wrong length.
        """
        if not isinstance(rows, slice):
            rows = to_numpy(rows)
        extras = {name: take_rows(column, rows) for name, column in self.extras.items()}
        attributes = {name: take_rows(array, rows) for name, array in self.get_attributes().items()}
        return Splats(**attributes, extras=extras)

    def __repr__(self) -> str:
        extras = f", extras {list(self.extras)}" if self.extras else ""
        return f"<Splats: {len(self):,} Gaussians, SH degree {self.sh_degree}{extras}>"

    def get_attributes(self) -> Mapping[str, Floats]:
        """Get the five attributes that every Gaussian has.

        Returns:
            `means`, `log_scales`, `quats`, `opacity_logits` and `sh` by name, in that order. They are not copied.
        """
        return {name: getattr(self, name) for name in SPLAT_ATTRIBUTE_NAMES}

    def get_columns(self) -> list[NDArray[Any]]:
        """Get all arrays.

        Returns:
            The arrays of `get_attributes`, followed by those of `extras`. They are not copied.
        """
        return [*self.get_attributes().values(), *self.extras.values()]

    def allocate_rows(self, count: int) -> "Splats":
        """Allocate Gaussians with the same columns and dtypes as these.

        Args:
            count: The number of Gaussians to allocate.

        Returns:
            New Gaussians whose values are uninitialized.
        """
        attributes = {
            name: np.empty((count, *array.shape[1:]), np.float32) for name, array in self.get_attributes().items()
        }
        extras = {name: np.empty(count, column.dtype) for name, column in self.extras.items()}
        return Splats(**attributes, extras=extras)

    @property
    def sh_degree(self) -> int:
        """The degree of the spherical harmonics, from 0 to 4."""
        return SH_DEGREE_BY_COEFFICIENT_COUNT[self.sh.shape[1]]

    @property
    def scales(self) -> Floats:
        """The (N, 3) standard deviations along the local axes, in scene units. The third is 0 for surfels."""
        with np.errstate(over="ignore"):
            scales: Floats = np.exp(self.log_scales)
        return scales if scales.shape[1] == 3 else np.pad(scales, ((0, 0), (0, 1)))

    @property
    def opacities(self) -> Floats:
        """The (N,) activated opacities, normally in [0, 1].

        An "opacity_linear" extra column can give opacities above 1. It is used only in the rows where its value,
        clipped to [0, 1], agrees with the logit, so that editing `opacity_logits` still has an effect.
        """
        opacities = sigmoid(self.opacity_logits)
        linear_opacities = self.extras.get(LINEAR_OPACITY_COLUMN)
        if linear_opacities is None:
            return opacities
        agrees_with_logit = np.abs(np.clip(linear_opacities, 0, 1) - opacities) < LINEAR_OPACITY_TOLERANCE
        return np.where(agrees_with_logit, linear_opacities, opacities).astype(np.float32)

    @property
    def colors(self) -> Floats:
        """The (N, 3) RGB colors averaged over all view directions, in the scene's color space and not clipped."""
        return sh_dc_to_rgb(self.sh[:, 0])

    @property
    def covariances(self) -> Floats:
        """The (N, 3, 3) covariance matrices along the world axes, in square scene units."""
        return compute_covariances(self.quats, self.scales)


def validate_column(name: str, values: ArrayLike, row_count: int) -> NDArray[Any]:
    """Convert `values` to a contiguous (row_count,) array in native byte order. Booleans become uint8.

    Raises:
        UsageError: If the shape is different, or the dtype is not a real number type of at most 64 bits.
    """
    column = to_numpy(values)
    if column.shape != (row_count,) or column.dtype.kind not in "biuf" or column.itemsize > 8:
        raise UsageError(
            f"column {name!r} must have shape ({row_count},) and an integer or float dtype of at most 64 bits, "
            f"got shape {column.shape} and dtype {column.dtype}"
        )
    return np.ascontiguousarray(column, np.uint8 if column.dtype.kind == "b" else column.dtype.newbyteorder("="))
