"""Marches rays through the occupancy grid, and composites their samples front to back.

Both devices compile this source. Each function processes LANE_COUNT consecutive rays on the CPU and one on the GPU.
After `initialize_ray`, a marcher repeats these steps while a ray is active, and then calls `finalize_ray`:

1. `generate_sample`
2. Evaluate the sample's density.
3. `compute_compositing_weight`
4. Evaluate the sample's color if its WEIGHT is positive.
5. `accumulate_sample_color`

`rays` has RAY_CHANNEL_COUNT * ray_stride values, `samples` has SAMPLE_CHANNEL_COUNT * sample_stride, `ray_uniforms` has
RAY_UNIFORM_COUNT, and `skip_grid` has one per cell of GRID_SHAPE.
"""

from pysplatio.fields import layout as network_layout
from pysplatio.fields.encoding import (
    activate_color,
    activate_density,
    compute_cell_index,
    compute_clamped_exp,
    compute_contraction_factor,
    compute_infinity_norm,
)
from pysplatio.kernels.dtypes import Bytes, Floats, Longs, int64
from pysplatio.kernels.simd import Lanes, any_lane, gather_byte, load, maximum, minimum, store, where
from pysplatio.renderer.fields import layout as ray_layout
from pysplatio.renderer.fields.rays import (
    INFINITE_DISTANCE,
    Vector,
    clip_ray_to_slab,
    compute_vector_length,
    convert_distance_to_depth,
    generate_ray,
)

# A ray terminates below this transmittance, and its last sample absorbs the remainder.
RAY_TERMINATION_TRANSMITTANCE = 0.01
# A sample's color is evaluated only if its weight exceeds this fraction of the ray's accumulated alpha.
# `finalize_ray` redistributes the weight of the other samples.
MIN_SHADING_WEIGHT_FRACTION = 0.002
# A sample with a smaller weight is ignored.
MIN_SAMPLE_WEIGHT = 2e-5
# Keeps divisions by an accumulated weight finite.
MIN_ACCUMULATED_WEIGHT = 1e-20
# As a fraction of the distance, so that a step changes a float32 distance however far away the camera is.
MIN_RELATIVE_STEP = 1e-6
# For unbounded fields, as fractions of the point's max norm: the finite difference that measures the contraction,
# the longest step, and the longest skip over empty cells.
CONTRACTION_PROBE_FRACTION = 0.02
MAX_STEP_FRACTION = 0.5
MAX_SKIP_FRACTION = 0.1
# As an END_DISTANCE or a BACKDROP_DISTANCE, this means that there are no more samples.
NO_DISTANCE = -1.0


def store_vector(channels: Floats, stride: int, offset: int, x: Lanes, y: Lanes, z: Lanes) -> None:
    """Store a vector in three consecutive channels. `offset` is that of x."""
    store(channels, offset, x)
    store(channels, offset + stride, y)
    store(channels, offset + 2 * stride, z)


def load_vector(channels: Floats, stride: int, offset: int) -> Vector:
    """Load a vector from three consecutive channels. `offset` is that of x."""
    return load(channels, offset), load(channels, offset + stride), load(channels, offset + 2 * stride)


def add_to_channel(channels: Floats, offset: int, value: Lanes) -> None:
    """Add `value` to the accumulator at `offset`."""
    store(channels, offset, load(channels, offset) + value)


