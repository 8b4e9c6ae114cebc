"""Ray geometry: generating a pixel's ray, clipping it, and converting a distance along it to depth.

Both devices compile this source, and hierarchical sampling runs it on NumPy arrays. `layout` describes `ray_uniforms`.
"""

from pysplatio.kernels.dtypes import Floats
from pysplatio.kernels.simd import Lanes, maximum, minimum, sqrt, where
from pysplatio.renderer.fields import layout as ray_layout

Vector = tuple[Lanes, Lanes, Lanes]

# The far distance of a ray that has none. A sample of this length absorbs all remaining light, even with no density.
INFINITE_DISTANCE = 1e10
# NDC z = 1 is infinitely far away. This limits depths to 200 times that of the near plane.
MAX_NDC_Z = 0.99
# These keep divisions finite for a ray that is parallel to the NDC near plane, or to a face of the AABB.
MIN_FORWARD_COSINE = 1e-6
MIN_DIRECTION_COMPONENT = 1e-12


def compute_vector_length(x: Lanes, y: Lanes, z: Lanes) -> Lanes:
    """Return the Euclidean norm of a vector."""
    return sqrt(x * x + y * y + z * z)


def unproject_pixel_axis(ray_uniforms: Floats, axis: int, pixel_x: Lanes, pixel_y: Lanes) -> Lanes:
    """Return one component of PIXEL_TO_DIRECTION times (pixel_x, pixel_y, 1)."""
    row_offset = ray_layout.PIXEL_TO_DIRECTION + 3 * axis
    return ray_uniforms[row_offset] * pixel_x + ray_uniforms[row_offset + 1] * pixel_y + ray_uniforms[row_offset + 2]


def generate_ray(
    ray_uniforms: Floats, pixel_x: Lanes, pixel_y: Lanes
) -> tuple[Vector, Vector, Vector, Lanes, Lanes, Lanes]:
    """Return the ray through a point of the supersampled image, in marching space.

    Returns:
        The origin, the unit direction, the view direction for the network, the near and far distances, and the
        `depth_scale` of `convert_distance_to_depth`. CuPy's transpiler has no named tuples, so callers unpack this.
    """
    step_x = unproject_pixel_axis(ray_uniforms, 0, pixel_x, pixel_y)
    step_y = unproject_pixel_axis(ray_uniforms, 1, pixel_x, pixel_y)
    step_z = unproject_pixel_axis(ray_uniforms, 2, pixel_x, pixel_y)
    # Adding this broadcasts a scalar to all lanes.
    zero = 0.0 * pixel_x
    camera_x = zero + ray_uniforms[ray_layout.CAMERA_POSITION]
    camera_y = zero + ray_uniforms[ray_layout.CAMERA_POSITION + 1]
    camera_z = zero + ray_uniforms[ray_layout.CAMERA_POSITION + 2]
    distance_per_depth = compute_vector_length(step_x, step_y, step_z)
    view_direction = (step_x / distance_per_depth, step_y / distance_per_depth, step_z / distance_per_depth)
    if ray_uniforms[ray_layout.IS_NDC] <= 0.0:
        is_depth_range = zero + ray_uniforms[ray_layout.NEAR_FAR_DEPTH_SCALE] > 0.0
        range_scale = where(is_depth_range, distance_per_depth * ray_uniforms[ray_layout.NEAR_FAR_DEPTH_SCALE], 1.0)
        near = range_scale * ray_uniforms[ray_layout.NEAR]
        far = range_scale * ray_uniforms[ray_layout.FAR]
        return (camera_x, camera_y, camera_z), view_direction, view_direction, near, far, 1.0 / distance_per_depth

    # The ray is also straight in NDC. It starts on the model's plane z = -1, which is NDC z = -1, and ends at its
    # vanishing point, on NDC z = 1.
    depth_scale = -1.0 / minimum(step_z, -MIN_FORWARD_COSINE * distance_per_depth)
    origin_x = ray_uniforms[ray_layout.NDC_SCALE_X] * (camera_x + (1.0 + camera_z) * depth_scale * step_x)
    origin_y = ray_uniforms[ray_layout.NDC_SCALE_Y] * (camera_y + (1.0 + camera_z) * depth_scale * step_y)
    segment_x = ray_uniforms[ray_layout.NDC_SCALE_X] * step_x * depth_scale - origin_x
    segment_y = ray_uniforms[ray_layout.NDC_SCALE_Y] * step_y * depth_scale - origin_y
    segment_z = zero + 2.0
    segment_length = compute_vector_length(segment_x, segment_y, segment_z)
    if ray_uniforms[ray_layout.HAS_WARPED_DIRECTIONS] > 0.0:
        view_direction = (segment_x, segment_y, segment_z)
    # A camera beyond the near plane sees only what is ahead of it, and a ray that points backward sees nothing.
    camera_fraction = 1.0 + 1.0 / minimum(camera_z, -1.0)
    near = segment_length * maximum(camera_fraction, ray_uniforms[ray_layout.NEAR])
    far = where(step_z < 0.0, segment_length * ray_uniforms[ray_layout.FAR], -1.0)
    origin = (origin_x, origin_y, 1.0 - segment_z)
    direction = (segment_x / segment_length, segment_y / segment_length, segment_z / segment_length)
    return origin, direction, view_direction, near, far, depth_scale


def clip_ray_to_slab(
    ray_uniforms: Floats, axis: int, origin: Lanes, direction: Lanes, near: Lanes, far: Lanes
) -> tuple[Lanes, Lanes]:
    """Clip [near, far] to the AABB along one axis. `origin` and `direction` are the ray's components on that axis."""
    inverse_direction = 1.0 / where(
        direction < 0.0, minimum(direction, -MIN_DIRECTION_COMPONENT), maximum(direction, MIN_DIRECTION_COMPONENT)
    )
    min_face_distance = (ray_uniforms[ray_layout.AABB_MIN + axis] - origin) * inverse_direction
    max_face_distance = (ray_uniforms[ray_layout.AABB_MAX + axis] - origin) * inverse_direction
    entry_distance = minimum(min_face_distance, max_face_distance)
    exit_distance = maximum(min_face_distance, max_face_distance)
    return maximum(near, entry_distance), minimum(far, exit_distance)


def convert_distance_to_depth(ray_uniforms: Floats, distance: Lanes, direction_z: Lanes, depth_scale: Lanes) -> Lanes:
    """Convert a distance along a ray in marching space to a depth along the camera's axis in scene units."""
    if ray_uniforms[ray_layout.IS_NDC] <= 0.0:
        return distance * depth_scale
    ndc_z = minimum(distance * direction_z - 1.0, MAX_NDC_Z)
    model_depth = 2.0 / (1.0 - ndc_z)
    return (model_depth + ray_uniforms[ray_layout.CAMERA_POSITION + 2]) * depth_scale
