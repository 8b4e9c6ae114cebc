"""A radiance field: a network, the space that it is defined in, and how it was sampled.

`pysplatio.fields.warp` defines scene, model, marching and contracted space.
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from pysplatio.fields.evaluator import FieldEvaluator, create_evaluator
from pysplatio.fields.network import COLOR_LAYER, Network
from pysplatio.fields.sampling import Sampling
from pysplatio.fields.validation import (
    CellMask,
    check_literal_value,
    set_frozen_fields,
    validate_aabb,
    validate_cell_mask,
    validate_finite_array,
    validate_finite_float,
)
from pysplatio.fields.warp import PositionWarp, SupportGrid
from pysplatio.geometry.vectors import normalize_vectors, to_numpy
from pysplatio.kernels.dtypes import Doubles, Floats
from pysplatio.runtime.errors import ErrorCode, UsageError
from pysplatio.runtime.limits import MAX_SAMPLES_PER_RAY

Warp = Literal["none", "ndc", "contraction"]

# A transform scales uniformly if its largest singular value is below this multiple of its smallest.
MAX_SCALE_ANISOTROPY = 1.001
# Keeps the NDC mapping finite at and behind the camera plane, and its inverse finite at infinity.
NDC_EPSILON = 1e-6


@dataclass(frozen=True, eq=False)
class OccupancyGrid:
    """The cells in which rays take samples. It is in contracted space if the field is unbounded, else marching space.

    Attributes:
        cells: Whether each cubic cell is occupied, shape (x, y, z).
        corner: The minimum corner of the grid, shape (3,).
        cell: The edge length of a cell.
        step: The distance between consecutive samples in occupied cells.
        cutout: `cells` without those that only reproduce the training background, or None. It is used to render on a
            different background.
    """

    cells: CellMask
    corner: Doubles
    cell: float
    step: float
    cutout: CellMask | None = None

    def __post_init__(self) -> None:
        set_frozen_fields(
            self,
            cell=validate_finite_float(self.cell, "occupancy.cell"),
            step=validate_finite_float(self.step, "occupancy.step"),
            cells=validate_cell_mask(self.cells, 3, "occupancy.cells"),
            corner=validate_finite_array(self.corner, (3,), "occupancy.corner"),
            cutout=None if self.cutout is None else validate_cell_mask(self.cutout, 3, "occupancy.cutout"),
        )
        if self.cutout is not None and self.cutout.shape != self.cells.shape:
            raise UsageError(f"occupancy.cutout must have shape {self.cells.shape}, got shape {self.cutout.shape}")
        if self.cell <= 0:
            raise UsageError(f"occupancy.cell must be positive, got {self.cell}")
        extent = self.cell * max(self.cells.shape)
        if extent > self.step * MAX_SAMPLES_PER_RAY:
            raise UsageError(
                f"occupancy.step must cross the grid's extent of {extent:g} in at most {MAX_SAMPLES_PER_RAY:,} steps, "
                f"got {self.step}",
                code=ErrorCode.LIMIT_EXCEEDED,
            )


@dataclass(frozen=True, eq=False, repr=False)
class Field:
    """A neural radiance field (NeRF).

    A field is immutable. Create a modified one with `dataclasses.replace`, and do not write to its arrays.

    Rays are straight in marching space, which is normalized device coordinates (NDC) under the "ndc" warp and the
    model's coordinates otherwise.

    Attributes:
        network: The main network. It must have a layer named "color".
        bounds: The minimum and maximum corners of the rendered region in marching space, shape (2, 3).
        sampling: How the trainer sampled each ray.
        to_model: The matrix from scene to model coordinates, shape (4, 4). It can rotate, mirror, translate and scale
            uniformly.
        warp: The mapping from model coordinates to the network's input: "none", "ndc" (forward-facing scenes) or
            "contraction" (unbounded scenes).
        ndc: For the "ndc" warp, the training camera's (2 * focal length / width, 2 * focal length / height).
        warped_directions: For the "ndc" warp, whether the network takes each ray's direction in NDC.
        unbounded: Whether the scene extends far beyond the cube [-1, 1]³, where sampling becomes coarser with
            distance. It is always true under the "contraction" warp, and must be false under "ndc".
        backdrop: Whether the transmittance that remains at the far end of a ray takes the field's color there.
        background: The sRGB background color used in training, three values in [0, 1].
        proposals: The networks of the sampling rounds before the last. With none, those rounds use `network`.
        support: The cells that the trainer kept, outside which the density is zero, or None.
        occupancy: The grid for skipping empty space. It is None until the field is first rendered or saved, and is not
            a constructor argument.

    Raises:
        UsageError: If an attribute is outside the range described above.
    """

    network: Network
    bounds: Doubles
    sampling: Sampling = dataclasses.field(default_factory=Sampling)
    to_model: Doubles = dataclasses.field(default_factory=lambda: np.eye(4))
    warp: Warp = "none"
    ndc: tuple[float, float] = (1.0, 1.0)
    warped_directions: bool = False
    unbounded: bool = False
    backdrop: bool = False
    background: tuple[float, float, float] = (0.0, 0.0, 0.0)
    proposals: Sequence[Network] = ()
    support: SupportGrid | None = None
    occupancy: OccupancyGrid | None = dataclasses.field(default=None, init=False)

    def __post_init__(self) -> None:
        check_literal_value(self.warp, Warp, "warp")
        if COLOR_LAYER not in self.network.layers:
            raise UsageError(f"the field's network has no layer named {COLOR_LAYER!r}")
        set_frozen_fields(
            self,
            bounds=validate_aabb(self.bounds, "bounds"),
            to_model=_validate_similarity_transform(self.to_model, "to_model"),
            ndc=tuple(validate_finite_array(self.ndc, (2,), "ndc").tolist()),
            proposals=tuple(self.proposals),
            background=tuple(validate_finite_array(self.background, (3,), "background").tolist()),
            unbounded=bool(self.unbounded or self.warp == "contraction"),
            backdrop=bool(self.backdrop),
        )
        if min(self.ndc) <= 0:
            raise UsageError(f"ndc must be two positive numbers, got {self.ndc}")
        if min(self.background) < 0 or max(self.background) > 1:
            raise UsageError(f"background must be in [0, 1], got {self.background}")
        if self.unbounded and self.warp == "ndc":
            raise UsageError('unbounded must be False with warp="ndc", got True')

    def __repr__(self) -> str:
        return f"<Field: {type(self.network.position).__name__}, {self.network.parameter_count:,} parameters>"

    @property
    def scale(self) -> float:
        """The length of one scene unit in model units."""
        return float(abs(np.linalg.det(self.to_model[:3, :3])) ** (1 / 3))

    @property
    def is_object_centric(self) -> bool:
        """Whether `near` and `far` merely bracket an object that was photographed from a constant distance."""
        return self.warp == "none" and not self.unbounded and self.sampling.near > 0 and self.sampling.far is not None

    @property
    def position_warp(self) -> PositionWarp:
        """The mapping from marching space to the input of the field's networks."""
        return PositionWarp(is_contracted=self.warp == "contraction", support=self.support)

    @cached_property
    def evaluator(self) -> FieldEvaluator:
        """The CPU evaluator of the main network. It is created on first use."""
        return create_evaluator(self.network, self.position_warp)

    def density(self, points: ArrayLike) -> Floats:
        """Evaluate the volume density.

        Args:
            points: Positions in scene coordinates, relative to the scene's origin. Shape (..., 3).

        Returns:
            The extinction per scene unit, or per NDC unit under the "ndc" warp. Float32, shape (...).

        Raises:
            UsageError: If `points` has the wrong shape or is not finite.
        """
        scene_points = _validate_vectors(points, "points")
        density, _ = self.evaluator.query_points(self.scene_to_marching_space(scene_points.reshape(-1, 3)).T)
        unit_scale = np.float32(1 if self.warp == "ndc" else self.scale)
        return (density * unit_scale).reshape(scene_points.shape[:-1])

    def color(self, points: ArrayLike, directions: ArrayLike) -> Floats:
        """Evaluate the view-dependent color.

        Args:
            points: Positions in scene coordinates, relative to the scene's origin. Shape (..., 3).
            directions: The directions of the viewing rays, from the camera toward the points, in scene coordinates.
                Shape (..., 3), broadcast against `points`. They need not have unit length.

        Returns:
            The RGB colors. Float32, in the broadcast shape (..., 3).

        Raises:
            UsageError: If an argument has the wrong shape or is not finite, or a direction is zero.
        """
        scene_points, scene_directions = np.broadcast_arrays(
            _validate_vectors(points, "points"), _validate_vectors(directions, "directions")
        )
        if not scene_directions.any(axis=-1).all():
            raise UsageError("directions must not contain a zero vector")
        marching_points = self.scene_to_marching_space(scene_points.reshape(-1, 3))
        view_directions = normalize_vectors(scene_directions.reshape(-1, 3) @ self.to_model[:3, :3].T)
        if self.warp == "ndc" and self.warped_directions:
            view_directions = self._warp_directions_to_ndc(view_directions, marching_points)
        color = self.evaluator.query_points(marching_points.T, view_directions.T)[1]
        return np.ascontiguousarray(color.T).reshape(scene_points.shape)

    def set_occupancy_grid(self, occupancy: OccupancyGrid | None) -> "Field":
        """Attach an occupancy grid to this field, in place.

        Args:
            occupancy: The grid, or None to have it rebuilt when it is next needed.

        Returns:
            This field.
        """
        set_frozen_fields(self, occupancy=occupancy)
        return self

    def apply_transform(self, matrix: Doubles) -> "Field":
        """Transform the field within the scene.

        Args:
            matrix: The similarity transform from old to new scene coordinates, shape (4, 4).

        Returns:
            A new field with the same networks and occupancy grid.

        Raises:
            UsageError: If `matrix` does not scale uniformly.
        """
        return replace(self, to_model=self.to_model @ np.linalg.inv(matrix)).set_occupancy_grid(self.occupancy)

    def scene_to_marching_space(self, points: Doubles) -> Doubles:
        """Convert points from scene coordinates to marching space.

        Args:
            points: Positions relative to the scene's origin, shape (N, 3).

        Returns:
            The positions in marching space, shape (N, 3).
        """
        model_points = points @ self.to_model[:3, :3].T + self.to_model[:3, 3]
        if self.warp != "ndc":
            return model_points
        inverse_depth = 1 / np.maximum(-model_points[:, 2:], NDC_EPSILON)
        return np.column_stack([model_points[:, :2] * self.ndc * inverse_depth, 1 - 2 * inverse_depth])

    def marching_to_scene_space(self, points: Doubles) -> Doubles:
        """Convert points from marching space to scene coordinates.

        Args:
            points: Positions in marching space, shape (N, 3).

        Returns:
            The positions relative to the scene's origin, shape (N, 3).
        """
        model_points = points
        if self.warp == "ndc":
            depth = 2 / np.maximum(1 - points[:, 2:], NDC_EPSILON)
            model_points = np.column_stack([points[:, :2] * depth / self.ndc, -depth])
        return (model_points - self.to_model[:3, 3]) @ np.linalg.inv(self.to_model[:3, :3]).T

    def _warp_directions_to_ndc(self, model_directions: Doubles, ndc_points: Doubles) -> Doubles:
        """Return the NDC vector from z = -1 to z = 1 of the ray through each point. All shapes are (N, 3)."""
        with np.errstate(all="ignore"):
            vanishing_points = np.column_stack(
                [-model_directions[:, :2] / model_directions[:, 2:] * self.ndc, np.ones(len(model_directions))]
            )
            return np.nan_to_num(2 * (vanishing_points - ndc_points) / (1 - ndc_points[:, 2:]))


def _validate_similarity_transform(values: ArrayLike, name: str) -> Doubles:
    matrix = validate_finite_array(values, (4, 4), name)
    max_scale, _, min_scale = np.linalg.svd(matrix[:3, :3], compute_uv=False)
    if not max_scale < MAX_SCALE_ANISOTROPY * min_scale:
        raise UsageError(
            f"a field can only be scaled uniformly, but {name} has scale factors from {min_scale:g} to {max_scale:g}"
        )
    return matrix


def _validate_vectors(values: ArrayLike, name: str) -> Doubles:
    array = to_numpy(values, np.float64)
    if array.shape[-1:] != (3,):
        raise UsageError(f"{name} must have shape (..., 3), got shape {array.shape}")
    if not np.isfinite(array).all():
        raise UsageError(f"{name} must not contain NaN or infinite values")
    return array
