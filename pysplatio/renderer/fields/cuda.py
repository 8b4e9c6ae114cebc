"""The GPU ray marcher. In each round, all active rays take a few samples, which form one batch for the network."""

from functools import cache
from typing import NamedTuple

import cupy
import numpy as np

from pysplatio.fields import Field
from pysplatio.fields.cuda import CudaFieldEvaluator, DeviceArray, SampleSelection
from pysplatio.fields.layout import SAMPLE_CHANNEL_COUNT
from pysplatio.fields.occupancy_grid import build_skip_grid, get_occupancy_grid
from pysplatio.kernels.cuda.launch import launch_elementwise, use_device
from pysplatio.renderer.fields import cuda_kernels
from pysplatio.renderer.fields.layout import RAY_CHANNEL_COUNT, RAY_UNIFORM_COUNT
from pysplatio.renderer.fields.strips import split_into_strips
from pysplatio.renderer.fields.uniforms import build_marching_uniforms, should_use_cutout
from pysplatio.renderer.splats.cuda import elementwise
from pysplatio.renderer.view import View

# The number of float16 values in one layer's output, which is then 256 MiB.
MAX_ACTIVATIONS_PER_BATCH = 2**27
# A narrower network is budgeted as this wide, because the samples and rays also take memory.
MIN_BUDGETED_LAYER_WIDTH = 64
# Samples past a ray's termination are wasted, so rays take few at first, and more when only the long rays remain.
INITIAL_SAMPLES_PER_ROUND = 4
SAMPLES_PER_ROUND_INCREMENT = 2
MAX_SAMPLES_PER_ROUND = 64


class StripState(NamedTuple):
    """The device arrays that all rounds of one strip use. `cuda_kernels` gives their sizes."""

    ray_uniforms: DeviceArray
    skip_grid: DeviceArray
    rays: DeviceArray
    ray_count: int
    counters: DeviceArray


