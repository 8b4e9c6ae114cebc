"""Evaluates a network on the GPU. The layers are cuBLAS matrix products in float16."""

from typing import Any, NamedTuple, TypeAlias

import cupy
import numpy as np
from numpy.typing import DTypeLike, NDArray

from pysplatio.fields import cuda_kernels
from pysplatio.fields import layout as network_layout
from pysplatio.fields.compiler import LinearLayer, compile_network, round_up_to_multiple
from pysplatio.fields.network import DENSITY_LAYER, DIRECTION_INPUT, OUTPUT_LAYERS, POSITION_INPUT, Network
from pysplatio.fields.warp import PositionWarp
from pysplatio.kernels.cuda.launch import launch_elementwise, use_device
from pysplatio.kernels.dtypes import Floats

DeviceArray: TypeAlias = Any
# The output of each encoding or layer that a later layer still reads: float16, shape (rows, padded width).
LayerActivations = dict[str, DeviceArray]

FLOAT16_MAX = 65504.0


class SampleSelection(NamedTuple):
    """The samples that the rows of an activation matrix belong to.

    Attributes:
        samples: The flat float32 channels of all samples.
        stride: The length of one channel.
        indices: The int32 sample index of each row.
    """

    samples: DeviceArray
    stride: int
    indices: DeviceArray

    @property
    def row_count(self) -> int:
        """The number of selected samples."""
        return len(self.indices)


