"""Reads the body of an ASCII PLY, which has one row per non-blank line."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import numpy as np
from numpy.typing import NDArray

from pysplatio.converters.ply.body import BodyReader, RecordBlockCallback
from pysplatio.converters.ply.header import MAX_EXACT_FLOAT64_INTEGER, PlyElement, PlyHeader, quote_text, truncate_text
from pysplatio.runtime.errors import ContentError, ErrorCode
from pysplatio.runtime.log import format_count
from pysplatio.runtime.threads import split_into_slices

# These two limits bound the memory for the text that is parsed at once.
VALUES_PER_BLOCK = 2**18
MAX_LINE_LENGTH = 2**20
# A value takes at least one digit and one separator.
MIN_BYTES_PER_VALUE = 2


class _Cursor(NamedTuple):
    """A position between two lines: the rows (of all elements), bytes and lines that precede it."""

    row_count: int
    byte_count: int
    line_count: int


class AsciiBodyReader(BodyReader):
    """Parses rows sequentially. A read resumes where the previous one ended, unless it requests earlier rows."""

    def __init__(self, path: Path, header: PlyHeader) -> None:
        """Find each element's first row, and check that the file is large enough for the declared rows."""
        self._path = path
        self._first_row_by_element: dict[str, int] = {}
        self._total_row_count = 0
        value_count = 0
        for element in header.elements:
            self._first_row_by_element[element.name] = self._total_row_count
            if element.property_types:
                self._total_row_count += element.row_count
                value_count += element.row_count * len(element.property_types)

        # The last value needs no separator.
        min_file_size = header.byte_count + MIN_BYTES_PER_VALUE * value_count - 1
        if min_file_size > path.stat().st_size:
            raise ContentError(
                f"the file is truncated, or the PLY header is wrong: {self._total_row_count:,} rows need at least "
                f"{min_file_size:,} bytes",
                code=ErrorCode.CORRUPT_FILE,
            )
        self._initial_cursor = _Cursor(row_count=0, byte_count=header.byte_count, line_count=header.line_count)
        self._cursor = self._initial_cursor

    def read_blocks(self, element: PlyElement, rows: slice, consume_block: RecordBlockCallback) -> None:
        first_row = self._first_row_by_element[element.name] + rows.start
        cursor = self._cursor if self._cursor.row_count <= first_row else self._initial_cursor
        rows_per_block = max(1, VALUES_PER_BLOCK // len(element.property_types))
        with self._path.open(encoding="latin-1") as file:
            scanner = _RowScanner(file, cursor, self._total_row_count)
            scanner.skip_rows(first_row - cursor.row_count)
            for block in split_into_slices(rows.stop - rows.start, rows_per_block):
                consume_block(_parse_numbered_lines(dict(scanner.iter_rows(block.stop - block.start)), element), block)
            self._cursor = scanner.get_cursor()
            scanner.check_for_surplus_row()


class _RowScanner:
    """Reads rows as lines of text from a cursor on, and checks their count against the header's."""

    def __init__(self, file: TextIO, cursor: _Cursor, total_row_count: int) -> None:
        file.seek(cursor.byte_count)
        self._file = file
        self._lines = _iter_nonblank_lines(file, cursor.line_count)
        self._row_count = cursor.row_count
        self._line_count = cursor.line_count
        self._total_row_count = total_row_count

    def get_cursor(self) -> _Cursor:
        return _Cursor(self._row_count, self._file.tell(), self._line_count)

    def iter_rows(self, row_count: int) -> Iterator[tuple[int, str]]:
        """Yield the 1-based line index and the text of each of the next `row_count` rows."""
        for _ in range(row_count):
            self._line_count, line = next(self._lines, (0, ""))
            if not line:
                raise ContentError(
                    f"the file ends after {format_count(self._row_count, 'row')}, "
                    f"but the PLY header declares {self._total_row_count:,}",
                    code=ErrorCode.CORRUPT_FILE,
                )
            self._row_count += 1
            yield self._line_count, line

    def skip_rows(self, row_count: int) -> None:
        for _ in self.iter_rows(row_count):
            pass

    def check_for_surplus_row(self) -> None:
        """Raise `ContentError` if all declared rows have been read and another follows."""
        if self._row_count != self._total_row_count:
            return
        line_index, line = next(self._lines, (0, ""))
        if line:
            raise ContentError(
                f"the PLY header declares {format_count(self._row_count, 'row')}, but line {line_index} has one more"
            )


def _iter_nonblank_lines(file: TextIO, line_count: int) -> Iterator[tuple[int, str]]:
    """Yield each non-blank line with its 1-based index. `line_count` lines precede the file's position."""
    while line := file.readline(MAX_LINE_LENGTH + 1):
        line_count += 1
        if len(line) > MAX_LINE_LENGTH:
            raise ContentError(
                f"line {line_count} exceeds the limit of {MAX_LINE_LENGTH:,} characters", code=ErrorCode.LIMIT_EXCEEDED
            )
        if not line.isspace():
            yield line_count, line


def _parse_numbered_lines(lines_by_index: dict[int, str], element: PlyElement) -> NDArray[Any]:
    """Parse lines into records, or raise a `ContentError` that names the first invalid line."""
    try:
        return _parse_records(list(lines_by_index.values()), element.dtype)
    except ValueError:
        for line_index, line in lines_by_index.items():
            _check_line(line_index, line, element)
        raise ContentError(
            f"lines {min(lines_by_index)} to {max(lines_by_index)} cannot be parsed as numbers"
        ) from None


def _parse_records(lines: list[str], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Parse lines into records, or raise `ValueError`."""
    # Integers are parsed as floats, because some tools write 255 as 255.0 or 2.55e2.
    values = np.loadtxt(lines, np.float64, comments=None, ndmin=2)
    records = np.empty(len(lines), dtype)
    with np.errstate(all="ignore"):
        for name, column in zip(dtype.names or (), values.T, strict=True):
            records[name] = column
            is_integer = dtype[name].kind != "f"
            if is_integer and ((records[name] != column) | (abs(column) >= MAX_EXACT_FLOAT64_INTEGER)).any():
                raise ValueError(f"the column {name} has a value that is not a {dtype[name]}")
    return records


def _check_line(line_index: int, line: str, element: PlyElement) -> None:
    """Raise a `ContentError` that describes the fault in a line, if there is one."""
    try:
        _parse_records([line], element.dtype)
    except ValueError:
        tokens = line.split()
        if len(tokens) != len(element.property_types):
            raise ContentError(
                f"line {line_index} has {format_count(len(tokens), 'value')}, "
                f"but the header has {format_count(len(element.property_types), 'column')}"
            ) from None
        for token, (name, dtype_code) in zip(tokens, element.property_types.items(), strict=True):
            try:
                _parse_records([token], np.dtype([(name, dtype_code)]))
            except ValueError:
                raise ContentError(
                    f"line {line_index}: {quote_text(token)} is not a {np.dtype(dtype_code)} for {truncate_text(name)}"
                ) from None
