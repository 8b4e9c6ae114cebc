"""The glTF 2.0 container: the GLB framing, the JSON, and the buffers, buffer views and accessors that it describes."""

import base64
import json
import math
import struct
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import unquote

import numpy as np
from numpy.typing import NDArray

from pysplatio.converters.input_checks import resolve_referenced_file
from pysplatio.converters.json_fields import parse_json_object
from pysplatio.kernels.dtypes import Bytes, Floats
from pysplatio.runtime.errors import ContentError, ErrorCode

JsonObject = dict[str, Any]

SPLAT_EXTENSION = "KHR_gaussian_splatting"
SPZ_EXTENSION = "KHR_gaussian_splatting_compression_spz_2"
LEGACY_SPZ_EXTENSION = "KHR_spz_gaussian_splats_compression"
GLTF_COLOR_SPACE_NAMES = {"srgb": "srgb_rec709_display", "linear": "lin_rec709_display"}

POSITION_ATTRIBUTE = "POSITION"
COLOR_ATTRIBUTE = "COLOR_0"
ROTATION_ATTRIBUTE = f"{SPLAT_EXTENSION}:ROTATION"
SCALE_ATTRIBUTE = f"{SPLAT_EXTENSION}:SCALE"
OPACITY_ATTRIBUTE = f"{SPLAT_EXTENSION}:OPACITY"
# Three float32 values as one item. NumPy copies such items much faster than rows of three floats.
RGB_ITEM_DTYPE = "V12"

GLB_MAGIC = b"glTF"
GLB_VERSION = 2
# The magic number, the version, and the length of the file.
GLB_HEADER_STRUCT = struct.Struct("<4sII")
# The length of the chunk's data, and the chunk's type.
GLB_CHUNK_HEADER_STRUCT = struct.Struct("<I4s")
GLB_JSON_OFFSET = GLB_HEADER_STRUCT.size + GLB_CHUNK_HEADER_STRUCT.size
GLB_CHUNK_ALIGNMENT_BYTES = 4
# The header stores the length of the file as a uint32.
MAX_GLB_BYTES = 2**32 - 1

DTYPE_BY_COMPONENT_TYPE = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
COMPONENT_COUNT_BY_ACCESSOR_TYPE = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4}


def get_sh_attribute_name(coefficient_index: int) -> str:
    """Return the name of the attribute that stores the RGB triples `Splats.sh[:, coefficient_index]`."""
    degree = math.isqrt(coefficient_index)
    return f"{SPLAT_EXTENSION}:SH_DEGREE_{degree}_COEF_{coefficient_index - degree**2}"


