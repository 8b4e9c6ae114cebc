"""The read options, which every command that takes a scene accepts."""

from dataclasses import fields

import numpy as np
import pytest

import pysplatio as sio
from pysplatio.converters.options import ReadKeywords, ReadOptions
from pysplatio.io.loading import resolve_scene
from tests.support.fields import make_box_field, make_field_scene
from tests.support.scenes import SPLAT_CAMERA, make_random_scene

COMMANDS = {
    "render": lambda source, **reading: sio.render(source, **reading),
    "render_file": lambda source, **reading: sio.render_file(source, "out.png", **reading),
    "turntable": lambda source, **reading: sio.turntable(source, "out.gif", **reading),
    "compress": lambda source, **reading: sio.compress(source, "out.spz", **reading),
    "compare": lambda source, **reading: sio.compare(source, source, **reading),
    "mesh": lambda source, **reading: sio.mesh(source, "out.obj", **reading),
    "bake": lambda source, **reading: sio.bake(source, "out.ply", **reading),
    "fit": lambda source, **reading: sio.fit(source, [], **reading),
}


@pytest.fixture(params=["path", "scene"])
def source(request, tmp_path, monkeypatch):
    """A scene of Gaussians, as a .splatio file or in memory."""
    monkeypatch.chdir(tmp_path)
    scene = make_random_scene(50)
    if request.param == "scene":
        return scene
    sio.save(scene, "scene.splatio")
    return "scene.splatio"


def test_read_keywords_match_fields_of_read_options():
    assert ReadKeywords.__annotations__ == {field.name: field.type for field in fields(ReadOptions)}


@pytest.mark.parametrize("command", COMMANDS)
def test_unknown_keyword_raises_type_error(command, source):
    with pytest.raises(TypeError, match="backgroud"):
        COMMANDS[command](source, backgroud="white")


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize(("keyword", "value"), [("level", 1), ("scales", "linear"), ("near", 1.0)])
def test_inapplicable_read_option_raises_usage_error(command, source, keyword, value):
    with pytest.raises(sio.UsageError, match=keyword):
        COMMANDS[command](source, **{keyword: value})


def test_render_applies_axes_in(source):
    expected = sio.render(sio.transform(make_random_scene(50), np.diag([1, -1, -1])), SPLAT_CAMERA)
    np.testing.assert_array_equal(sio.render(source, SPLAT_CAMERA, axes_in="RUB").rgb, expected.rgb)


def test_field_overrides_apply_to_scene_in_memory():
    scene = resolve_scene(make_field_scene(make_box_field()), ReadOptions(trained_on="#ff0000"))
    assert scene.field.background == (1, 0, 0)


@pytest.mark.parametrize(
    ("keyword", "value"), [("scales", "exp"), ("opacity", "log"), ("near", -1), ("far", 0), ("lens", (1, 2))]
)
def test_invalid_read_option_is_rejected_before_file_is_opened(keyword, value):
    with pytest.raises(sio.UsageError, match=keyword):
        sio.load("missing.ply", **{keyword: value})