def initialize_ray(
    ray_uniforms: Floats, rays: Floats, ray_stride: int, ray_index: int, pixel_x: Lanes, pixel_y: Lanes
) -> None:
    """Write every channel of the ray through a point of the supersampled image, clipped to the AABB."""
    origin, direction, view_direction, near, far, depth_scale = generate_ray(ray_uniforms, pixel_x, pixel_y)
    origin_x, origin_y, origin_z = origin
    direction_x, direction_y, direction_z = direction
    view_x, view_y, view_z = view_direction
    start, end = clip_ray_to_slab(ray_uniforms, 0, origin_x, direction_x, near, far)
    start, end = clip_ray_to_slab(ray_uniforms, 1, origin_y, direction_y, start, end)
    start, end = clip_ray_to_slab(ray_uniforms, 2, origin_z, direction_z, start, end)

    zero = 0.0 * pixel_x
    store_vector(rays, ray_stride, ray_layout.RED * ray_stride + ray_index, zero, zero, zero)
    store_vector(rays, ray_stride, ray_layout.ORIGIN * ray_stride + ray_index, origin_x, origin_y, origin_z)
    store_vector(rays, ray_stride, ray_layout.DIRECTION * ray_stride + ray_index, direction_x, direction_y, direction_z)
    store_vector(rays, ray_stride, ray_layout.VIEW_DIRECTION * ray_stride + ray_index, view_x, view_y, view_z)
    store(rays, ray_layout.DEPTH * ray_stride + ray_index, zero)
    store(rays, ray_layout.TRANSMITTANCE * ray_stride + ray_index, zero + 1.0)
    store(rays, ray_layout.SHADED_WEIGHT * ray_stride + ray_index, zero)
    store(rays, ray_layout.NEXT_DISTANCE * ray_stride + ray_index, start + 0.5 * ray_uniforms[ray_layout.STEP_SIZE])
    store(rays, ray_layout.END_DISTANCE * ray_stride + ray_index, end)
    backdrop_distance = where(start < end, ray_uniforms[ray_layout.BACKDROP_FAR_FRACTION] * far, NO_DISTANCE)
    store(rays, ray_layout.BACKDROP_DISTANCE * ray_stride + ray_index, backdrop_distance)
    store(rays, ray_layout.DEPTH_SCALE * ray_stride + ray_index, depth_scale)


def compute_grid_index(ray_uniforms: Floats, axis: int, coordinate: Lanes) -> Lanes:
    """Return the index along one axis of the occupancy cell that is nearest to a coordinate in grid space."""
    offset = coordinate - ray_uniforms[ray_layout.GRID_ORIGIN + axis]
    cell_count = ray_uniforms[ray_layout.GRID_SHAPE + axis]
    return compute_cell_index(offset * ray_uniforms[ray_layout.CELLS_PER_UNIT], cell_count)


def sample_skip_grid(ray_uniforms: Floats, skip_grid: Bytes, x: Lanes, y: Lanes, z: Lanes) -> Lanes:
    """Return how many steps a ray can skip from a point in grid space, or 0 if the point's cell is occupied."""
    index_x = compute_grid_index(ray_uniforms, 0, x)
    index_y = compute_grid_index(ray_uniforms, 1, y)
    index_z = compute_grid_index(ray_uniforms, 2, z)
    size_y = ray_uniforms[ray_layout.GRID_SHAPE + 1]
    size_z = ray_uniforms[ray_layout.GRID_SHAPE + 2]
    return gather_byte(skip_grid, index_x, int64(size_y * size_z), index_y * size_z + index_z)


def skip_empty_space(ray_uniforms: Floats, skip_grid: Bytes, rays: Floats, ray_stride: int, ray_index: int) -> Lanes:
    """Advance NEXT_DISTANCE to an occupied cell or past END_DISTANCE, and return the step length there."""
    origin_x, origin_y, origin_z = load_vector(rays, ray_stride, ray_layout.ORIGIN * ray_stride + ray_index)
    direction_x, direction_y, direction_z = load_vector(rays, ray_stride, ray_layout.DIRECTION * ray_stride + ray_index)
    distance = load(rays, ray_layout.NEXT_DISTANCE * ray_stride + ray_index)
    end_distance = load(rays, ray_layout.END_DISTANCE * ray_stride + ray_index)
    step = 0.0 * direction_x
    is_searching = distance < end_distance
    while any_lane(is_searching):
        x = origin_x + distance * direction_x
        y = origin_y + distance * direction_y
        z = origin_z + distance * direction_z
        step = maximum(MIN_RELATIVE_STEP * distance, ray_uniforms[ray_layout.STEP_SIZE])
        max_skip = step + INFINITE_DISTANCE
        if ray_uniforms[ray_layout.IS_UNBOUNDED] > 0.0:
            # Steps are uniform in contracted space. A finite difference gives the ray's speed in that space.
            norm = maximum(compute_infinity_norm(x, y, z), 1.0)
            delta = CONTRACTION_PROBE_FRACTION * norm
            contraction = compute_contraction_factor(x, y, z)
            next_contraction = compute_contraction_factor(
                x + delta * direction_x, y + delta * direction_y, z + delta * direction_z
            )
            contraction_derivative = (next_contraction - contraction) / delta
            speed = compute_vector_length(
                x * contraction_derivative + direction_x * next_contraction,
                y * contraction_derivative + direction_y * next_contraction,
                z * contraction_derivative + direction_z * next_contraction,
            )
            step = maximum(minimum(ray_uniforms[ray_layout.STEP_SIZE] / speed, MAX_STEP_FRACTION * norm), step)
            max_skip = maximum(MAX_SKIP_FRACTION * norm, step)
            x *= contraction
            y *= contraction
            z *= contraction
        skip_count = sample_skip_grid(ray_uniforms, skip_grid, x, y, z)
        distance = where(is_searching, distance + minimum(skip_count * step, max_skip), distance)
        is_searching = is_searching & (skip_count > 0.0) & (distance < end_distance)
    store(rays, ray_layout.NEXT_DISTANCE * ray_stride + ray_index, distance)
    return step


