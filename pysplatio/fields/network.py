"""The description of a field's network: the input encodings, and the MLP that maps them to density and color."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pysplatio.fields.validation import (
    check_literal_value,
    format_value,
    set_frozen_fields,
    validate_aabb,
    validate_finite_array,
    validate_finite_float,
    validate_weights,
)
from pysplatio.geometry.spherical_harmonics import MAX_SH_DEGREE
from pysplatio.runtime.errors import ErrorCode, UsageError
from pysplatio.runtime.limits import MAX_LAYER_COUNT, MAX_LAYER_WIDTH

Activation = Literal["none", "relu", "softplus", "exp", "sigmoid"]

# The names by which layers read the two encodings.
POSITION_INPUT = "position"
DIRECTION_INPUT = "direction"
ENCODING_INPUTS = (POSITION_INPUT, DIRECTION_INPUT)

# The names of the two output layers.
DENSITY_LAYER = "density"
COLOR_LAYER = "color"
OUTPUT_LAYERS = (DENSITY_LAYER, COLOR_LAYER)

# Below this scale, a float32 grid coordinate still has a fractional part.
MAX_HASH_LEVEL_SCALE = 2**22


@dataclass(frozen=True)
class Frequencies:
    """The sinusoidal positional encoding of NeRF.

    A vector v is encoded as v itself, followed by the three values of sin(f v) and the three of cos(f v) for each
    frequency f.

    Attributes:
        values: The angular frequencies, in radians per unit. With none, the encoding is the identity.

    Raises:
        UsageError: If a frequency is not finite.
    """

    values: Sequence[float]

    def __post_init__(self) -> None:
        values = validate_finite_array(self.values, (len(self.values),), "Frequencies.values")
        set_frozen_fields(self, values=tuple(values.tolist()))

    @classmethod
    def from_octaves(cls, count: int, min_frequency: float = 1) -> "Frequencies":
        """Create an encoding in which each frequency is twice the previous one.

        Args:
            count: The number of frequencies.
            min_frequency: The first angular frequency, in radians per unit.

        Returns:
            The encoding.

        Raises:
            UsageError: If a frequency is not finite.
        """
        return cls([min_frequency * 2.0**octave for octave in range(count)])

    @property
    def width(self) -> int:
        """The number of values that the encoding produces."""
        return 3 + 6 * len(self.values)


@dataclass(frozen=True)
class Harmonics:
    """A spherical harmonics (SH) encoding of the view direction, in the same basis as the colors of Gaussians.

    The SH polynomials are evaluated at `direction * scale + shift`, which is not normalized again.

    Attributes:
        degree: The highest SH degree, from 0 to 4.
        scale: The factor applied to each component of the direction.
        shift: The offset added to each scaled component.

    Raises:
        UsageError: If `degree` is out of range, or `scale` or `shift` is not finite.
    """

    degree: int
    scale: float = 1
    shift: float = 0

    def __post_init__(self) -> None:
        if self.degree not in range(MAX_SH_DEGREE + 1):
            raise UsageError(
                f"Harmonics.degree must be an integer in [0, {MAX_SH_DEGREE}], got {format_value(self.degree)}"
            )
        set_frozen_fields(
            self,
            degree=int(self.degree),
            scale=validate_finite_float(self.scale, "Harmonics.scale"),
            shift=validate_finite_float(self.shift, "Harmonics.shift"),
        )

    @property
    def width(self) -> int:
        """The number of values that the encoding produces."""
        return (self.degree + 1) ** 2


@dataclass(frozen=True, eq=False)
class HashGrid:
    """The multiresolution hash encoding of Instant-NGP (Müller et al. 2022).

    A point is normalized to u in [0, 1]³ within `box`. Each level interpolates its features trilinearly at the grid
    coordinates `u * scale + shift`.

    Attributes:
        table: The features of all levels, concatenated, shape (entries, features per level). Float16 is kept, and
            other dtypes become float32.
        box: The minimum and maximum corners of the grid, shape (2, 3). The density is zero outside it.
        scales: For each level, the factor from normalized to grid coordinates.
        sides: For each level, the vertex count per axis if the level is dense, or 0 if it is hashed.
        sizes: For each level, the number of entries in `table`. That of a hashed level is a power of two.
        shift: The offset added to grid coordinates, in [0, 1).

    Raises:
        UsageError: If a value is not finite or out of range, or the levels do not match `table`.
    """

    table: NDArray[Any]
    box: ArrayLike
    scales: Sequence[float]
    sides: Sequence[int]
    sizes: Sequence[int]
    shift: float = 0.5

    def __post_init__(self) -> None:
        level_shape = (len(self.scales),)
        set_frozen_fields(
            self,
            table=validate_weights(self.table, 2, "HashGrid.table"),
            box=validate_aabb(self.box, "HashGrid.box"),
            scales=tuple(validate_finite_array(self.scales, level_shape, "HashGrid.scales").tolist()),
            sides=tuple(map(int, validate_finite_array(self.sides, level_shape, "HashGrid.sides"))),
            sizes=tuple(map(int, validate_finite_array(self.sizes, level_shape, "HashGrid.sizes"))),
            shift=float(self.shift),
        )
        if not 0 <= self.shift < 1:
            raise UsageError(f"HashGrid.shift must be in [0, 1), got {self.shift}")
        if sum(self.sizes) != len(self.table):
            raise UsageError(
                f"HashGrid.sizes must sum to the table's {len(self.table):,} entries, got {sum(self.sizes):,}"
            )
        for level in range(len(self.scales)):
            self._check_level(level)

    def _check_level(self, level: int) -> None:
        """Check that no point in the box indexes outside the entries of `level`."""
        scale = self.scales[level]
        side = self.sides[level]
        size = self.sizes[level]
        if not 0 < scale < MAX_HASH_LEVEL_SCALE:
            raise UsageError(f"HashGrid.scales[{level}] must be in (0, {MAX_HASH_LEVEL_SCALE:,}), got {scale}")
        if side == 0:
            if size <= 0 or size.bit_count() != 1:
                raise UsageError(f"HashGrid.sizes[{level}] must be a power of two for a hashed level, got {size}")
        elif scale > side - 1 or side**3 > size:
            raise UsageError(
                f"dense HashGrid level {level} must have scale <= side - 1 and side**3 <= size, "
                f"got scale={scale}, side={side}, size={size}"
            )

    @property
    def width(self) -> int:
        """The number of values that the encoding produces."""
        return len(self.scales) * self.table.shape[1]


@dataclass(frozen=True, eq=False, repr=False)
class Layer:
    """A fully connected layer, which computes `activation(weight @ concatenate(inputs) + bias)`.

    Attributes:
        inputs: The names of the inputs, in the order of concatenation: "position", "direction" or earlier hidden
            layers. A single string names one input.
        weight: Shape (outputs, total input width). Float16 is kept, and other dtypes become float32.
        bias: Shape (outputs,), or None for no bias.
        activation: "none", "relu", "softplus", "exp" or "sigmoid". Hidden layers take only the first two. On an output
            layer, "none" is evaluated as "relu".

    Raises:
        UsageError: If `activation` is unknown, or `weight` or `bias` has the wrong shape or is not finite.
    """

    inputs: Sequence[str]
    weight: NDArray[Any]
    bias: NDArray[Any] | None = None
    activation: Activation = "relu"

    def __post_init__(self) -> None:
        check_literal_value(self.activation, Activation, "Layer.activation")
        set_frozen_fields(
            self,
            inputs=(self.inputs,) if isinstance(self.inputs, str) else tuple(self.inputs),
            weight=validate_weights(self.weight, 2, "Layer.weight"),
            bias=None if self.bias is None else validate_weights(self.bias, 1, "Layer.bias"),
        )
        if self.bias is not None and len(self.bias) != len(self.weight):
            raise UsageError(
                f"Layer.bias must have one value for each of the {len(self.weight)} outputs, got {len(self.bias)}"
            )

    def __repr__(self) -> str:
        return f"<Layer: {' + '.join(self.inputs)} to {len(self.weight)}, {self.activation}>"


@dataclass(frozen=True, eq=False, repr=False)
class Network:
    """An MLP with its input encodings, which maps a position and a view direction to a density and a color.

    Attributes:
        position: The encoding of the position, which layers read as "position".
        direction: The encoding of the view direction, which layers read as "direction", or None.
        layers: The layers by name, in evaluation order. "density" has one output and does not depend on the direction.
            "color" has three outputs, and a proposal network can omit it. All others are hidden layers.
        density_scale: A positive factor applied to the output of the "density" layer.

    Raises:
        UsageError: If an encoding has the wrong type, the layers do not connect as described, or there are too many
            or too wide layers.
    """

    position: Frequencies | HashGrid
    direction: Frequencies | Harmonics | None
    layers: Mapping[str, Layer]
    density_scale: float = 1

    def __post_init__(self) -> None:
        set_frozen_fields(
            self,
            layers=dict(self.layers),
            density_scale=validate_finite_float(self.density_scale, "density_scale"),
        )
        if self.density_scale <= 0:
            raise UsageError(f"density_scale must be positive, got {self.density_scale}")
        self._check_encodings()
        self._check_size_limits()
        self._check_connections()
        self._check_outputs()

    def __repr__(self) -> str:
        encoding_name = type(self.position).__name__
        return f"<Network: {encoding_name}, {len(self.layers)} layers, {self.parameter_count:,} parameters>"

    @property
    def parameter_count(self) -> int:
        """The total number of weights, biases and hash table features."""
        count = self.position.table.size if isinstance(self.position, HashGrid) else 0
        for layer in self.layers.values():
            count += layer.weight.size
            if layer.bias is not None:
                count += np.size(layer.bias)
        return count

    def get_output_widths(self) -> dict[str, int]:
        """List how many values each encoding and layer produces.

        Returns:
            The widths by name. That of "direction" is 0 if there is no direction encoding.
        """
        encoding_widths = {
            POSITION_INPUT: self.position.width,
            DIRECTION_INPUT: self.direction.width if self.direction else 0,
        }
        return encoding_widths | {name: len(layer.weight) for name, layer in self.layers.items()}

    def find_dependencies(self, layer_name: str) -> set[str]:
        """Find everything that must be evaluated to obtain a layer's output.

        Args:
            layer_name: The layer to start from.

        Returns:
            `layer_name`, and the names of the layers and encodings that it reads directly or indirectly.
        """
        dependencies = {layer_name}
        for name, layer in reversed(list(self.layers.items())):
            if name in dependencies:
                dependencies.update(layer.inputs)
        return dependencies

    def _check_encodings(self) -> None:
        if not isinstance(self.position, Frequencies | HashGrid):
            raise UsageError(f"position must be Frequencies or HashGrid, got {type(self.position).__name__}")
        if not isinstance(self.direction, Frequencies | Harmonics | None):
            raise UsageError(f"direction must be Frequencies, Harmonics or None, got {type(self.direction).__name__}")
        for name in ENCODING_INPUTS:
            if name in self.layers:
                raise UsageError(f"layers must not use the name {name!r}, which refers to an encoding")

    def _check_size_limits(self) -> None:
        if len(self.layers) > MAX_LAYER_COUNT:
            raise UsageError(f"the network has more than {MAX_LAYER_COUNT} layers", code=ErrorCode.LIMIT_EXCEEDED)
        for name, width in self.get_output_widths().items():
            if width > MAX_LAYER_WIDTH:
                raise UsageError(
                    f"layer or encoding {format_value(name)} must have at most {MAX_LAYER_WIDTH:,} outputs, "
                    f"got {width:,}",
                    code=ErrorCode.LIMIT_EXCEEDED,
                )

    def _check_connections(self) -> None:
        widths = self.get_output_widths()
        available_inputs = set(ENCODING_INPUTS) if self.direction else {POSITION_INPUT}
        for name, layer in self.layers.items():
            unique_inputs = set(layer.inputs)
            if not unique_inputs <= available_inputs or len(unique_inputs) != len(layer.inputs):
                raise UsageError(
                    f"layer {format_value(name)} must read only encodings and earlier hidden layers, each once, "
                    f"got inputs={format_value(layer.inputs)}"
                )
            input_width = sum(widths[input_name] for input_name in layer.inputs)
            if input_width != layer.weight.shape[1]:
                raise UsageError(
                    f"the weight of layer {format_value(name)} has {layer.weight.shape[1]} columns, "
                    f"but the layer's inputs have {input_width} values"
                )
            if name in OUTPUT_LAYERS:
                continue
            if layer.activation not in ("none", "relu"):
                raise UsageError(
                    f"the activation of hidden layer {format_value(name)} must be none or relu, "
                    f"got {layer.activation!r}"
                )
            available_inputs.add(name)

    def _check_outputs(self) -> None:
        widths = self.get_output_widths()
        if DENSITY_LAYER not in widths:
            raise UsageError(f"the network has no layer named {DENSITY_LAYER!r}")
        if widths[DENSITY_LAYER] != 1:
            raise UsageError(f"layer {DENSITY_LAYER!r} must have 1 output, got {widths[DENSITY_LAYER]}")
        if COLOR_LAYER in widths and widths[COLOR_LAYER] != 3:
            raise UsageError(f"layer {COLOR_LAYER!r} must have 3 outputs, got {widths[COLOR_LAYER]}")
        if DIRECTION_INPUT in self.find_dependencies(DENSITY_LAYER):
            raise UsageError(f"layer {DENSITY_LAYER!r} must not depend on {DIRECTION_INPUT!r}")
