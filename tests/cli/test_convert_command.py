"""The editing flags of the `convert` command."""

from dataclasses import replace

import pytest

import pysplatio as sio
from pysplatio.cli.main import run_cli
from tests.support.cli import assert_cli_succeeds
from tests.support.scenes import assert_same_splats, make_random_scene

pytestmark = pytest.mark.usefixtures("cli_directory")


def test_edits_are_applied_in_documented_order_regardless_of_flag_order():
    first_scene = make_random_scene(degree=3)
    second_scene = make_random_scene(seed=1)
    sio.save(first_scene, "a.ply")
    sio.save(second_scene, "b.splatio")
    flags = (
        "--upright --translate 1,2,3 --rotate 0,40,5 --scale 2 --mirror X --up 0,0,1 "
        "--sh-degree 2 --min-opacity 0.1 --crop -1,-1,0,1,1,1 --merge b.splatio"
    )
    assert_cli_succeeds("convert", "a.ply", "out.splatio", *flags.split())

    expected = sio.merge([first_scene, second_scene])
    expected = sio.crop(expected, box=(-1, -1, 0, 1, 1, 1))
    expected = sio.select(expected, min_opacity=0.1)
    expected = sio.with_sh_degree(expected, 2)
    expected = replace(expected, up=(0, 0, 1))
    expected = sio.mirror(expected, "x")
    expected = sio.scale(expected, 2)
    expected = sio.rotate(expected, (0, 40, 5))
    expected = sio.translate(expected, (1, 2, 3))
    expected = sio.upright(expected)
    assert_same_splats(sio.load("out.splatio").splats, expected.splats)


def test_edit_that_removes_every_gaussian_exits_with_status_1():
    assert run_cli(["convert", "scene.ply", "out.ply", "--crop-sphere", "9,9,9,1"]) == 1


@pytest.mark.parametrize("flags", ["--scale 0", "--sh-degree 5", "--crop 1,2"])
def test_invalid_edit_exits_with_status_2(flags):
    assert run_cli(["convert", "scene.ply", "out.ply", *flags.split()]) == 2
