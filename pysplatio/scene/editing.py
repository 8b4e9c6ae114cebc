"""Edits of a scene: moving, filtering, repairing and merging.

No edit modifies its input. The result may share arrays with the input, or be the input if there is nothing to do.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pysplatio.geometry.rotations import quaternions_to_matrices
from pysplatio.geometry.space_filling_curves import compute_hilbert_order
from pysplatio.geometry.spherical_harmonics import MAX_SH_DEGREE, resize_sh_coefficients
from pysplatio.geometry.vectors import normalize_vectors, parse_vector3, to_numpy
from pysplatio.kernels.dtypes import Doubles, Floats
from pysplatio.runtime.errors import UsageError
from pysplatio.runtime.log import log_warning
from pysplatio.scene.activation import Repair, activate_splats, format_repair_counts
from pysplatio.scene.camera import DEFAULT_UP
from pysplatio.scene.scene import ColumnTable, Scene
from pysplatio.scene.splats import (
    FILTER_3D_COLUMN,
    LINEAR_OPACITY_COLUMN,
    Splats,
    compute_clamped_log_scales,
    compute_clamped_logits,
)
from pysplatio.scene.transform import transform

# The median size of the Gaussians is estimated from at most this many of them.
MAX_SIZE_SAMPLE_COUNT = 4096
# Positions are precise enough if the median Gaussian is larger than this many float32 rounding steps.
MIN_ROUNDING_STEPS_PER_GAUSSIAN = 10
# Two unit vectors are treated as opposite if 1 + their dot product is at most this.
OPPOSITE_DIRECTION_TOLERANCE = 1e-12


def rotate(scene: Scene, degrees: ArrayLike) -> Scene:
    """Rotate a scene about the world origin, including its SH coefficients, normals and cameras.

    `scene.up` rotates too, unless it is the default. See `transform`.

    Args:
        scene: The scene to rotate. It is not modified.
        degrees: Extrinsic XYZ Euler angles in degrees, right-handed: about X first, then Y, then Z. Shape (3,).

    Returns:
        A new scene. Arrays that did not change are shared with `scene`.

    Raises:
        UsageError: If `degrees` is not three finite numbers.
    """
    half_angles = np.radians(parse_vector3(degrees, "the rotation in degrees")) / 2
    axis_quats = np.column_stack([np.cos(half_angles), np.diag(np.sin(half_angles))])
    about_x, about_y, about_z = quaternions_to_matrices(axis_quats)
    return transform(scene, about_z @ about_y @ about_x)


def scale(scene: Scene, factor: float) -> Scene:
    """Scale a scene uniformly about the world origin, including the Gaussians' sizes and the cameras' positions.

    Args:
        scene: The scene to scale. It is not modified.
        factor: The scale factor, from 1e-9 to 1e9. For a different factor on each axis, use `transform`.

    Returns:
        A new scene. Arrays that did not change are shared with `scene`.

    Raises:
        UsageError: If `factor` is not a single number in that range.
    """
    if np.ndim(factor) or not 0 < factor < math.inf:
        raise UsageError(f"the scale factor must be a single positive finite number, got {factor}")
    return transform(scene, factor * np.eye(3))


def translate(scene: Scene, offset: ArrayLike) -> Scene:
    """Translate a scene, including its cameras.

    A large offset is stored in `Scene.origin`, so that the float32 means keep their precision. See `transform`.

    Args:
        scene: The scene to translate. It is not modified.
        offset: The vector to add to all world coordinates, in scene units. Shape (3,).

    Returns:
        A new scene. Arrays that did not change are shared with `scene`.

    Raises:
        UsageError: If `offset` is not three finite numbers of magnitude at most 1e18.
    """
    return transform(scene, np.column_stack([np.eye(3), parse_vector3(offset, "the translation offset")]))


def recenter(scene: Scene) -> Scene:
    """Translate a scene, including its cameras, so that its `origin` becomes zero.

    The means do not change: they become the world coordinates. This does not center the Gaussians' bounding box.

    Args:
        scene: The scene to translate, typically a georeferenced one. It is not modified.

    Returns:
        The translated scene, or `scene` itself if its origin is already zero.

    Raises:
        UsageError: If a coordinate of the origin is larger in magnitude than 1e18.
    """
    if not any(scene.origin):
        return scene
    return translate(scene, np.negative(scene.origin))


def is_precise_after_translation(splats: Splats, offset: ArrayLike) -> bool:
    """Return whether adding `offset` to the float32 means causes an error far below the Gaussians' median size."""
    rounding_step = np.abs(offset).max() * np.finfo(np.float32).eps
    if not rounding_step:
        return True
    stride = len(splats) // MAX_SIZE_SAMPLE_COUNT + 1
    sizes = splats[::stride].scales.max(axis=1)
    finite_sizes = sizes[np.isfinite(sizes)]
    if not finite_sizes.size:
        return True
    return bool(rounding_step < np.median(finite_sizes) / MIN_ROUNDING_STEPS_PER_GAUSSIAN)


