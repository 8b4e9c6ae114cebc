"""Inputs and outputs at fsspec URLs."""

import json
import shutil
import subprocess
import uuid
from pathlib import Path

import fsspec
import numpy as np
import pytest

import pysplatio as sio
from tests.support import servers
from tests.support.batches import SPLATIO_COMMAND, read_gaussian_counts, write_scene_files
from tests.support.dependencies import skip_or_fail
from tests.support.scenes import assert_same_splats, make_random_scene


@pytest.fixture
def directory_url():
    """The URL of a new directory in fsspec's in-memory filesystem."""
    return f"memory://{uuid.uuid4().hex}"


def list_remote_names(url):
    return [Path(name).name for name in fsspec.filesystem("memory").find(url)]


@pytest.mark.peer
@pytest.mark.slow
def test_batch_reads_from_and_writes_to_s3_server(batch_directory):
    pytest.importorskip("s3fs", reason="the test needs the s3 extra")
    if not shutil.which("rclone"):
        skip_or_fail("the test needs rclone 1.65 or later, as an S3 server")
    write_scene_files("s3/bucket/in/a [1].ply", "s3/bucket/in/deep/loose/meta.json", "s3/bucket/in/c.ply")
    Path("s3/bucket/in/c.ply").write_text("ply\n")
    with servers.run_s3_server(batch_directory / "s3") as environment:

        def run_splatio(*arguments):
            return subprocess.run([*SPLATIO_COMMAND, *arguments], env=environment, capture_output=True, text=True)

        for expected_status in ("done", "skipped"):
            process = run_splatio("convert", "s3://bucket/in", "--out-dir", "s3://bucket/out", "--to", "spz", "--json")
            statuses = [json.loads(line)["status"] for line in process.stdout.splitlines()]
            assert statuses == [expected_status, "failed", expected_status]
        process = run_splatio("info", "s3://bucket/none.ply")
        assert process.returncode == 1
        assert process.stderr == "error: s3://bucket/none.ply: No such file or directory\n"
    assert read_gaussian_counts("s3/bucket/out") == {"a [1].spz": 50, "deep/loose.spz": 51}


def test_scene_round_trips_through_url(directory_url):
    scene = make_random_scene()
    url = f"{directory_url}/a.splatio"
    sio.save(scene, url)
    assert_same_splats(sio.load(url).splats, scene.splats)
    np.testing.assert_array_equal(sio.load_column(url, "means"), scene.splats.means)


def test_existing_output_at_url_requires_force(directory_url):
    url = f"{directory_url}/a.splatio"
    sio.save(make_random_scene(), url)
    with pytest.raises(sio.UsageError, match=f"^{url}: ") as caught:
        sio.save(make_random_scene(), url)
    assert caught.value.code == sio.ErrorCode.OUTPUT_EXISTS


def test_multi_file_scene_at_url_is_read_by_directory_or_index_file(directory_url):
    url = f"{directory_url}/a.splatio"
    sio.save(make_random_scene(300), url)
    sio.convert(url, f"{directory_url}/unbundled/meta.json", merge=url)
    assert sio.info(f"{directory_url}/unbundled")["count"] == 600
    assert sio.info(f"{directory_url}/unbundled/meta.json")["count"] == 600


def test_commands_read_from_and_write_to_urls(directory_url):
    source = f"{directory_url}/unbundled"
    sio.save(make_random_scene(), f"{source}/meta.json")
    output = f"{directory_url}/out"
    sio.render_file(source, f"{output}/color.png", depth=f"{output}/depth.npy", size=(8, 8))
    sio.turntable(source, f"{output}/frames", frames=2, size=(8, 8))
    assert list_remote_names(output) == ["color.png", "depth.npy", "0000.png", "0001.png"]


def test_error_names_url_instead_of_staged_copy(directory_url):
    url = f"{directory_url}/readme.txt"
    fsspec.filesystem("memory").pipe_file(url, b"not a scene")
    with pytest.raises(sio.FileError) as caught:
        sio.load(url)
    assert caught.value.path == url
    assert caught.value.code == sio.ErrorCode.UNKNOWN_FORMAT


def test_usage_error_names_url_instead_of_staged_copy(directory_url):
    url = f"{directory_url}/a.spz"
    sio.save(make_random_scene(), url)
    with pytest.raises(sio.UsageError, match=f"^{url}: scales=") as caught:
        sio.load(url, scales="log")
    assert caught.value.path == url


def test_unknown_protocol_raises_file_error():
    with pytest.raises(sio.FileError, match="Protocol not known"):
        sio.load("nowhere://a.ply")


def test_shorter_turntable_removes_extra_remote_frames(directory_url):
    for frame_count in (4, 2):
        sio.turntable(make_random_scene(), f"{directory_url}/", frames=frame_count, size=(8, 8), force=True)
    assert list_remote_names(directory_url) == ["0000.png", "0001.png"]


def test_remote_directory_is_not_replaced_by_file(directory_url):
    url = f"{directory_url}/frames.ply"
    sio.turntable(make_random_scene(), f"{url}/", frames=2, size=(8, 8))
    with pytest.raises(sio.FileError, match="regular file"):
        sio.save(make_random_scene(), url, force=True)
    assert list_remote_names(url) == ["0000.png", "0001.png"]


def test_failed_download_of_index_file_prevents_overwrite(directory_url, monkeypatch):
    url = f"{directory_url}/lod-meta.json"
    sio.save(make_random_scene(50), url)
    scene = sio.load(url)

    def fail_download(*arguments):
        raise ConnectionResetError("the connection was reset")

    monkeypatch.setattr(type(fsspec.filesystem("memory")), "get_file", fail_download)
    with pytest.raises(sio.FileError, match="reset"):
        sio.save(scene, url, force=True)
    # A scene that was not loaded from a streamed SOG cannot be the output's own, so nothing is downloaded.
    sio.save(make_random_scene(50), url, force=True)
