"""Temporary paths are cleaned up, and are never mistaken for outputs."""

import os
import shutil
import time

import pytest

import pysplatio as sio
from pysplatio.runtime import atomic_files
from tests.support.scenes import make_random_scene


def test_temporary_directory_is_removed_despite_a_concurrent_write(tmp_path, monkeypatch):
    original_rmdir = os.rmdir
    with atomic_files.allocate_temporary_path(tmp_path / "frames") as temporary_path:
        temporary_path.mkdir()

        def write_frame_then_rmdir(*args, **kwargs):
            if temporary_path.is_dir():
                (temporary_path / "late.png").touch()
            original_rmdir(*args, **kwargs)

        with monkeypatch.context() as patch:
            patch.setattr(os, "rmdir", write_frame_then_rmdir)
            atomic_files.remove_active_temporary_paths()
        assert list(tmp_path.iterdir()) == []


def test_load_rejects_a_temporary_file(tmp_path):
    sio.save(make_random_scene(), tmp_path / "a.ply")
    temporary_path = shutil.copy(tmp_path / "a.ply", tmp_path / ".splatio-0-0.partial")
    with pytest.raises(sio.FileError, match="unfinished"):
        sio.load(temporary_path)


def test_save_removes_only_stale_temporary_files(tmp_path):
    stale_path = tmp_path / ".splatio-0-0.partial"
    recent_path = tmp_path / ".splatio-0-1.partial"
    stale_path.touch()
    recent_path.touch()
    os.utime(stale_path, (0, time.time() - 2 * atomic_files.STALE_TEMPORARY_AGE_SECONDS))

    sio.save(make_random_scene(), tmp_path / "a.ply")

    assert not stale_path.exists()
    assert recent_path.exists()