def is_ray_active(rays: Floats, ray_stride: int, ray_index: int) -> Lanes:
    """Return whether a ray has not reached its end, or still has its backdrop sample to take."""
    distance = load(rays, ray_layout.NEXT_DISTANCE * ray_stride + ray_index)
    end_distance = load(rays, ray_layout.END_DISTANCE * ray_stride + ray_index)
    backdrop_distance = load(rays, ray_layout.BACKDROP_DISTANCE * ray_stride + ray_index)
    return (distance < end_distance) | (backdrop_distance > 0.0)


def generate_sample(
    ray_uniforms: Floats,
    skip_grid: Bytes,
    rays: Floats,
    ray_stride: int,
    ray_index: int,
    samples: Floats,
    sample_stride: int,
    sample_index: int,
) -> None:
    """Write a ray's next sample and advance the ray. The sample's INTERVAL_LENGTH is 0 if the ray has no more."""
    step = skip_empty_space(ray_uniforms, skip_grid, rays, ray_stride, ray_index)
    distance = load(rays, ray_layout.NEXT_DISTANCE * ray_stride + ray_index)
    backdrop_distance = load(rays, ray_layout.BACKDROP_DISTANCE * ray_stride + ray_index)
    is_before_end = distance < load(rays, ray_layout.END_DISTANCE * ray_stride + ray_index)
    store(rays, ray_layout.NEXT_DISTANCE * ray_stride + ray_index, distance + step)
    # A ray that has passed its end takes its backdrop sample now, and only once.
    pending_backdrop_distance = where(is_before_end, backdrop_distance, NO_DISTANCE)
    store(rays, ray_layout.BACKDROP_DISTANCE * ray_stride + ray_index, pending_backdrop_distance)
    distance = where(is_before_end, distance, maximum(backdrop_distance, 0.0))

    origin_x, origin_y, origin_z = load_vector(rays, ray_stride, ray_layout.ORIGIN * ray_stride + ray_index)
    direction_x, direction_y, direction_z = load_vector(rays, ray_stride, ray_layout.DIRECTION * ray_stride + ray_index)
    view_x, view_y, view_z = load_vector(rays, ray_stride, ray_layout.VIEW_DIRECTION * ray_stride + ray_index)
    x = origin_x + distance * direction_x
    y = origin_y + distance * direction_y
    z = origin_z + distance * direction_z
    store_vector(samples, sample_stride, network_layout.POSITION_X * sample_stride + sample_index, x, y, z)
    view_offset = network_layout.VIEW_DIRECTION_X * sample_stride + sample_index
    store_vector(samples, sample_stride, view_offset, view_x, view_y, view_z)
    store(samples, network_layout.RAY_DISTANCE * sample_stride + sample_index, distance)
    backdrop_length = where(backdrop_distance > 0.0, ray_uniforms[ray_layout.BACKDROP_INTERVAL_LENGTH], 0.0)
    interval_length = where(is_before_end, step, backdrop_length)
    store(samples, network_layout.INTERVAL_LENGTH * sample_stride + sample_index, interval_length)


