"""Input files and shortcuts for tests of `sio.batch`."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import pysplatio as sio
from tests.support.scenes import make_random_scene

SPLATIO_COMMAND = (sys.executable, "-m", "pysplatio")


@pytest.fixture
def batch_directory(tmp_path, monkeypatch):
    """An empty directory, which is the working directory during the test."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


def write_scene_files(*paths, count=50):
    """Write scenes of `count`, `count + 1` and so on Gaussians, so that an output's count identifies its input."""
    for index, path in enumerate(paths):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        sio.save(make_random_scene(count + index), path, force=True)


def read_gaussian_counts(directory="out"):
    """Return the number of Gaussians in each file below `directory` that is not hidden, by relative path."""
    files = [file for file in Path(directory).rglob("*") if file.is_file() and not file.name.startswith(".")]
    return {file.relative_to(directory).as_posix(): sio.info(file)["count"] for file in files}


def run_threaded_batch(*arguments, **options):
    """Call `sio.batch` with threads, which start faster than processes and see the test's patches."""
    with ThreadPoolExecutor(2) as executor:
        return sio.batch(*arguments, executor=executor, **options)


def get_statuses(outcomes):
    """Return the status of each outcome."""
    return [outcome.status for outcome in outcomes]
