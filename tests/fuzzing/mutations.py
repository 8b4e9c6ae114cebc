"""Mutations of a file's bytes, tokens and structure, also inside gzip and ZIP, whose checksums are recomputed."""

import gzip
import io
import json
import re
import struct
import zipfile
from contextlib import suppress
from typing import NamedTuple

import h5py
import msgpack
import numpy as np
from hypothesis import strategies as st

from pysplatio.store.datasets import read_array, write_array

BOUNDARY_INTEGERS = [
    *(0, 1, -1, 2, 3, 255, 256),
    *(2**15, 2**16, 2**20, 2**24 + 1, 2**31 - 1, 2**31, 2**32 - 1, 2**40, 2**63 - 1),
]
BOUNDARY_FLOATS = [0.0, -1.5, 0.5, 1e-40, 1e30, 3e38, 1e300, np.inf, -np.inf, np.nan]
BOUNDARY_VALUES = [*BOUNDARY_INTEGERS, *BOUNDARY_FLOATS]
# Replacements for an entry of a JSON or MessagePack tree.
REPLACEMENT_VALUES = [
    *BOUNDARY_VALUES,
    *(10**400, None, True),
    *("", "x", "../x", "1"),
    *([], [[]], [1], {}, {"a": 1}, [0] * 16),
]
# Replacements for a token of a text file or header.
REPLACEMENT_TOKENS = [
    *(str(value).encode() for value in BOUNDARY_VALUES),
    *(b"", b"9" * 5000, b"list", b"\xff\0", b"[" * 3000),
]
# Headers and indexes are usually within this distance of the start or the end of a file.
HEADER_BYTES = 400
TOKEN_SEARCH_BYTES = 20_000
# The GLB header, and the length and type of the first chunk.
GLB_JSON_OFFSET = 20
# The first byte of a MessagePack map with five keys, such as the Instant-NGP sample.
MSGPACK_SAMPLE_MAGIC = b"\x85"


