import numpy as np

import pysplatio as sio
from tests.converters.ply.samples import COLUMNS
from tests.support.plyfiles import write_ply_columns


def test_arbitrary_bit_patterns_survive_a_round_trip_through_the_native_format(path):
    # Enough rows for several blocks at every stage, with a partial last block.
    row_count = 140_001
    names = [*COLUMNS, "extra"]
    random_bits = np.random.default_rng(0).integers(0, 2**32, (len(names), row_count), np.uint32)
    write_ply_columns(path, dict(zip(names, random_bits.view(np.float32), strict=True)))
    native_path = path.with_suffix(".splatio")
    round_trip_path = path.with_name("round_trip.ply")
    sio.convert(path, native_path)
    sio.convert(native_path, round_trip_path)
    assert round_trip_path.read_bytes() == path.read_bytes()
