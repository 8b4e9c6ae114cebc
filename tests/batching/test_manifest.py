"""How a rerun of a batch decides which outputs to skip, to write and to report as outdated."""

import json
import shutil
from pathlib import Path

import pytest

import pysplatio as sio
from pysplatio.batching import jobs
from pysplatio.batching.discovery import BatchInput, compute_file_fingerprint, get_absolute_path
from pysplatio.batching.manifest import Manifest
from tests.support.batches import get_statuses, read_gaussian_counts, run_threaded_batch, write_scene_files

pytestmark = pytest.mark.usefixtures("batch_directory")


def run_conversion(inputs, **options):
    """Convert `inputs` into the directory "out", and return the outcomes."""
    return run_threaded_batch("convert", inputs, "out", **options)


@pytest.mark.parametrize(
    ("operation", "options", "output_name"),
    [
        ("convert", {}, "a.splatio"),
        ("convert", {"to": ".Compressed.PLY"}, "a.compressed.ply"),
        ("convert", {"to": "meta.json"}, "a/meta.json"),
        ("convert", {"to": "tileset.json"}, "a/tileset.json"),
        pytest.param("compress", {"to": "spz", "size": 2000}, "a.spz", marks=pytest.mark.slow),
        ("turntable", {"frames": 2, "size": (16, 16)}, "a.mp4"),
        ("turntable", {"to": "png", "frames": 2, "size": (16, 16)}, "a/0001.png"),
    ],
)
def test_rerun_skips_existing_outputs_in_input_directory(operation, options, output_name):
    def run_batch(force=False):
        return get_statuses(run_threaded_batch(operation, "in", "in", **options, force=force))

    write_scene_files("in/a.ply")
    assert run_batch() == ["done"]
    assert Path("in", output_name).is_file()
    assert run_batch() == ["skipped"]
    assert run_batch(force=True) == ["done"]
    if "/" in output_name:
        shutil.rmtree("in/a")
    else:
        Path("in", output_name).unlink()
    assert run_batch() == ["done"]


def test_outdated_or_unrecorded_output_is_neither_replaced_nor_reported_as_done():
    write_scene_files("a.ply", "b.ply", "out/b.splatio")
    outcomes = run_conversion(["a.ply", "b.ply"])
    assert get_statuses(outcomes) == ["done", "skipped"]
    assert "--force" in outcomes[1].notes[0]

    (outcome,) = run_conversion("a.ply", scale=2)
    assert "other options" in outcome.error
    write_scene_files("a.ply", count=9)
    assert get_statuses(run_conversion("a.ply")) == ["failed"]
    assert read_gaussian_counts() == {"a.splatio": 50, "b.splatio": 52}


def test_failed_forced_job_is_retried_without_force(monkeypatch):
    def fail_operation(job):
        raise ZeroDivisionError

    write_scene_files("a.ply")
    run_conversion("a.ply")
    write_scene_files("a.ply", count=9)
    with monkeypatch.context() as patch:
        patch.setattr(jobs, "_call_operation", fail_operation)
        (outcome,) = run_conversion("a.ply", force=True)
    assert "ZeroDivisionError" in outcome.error
    assert get_statuses(run_conversion("a.ply")) == ["done"]
    assert read_gaussian_counts() == {"a.splatio": 9}


def test_moved_input_is_still_up_to_date(batch_directory):
    write_scene_files("in/a b.ply")
    run_conversion("in", to="spz")
    Path("in").rename("moved")
    file_url = (batch_directory / "moved/a b.ply").as_uri()
    assert get_statuses(run_conversion(file_url, to="spz")) == ["skipped"]


def test_outputs_can_be_inputs_of_batch_with_another_suffix():
    write_scene_files("in/a b.ply")
    run_conversion("in", to="spz")
    assert get_statuses(run_threaded_batch("render", "out", "out", size=(8, 8))) == ["done"]
    assert Path("out/a b.png").is_file()


def test_file_that_no_job_wrote_is_neither_replaced_nor_recorded():
    def create_output_concurrently(completed_count, total_count):
        write_scene_files("out/a.ply", count=7)

    write_scene_files("a.ply", "out/b/scene.glb", "b.ply")
    Path("empty.ply").touch()
    (outcome,) = run_conversion("b.ply", to="tileset.json")
    assert "already exists" in outcome.error

    outcomes = run_conversion(["a.ply", "empty.ply"], to="ply", progress=create_output_concurrently)
    assert get_statuses(outcomes) == ["skipped", "failed"]
    write_scene_files("out/empty.ply", count=8)
    for outcome in run_conversion(["a.ply", "empty.ply"], to="ply"):
        assert "--force" in outcome.notes[0]
    assert read_gaussian_counts() == {"a.ply": 7, "empty.ply": 8, "b/scene.glb": 51}


def test_change_to_merged_file_makes_output_outdated():
    write_scene_files("a.ply", "extra.ply")
    assert get_statuses(run_conversion("a.ply", merge="extra.ply")) == ["done"]
    assert get_statuses(run_conversion("a.ply", merge="extra.ply")) == ["skipped"]
    write_scene_files("extra.ply", count=9)
    assert get_statuses(run_conversion("a.ply", merge="extra.ply")) == ["failed"]


@pytest.mark.parametrize("manifest_text", ["[", "[]", '{"a.ply": 1}', '{"../a.ply": ["", "", "", ""]}'])
def test_damaged_manifest_raises_file_error(manifest_text):
    write_scene_files("a.ply", "out/b.ply")
    Path("out/.splatio-batch.json").write_text(manifest_text)
    with pytest.raises(sio.FileError) as caught:
        run_conversion("a.ply")
    assert Path(caught.value.path).name == ".splatio-batch.json"
    assert caught.value.code == sio.ErrorCode.CORRUPT_FILE


def test_manifest_format_and_digests_are_stable():
    """A change to these values would stop the batches of an earlier release from resuming."""
    scene = BatchInput(
        path="a.ply",
        absolute_path=get_absolute_path("a.ply"),
        relative_name="a.ply",
        fingerprint=compute_file_fingerprint({"size": 100, "mtime": 1.5}),
        file_id="file-id",
    )
    Manifest("out", ".spz").plan_outputs([scene], ("convert", {"scale": 2.0, "repair": True}), force=False)
    entries = json.loads(Path("out/.splatio-batch.json").read_text())
    assert entries == {"a.spz": ["b73c997f4686456e", "a0971d536fd8139c", "", "file-id"]}
