"""Unpacks the flat parameter arrays of tiny-cuda-nn: its MLPs, which have no biases, and its hash grid."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pysplatio.converters.checkpoints.layers import LinearParameters
from pysplatio.fields import HashGrid
from pysplatio.runtime.limits import MAX_LAYER_COUNT, MAX_LAYER_WIDTH

# The input and output widths of an MLP are padded to a multiple of this.
DEFAULT_WIDTH_ALIGNMENT = 16
# The entry count of each level of a grid is padded to a multiple of this.
LEVEL_SIZE_ALIGNMENT = 8
MAX_LOG2_HASHMAP_SIZE = 31


def _round_up(value: int, multiple: int) -> int:
    return value + (-value) % multiple


@dataclass(frozen=True)
class TcnnMlpConfig:
    """The dimensions of an MLP. `input_width` and `output_width` exclude the padding to a multiple of `alignment`."""

    input_width: int
    hidden_width: int
    hidden_layer_count: int
    output_width: int
    alignment: int = DEFAULT_WIDTH_ALIGNMENT

    def _compute_weight_shapes(self) -> list[tuple[int, int]]:
        """Return the padded (outputs, inputs) of each layer."""
        if not 0 <= self.hidden_layer_count < MAX_LAYER_COUNT:
            raise ValueError(f"the hidden layer count must be in [0, {MAX_LAYER_COUNT}), got {self.hidden_layer_count}")
        widths = [
            _round_up(self.input_width, self.alignment),
            *[self.hidden_width] * self.hidden_layer_count,
            _round_up(self.output_width, self.alignment),
        ]
        return [(outputs, inputs) for inputs, outputs in pairwise(widths)]

    @property
    def parameter_count(self) -> int:
        """The length of the flat parameter array, including the padding."""
        return sum(outputs * inputs for outputs, inputs in self._compute_weight_shapes())

    def unpack_layers(self, parameters: NDArray[Any], padded_with_ones: bool = False) -> list[LinearParameters]:
        """Split the (parameter_count,) array into layers, and remove the padding.

        Args:
            parameters: The row-major weight matrices, one after another.
            padded_with_ones: Whether the input was padded with ones instead of zeros. The padding columns of the first
                layer then act as a bias.
        """
        if parameters.shape != (self.parameter_count,):
            raise ValueError(
                f"an MLP has {parameters.size:,} parameters, but the config implies {self.parameter_count:,}"
            )
        shapes = self._compute_weight_shapes()
        end_offsets = np.cumsum([outputs * inputs for outputs, inputs in shapes])
        flat_weights = np.split(parameters, end_offsets[:-1])
        weights = [flat_weight.reshape(shape) for flat_weight, shape in zip(flat_weights, shapes, strict=True)]
        weights[-1] = weights[-1][: self.output_width]

        first_weight, *other_weights = weights
        first_bias = first_weight[:, self.input_width :].sum(axis=1, dtype=np.float32) if padded_with_ones else None
        first_layer = LinearParameters(first_weight[:, : self.input_width], first_bias)
        return [first_layer, *(LinearParameters(weight, None) for weight in other_weights)]


class _GridLayout(NamedTuple):
    """The per-level arguments of `HashGrid`, and the length of the flat parameter array that they imply."""

    scales: list[float]
    sides: list[int]
    sizes: list[int]
    parameter_count: int


@dataclass(frozen=True)
class TcnnGridConfig:
    """The dimensions of a multiresolution hash grid. The resolution grows by `per_level_scale` at each level."""

    level_count: int
    features_per_level: int
    log2_hashmap_size: int
    base_resolution: int
    per_level_scale: float

    def __post_init__(self) -> None:
        if self.level_count <= 0 or not 0 < self.level_count * self.features_per_level <= MAX_LAYER_WIDTH:
            raise ValueError(
                f"a hash grid must have 1 to {MAX_LAYER_WIDTH:,} features in total, "
                f"got {self.level_count} levels of {self.features_per_level}"
            )
        if not 1 <= self.log2_hashmap_size <= MAX_LOG2_HASHMAP_SIZE:
            raise ValueError(f"log2_hashmap_size must be in [1, {MAX_LOG2_HASHMAP_SIZE}], got {self.log2_hashmap_size}")

    @classmethod
    def from_resolution_range(
        cls,
        level_count: int,
        features_per_level: int,
        log2_hashmap_size: int,
        base_resolution: int,
        max_resolution: float,
    ) -> "TcnnGridConfig":
        """Return the grid whose resolutions grow geometrically from `base_resolution` to `max_resolution`."""
        per_level_scale = 1.0
        if level_count > 1:
            per_level_scale = float(np.exp((np.log(max_resolution) - np.log(base_resolution)) / (level_count - 1)))
        return cls(level_count, features_per_level, log2_hashmap_size, base_resolution, per_level_scale)

    def matches_parameter_count(self, parameter_count: int) -> bool:
        """Return whether a flat array of this length can hold the grid."""
        return any(layout.parameter_count == parameter_count for layout in self._iter_candidate_layouts())

    def build_hash_grid(self, parameters: NDArray[Any], aabb: ArrayLike) -> HashGrid:
        """Return the grid with these flat `parameters` that fills the (2, 3) box `aabb`."""
        for layout in self._iter_candidate_layouts():
            if layout.parameter_count == parameters.size:
                table = parameters.reshape(-1, self.features_per_level)
                return HashGrid(table, aabb, layout.scales, layout.sides, layout.sizes)
        raise ValueError(
            f"the hash grid has {parameters.size:,} parameters, but the config implies {layout.parameter_count:,}"
        )

    def _iter_candidate_layouts(self) -> Iterator[_GridLayout]:
        """Yield the layouts for `per_level_scale` as a float32, and for the next float32 above and below it.

        Where the exact scale of a level is an integer, the last bit of `per_level_scale` decides the level's size.
        """
        per_level_scale = np.float32(self.per_level_scale)
        yield self._compute_layout(per_level_scale)
        yield self._compute_layout(np.nextafter(per_level_scale, np.float32(99)))
        yield self._compute_layout(np.nextafter(per_level_scale, np.float32(0)))

    def _compute_layout(self, per_level_scale: np.float32) -> _GridLayout:
        levels = np.arange(self.level_count, dtype=np.float32)
        scales = np.exp2(levels * np.log2(per_level_scale)) * np.float32(self.base_resolution) - 1
        sides = []
        sizes = []
        for scale in scales:
            resolution = int(np.ceil(scale)) + 1
            vertex_count = resolution**3
            size = min(_round_up(vertex_count, LEVEL_SIZE_ALIGNMENT), 2**self.log2_hashmap_size)
            is_hashed = vertex_count > size
            sides.append(0 if is_hashed else resolution)
            sizes.append(size)
        return _GridLayout(scales.tolist(), sides, sizes, sum(sizes) * self.features_per_level)
