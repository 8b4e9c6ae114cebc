import os
from dataclasses import replace
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pytest

import pysplatio as sio
from pysplatio import ErrorCode
from pysplatio.store.datasets import DATASET_CHUNK_ROWS, ZSTD_FILTER_ID
from spec import reader as reference_reader
from tests.support.scenes import assert_same_scene, assert_same_splats, make_full_featured_scene, make_random_scene

SAMPLES_DIRECTORY = Path(reference_reader.__file__).with_name("samples")


@pytest.fixture
def scene_path(tmp_path):
    path = tmp_path / "scene.splatio"
    sio.save(make_full_featured_scene(), path)
    return path


def load_with_reference_reader(path):
    contents = reference_reader.read_scene(path)
    (splats,) = contents["objects"]
    mode = sio.DrawingMode(splats.pop("filter"), splats.pop("filter_variance"))
    camera_rows = zip(*contents["cameras"].values(), strict=True) if contents["cameras"] else ()
    cameras = [sio.Camera(pose, *intrinsics, *size, name) for pose, intrinsics, size, name in camera_rows]
    metadata = {key: contents[key] for key in ("color_space", "up", "origin", "provenance", "tables")}
    return sio.Scene(sio.Splats(**splats), mode, cameras=cameras, **metadata)


with_both_readers = pytest.mark.parametrize("load_scene", [sio.load, load_with_reference_reader])


def assert_is_full_featured_scene(scene):
    expected = make_full_featured_scene()
    assert_same_scene(scene, expected)
    assert scene.provenance == expected.provenance


@with_both_readers
def test_every_part_of_scene_round_trips(scene_path, load_scene):
    assert_is_full_featured_scene(load_scene(scene_path))


@with_both_readers
def test_released_sample_contains_its_source_scene(load_scene):
    assert_is_full_featured_scene(load_scene(SAMPLES_DIRECTORY / "v1.splatio"))


def test_released_samples_are_exactly_those_that_have_tests():
    names = {path.name for path in SAMPLES_DIRECTORY.glob("*.splatio")}
    assert names == {"v1-coded.splatio", "v1-field.splatio", "v1.splatio"}


@with_both_readers
@pytest.mark.parametrize("count", [0, 1, DATASET_CHUNK_ROWS, DATASET_CHUNK_ROWS + 1])
def test_row_counts_at_chunk_boundaries_round_trip(tmp_path, load_scene, count):
    scene = make_random_scene(count, degree=count % 5)
    scene.splats.extras = {dtype: np.arange(count).astype(dtype) for dtype in ("f2", "i8", "u2", "i4")}
    sio.save(scene, tmp_path / "scene.h5")
    assert_same_scene(load_scene(tmp_path / "scene.h5"), scene)


def test_chunks_are_interchangeable_with_those_of_hdf5_filter_plugin(tmp_path):
    import hdf5plugin

    scene = make_random_scene(DATASET_CHUNK_ROWS + 5)
    path = tmp_path / "scene.splatio"
    sio.save(scene, path)
    with h5py.File(path, "r+") as file:
        group = file["objects/0"]
        for name, array in scene.splats.get_attributes().items():
            assert np.array_equal(group[name][:], array)
        del group["sh"]
        group.create_dataset("sh", data=2 * scene.splats.sh, chunks=(1000, 4, 3), shuffle=True, **hdf5plugin.Zstd())
    assert np.array_equal(sio.load(path).splats.sh, 2 * scene.splats.sh)


def test_saving_is_deterministic(scene_path):
    second_path = scene_path.with_name("second.splatio")
    sio.save(make_full_featured_scene(), second_path)
    assert second_path.read_bytes() == scene_path.read_bytes()


def test_row_range_and_column_reads_skip_other_chunks(tmp_path):
    scene = make_random_scene(3 * DATASET_CHUNK_ROWS)
    path = tmp_path / "scene.splatio"
    sio.save(scene, path)
    with h5py.File(path) as file:
        last_sh_chunk_offset = file["objects/0/sh"].id.get_chunk_info(2).byte_offset
    data = bytearray(path.read_bytes())
    data[last_sh_chunk_offset + 100] ^= 1
    path.write_bytes(data)

    rows = slice(DATASET_CHUNK_ROWS - 7, DATASET_CHUNK_ROWS + 9)
    assert_same_splats(sio.load(path, rows).splats, scene.splats[rows])
    assert np.array_equal(sio.load_column(path, "means"), scene.splats.means)
    with pytest.raises(sio.FileError, match=r"/objects/0/sh .* 32,768") as raised:
        sio.load(path)
    assert raised.value.code == ErrorCode.CORRUPT_FILE


@pytest.mark.parametrize(
    ("byte_stride", "min_detected_count"), [(229, 20), pytest.param(23, 200, marks=pytest.mark.slow)]
)
def test_flipped_bit_is_detected_or_harmless(scene_path, byte_stride, min_detected_count):
    original = scene_path.read_bytes()
    detected_count = 0
    for offset in range(0, len(original), byte_stride):
        data = bytearray(original)
        data[offset] ^= 1 << (offset % 8)
        scene_path.write_bytes(data)
        try:
            scene = sio.load(scene_path)
        except sio.FileError:
            detected_count += 1
        else:
            assert_is_full_featured_scene(scene)
    assert detected_count > min_detected_count


