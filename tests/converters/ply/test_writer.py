from dataclasses import replace

import numpy as np
import pytest

import pysplatio as sio
from pysplatio.runtime.errors import ErrorCode
from tests.converters.ply.samples import COLUMNS, ROW_COUNT, SPLATS, save_copy
from tests.support.plyfiles import make_inria_columns, read_ply_columns, write_ply_columns
from tests.support.scenes import assert_same_splats, make_full_featured_scene, make_random_splats


@pytest.mark.parametrize("degree", range(5))
def test_load_and_save_match_the_inria_layout(path, degree):
    splats = make_random_splats(70, degree)
    write_ply_columns(path, make_inria_columns(splats))
    assert_same_splats(sio.load(path).splats, splats)
    assert save_copy(sio.Scene(splats), path).read_bytes() == path.read_bytes()


@pytest.mark.parametrize("text", [False, True])
def test_extra_columns_keep_their_dtypes_and_are_written_last(path, text):
    dtypes = ("u1", "i1", "i2", "u2", "i4", "u4", "f4", "f8")
    extras = {dtype.upper(): np.arange(ROW_COUNT).astype(dtype) for dtype in dtypes}
    normals = dict(zip(("nx", "ny", "nz"), SPLATS.means.T * 2, strict=True))
    columns = extras | COLUMNS | normals
    scene = sio.load(write_ply_columns(path, columns, text=text))

    written = read_ply_columns(save_copy(scene, path))
    x, y, z, *other_attribute_names = COLUMNS
    assert list(written) == [x, y, z, *normals, *other_attribute_names, *extras]
    for name, values in columns.items():
        assert written[name].dtype == values.dtype
        assert np.array_equal(written[name], values)


@pytest.mark.parametrize("name", ["a b", "c\nend_header", "", "opacity", "F_REST_24"])
def test_save_rejects_invalid_and_reserved_extra_column_names(path, name):
    scene = sio.Scene(replace(SPLATS, extras={name: np.zeros(ROW_COUNT)}))
    with pytest.raises(sio.FileError, match="name") as error:
        save_copy(scene, path)
    assert error.value.code == ErrorCode.UNREPRESENTABLE


def test_save_preserves_metadata_and_warns_about_multiple_cameras(path, get_logged_text):
    scene = make_full_featured_scene()
    # PLY cannot store a column name that contains a space.
    scene.splats.extras.pop("a/b é")
    loaded = sio.load(save_copy(scene, path))
    assert np.array_equal(loaded.splats.means + np.array(loaded.origin), scene.splats.means + np.array(scene.origin))
    assert loaded.mode == scene.mode
    assert loaded.up == scene.up
    assert loaded.color_space == scene.color_space
    assert "omitted 2 cameras" in get_logged_text()


def test_empty_scene_round_trips(path):
    empty_splats = SPLATS[:0]
    assert_same_splats(sio.load(save_copy(sio.Scene(empty_splats), path)).splats, empty_splats)
