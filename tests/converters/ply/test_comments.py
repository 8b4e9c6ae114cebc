import pytest
from plyfile import PlyData

import pysplatio as sio
from tests.converters.ply.samples import COLUMNS, save_copy
from tests.support.plyfiles import write_ply_columns
from tests.support.scenes import assert_same_scene

CLASSIC = sio.DrawingMode("classic", 0.3)
ANTIALIASED = sio.DrawingMode("antialiased", 0.1)
DEFAULT_UP = (0, -1, 0)


@pytest.mark.parametrize(
    ("comment", "expected_mode", "expected_up"),
    [
        ("SplatRenderMode: mip", ANTIALIASED, DEFAULT_UP),
        ("postshot.anti_aliasing=1", ANTIALIASED, DEFAULT_UP),
        ("splatrendermode: 2DGS", sio.DrawingMode("2dgs", 0.3), DEFAULT_UP),
        ("Vertical axis: y", CLASSIC, DEFAULT_UP),
        ("Vertical Axis: z", CLASSIC, (0, 0, 1)),
        ("Vertical axis: [0.0, 1.0, 0.5]", CLASSIC, (0, 1, 0.5)),
        ("Vertical axis: 0 nan 0", CLASSIC, DEFAULT_UP),
    ],
)
def test_comments_set_mode_and_up_and_round_trip(path, comment, expected_mode, expected_up):
    scene = sio.load(write_ply_columns(path, COLUMNS, comments=["made by a tool", comment], obj_info=["some text"]))
    assert scene.mode == expected_mode
    assert scene.up == expected_up
    assert save_copy(scene, path).read_bytes() == path.read_bytes()


def test_save_replaces_comments_that_contradict_the_scene(path):
    write_ply_columns(path, COLUMNS, comments=["postshot.anti_aliasing=1", "kept", "Vertical Axis: z"])
    scene = sio.load(path)
    scene.mode = sio.DrawingMode("antialiased", 0.3)
    scene.up = (0.0, 1.0, 0.0)
    copy_path = save_copy(scene, path)
    expected_comments = ["kept", "SplatRenderMode: mip", "SplatFilterVariance: 0.3", "Vertical axis: 0.0 1.0 0.0"]
    assert PlyData.read(copy_path).comments == expected_comments
    assert_same_scene(sio.load(copy_path), scene)
