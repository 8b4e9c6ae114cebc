import pysplatio as sio
from tests.converters.ply.samples import COLUMNS, SPLATS
from tests.support.plyfiles import write_ply_columns
from tests.support.scenes import assert_same_splats


def test_load_warns_about_trailing_bytes(path, get_logged_text):
    path.write_bytes(write_ply_columns(path, COLUMNS).read_bytes() + b"\n")
    assert_same_splats(sio.load(path).splats, SPLATS)
    assert "ignored 1 byte" in get_logged_text()
