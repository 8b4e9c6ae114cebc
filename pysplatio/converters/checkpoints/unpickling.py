"""The restricted unpickler, through which every pickle in an input file is read.

It never imports or calls what a pickle names. Each allowed global resolves to a stub in this module, which only records
its arguments as data. Any other global is an error.
"""

import io
import math
import pickle
import re
from collections.abc import Callable
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from pysplatio.converters.checkpoints.pickle_opcodes import check_pickle_opcodes
from pysplatio.converters.checkpoints.tensors import BFLOAT16, LazyTensor, parse_tensor_shape
from pysplatio.runtime.errors import ContentError, ErrorCode
from pysplatio.runtime.limits import MAX_CHECKPOINT_ENTRIES

# Takes the key, dtype and element count of a PyTorch storage, and returns a function that reads it as a flat array.
StorageOpener = Callable[[str, str, int], Callable[[], NDArray[Any]]]

DTYPE_BY_TORCH_STORAGE = {
    "DoubleStorage": "<f8",
    "FloatStorage": "<f4",
    "HalfStorage": "<f2",
    "BFloat16Storage": BFLOAT16,
    "LongStorage": "<i8",
    "IntStorage": "<i4",
    "ShortStorage": "<i2",
    "CharStorage": "i1",
    "ByteStorage": "u1",
    "BoolStorage": "?",
}
# Booleans, integers, floats, objects and short strings, without a byte order.
NUMPY_DTYPE_PATTERN = re.compile(r"[biuf][1248]|O[48]?|[US]\d{1,4}")
# Trainers save instances of these classes beside their weights. Each becomes an `_ObjectStub`.
DATA_CLASS_PATTERN = re.compile(
    r"argparse\.Namespace|types\.SimpleNamespace|pathlib(\._local)?\.(Pure)?(Posix|Windows)Path|torch\.device"
    r"|torch\.optim\.(lr_scheduler\.\w+LR|adam\.Adam|sgd\.SGD)"
    r"|(builtins|__builtin__)\.(set|frozenset|dict|list|int)|collections\.(Counter|defaultdict)"
    r"|(pytorch_lightning|lightning\.pytorch)\.callbacks\.(model_checkpoint\.ModelCheckpoint|early_stopping\.EarlyStopping)"
    r"|(pytorch_lightning|lightning_fabric|lightning\.fabric)\.utilities\.(parsing|data)\.AttributeDict"
)
MALFORMED_PICKLE_ERRORS = (
    pickle.UnpicklingError,
    ValueError,
    TypeError,
    LookupError,
    AttributeError,
    EOFError,
    OverflowError,
    RecursionError,
)


class _OrderedDictStub(dict[Any, Any]):
    def __setstate__(self, state: Any) -> None:
        """Discard the attributes of a state dict, which are only the versions of its modules."""


class _ObjectStub:
    """Stands for an instance of a class in `DATA_CLASS_PATTERN`, and keeps its attributes and items in a dict."""

    __slots__ = ("content",)
    content: Any

    def __new__(cls, *arguments: Any) -> "_ObjectStub":
        stub = super().__new__(cls)
        stub.content = {}
        return stub

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, dict):
            self.content.update(state)

    def __setitem__(self, key: Any, value: Any) -> None:
        self.content[key] = value


class _DtypeStub:
    """Stands for `numpy.dtype`. `code` is a dtype string such as "<f4"."""

    __slots__ = ("code",)

    def __init__(self, code: Any, *_: Any) -> None:
        if not (isinstance(code, str) and NUMPY_DTYPE_PATTERN.fullmatch(code)):
            # The repr of another object can be exponentially long, if the pickle shares its parts.
            description = repr(code[:40]) if isinstance(code, str) else type(code).__name__
            raise ContentError(
                f"the pickle contains an array of the unsupported dtype {description}",
                code=ErrorCode.UNSUPPORTED_CONTENT,
            )
        self.code = code

    def __setstate__(self, state: Any) -> None:
        # The state begins with the version and the byte order.
        byte_order = ">" if state[1] == ">" else "<"
        self.code = byte_order + self.code.lstrip("<>")


class _NdarrayStub:
    """Stands for `numpy.ndarray`. `content` is a `LazyTensor`, or the list of the items of an object array."""

    __slots__ = ("content",)
    content: Any

    def __init__(self, *_: Any) -> None:
        self.content = None

    def __setstate__(self, state: Any) -> None:
        shape, dtype, is_fortran_order, data = state[-4:]
        if "O" in dtype.code:
            self.content = list(data)
        else:
            self.content = _rebuild_numpy_array(data, dtype, shape, "F" if is_fortran_order else "C")


def _rebuild_numpy_array(data: Any, dtype: _DtypeStub, shape: Any, order: Any) -> LazyTensor:
    if isinstance(data, str):
        # Python 2 pickled bytes as strings, which the unpickler has decoded as Latin-1.
        data = data.encode("latin1")
    array = np.frombuffer(data, dtype.code).reshape(parse_tensor_shape(shape), order=order)
    return LazyTensor(array.shape, lambda: array)


def _rebuild_numpy_scalar(dtype: _DtypeStub, data: Any) -> Any:
    return _rebuild_numpy_array(data, dtype, (), "C").read().item()


