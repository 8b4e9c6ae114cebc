"""The `mesh` command."""

from pathlib import Path

import pytest
import trimesh

import pysplatio as sio
from pysplatio.cli.main import run_cli
from tests.support.cli import assert_cli_succeeds
from tests.support.scenes import make_splats_at_points, sample_sphere_points


@pytest.fixture(autouse=True)
def write_unit_sphere(cli_directory):
    sio.save(sio.Scene(make_splats_at_points(sample_sphere_points(3000), 0.04)), "sphere.splatio")


def test_crop_limits_mesh_and_counts_are_printed(capsys):
    assert_cli_succeeds("mesh", "sphere.splatio", "half.ply", "--crop", "0,-2,-2,2,2,2", "--resolution", "32")
    assert trimesh.load("half.ply").vertices[:, 0].min() > -0.15
    assert "faces" in capsys.readouterr().out


def test_crop_outside_scene_fails_and_writes_nothing(capsys):
    assert run_cli(["mesh", "sphere.splatio", "empty.ply", "--crop", "5,5,5,6,6,6", "--resolution", "32"]) == 1
    assert "threshold=0.5" in capsys.readouterr().err
    assert not Path("empty.ply").exists()
