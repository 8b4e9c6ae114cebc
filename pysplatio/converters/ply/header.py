"""Parses and serializes PLY headers.

A dtype code is a NumPy type string such as "f4". In a `PlyElement`, it begins with the byte order, as in "<f4".
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, BinaryIO

import numpy as np

from pysplatio.runtime.errors import ContentError, ErrorCode
from pysplatio.runtime.limits import MAX_COLUMN_COUNT, MAX_HEADER_BYTES

# The types of the PLY standard, which are the only ones that are written.
DTYPE_CODE_TO_PLY_TYPE = {
    "i1": "char",
    "u1": "uchar",
    "i2": "short",
    "u2": "ushort",
    "i4": "int",
    "u4": "uint",
    "f4": "float",
    "f8": "double",
}
# Reading also accepts sized names such as "float32", and three non-standard types that some tools write.
PLY_TYPE_TO_DTYPE_CODE = {
    **{ply_type: dtype_code for dtype_code, ply_type in DTYPE_CODE_TO_PLY_TYPE.items()},
    **{np.dtype(dtype_code).name: dtype_code for dtype_code in (*DTYPE_CODE_TO_PLY_TYPE, "f2", "i8", "u8")},
    "half": "f2",
}
BYTE_ORDER_BY_ENCODING = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
# 64-bit integers are converted through float64, in which consecutive integers are distinct only below this magnitude.
MAX_EXACT_FLOAT64_INTEGER = 2**53

# An optional UTF-8 byte order mark, and the line "ply". The group is the line ending.
PLY_MAGIC_PATTERN = re.compile(rb"(?:\xef\xbb\xbf)?\s*ply[ \t]*(\r\n|\n|\r)", re.IGNORECASE)
# Nearly every header fits in the first read.
INITIAL_READ_BYTES = 4096
# Error messages quote at most this many characters of a file.
MAX_QUOTED_TEXT_LENGTH = 60


@dataclass
class PlyElement:
    """The declaration of one element, which is a table whose columns PLY calls properties.

    Attributes:
        name: The element's name, as spelled in the file.
        row_count: The declared number of rows.
        property_types: The dtype code of each property, in file order. For a list, it is that of the items.
        list_length_types: The dtype code of the length prefix of each list property.
    """

    name: str
    row_count: int
    property_types: dict[str, str] = field(default_factory=dict)
    list_length_types: dict[str, str] = field(default_factory=dict)

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        """The structured dtype of a row. It is meaningful only if there are no list properties."""
        return np.dtype(list(self.property_types.items()))


@dataclass
class PlyHeader:
    """The contents of a PLY header.

    Attributes:
        encoding: A key of `BYTE_ORDER_BY_ENCODING`.
        comments: The text of each comment line.
        obj_info: The text of each obj_info line.
        elements: The elements, in file order.
        byte_count: The size of a parsed header, which is the offset of the body.
        line_count: The number of lines in a parsed header.
    """

    encoding: str = "binary_little_endian"
    comments: list[str] = field(default_factory=list)
    obj_info: list[str] = field(default_factory=list)
    elements: list[PlyElement] = field(default_factory=list)
    byte_count: int = 0
    line_count: int = 0

    def find_element(self, name: str) -> PlyElement | None:
        """Return the element whose name in lower case is `name`, or None."""
        return next((element for element in self.elements if element.name.lower() == name), None)

    def to_bytes(self) -> bytes:
        """Serialize the header. List properties are not supported.

        Raises:
            ContentError: If a name is empty or contains whitespace, or if the header is too large to be read back.
        """
        lines = ["ply", f"format {self.encoding} 1.0"]
        lines += [f"comment {line}".rstrip() for line in split_text_lines(self.comments)]
        lines += [f"obj_info {line}".rstrip() for line in split_text_lines(self.obj_info)]
        for element in self.elements:
            _check_name_token(element.name)
            lines.append(f"element {element.name} {element.row_count}")
            for name, dtype_code in element.property_types.items():
                _check_name_token(name)
                lines.append(f"property {DTYPE_CODE_TO_PLY_TYPE[dtype_code[1:]]} {name}")
        lines.append("end_header\n")

        data = "\n".join(lines).encode(errors="replace")
        if len(data) > MAX_HEADER_BYTES:
            raise ContentError(
                f"the PLY header would have {len(data):,} bytes, which exceeds the limit of {MAX_HEADER_BYTES:,}",
                code=ErrorCode.LIMIT_EXCEEDED,
            )
        return data


def split_text_lines(texts: Iterable[object]) -> list[str]:
    """Split comment texts at their line breaks, which would otherwise inject header lines. Empty texts are kept."""
    lines = []
    for text in texts:
        lines += str(text).splitlines() or [""]
    return lines


def truncate_text(text: str) -> str:
    """Limit text from a file to `MAX_QUOTED_TEXT_LENGTH` characters, for an error or a warning."""
    return text[:MAX_QUOTED_TEXT_LENGTH]


def quote_text(text: str) -> str:
    """Truncate text from a file, and quote it."""
    return repr(truncate_text(text))


def _check_name_token(name: str) -> None:
    if name.split() != [name]:
        raise ContentError(
            f"a PLY element or column name must be one word, got {quote_text(name)}", code=ErrorCode.UNREPRESENTABLE
        )


def read_ply_header(file: BinaryIO) -> PlyHeader:
    """Parse the header at the start of `file`. This may read beyond the header, whose size is `byte_count`.

    Raises:
        ContentError: If the header is invalid, truncated or too large.
    """
    lines, byte_count = _read_header_lines(file)
    # The line count and the line indices include the "ply" and "end_header" lines.
    header = PlyHeader(encoding="", byte_count=byte_count, line_count=len(lines) + 2)
    for line_index, line in enumerate(lines, start=2):
        try:
            _parse_header_line(header, line.decode(errors="replace"))
        except ContentError as error:
            raise ContentError(f"PLY header line {line_index}: {error.cause}", code=error.code) from None
    if not header.encoding:
        raise ContentError("the PLY header has no format line")
    return header


def _read_header_lines(file: BinaryIO) -> tuple[list[bytes], int]:
    """Return the lines between "ply" and "end_header", and the size of the header in bytes."""
    data = file.read(INITIAL_READ_BYTES)
    magic = PLY_MAGIC_PATTERN.match(data)
    if not magic:
        raise ContentError('the file does not begin with the line "ply"', code=ErrorCode.UNKNOWN_FORMAT)

    # Match exactly one line ending after end_header, because binary data may begin with a byte that looks like another.
    line_ending = rb"\r" if magic[1] == b"\r" else rb"\r*\n"
    end_pattern = re.compile(rb"[\r\n][ \t]*(?i:end_header)[ \t]*" + line_ending)
    end = end_pattern.search(data)
    if not end:
        data += file.read(MAX_HEADER_BYTES - len(data))
        end = end_pattern.search(data)
    if end:
        return data[magic.end() : end.start()].splitlines(), end.end()

    if len(data) < MAX_HEADER_BYTES:
        raise ContentError("the file is truncated: the PLY header has no end_header line", code=ErrorCode.CORRUPT_FILE)
    raise ContentError(
        f"the PLY header has no end_header line within the limit of {MAX_HEADER_BYTES:,} bytes",
        code=ErrorCode.LIMIT_EXCEEDED,
    )


def _parse_header_line(header: PlyHeader, line: str) -> None:
    """Add the declaration in `line` to `header`."""
    keyword, *arguments = line.split() or [""]
    match keyword.lower(), arguments:
        case "property", [ply_type, name] if header.elements:
            _add_property(header, name, ply_type)
        case "property", [modifier, length_type, item_type, name] if header.elements and modifier.lower() == "list":
            _add_property(header, name, item_type)
            header.elements[-1].list_length_types[name] = _get_dtype_code(header, length_type)
        case "element", [name, row_count] if header.encoding:
            _add_element(header, name, row_count)
        case "format", [encoding, *_] if encoding.lower() in BYTE_ORDER_BY_ENCODING and not header.encoding:
            header.encoding = encoding.lower()
        case "comment", _:
            header.comments.append(line.strip().removeprefix(keyword).strip())
        case "obj_info", _:
            header.obj_info.append(line.strip().removeprefix(keyword).strip())
        case "", _:
            pass
        case _:
            raise ContentError(f"{quote_text(line)} is not valid here")


def _add_element(header: PlyHeader, name: str, row_count: str) -> None:
    if not re.fullmatch(r"[0-9]{1,19}", row_count):
        raise ContentError(f"the row count must be a non-negative integer, got {quote_text(row_count)}")
    if len(header.elements) >= MAX_COLUMN_COUNT:
        raise ContentError(
            f"the element count exceeds the limit of {MAX_COLUMN_COUNT:,}", code=ErrorCode.LIMIT_EXCEEDED
        )
    if header.find_element(name.lower()):
        raise ContentError(f"the element {quote_text(name)} is declared twice")
    header.elements.append(PlyElement(name, int(row_count)))


def _add_property(header: PlyHeader, name: str, ply_type: str) -> None:
    property_types = header.elements[-1].property_types
    if name in property_types:
        raise ContentError(f"the column {quote_text(name)} is declared twice")
    if len(property_types) >= MAX_COLUMN_COUNT:
        raise ContentError(f"the column count exceeds the limit of {MAX_COLUMN_COUNT:,}", code=ErrorCode.LIMIT_EXCEEDED)
    property_types[name] = _get_dtype_code(header, ply_type)


def _get_dtype_code(header: PlyHeader, ply_type: str) -> str:
    dtype_code = PLY_TYPE_TO_DTYPE_CODE.get(ply_type.lower())
    if not dtype_code:
        raise ContentError(f"{quote_text(ply_type)} is not a PLY scalar type")
    return BYTE_ORDER_BY_ENCODING[header.encoding] + dtype_code
