"""Decodes the custom per-Gaussian data of SOG version 3, which the format calls blind data.

The "blind" entry of meta.json lists textures. Each packs its "fields", in order, into the four bytes of an RGBA pixel.
Each field is loaded as a column of `Splats.extras`.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pysplatio.converters.json_fields import get_float_array
from pysplatio.kernels.dtypes import Bytes, Doubles

BYTES_PER_PIXEL = 4


class BlindFieldType(NamedTuple):
    """How the values of a field are stored.

    Attributes:
        byte_count: The size of a stored value, which is little-endian.
        dtype: The NumPy dtype of the decoded column.
        is_normalized: Whether the value is an unsigned integer that is mapped linearly to the field's range.
    """

    byte_count: int
    dtype: str
    is_normalized: bool = False


BLIND_FIELD_TYPES = {
    "u8": BlindFieldType(1, "u1"),
    "u16": BlindFieldType(2, "u2"),
    "u24": BlindFieldType(3, "u4"),
    "u32": BlindFieldType(4, "u4"),
    "f16": BlindFieldType(2, "f2"),
    "f32": BlindFieldType(4, "f4"),
    "unorm8": BlindFieldType(1, "f4", is_normalized=True),
    "unorm16": BlindFieldType(2, "f4", is_normalized=True),
}


@dataclass(frozen=True)
class BlindField:
    """The location and the encoding of one field.

    Attributes:
        file_name: The texture that contains the field.
        byte_offset: The offset of the field in a pixel.
        field_type: The encoding.
        value_range: For a normalized type, the values of the lowest and the highest code. Shape (2,).
    """

    file_name: str
    byte_offset: int
    field_type: BlindFieldType
    value_range: Doubles

    def decode_values(self, pixels: Bytes) -> NDArray[Any]:
        """Return the (N,) values of the field, from (N, 4) pixels of its texture."""
        max_code = 256**self.field_type.byte_count - 1
        codes = (pixels.view("<u4")[:, 0] >> (8 * self.byte_offset)) & max_code
        if self.field_type.is_normalized:
            return np.interp(codes, (0, max_code), self.value_range)
        dtype = np.dtype(self.field_type.dtype)
        return codes.astype(f"u{dtype.itemsize}").view(dtype)


def parse_blind_fields(meta: dict[str, Any]) -> dict[str, BlindField]:
    """Return the fields that a meta.json declares, by name. Call this inside `translate_parse_errors`."""
    fields = {}
    for texture_entry in meta.get("blind", ()):
        byte_offset = 0
        for field_entry in texture_entry["fields"]:
            name = str(field_entry["name"])
            type_name = field_entry["type"]
            if type_name not in BLIND_FIELD_TYPES:
                raise ValueError(f"the blind field {name:.80} has the unknown type {type_name!s:.40}")
            field_type = BLIND_FIELD_TYPES[type_name]
            if byte_offset + field_type.byte_count > BYTES_PER_PIXEL:
                raise ValueError(f"the blind field {name:.80} does not fit in the {BYTES_PER_PIXEL} bytes of a pixel")
            value_range = get_float_array({"range": (0, 1)} | field_entry, "range", (2,))
            fields[name] = BlindField(texture_entry["files"][0], byte_offset, field_type, value_range)
            byte_offset += field_type.byte_count
    return fields
