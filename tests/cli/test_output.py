"""The text that the CLI prints."""

import pytest

import pysplatio as sio
from tests.support.cli import CLI_SCENE, assert_cli_succeeds
from tests.support.fields import make_box_field, make_field_scene

pytestmark = pytest.mark.usefixtures("cli_directory")


def test_control_characters_from_file_are_escaped(capsys):
    sio.save(sio.Scene(CLI_SCENE.splats, provenance={"comments": ["\x1b[2Jtext\x07"]}), "escapes.ply")
    assert_cli_succeeds("info", "escapes.ply")
    assert "comments   \\x1b[2Jtext\\x07\n" in capsys.readouterr().out


def test_warning_is_printed_to_stderr(capsys):
    assert_cli_succeeds("convert", "scene.ply", "out.ply", "--min-opacity", "0.5")
    stdout, stderr = capsys.readouterr()
    assert stdout == ""
    assert stderr.startswith("warning: kept ")


def test_field_summary_has_field_rows(capsys):
    sio.save(make_field_scene(make_box_field()), "field.splatio")
    assert_cli_succeeds("info", "field.splatio")
    labels = [line.split()[0] for line in capsys.readouterr().out.splitlines()]
    assert labels[:8] == ["file", "format", "field", "warp", "rays", "background", "occupancy", "up"]
