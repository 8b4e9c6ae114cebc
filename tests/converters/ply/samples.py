"""The sample scene and the helpers that the PLY tests share."""

import numpy as np
from plyfile import PlyElement

import pysplatio as sio
from tests.support.plyfiles import make_inria_columns
from tests.support.scenes import make_random_splats

ROW_COUNT = 200
SPLATS = make_random_splats(ROW_COUNT, degree=2)
COLUMNS = make_inria_columns(SPLATS)
FACES = PlyElement.describe(np.array([([0, 1, 2],), ([1, 2, 3],)], [("vertex_indices", "i4", 3)]), "face")


def omit_columns(*prefixes):
    """Return `COLUMNS` without those whose names start with one of `prefixes`."""
    return {name: values for name, values in COLUMNS.items() if not name.startswith(prefixes)}


def save_copy(scene, path):
    """Save `scene` with the writer under test as a sibling of `path`, and return the new path."""
    copy_path = path.with_name("copy.ply")
    sio.save(scene, copy_path, force=True)
    return copy_path
