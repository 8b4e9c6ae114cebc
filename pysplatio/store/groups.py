"""Validated access to HDF5 groups and attributes. Every group of a scene file names its encoding and version."""

import re
from typing import Any

import h5py
import numpy as np

from pysplatio.runtime.errors import ContentError, ErrorCode

ENCODING_TYPE_ATTRIBUTE = "encoding-type"
ENCODING_VERSION_ATTRIBUTE = "encoding-version"
ENCODING_MAJOR_VERSION = 1


def write_text_attribute(node: Any, name: str, text: str) -> None:
    """Write `text` as a UTF-8 attribute of a group or dataset."""
    data = text.encode(errors="replace")
    # HDF5's checksums cover fixed-length strings, but not variable-length ones.
    node.attrs.create(name, data, dtype=h5py.string_dtype("utf-8", max(len(data), 1)))


def read_text_attribute(node: Any, name: str) -> str:
    """Return an attribute that must be one fixed-length string."""
    if not _has_attribute(node, name, dtype_kinds="S", shape=()):
        raise ContentError(f"{node.name} has no text attribute {name!r}")
    return bytes(node.attrs[name]).decode(errors="replace")


def read_numeric_attribute(node: Any, name: str, shape: tuple[int, ...]) -> Any:
    """Return a numeric attribute that must have `shape`, as a Python scalar or as nested lists."""
    if not _has_attribute(node, name, dtype_kinds="iuf", shape=shape):
        raise ContentError(f"{node.name} has no numeric attribute {name!r} of shape {shape}")
    return np.asarray(node.attrs[name]).tolist()


def _has_attribute(node: Any, name: str, dtype_kinds: str, shape: tuple[int, ...]) -> bool:
    """Check an attribute's dtype and shape without reading its value."""
    if name not in node.attrs:
        return False
    attribute = node.attrs.get_id(name)
    return attribute.dtype.kind in dtype_kinds and attribute.shape == shape


def write_encoding_attributes(group: Any, encoding: str, minor_version: int = 0) -> Any:
    """Label `group` with an encoding and its version, and return the group."""
    write_text_attribute(group, ENCODING_TYPE_ATTRIBUTE, encoding)
    write_text_attribute(group, ENCODING_VERSION_ATTRIBUTE, f"{ENCODING_MAJOR_VERSION}.{minor_version}")
    return group


def create_subgroup(parent: Any, name: str, encoding: str) -> Any:
    """Create and return a group that is labeled with `encoding`."""
    return write_encoding_attributes(parent.create_group(name), encoding)


def check_group_encoding(group: Any, encoding: str) -> Any:
    """Return `group`, or raise `ContentError` if it has another encoding or an unsupported major version."""
    actual_encoding = read_text_attribute(group, ENCODING_TYPE_ATTRIBUTE)
    version = read_text_attribute(group, ENCODING_VERSION_ATTRIBUTE)
    match = re.fullmatch(r"(?P<major>[0-9]{1,9})\.[0-9]{1,9}", version)
    if not match:
        raise ContentError(f"{ENCODING_VERSION_ATTRIBUTE} of {group.name} must be MAJOR.MINOR, got {version[:40]!r}")
    if actual_encoding != encoding or int(match["major"]) != ENCODING_MAJOR_VERSION:
        raise ContentError(
            f"{group.name} is encoded as {actual_encoding[:40]} {version}, "
            f"expected {encoding} {ENCODING_MAJOR_VERSION}.x",
            code=ErrorCode.UNSUPPORTED_CONTENT,
            hint="the file may need a newer pysplatio",
        )
    return group


def reject_external_data(file: Any) -> None:
    """Raise `ContentError` if `file` has a link, external storage or a virtual dataset, which could name other files.

    The check itself follows none of them.
    """
    links: list[tuple[bytes, int]] = []
    file.id.links.visit(lambda name, info: links.append((name, info.type)), info=True)
    for name, link_type in links:
        display_name = f"/{name.decode(errors='replace')[:80]}"
        if link_type != h5py.h5l.TYPE_HARD:
            raise ContentError(f"{display_name} is a link, which the format forbids")
        node = h5py.h5o.open(file.id, name)
        if isinstance(node, h5py.h5d.DatasetID):
            properties = node.get_create_plist()
            if properties.get_layout() == h5py.h5d.VIRTUAL or properties.get_external_count():
                raise ContentError(f"{display_name} is virtual or stored in another file, which the format forbids")


def get_group_member(group: Any, name: str, member_type: type) -> Any:
    """Return a member that must exist and be of `member_type`, which is `h5py.Group` or `h5py.Dataset`."""
    member = group.get(name)
    if member is None:
        raise ContentError(f"{group.name} has no member {name!r}")
    if not isinstance(member, member_type):
        raise ContentError(f"{member.name} is not a {member_type.__name__.lower()}")
    return member


def open_subgroup(parent: Any, name: str, encoding: str) -> Any:
    """Return a group that must exist and have a supported version of `encoding`."""
    return check_group_encoding(get_group_member(parent, name, h5py.Group), encoding)


def list_indexed_member_names(group: Any) -> list[str]:
    """Return "0", "1", ... for a group whose members are named by their indices."""
    return [str(index) for index in range(len(group))]
