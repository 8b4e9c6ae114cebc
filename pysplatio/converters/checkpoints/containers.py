"""Opens the file formats that hold weights: PyTorch's ZIP and legacy formats, pickle, .npy, .npz and safetensors."""

import io
import math
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pysplatio.converters.checkpoints.tensors import BFLOAT16, Checkpoint, LazyTensor, decode_tensor_bytes
from pysplatio.converters.checkpoints.unpickling import load_restricted_pickle
from pysplatio.runtime.errors import ContentError, ErrorCode
from pysplatio.runtime.limits import BASE_ARCHIVE_LIMIT_BYTES, MAX_ARCHIVE_EXPANSION_RATIO

ZIP_MAGIC = b"PK"
NPY_MAGIC = b"\x93NUMPY"
# The value of the first pickle in PyTorch's legacy format.
TORCH_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
# In the legacy format, each storage begins with its element count as an int64.
TORCH_LEGACY_STORAGE_HEADER_BYTES = 8
TORCH_PICKLE_MEMBER_NAME = "data.pkl"
# A safetensors file begins with the length of its JSON header as a uint64.
SAFETENSORS_HEADER_OFFSET = 8
SAFETENSORS_DTYPES = {
    "F64": "<f8",
    "F32": "<f4",
    "F16": "<f2",
    "BF16": BFLOAT16,
    "BOOL": "?",
    "I64": "<i8",
    "I32": "<i4",
    "I16": "<i2",
    "I8": "i1",
    "U8": "u1",
}


def open_checkpoint(path: Path) -> Checkpoint:
    """Open a file in any of the container formats, which is detected from the first bytes."""
    with path.open("rb") as file:
        signature = file.read(SAFETENSORS_HEADER_OFFSET + 1)
    if signature.startswith(ZIP_MAGIC):
        tree = _ZipCheckpointReader(path).read_tree()
    elif signature.startswith(NPY_MAGIC):
        tree = read_npy(path.read_bytes())
    elif signature[SAFETENSORS_HEADER_OFFSET:] == b"{":
        tree = _read_safetensors(path)
    else:
        tree = _read_pickle_checkpoint(path)
    return Checkpoint(tree)


class _Storage(NamedTuple):
    """The declaration of a PyTorch storage: the flat array of which tensors are views."""

    dtype: str
    element_count: int

    @property
    def byte_count(self) -> int:
        item_size = 2 if self.dtype == BFLOAT16 else np.dtype(self.dtype).itemsize
        return self.element_count * item_size


