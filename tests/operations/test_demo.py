"""The `demo` command."""

import numpy as np
import pytest

import pysplatio as sio
from tests.support.cli import assert_cli_succeeds, read_pixels

pytestmark = pytest.mark.usefixtures("cli_directory")


def test_default_demo_image_is_colorful_and_centered():
    assert_cli_succeeds("demo")
    chroma = np.ptp(read_pixels("demo.png").astype(int), axis=2)
    rows, columns = np.nonzero(chroma > 40)
    assert len(rows) > 0.1 * 1920 * 1080
    assert columns.mean() == pytest.approx(960, abs=80)
    assert rows.mean() == pytest.approx(540, abs=80)


def test_demo_rejects_unknown_suffix():
    with pytest.raises(sio.UsageError, match=r"got '\.avi'"):
        sio.demo("demo.avi")
