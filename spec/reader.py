"""A reader of splatio scenes that follows README.md, and needs only h5py, NumPy and zstandard.

Usage: python -m spec.reader spec/samples/v1.splatio
"""

import json
import sys
from typing import Any

import h5py
import numpy as np
import zstandard

from spec.coded_reader import decode_splats


def read_text_attribute(node: Any, name: str) -> str:
    return bytes(node.attrs[name]).decode()


def get_member(group: Any, name: str) -> Any:
    if not isinstance(group.get(name, getlink=True), h5py.HardLink):
        raise ValueError(f"{name} in {group.name} is missing or is not a hard link")
    return group[name]


def check_encoding(group: Any, expected_type: str) -> None:
    encoding_type = read_text_attribute(group, "encoding-type")
    version = read_text_attribute(group, "encoding-version")
    if encoding_type != expected_type or version.split(".")[0] != "1":
        raise ValueError(f"{group.name} is {encoding_type} {version}, expected {expected_type} 1.x")


def list_members(group: Any, expected_type: str) -> list[Any]:
    check_encoding(group, expected_type)
    return [get_member(group, str(index)) for index in range(len(group))]


def read_array(dataset: Any) -> Any:
    """Decompress and unshuffle each chunk, without an HDF5 filter plug-in."""
    if len(dataset) == 0:
        return np.empty(dataset.shape, dataset.dtype)
    chunks = []
    for first_row in range(0, len(dataset), dataset.chunks[0]):
        _, frame = dataset.id.read_direct_chunk((first_row,) + (0,) * (dataset.ndim - 1))
        byte_planes = np.frombuffer(zstandard.decompress(frame), np.uint8).reshape(dataset.dtype.itemsize, -1)
        chunks.append(np.frombuffer(byte_planes.T.tobytes(), dataset.dtype).reshape(dataset.chunks))
    return np.concatenate(chunks)[: len(dataset)]


def read_arrays(group: Any, *names: str) -> dict[str, Any]:
    return {name: read_array(get_member(group, name)) for name in names}


def read_json(dataset: Any) -> Any:
    return json.loads(read_array(dataset).tobytes())


def read_columns(group: Any) -> dict[str, Any]:
    return {read_text_attribute(dataset, "name"): read_array(dataset) for dataset in list_members(group, "columns")}


def read_filter(group: Any) -> dict[str, Any]:
    return {"filter": read_text_attribute(group, "filter"), "filter_variance": float(group.attrs["filter_variance"])}


def read_splats(group: Any) -> dict[str, Any]:
    check_encoding(group, "splats")
    arrays = read_arrays(group, "means", "log_scales", "quats", "opacity_logits", "sh")
    extras = read_columns(get_member(group, "extras")) if "extras" in group else {}
    return {**arrays, "extras": extras, **read_filter(group)}


def read_coded_splats(group: Any) -> dict[str, Any]:
    check_encoding(group, "coded-splats")
    arrays = decode_splats(group.attrs, read_arrays(group, "model", "tallies", "ends", "data"))
    return {**arrays, "extras": {}, **read_filter(group)}


def read_weights(dataset: Any) -> Any:
    if "step" not in dataset.attrs:
        return read_array(dataset)
    return (read_array(dataset) + np.float32(dataset.attrs["least"])) * np.float32(dataset.attrs["step"])


def read_field(group: Any) -> dict[str, Any]:
    check_encoding(group, "field")
    datasets = list_members(get_member(group, "arrays"), "list")
    arrays = {read_text_attribute(dataset, "name"): read_weights(dataset) for dataset in datasets}
    return {"description": read_json(get_member(group, "description")), "arrays": arrays}


def read_object(group: Any) -> dict[str, Any]:
    readers = {"field": read_field, "coded-splats": read_coded_splats}
    return readers.get(read_text_attribute(group, "encoding-type"), read_splats)(group)


def read_cameras(group: Any) -> dict[str, Any]:
    check_encoding(group, "pinhole-cameras")
    arrays = read_arrays(group, "world_to_camera", "intrinsics", "sizes")
    return {**arrays, "names": read_json(get_member(group, "names"))}


def read_scene(path: Any) -> dict[str, Any]:
    """Return the whole file as dictionaries and arrays, under the names of the specification."""
    with h5py.File(path, "r") as root:
        check_encoding(root, "splatio-scene")
        tables = list_members(get_member(root, "tables"), "list") if "tables" in root else []
        return {
            "color_space": read_text_attribute(root, "color_space"),
            "up": tuple(root.attrs["up"].tolist()),
            "origin": tuple(root.attrs["origin"].tolist()),
            "objects": [read_object(group) for group in list_members(get_member(root, "objects"), "list")],
            "cameras": read_cameras(get_member(root, "cameras")) if "cameras" in root else None,
            "tables": {read_text_attribute(group, "name"): read_columns(group) for group in tables},
            "provenance": read_json(get_member(root, "provenance")) if "provenance" in root else {},
        }


if __name__ == "__main__":
    with np.printoptions(threshold=8):
        print(read_scene(sys.argv[1]))
