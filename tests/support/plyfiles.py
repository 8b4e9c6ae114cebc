"""Writes and reads PLY files with plyfile, which is independent of the code under test."""

import numpy as np
from plyfile import PlyData, PlyElement


def make_inria_columns(splats):
    """Return the columns of `splats` with the names and order of the original 3DGS trainer, without normals."""
    channel_major_sh_rest = splats.sh[:, 1:].transpose(0, 2, 1).reshape(len(splats), -1)
    return {
        **dict(zip("xyz", splats.means.T, strict=True)),
        **_make_indexed_columns("f_dc", splats.sh[:, 0]),
        **_make_indexed_columns("f_rest", channel_major_sh_rest),
        "opacity": splats.opacity_logits,
        **_make_indexed_columns("scale", splats.log_scales),
        **_make_indexed_columns("rot", splats.quats),
    }


def _make_indexed_columns(prefix, values):
    return {f"{prefix}_{index}": column for index, column in enumerate(values.T)}


def make_ply_element(name, columns):
    """Return a plyfile element for a dict of equally long arrays."""
    records = np.rec.fromarrays(list(columns.values()), names=list(columns))
    return PlyElement.describe(records.view(np.ndarray), name)


def write_ply_columns(path, columns, before=(), after=(), **plyfile_options):
    """Write `columns` as the vertex element, between the elements `before` and `after`, and return `path`."""
    PlyData([*before, make_ply_element("vertex", columns), *after], **plyfile_options).write(path)
    return path


def read_ply_columns(path):
    """Return the columns of the vertex element, in file order."""
    records = PlyData.read(path, mmap=False)["vertex"].data
    return {name: records[name] for name in records.dtype.names}


def edit_ply_header(path, edit_header):
    """Replace the header's bytes by `edit_header(header)`, and return `path`."""
    declarations, last_line, body = path.read_bytes().partition(b"end_header\n")
    path.write_bytes(edit_header(declarations + last_line) + body)
    return path