class CudaRayMarcher:
    """A `RayMarcher` on the current GPU. Creating it builds the field's occupancy grid on the CPU if there is none."""

    def __init__(self, field: Field, max_activations_per_batch: int = MAX_ACTIVATIONS_PER_BATCH) -> None:
        occupancy_grid = get_occupancy_grid(field)
        self._field = field
        self._occupancy_grid = occupancy_grid
        self._evaluator = CudaFieldEvaluator(field.network, field.position_warp)
        layer_width = max(self._evaluator.max_layer_width, MIN_BUDGETED_LAYER_WIDTH)
        self._max_batch_size = max_activations_per_batch // layer_width
        self._get_skip_grid = cache(lambda use_cutout: cupy.asarray(build_skip_grid(occupancy_grid, use_cutout)))

    def render_view(self, view: View) -> tuple[DeviceArray, DeviceArray, DeviceArray]:
        """Return the color, alpha and depth images of a view, on the device."""
        width, height = view.camera.size
        ray_width, _ = view.supersampled_size
        # The background follows the uniforms, so that one transfer uploads both.
        host_uniforms = np.append(
            build_marching_uniforms(self._field, self._occupancy_grid, view), np.array(view.background, np.float32)
        )
        with use_device(self._evaluator.device):
            ray_uniforms = cupy.asarray(host_uniforms)
            background = ray_uniforms[RAY_UNIFORM_COUNT:]
            skip_grid = self._get_skip_grid(should_use_cutout(self._field, view))
            rgb = cupy.empty(3 * width * height, np.float32)
            alpha = cupy.empty(width * height, np.float32)
            depth = cupy.empty(width * height, np.float32)
            for strip in split_into_strips(view, self._max_batch_size):
                rays = self._march_rows(ray_uniforms, skip_grid, ray_width, strip.ray_rows)
                first_pixel = strip.pixel_rows.start * width
                pixel_count = strip.pixel_rows.stop * width - first_pixel
                launch_elementwise(
                    elementwise.resolve_pixels,
                    pixel_count,
                    pixel_count=pixel_count,
                    width=width,
                    supersample=view.supersample,
                    sample_buffer=rays,
                    background=background,
                    rgb=rgb[3 * first_pixel :],
                    alpha=alpha[first_pixel:],
                    depth=depth[first_pixel:],
                )
        return rgb.reshape(height, width, 3), alpha.reshape(height, width), depth.reshape(height, width)

    def _march_rows(self, ray_uniforms: DeviceArray, skip_grid: DeviceArray, width: int, rows: slice) -> DeviceArray:
        """Return the finalized `rays` array for some rows of the supersampled image."""
        ray_count = width * (rows.stop - rows.start)
        rays = cupy.empty(RAY_CHANNEL_COUNT * ray_count, np.float32)
        counters = cupy.empty(cuda_kernels.COUNTER_COUNT, np.int32)
        active_rays = cupy.empty(ray_count, np.int32)
        counters.fill(0)
        launch_elementwise(
            cuda_kernels.initialize_rays,
            ray_count,
            ray_count=ray_count,
            width=width,
            first_row=rows.start,
            ray_uniforms=ray_uniforms,
            skip_grid=skip_grid,
            rays=rays,
            counters=counters,
            active_rays=active_rays,
        )
        active_rays = active_rays[: int(counters.get()[cuda_kernels.ACTIVE_RAY_COUNTER])]

        state = StripState(ray_uniforms, skip_grid, rays, ray_count, counters)
        target_samples_per_ray = INITIAL_SAMPLES_PER_ROUND
        while len(active_rays):
            samples_per_ray = max(1, min(target_samples_per_ray, self._max_batch_size // len(active_rays)))
            active_rays = self._run_round(state, active_rays, samples_per_ray)
            target_samples_per_ray = min(target_samples_per_ray + SAMPLES_PER_ROUND_INCREMENT, MAX_SAMPLES_PER_ROUND)

        launch_elementwise(
            cuda_kernels.finalize_rays, ray_count, ray_count=ray_count, ray_uniforms=ray_uniforms, rays=rays
        )
        return rays

    def _run_round(self, state: StripState, active_rays: DeviceArray, samples_per_ray: int) -> DeviceArray:
        """Composite `samples_per_ray` more samples into each listed ray, and list the rays that remain active."""
        evaluator = self._evaluator
        active_count = len(active_rays)
        sample_count = active_count * samples_per_ray
        samples = cupy.empty(SAMPLE_CHANNEL_COUNT * sample_count, np.float32)
        shaded_samples = cupy.empty(sample_count, np.int32)
        next_active_rays = cupy.empty(active_count, np.int32)

        launch_elementwise(
            cuda_kernels.generate_samples,
            active_count,
            active_count=active_count,
            samples_per_ray=samples_per_ray,
            active_rays=active_rays,
            ray_uniforms=state.ray_uniforms,
            skip_grid=state.skip_grid,
            rays=state.rays,
            ray_count=state.ray_count,
            samples=samples,
        )
        activations = evaluator.evaluate_densities(samples, sample_count)
        state.counters.fill(0)
        launch_elementwise(
            cuda_kernels.compute_compositing_weights,
            active_count,
            active_count=active_count,
            samples_per_ray=samples_per_ray,
            active_rays=active_rays,
            int_uniforms=evaluator.int_uniforms,
            float_uniforms=evaluator.float_uniforms,
            rays=state.rays,
            ray_count=state.ray_count,
            samples=samples,
            counters=state.counters,
            shaded_samples=shaded_samples,
            next_active_rays=next_active_rays,
        )

        # This is the round's only synchronization with the host.
        counts = state.counters.get().tolist()
        shaded_count = counts[cuda_kernels.SHADED_SAMPLE_COUNTER]
        if shaded_count > 0:
            selection = SampleSelection(samples, stride=sample_count, indices=shaded_samples[:shaded_count])
            evaluator.evaluate_colors(activations, selection)
            launch_elementwise(
                cuda_kernels.accumulate_sample_colors,
                active_count,
                active_count=active_count,
                samples_per_ray=samples_per_ray,
                active_rays=active_rays,
                int_uniforms=evaluator.int_uniforms,
                rays=state.rays,
                ray_count=state.ray_count,
                samples=samples,
            )
        return next_active_rays[: counts[cuda_kernels.ACTIVE_RAY_COUNTER]]