@pytest.mark.parametrize("kept_fraction", [0.001, 0.1, 0.5, 0.9999])
def test_truncated_file_is_rejected(scene_path, kept_fraction):
    data = scene_path.read_bytes()
    scene_path.write_bytes(data[: int(kept_fraction * len(data))])
    with pytest.raises(sio.FileError) as raised:
        sio.info(scene_path)
    assert raised.value.code == ErrorCode.CORRUPT_FILE


def add_virtual_dataset(file, other_path):
    layout = h5py.VirtualLayout((3,), "f4", maxshape=(None,))
    source = h5py.VirtualSource(other_path, "data", (3,), maxshape=(None,))
    layout[: h5py.h5s.UNLIMITED] = source[: h5py.h5s.UNLIMITED]
    file.create_virtual_dataset("provenance", layout)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="the test needs a named pipe")
@pytest.mark.parametrize(
    "add_reference",
    [
        add_virtual_dataset,
        lambda file, other_path: file.create_dataset("objects/0/unknown", (0,), np.uint8, external=other_path),
        lambda file, other_path: file.update({"cameras": h5py.ExternalLink(other_path, "/")}),
        lambda file, other_path: file.update({"objects/0/unknown": h5py.ExternalLink(other_path, "/")}),
    ],
)
def test_reference_to_other_file_is_rejected_without_opening_it(tmp_path, add_reference):
    path = tmp_path / "scene.splatio"
    sio.save(make_random_scene(), path)
    with h5py.File(path, "r+") as file:
        add_reference(file, str(tmp_path / "other"))
    os.mkfifo(tmp_path / "other")  # Opening the pipe would block.
    with pytest.raises(sio.FileError, match="forbids"):
        sio.load(path)


def set_version(file, group_name, version):
    file[group_name].attrs["encoding-version"] = np.bytes_(version)


def replace_means(file, **dataset_options):
    del file["objects/0/means"]
    file["objects/0"].create_dataset("means", dtype="f4", **dataset_options)


def replace_means_with_unwritten_chunks(file):
    replace_means(
        file, shape=(2**30, 3), chunks=(2**14, 3), shuffle=True, compression=ZSTD_FILTER_ID, allow_unknown_filter=True
    )


def replace_means_with_link(file):
    del file["objects/0/means"]
    file["objects/0/means"] = h5py.ExternalLink("other.h5", "means")


def get_load_error(path, edit_file):
    with h5py.File(path, "r+") as file:
        edit_file(file)
    with pytest.raises(sio.FileError) as raised:
        sio.load(path)
    return raised.value


@pytest.mark.parametrize(
    ("edit_file", "encoding"),
    [
        (partial(set_version, group_name="/", version="2.0"), "splatio-scene 2.0"),
        (partial(set_version, group_name="objects/0", version="3.1"), "splats 3.1"),
        (lambda file: file["objects/0"].attrs.create("encoding-type", np.bytes_("mesh")), "mesh 1.0"),
    ],
)
def test_unsupported_encoding_is_rejected_with_upgrade_hint(scene_path, edit_file, encoding):
    error = get_load_error(scene_path, edit_file)
    assert error.code == ErrorCode.UNSUPPORTED_CONTENT
    assert encoding in error.cause
    assert "newer pysplatio" in error.hint


def test_dataset_with_missing_chunks_is_rejected(scene_path):
    error = get_load_error(scene_path, replace_means_with_unwritten_chunks)
    assert error.code == ErrorCode.CORRUPT_FILE
    assert f"{2**30:,} rows" in error.cause


@pytest.mark.parametrize(
    ("edit_file", "expected_text"),
    [
        (lambda file: file.copy("objects/0", "objects/1"), "2 objects"),
        (lambda file: file.attrs.pop("encoding-type"), "not a splatio scene"),
        (lambda file: file.attrs.create("up", [0, 0, 0]), "up must"),
        (lambda file: file.pop("objects/0/quats"), "'quats'"),
        (partial(replace_means, shape=(40, 3), external="elsewhere"), "another file"),
        (replace_means_with_link, "/objects/0/means is a link"),
    ],
)
def test_invalid_structure_is_rejected(scene_path, edit_file, expected_text):
    assert expected_text in get_load_error(scene_path, edit_file).cause


def test_later_minor_version_with_unknown_dataset_is_read(scene_path):
    with h5py.File(scene_path, "r+") as file:
        set_version(file, "objects/0", "1.7")
        file["objects/0/unknown"] = [1, 2, 3]
    assert_is_full_featured_scene(sio.load(scene_path))


def test_non_json_provenance_is_rejected_and_leaves_no_file(tmp_path):
    scene = replace(make_full_featured_scene(), provenance={"a": object()})
    with pytest.raises(sio.FileError, match="provenance") as raised:
        sio.save(scene, tmp_path / "scene.splatio")
    assert raised.value.code == ErrorCode.UNREPRESENTABLE
    assert not list(tmp_path.iterdir())
