"""The interface for reading the rows that follow a PLY header, in either encoding."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pysplatio.converters.ply.header import PlyElement

# Takes a structured array of records, and their range relative to the first requested row. The array is valid only
# during the call.
RecordBlockCallback = Callable[[NDArray[Any], slice], None]


class BodyReader(ABC):
    """Reads the rows of a PLY element that has no list properties, as records of the element's dtype."""

    @abstractmethod
    def read_blocks(self, element: PlyElement, rows: slice, consume_block: RecordBlockCallback) -> None:
        """Pass `rows` to `consume_block` in blocks, in any order and possibly from several threads.

        `rows` must have an explicit start and stop within the element.
        """

    def read_records(self, element: PlyElement, rows: slice = slice(None)) -> NDArray[Any]:
        """Return a copy of `rows` as a structured array."""
        start, stop, _ = rows.indices(element.row_count)
        record_bytes = np.empty((stop - start, element.dtype.itemsize), np.uint8)

        def copy_block(records: NDArray[Any], block: slice) -> None:
            np.copyto(record_bytes[block].ravel(), records.view(np.uint8))

        self.read_blocks(element, slice(start, stop), copy_block)
        return record_bytes.reshape(-1).view(element.dtype)
