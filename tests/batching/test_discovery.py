"""How a batch finds the scenes in its input directories."""

import errno
import os
from pathlib import Path

import pytest

from tests.support.batches import get_statuses, read_gaussian_counts, run_threaded_batch, write_scene_files

pytestmark = pytest.mark.usefixtures("batch_directory")


def test_search_finds_files_training_runs_and_multi_file_scenes():
    write_scene_files(
        "in/run/point_cloud/iteration_7000/point_cloud.ply",
        "in/run/point_cloud/iteration_30000/point_cloud.ply",
        "in/run/input.ply",
        "in/unbundled/meta.json",
        "in/lod/lod-meta.json",
        "in/A.PLY",
        "in/.hidden/b.ply",
    )
    for name in ("meta.json", "readme.txt", "._A.PLY"):
        Path("in", name).write_text("{}")
    outcomes = run_threaded_batch("convert", "in", "out", to="ply")
    assert set(get_statuses(outcomes)) == {"done"}
    assert read_gaussian_counts() == {"run.ply": 51, "unbundled.ply": 53, "lod.ply": 54, "A.ply": 55}
    assert [outcome.source for outcome in run_threaded_batch("validate", "in/run")] == ["in/run"]


def test_search_finds_scenes_beside_training_run_and_unbundled_sog():
    write_scene_files("in/point_cloud/iteration_1/point_cloud.ply", "in/a.ply", "in/web/meta.json", "in/web/b.spz")
    outcomes = run_threaded_batch("validate", "in")
    valid_sources = [Path(outcome.source).as_posix() for outcome in outcomes if outcome.status == "done"]
    assert valid_sources == ["in/a.ply", "in", "in/web/b.spz", "in/web"]


def test_unreadable_subdirectory_gives_failed_outcome(monkeypatch):
    write_scene_files("in/a.ply", "in/locked/b.ply")
    original_scandir = os.scandir

    def scan_unless_locked(path):
        if Path(path).name == "locked":
            raise PermissionError(errno.EACCES, "Permission denied", path)
        return original_scandir(path)

    monkeypatch.setattr(os, "scandir", scan_unless_locked)
    errors = [(Path(outcome.source).name, outcome.error) for outcome in run_threaded_batch("validate", "in")]
    assert errors == [("locked", "Permission denied"), ("a.ply", None)]


def test_search_skips_outputs_of_any_format_in_nested_output_directory():
    write_scene_files("in/a.ply")
    for suffix in ("spz", "splat"):
        assert len(run_threaded_batch("convert", "in", "in/out", to=suffix)) == 1
