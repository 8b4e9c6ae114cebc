"""Converts a field to and from a JSON description and named arrays, the form in which every container stores it.

spec/fields.md defines both.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pysplatio.fields.field import Field, OccupancyGrid
from pysplatio.fields.network import Frequencies, Harmonics, HashGrid, Layer, Network
from pysplatio.fields.sampling import Sampling
from pysplatio.fields.validation import CellMask, format_value
from pysplatio.fields.warp import SupportGrid
from pysplatio.runtime.errors import ContentError, ErrorCode, UsageError
from pysplatio.runtime.limits import MAX_GRID_CELL_COUNT, MAX_LAYER_COUNT, MAX_PROPOSAL_COUNT

JsonObject = dict[str, Any]
NamedArrays = dict[str, NDArray[Any]]
ArrayLoader = Callable[[str], NDArray[Any]]

# The JSON keys of spec/fields.md, in the order in which they are written. Each is also the name of an attribute.
INLINE_FIELD_KEYS = ("bounds", "to_model", "warp", "ndc", "warped_directions", "unbounded", "backdrop", "background")
SAMPLING_KEYS = ("near", "far", "counts", "style", "spacing", "merged", "by_depth")
SUPPORT_KEYS = ("cells", "box")
OCCUPANCY_KEYS = ("cells", "corner", "cell", "step", "cutout")
HARMONICS_KEYS = ("degree", "scale", "shift")
INLINE_HASH_GRID_KEYS = ("shift", "box", "scales", "sides", "sizes")

# Slightly below the largest float16, which is 65504.
MAX_FLOAT16_WEIGHT = 6e4


def serialize_field(field: Field) -> tuple[JsonObject, NamedArrays]:
    """Return the field's JSON description, and the arrays that the description refers to by name."""
    serializer = _FieldSerializer()
    description = serializer.describe_field(field)
    return description, serializer.arrays


def deserialize_field(description: Any, load_array: ArrayLoader) -> Field:
    """Rebuild a field from an untrusted description. Unknown keys are ignored.

    Args:
        description: The parsed JSON.
        load_array: Returns the array with a given name, or raises `KeyError`.

    Raises:
        ContentError: If a key or an array is missing, or a value is invalid.
    """
    try:
        return _build_field(description, load_array)
    except KeyError as error:
        raise ContentError(f"the field has no key or array named {format_value(error.args[0])}") from None
    except (ValueError, TypeError, AttributeError, OverflowError) as error:
        if isinstance(error, UsageError) and error.code == ErrorCode.LIMIT_EXCEEDED:
            raise ContentError(f"the field exceeds a limit: {error}", code=error.code) from None
        raise ContentError(f"the field is malformed: {error}") from None


def convert_field_to_float16(field: Field) -> Field:
    """Return a copy with float16 weights, except for arrays that exceed the range of float16.

    The weights change so little that the occupancy grid is kept.
    """
    description, arrays = serialize_field(field)

    def load_converted_array(name: str) -> NDArray[Any]:
        array = arrays[name]
        if array.dtype.kind == "f" and np.abs(array).max() < MAX_FLOAT16_WEIGHT:
            return array.astype(np.float16)
        return array

    return deserialize_field(description, load_converted_array)


class _FieldSerializer:
    """Builds a description, and collects its arrays in the order in which containers store them."""

    def __init__(self) -> None:
        self.arrays: NamedArrays = {}

    def describe_field(self, field: Field) -> JsonObject:
        network = self._describe_network("network", field.network)
        proposals = []
        for index, proposal in enumerate(field.proposals):
            proposals.append(self._describe_network(f"proposal{index}", proposal))
        return {
            "network": network,
            "proposals": proposals,
            "sampling": {key: getattr(field.sampling, key) for key in SAMPLING_KEYS},
            **_get_json_attributes(field, INLINE_FIELD_KEYS),
            "support": self._describe_grid("support", field.support, SUPPORT_KEYS),
            "occupancy": self._describe_grid("occupancy", field.occupancy, OCCUPANCY_KEYS),
        }

    def _add_array(self, name: str, array: NDArray[Any]) -> str:
        self.arrays[name] = array
        return name

    def _describe_network(self, prefix: str, network: Network) -> JsonObject:
        # The layers' arrays precede the hash table, although their key follows the encodings.
        layers = []
        for name, layer in network.layers.items():
            layers.append(self._describe_layer(prefix, name, layer))
        return {
            "position": self._describe_encoding(prefix, network.position),
            "direction": self._describe_encoding(prefix, network.direction),
            "layers": layers,
            "density_scale": network.density_scale,
        }

    def _describe_layer(self, prefix: str, name: str, layer: Layer) -> JsonObject:
        return {
            "name": name,
            "inputs": list(layer.inputs),
            "weight": self._add_array(f"{prefix}.{name}.weight", layer.weight),
            "bias": None if layer.bias is None else self._add_array(f"{prefix}.{name}.bias", layer.bias),
            "activation": layer.activation,
        }

    def _describe_encoding(self, prefix: str, encoding: Frequencies | Harmonics | HashGrid | None) -> JsonObject | None:
        if isinstance(encoding, HashGrid):
            table_name = self._add_array(f"{prefix}.table", encoding.table)
            return {"type": "hash-grid", "table": table_name, **_get_json_attributes(encoding, INLINE_HASH_GRID_KEYS)}
        if isinstance(encoding, Frequencies):
            return {"type": "frequencies", "values": encoding.values}
        if isinstance(encoding, Harmonics):
            return {"type": "harmonics", **_get_json_attributes(encoding, HARMONICS_KEYS)}
        return None

    def _describe_grid(
        self, prefix: str, grid: SupportGrid | OccupancyGrid | None, keys: Sequence[str]
    ) -> JsonObject | None:
        """Masks become arrays of packed bits, and all other attributes are written inline."""
        if grid is None:
            return None
        description: JsonObject = {"shape": list(grid.cells.shape)}
        for key in keys:
            value = np.asarray(getattr(grid, key))
            if value.dtype == bool:
                description[key] = self._add_array(f"{prefix}.{key}", np.packbits(value))
            else:
                description[key] = value.tolist()
        return description


