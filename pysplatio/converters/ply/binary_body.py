"""Reads the body of a binary PLY through memory maps."""

import mmap
import os
from pathlib import Path
from typing import BinaryIO

import numpy as np

from pysplatio.converters.ply.body import BodyReader, RecordBlockCallback
from pysplatio.converters.ply.header import PlyElement, PlyHeader, truncate_text
from pysplatio.runtime.errors import ContentError, ErrorCode
from pysplatio.runtime.log import format_count, log_warning
from pysplatio.runtime.threads import get_thread_count, parallel_map, split_into_balanced_slices

# Rows are read directly from the page cache, through windows that are small enough to add little resident memory.
MIN_MMAP_WINDOW_BYTES = 2**20
MAX_MMAP_WINDOW_BYTES = 2**22


class BinaryBodyReader(BodyReader):
    """Reads any range of rows, in parallel blocks."""

    def __init__(self, path: Path, header: PlyHeader, file: BinaryIO) -> None:
        """Find each element's offset, and check the file size against the header. `file` is not used afterwards."""
        self._path = path
        self._element_offsets: dict[str, int] = {}
        file_size = path.stat().st_size
        offset = header.byte_count
        for element in header.elements:
            self._element_offsets[element.name] = offset
            if element.list_length_types:
                offset = _skip_list_element(file, element, offset, file_size)
            else:
                offset += element.row_count * element.dtype.itemsize
            if offset > file_size:
                declared_rows = format_count(element.row_count, f"{truncate_text(element.name)} row")
                raise ContentError(
                    f"the file is truncated, or the PLY header is wrong: {declared_rows} need {offset:,} bytes, "
                    f"but the file has {file_size:,}",
                    code=ErrorCode.CORRUPT_FILE,
                )
        if offset < file_size:
            _report_trailing_bytes(path, header, file_size - offset)

    def read_blocks(self, element: PlyElement, rows: slice, consume_block: RecordBlockCallback) -> None:
        record_size = element.dtype.itemsize
        row_count = rows.stop - rows.start
        start_offset = self._element_offsets[element.name] + rows.start * record_size
        bytes_per_thread = row_count * record_size // get_thread_count() + record_size
        window_size = min(max(bytes_per_thread, MIN_MMAP_WINDOW_BYTES), MAX_MMAP_WINDOW_BYTES)

        def read_block(block: slice) -> None:
            block_offset = start_offset + block.start * record_size
            block_row_count = block.stop - block.start
            # A memory map must start at a multiple of the allocation granularity.
            padding = block_offset % mmap.ALLOCATIONGRANULARITY
            map_size = padding + block_row_count * record_size
            window = mmap.mmap(file.fileno(), map_size, access=mmap.ACCESS_READ, offset=block_offset - padding)
            consume_block(np.frombuffer(window, element.dtype, block_row_count, padding), block)

        with self._path.open("rb", buffering=0) as file:
            if os.fstat(file.fileno()).st_size < start_offset + row_count * record_size:
                raise ContentError("the file became shorter while it was being read", code=ErrorCode.CORRUPT_FILE)
            parallel_map(read_block, split_into_balanced_slices(row_count, max(1, window_size // record_size)))


def _report_trailing_bytes(path: Path, header: PlyHeader, byte_count: int) -> None:
    """Raise `ContentError` if the bytes after the last element could be undeclared Gaussians, and otherwise warn."""
    last_element = header.elements[-1]
    if last_element is header.find_element("vertex") and byte_count % last_element.dtype.itemsize == 0:
        stored_row_count = last_element.row_count + byte_count // last_element.dtype.itemsize
        raise ContentError(
            f"the PLY header declares {format_count(last_element.row_count, 'row')}, "
            f"but the file has {stored_row_count:,}"
        )
    log_warning(f"ignored {format_count(byte_count, 'byte')} after the last row", path=path)


def _skip_list_element(file: BinaryIO, element: PlyElement, offset: int, file_size: int) -> int:
    """Return the end offset of an element with list properties, or an offset beyond `file_size` if it is truncated.

    The rows differ in size, so the length of every list must be read.
    """
    # A dtype code such as "<u4" is the byte order, the type and the size in bytes.
    properties = [
        (int(dtype_code[2:]), element.list_length_types.get(name))
        for name, dtype_code in element.property_types.items()
    ]
    for _ in range(element.row_count):
        for item_size, length_dtype_code in properties:
            item_count = 1
            if length_dtype_code:
                length_size = int(length_dtype_code[2:])
                file.seek(offset)
                item_count = int.from_bytes(file.read(length_size), "big" if length_dtype_code[0] == ">" else "little")
                offset += length_size
            offset += item_count * item_size
            if offset > file_size:
                return offset
    return offset