class CudaFieldEvaluator:
    """A `FieldEvaluator` on the GPU that is current when it is created.

    Attributes:
        device: That GPU. `evaluate_densities` and `evaluate_colors` must be called inside `use_device(device)`.
        max_layer_width: The largest padded width of any encoding or layer.
        int_uniforms: `CompiledNetwork.int_uniforms`, on the device.
        float_uniforms: `CompiledNetwork.float_uniforms`, on the device.
    """

    def __init__(self, network: Network, warp: PositionWarp) -> None:
        self.device = cupy.cuda.Device()
        self.max_layer_width = round_up_to_multiple(max(network.get_output_widths().values()))
        self._compiled = compile_network(network, warp)
        self._last_consumers = self._compiled.find_last_consumers()
        with use_device(self.device):
            self.int_uniforms = cupy.asarray(self._compiled.int_uniforms)
            self.float_uniforms = cupy.asarray(self._compiled.float_uniforms)
            self._hash_table = cupy.asarray(self._compiled.hash_table)
            self._support_mask = cupy.asarray(self._compiled.support_mask)
            self._biases = {layer.name: _upload_padded_array(layer.bias, np.float32) for layer in self._compiled.layers}
            self._weight_matrices = {
                (layer.name, input_name): _upload_padded_array(matrix.clip(-FLOAT16_MAX, FLOAT16_MAX), np.float16)
                for layer in self._compiled.layers
                for input_name, matrix in layer.input_weights.items()
            }

    def query_points(self, points: NDArray[Any], directions: NDArray[Any] | None = None) -> tuple[Floats, Floats]:
        """Return the density (N,) and color (3, N) at `points` (3, N). See `FieldEvaluator.query_points`."""
        sample_count = points.shape[1]
        channels = np.zeros((network_layout.BLUE + 1, sample_count), np.float32)
        channels[network_layout.POSITION_X : network_layout.POSITION_Z + 1] = points
        if directions is not None:
            channels[network_layout.VIEW_DIRECTION_X : network_layout.VIEW_DIRECTION_Z + 1] = directions
        with use_device(self.device):
            samples = cupy.asarray(channels.ravel())
            activations = self.evaluate_densities(samples, sample_count)
            if directions is not None:
                self.evaluate_colors(activations, _select_all_samples(samples, sample_count))
            launch_elementwise(
                cuda_kernels.activate_samples,
                sample_count,
                sample_count=sample_count,
                int_uniforms=self.int_uniforms,
                float_uniforms=self.float_uniforms,
                samples=samples,
            )
            # The density channel and the three color channels are adjacent, so one transfer copies them.
            outputs = samples[network_layout.DENSITY * sample_count :].get().reshape(4, sample_count)
        return outputs[0], outputs[1:]

    def evaluate_densities(self, samples: DeviceArray, sample_count: int) -> LayerActivations:
        """Normalize the positions of all samples, whose stride is `sample_count`, and write their raw densities.

        Returns:
            The activations that `evaluate_colors` needs, with one row per sample.
        """
        selection = _select_all_samples(samples, sample_count)
        launch_elementwise(
            cuda_kernels.normalize_sample_positions,
            sample_count,
            sample_count=sample_count,
            int_uniforms=self.int_uniforms,
            float_uniforms=self.float_uniforms,
            support_mask=self._support_mask,
            samples=samples,
        )
        activations = {POSITION_INPUT: self._encode_positions(selection)}
        self._run_layers(self._compiled.density_layers, activations, selection)
        return activations

    def evaluate_colors(self, density_activations: LayerActivations, selection: SampleSelection) -> None:
        """Write the raw colors of the selected samples, continuing from the result of `evaluate_densities`."""
        activations = {name: matrix.take(selection.indices, 0) for name, matrix in density_activations.items()}
        if self._get_int_uniform(network_layout.DIRECTION_ENCODING_WIDTH) > 0:
            activations[DIRECTION_INPUT] = self._encode_directions(selection)
        self._run_layers(self._compiled.color_layers, activations, selection)

    def _get_int_uniform(self, offset: int) -> int:
        """Read the host's copy, which needs no synchronization."""
        return int(self._compiled.int_uniforms[offset])

    def _encode_positions(self, selection: SampleSelection) -> DeviceArray:
        """`selection` must be all samples, in order."""
        width = self._get_int_uniform(network_layout.POSITION_ENCODING_WIDTH)
        level_count = self._get_int_uniform(network_layout.HASH_LEVEL_COUNT)
        if level_count == 0:
            table_offset = self._get_int_uniform(network_layout.POSITION_FREQUENCY_TABLE_OFFSET)
            return self._encode_frequencies(selection, network_layout.POSITION_X, table_offset, width)
        encoding = cupy.empty(selection.row_count * width, np.float16)
        launch_elementwise(
            cuda_kernels.encode_hash_grid,
            selection.row_count * level_count,
            sample_count=selection.row_count,
            int_uniforms=self.int_uniforms,
            float_uniforms=self.float_uniforms,
            hash_table=self._hash_table,
            samples=selection.samples,
            output=encoding,
        )
        return encoding.reshape(selection.row_count, width)

    def _encode_directions(self, selection: SampleSelection) -> DeviceArray:
        width = self._get_int_uniform(network_layout.DIRECTION_ENCODING_WIDTH)
        if self._get_int_uniform(network_layout.SH_DEGREE) < 0:
            table_offset = self._get_int_uniform(network_layout.DIRECTION_FREQUENCY_TABLE_OFFSET)
            return self._encode_frequencies(selection, network_layout.VIEW_DIRECTION_X, table_offset, width)
        encoding = cupy.empty(selection.row_count * width, np.float16)
        launch_elementwise(
            cuda_kernels.encode_spherical_harmonics,
            selection.row_count,
            row_count=selection.row_count,
            int_uniforms=self.int_uniforms,
            float_uniforms=self.float_uniforms,
            samples=selection.samples,
            sample_stride=selection.stride,
            sample_indices=selection.indices,
            output=encoding,
        )
        return encoding.reshape(selection.row_count, width)

    def _encode_frequencies(
        self, selection: SampleSelection, first_channel: int, table_offset: int, width: int
    ) -> DeviceArray:
        encoding = cupy.empty(selection.row_count * width, np.float16)
        launch_elementwise(
            cuda_kernels.encode_frequencies,
            selection.row_count * width,
            row_count=selection.row_count,
            width=width,
            table_offset=table_offset,
            float_uniforms=self.float_uniforms,
            samples=selection.samples,
            sample_stride=selection.stride,
            first_channel=first_channel,
            sample_indices=selection.indices,
            output=encoding,
        )
        return encoding.reshape(selection.row_count, width)

    def _run_layers(self, layers: list[LinearLayer], activations: LayerActivations, selection: SampleSelection) -> None:
        """Hidden layers add their output to `activations`, and output layers write theirs to the samples."""
        for layer in layers:
            outputs = self._multiply_inputs(layer, activations)
            flat_outputs = outputs.reshape(-1)
            bias = self._biases[layer.name]
            padded_width = len(bias)
            if layer.name in OUTPUT_LAYERS:
                first_channel = network_layout.DENSITY if layer.name == DENSITY_LAYER else network_layout.RED
                launch_elementwise(
                    cuda_kernels.scatter_layer_outputs,
                    selection.row_count,
                    row_count=selection.row_count,
                    width=padded_width,
                    channel_count=layer.width,
                    bias=bias,
                    outputs=flat_outputs,
                    samples=selection.samples,
                    sample_stride=selection.stride,
                    first_channel=first_channel,
                    sample_indices=selection.indices,
                )
            else:
                min_output = 0.0 if layer.has_relu else -FLOAT16_MAX
                launch_elementwise(
                    cuda_kernels.apply_bias_and_activation,
                    len(flat_outputs),
                    row_count=selection.row_count,
                    width=padded_width,
                    bias=bias,
                    min_output=min_output,
                    outputs=flat_outputs,
                )
                activations[layer.name] = outputs

    def _multiply_inputs(self, layer: LinearLayer, activations: LayerActivations) -> DeviceArray:
        """Return the sum of each input times its weights, and release the inputs that no later layer reads."""
        total = None
        for input_name in layer.input_weights:
            product = activations[input_name] @ self._weight_matrices[layer.name, input_name]
            total = product if total is None else np.add(total, product, out=total)
            if self._last_consumers[input_name] == layer.name:
                del activations[input_name]
        return total


def _select_all_samples(samples: DeviceArray, sample_count: int) -> SampleSelection:
    return SampleSelection(samples, stride=sample_count, indices=cupy.arange(sample_count, dtype=np.int32))


def _upload_padded_array(array: NDArray[Any], dtype: DTypeLike) -> DeviceArray:
    """Zero-pad each axis to a multiple of 16, which tensor cores need, and copy the array to the device."""
    padding = [(0, round_up_to_multiple(length) - length) for length in array.shape]
    return cupy.asarray(np.ascontiguousarray(np.pad(array, padding), dtype))
