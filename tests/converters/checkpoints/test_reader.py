import numpy as np
import pytest

import pysplatio as sio
from pysplatio.runtime.errors import ErrorCode


def test_error_for_unknown_layout_lists_the_tensors(tmp_path):
    np.savez(tmp_path / "a.npz", **{"decoder.weight": np.ones((2, 3))})
    with pytest.raises(sio.FileError, match=r"decoder\.weight \(2 x 3\)") as raised:
        sio.load(tmp_path / "a.npz")
    assert raised.value.code == ErrorCode.UNKNOWN_FORMAT