class GltfDocument:
    """A .gltf or .glb file whose JSON has been parsed. Its binary data is read on demand, with bounds checks.

    Malformed JSON entries raise `KeyError`, `TypeError` and the like, so call the methods inside
    `translate_parse_errors`.

    Attributes:
        json: The top-level JSON object.
        file_bytes: The size of the file, without external buffers.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._binary_chunk_offset: int | None = None
        self._get_embedded_buffer = cache(_decode_data_uri)
        self.file_bytes = path.stat().st_size
        with path.open("rb") as file:
            prefix = file.read(GLB_JSON_OFFSET)
            if prefix.startswith(GLB_MAGIC):
                json_bytes = _parse_glb_json_length(prefix, self.file_bytes)
                self.json = parse_json_object(file.read(json_bytes), "the JSON chunk of the GLB file")
                self._binary_chunk_offset = file.tell() + GLB_CHUNK_HEADER_STRUCT.size
            else:
                self.json = parse_json_object(prefix + file.read(), "the glTF file")

    def get_item(self, array_name: str, index: Any) -> Any:
        """Return an element of a top-level array such as "nodes". `index` comes from the file, and is validated."""
        if not isinstance(index, int) or not 0 <= index < len(self.json.get(array_name, ())):
            raise ContentError(f"the glTF refers to {array_name}[{str(index)[:20]}], which does not exist")
        return self.json[array_name][index]

    def count_external_bytes(self) -> int:
        """Return the total size of the other files that the buffers refer to."""
        uris = {buffer.get("uri", "data:") for buffer in self.json.get("buffers", ())}
        return sum(self._resolve_uri(uri).stat().st_size for uri in uris if not uri.startswith("data:"))

    def read_buffer_view(self, index: int) -> Bytes:
        """Return the bytes of a buffer view as a read-only array, without copying them."""
        buffer_view = self.get_item("bufferViews", index)
        offset = buffer_view.get("byteOffset", 0)
        byte_count = buffer_view["byteLength"]
        data = self._read_buffer(buffer_view["buffer"])[offset : offset + byte_count]
        if offset < 0 or len(data) != byte_count:
            raise ContentError(f"glTF buffer view {index} exceeds the bounds of its buffer")
        return data

    def read_accessor(self, index: int, row_count: int, rows: slice, component_counts: tuple[int, ...]) -> Floats:
        """Read a range of an accessor's elements. Normalized integers are mapped to [0, 1] or [-1, 1].

        Args:
            index: The index of the accessor.
            row_count: The number of elements that the accessor must have.
            rows: The elements to read, with an explicit start and stop.
            component_counts: The allowed numbers of components in an element.

        Returns:
            A float32 array of shape (len(rows), components). It may be a read-only, strided view of the file.
        """
        accessor = self.get_item("accessors", index)
        component_count = COMPONENT_COUNT_BY_ACCESSOR_TYPE.get(accessor["type"], 0)
        component_type = accessor["componentType"]
        if (
            accessor["count"] != row_count
            or component_count not in component_counts
            or component_type not in DTYPE_BY_COMPONENT_TYPE
        ):
            raise ContentError(
                f"glTF accessor {index} must have {row_count:,} elements of "
                f"{' or '.join(map(str, component_counts))} components, with a valid componentType"
            )

        if "bufferView" in accessor:
            values = self._read_strided_array(accessor, component_type, row_count, component_count)[rows]
        else:
            values = np.zeros((rows.stop - rows.start, component_count), DTYPE_BY_COMPONENT_TYPE[component_type])
        if accessor.get("sparse"):
            values = self._apply_sparse_values(index, rows, values)
        if accessor.get("normalized") and values.dtype.kind != "f":
            return np.maximum(values / np.float32(np.iinfo(values.dtype).max), -1, dtype=np.float32)
        return values.astype(np.float32, copy=False)

    def _apply_sparse_values(self, index: int, rows: slice, dense_values: NDArray[Any]) -> NDArray[Any]:
        """Return a copy of `dense_values`, which are the `rows` of accessor `index`, with its sparse substitutions."""
        accessor = self.get_item("accessors", index)
        sparse = accessor["sparse"]
        sparse_count = sparse["count"]
        indices = sparse["indices"]
        sparse_rows = self._read_strided_array(indices, indices["componentType"], sparse_count, 1)[:, 0]
        for sparse_row in (sparse_rows.min(initial=0), sparse_rows.max(initial=0)):
            if not 0 <= sparse_row < accessor["count"]:
                raise ContentError(
                    f"a sparse index of glTF accessor {index} must be in [0, {accessor['count'] - 1}], got {sparse_row}"
                )

        component_count = dense_values.shape[1]
        substitutes = self._read_strided_array(
            sparse["values"], accessor["componentType"], sparse_count, component_count
        )
        is_in_rows = (sparse_rows >= rows.start) & (sparse_rows < rows.stop)
        values = dense_values.copy()
        values[sparse_rows[is_in_rows].astype(np.int64) - rows.start] = substitutes[is_in_rows]
        return values

    def _read_strided_array(
        self, location: JsonObject, component_type: int, row_count: int, component_count: int
    ) -> NDArray[Any]:
        """Return a (row_count, component_count) view of the data at the "bufferView" and "byteOffset" of `location`."""
        dtype = np.dtype(DTYPE_BY_COMPONENT_TYPE[component_type])
        view_index = location["bufferView"]
        data = self.read_buffer_view(view_index)
        offset = location.get("byteOffset", 0)
        row_bytes = component_count * dtype.itemsize
        stride = self.get_item("bufferViews", view_index).get("byteStride") or row_bytes
        if min(offset, stride) < 0 or offset + (row_count - 1) * stride + row_bytes > len(data):
            raise ContentError(f"a glTF accessor exceeds the bounds of buffer view {view_index}")
        return np.ndarray((row_count, component_count), dtype, data, offset, (stride, dtype.itemsize))

    def _read_buffer(self, index: int) -> Bytes:
        # A file is mapped again for each read, so that its pages do not accumulate in the resident set.
        uri = self.get_item("buffers", index).get("uri")
        if uri is None:
            # Only the first buffer may refer to the binary chunk of a GLB file.
            if self._binary_chunk_offset is None or index != 0:
                raise ContentError(f"glTF buffer {index} has no uri, and is not the binary chunk of a GLB file")
            return _map_file(self._path)[self._binary_chunk_offset :]
        if uri.startswith("data:"):
            return self._get_embedded_buffer(uri)
        return _map_file(self._resolve_uri(uri))

    def _resolve_uri(self, uri: str) -> Path:
        return resolve_referenced_file(self._path.parent, unquote(uri))


def _map_file(path: Path) -> Bytes:
    return np.asarray(np.memmap(path, np.uint8, "r"))


def _decode_data_uri(uri: str) -> Bytes:
    _, _, payload = uri.partition(",")
    return np.frombuffer(base64.b64decode(payload), np.uint8)


def _parse_glb_json_length(prefix: bytes, file_bytes: int) -> int:
    """Validate the first `GLB_JSON_OFFSET` bytes of a GLB file, and return the length of its JSON chunk."""
    if len(prefix) < GLB_JSON_OFFSET:
        raise ContentError("the GLB file is truncated inside the header", code=ErrorCode.CORRUPT_FILE)
    _, version, declared_bytes = GLB_HEADER_STRUCT.unpack_from(prefix)
    json_bytes, _ = GLB_CHUNK_HEADER_STRUCT.unpack_from(prefix, GLB_HEADER_STRUCT.size)
    required_bytes = max(declared_bytes, GLB_JSON_OFFSET + json_bytes)
    if required_bytes > file_bytes:
        raise ContentError(
            f"the GLB file is truncated: the header declares {required_bytes:,} bytes, but there are {file_bytes:,}",
            code=ErrorCode.CORRUPT_FILE,
        )
    if version != GLB_VERSION:
        raise ContentError(
            f"GLB version {version} is not supported; only version {GLB_VERSION} is", code=ErrorCode.UNSUPPORTED_CONTENT
        )
    return int(json_bytes)


def count_padding_bytes(byte_count: int) -> int:
    """Return the number of bytes that must follow `byte_count` bytes of data to complete a GLB chunk."""
    return -byte_count % GLB_CHUNK_ALIGNMENT_BYTES


def write_glb_prefix(file: BinaryIO, document: JsonObject, binary_bytes: int) -> None:
    """Write the part of a GLB file that precedes the binary chunk's data. `binary_bytes` includes the padding."""
    json_chunk = json.dumps(document, separators=(",", ":"), allow_nan=False).encode()
    json_chunk += b" " * count_padding_bytes(len(json_chunk))
    file_bytes = GLB_JSON_OFFSET + len(json_chunk)
    if binary_bytes:
        file_bytes += GLB_CHUNK_HEADER_STRUCT.size + binary_bytes
    if file_bytes > MAX_GLB_BYTES:
        raise ContentError(
            f"a GLB file holds at most 4 GB, and the scene needs {file_bytes:,} bytes",
            code=ErrorCode.UNREPRESENTABLE,
            hint="lower --sh-degree (in Python, sh_degree), or write another format",
        )
    file.write(GLB_HEADER_STRUCT.pack(GLB_MAGIC, GLB_VERSION, file_bytes))
    file.write(GLB_CHUNK_HEADER_STRUCT.pack(len(json_chunk), b"JSON"))
    file.write(json_chunk)
    if binary_bytes:
        file.write(GLB_CHUNK_HEADER_STRUCT.pack(binary_bytes, b"BIN\0"))
