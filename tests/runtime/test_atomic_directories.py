"""Outputs of several files stay consistent at every step, after an error, and after a signal."""

import errno
import signal
from itertools import count
from pathlib import Path

import pytest

import pysplatio as sio
from pysplatio.runtime.atomic_directories import stage_image_directory, write_multi_file_output
from tests.support.scenes import make_random_scene

FRAME_NAMES = ["a", "b", "c"]
UNRELATED_NAME = "x"


def hook_file_operations(monkeypatch, hook):
    """Call `hook` before each rename, replacement and removal of a path."""

    def add_hook(method):
        def call_with_hook(*args, **kwargs):
            hook()
            return method(*args, **kwargs)

        return call_with_hook

    for method_name in ("rename", "replace", "unlink"):
        monkeypatch.setattr(Path, method_name, add_hook(getattr(Path, method_name)))


def write_frames(directory, content, names=FRAME_NAMES):
    with stage_image_directory(directory, names, force=True) as staging_directory:
        for name in names:
            (staging_directory / name).write_text(content)


def read_files(directory):
    return {file.name: file.read_text() for file in directory.iterdir() if file.is_file()}


def read_scene_bytes(path):
    return b"".join(column.tobytes() for column in sio.load(path).splats.get_columns())


@pytest.mark.parametrize("entry_name", ["meta.json", "lod-meta.json"])
def test_multi_file_scene_is_old_or_new_at_every_step(entry_name, tmp_path, monkeypatch):
    path = tmp_path / entry_name
    sio.save(make_random_scene(seed=1), path)
    old_scene = read_scene_bytes(path)
    old_files = sorted(tmp_path.rglob("*"))

    observed_scenes = []
    with monkeypatch.context() as patch:
        hook_file_operations(patch, lambda: observed_scenes.append(read_scene_bytes(path)))
        sio.save(make_random_scene(seed=2), path, force=True)

    assert len(observed_scenes) >= 8
    assert set(observed_scenes) == {old_scene, read_scene_bytes(path)}
    assert sorted(tmp_path.rglob("*")) == old_files


# Each frame is renamed twice: the old file out of the directory, and the new file into it.
@pytest.mark.parametrize("failing_step", range(2 * len(FRAME_NAMES)))
def test_failed_rename_restores_the_old_frames(tmp_path, monkeypatch, failing_step):
    old_names = [*FRAME_NAMES, UNRELATED_NAME]
    write_frames(tmp_path, "old", old_names)
    step_counter = count()

    def fail_once():
        if next(step_counter) == failing_step:
            raise OSError(errno.ENOSPC, "No space left on device")

    hook_file_operations(monkeypatch, fail_once)
    with pytest.raises(sio.FileError, match="No space") as raised:
        write_frames(tmp_path, "new")

    assert raised.value.code == sio.ErrorCode.IO_ERROR
    assert read_files(tmp_path) == dict.fromkeys(old_names, "old")
    assert len(list(tmp_path.iterdir())) == len(old_names)


def test_sigint_is_deferred_and_old_and_new_frames_never_mix(tmp_path, monkeypatch, ctrl_c):
    write_frames(tmp_path, "old", [*FRAME_NAMES, UNRELATED_NAME])
    observed_contents = []

    def observe_and_interrupt():
        observed_contents.append({content for name, content in read_files(tmp_path).items() if name in FRAME_NAMES})
        if len(observed_contents) == 2:
            signal.raise_signal(signal.SIGINT)

    hook_file_operations(monkeypatch, observe_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        write_frames(tmp_path, "new")

    assert read_files(tmp_path) == dict.fromkeys(FRAME_NAMES, "new") | {UNRELATED_NAME: "old"}
    assert {"old", "new"} not in observed_contents


def test_copies_of_parts_are_removed_when_the_entry_name_has_glob_characters(tmp_path):
    entry_path = tmp_path / "scene[1].json"
    files = {"part.bin": b"data", "meta.json": b'["part.bin"]'}
    for _ in range(2):
        write_multi_file_output(entry_path, files, previous_files=set(), force=True, durable=False)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["part.bin", entry_path.name]
