"""Applies an affine transform to a whole scene: its means, covariances, SH coefficients, normals and cameras."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pysplatio.geometry.rotations import matrices_to_quaternions, quaternions_to_matrices
from pysplatio.geometry.spherical_harmonics import evaluate_sh_basis
from pysplatio.geometry.vectors import normalize_vectors, parse_float3, to_numpy
from pysplatio.kernels.dtypes import Doubles, Floats
from pysplatio.runtime.errors import UsageError
from pysplatio.scene.camera import DEFAULT_UP, Camera, build_world_to_camera
from pysplatio.scene.scene import MAX_FLOAT32_OFFSET, Scene
from pysplatio.scene.splats import FILTER_3D_COLUMN, IDENTITY_QUATERNION, NORMAL_COLUMNS, Splats, compute_log_scales

# Right, left, down, up, forward and backward, in a scene's coordinates.
AXIS_DIRECTIONS = {"R": (1, 0, 0), "L": (-1, 0, 0), "D": (0, 1, 0), "U": (0, -1, 0), "F": (0, 0, 1), "B": (0, 0, -1)}
SCENE_AXES = "RDF"
# The key in `Scene.provenance` of the (4, 4) matrix from the training dataset's coordinates to the scene's.
DATASET_TRANSFORM_KEY = "from_dataset"

MAX_SCALE_FACTOR = 1e9
# In scene units, along each axis.
MAX_TRANSLATION = MAX_SCALE_FACTOR**2
# A matrix is treated as singular if its smallest singular value is at most this fraction of its largest.
MIN_SINGULAR_VALUE_RATIO = 1e-9
# The last row of an affine matrix may differ from (0, 0, 0, 1) by this much.
AFFINE_ROW_TOLERANCE = 1e-9
# A transform scales uniformly if its singular values differ by less than this fraction.
UNIFORM_SCALE_TOLERANCE = 1e-5
# A float64 difference below this is attributed to rounding.
ROUNDING_TOLERANCE = 1e-12
# The number of directions at which an SH rotation is fitted. It must exceed the 25 coefficients of degree 4.
SH_FIT_DIRECTION_COUNT = 64


class _AffineTransform(NamedTuple):
    """A validated (4, 4) affine `matrix`, and the polar decomposition of its linear part.

    Attributes:
        matrix: The matrix, which acts on column vectors.
        orthogonal: The (3, 3) rotation or reflection that is closest to the linear part. It transforms directions.
        singular_values: The (3,) scale factors along the principal axes, largest first.
    """

    matrix: Doubles
    orthogonal: Doubles
    singular_values: Doubles

    @property
    def linear(self) -> Doubles:
        return self.matrix[:3, :3]

    def transform_point(self, point: ArrayLike) -> Doubles:
        return self.linear @ np.asarray(point) + self.matrix[:3, 3]


def build_axes_matrix(axes: str) -> Doubles:
    """Return the (3, 3) matrix from the coordinate convention `axes` to that of a scene, which is RDF.

    The three letters of `axes` say where +X, +Y and +Z point. For example, OpenGL's convention is RUB.
    """
    matrix = np.array([AXIS_DIRECTIONS.get(letter, (0, 0, 0)) for letter in axes.upper()], float).T
    if matrix.shape != (3, 3) or not np.linalg.det(matrix):
        raise UsageError(f"axes must be one each of R or L, U or D, and F or B, as in RUB, got {axes!r}")
    return matrix


def transform(scene: Scene, matrix: ArrayLike) -> Scene:
    """Apply an affine transform to a scene of Gaussians or to a radiance field.

    Means, covariances and camera positions get the full transform. SH coefficients, normals and camera orientations
    get the closest rotation or reflection. After a reflection, each camera sees its image flipped horizontally.

    `scene.up` is rotated too, unless it is the default (0, -1, 0), which stands for "unknown". So a rotation of 180
    degrees corrects a scene that was loaded upside down.

    If every coordinate of the transformed `origin` is smaller in magnitude than 1024, the origin is added to the means
    and becomes zero. Otherwise it stays in `Scene.origin`, so that the float32 means keep their precision.

    Args:
        scene: The scene to transform. It is not modified.
        matrix: A (3, 3) linear map, or a (3, 4) or (4, 4) affine matrix, that acts on column vectors in world
            coordinates. It may include reflection, non-uniform scale and shear.

    Returns:
        A new scene. Arrays that did not change are shared with `scene`.

    Raises:
        UsageError: If `matrix` has another shape, is not finite, is singular or projective, has a largest scale factor
            outside [1e-9, 1e9], or translates by more than 1e18.
    """
    affine = _parse_affine_transform(matrix)

    origin = affine.transform_point(scene.origin)
    means_offset = np.zeros(3)
    if np.abs(origin).max() < MAX_FLOAT32_OFFSET:
        # A small offset goes into the means, where every format can store it.
        means_offset = origin
        origin = np.zeros(3)

    with np.errstate(all="ignore"):
        splats = _transform_splats(scene.copy_and_validate().splats, affine, means_offset)

    field = scene.field
    if field:
        field = field.apply_transform(np.vstack([np.column_stack([affine.linear, means_offset]), (0, 0, 0, 1)]))

    provenance = dict(scene.provenance)
    dataset_transform = get_dataset_transform(scene)
    if dataset_transform is not None:
        provenance[DATASET_TRANSFORM_KEY] = (affine.matrix @ dataset_transform).tolist()

    up = scene.up
    if up != DEFAULT_UP:
        up = parse_float3(_snap_to_integers(affine.orthogonal @ up), "up")

    return replace(
        scene,
        splats=splats,
        field=field,
        provenance=provenance,
        origin=parse_float3(origin, "origin"),
        up=up,
        cameras=[_transform_camera(camera, affine) for camera in scene.cameras],
    )


def get_dataset_transform(scene: Scene) -> Doubles | None:
    """Return the (4, 4) matrix from the training dataset's coordinates to the scene's, or None if it is unknown."""
    try:
        matrix = np.array(scene.provenance.get(DATASET_TRANSFORM_KEY), np.float64)
    except (ValueError, TypeError):
        return None
    return matrix if matrix.shape == (4, 4) else None


def _parse_affine_transform(matrix: ArrayLike) -> _AffineTransform:
    values = to_numpy(matrix, np.float64)
    if values.shape not in ((3, 3), (3, 4), (4, 4)):
        raise UsageError(f"the transform matrix must have shape (3, 3), (3, 4) or (4, 4), got {values.shape}")
    if not np.isfinite(values).all():
        raise UsageError("the transform matrix must not contain NaN or infinite values")
    row_count, column_count = values.shape
    affine = np.eye(4)
    affine[:row_count, :column_count] = values
    if np.abs(affine[3] - (0, 0, 0, 1)).max() > AFFINE_ROW_TOLERANCE:
        raise UsageError(f"the last row of the transform matrix must be [0, 0, 0, 1], got {affine[3].tolist()}")

    left_vectors, singular_values, right_vectors = np.linalg.svd(affine[:3, :3])
    max_scale, _, min_scale = singular_values
    if min_scale <= MIN_SINGULAR_VALUE_RATIO * max_scale:
        raise UsageError(
            f"the transform matrix must be invertible, got scale factors from {min_scale:g} to {max_scale:g}"
        )
    if not 1 / MAX_SCALE_FACTOR <= max_scale <= MAX_SCALE_FACTOR:
        raise UsageError(
            f"the scale factor must be in [{1 / MAX_SCALE_FACTOR:g}, {MAX_SCALE_FACTOR:g}], got {max_scale:g}"
        )
    translation = affine[:3, 3]
    if np.abs(translation).max() > MAX_TRANSLATION:
        raise UsageError(f"the translation must be at most {MAX_TRANSLATION:g} per axis, got {translation.tolist()}")
    return _AffineTransform(affine, _snap_to_integers(left_vectors @ right_vectors), singular_values)


def _snap_to_integers(values: Doubles) -> Doubles:
    """Remove the rounding error from values near an integer, so that rotations by 90 degrees are exact."""
    rounded = values.round()
    # Adding zero converts -0.0 to 0.0.
    return np.where(np.abs(values - rounded) < ROUNDING_TOLERANCE, rounded, values) + 0.0


def _multiply_rows(rows: Floats, matrix: NDArray[Any]) -> Floats:
    """Return `rows @ matrix.T` as a new float32 array.

    A matrix with one nonzero entry per row is applied by indexing. Swapping and negating columns is then exact, and a
    NaN does not propagate to the other columns.
    """
    if (np.count_nonzero(matrix, axis=1) != 1).any():
        return rows @ matrix.T.astype(np.float32)
    source_columns = np.abs(matrix).argmax(axis=1)
    is_diagonal = (source_columns == np.arange(len(source_columns))).all()
    permuted_rows = rows if is_diagonal else rows[:, source_columns]
    return permuted_rows * matrix.sum(axis=1).astype(np.float32)


def _transform_splats(splats: Splats, affine: _AffineTransform, means_offset: Doubles) -> Splats:
    """Apply the linear part of `affine` to the Gaussians, and then add `means_offset` to their means."""
    means = _multiply_rows(splats.means, _snap_to_integers(affine.linear))
    if means_offset.any():
        means += means_offset.astype(np.float32)

    mean_scale = float(affine.singular_values.prod() ** (1 / 3))
    max_scale, _, min_scale = affine.singular_values
    if max_scale - min_scale < UNIFORM_SCALE_TOLERANCE * mean_scale:
        quats, log_scales = _apply_similarity_transform(splats, affine.orthogonal, mean_scale)
    else:
        quats, log_scales = _apply_anisotropic_transform(splats, affine.linear)

    extras = _transform_extras(splats.extras, affine.orthogonal, mean_scale)
    return Splats(means, log_scales, quats, splats.opacity_logits, _rotate_sh(splats, affine.orthogonal), extras)


def _apply_similarity_transform(splats: Splats, orthogonal: Doubles, factor: float) -> tuple[Floats, Floats]:
    """Return the quaternions and log scales after a rotation or reflection, and a uniform scale by `factor`."""
    # A Gaussian is symmetric about its center, so a reflection Q has the same effect on it as the rotation -Q.
    rotation = orthogonal * np.sign(np.linalg.det(orthogonal))
    w, x, y, z = _snap_to_integers(matrices_to_quaternions(rotation))
    left_multiplication = np.array([[w, -x, -y, -z], [x, w, -z, y], [y, z, w, -x], [z, -y, x, w]])
    quats = _multiply_rows(splats.quats, left_multiplication)
    if abs(factor - 1) < ROUNDING_TOLERANCE:
        return quats, splats.log_scales
    return quats, splats.log_scales + np.float32(np.log(factor))


def _apply_anisotropic_transform(splats: Splats, linear: Doubles) -> tuple[NDArray[Any], Floats]:
    """Return the quaternions and log scales of the Gaussians' principal axes after any linear map."""
    is_nonzero = splats.quats.any(axis=1, keepdims=True)
    rotations = quaternions_to_matrices(np.where(is_nonzero, splats.quats, IDENTITY_QUATERNION))
    scaled_axes = linear @ (rotations * splats.scales[:, None, :])
    # The SVD fails on values that are not finite. Those rows get a NaN quaternion, so that they stay invalid.
    is_finite = np.isfinite(scaled_axes).all(axis=(1, 2))
    directions, scales, _ = np.linalg.svd(np.where(is_finite[:, None, None], scaled_axes, 0))
    # Multiplying by the determinant converts each reflection to a rotation.
    quats = matrices_to_quaternions(directions * np.linalg.det(directions)[:, None, None])
    scale_count = splats.log_scales.shape[1]
    return np.where(is_finite[:, None], quats, np.nan), compute_log_scales(scales[:, :scale_count])


