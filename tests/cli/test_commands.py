"""Format selection and overwriting, through the `convert` and `info` commands."""

import json

import pytest

import pysplatio as sio
from tests.support.cli import CLI_SCENE, assert_cli_succeeds
from tests.support.scenes import assert_same_splats

pytestmark = pytest.mark.usefixtures("cli_directory")


def test_info_reports_format_and_mode_that_convert_wrote(capsys):
    assert_cli_succeeds("convert", "scene.ply", "scene.SPLATIO", "--mode", "antialiased:0.3")
    assert_same_splats(sio.load("scene.SPLATIO").splats, CLI_SCENE.splats)
    assert_cli_succeeds("info", "scene.SPLATIO", "--json")
    summary = json.loads(capsys.readouterr().out)
    expected = {"format": "splatio", "count": 600, "sh_degree": 1, "filter_variance": 0.3}
    assert {key: summary[key] for key in expected} == expected


def test_input_format_is_detected_from_content(cli_directory):
    (cli_directory / "scene.ply").rename("scene.splatio")
    assert sio.info("scene.splatio")["format"] == "ply"


def test_force_overwrites_input_and_keeps_its_permissions(cli_directory):
    path = cli_directory / "scene.ply"
    path.chmod(0o600)
    original_content = path.read_bytes()
    original_mode = path.stat().st_mode
    assert_cli_succeeds("convert", "scene.ply", "scene.ply", "--force")
    assert path.read_bytes() == original_content
    assert path.stat().st_mode == original_mode
