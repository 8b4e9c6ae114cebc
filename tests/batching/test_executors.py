"""How a batch survives workers that die and signals that stop it."""

import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import pytest

import pysplatio as sio
from pysplatio.batching import executors, jobs
from tests.support import servers
from tests.support.batches import SPLATIO_COMMAND, get_statuses, write_scene_files
from tests.support.cli import read_pixels

pytestmark = pytest.mark.usefixtures("batch_directory")

CRASH_EXIT_STATUS = 9


def run_job_or_crash(job, thread_count):
    """Kill the worker on every attempt at crash_always.ply, and on the first attempt at crash_once.ply."""
    name = Path(job.source).name
    crash_marker = Path(f"{job.source}.crashed")
    if name == "crash_always.ply" or (name == "crash_once.ply" and not crash_marker.exists()):
        crash_marker.touch()
        os._exit(CRASH_EXIT_STATUS)
    return jobs.run_job(job, thread_count)


def list_output_images():
    return sorted(Path("out").glob("*.png"))


@pytest.mark.parametrize("uses_external_executor", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_worker_crash_fails_only_its_scene_and_is_retried_once(monkeypatch, uses_external_executor):
    write_scene_files("in/a.ply", "in/crash_always.ply", "in/crash_once.ply", "in/y.ply", "in/z.ply")
    if uses_external_executor:
        # The first crash breaks a `ProcessPoolExecutor` for all jobs, so their first real attempt may be the retry.
        Path("in/crash_once.ply.crashed").touch()
    monkeypatch.setattr(executors, "run_job", run_job_or_crash)
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        outcomes = sio.batch("convert", "in", "out", executor=pool if uses_external_executor else None)
    assert get_statuses(outcomes) == ["done", "failed", "done", "done", "done"]
    assert f"exit status {CRASH_EXIT_STATUS}" in outcomes[1].error


@pytest.mark.skipif(sys.platform == "win32", reason="the test sends POSIX signals")
@pytest.mark.parametrize("signal_name", ["SIGINT", pytest.param("SIGKILL", marks=pytest.mark.slow)])
def test_signal_stops_workers_and_rerun_resumes(signal_name, ctrl_c):
    scene_count = 30
    write_scene_files(*(f"in/{index}.ply" for index in range(scene_count)))
    command = (*SPLATIO_COMMAND, "render", "in", "--out-dir", "out", "--size", "128", "--jobs", "2", "--json")
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        servers.wait_until(list_output_images)
        process.send_signal(getattr(signal, signal_name))
        # The workers inherit this pipe, so it reaches its end only when they have exited too.
        _, stderr = process.communicate(timeout=60)
    assert stderr == b""
    completed_count = len(list_output_images())
    assert completed_count < scene_count

    lines = subprocess.run(command, capture_output=True, check=True).stdout.splitlines()
    assert [json.loads(line)["status"] for line in lines].count("skipped") == completed_count
    # The only other file is the manifest.
    assert len(list(Path("out").iterdir())) == scene_count + 1


@pytest.mark.slow
def test_dask_batch_completes_after_worker_is_killed():
    pytest.importorskip("distributed", reason="the test needs the dask extra")
    write_scene_files(*(f"in/{index}.ply" for index in range(24)))
    Path("in/5.ply").write_bytes(b"")
    with servers.run_dask_cluster() as (address, workers):

        def kill_first_worker(completed_count, total_count):
            if completed_count == 6:
                workers[0].kill()

        outcomes = sio.batch("render", "in", "out", size=(64, 64), scheduler=address, progress=kill_first_worker)
        assert workers[0].wait(timeout=10) != 0
    (failure,) = [outcome for outcome in outcomes if outcome.status == "failed"]
    assert Path(failure.source).name == "5.ply"
    assert "empty" in failure.error
    assert [read_pixels(path).shape for path in list_output_images()] == [(64, 64, 3)] * 23
