import numpy as np
import pytest

import pysplatio as sio
from tests.converters.ply.samples import COLUMNS, FACES, ROW_COUNT, SPLATS, omit_columns, save_copy
from tests.support.plyfiles import make_ply_element, read_ply_columns, write_ply_columns
from tests.support.scenes import assert_same_scene, assert_same_splats


@pytest.mark.parametrize("text", [False, True])
def test_load_reads_a_row_range_and_a_single_column(path, text):
    write_ply_columns(path, COLUMNS, text=text)
    assert_same_splats(sio.load(path, slice(150, -10)).splats, SPLATS[150:-10])
    assert np.array_equal(sio.load_column(path, "quats", slice(3, 9)), SPLATS.quats[3:9])


@pytest.mark.parametrize("plyfile_options", [{}, {"byte_order": ">"}, {"text": True}])
def test_other_elements_load_as_tables_unless_they_have_lists(path, plyfile_options, get_logged_text):
    table = {"a": np.array([1, 2], "u1"), "b": np.array([0.5, 7])}
    before = [FACES, make_ply_element("first", table)]
    after = [make_ply_element("last", table)]
    scene = sio.load(write_ply_columns(path, COLUMNS, before, after, **plyfile_options))
    assert_same_splats(scene.splats, SPLATS)
    np.testing.assert_equal(scene.tables, {"first": table, "last": table})
    assert "omitted 2 face rows" in get_logged_text()
    assert_same_scene(sio.load(save_copy(scene, path)), scene)


def test_float64_positions_far_from_zero_keep_their_precision(path):
    world_positions = SPLATS.means.astype(float) + (512345.678, 4123456.789, 31.4)
    scene = sio.load(write_ply_columns(path, COLUMNS | dict(zip("xyz", world_positions.T, strict=True))))
    assert np.abs(scene.splats.means + np.array(scene.origin) - world_positions).max() < 1e-6
    written = read_ply_columns(save_copy(scene, path))
    assert np.abs(written["y"] - world_positions[:, 1]).max() < 1e-6


@pytest.mark.parametrize(("dtype", "max_value"), [("u1", 255), ("u2", 65535), ("f4", 1), ("f4", 255)])
def test_rgb_columns_load_as_sh_dc(path, dtype, max_value):
    colors = np.random.default_rng(0).integers(0, 256, (ROW_COUNT, 3)) / 255
    # The small offset keeps the integer conversion from rounding down.
    stored_colors = (colors * max_value + 1e-9).astype(dtype)
    rgb_columns = dict(zip(("red", "green", "blue"), stored_colors.T, strict=True))
    write_ply_columns(path, omit_columns("f_") | rgb_columns)
    np.testing.assert_allclose(sio.load(path).splats.colors, colors, atol=2e-5)


def test_abs_opacity_option_takes_absolute_values(path):
    stored_opacities = np.linspace(-0.9, 0.9, ROW_COUNT, dtype="f4")
    write_ply_columns(path, COLUMNS | {"opacity": stored_opacities})
    np.testing.assert_allclose(sio.load(path, opacity="abs").splats.opacities, np.abs(stored_opacities), atol=1e-6)
