"""Runs a batch's jobs on local worker processes, on a Dask cluster, or on the caller's executor."""

from collections.abc import Generator, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, as_completed
from contextlib import contextmanager
from typing import Any, NamedTuple

from pysplatio.batching.jobs import BatchJob, Outcome, run_job
from pysplatio.runtime.devices import is_gpu_present
from pysplatio.runtime.errors import ErrorCode, SplatioError
from pysplatio.runtime.processes import WorkerProcessPool
from pysplatio.runtime.threads import get_thread_count

# Each process that uses a GPU takes some of its memory.
MAX_WORKERS_PER_GPU = 4
SCHEDULER_TIMEOUT_SECONDS = 15
# In characters. A remote worker's exception can include a whole traceback.
MAX_WORKER_ERROR_LENGTH = 300


class WorkerOptions(NamedTuple):
    """Where jobs run. At most one field is set, and the default is one local process for each core.

    Attributes:
        process_count: The number of local worker processes.
        scheduler: The address of a Dask scheduler.
        executor: The caller's executor, which is not shut down.
    """

    process_count: int | None
    scheduler: str | None
    executor: Executor | None


def execute_jobs(jobs: dict[int, BatchJob], workers: WorkerOptions) -> Generator[tuple[int, Outcome], None, None]:
    """Yield the key and the outcome of each job as it finishes. Closing the generator cancels the remaining jobs.

    Jobs whose worker died are retried once on this machine, one at a time, because the usual cause is lack of memory.
    """
    if not jobs:
        return
    jobs = {index: job.make_paths_absolute() for index, job in jobs.items()}
    with _open_executor(jobs, workers) as (executor, threads_per_job):
        crashed_jobs = yield from _run_jobs(executor, jobs, threads_per_job, defer_crashes=True)
    if crashed_jobs:
        with WorkerProcessPool(1) as retry_pool:
            yield from _run_jobs(retry_pool, crashed_jobs, get_thread_count(), defer_crashes=False)


@contextmanager
def _open_executor(jobs: dict[int, BatchJob], workers: WorkerOptions) -> Iterator[tuple[Executor, int]]:
    """Yield an executor and the thread count of each job. An external executor schedules one job per core."""
    if workers.executor:
        yield workers.executor, 1
    elif workers.scheduler:
        with _connect_to_scheduler(workers.scheduler) as client:
            yield client.get_executor(pure=False), 1
    else:
        process_count = min(int(workers.process_count or _choose_process_count(jobs)), len(jobs))
        with WorkerProcessPool(process_count) as pool:
            yield pool, max(1, get_thread_count() // process_count)


def _connect_to_scheduler(address: str) -> Any:
    """Return a `distributed.Client`."""
    try:
        from distributed import Client

        return Client(address, timeout=SCHEDULER_TIMEOUT_SECONDS, set_as_default=False)
    except ImportError:
        raise SplatioError(
            "scheduler needs Dask, which is not installed",
            code=ErrorCode.MISSING_DEPENDENCY,
            hint='install the dask extra, as in pip install ".[dask]"',
        ) from None
    except (OSError, ValueError) as error:
        raise SplatioError(
            f"cannot connect to a Dask scheduler at {address}: {error}", code=ErrorCode.IO_ERROR
        ) from None


def _choose_process_count(jobs: dict[int, BatchJob]) -> int:
    # All jobs of a batch have the same operation and options.
    job = next(iter(jobs.values()))
    may_use_gpu = job.operation not in ("convert", "validate") and job.options.get("device") != "cpu"
    if may_use_gpu and is_gpu_present():
        return min(get_thread_count(), MAX_WORKERS_PER_GPU)
    return get_thread_count()


def _run_jobs(
    executor: Executor, jobs: dict[int, BatchJob], threads_per_job: int, *, defer_crashes: bool
) -> Generator[tuple[int, Outcome], None, dict[int, BatchJob]]:
    """Yield the key and the outcome of each job. With `defer_crashes`, return the jobs whose worker died instead."""
    indices_by_future: dict[Future[Outcome], int] = {}
    crashed_jobs = {}
    try:
        for index, job in jobs.items():
            indices_by_future[_submit_job(executor, job, threads_per_job)] = index
        for future in as_completed(indices_by_future):
            index = indices_by_future[future]
            if defer_crashes and not future.cancelled() and isinstance(future.exception(), BrokenExecutor):
                crashed_jobs[index] = jobs[index]
            else:
                yield index, _get_outcome(future, jobs[index])
    finally:
        for future in indices_by_future:
            future.cancel()
    return crashed_jobs


def _submit_job(executor: Executor, job: BatchJob, thread_count: int) -> Future[Outcome]:
    """Submit `job`. If an earlier job has already broken the executor, return a future that holds that error."""
    try:
        return executor.submit(run_job, job, thread_count)
    except BrokenExecutor as error:
        future = Future[Outcome]()
        future.set_exception(error)
        return future


def _get_outcome(future: Future[Outcome], job: BatchJob) -> Outcome:
    if future.cancelled():
        return job.create_failed_outcome("the job was canceled, or the connection to the scheduler was lost")
    error = future.exception()
    if error:
        return job.create_failed_outcome(f"the worker failed: {str(error)[:MAX_WORKER_ERROR_LENGTH]}")
    return future.result()
