"""The parallel maps: nesting, errors, and the lifetime of their arguments."""

import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from pysplatio.runtime import threads
from pysplatio.runtime.threads import parallel_map, prefetch_map

TIMEOUT_SECONDS = 30


def test_busy_pool_does_not_retain_the_function_of_a_finished_map(monkeypatch):
    unblock_pool = threading.Event()
    array = np.arange(8)
    with ThreadPoolExecutor(1) as pool:
        monkeypatch.setattr(threads, "_get_thread_pool", lambda: pool)
        monkeypatch.setattr(threads, "get_thread_count", lambda: 2)
        pool.submit(unblock_pool.wait, TIMEOUT_SECONDS)
        assert parallel_map(array.item, range(8)) == list(range(8))
        array_reference = weakref.ref(array)
        del array
        is_retained = array_reference() is not None
        unblock_pool.set()
    assert not is_retained


def test_parallel_map_can_be_nested():
    totals = parallel_map(lambda count: sum(parallel_map(abs, range(count))), range(9))
    assert totals == [sum(range(count)) for count in range(9)]


def test_parallel_map_propagates_an_exception():
    with pytest.raises(ZeroDivisionError):
        parallel_map(lambda index: 1 / (index - 50), range(99))


@pytest.mark.parametrize(("thread_count", "prefetch_count", "expected_count"), [(1, 1, 2), (1, None, 3), (3, None, 5)])
def test_prefetch_map_consumes_a_bounded_number_of_items_and_keeps_their_order(
    thread_count, prefetch_count, expected_count
):
    consumed_items = []

    def generate_items():
        for item in range(10):
            consumed_items.append(item)
            yield item

    results = prefetch_map(str, generate_items(), thread_count, prefetch_count)
    assert next(results) == "0"
    assert len(consumed_items) == expected_count
    assert list(results) == list("123456789")


def test_prefetch_map_propagates_an_exception():
    with pytest.raises(ZeroDivisionError):
        list(prefetch_map(lambda index: 1 / (index - 5), range(9)))
