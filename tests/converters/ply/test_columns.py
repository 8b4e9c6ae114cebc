import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pysplatio as sio
from pysplatio.runtime.errors import ErrorCode
from tests.converters.ply.samples import COLUMNS, FACES, ROW_COUNT, SPLATS, omit_columns, save_copy
from tests.support.plyfiles import read_ply_columns, write_ply_columns
from tests.support.scenes import assert_same_splats

POSITION_COLUMNS = omit_columns("f_", "scale", "rot", "opacity")


@given(
    names=st.permutations(list(COLUMNS)),
    plyfile_options=st.sampled_from([{"byte_order": "<"}, {"byte_order": ">"}, {"text": True}]),
    dtype=st.sampled_from(["f4", "f8"]),
)
def test_load_accepts_any_column_order_encoding_and_float_width(tmp_path_factory, names, plyfile_options, dtype):
    columns = {name: COLUMNS[name][:20].astype(dtype) for name in names}
    path = write_ply_columns(tmp_path_factory.mktemp("ply") / "scene.ply", columns, **plyfile_options)
    assert_same_splats(sio.load(path).splats, SPLATS[:20])


def test_two_scales_load_as_surfels_and_round_trip(path):
    scene = sio.load(write_ply_columns(path, omit_columns("scale_2")))
    assert scene.mode.filter == "2dgs"
    assert not scene.splats.scales[:, 2].any()
    assert save_copy(scene, path).read_bytes() == path.read_bytes()


def test_filter_3d_implies_antialiasing_and_round_trips(path):
    scene = sio.load(write_ply_columns(path, COLUMNS | {"filter_3D": np.full(ROW_COUNT, 0.01, "f4")}))
    assert scene.mode == sio.DrawingMode("antialiased", 0.1)
    assert save_copy(scene, path).read_bytes() == path.read_bytes()


def test_linear_opacity_can_exceed_one_and_reflects_edited_logits(path):
    opacities = np.linspace(0, 1.5, ROW_COUNT, dtype="f4")
    scene = sio.load(write_ply_columns(path, omit_columns("opacity") | {"opacity_linear": opacities}))
    assert np.array_equal(scene.splats.opacities, opacities)

    scene.splats.opacity_logits[-1] = 0
    written = read_ply_columns(save_copy(scene, path))
    assert np.array_equal(written["opacity_linear"], [*opacities[:-1], 0.5])
    assert written["opacity"][-2] == np.inf


@pytest.mark.parametrize(
    ("columns", "other_elements", "expected_code", "expected_text"),
    [
        (POSITION_COLUMNS, [], ErrorCode.NOT_A_SCENE, "point cloud"),
        (POSITION_COLUMNS, [FACES], ErrorCode.NOT_A_SCENE, "mesh"),
        (omit_columns("f_") | {"f_anchor_feat_0": COLUMNS["x"]}, [], ErrorCode.UNSUPPORTED_CONTENT, "Scaffold-GS"),
        (omit_columns("rot_3", "opacity"), [], ErrorCode.MISSING_COLUMN, "columns rot_3, opacity"),
        (omit_columns("f_rest_23"), [], ErrorCode.INVALID_CONTENT, "23 f_rest columns"),
        (omit_columns("f_rest_7") | {"f_rest_24": COLUMNS["x"]}, [], ErrorCode.MISSING_COLUMN, "column f_rest_7"),
        (COLUMNS | {"Opacity": COLUMNS["x"]}, [], ErrorCode.INVALID_CONTENT, "opacity and Opacity"),
    ],
)
def test_load_rejects_columns_that_are_not_gaussians(path, columns, other_elements, expected_code, expected_text):
    write_ply_columns(path, columns, after=other_elements)
    with pytest.raises(sio.FileError, match=rf"scene\.ply: .*{expected_text}") as error:
        sio.load(path)
    assert error.value.code == expected_code
