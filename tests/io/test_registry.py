"""Format detection, and the addition of a format through one `FormatSpec`."""

import gzip
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import pysplatio as sio
from pysplatio.io import registry
from pysplatio.io.attribute_sizes import measure_attribute_bytes
from tests.io.toy_format import TOY_FORMAT
from tests.support.scenes import make_random_scene

ZIP_HEADER = b"PK\x03\x04" + bytes(26)
MSGPACK_MAP = b"\x81\xa8snapshot\x80"


@pytest.fixture
def toy_scene(tmp_path, monkeypatch):
    """Register the toy format, and save a scene in it as in/a.toy."""
    monkeypatch.chdir(tmp_path)
    registry.register_format(TOY_FORMAT)
    scene = make_random_scene(50, degree=0)
    Path("in").mkdir()
    sio.save(scene, "in/a.toy")
    yield scene
    registry.unregister_format(TOY_FORMAT)


def assert_file_matches_scene(path, scene):
    splats = sio.load(path).splats
    for name in ("means", "covariances", "opacities", "colors"):
        np.testing.assert_allclose(getattr(splats, name), getattr(scene.splats, name), rtol=1e-4, atol=1e-6)


def test_registered_format_is_saved_and_loaded(toy_scene):
    assert_file_matches_scene("in/a.toy", toy_scene)
    np.testing.assert_array_equal(sio.load("in/a.toy", slice(5, 9)).splats.means, toy_scene.splats.means[5:9])


def test_registered_format_is_converted_in_both_directions(toy_scene):
    sio.convert("in/a.toy", "b.ply")
    sio.convert("b.ply", "c.toy")
    assert_file_matches_scene("c.toy", toy_scene)


def test_example_format_applies_the_origin_and_warns_about_truncated_sh(toy_scene, get_logged_text):
    scene = replace(make_random_scene(50, degree=3), origin=(10, 0, 0))
    sio.save(scene, "b.toy")
    np.testing.assert_allclose(sio.load("b.toy").splats.means, scene.splats.means + (10, 0, 0), atol=1e-5)
    assert "SH above degree 0" in get_logged_text()


@pytest.mark.parametrize("byte_count", [6, 500])
def test_example_format_rejects_truncated_file(toy_scene, byte_count):
    Path("b.toy").write_bytes(Path("in/a.toy").read_bytes()[:byte_count])
    with pytest.raises(sio.FileError) as error:
        sio.load("b.toy")
    assert error.value.code == sio.ErrorCode.CORRUPT_FILE


def test_register_format_rejects_readable_format_without_signature():
    with pytest.raises(sio.UsageError, match="signatures"):
        registry.register_format(replace(TOY_FORMAT, signatures=()))


def test_registered_format_is_described_by_info(toy_scene):
    summary = sio.info("in/a.toy")
    assert summary["format"] == "toy"
    assert summary["count"] == 50
    assert summary["bytes"] == Path("in/a.toy").stat().st_size
    assert measure_attribute_bytes("in/a.toy") == {}


def test_registered_format_is_detected_by_content_and_validated(toy_scene):
    assert sio.validate("in/a.toy") == []
    Path("in/a.toy").rename("a.spz")
    (finding,) = sio.validate("a.spz")
    assert ".toy" in finding.mend


def test_registered_format_is_read_and_written_by_batch_worker_processes(toy_scene):
    (outcome,) = sio.batch("convert", "in", "out", to="toy", jobs=1)
    assert outcome.error is None
    assert_file_matches_scene("out/a.toy", toy_scene)


def test_register_format_rejects_suffix_of_another_format():
    with pytest.raises(sio.UsageError, match=r"\.ply"):
        registry.register_format(replace(TOY_FORMAT, suffixes=(".ply",)))


@pytest.mark.parametrize(
    ("content", "expected_name"),
    [
        (b"ply\nelement vertex 0\nend_header\n", "ply"),
        (b"ply\nelement vertex 0\nproperty uint packed_position\nend_header\n", "compressed ply"),
        (gzip.compress(b"NGSP", mtime=0), "spz"),
        (gzip.compress(MSGPACK_MAP, mtime=0), "instant-ngp snapshot"),
        (MSGPACK_MAP, "instant-ngp snapshot"),
        (ZIP_HEADER + b"meta.json", "sog"),
        (ZIP_HEADER + b"scene.usdc", "usd"),
        (ZIP_HEADER + b"model/data.pkl", "torch checkpoint"),
        (ZIP_HEADER + b"weights.npy", "npz"),
        (b'{"asset": {}}', "gltf"),
        (b'{"asset": {}, "means": {}}', "sog"),
        (b'{"asset": {}, "means": {}, "lodLevels": 1}', "streamed sog"),
        (b'{"asset": {}, "geometricError": 1}', "3d tiles"),
        (b"\x80\x04\x95", "torch checkpoint"),
    ],
)
def test_most_specific_signature_wins(tmp_path, content, expected_name):
    path = tmp_path / "input"
    path.write_bytes(content)
    assert registry.detect_input_format(path).format_spec.name == expected_name


@pytest.mark.parametrize(
    ("name", "expected_suffix"),
    [
        ("a.PLY", ".ply"),
        ("a.compressed.ply", ".compressed.ply"),
        ("scene/lod-meta.json", "lod-meta.json"),
        ("my-meta.json", None),
    ],
)
def test_find_format_suffix_returns_longest_match(name, expected_suffix):
    assert registry.find_format_suffix(name) == expected_suffix


def test_importing_registry_imports_no_reader_or_writer():
    program = "import sys, pysplatio.io.registry; print(*sys.modules)"
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    modules = set(process.stdout.split())
    assert not {name for name in modules if name.startswith("pysplatio") and name.endswith(("reader", "writer"))}
    assert not modules & {"pysplatio.converters.lossy_export", "pysplatio.store", "pysplatio.renderer", "h5py", "PIL"}