def compute_compositing_weight(
    int_uniforms: Longs,
    float_uniforms: Floats,
    rays: Floats,
    ray_stride: int,
    ray_index: int,
    samples: Floats,
    sample_stride: int,
    sample_index: int,
) -> None:
    """Composite a sample's density into its ray, and write the sample's WEIGHT, which is 0 if it needs no color."""
    interval_length = load(samples, network_layout.INTERVAL_LENGTH * sample_stride + sample_index)
    transmittance = load(rays, ray_layout.TRANSMITTANCE * ray_stride + ray_index)
    density = activate_density(int_uniforms, float_uniforms, samples, sample_stride, sample_index)
    alpha = where(interval_length < INFINITE_DISTANCE, 1.0 - compute_clamped_exp(-interval_length * density), 1.0)
    weight = transmittance * alpha
    weight = where((interval_length > 0.0) & (weight > MIN_SAMPLE_WEIGHT), weight, 0.0)
    weight = where(transmittance - weight < RAY_TERMINATION_TRANSMITTANCE, transmittance, weight)
    transmittance -= weight

    distance = load(samples, network_layout.RAY_DISTANCE * sample_stride + sample_index)
    add_to_channel(rays, ray_layout.DEPTH * ray_stride + ray_index, weight * distance)
    store(rays, ray_layout.TRANSMITTANCE * ray_stride + ray_index, transmittance)

    # An opaque ray takes no more samples.
    end_offset = ray_layout.END_DISTANCE * ray_stride + ray_index
    backdrop_offset = ray_layout.BACKDROP_DISTANCE * ray_stride + ray_index
    store(rays, end_offset, where(transmittance > 0.0, load(rays, end_offset), NO_DISTANCE))
    store(rays, backdrop_offset, where(transmittance > 0.0, load(rays, backdrop_offset), NO_DISTANCE))

    needs_color = weight > MIN_SHADING_WEIGHT_FRACTION * (1.0 - transmittance)
    store(samples, network_layout.WEIGHT * sample_stride + sample_index, where(needs_color, weight, 0.0))


def accumulate_sample_color(
    int_uniforms: Longs,
    rays: Floats,
    ray_stride: int,
    ray_index: int,
    samples: Floats,
    sample_stride: int,
    sample_index: int,
) -> None:
    """Add a sample's weighted color to its ray."""
    weight = load(samples, network_layout.WEIGHT * sample_stride + sample_index)
    add_to_channel(rays, ray_layout.SHADED_WEIGHT * ray_stride + ray_index, weight)
    for channel in range(3):
        color = activate_color(int_uniforms, samples, sample_stride, sample_index, channel)
        # The color of a sample with no weight was not evaluated, and is undefined.
        weighted_color = where(weight > 0.0, weight * color, 0.0)
        add_to_channel(rays, (ray_layout.RED + channel) * ray_stride + ray_index, weighted_color)


def finalize_ray(ray_uniforms: Floats, rays: Floats, ray_stride: int, ray_index: int) -> None:
    """Scale a ray's color to make up for the samples that were not shaded, and convert its mean distance to depth."""
    alpha = 1.0 - load(rays, ray_layout.TRANSMITTANCE * ray_stride + ray_index)
    shaded_weight = load(rays, ray_layout.SHADED_WEIGHT * ray_stride + ray_index)
    color_scale = alpha / maximum(shaded_weight, MIN_ACCUMULATED_WEIGHT)
    for channel in range(3):
        color_offset = (ray_layout.RED + channel) * ray_stride + ray_index
        store(rays, color_offset, load(rays, color_offset) * color_scale)

    depth_offset = ray_layout.DEPTH * ray_stride + ray_index
    mean_distance = load(rays, depth_offset) / maximum(alpha, MIN_ACCUMULATED_WEIGHT)
    direction_z = load(rays, (ray_layout.DIRECTION + 2) * ray_stride + ray_index)
    depth_scale = load(rays, ray_layout.DEPTH_SCALE * ray_stride + ray_index)
    store(rays, depth_offset, alpha * convert_distance_to_depth(ray_uniforms, mean_distance, direction_z, depth_scale))
