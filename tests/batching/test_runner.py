"""The outcomes and the argument checks of `batch`."""

import json
import os
from pathlib import Path

import pytest

import pysplatio as sio
from pysplatio.batching import jobs
from pysplatio.cli.main import run_cli
from pysplatio.runtime.threads import get_thread_count
from tests.support.batches import get_statuses, run_threaded_batch, write_scene_files

pytestmark = pytest.mark.usefixtures("batch_directory")


def test_failed_scenes_are_reported_and_others_are_completed_once(capsys):
    write_scene_files("in/a.ply", "in/nested/b.spz", "in/c.ply")
    Path("in/c.ply").write_bytes(Path("in/c.ply").read_bytes()[:-9])
    batch_flags = ["--out-dir", "out", "--size", "32", "--jobs", "2"]
    assert run_cli(["render", "in", "missing.ply", *batch_flags]) == 1
    stdout, stderr = capsys.readouterr()
    lines = stdout.replace(os.sep, "/").splitlines()
    assert lines == ["in/a.ply -> out/a.png", "in/nested/b.spz -> out/nested/b.png"]
    assert "c.ply: the file is truncated" in stderr
    assert "error: missing.ply: No such" in stderr
    assert "2 done, 0 skipped, 2 failed" in stderr
    sio.render_file("in/a.ply", "single.png", size=(32, 32))
    assert Path("out/a.png").read_bytes() == Path("single.png").read_bytes()

    # The same options make the same request in the CLI and in Python.
    assert run_cli(["render", "in/a.ply", "in/nested", *batch_flags, "--json"]) == 0
    assert [json.loads(line)["status"] for line in capsys.readouterr().out.splitlines()] == ["skipped", "skipped"]
    assert get_statuses(run_threaded_batch("render", "in/a.ply", "out", size=(32, 32))) == ["skipped"]


def test_outcome_error_and_warnings_omit_source_path():
    write_scene_files("a.ply", "b.spz")
    Path("a.ply").write_bytes(Path("a.ply").read_bytes() + bytes(5))
    Path("c.ply").touch()
    warned, misused, unreadable = run_threaded_batch("convert", ["a.ply", "b.spz", "c.ply"], "out", scales="log")
    assert "a.ply" not in warned.notes[0]
    assert "scales='log'" in misused.error
    assert "b.spz" not in misused.error
    assert "c.ply" not in unreadable.error


def test_job_on_external_executor_uses_one_thread(monkeypatch):
    def report_thread_count(job):
        return sio.Outcome(job.source, job.output, "done", result=get_thread_count())

    write_scene_files("a.ply")
    monkeypatch.setattr(jobs, "_call_operation", report_thread_count)
    (outcome,) = run_threaded_batch("convert", "a.ply", "out")
    assert outcome.result == 1


@pytest.mark.parametrize(
    ("operation", "options", "expected_text"),
    [
        ("convert", {"to": "ply", "version": 2}, "version"),
        ("convert", {"near": -1}, "near"),
        ("convert", {"jobs": 0}, "jobs"),
        ("convert", {"to": "../x"}, r"\.\./x"),
        ("compress", {"to": "html"}, r"out.\*\.html"),
        ("compress", {"refit": True, "seconds": -1}, "-1"),
        ("render", {"to": "jpg", "background": "transparent"}, "transparent"),
        ("render", {"cameras": "cameras.json", "fov": 30}, "cameras"),
        ("turntable", {"frames": 0}, "frames"),
        ("turntable", {"size": (33, 32)}, "33"),
    ],
)
def test_invalid_option_is_rejected_before_output_directory_is_created(operation, options, expected_text):
    write_scene_files("a.ply")
    with pytest.raises(sio.UsageError, match=expected_text):
        sio.batch(operation, "a.ply", "out", **options)
    assert not Path("out").exists()


@pytest.mark.parametrize("operation", ["convert", "compress", "render", "turntable", "validate"])
def test_unknown_keyword_raises_type_error(operation):
    with pytest.raises(TypeError, match="backgroud"):
        sio.batch(operation, "a.ply", None if operation == "validate" else "out", backgroud="white")