def mirror(scene: Scene, axis: str) -> Scene:
    """Negate one world coordinate of a scene, including its SH coefficients, normals and cameras.

    The cameras stay right-handed, so each one sees its previous image flipped horizontally.

    Args:
        scene: The scene to mirror. It is not modified.
        axis: The coordinate to negate: "x", "y" or "z", in either letter case.

    Returns:
        A new scene. Arrays that did not change are shared with `scene`.

    Raises:
        UsageError: If `axis` is not one of those letters.
    """
    if axis.lower() not in ("x", "y", "z"):
        raise UsageError(f"the mirror axis must be x, y or z, got {axis!r}")
    return transform(scene, np.diag([-1 if name == axis.lower() else 1 for name in "xyz"]))


def upright(scene: Scene) -> Scene:
    """Rotate a scene by the smallest angle that makes its up direction -Y, which formats and viewers assume.

    This uses `scene.up` as it is, and does not look for a ground plane.

    Args:
        scene: The scene to rotate about the world origin. It is not modified.

    Returns:
        A scene whose `up` is (0, -1, 0). This is `scene` itself if it already has that value.
    """
    if scene.up == DEFAULT_UP:
        return scene
    return replace(transform(scene, compute_upright_rotation(scene.up)), up=DEFAULT_UP)


def compute_upright_rotation(up: ArrayLike) -> Doubles:
    """Return the (3, 3) matrix of the smallest rotation that maps the direction `up` to -Y."""
    unit_up = normalize_vectors(np.array(up))
    w = 1 + unit_up @ DEFAULT_UP
    if w > OPPOSITE_DIRECTION_TOLERANCE:
        return quaternions_to_matrices(np.array([w, *np.cross(unit_up, DEFAULT_UP)]))
    # For +Y, 180 degrees about any horizontal axis is equally small. Use the X axis.
    return quaternions_to_matrices(np.array([0.0, 1, 0, 0]))


def crop(scene: Scene, *, box: ArrayLike | None = None, sphere: ArrayLike | None = None) -> Scene:
    """Keep the Gaussians whose centers are inside a box, a sphere, or the intersection of both.

    Both regions are in world coordinates (`means + origin`) and include their boundaries.

    Args:
        scene: The scene to crop. It is not modified.
        box: Any two opposite corners of an axis-aligned box, with shape (6,) or (2, 3). Coordinates may be infinite.
        sphere: The center and radius of a sphere, as (x, y, z, radius).

    Returns:
        A new scene with the remaining Gaussians in their original order.

    Raises:
        UsageError: If `scene` holds a radiance field, `box` or `sphere` has the wrong length or contains NaN, or the
            radius is negative.
    """
    require_splat_scenes("cropping", scene)
    means = scene.splats.means
    is_inside = np.ones(len(means), bool)
    with np.errstate(invalid="ignore"):
        if box is not None:
            aabb_min, aabb_max = parse_aabb(box) - scene.origin
            is_inside &= ((means >= aabb_min) & (means <= aabb_max)).all(axis=1)
        if sphere is not None:
            *center, radius = _parse_float_array(sphere, 4, "sphere")
            if radius < 0:
                raise UsageError(f"the radius of sphere must be at least 0, got {radius}")
            is_inside &= np.linalg.norm(means - np.subtract(center, scene.origin), axis=1) <= radius
    return replace(scene, splats=scene.splats[is_inside])


def parse_aabb(box: ArrayLike) -> Doubles:
    """Convert any two opposite corners of a box to a (2, 3) array of its minimum and maximum corner."""
    return np.sort(_parse_float_array(box, 6, "box").reshape(2, 3), axis=0)


def require_splat_scenes(operation: str, *scenes: Scene) -> None:
    """Raise a `UsageError` that names `operation` if any of the scenes holds a radiance field."""
    if any(scene.field for scene in scenes):
        raise UsageError(f"{operation} is for Gaussians only, but the scene holds a radiance field")


def _parse_float_array(values: ArrayLike, count: int, name: str) -> Doubles:
    array = to_numpy(values, np.float64).ravel()
    if len(array) != count or np.isnan(array).any():
        raise UsageError(f"{name} must be {count} numbers, got {array.tolist()}")
    return array


