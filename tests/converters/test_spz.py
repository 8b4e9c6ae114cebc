"""Tests of the SPZ byte layout and of invalid SPZ files. test_round_trip.py covers what all formats share."""

import gzip
import struct
import zlib

import numpy as np
import pytest
import zstandard

import pysplatio as sio
from pysplatio.runtime.errors import ErrorCode
from tests.support.scenes import make_random_scene

# The streams of one Gaussian with opacity 0.2, degree-0 SH (1.0065, 0.0131, -3.3333) and log scales (0, -1, -10).
ALPHA_STREAM = bytes([51])
COLOR_STREAM = bytes([166, 128, 0])
SCALE_STREAM = bytes([160, 144, 0])


def pack_header(version, splat_count, flags=0, stream_count=0):
    """Return the first 16 bytes of an SPZ with SH degree 0 and 12 fractional bits."""
    return struct.pack("<4sIIBBBB", b"NGSP", version, splat_count, 0, 12, flags, stream_count)


def test_version_1_has_float16_positions(tmp_path):
    position_stream = np.array([1.5, -2, 300], "<f2").tobytes()
    rotation_stream = bytes([255, 128, 128])
    streams = position_stream + ALPHA_STREAM + COLOR_STREAM + SCALE_STREAM + rotation_stream
    path = tmp_path / "scene.spz"
    path.write_bytes(gzip.compress(pack_header(version=1, splat_count=1) + streams))

    splats = sio.load(path).splats
    assert splats.means.tolist() == [[1.5, -2, 300]]
    assert splats.log_scales.tolist() == [[0, -1, -10]]
    assert splats.opacities == pytest.approx([0.2])
    assert splats.quats[0] == pytest.approx([0, 1, 0, 0], abs=0.01)
    assert splats.sh[0, 0] == pytest.approx([1.0065, 0.0131, -3.3333], abs=1e-4)


def test_version_4_axes_extension_applies_unless_axes_in_is_set(tmp_path):
    position_stream = b"".join((4096 * coordinate).to_bytes(3, "little") for coordinate in (1, 2, 3))
    identity_rotation_stream = struct.pack("<I", 3 << 30)
    streams = [position_stream, ALPHA_STREAM, COLOR_STREAM, SCALE_STREAM, identity_rotation_stream]
    frames = [zstandard.compress(stream) for stream in streams]
    stream_table = b"".join(
        struct.pack("<QQ", len(frame), len(stream)) for frame, stream in zip(frames, streams, strict=True)
    )
    unknown_record = struct.pack("<II4s", 0x12340001, 4, b"skip")
    rub_axes_record = struct.pack("<III", 0xADBE0003, 4, 4)
    extension_records = unknown_record + rub_axes_record
    header = pack_header(version=4, splat_count=1, flags=2, stream_count=5)
    header += struct.pack("<I12x", 32 + len(extension_records))
    path = tmp_path / "scene.spz"
    path.write_bytes(header + extension_records + stream_table + b"".join(frames))

    assert sio.load(path).splats.means.tolist() == [[1, -2, -3]]
    assert sio.load(path, axes_in="RDF").splats.means.tolist() == [[1, 2, 3]]


@pytest.mark.parametrize(
    ("header", "body_bytes", "expected_code", "expected_text"),
    [
        pytest.param(pack_header(3, 2**31), 0, ErrorCode.LIMIT_EXCEEDED, "2,147,483,648", id="count beyond int32"),
        pytest.param(pack_header(3, 10**6), 0, ErrorCode.CORRUPT_FILE, "1,000,000 Gaussians", id="no streams"),
        pytest.param(pack_header(3, 1), 10**7, ErrorCode.CORRUPT_FILE, "longer than", id="surplus data"),
        pytest.param(pack_header(3, 5 * 10**6), 10**8, ErrorCode.LIMIT_EXCEEDED, "5,000,000", id="gzip bomb"),
        pytest.param(pack_header(5, 1), 0, ErrorCode.UNSUPPORTED_CONTENT, "SPZ version 5", id="future version"),
        pytest.param(b"a gzip of something else", 0, ErrorCode.UNKNOWN_FORMAT, "no SPZ scene", id="other content"),
    ],
)
def test_invalid_file_is_rejected(tmp_path, header, body_bytes, expected_code, expected_text):
    path = tmp_path / "scene.spz"
    path.write_bytes(gzip.compress(header + bytes(body_bytes), compresslevel=1))
    with pytest.raises(sio.FileError, match=expected_text) as raised:
        sio.load(path)
    assert raised.value.code == expected_code


def test_parallel_compression_writes_one_gzip_member(tmp_path):
    splat_count = 40_000
    path = tmp_path / "scene.spz"
    sio.save(make_random_scene(splat_count, degree=2), path)

    decompressor = zlib.decompressobj(wbits=31)
    header_bytes = 16
    row_bytes = 20 + 24
    assert len(decompressor.decompress(path.read_bytes())) == header_bytes + splat_count * row_bytes
    assert decompressor.eof
    assert not decompressor.unused_data


def test_clipped_values_are_counted_in_one_warning(tmp_path, caplog):
    scene = make_random_scene()
    scene.splats.sh[:] = 0
    scene.splats.sh[:3, 0, 0] = 4
    scene.splats.sh[:5, 2, 1] = -1.5
    scene.splats.log_scales[:2, 0] = 7
    sio.save(scene, tmp_path / "scene.spz")

    (warning,) = caplog.messages
    assert "SPZ" in warning
    assert "clipped 3 color values, 5 SH values, 2 scales" in warning
