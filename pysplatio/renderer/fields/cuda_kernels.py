"""The GPU's ray-marching kernels, with one thread per ray. They wrap `ray_marching`, which the CPU also runs.

`rays` has RAY_CHANNEL_COUNT * ray_count values. In one round, each of the `active_count` rays that `active_rays` lists
takes `samples_per_ray` samples, so `samples` has SAMPLE_CHANNEL_COUNT * active_count * samples_per_ray values. Sample i
of thread t has the index `i * active_count + t`, so that adjacent threads access adjacent memory.
"""

from cupyx import jit

from pysplatio.fields import layout as network_layout
from pysplatio.kernels.dtypes import Bytes, Floats, Ints, Longs, float32, int32
from pysplatio.renderer.fields.ray_marching import (
    accumulate_sample_color,
    compute_compositing_weight,
    finalize_ray,
    generate_sample,
    initialize_ray,
    is_ray_active,
    skip_empty_space,
)

# `counters` holds the lengths of the two index lists that kernels append to. It must be zeroed before each launch.
SHADED_SAMPLE_COUNTER = 0
ACTIVE_RAY_COUNTER = 1
COUNTER_COUNT = 2


def append_index_atomically(counters: Ints, counter_index: int, indices: Ints, index: int) -> None:
    """Append `index` to `indices`, whose length is `counters[counter_index]`."""
    indices[jit.atomic_add(counters, counter_index, 1)] = int32(index)


def initialize_rays(
    ray_count: int,
    width: int,
    first_row: int,
    ray_uniforms: Floats,
    skip_grid: Bytes,
    rays: Floats,
    counters: Ints,
    active_rays: Ints,
) -> None:
    """Initialize a strip's rays, and list those that have a sample in `active_rays`, which has `ray_count` elements."""
    ray_index = int32(jit.grid(1))
    if ray_index < ray_count:
        row = ray_index // width
        column = ray_index - row * width
        initialize_ray(ray_uniforms, rays, ray_count, ray_index, float32(column) + 0.5, float32(first_row + row) + 0.5)
        skip_empty_space(ray_uniforms, skip_grid, rays, ray_count, ray_index)
        if is_ray_active(rays, ray_count, ray_index):
            append_index_atomically(counters, ACTIVE_RAY_COUNTER, active_rays, ray_index)


def generate_samples(
    active_count: int,
    samples_per_ray: int,
    active_rays: Ints,
    ray_uniforms: Floats,
    skip_grid: Bytes,
    rays: Floats,
    ray_count: int,
    samples: Floats,
) -> None:
    """Write the round's samples, and advance the rays."""
    thread_index = int32(jit.grid(1))
    if thread_index < active_count:
        ray_index = active_rays[thread_index]
        sample_count = active_count * samples_per_ray
        for i in range(samples_per_ray):
            sample_index = i * active_count + thread_index
            generate_sample(ray_uniforms, skip_grid, rays, ray_count, ray_index, samples, sample_count, sample_index)


def compute_compositing_weights(
    active_count: int,
    samples_per_ray: int,
    active_rays: Ints,
    int_uniforms: Longs,
    float_uniforms: Floats,
    rays: Floats,
    ray_count: int,
    samples: Floats,
    counters: Ints,
    shaded_samples: Ints,
    next_active_rays: Ints,
) -> None:
    """Composite the round's densities, and list the samples that need a color and the rays that remain active.

    `shaded_samples` has one element per sample, and `next_active_rays` has at least `active_count`.
    """
    thread_index = int32(jit.grid(1))
    if thread_index < active_count:
        ray_index = active_rays[thread_index]
        sample_count = active_count * samples_per_ray
        for i in range(samples_per_ray):
            sample_index = i * active_count + thread_index
            compute_compositing_weight(
                int_uniforms, float_uniforms, rays, ray_count, ray_index, samples, sample_count, sample_index
            )
            if samples[network_layout.WEIGHT * sample_count + sample_index] > 0.0:
                append_index_atomically(counters, SHADED_SAMPLE_COUNTER, shaded_samples, sample_index)
        if is_ray_active(rays, ray_count, ray_index):
            append_index_atomically(counters, ACTIVE_RAY_COUNTER, next_active_rays, ray_index)


def accumulate_sample_colors(
    active_count: int,
    samples_per_ray: int,
    active_rays: Ints,
    int_uniforms: Longs,
    rays: Floats,
    ray_count: int,
    samples: Floats,
) -> None:
    """Add the weighted colors of the round's samples to their rays."""
    thread_index = int32(jit.grid(1))
    if thread_index < active_count:
        ray_index = active_rays[thread_index]
        sample_count = active_count * samples_per_ray
        for i in range(samples_per_ray):
            sample_index = i * active_count + thread_index
            accumulate_sample_color(int_uniforms, rays, ray_count, ray_index, samples, sample_count, sample_index)


def finalize_rays(ray_count: int, ray_uniforms: Floats, rays: Floats) -> None:
    """Run `finalize_ray` on every ray."""
    ray_index = int32(jit.grid(1))
    if ray_index < ray_count:
        finalize_ray(ray_uniforms, rays, ray_count, ray_index)