def select(scene: Scene, *, min_opacity: float = 0, min_size: float = 0, max_size: float = math.inf) -> Scene:
    """Keep the Gaussians whose opacity and size are within inclusive bounds.

    A Gaussian's size is its largest standard deviation. Gaussians whose opacity or size is NaN are always removed.

    Args:
        scene: The scene to filter. It is not modified.
        min_opacity: The minimum opacity, in [0, 1]. This is the activated value, not the logit.
        min_size: The minimum size, in scene units.
        max_size: The maximum size, in scene units.

    Returns:
        A new scene with the remaining Gaussians in their original order.

    Raises:
        UsageError: If `scene` holds a radiance field, `min_opacity` is not in [0, 1], or `min_size` is not in
            [0, `max_size`].
    """
    require_splat_scenes("selecting by opacity or size", scene)
    if not 0 <= min_opacity <= 1:
        raise UsageError(f"min_opacity must be in [0, 1], got {min_opacity}")
    if not 0 <= min_size <= max_size:
        raise UsageError(f"min_size must be in [0, max_size], got min_size={min_size}, max_size={max_size}")
    with np.errstate(invalid="ignore"):
        sizes = scene.splats.scales.max(axis=1)
        is_selected = (scene.splats.opacities >= min_opacity) & (sizes >= min_size) & (sizes <= max_size)
    return replace(scene, splats=scene.splats[is_selected])


def spatially_ordered(scene: Scene) -> Scene:
    """Sort the Gaussians along a Hilbert curve, so that neighbors in space are in nearby rows.

    After such a scene is saved as `.splatio`, `load(path, box=...)` reads only the chunks that overlap the box.

    Args:
        scene: The scene to sort. It is not modified.

    Returns:
        A new scene with the same Gaussians in a different order.

    Raises:
        UsageError: If `scene` holds a radiance field.
    """
    return replace(scene, splats=scene.splats[compute_spatial_order(scene)])


def compute_spatial_order(scene: Scene) -> NDArray[np.intp]:
    """Return the (N,) row indices in Hilbert order. Coordinates that are not finite are sorted as 0."""
    require_splat_scenes("spatial ordering", scene)
    return compute_hilbert_order(np.nan_to_num(scene.splats.means, posinf=0, neginf=0))


def check_sh_degree(degree: int) -> None:
    """Raise `UsageError` unless `degree` is a supported SH degree."""
    if degree not in range(MAX_SH_DEGREE + 1):
        raise UsageError(f"the SH degree must be an integer in [0, {MAX_SH_DEGREE}], got {degree}")


def with_sh_degree(scene: Scene, degree: int) -> Scene:
    """Change the SH degree, by dropping the higher bands or by adding bands of zeros.

    Args:
        scene: The scene to change. It is not modified.
        degree: The new SH degree, from 0 to 4.

    Returns:
        A scene whose `splats.sh` has shape (N, (degree + 1)², 3), and which shares its other arrays with `scene`.
        This is `scene` itself if it already has that degree.

    Raises:
        UsageError: If `scene` holds a radiance field, or `degree` is out of range.
    """
    require_splat_scenes("changing the SH degree", scene)
    check_sh_degree(degree)
    if degree == scene.splats.sh_degree:
        return scene
    return replace(scene, splats=replace(scene.splats, sh=resize_sh_coefficients(scene.splats.sh, degree)))


def repair(scene: Scene) -> Scene:
    """Permanently apply the repairs that rendering makes, so that all attributes of the Gaussians are finite.

    - Gaussians with a NaN, or with an infinite mean, scale, quaternion or SH coefficient, are removed.
    - Gaussians whose mean, log scales and quaternion are all zero are removed.
    - Any other zero quaternion becomes the identity rotation.
    - Mip-Splatting's `filter_3D` column is applied to the scales and opacities, and is then removed.
    - Infinite opacity logits, and log scales of negative infinity, are clamped to finite values that look the same.

    One warning gives the number of Gaussians for each repair except the last. Other values do not change.

    Args:
        scene: The scene to repair. It is not modified.

    Returns:
        A new scene. Arrays that did not change may be shared with `scene`.

    Raises:
        UsageError: If `scene` holds a radiance field.
    """
    repaired_scene, repair_counts = repair_with_counts(scene)
    if repair_counts:
        log_warning(format_repair_counts(repair_counts))
    return repaired_scene


def repair_with_counts(scene: Scene) -> tuple[Scene, Counter[Repair]]:
    """Like `repair`, but return the number of rows that each `Repair` affected instead of logging a warning."""
    require_splat_scenes("repairing", scene)
    activated, repair_counts = activate_splats(scene.splats)
    stored = scene.splats[activated.source_rows]
    extras = {name: column for name, column in stored.extras.items() if name != FILTER_3D_COLUMN}
    scale_count = stored.log_scales.shape[1]
    log_scales = compute_clamped_log_scales(activated.scales[:, :scale_count])
    opacity_logits = compute_clamped_logits(activated.opacities)
    if FILTER_3D_COLUMN in stored.extras:
        # The filter changed the opacities, so the linear column is out of date.
        extras.pop(LINEAR_OPACITY_COLUMN, None)
    else:
        # Keep the stored values where possible, because activating and deactivating them rounds.
        log_scales = np.where(np.isfinite(stored.log_scales), stored.log_scales, log_scales)
        opacity_logits = np.where(np.isfinite(stored.opacity_logits), stored.opacity_logits, opacity_logits)
    quats = np.where(stored.quats.any(axis=1, keepdims=True), stored.quats, activated.quats)
    splats = Splats(stored.means, log_scales, quats, opacity_logits, stored.sh, extras)
    return replace(scene, splats=splats), repair_counts


