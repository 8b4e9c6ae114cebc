"""Packs a view's camera and sampling range into `ray_uniforms`, which `layout` describes."""

import numpy as np
from numpy.typing import ArrayLike

from pysplatio.fields import Field, OccupancyGrid
from pysplatio.kernels.dtypes import Doubles, Floats
from pysplatio.renderer.fields import layout as ray_layout
from pysplatio.renderer.fields.rays import INFINITE_DISTANCE
from pysplatio.renderer.view import View

# nerfstudio's backdrop is the color of a ray's last interval. If the ray hits nothing, that interval's midpoint is at
# about this fraction of the spacing.
LAST_INTERVAL_CENTER_FRACTION = 0.98
# Two background colors are the same if no channel differs by more than this.
SAME_BACKGROUND_TOLERANCE = 1e-3


def should_use_cutout(field: Field, view: View) -> bool:
    """Return whether the view's background differs from the one that the field was trained on."""
    return view.transparent or not np.allclose(view.background, field.background, atol=SAME_BACKGROUND_TOLERANCE)


def build_hierarchical_uniforms(field: Field, view: View) -> Floats:
    """Return `ray_uniforms` for the trainer's own sampling, which uses no occupancy grid."""
    uniforms = _build_common_uniforms(field, view)
    if field.is_object_centric:
        _center_range_on_object(uniforms, field)
    return uniforms.astype(np.float32)


def build_marching_uniforms(field: Field, occupancy: OccupancyGrid, view: View) -> Floats:
    """Return `ray_uniforms` for marching through `occupancy`."""
    uniforms = _build_common_uniforms(field, view)
    if field.backdrop:
        _write_backdrop(uniforms, field)
    elif field.is_object_centric:
        # The occupancy grid bounds the object from any camera distance.
        uniforms[ray_layout.NEAR] = 0
        uniforms[ray_layout.FAR] = INFINITE_DISTANCE
    if not (field.unbounded or field.backdrop):
        bounds_min, bounds_max = field.bounds
        grid_max = occupancy.corner + occupancy.cell * np.array(occupancy.cells.shape)
        _write_values(uniforms, ray_layout.AABB_MIN, np.maximum(occupancy.corner, bounds_min))
        _write_values(uniforms, ray_layout.AABB_MAX, np.minimum(grid_max, bounds_max))
    _write_values(uniforms, ray_layout.GRID_ORIGIN, occupancy.corner)
    _write_values(uniforms, ray_layout.GRID_SHAPE, occupancy.cells.shape)
    uniforms[ray_layout.CELLS_PER_UNIT] = 1 / occupancy.cell
    uniforms[ray_layout.STEP_SIZE] = occupancy.step
    return uniforms.astype(np.float32)


def _write_values(uniforms: Doubles, offset: int, values: ArrayLike) -> None:
    flat_values = np.ravel(values)
    uniforms[offset : offset + len(flat_values)] = flat_values


def _build_common_uniforms(field: Field, view: View) -> Doubles:
    camera = view.camera.resized(view.supersampled_size)
    linear = field.to_model[:3, :3]
    translation = field.to_model[:3, 3]
    pixel_to_camera = np.linalg.inv(np.array([[camera.fx, 0, camera.cx], [0, camera.fy, camera.cy], [0, 0, 1]]))
    bounds_min, bounds_max = field.bounds
    is_ndc = field.warp == "ndc"
    default_far = 1 if is_ndc else INFINITE_DISTANCE

    uniforms = np.zeros(ray_layout.RAY_UNIFORM_COUNT)
    _write_values(uniforms, ray_layout.CAMERA_POSITION, linear @ (camera.position - view.origin) + translation)
    _write_values(uniforms, ray_layout.PIXEL_TO_DIRECTION, linear @ camera.rotation.T @ pixel_to_camera)
    uniforms[ray_layout.IS_NDC] = is_ndc
    uniforms[[ray_layout.NDC_SCALE_X, ray_layout.NDC_SCALE_Y]] = field.ndc
    uniforms[ray_layout.HAS_WARPED_DIRECTIONS] = field.warped_directions
    uniforms[ray_layout.IS_UNBOUNDED] = field.unbounded
    uniforms[ray_layout.NEAR] = field.sampling.near
    uniforms[ray_layout.FAR] = default_far if field.sampling.far is None else field.sampling.far
    uniforms[ray_layout.NEAR_FAR_DEPTH_SCALE] = 1 / field.scale if field.sampling.by_depth else 0
    _write_values(uniforms, ray_layout.AABB_MIN, bounds_min)
    _write_values(uniforms, ray_layout.AABB_MAX, bounds_max)
    return uniforms


def _center_range_on_object(uniforms: Doubles, field: Field) -> None:
    """Shift NEAR and FAR for a camera much nearer or farther than the training views, or they would clip the object."""
    near = uniforms[ray_layout.NEAR]
    far = uniforms[ray_layout.FAR]
    camera_position = uniforms[ray_layout.CAMERA_POSITION : ray_layout.CAMERA_POSITION + 3]
    shift = np.linalg.norm(camera_position - field.bounds.mean(axis=0)) - (near + far) / 2
    max_ignored_shift = (far - near) / 10
    if abs(shift) > max_ignored_shift:
        min_near = near / 100
        uniforms[ray_layout.NEAR] = max(near + shift, min_near)
        uniforms[ray_layout.FAR] = far + shift


def _write_backdrop(uniforms: Doubles, field: Field) -> None:
    """Describe the last sample of each ray as the trainer took it."""
    if field.sampling.style == "points":
        # The sample is at the far end. It is very long, but absorbs light only if it has some density.
        fraction = 1.0
        uniforms[ray_layout.BACKDROP_INTERVAL_LENGTH] = INFINITE_DISTANCE / 2
    else:
        fraction = LAST_INTERVAL_CENTER_FRACTION
        uniforms[ray_layout.BACKDROP_INTERVAL_LENGTH] = INFINITE_DISTANCE
    near = uniforms[ray_layout.NEAR]
    far = uniforms[ray_layout.FAR]
    uniforms[ray_layout.BACKDROP_FAR_FRACTION] = field.sampling.interpolate_distance(fraction, near, far) / far
