"""Tests `splatio bake`."""

import json
from pathlib import Path

import numpy as np
import pytest

import pysplatio as sio
from pysplatio.cli.main import run_cli
from tests.support import fields
from tests.support.scenes import make_random_scene


@pytest.fixture(scope="module")
def field_bytes(tmp_path_factory):
    path = tmp_path_factory.mktemp("field") / "box.splatio"
    sio.save(fields.make_field_scene(fields.make_box_field()), path)
    return path.read_bytes()


@pytest.fixture(autouse=True)
def input_directory(field_bytes, tmp_path, monkeypatch):
    """Change to a directory with a field, box.splatio, and a scene of Gaussians, splats.spz."""
    monkeypatch.chdir(tmp_path)
    Path("box.splatio").write_bytes(field_bytes)
    sio.save(make_random_scene(20), "splats.spz")


def test_bake_with_time_limit_writes_in_the_axes_of_the_engine(capsys):
    small_workload = ["--resolution", "32", "--count", "0.5k", "--time", "0.3s"]
    assert run_cli(["bake", "box.splatio", "box.spz", "--for", "three", "--json", *small_workload]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["count"] == sio.info("box.spz")["count"]
    assert report["count"] > 50
    extents = np.ptp(np.quantile(sio.load("box.spz").splats.means, [0.02, 0.98], axis=0), axis=0)
    # The box is thinnest along its up axis, which is y in three.js.
    assert extents.argmin() == 1


@pytest.mark.parametrize(
    ("arguments", "expected_status", "expected_text"),
    [
        (["box.splatio", "splats.spz"], 2, "exists"),
        (["box.splatio", "box.npz"], 2, ".npz stores only fields"),
        (["box.splatio", "box.ply", "--time", "5"], 2, "--time"),
        (["splats.spz", "box.ply"], 1, "splats.spz: the scene already consists of Gaussians"),
    ],
)
def test_bake_reports_invalid_arguments_and_inputs(capsys, arguments, expected_status, expected_text):
    assert run_cli(["bake", *arguments]) == expected_status
    assert expected_text in capsys.readouterr().err