def _rebuild_torch_tensor(storage: Any, storage_offset: Any, size: Any, stride: Any, *_: Any) -> LazyTensor:
    """Return a view of `storage`. As in PyTorch, `storage_offset` and `stride` are in elements."""
    shape = parse_tensor_shape(size)
    strides = parse_tensor_shape(stride)
    (offset,) = parse_tensor_shape([storage_offset])
    if not isinstance(storage, LazyTensor):
        raise ContentError("a tensor in the pickle has no storage", code=ErrorCode.CORRUPT_FILE)
    # A broadcast tensor has more elements than its storage, so a small excess is allowed.
    element_count = math.prod(shape)
    if element_count > max(storage.shape[0], MAX_CHECKPOINT_ENTRIES):
        raise ContentError("a tensor in the pickle has more elements than its storage", code=ErrorCode.CORRUPT_FILE)

    def read_tensor() -> NDArray[Any]:
        elements = storage.read()
        if element_count == 0:
            return np.empty(shape, elements.dtype)
        byte_strides = [element_stride * elements.itemsize for element_stride in strides]
        # NumPy checks that the view stays within the buffer.
        return np.ndarray(shape, elements.dtype, elements, offset * elements.itemsize, byte_strides)

    return LazyTensor(shape, read_tensor)


STUB_BY_GLOBAL_NAME: dict[str, Callable[..., Any]] = {
    "collections.OrderedDict": _OrderedDictStub,
    "_codecs.encode": lambda text, _: str.encode(text, "latin1"),
    "builtins.bytes": lambda: b"",
    "__builtin__.bytes": lambda: b"",
    "numpy.dtype": _DtypeStub,
    "numpy.ndarray": _NdarrayStub,
    "numpy.core.multiarray._reconstruct": _NdarrayStub,
    "numpy.core.multiarray.scalar": _rebuild_numpy_scalar,
    "numpy.core.numeric._frombuffer": _rebuild_numpy_array,
    "torch.Size": parse_tensor_shape,
    "torch._utils._rebuild_tensor": _rebuild_torch_tensor,
    "torch._utils._rebuild_tensor_v2": _rebuild_torch_tensor,
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
    "torch._utils._rebuild_parameter_with_state": lambda tensor, *_: tensor,
}


class _RestrictedUnpickler(pickle.Unpickler):
    open_storage: StorageOpener | None = None

    def find_class(self, module: str, name: str) -> Any:
        """Resolve a global to a stub. A pickle can set attributes on the result, so each call returns a new object."""
        # NumPy 2 renamed numpy.core.
        global_name = f"{module}.{name}".replace("numpy._core.", "numpy.core.")
        if stub := STUB_BY_GLOBAL_NAME.get(global_name):
            return lambda *arguments: stub(*arguments)
        if DATA_CLASS_PATTERN.fullmatch(global_name):
            return type("Record", (_ObjectStub,), {"__slots__": ()})
        if module in ("torch", "torch.cuda") and name in DTYPE_BY_TORCH_STORAGE:
            return DTYPE_BY_TORCH_STORAGE[name]
        raise ContentError(
            f"the pickle refers to {global_name[:120]}, which is not an allowed data type; no code was executed",
            code=ErrorCode.UNSUPPORTED_CONTENT,
        )

    def persistent_load(self, persistent_id: Any) -> LazyTensor:
        """Resolve PyTorch's reference to a storage, whose data is outside the pickle."""
        _type_name, dtype, key, _device, element_count, *view_metadata = persistent_id
        if (
            not self.open_storage
            or dtype not in DTYPE_BY_TORCH_STORAGE.values()
            or not isinstance(key, str)
            or any(view_metadata)
        ):
            raise ContentError("the pickle has an invalid reference to a storage", code=ErrorCode.CORRUPT_FILE)
        shape = parse_tensor_shape([element_count])
        return LazyTensor(shape, self.open_storage(key, dtype, element_count))


def load_restricted_pickle(file: BinaryIO, file_size: int, open_storage: StorageOpener | None = None) -> Any:
    """Read one pickle from the current position of `file`, and leave the position at the end of that pickle.

    Args:
        file: A seekable binary file.
        file_size: The size of the file in bytes, which bounds every length that the pickle states.
        open_storage: Resolves PyTorch storages. If it is None, a reference to a storage is an error.

    Returns:
        The pickled object, with a `LazyTensor` for each tensor. A NumPy array or an instance of an allowed class is a
        stub whose `content` attribute holds its data.

    Raises:
        ContentError: If the pickle is malformed, or names a global that is not allowed.
    """
    try:
        start = file.tell()
        check_pickle_opcodes(file, file_size)
        length = file.tell() - start
        file.seek(start)
        unpickler = _RestrictedUnpickler(io.BytesIO(file.read(length)), encoding="latin1")
        unpickler.open_storage = open_storage
        return unpickler.load()
    except MALFORMED_PICKLE_ERRORS as error:
        raise ContentError(
            f"the pickle is corrupt or truncated: {str(error)[:120]}", code=ErrorCode.CORRUPT_FILE
        ) from None
