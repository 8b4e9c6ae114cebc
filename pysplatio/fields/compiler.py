"""Compiles a network to the form that both devices run: flat tables for the encodings, and a list of linear layers."""

from dataclasses import dataclass

import numpy as np

from pysplatio.fields import layout as network_layout
from pysplatio.fields.network import (
    COLOR_LAYER,
    DENSITY_LAYER,
    OUTPUT_LAYERS,
    Activation,
    Frequencies,
    Harmonics,
    HashGrid,
    Layer,
    Network,
)
from pysplatio.fields.warp import PositionWarp
from pysplatio.kernels.dtypes import Bytes, Doubles, Floats, Longs
from pysplatio.kernels.simd import LANE_COUNT

ACTIVATION_IDS: dict[Activation, int] = {
    "none": network_layout.ACTIVATION_NONE,
    "relu": network_layout.ACTIVATION_RELU,
    "softplus": network_layout.ACTIVATION_SOFTPLUS,
    "exp": network_layout.ACTIVATION_EXP,
    "sigmoid": network_layout.ACTIVATION_SIGMOID,
}


@dataclass
class LinearLayer:
    """A layer that computes `bias + sum(input @ weights)` over its inputs, optionally followed by a ReLU.

    Attributes:
        name: The name by which later layers read the output.
        input_weights: For each input by name, a matrix of shape (input width, output width).
        bias: Shape (output width,).
        has_relu: Whether the activation is a ReLU. Any other output activation is applied by `activate_outputs`.
    """

    name: str
    input_weights: dict[str, Doubles]
    bias: Doubles
    has_relu: bool

    @property
    def width(self) -> int:
        """The number of outputs."""
        return len(self.bias)

    @property
    def weight_count(self) -> int:
        """The number of multiplications per sample."""
        return sum(matrix.size for matrix in self.input_weights.values())


@dataclass(frozen=True)
class CompiledNetwork:
    """A network and its position warp, ready for inference. An absent table or mask is one unused element.

    Attributes:
        int_uniforms: The integer parameters, as `layout` describes them.
        float_uniforms: The real parameters and frequency tables, as `layout` describes them.
        hash_table: The hash grid's features, flattened from (entries, features per level).
        support_mask: The support grid's cells, flattened from (levels, x, y, z).
        density_layers: The layers that the density needs, in evaluation order. The last is the density layer.
        color_layers: The further layers that the color needs, in evaluation order.
    """

    int_uniforms: Longs
    float_uniforms: Floats
    hash_table: Floats
    support_mask: Bytes
    density_layers: list[LinearLayer]
    color_layers: list[LinearLayer]

    @property
    def layers(self) -> list[LinearLayer]:
        """All layers, in evaluation order."""
        return self.density_layers + self.color_layers

    def find_last_consumers(self) -> dict[str, str]:
        """Map each encoding and hidden layer to the last layer that reads it, after which its memory can be reused."""
        return {input_name: layer.name for layer in self.layers for input_name in layer.input_weights}


def round_up_to_multiple(value: int, multiple: int = LANE_COUNT) -> int:
    """Return the smallest multiple of `multiple` that is at least `value`."""
    return (value + multiple - 1) // multiple * multiple


def compile_network(network: Network, warp: PositionWarp) -> CompiledNetwork:
    """Pack the parameters of the encodings, fuse linear layers, and drop the layers that no output needs."""
    int_uniforms = _pack_int_uniforms(network, warp)
    float_uniforms = _pack_float_uniforms(network, warp)
    for offset_index, encoding in (
        (network_layout.POSITION_FREQUENCY_TABLE_OFFSET, network.position),
        (network_layout.DIRECTION_FREQUENCY_TABLE_OFFSET, network.direction),
    ):
        if isinstance(encoding, Frequencies):
            int_uniforms[offset_index] = len(float_uniforms)
            float_uniforms = np.append(float_uniforms, _build_frequency_table(encoding))

    hash_table = np.zeros(1, np.float32)
    if isinstance(network.position, HashGrid):
        hash_table = np.asarray(network.position.table, np.float32).ravel()
    support_mask = np.zeros(1, np.uint8)
    if warp.support:
        support_mask = warp.support.cells.view(np.uint8).ravel()

    layers = _fuse_linear_layers(network)
    density_dependencies = network.find_dependencies(DENSITY_LAYER)
    color_only_dependencies = network.find_dependencies(COLOR_LAYER) - density_dependencies
    return CompiledNetwork(
        int_uniforms=int_uniforms,
        float_uniforms=float_uniforms.astype(np.float32),
        hash_table=hash_table,
        support_mask=support_mask,
        density_layers=[layer for layer in layers if layer.name in density_dependencies],
        color_layers=[layer for layer in layers if layer.name in color_only_dependencies],
    )


