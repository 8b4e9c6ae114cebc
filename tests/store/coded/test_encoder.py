import hypothesis
import numpy as np
from hypothesis import strategies

import pysplatio as sio
from tests.support.coded_splats import write_coded_file
from tests.support.scenes import make_random_splats


@hypothesis.given(strategies.integers(40, 400), strategies.integers(0, 3), strategies.floats(0.002, 0.1))
def test_round_trip_error_is_within_step_size(tmp_path_factory, count, sh_degree, step_size):
    splats = make_random_splats(count, sh_degree, seed=count)
    decoded = sio.load(write_coded_file(tmp_path_factory.getbasetemp() / "coded", splats, step_size)).splats
    assert len(decoded) == count

    # The encoder reorders the Gaussians, so each is matched to the nearest original.
    distances = np.linalg.norm(decoded.means[:, None] - splats.means, axis=2)
    expected = splats[distances.argmin(axis=1)]
    assert distances.min(axis=1).max() < step_size / 5
    assert np.median(np.abs(decoded.sh[:, 0] - expected.sh[:, 0])) < step_size
    assert np.median(np.abs(np.log(decoded.scales.max(axis=1) / expected.scales.max(axis=1)))) < step_size
