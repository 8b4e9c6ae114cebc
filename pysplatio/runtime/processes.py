"""Python worker processes that run one call at a time, so that a crash fails only that call.

Unlike the workers of `multiprocessing`, they do not import the parent's main script, and they exit when the parent
does. Requests and responses are pickled, and are sent over the worker's standard input and output.
"""

import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

from pysplatio.runtime.atomic_files import remove_active_temporary_paths

Result = TypeVar("Result")

STDIN_FILENO = 0
STDOUT_FILENO = 1
STDERR_FILENO = 2


class WorkerTerminatedError(BrokenExecutor):
    """A worker process exited during a call. The message is the description of the signal, or the exit status."""


class WorkerProcess:
    """A process that starts at the first call, and restarts at the next call after it has exited.

    Calls from several threads are serialized.

    Args:
        quiet: Whether to discard everything that the worker prints.
    """

    def __init__(self, quiet: bool = False) -> None:
        self._quiet = quiet
        self._call_lock = threading.Lock()
        self._process: Any = None

    def call_function(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Call `function(*arguments)` in the worker, and return its result or raise its exception.

        The function, the arguments and the result must be picklable.

        Raises:
            WorkerTerminatedError: If the worker exits before it responds.
        """
        with self._call_lock:
            if not self._process or self._process.poll() is not None:
                self._start_process()
            try:
                pickle.dump((function, arguments), self._process.stdin, pickle.HIGHEST_PROTOCOL)
                self._process.stdin.flush()
                result, error = pickle.load(self._process.stdout)
            except (EOFError, OSError, ValueError, pickle.UnpicklingError):
                return_code = self.close()
                raise WorkerTerminatedError(_format_exit_status(return_code)) from None
            except BaseException:
                # The pipes may hold part of a message, so the worker cannot be used again.
                self.close()
                raise
        if error:
            raise error
        return result

    def _start_process(self) -> None:
        self.close()
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import run_worker_loop; run_worker_loop()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL if self._quiet else None,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"},
            start_new_session=True,
        )

    def close(self) -> int:
        """Stop the worker, even during a call. Return its `Popen.returncode`, or 0 if it was never started."""
        process = self._process
        if not process:
            return 0
        # The worker exits as soon as its input is closed.
        with suppress(OSError):
            process.stdin.close()
        return_code = process.wait()
        process.stdout.close()
        return return_code


def _format_exit_status(return_code: int) -> str:
    if return_code >= 0:
        return f"exit status {return_code}"
    return (signal.strsignal(-return_code) or "signal").lower()


class WorkerProcessPool(ThreadPoolExecutor):
    """An executor with one `WorkerProcess` per thread. A worker that crashes fails only the call that it was running.

    Leaving the `with` block cancels the pending calls and stops the running ones.
    """

    def __init__(self, worker_count: int) -> None:
        super().__init__(worker_count)
        self._workers = [WorkerProcess() for _ in range(worker_count)]
        self._idle_workers = list(self._workers)

    def submit(self, function: Callable[..., Result], /, *arguments: Any) -> Future[Result]:  # type: ignore[override]
        """Schedule `function(*arguments)` on a worker process."""

        def call_on_idle_worker() -> Result:
            # There are as many workers as threads, so one is always idle.
            worker = self._idle_workers.pop()
            try:
                return worker.call_function(function, *arguments)
            finally:
                self._idle_workers.append(worker)

        return super().submit(call_on_idle_worker)

    def __exit__(self, *_: object) -> None:
        self.shutdown(wait=False, cancel_futures=True)
        for worker in self._workers:
            worker.close()


def run_worker_loop() -> None:
    """Serve calls in a worker process, and exit the process as soon as the parent closes the pipe or exits."""
    # Move the pipes to private descriptors. Libraries may print to the standard output, and on Windows some hang while
    # another thread reads the standard input.
    response_pipe = os.fdopen(os.dup(STDOUT_FILENO), "wb")
    request_pipe = os.fdopen(os.dup(STDIN_FILENO), "rb")
    os.dup2(STDERR_FILENO, STDOUT_FILENO)
    os.dup2(os.open(os.devnull, os.O_RDONLY), STDIN_FILENO)
    requests = queue.SimpleQueue[Any]()

    def receive_requests() -> None:
        # This runs on its own thread, so that it detects the end of the pipe during a call too.
        try:
            while True:
                requests.put(pickle.load(request_pipe))
        finally:
            _exit_worker()

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda _signum, _frame: _exit_worker())
    threading.Thread(target=receive_requests, daemon=True).start()
    with suppress(OSError):
        while True:
            # Neither the request nor the response is bound to a name, so that an idle worker does not retain them.
            pickle.dump(_execute_call(*requests.get()), response_pipe, pickle.HIGHEST_PROTOCOL)
            response_pipe.flush()
    _exit_worker()


def _exit_worker() -> None:
    remove_active_temporary_paths()
    os._exit(1)


def _execute_call(function: Callable[..., Any], arguments: tuple[Any, ...]) -> tuple[Any, Exception | None]:
    try:
        return function(*arguments), None
    except Exception as error:
        return None, error


def set_resource_limits(max_memory_bytes: int, cpu_seconds: int) -> None:
    """Limit this worker's memory, allow it `cpu_seconds` of CPU time from now, and disable its core dumps.

    This has no effect on systems that cannot enforce the limits.
    """
    with suppress(ImportError, ValueError, OSError):
        import resource

        usage = resource.getrusage(resource.RUSAGE_SELF)
        used_cpu_seconds = int(usage.ru_utime + usage.ru_stime)
        soft_limits = {
            resource.RLIMIT_CORE: 0,
            resource.RLIMIT_CPU: used_cpu_seconds + cpu_seconds,
            resource.RLIMIT_DATA: max_memory_bytes,
        }
        for resource_id, soft_limit in soft_limits.items():
            _, hard_limit = resource.getrlimit(resource_id)
            resource.setrlimit(resource_id, (soft_limit, hard_limit))