class Mutation(NamedTuple):
    """Three random integers, which each mutator reduces modulo the count of its choices.

    Attributes:
        operation: An index into `BYTE_MUTATORS`.
        position: Selects what is changed.
        value: Selects what is written.
    """

    operation: int
    position: int
    value: int

    def consume_value(self, choice_count):
        """Remove the part of `value` that selected one of `choice_count`, so the next choice is independent."""
        return self._replace(value=self.value // choice_count)


def select_choice(choices, selector):
    return choices[selector % len(choices)]


def flip_bit(data, offset, mutation):
    return data[:offset] + bytes([data[offset] ^ (1 << (mutation.value % 8))]) + data[offset + 1 :]


def replace_byte(data, offset, mutation):
    return data[:offset] + bytes([mutation.value % 256]) + data[offset + 1 :]


def write_boundary_value(data, offset, mutation):
    """Overwrite 2, 4 or 8 bytes with an integer or a float."""
    with np.errstate(all="ignore"):
        scalars = [
            np.int64(select_choice(BOUNDARY_INTEGERS, mutation.value)),
            np.float32(select_choice(BOUNDARY_FLOATS, mutation.value)),
            np.float64(select_choice(BOUNDARY_FLOATS, mutation.value)),
        ]
    byte_count = select_choice([4, 4, 8, 2], mutation.value // len(BOUNDARY_INTEGERS))
    replacement = select_choice(scalars, mutation.position).tobytes()[:byte_count]
    mutated = data[:offset] + replacement + data[offset + len(replacement) :]
    return mutated[: len(data)]


def write_aligned_boundary_value(data, offset, mutation):
    return write_boundary_value(data, offset - offset % 4, mutation)


def change_length(data, offset, mutation):
    truncated = data[:offset]
    with_deletion = data[:offset] + data[offset + 1 + mutation.value % 9 :]
    with_repetition = data[: offset + 40] + data[offset:]
    return select_choice([truncated, with_deletion, with_repetition], mutation.position)


def replace_token(data, offset, mutation):
    """Replace a word or a numeral with a boundary value, or with one of the first tokens of the file."""
    tokens = list(re.finditer(rb"[\w.+-]+", data[:TOKEN_SEARCH_BYTES]))
    if not tokens:
        return data
    start, end = select_choice(tokens, mutation.position).span()
    replacements = [*REPLACEMENT_TOKENS, *(token.group() for token in tokens[:8])]
    return data[:start] + select_choice(replacements, mutation.value) + data[end:]


# Repetition sets the probability of each.
BYTE_MUTATORS = [
    *[flip_bit] * 2,
    replace_byte,
    write_aligned_boundary_value,
    write_boundary_value,
    change_length,
    *[replace_token] * 4,
]
# From this operation on, a JSON or MessagePack file has an entry replaced instead of its bytes.
FIRST_TREE_OPERATION = 5
# In a native file, the operations below this change an HDF5 attribute, and the others change a dataset.
FIRST_DATASET_OPERATION = 3

MUTATIONS_STRATEGY = st.lists(
    st.builds(Mutation, st.integers(0, len(BYTE_MUTATORS) - 1), st.integers(0, 2**32), st.integers(0, 2**16)),
    min_size=1,
    max_size=3,
)


def mutate_bytes(data, mutation):
    if not data:
        return data
    header_offset = mutation.position % min(len(data), HEADER_BYTES)
    offsets = [mutation.position % len(data), header_offset, len(data) - 1 - header_offset]
    mutator = BYTE_MUTATORS[mutation.operation]
    return mutator(data, select_choice(offsets, mutation.value), mutation.consume_value(len(offsets)))


def mutate_tree(tree, mutation):
    """Replace or remove one entry in place. Only a list's first items count, so long lists do not dominate."""
    containers = [tree] if isinstance(tree, dict | list) else []
    entries = []
    # A breadth-first traversal: the loop extends `containers`.
    for container in containers:
        keys = list(container) if isinstance(container, dict) else range(min(len(container), 4))
        entries += [(container, key) for key in keys]
        containers += [container[key] for key in keys if isinstance(container[key], dict | list)]
    if entries:
        container, key = select_choice(entries, mutation.position)
        if mutation.value % 7 == 0:
            del container[key]
        else:
            container[key] = select_choice(REPLACEMENT_VALUES, mutation.value)
    return tree


def mutate_json(data, mutation):
    return json.dumps(mutate_tree(json.loads(data), mutation)).encode()


def mutate_zip(data, mutation):
    """Mutate one member, preferring JSON and pickles, and rebuild the archive."""
    stream = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as source, zipfile.ZipFile(stream, "w") as destination:
        names = source.namelist()
        metadata_names = [name for name in names if name.endswith((".json", ".pkl"))]
        target_name = select_choice(names + 4 * metadata_names, mutation.position // 1000)
        for name in names:
            member = source.read(name)
            destination.writestr(name, apply_mutation(member, mutation) if name == target_name else member)
    return stream.getvalue()


def mutate_glb(data, mutation):
    """Mutate the JSON chunk, and update the lengths in the header."""
    magic_and_version, _, json_length, chunk_type = struct.unpack_from("<8sII4s", data)
    json_end = GLB_JSON_OFFSET + json_length
    json_chunk = mutate_json(data[GLB_JSON_OFFSET:json_end], mutation)
    body = json_chunk + data[json_end:]
    return struct.pack("<8sII4s", magic_and_version, GLB_JSON_OFFSET + len(body), len(json_chunk), chunk_type) + body


def apply_mutation(data, mutation):
    """Return a mutated copy of `data`, using its structure where the mutation and the format allow."""
    # Three mutations in four go inside a compressed file.
    mutates_content = mutation.value % 4 != 0
    content_mutation = mutation.consume_value(4)
    mutates_tree = mutation.operation >= FIRST_TREE_OPERATION
    # An earlier mutation may have broken the structure.
    with suppress(Exception):
        if mutates_content and data.startswith(b"\x1f\x8b"):
            return gzip.compress(mutate_bytes(gzip.decompress(data), content_mutation), compresslevel=1)
        if mutates_content and data.startswith(b"PK"):
            return mutate_zip(data, content_mutation)
        if mutates_tree and data.startswith(b"glTF"):
            return mutate_glb(data, mutation)
        if mutates_tree and data.startswith((b"{", b"[")):
            return mutate_json(data, mutation)
        if mutates_tree and data.startswith(MSGPACK_SAMPLE_MAGIC):
            return msgpack.packb(mutate_tree(msgpack.unpackb(data), mutation))
    return mutate_bytes(data, mutation)


def mutate_native_file(path, mutation):
    """Change an attribute or a dataset of a .splatio file and keep the checksums valid, as a faulty writer would."""
    with h5py.File(path, "r+", libver=("v110", "v110")) as file, np.errstate(all="ignore"):
        nodes = [file]
        file.visititems(lambda _, node: nodes.append(node))
        if mutation.operation < FIRST_DATASET_OPERATION:
            mutate_attribute(nodes, mutation)
        else:
            mutate_dataset(file, nodes, mutation)


def mutate_attribute(nodes, mutation):
    """Replace one element of an attribute, or else the attribute with its dtype and shape, by a boundary value."""
    node, name = select_choice([(node, name) for node in nodes for name in node.attrs], mutation.position)
    values = np.array(node.attrs[name])
    replacement = select_choice(BOUNDARY_VALUES, mutation.value)
    is_string = values.dtype.kind == "S"
    if is_string or mutation.operation == 0:
        node.attrs[name] = replacement
    else:
        values.flat[mutation.value % values.size] = np.array(replacement).astype(values.dtype)
        node.attrs[name] = values


def mutate_dataset(file, nodes, mutation):
    """Mutate the decoded bytes of a dataset, and write it again with the complete rows that remain."""
    datasets = [node for node in nodes if isinstance(node, h5py.Dataset) and node.size]
    dataset = select_choice(datasets, mutation.position)
    group = dataset.parent
    path = dataset.name
    attributes = dict(dataset.attrs)
    array = read_array(file, path, 2**24)
    data = apply_mutation(array.tobytes(), mutation._replace(position=mutation.position // 64))
    row = array[0]
    row_count = len(data) // row.nbytes
    mutated = np.frombuffer(data, array.dtype, count=row_count * row.size).reshape(-1, *array.shape[1:])
    del file[path]
    write_array(group, path.split("/")[-1], mutated).attrs.update(attributes)