def _transform_extras(extras: dict[str, NDArray[Any]], orthogonal: Doubles, factor: float) -> dict[str, NDArray[Any]]:
    """Return the extra columns with the 3D filter scaled by `factor` and the normals rotated."""
    transformed = dict(extras)
    if FILTER_3D_COLUMN in extras:
        transformed[FILTER_3D_COLUMN] = extras[FILTER_3D_COLUMN] * factor
    if all(name in extras for name in NORMAL_COLUMNS):
        normals = np.stack([extras[name] for name in NORMAL_COLUMNS], axis=1, dtype=np.float32)
        # Most files store zero normals. Adding zero keeps those from becoming -0.0.
        normal_columns = _multiply_rows(normals, orthogonal).T + 0
        transformed.update(zip(NORMAL_COLUMNS, normal_columns, strict=True))
    return transformed


def _rotate_sh(splats: Splats, orthogonal: Doubles) -> Floats:
    """Return the (N, K, 3) SH coefficients after a rotation or reflection."""
    coefficients = splats.sh.reshape(len(splats), 3 * splats.sh.shape[1])
    if splats.sh_degree and (orthogonal != np.eye(3)).any():
        # The Kronecker product applies the same matrix to each of the three interleaved color channels.
        sh_rotation = np.kron(compute_sh_rotation(orthogonal, splats.sh_degree), np.eye(3))
        coefficients = _multiply_rows(coefficients, sh_rotation)
    return coefficients.reshape(splats.sh.shape)


