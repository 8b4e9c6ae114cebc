"""Cache invalidation and argument checks of `Kernel`."""

import numpy as np
import pytest

from pysplatio.kernels import Kernel
from pysplatio.kernels.dtypes import Longs

pytestmark = pytest.mark.usefixtures("isolated_kernel_cache")

INCREMENT = 1


def add_increment(values: Longs) -> None:
    values[0] += INCREMENT


def raise_if_zero(values: Longs) -> None:
    if values[0] == 0:
        raise ZeroDivisionError


def get_compiled_increment():
    """Load `add_increment` as a new kernel, and return the value of `INCREMENT` that was compiled into it."""
    values = np.zeros(1, np.int64)
    Kernel(add_increment)(values)
    return values[0]


def test_changed_constant_invalidates_cached_kernel(monkeypatch):
    assert get_compiled_increment() == 1
    monkeypatch.setitem(globals(), "INCREMENT", 5)
    assert get_compiled_increment() == 5


def test_truncated_cache_file_is_recompiled(tmp_path):
    get_compiled_increment()
    (cache_path,) = tmp_path.iterdir()
    original_contents = cache_path.read_bytes()
    cache_path.write_bytes(original_contents[:-40])
    assert get_compiled_increment() == 1
    assert cache_path.stat().st_size == len(original_contents)


@pytest.mark.parametrize("values", [np.zeros(4, np.int32), np.zeros(4, np.int64)[::2]], ids=["int32", "strided"])
def test_kernel_rejects_wrong_dtype_and_non_contiguous_array(values):
    with pytest.raises(TypeError, match="values must be a contiguous int64"):
        Kernel(add_increment)(values)


def test_kernel_that_needs_python_runtime_is_rejected():
    with pytest.raises(TypeError, match="raise_if_zero must not raise or allocate"):
        Kernel(raise_if_zero).load_object_code()
