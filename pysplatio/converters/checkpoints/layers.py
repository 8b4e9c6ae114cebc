"""Reads linear layers from a checkpoint and connects them into an MLP, inferring skip connections from their shapes."""

from collections.abc import Iterable
from itertools import count, takewhile
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pysplatio.converters.checkpoints.tensors import Checkpoint
from pysplatio.fields import Layer
from pysplatio.fields.network import POSITION_INPUT, Activation


class LinearParameters(NamedTuple):
    """The weight (outputs, inputs) and the optional bias (outputs,) of a linear layer."""

    weight: NDArray[Any]
    bias: NDArray[Any] | None

    def select_outputs(self, outputs: slice) -> "LinearParameters":
        """Return the layer that computes only these outputs."""
        return LinearParameters(self.weight[outputs], None if self.bias is None else self.bias[outputs])


def read_linear_layer(checkpoint: Checkpoint, name: str) -> LinearParameters:
    """Read the parameters of the `torch.nn.Linear` called `name`."""
    return LinearParameters(checkpoint[f"{name}.weight"], checkpoint[f"{name}.bias"])


def read_linear_layers(checkpoint: Checkpoint, name_template: str, first_index: int = 0) -> list[LinearParameters]:
    """Read the layers `name_template.format(index)` for consecutive indices, up to the first that is missing."""
    candidate_names = map(name_template.format, count(first_index))
    names = takewhile(lambda name: f"{name}.weight" in checkpoint, candidate_names)
    return [read_linear_layer(checkpoint, name) for name in names]


class MlpBuilder:
    """Collects the layers of a `Network` in order.

    Unless its `inputs` are specified, a layer reads the previous layer, or the encoded position if it is the first.
    If its input width differs from the previous layer's output width, it is a skip connection and reads both.

    Args:
        position_last: Whether a skip connection concatenates (hidden, position) instead of (position, hidden).

    Attributes:
        layers: The layers by name. Saved fields contain these names.
        last_layer_name: What the next layer reads by default.
    """

    def __init__(self, position_last: bool = False) -> None:
        self.layers: dict[str, Layer] = {}
        self.last_layer_name = POSITION_INPUT
        self._position_last = position_last

    def add_layer(
        self, name: str, parameters: LinearParameters, activation: Activation = "relu", inputs: tuple[str, ...] = ()
    ) -> None:
        """Add a layer that the next layer reads."""
        self.add_branch_layer(name, parameters, activation, inputs)
        self.last_layer_name = name

    def add_branch_layer(
        self, name: str, parameters: LinearParameters, activation: Activation, inputs: tuple[str, ...] = ()
    ) -> None:
        """Add a layer that the next layer does not read, such as the density output."""
        inputs = inputs or self._infer_inputs(parameters)
        self.layers[name] = Layer(inputs, parameters.weight, parameters.bias, activation)

    def add_layers(self, name_prefix: str, layers: Iterable[LinearParameters], inputs: tuple[str, ...] = ()) -> None:
        """Add a chain of ReLU layers, named by `name_prefix` and their index. `inputs` applies to the first."""
        for index, parameters in enumerate(layers):
            self.add_layer(f"{name_prefix}{index}", parameters, inputs=inputs if index == 0 else ())

    def _infer_inputs(self, parameters: LinearParameters) -> tuple[str, ...]:
        previous = self.last_layer_name
        if previous == POSITION_INPUT or np.shape(parameters.weight)[-1] == len(self.layers[previous].weight):
            return (previous,)
        return (previous, POSITION_INPUT) if self._position_last else (POSITION_INPUT, previous)
