import numpy as np
import pytest

import pysplatio as sio
from pysplatio.runtime.errors import ErrorCode
from tests.converters.ply.samples import COLUMNS, FACES, ROW_COUNT, SPLATS, save_copy
from tests.support.plyfiles import edit_ply_header, make_inria_columns, write_ply_columns
from tests.support.scenes import assert_same_splats, make_random_splats

EMPTY_FACE_ELEMENT = b"element face 0\nproperty list uchar int vertex_indices\n"
HEADER_EDITS = {
    "crlf": lambda header: header.replace(b"\n", b"\r\n"),
    "cr": lambda header: header.replace(b"\n", b"\r"),
    "upper case": bytes.upper,
    "byte order mark": lambda header: b"\xef\xbb\xbf" + header,
    "tabs and spaces": lambda header: header.replace(b" ", b" \t").replace(b"\n", b" \n"),
    "sized type names": lambda header: header.replace(b"float", b"float32"),
    "cloudcompare": lambda header: header.replace(b" f_", b" scalar_f_").replace(b" scale", b" scalar_scal_scale"),
    "end_header in a comment": lambda header: header.replace(b"element", b"comment end_header \xff\nelement"),
    "long": lambda header: header.replace(b"element", b"comment padding\n" * 1000 + b"element"),
    "empty face element": lambda header: header.replace(b"end_header", EMPTY_FACE_ELEMENT + b"end_header"),
}


@pytest.mark.parametrize("text", [False, True])
@pytest.mark.parametrize("edit_name", HEADER_EDITS)
def test_load_accepts_header_variants(path, edit_name, text):
    splats = SPLATS[np.arange(ROW_COUNT)]
    # The binary body begins with bytes that look like line endings.
    splats.means[0, 0] = np.frombuffer(b"\n\r\n?", np.float32)[0]
    write_ply_columns(path, make_inria_columns(splats), text=text)
    edit_ply_header(path, HEADER_EDITS[edit_name])
    assert_same_splats(sio.load(path).splats, splats)


@pytest.mark.parametrize("text", [False, True])
@pytest.mark.parametrize(
    ("row_count", "expected_code", "expected_text"),
    [
        (ROW_COUNT + 1, ErrorCode.CORRUPT_FILE, "201"),
        (ROW_COUNT - 1, ErrorCode.INVALID_CONTENT, "199 rows"),
        (2 * 10**9, ErrorCode.CORRUPT_FILE, "2,000,000,000"),
        (10**18 - 1, ErrorCode.LIMIT_EXCEEDED, "999,999,999,999,999,999"),
        (-1, ErrorCode.INVALID_CONTENT, "row count .* '-1'"),
    ],
)
def test_load_rejects_wrong_row_count(path, row_count, expected_code, expected_text, text):
    write_ply_columns(path, COLUMNS, text=text)
    edit_ply_header(path, lambda header: header.replace(b"vertex %d" % ROW_COUNT, b"vertex %d" % row_count))
    with pytest.raises(sio.FileError, match=expected_text) as error:
        sio.load(path)
    assert error.value.code == expected_code


@pytest.mark.parametrize("text", [False, True])
def test_corrupted_files_raise_only_file_error(path, text):
    rng = np.random.default_rng(0)
    columns = make_inria_columns(make_random_splats(5, degree=0))
    original = write_ply_columns(path, columns, before=[FACES], text=text).read_bytes()
    rejected_count = 0
    for _ in range(400):
        data = bytearray(original)
        if rng.random() < 0.3:
            del data[rng.integers(len(data)) :]
        for offset in rng.integers(0, len(data) + 1, 2):
            data[offset : offset + 1] = bytes([rng.choice(list(b"019 -\n\x00\xffx"))])
        path.write_bytes(data)
        try:
            sio.load(path)
        except sio.FileError:
            rejected_count += 1
    assert rejected_count > 150


def test_line_breaks_in_comments_do_not_inject_header_lines(path):
    scene = sio.Scene(SPLATS, provenance={"comments": ["a\nelement vertex 1\rend_header"]})
    assert_same_splats(sio.load(save_copy(scene, path)).splats, SPLATS)


@pytest.mark.parametrize(
    "declaration", [b"element %s 1\nproperty float a", b"property list uchar int %s", b"property float %sopacity"]
)
def test_errors_truncate_long_names(path, declaration):
    long_name = b"scalar_" * 1000
    write_ply_columns(path, COLUMNS)
    edit_ply_header(path, lambda header: header.replace(b"end_header", declaration % long_name + b"\nend_header"))
    with pytest.raises(sio.FileError, match="scalar_scalar_") as error:
        sio.load(path)
    assert len(error.value.cause) < 300