def _pack_int_uniforms(network: Network, warp: PositionWarp) -> Longs:
    """Return `int_uniforms` without the offsets of the frequency tables."""
    position = network.position
    direction = network.direction
    uniforms = np.zeros(network_layout.HASH_LEVEL_DESCRIPTORS, np.int64)
    uniforms[network_layout.POSITION_ENCODING_WIDTH] = round_up_to_multiple(position.width)
    uniforms[network_layout.DIRECTION_ENCODING_WIDTH] = round_up_to_multiple(direction.width) if direction else 0
    uniforms[network_layout.SH_DEGREE] = direction.degree if isinstance(direction, Harmonics) else -1
    uniforms[network_layout.IS_CONTRACTED] = warp.is_contracted
    uniforms[network_layout.DENSITY_ACTIVATION] = ACTIVATION_IDS[network.layers[DENSITY_LAYER].activation]
    if COLOR_LAYER in network.layers:
        uniforms[network_layout.COLOR_ACTIVATION] = ACTIVATION_IDS[network.layers[COLOR_LAYER].activation]
    if warp.support:
        uniforms[network_layout.SUPPORT_LEVEL_COUNT : network_layout.SUPPORT_SIZE_Z + 1] = warp.support.cells.shape
    if not isinstance(position, HashGrid):
        return uniforms

    uniforms[network_layout.HASH_LEVEL_COUNT] = len(position.scales)
    uniforms[network_layout.FEATURES_PER_LEVEL] = position.table.shape[1]
    descriptors = np.empty((len(position.scales), network_layout.LEVEL_DESCRIPTOR_SIZE), np.int64)
    descriptors[:, network_layout.LEVEL_SIDE] = position.sides
    descriptors[:, network_layout.LEVEL_ENTRY_COUNT] = position.sizes
    descriptors[:, network_layout.LEVEL_FIRST_ENTRY] = np.cumsum(position.sizes) - position.sizes
    return np.append(uniforms, descriptors)


def _pack_float_uniforms(network: Network, warp: PositionWarp) -> Doubles:
    """Return `float_uniforms` without the frequency tables."""
    uniforms = np.zeros(network_layout.HASH_LEVEL_SCALES)
    uniforms[network_layout.DENSITY_SCALE] = network.density_scale
    if warp.support:
        _write_aabb(uniforms, network_layout.SUPPORT_AABB, warp.support.box)
    if isinstance(network.direction, Harmonics):
        uniforms[network_layout.DIRECTION_SCALE] = network.direction.scale
        uniforms[network_layout.DIRECTION_SHIFT] = network.direction.shift
    if not isinstance(network.position, HashGrid):
        return uniforms

    uniforms[network_layout.HASH_GRID_SHIFT] = network.position.shift
    _write_aabb(uniforms, network_layout.HASH_GRID_AABB, np.asarray(network.position.box))
    return np.append(uniforms, network.position.scales)


def _write_aabb(uniforms: Doubles, offset: int, corners: Doubles) -> None:
    aabb_min, aabb_max = corners
    uniforms[offset : offset + network_layout.AABB_SIZE] = np.append(aabb_min, 1 / (aabb_max - aabb_min))


def _build_frequency_table(encoding: Frequencies) -> Doubles:
    table = np.zeros((network_layout.FREQUENCY_TABLE_ROW_COUNT, round_up_to_multiple(encoding.width)))
    # Columns come in (x, y, z) triples: the vector itself, then a sine and a cosine triple for each frequency.
    columns = np.arange(encoding.width)
    table[network_layout.FREQUENCY_X + columns % 3, columns] = np.append([1, 1, 1], np.repeat(encoding.values, 6))
    sinusoid_columns = columns[3:]
    cosine_columns = sinusoid_columns[sinusoid_columns // 3 % 2 == 0]
    table[network_layout.PHASE, cosine_columns] = np.pi / 2
    table[network_layout.IS_SINUSOID, sinusoid_columns] = 1
    return table


def _fuse_linear_layers(network: Network) -> list[LinearLayer]:
    """Multiply each hidden layer that has no activation into its consumers, if that saves multiplications."""
    widths = network.get_output_widths()
    layers = {name: _convert_layer(name, layer, widths) for name, layer in network.layers.items()}
    candidates = [layer for layer in layers.values() if not layer.has_relu and layer.name not in OUTPUT_LAYERS]
    for producer in candidates:
        consumers = [layer for layer in layers.values() if producer.name in layer.input_weights]
        input_width = producer.weight_count // producer.width
        output_width = sum(consumer.width for consumer in consumers)
        fused_cost = input_width * output_width
        separate_cost = producer.weight_count + producer.width * output_width
        if fused_cost < separate_cost:
            for consumer in consumers:
                _fuse_into_consumer(producer, consumer)
            del layers[producer.name]
    return list(layers.values())


def _convert_layer(name: str, layer: Layer, widths: dict[str, int]) -> LinearLayer:
    input_ends = np.cumsum([widths[input_name] for input_name in layer.inputs])
    matrices = np.split(layer.weight.T.astype(float), input_ends[:-1])
    return LinearLayer(
        name=name,
        input_weights=dict(zip(layer.inputs, matrices, strict=True)),
        bias=np.zeros(widths[name]) if layer.bias is None else layer.bias.astype(float),
        has_relu=layer.activation == "relu",
    )


def _fuse_into_consumer(producer: LinearLayer, consumer: LinearLayer) -> None:
    """Make `consumer` read the inputs of `producer` instead of its output."""
    consumer_matrix = consumer.input_weights.pop(producer.name)
    consumer.bias = consumer.bias + producer.bias @ consumer_matrix
    for input_name, matrix in producer.input_weights.items():
        consumer.input_weights[input_name] = consumer.input_weights.get(input_name, 0) + matrix @ consumer_matrix
