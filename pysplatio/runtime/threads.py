"""Parallel execution of work that releases the GIL, on one shared thread pool.

The functions may be called from several threads, from inside a job, and after a fork. Jobs inherit the caller's context
variables, which hold the thread limit and the list that collects warnings.
"""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from functools import cache
from typing import TypeVar

from pysplatio.runtime.errors import UsageError

Item = TypeVar("Item")
Result = TypeVar("Result")

_thread_limit: ContextVar[int | None] = ContextVar("thread_limit", default=None)


def get_thread_count() -> int:
    """Return the number of threads that the caller's work may use, including the calling thread."""
    max_thread_count = _get_max_thread_count()
    return min(_thread_limit.get() or max_thread_count, max_thread_count)


@contextmanager
def limit_thread_count(thread_count: int) -> Iterator[None]:
    """Use at most `thread_count` threads inside the block, for example in one of several concurrent batch jobs."""
    token = _thread_limit.set(thread_count)
    try:
        yield
    finally:
        _thread_limit.reset(token)


@cache
def _get_max_thread_count() -> int:
    """Return the value of PYSPLATIO_THREADS, or by default the number of cores that the process may run on."""
    setting = os.environ.get("PYSPLATIO_THREADS")
    if setting:
        if not setting.isdecimal() or int(setting) < 1:
            raise UsageError(f"PYSPLATIO_THREADS must be a positive integer, got {setting!r}")
        return int(setting)
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@cache
def _get_thread_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_get_max_thread_count(), thread_name_prefix="pysplatio")


def register_after_fork(reset_state: Callable[[], object]) -> None:
    """Call `reset_state` in each forked child, which inherits locks and pools but not the threads that use them."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=reset_state)


register_after_fork(_get_thread_pool.cache_clear)
register_after_fork(_get_max_thread_count.cache_clear)


def run_with_shared_queue(process_jobs: Callable[[Iterator[Item]], object], jobs: Sequence[Item]) -> None:
    """Call `process_jobs` at most once per thread, with an iterator that takes `jobs` from one shared queue.

    This lets each thread set up its buffers once for many jobs. The calling thread takes jobs too, so a busy pool slows
    it down but never blocks it. After an exception, no thread starts another job, and the exception reaches the caller.
    """
    pending_jobs = deque(jobs)

    def iter_pending_jobs() -> Iterator[Item]:
        with suppress(IndexError):
            while True:
                yield pending_jobs.popleft()

    def run_worker() -> None:
        try:
            process_jobs(iter_pending_jobs())
        finally:
            pending_jobs.clear()

    pool_worker_count = min(get_thread_count(), len(jobs)) - 1
    futures = [_get_thread_pool().submit(copy_context().run, run_worker) for _ in range(pool_worker_count)]
    try:
        run_worker()
    finally:
        for future in futures:
            future.cancel()
        started_futures = [future for future in futures if not future.cancelled()]
        if started_futures:
            wait(started_futures)
        # A canceled `run_worker` stays in the pool's queue until a thread is free. Rebind the variable in its closure,
        # so that it does not keep the caller's arrays alive.
        process_jobs = list
    for future in started_futures:
        future.result()


def parallel_map(function: Callable[[Item], Result], jobs: Sequence[Item]) -> list[Result]:
    """Return `[function(job) for job in jobs]`, computed on all threads."""
    results: dict[int, Result] = {}

    def process_jobs(job_indices: Iterator[int]) -> None:
        for job_index in job_indices:
            results[job_index] = function(jobs[job_index])

    run_with_shared_queue(process_jobs, range(len(jobs)))
    return [results[job_index] for job_index in range(len(jobs))]


def prefetch_map(
    function: Callable[[Item], Result], items: Iterable[Item], thread_count: int = 1, prefetch_count: int | None = None
) -> Iterator[Result]:
    """Like `map`, but run `function` on background threads, ahead of the caller.

    The calling thread produces the items and consumes the results in the meantime, so that the serial part of neither
    side leaves the cores idle. The threads are not from the shared pool, so `function` may block or use that pool.

    Args:
        function: The function to apply. With one thread, it is called in the order of `items`.
        items: The arguments. They are iterated lazily, on the calling thread.
        thread_count: The number of background threads.
        prefetch_count: The number of items that are submitted beyond the one whose result is yielded, which bounds
            the memory use. The default, `thread_count + 1`, keeps one item queued while all threads are busy.
    """
    if prefetch_count is None:
        prefetch_count = thread_count + 1
    futures: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(thread_count) as executor:
        for item in items:
            futures.append(executor.submit(copy_context().run, function, item))
            if len(futures) > prefetch_count:
                yield futures.popleft().result()
        while futures:
            yield futures.popleft().result()


def split_into_slices(count: int, max_length: int) -> list[slice]:
    """Split `range(count)` into slices of `max_length`. The last one may be shorter."""
    return [slice(start, min(start + max_length, count)) for start in range(0, count, max_length)]


def split_into_balanced_slices(count: int, max_length: int) -> list[slice]:
    """Split `range(count)` into slices of nearly equal length, at most `max_length`.

    If more than one slice is needed, their number is rounded up to a multiple of the thread count.
    """
    if not count:
        return []
    slice_count = _divide_rounding_up(count, max_length)
    if slice_count > 1:
        thread_count = get_thread_count()
        slice_count = _divide_rounding_up(slice_count, thread_count) * thread_count
    return split_into_slices(count, _divide_rounding_up(count, slice_count))


def _divide_rounding_up(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)
