"""The `Compressor` for radiance fields: rounds each weight matrix or feature table to a uniform step.

The steps are chosen so that every weight adds the same distortion, which is optimal because one more bit then saves the
same distortion in every array. Lambda scales all the steps together.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pysplatio.compression.evaluation import compute_psnr_on_black_and_white
from pysplatio.compression.protocols import Candidate
from pysplatio.compression.targets import DEFAULT_PSNR_DB, convert_psnr_to_mse
from pysplatio.compression.view_sets import ENCODER_VIEW_SEED, SampledView, ViewSet
from pysplatio.converters.options import QuantizationSettings
from pysplatio.fields.occupancy_grid import get_occupancy_grid
from pysplatio.fields.serialization import deserialize_field, serialize_field
from pysplatio.kernels.dtypes import Floats
from pysplatio.renderer.renderer import Renderer
from pysplatio.runtime.devices import Device
from pysplatio.scene import Camera, Scene

# An array's sensitivity is measured by rounding it to this fraction of its root mean square (RMS).
TRIAL_STEP_RMS_FRACTION = 1 / 16
# A field is slow to render, and is rendered once for each array, so only some of the main views are used.
SENSITIVITY_VIEW_STRIDE = 4
# The quantized values must fit in int16, with a margin.
MAX_QUANTIZED_MAGNITUDE = 2**15 - 256


def quantize_weights(array: NDArray[Any], step: float) -> Floats:
    """Round an array to multiples of `step`, in float32."""
    return np.rint(array / np.float32(step)).astype(np.float32) * np.float32(step)


class FieldCompressor:
    """Creates candidates from a field, without its proposal networks, which only exact rendering evaluates.

    Args:
        scene: A scene that has a field.
        view_sets: The view sets, starting with a main one.
        device: The device that renders.
        report_progress: A function that is called after each array is measured, and for each candidate.
    """

    def __init__(
        self, scene: Scene, view_sets: list[ViewSet], device: Device, report_progress: Callable[[], None]
    ) -> None:
        assert scene.field
        field = replace(scene.field, proposals=()).set_occupancy_grid(get_occupancy_grid(scene.field))
        self._scene = scene
        self._report_progress = report_progress
        self._description, self._arrays = serialize_field(field)
        cameras = view_sets[0].sample_validation_cameras(ENCODER_VIEW_SEED)[::SENSITIVITY_VIEW_STRIDE]
        self._base_step_sizes = self._measure_base_step_sizes(cameras, device)

    def create_candidate(self, lambda_db: float) -> Candidate:
        """Round the weights. Each step is proportional to the square root of lambda."""
        step_sizes = {}
        for name, base_step in self._base_step_sizes.items():
            min_step = float(np.abs(self._arrays[name]).max()) / MAX_QUANTIZED_MAGNITUDE
            step_sizes[name] = float(np.float32(max(base_step * 10 ** (lambda_db / 20), min_step)))
        self._report_progress()
        return Candidate(self._build_quantized_scene(step_sizes), QuantizationSettings(native_encoding=step_sizes))

    def prepare_for_lambda(self, lambda_db: float) -> None:
        """Do nothing, because a candidate is quick to create."""

    def undo_preparation(self) -> None:
        """Do nothing, because nothing is prepared."""

    def reweight_views(self, measure_view_psnr: Callable[[Camera], float]) -> None:
        """Do nothing, because every array affects every view."""

    def add_priority_views(self, views: list[SampledView]) -> None:
        """Do nothing, because every array affects every view."""

    def freeze_discrete_choices(self, lambda_db: float) -> None:
        """Do nothing, because the size is continuous in lambda."""

    def _measure_base_step_sizes(self, cameras: list[Camera], device: Device) -> dict[str, float]:
        """Round one array at a time, and return the steps at which all together would give `DEFAULT_PSNR_DB`."""
        source_renderer = Renderer(self._scene, device)
        references = [source_renderer.render(camera, background="black") for camera in cameras]
        weight_arrays = {name: array for name, array in self._arrays.items() if array.ndim == 2 and array.any()}
        weight_count = sum(array.size for array in weight_arrays.values())
        step_sizes = {}
        for name, array in weight_arrays.items():
            trial_step = TRIAL_STEP_RMS_FRACTION * float(np.sqrt(np.square(array, dtype=np.float64).mean()))
            renderer = Renderer(self._build_quantized_scene({name: trial_step}), device)
            psnrs = [
                compute_psnr_on_black_and_white(reference, renderer.render(camera, background="black"))
                for reference, camera in zip(references, cameras, strict=True)
            ]
            trial_mse = np.mean(10 ** (-np.array(psnrs) / 10))
            allowed_mse = convert_psnr_to_mse(DEFAULT_PSNR_DB) * array.size / weight_count
            # The error is proportional to the square of the step. No base step exceeds the array's RMS.
            step_sizes[name] = trial_step * min(np.sqrt(allowed_mse / trial_mse), 1 / TRIAL_STEP_RMS_FRACTION)
            self._report_progress()
        return step_sizes

    def _build_quantized_scene(self, step_sizes: dict[str, float]) -> Scene:
        quantized_arrays = {name: quantize_weights(self._arrays[name], step) for name, step in step_sizes.items()}
        arrays = self._arrays | quantized_arrays
        return replace(self._scene, field=deserialize_field(self._description, arrays.__getitem__))