def _get_json_attributes(instance: object, keys: Sequence[str]) -> JsonObject:
    return {key: np.asarray(getattr(instance, key)).tolist() for key in keys}


def _select_keys(description: JsonObject, keys: Sequence[str]) -> JsonObject:
    return {key: description[key] for key in keys}


def _build_field(description: JsonObject, load_array: ArrayLoader) -> Field:
    proposals = description["proposals"]
    if len(proposals) > MAX_PROPOSAL_COUNT:
        raise ContentError(
            f"the field must have at most {MAX_PROPOSAL_COUNT} proposals, got {len(proposals):,}",
            code=ErrorCode.LIMIT_EXCEEDED,
        )
    support = description["support"]
    occupancy = description["occupancy"]
    field = Field(
        _build_network(description["network"], load_array),
        proposals=[_build_network(proposal, load_array) for proposal in proposals],
        sampling=Sampling(**_select_keys(description["sampling"], SAMPLING_KEYS)),
        support=SupportGrid(_unpack_cell_mask(support, "cells", load_array), support["box"]) if support else None,
        **_select_keys(description, INLINE_FIELD_KEYS),
    )
    if occupancy:
        field.set_occupancy_grid(_build_occupancy_grid(occupancy, load_array))
    return field


def _build_network(description: JsonObject, load_array: ArrayLoader) -> Network:
    # One layer over the limit is enough for `Network` to reject the rest without loading their arrays.
    layers = {layer["name"]: _build_layer(layer, load_array) for layer in description["layers"][: MAX_LAYER_COUNT + 1]}
    return Network(
        position=_build_encoding(description["position"], load_array),
        direction=_build_encoding(description["direction"], load_array),
        layers=layers,
        density_scale=description["density_scale"],
    )


def _build_layer(description: JsonObject, load_array: ArrayLoader) -> Layer:
    return Layer(
        inputs=description["inputs"],
        weight=load_array(description["weight"]),
        bias=None if description["bias"] is None else load_array(description["bias"]),
        activation=description["activation"],
    )


def _build_encoding(description: JsonObject | None, load_array: ArrayLoader) -> Any:
    if description is None:
        return None
    match description["type"]:
        case "frequencies":
            return Frequencies(description["values"])
        case "harmonics":
            return Harmonics(**_select_keys(description, HARMONICS_KEYS))
        case "hash-grid":
            return HashGrid(load_array(description["table"]), **_select_keys(description, INLINE_HASH_GRID_KEYS))
        case unknown_type:
            raise ContentError(
                f"the field has an encoding of the unknown type {format_value(unknown_type)}",
                code=ErrorCode.UNSUPPORTED_CONTENT,
            )


def _build_occupancy_grid(description: JsonObject, load_array: ArrayLoader) -> OccupancyGrid:
    return OccupancyGrid(
        cells=_unpack_cell_mask(description, "cells", load_array),
        corner=description["corner"],
        cell=description["cell"],
        step=description["step"],
        cutout=None if description["cutout"] is None else _unpack_cell_mask(description, "cutout", load_array),
    )


def _unpack_cell_mask(grid_description: JsonObject, key: str, load_array: ArrayLoader) -> CellMask:
    shape = grid_description["shape"]
    cell_count = math.prod(map(int, shape))
    packed_bits = load_array(grid_description[key])
    if cell_count > MAX_GRID_CELL_COUNT:
        raise ContentError(
            f"a grid of the field must have at most {MAX_GRID_CELL_COUNT:,} cells, got shape {format_value(shape)}",
            code=ErrorCode.LIMIT_EXCEEDED,
        )
    byte_count = (cell_count + 7) // 8
    if packed_bits.shape != (byte_count,):
        raise ValueError(f"a grid of shape {format_value(shape)} does not match {key} of shape {packed_bits.shape}")
    return np.unpackbits(packed_bits, count=cell_count).view(bool).reshape(shape)