def compute_sh_rotation(orthogonal: Doubles, degree: int) -> Doubles:
    """Return the (K, K) matrix that applies a (3, 3) rotation or reflection to a column of SH coefficients.

    An orthogonal transform maps each band linearly onto itself, so a least-squares fit at a few directions is exact.
    """
    # The sines of the squares are well scattered, and need no random number generator.
    indices = np.arange(1, 3 * SH_FIT_DIRECTION_COUNT + 1).reshape(SH_FIT_DIRECTION_COUNT, 3)
    directions = normalize_vectors(np.sin(indices**2))
    basis = evaluate_sh_basis(directions, degree)
    rotated_basis = evaluate_sh_basis(directions @ orthogonal, degree)
    sh_rotation, *_ = np.linalg.lstsq(basis, rotated_basis)
    return _snap_to_integers(sh_rotation)


def _transform_camera(camera: Camera, affine: _AffineTransform) -> Camera:
    position = affine.transform_point(camera.position)
    rotation = camera.rotation @ affine.orthogonal.T
    if np.linalg.det(affine.orthogonal) > 0:
        return replace(camera, world_to_camera=build_world_to_camera(rotation, position))
    # Negating the camera's x axis keeps it right-handed, so it sees its previous image flipped horizontally.
    right_handed_rotation = rotation * [[-1], [1], [1]]
    world_to_camera = build_world_to_camera(right_handed_rotation, position)
    return replace(camera, world_to_camera=world_to_camera, cx=camera.width - camera.cx)
