"""The form that every container format is converted to: lazy tensors and other values under dotted names."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pysplatio.runtime.errors import ContentError, ErrorCode
from pysplatio.runtime.limits import MAX_CHECKPOINT_ENTRIES

# Used in place of a NumPy dtype string, since NumPy has no such dtype.
BFLOAT16 = "bfloat16"
# Containers that are nested more deeply, or have longer names, are skipped.
MAX_CHECKPOINT_DEPTH = 12
MAX_TENSOR_NAME_LENGTH = 1000
MAX_TENSOR_DIMENSIONS = 8
MAX_LISTED_TENSOR_COUNT = 6
# The name components that DataParallel and torch.compile insert.
WRAPPER_PREFIX_PATTERN = re.compile(r"(?<![^.])(module|_orig_mod)\.")


# With slots=True, early Python 3.11 releases would replace `__setstate__`.
@dataclass(frozen=True, eq=False)
class LazyTensor:
    """A tensor whose data is read only on demand, because most of a checkpoint is optimizer state."""

    shape: tuple[int, ...]
    read: Callable[[], NDArray[Any]]

    def __setstate__(self, state: Any) -> None:
        """Reject a pickle's BUILD opcode, which would replace the validated `shape` and `read`."""
        raise ContentError("the pickle sets the state of a tensor, which is not allowed", code=ErrorCode.CORRUPT_FILE)


def decode_tensor_bytes(data: Any, dtype: str) -> NDArray[Any]:
    """Return the buffer `data` as a flat array of `dtype`. `BFLOAT16` is widened to float32."""
    if dtype == BFLOAT16:
        return (np.frombuffer(data, "<u2").astype(np.uint32) << 16).view(np.float32)
    return np.frombuffer(data, dtype)


def parse_tensor_shape(values: Any) -> tuple[int, ...]:
    """Validate a shape, or strides, from an untrusted file."""
    if (
        not isinstance(values, tuple | list)
        or len(values) > MAX_TENSOR_DIMENSIONS
        or any(type(value) is not int or value < 0 for value in values)
    ):
        raise ContentError(
            f"the shape and strides of a tensor must be at most {MAX_TENSOR_DIMENSIONS} non-negative integers",
            code=ErrorCode.CORRUPT_FILE,
        )
    return tuple(values)


class Checkpoint:
    """A tree of dicts, lists and tuples, flattened to dotted names such as "pipeline._model.field.aabb".

    `name in checkpoint` tests for a tensor, and `checkpoint[name]` reads it. Reads are recorded, so that
    `check_all_tensors_read` can tell an extended variant of a model from the model itself.

    Attributes:
        entries: Every leaf of the tree by name, including those that are not tensors.
    """

    def __init__(self, tree: Any) -> None:
        self.entries: dict[str, Any] = {}
        self._read_names: set[str] = set()
        self._visited_node_count = 0
        self._flatten_tree(tree, "", MAX_CHECKPOINT_DEPTH)

    def _flatten_tree(self, node: Any, name: str, remaining_depth: int) -> None:
        self._visited_node_count += 1
        if self._visited_node_count > MAX_CHECKPOINT_ENTRIES:
            raise ContentError(
                f"the checkpoint has more than {MAX_CHECKPOINT_ENTRIES:,} entries", code=ErrorCode.LIMIT_EXCEEDED
            )
        # The unpickler's stubs keep their data in `content`.
        node = getattr(node, "content", node)
        if not isinstance(node, dict | list | tuple):
            self.entries[WRAPPER_PREFIX_PATTERN.sub("", name.removeprefix("."))] = node
        elif remaining_depth > 0 and len(name) < MAX_TENSOR_NAME_LENGTH:
            children = node.items() if isinstance(node, dict) else enumerate(node)
            for key, child in children:
                if isinstance(key, str | int):
                    self._flatten_tree(child, f"{name}.{key}", remaining_depth - 1)

    def __contains__(self, name: str) -> bool:
        return isinstance(self.entries.get(name), LazyTensor)

    def __getitem__(self, name: str) -> NDArray[Any]:
        tensor = self._get_tensor(name)
        self._read_names.add(name)
        try:
            return np.asarray(tensor.read())
        except (ValueError, TypeError, OverflowError) as error:
            raise ContentError(f"the tensor {name[:200]} is corrupt: {error}", code=ErrorCode.CORRUPT_FILE) from None

    def _get_tensor(self, name: str) -> LazyTensor:
        if name not in self:
            raise ContentError(f"the checkpoint has no tensor {name[:200]}")
        return self.entries[name]

    def get_shape(self, name: str) -> tuple[int, ...]:
        """Return the shape of a tensor without reading it."""
        return tuple(self._get_tensor(name).shape)

    def read_optional_tensor(self, name: str) -> NDArray[Any] | None:
        """Read a tensor, or return None if there is none of that name."""
        if name not in self:
            return None
        return self[name]

    def iter_tensor_names(self, prefix: str = "") -> Iterator[str]:
        """Iterate over the tensor names that begin with `prefix`."""
        return (name for name in self.entries if name.startswith(prefix) and name in self)

    def has_tensors(self, prefix: str) -> bool:
        """Return whether the name of any tensor begins with `prefix`."""
        return any(self.iter_tensor_names(prefix))

    def find_prefix(self, suffix: str) -> str | None:
        """Return the shortest prefix (empty, or with a trailing dot) that `suffix` has in a tensor name, or None."""
        prefixes = [
            name.removesuffix(suffix)
            for name in self.iter_tensor_names()
            if name == suffix or name.endswith(f".{suffix}")
        ]
        return min(prefixes, key=len, default=None)

    def check_all_tensors_read(self, prefix: str, family: str, ignored_pattern: str | None = None) -> None:
        """Raise `ContentError` if a non-empty tensor under `prefix` has not been read.

        Args:
            prefix: The start of the names to check.
            family: The name of the model, for the error message.
            ignored_pattern: A regular expression that matches the start of the names to skip, after `prefix`.
        """
        unexpected_names = []
        for name in self.iter_tensor_names(prefix):
            if name in self._read_names or not all(self.get_shape(name)):
                continue
            if ignored_pattern is None or not re.match(ignored_pattern, name.removeprefix(prefix)):
                unexpected_names.append(name)
        if unexpected_names:
            raise ContentError(
                f"the checkpoint is an unknown variant of {family}, "
                f"with the extra tensors {self.format_tensor_list(unexpected_names)}",
                code=ErrorCode.UNSUPPORTED_CONTENT,
            )

    def format_tensor_list(self, names: Sequence[str]) -> str:
        """Format the first few tensors for an error message, as in "means (300 x 3), quats (300 x 4) and 2 more"."""
        if not names:
            return "no tensors"
        descriptions = []
        for name in names[:MAX_LISTED_TENSOR_COUNT]:
            shape = " x ".join(map(str, self.get_shape(name)))
            # The name is empty if the file is a single array.
            descriptions.append(f"{name[:80]} ({shape})".lstrip())
        text = ", ".join(descriptions)
        unlisted_count = len(names) - len(descriptions)
        return f"{text} and {unlisted_count:,} more" if unlisted_count else text
