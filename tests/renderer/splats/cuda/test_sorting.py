"""Tests the GPU's radix sort and prefix sums against NumPy."""

import numpy as np
import pytest

from pysplatio.renderer.splats.cuda.constants import SORT_ITEMS_PER_BLOCK
from pysplatio.renderer.workspace import WorkspacePool


@pytest.mark.parametrize("count", [1, SORT_ITEMS_PER_BLOCK - 1, SORT_ITEMS_PER_BLOCK + 1, 9000])
def test_radix_sort_is_stable_and_discards_keys_from_threshold(emulated_gpu, count):
    from pysplatio.renderer.splats.cuda.sorting import KeyValuePairs, radix_sort_pairs

    discard_threshold = 3 * 2**30
    # Each key occurs three times, so that stability matters.
    keys = np.random.default_rng(count).integers(0, 2**32, count // 3 + 1, np.uint32).repeat(3)[:count]
    np.random.default_rng(0).shuffle(keys)
    length = emulated_gpu.asarray(np.array([count], np.uint64))
    pairs = KeyValuePairs(keys=emulated_gpu.asarray(keys), values=None, length=length, max_length=count)

    with WorkspacePool(emulated_gpu.empty).acquire_workspace() as get_scratch_buffer:
        result = radix_sort_pairs(get_scratch_buffer, "test", pairs, key_bits=32, discard_threshold=discard_threshold)

    expected = np.argsort(keys, kind="stable")[: np.count_nonzero(keys < discard_threshold)]
    assert np.array_equal(result.values.get()[: result.length.get()[0]], expected)


def test_scan_carries_between_chunks_and_totals_exceed_32_bits(emulated_gpu):
    from pysplatio.renderer.splats.cuda.sorting import scan_rows

    values = np.random.default_rng(0).integers(0, 2**22, (2, 5000), np.uint32)
    rows = emulated_gpu.asarray(values.ravel())
    totals = emulated_gpu.empty(2, np.uint64)

    scan_rows(rows, row_count=2, row_length=5000, row_totals=totals)

    assert np.array_equal(rows.get().reshape(2, -1), values.cumsum(axis=1, dtype=np.uint32) - values)
    assert np.array_equal(totals.get(), values.sum(axis=1))
    assert totals.get().min() > 2**32