class _ZipCheckpointReader:
    """Reads PyTorch's ZIP format and .npz. The archive is reopened for each read, so that no file stays open."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with self._open_archive() as archive:
            self._member_sizes = {member.filename: member.file_size for member in archive.infolist()}
        expanded_bytes = sum(self._member_sizes.values())
        max_bytes = BASE_ARCHIVE_LIMIT_BYTES + MAX_ARCHIVE_EXPANSION_RATIO * path.stat().st_size
        if expanded_bytes > max_bytes:
            raise ContentError(
                f"the ZIP archive expands to {expanded_bytes:,} bytes, which exceeds the limit of {max_bytes:,}",
                code=ErrorCode.LIMIT_EXCEEDED,
            )

    @contextmanager
    def _open_archive(self) -> Iterator[zipfile.ZipFile]:
        try:
            with zipfile.ZipFile(self._path) as archive:
                yield archive
        except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError, RuntimeError) as error:
            raise ContentError(
                f"the ZIP archive is corrupt or truncated: {str(error)[:200]}", code=ErrorCode.CORRUPT_FILE
            ) from None

    def _read_member(self, name: str) -> bytes:
        with self._open_archive() as archive:
            return archive.read(name)

    def read_tree(self) -> Any:
        """Return the saved object, with a `LazyTensor` for each tensor."""
        for name in self._member_sizes:
            if name.split("/")[-1] == TORCH_PICKLE_MEMBER_NAME:
                return self._read_torch_tree(name)
        return self._read_npz_tree()

    def _read_npz_tree(self) -> dict[str, Any]:
        with self._open_archive() as archive:
            members = {name: archive.read(name) for name in self._member_sizes}
        # np.savez names positional arrays arr_0, arr_1 and so on. Without the prefix, they look like a saved list.
        return {name.removesuffix(".npy").removeprefix("arr_"): read_npy(data) for name, data in members.items()}

    def _read_torch_tree(self, pickle_name: str) -> Any:
        directory = pickle_name.removesuffix(TORCH_PICKLE_MEMBER_NAME)
        byte_order_name = f"{directory}byteorder"
        if byte_order_name in self._member_sizes and self._read_member(byte_order_name) != b"little":
            raise ContentError("the checkpoint was saved on a big-endian machine", code=ErrorCode.UNSUPPORTED_CONTENT)

        def open_storage(key: str, dtype: str, element_count: int) -> Callable[[], NDArray[Any]]:
            name = f"{directory}data/{key}"
            if name not in self._member_sizes or self._member_sizes[name] < _Storage(dtype, element_count).byte_count:
                raise ContentError(
                    f"the checkpoint's storage {key[:40]} is missing or truncated", code=ErrorCode.CORRUPT_FILE
                )
            return lambda: decode_tensor_bytes(self._read_member(name), dtype)

        pickle_file = io.BytesIO(self._read_member(pickle_name))
        return load_restricted_pickle(pickle_file, self._member_sizes[pickle_name], open_storage)


def read_npy(data: bytes) -> Any:
    """Parse the bytes of a .npy file.

    Returns:
        A `LazyTensor` for a numeric array. For an object array, which is a pickle, the list of its items, or the item
        itself if the array has no dimensions.
    """
    file = io.BytesIO(data)
    try:
        major_version, _ = np.lib.format.read_magic(file)
        read_header = np.lib.format.read_array_header_1_0 if major_version == 1 else np.lib.format.read_array_header_2_0
        shape, is_fortran_order, dtype = read_header(file)
        if dtype.hasobject:
            items = getattr(load_restricted_pickle(file, len(data)), "content", None)
            return items[0] if items and shape == () else items
        values = np.frombuffer(data, dtype, count=math.prod(shape), offset=file.tell())
        array = values.reshape(shape, order="F" if is_fortran_order else "C")
    except (ContentError, MemoryError):
        raise
    except Exception as error:
        # NumPy parses the header as a Python literal, which can raise almost any exception.
        raise ContentError(
            f"a .npy array is corrupt or truncated: {str(error)[:120]}", code=ErrorCode.CORRUPT_FILE
        ) from None
    return LazyTensor(array.shape, lambda: array)


def _read_pickle_checkpoint(path: Path) -> Any:
    """Read PyTorch's legacy format, which is five pickles followed by the storages, or else a single pickle."""
    storages: dict[str, _Storage] = {}
    # Filled in after unpickling, because the order of the storages is stated by the last pickle.
    data_offsets: dict[str, int] = {}

    def read_storage(key: str) -> NDArray[Any]:
        storage = storages[key]
        with path.open("rb") as file:
            file.seek(data_offsets[key])
            return decode_tensor_bytes(file.read(storage.byte_count), storage.dtype)

    def open_storage(key: str, dtype: str, element_count: int) -> Callable[[], NDArray[Any]]:
        storage = _Storage(dtype, element_count)
        if storages.setdefault(key, storage) != storage:
            raise ContentError(
                f"the checkpoint's storage {key[:40]} is declared with two sizes or dtypes", code=ErrorCode.CORRUPT_FILE
            )
        return partial(read_storage, key)

    file_size = path.stat().st_size
    with path.open("rb") as file:
        first_object = load_restricted_pickle(file, file_size)
        if not isinstance(first_object, int) or first_object != TORCH_LEGACY_MAGIC:
            return first_object
        _protocol_version = load_restricted_pickle(file, file_size, open_storage)
        _system_info = load_restricted_pickle(file, file_size, open_storage)
        tree = load_restricted_pickle(file, file_size, open_storage)
        keys = load_restricted_pickle(file, file_size, open_storage)
        offset = file.tell()

    if not isinstance(keys, list) or sorted(key for key in keys if isinstance(key, str)) != sorted(storages):
        raise ContentError("the checkpoint's list of storages does not match its tensors", code=ErrorCode.CORRUPT_FILE)
    for key in keys:
        if isinstance(key, str) and key in storages:
            data_offsets[key] = offset + TORCH_LEGACY_STORAGE_HEADER_BYTES
            offset = data_offsets[key] + storages[key].byte_count
    if offset > file_size:
        raise ContentError(
            f"the checkpoint is truncated: expected {offset:,} bytes, got {file_size:,}", code=ErrorCode.CORRUPT_FILE
        )
    return tree


def _read_safetensors(path: Path) -> dict[str, LazyTensor]:
    import safetensors

    def decode_entry(entry: dict[str, Any]) -> NDArray[Any]:
        dtype = SAFETENSORS_DTYPES.get(entry["dtype"], entry["dtype"])
        return decode_tensor_bytes(entry["data"], dtype).reshape(entry["shape"])

    try:
        entries = safetensors.deserialize(path.read_bytes())  # type: ignore[no-untyped-call]
    except safetensors.SafetensorError as error:
        raise ContentError(
            f"the safetensors file is corrupt or truncated: {str(error)[:200]}", code=ErrorCode.CORRUPT_FILE
        ) from None
    return {name: LazyTensor(tuple(entry["shape"]), partial(decode_entry, entry)) for name, entry in sorted(entries)}
