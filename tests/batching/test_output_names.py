"""How a batch gives its outputs distinct names that overwrite no input."""

from pathlib import Path

import pytest

import pysplatio as sio
from tests.support.batches import get_statuses, read_gaussian_counts, run_threaded_batch, write_scene_files

pytestmark = pytest.mark.usefixtures("batch_directory")


def test_inputs_with_equal_names_get_distinct_outputs():
    garden, kitchen, bicycle = (
        f"runs/{name}/point_cloud/iteration_7/point_cloud.ply" for name in ("garden", "kitchen", "bicycle")
    )
    write_scene_files(garden, kitchen, bicycle, "x.ply", "x.spz", "X.splat")
    run_threaded_batch("convert", [garden, kitchen, garden, "x.ply", "x.spz", "X.splat"], "out", to="ply")
    expected_counts = {
        "garden/point_cloud.ply": 50,
        "kitchen/point_cloud.ply": 51,
        "x.ply.ply": 53,
        "x.spz.ply": 54,
        "X.splat.ply": 55,
    }
    assert read_gaussian_counts() == expected_counts

    assert get_statuses(run_threaded_batch("convert", [kitchen, bicycle], "out", to="ply")) == ["skipped", "done"]
    assert read_gaussian_counts() == expected_counts | {"bicycle/point_cloud.ply": 52}


def test_later_batch_does_not_reuse_name_of_earlier_output():
    write_scene_files("a/scene.ply", "b/scene.ply")
    for source in ("a/scene.ply", "b/scene.ply", "a/scene.ply"):
        run_threaded_batch("convert", source, "out", to="ply", force=True)
    assert read_gaussian_counts() == {"scene.ply": 50, "scene-2.ply": 51}


def test_output_does_not_take_name_of_its_input():
    write_scene_files("a/scene.ply")
    run_threaded_batch("convert", "a", "a", to="ply", sh_degree=0, force=True)
    assert sio.info("a/scene.ply")["sh_degree"] == 1
    assert sio.info("a/scene-2.ply")["sh_degree"] == 0


@pytest.mark.parametrize("force", [False, True])
def test_input_is_not_overwritten_as_part_file_or_through_symlink(force):
    sources = ["in/a.ply", "in/a/scene.glb"]
    write_scene_files(*sources)
    Path("link").symlink_to("in", target_is_directory=True)
    original_contents = [Path(source).read_bytes() for source in sources]
    for suffix in ("tileset.json", "ply"):
        outcomes = run_threaded_batch("convert", sources, "link", to=suffix, sh_degree=0, force=force)
        assert get_statuses(outcomes) == ["done", "done"]
    assert [Path(source).read_bytes() for source in sources] == original_contents