def merge(scenes: Sequence[Scene]) -> Scene:
    """Combine the Gaussians, cameras and tables of several scenes, each at its position in world coordinates.

    The result has the `mode`, `color_space`, `up`, `origin` and `provenance` of the first scene. A warning is logged
    if the scenes differ in one of the first three, because nothing is converted to match.

    SH coefficients are zero-padded to the highest degree, and surfels become flat 3D Gaussians if any scene has three
    scales. An extra column is zero for the scenes that lack it, except that `opacity_linear` takes their opacities. A
    table whose name is already in use gets the index of its scene as a suffix, as in "frame_1". The suffix is repeated
    until the name is unique.

    Args:
        scenes: One or more scenes. They are not modified.

    Returns:
        A new scene, with the Gaussians in the order of `scenes`.

    Raises:
        UsageError: If `scenes` is empty, a scene holds a radiance field, or the origins are so far apart that
            float32 means would lose visible precision.
    """
    if not scenes:
        raise UsageError("scenes must contain at least one scene to merge")
    require_splat_scenes("merging", *scenes)
    first_scene = scenes[0]
    for name in ("mode", "color_space", "up"):
        first_value = getattr(first_scene, name)
        if any(getattr(scene, name) != first_value for scene in scenes):
            log_warning(f"the merged scenes differ in {name}; kept the first scene's {name}, {first_value}")
    return replace(
        first_scene,
        splats=_merge_splats(scenes),
        cameras=[camera for scene in scenes for camera in scene.cameras],
        tables=_merge_tables(scenes),
    )


def _merge_splats(scenes: Sequence[Scene]) -> Splats:
    """Concatenate the Gaussians of all scenes, with means relative to the origin of the first."""
    sh_degree = max(scene.splats.sh_degree for scene in scenes)
    scale_count = max(scene.splats.log_scales.shape[1] for scene in scenes)
    parts = [with_sh_degree(scene, sh_degree).splats for scene in scenes]
    offsets = [np.subtract(scene.origin, scenes[0].origin) for scene in scenes]
    for part, offset in zip(parts, offsets, strict=True):
        if not is_precise_after_translation(part, offset):
            raise UsageError(
                f"the origins of the scenes are {np.linalg.norm(offset):,.0f} units apart, "
                "too far for the merged float32 means to keep their precision"
            )

    extra_names = dict.fromkeys(name for part in parts for name in part.extras)
    return Splats(
        means=np.concatenate(
            [part.means + offset if offset.any() else part.means for part, offset in zip(parts, offsets, strict=True)]
        ),
        log_scales=np.concatenate([_pad_log_scales(part, scale_count) for part in parts]),
        quats=np.concatenate([part.quats for part in parts]),
        opacity_logits=np.concatenate([part.opacity_logits for part in parts]),
        sh=np.concatenate([part.sh for part in parts]),
        extras={name: np.concatenate([_get_extra_or_default(part, name) for part in parts]) for name in extra_names},
    )


def _pad_log_scales(splats: Splats, scale_count: int) -> Floats:
    """Return (N, scale_count) log scales. If surfels need a third, it is `MIN_LOG_SCALE`."""
    if splats.log_scales.shape[1] == scale_count:
        return splats.log_scales
    return compute_clamped_log_scales(splats.scales)


def _get_extra_or_default(splats: Splats, name: str) -> NDArray[Any]:
    if name in splats.extras:
        return splats.extras[name]
    if name == LINEAR_OPACITY_COLUMN:
        return splats.opacities
    # Boolean zeros do not promote the dtype of the columns that they are concatenated with.
    return np.zeros(len(splats), bool)


def _merge_tables(scenes: Sequence[Scene]) -> dict[str, ColumnTable]:
    tables: dict[str, ColumnTable] = {}
    for scene_index, scene in enumerate(scenes):
        for name, table in scene.tables.items():
            unique_name = name
            if name in tables:
                # The scene's later tables keep their names if they can, so those names are reserved too.
                while unique_name in tables or unique_name in scene.tables:
                    unique_name += f"_{scene_index}"
            tables[unique_name] = table
    return tables
