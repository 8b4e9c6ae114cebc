"""Writing an output never destroys a user's files."""

import json
import shutil
import subprocess
import sys

import fsspec
import pytest

import pysplatio as sio
from tests.support.scenes import make_random_scene


def read_directory(directory):
    return {file.relative_to(directory): file.read_bytes() for file in directory.rglob("*") if file.is_file()}


@pytest.mark.parametrize(
    ("keyword", "name"),
    [("output", f"color{suffix}") for suffix in (".jpg", ".png", ".webp")]
    + [("depth", f"depth{suffix}") for suffix in (".tiff", ".png", ".npy")],
)
def test_short_image_write_fails_and_keeps_the_old_file(tmp_path, keyword, name):
    resource = pytest.importorskip("resource")
    sio.save(make_random_scene(), tmp_path / "scene.ply")
    outputs = {"output": tmp_path / "small.webp", keyword: tmp_path / name}
    sio.render_file(tmp_path / "scene.ply", size=(128, 128), device="cpu", **outputs)
    expected = read_directory(tmp_path)
    # One byte short, so that only the last write is incomplete.
    limit = (tmp_path / name).stat().st_size - 1
    command = [sys.executable, "-B", "-m", "pysplatio", "render", tmp_path / "scene.ply", outputs["output"]]
    command += ["--size", "128", "--device", "cpu", "--force"]
    if keyword == "depth":
        command += ["--depth", outputs["depth"]]
    process = subprocess.run(
        command, capture_output=True, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
    )
    assert process.returncode == 1
    assert name in process.stderr.decode()
    assert read_directory(tmp_path) == expected


@pytest.mark.parametrize("protocol", ["file", "memory"])
def test_turntable_removes_only_its_own_unmodified_frames(tmp_path, protocol):
    filesystem = fsspec.filesystem(protocol)
    directory = tmp_path.as_posix()
    output = tmp_path if protocol == "file" else f"memory://{directory}"

    def write_frames(frame_count):
        sio.turntable(make_random_scene(), output, frames=frame_count, size=(16, 16), device="cpu", force=True)
        return [int(name[-8:-4]) for name in sorted(filesystem.glob(f"{directory}/*.png"))]

    for index in range(7):
        filesystem.pipe_file(f"{directory}/{index:04d}.png", b"the user's image")
    assert write_frames(5) == [0, 1, 2, 3, 4, 5, 6]
    filesystem.pipe_file(f"{directory}/0003.png", b"retouched")
    assert write_frames(2) == [0, 1, 3, 5, 6]


@pytest.fixture(params=["local", "file", "memory"])
def two_level_directory(request, tmp_path):
    """The path or URL of a directory that holds a streamed SOG with two levels of detail."""
    index = tmp_path / "lod-meta.json"
    sio.save(make_random_scene(), index)
    shutil.copytree(tmp_path / "0_0", tmp_path / "1_0")
    metadata = json.loads(index.read_text())
    metadata["lodLevels"] = 2
    metadata["filenames"].append("1_0/meta.json")
    metadata["tree"]["lods"]["1"] = metadata["tree"]["lods"]["0"] | {"file": 1}
    index.write_text(json.dumps(metadata))
    if request.param == "local":
        return str(tmp_path)
    if request.param == "file":
        return tmp_path.as_uri()
    url = f"memory://{tmp_path.as_posix()}"
    fsspec.get_mapper(url).update(fsspec.get_mapper(str(tmp_path)))
    return url


@pytest.mark.parametrize(
    "overwrite",
    [
        lambda directory, index: sio.convert(directory, index, translate=(0, 1, 0), force=True),
        lambda directory, index: sio.convert(index, index, level=1, force=True),
        lambda directory, index: sio.convert(f"{directory}/0_0", index, force=True),
        lambda directory, index: sio.compress(directory, index, force=True),
        lambda directory, index: sio.save(sio.load(index), index, force=True),
    ],
)
def test_streamed_sog_is_not_replaced_by_one_of_its_levels(two_level_directory, overwrite):
    expected = dict(fsspec.get_mapper(two_level_directory))
    with pytest.raises(sio.UsageError, match="1 of its 2 levels"):
        overwrite(two_level_directory, f"{two_level_directory}/lod-meta.json")
    assert dict(fsspec.get_mapper(two_level_directory)) == expected


@pytest.mark.parametrize("source_suffix", ["/other.ply", "-other.ply"])
def test_streamed_sog_can_be_replaced_by_another_scene(two_level_directory, source_suffix):
    source = two_level_directory + source_suffix
    sio.save(make_random_scene(20), source)
    sio.convert(source, f"{two_level_directory}/lod-meta.json", force=True)
    assert sio.info(two_level_directory)["count"] == 20
