"""Starts a Dask cluster and an S3 server on the loopback interface. Tests that use either one are marked slow."""

import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

LOOPBACK_HOST = "127.0.0.1"
STARTUP_TIMEOUT_SECONDS = 60
POLL_INTERVAL_SECONDS = 0.005
DASK_WORKER_COUNT = 2
S3_ACCESS_KEY = "test-key"
S3_SECRET_KEY = "test-secret"


def wait_until(condition, timeout_seconds=STARTUP_TIMEOUT_SECONDS):
    """Call `condition` until it returns a true value, or fail the test after the timeout."""
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline, f"the condition was not met within {timeout_seconds} s"
        time.sleep(POLL_INTERVAL_SECONDS)


def _find_free_port():
    with socket.create_server((LOOPBACK_HOST, 0)) as server:
        _, port = server.getsockname()
        return port


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK_HOST, port)) == 0


@contextmanager
def _run_background_process(*command):
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def run_dask_cluster():
    """Yield the address of a Dask scheduler, and the list of its single-threaded worker processes."""
    from distributed import Client

    port = _find_free_port()
    address = f"tcp://{LOOPBACK_HOST}:{port}"
    dask_command = (sys.executable, "-m", "dask")
    network_options = ("--host", LOOPBACK_HOST, "--no-dashboard", "--dashboard-address", f"{LOOPBACK_HOST}:0")
    scheduler_command = (*dask_command, "scheduler", *network_options, "--port", port)
    worker_command = (*dask_command, "worker", address, *network_options, "--nthreads", 1, "--no-nanny")
    with ExitStack() as stack:
        stack.enter_context(_run_background_process(*scheduler_command))
        workers = [stack.enter_context(_run_background_process(*worker_command)) for _ in range(DASK_WORKER_COUNT)]
        with Client(address, timeout=STARTUP_TIMEOUT_SECONDS, set_as_default=False) as client:
            client.wait_for_workers(DASK_WORKER_COUNT, timeout=STARTUP_TIMEOUT_SECONDS)
        yield address, workers


@contextmanager
def run_s3_server(root_directory):
    """Serve each subdirectory of `root_directory` as a bucket. Yield the environment for a client process."""
    port = _find_free_port()
    address = f"{LOOPBACK_HOST}:{port}"
    credentials = f"{S3_ACCESS_KEY},{S3_SECRET_KEY}"
    with _run_background_process("rclone", "serve", "s3", root_directory, "--addr", address, "--auth-key", credentials):
        wait_until(lambda: _is_listening(port))
        yield os.environ | {
            "AWS_ENDPOINT_URL": f"http://{address}",
            "AWS_ACCESS_KEY_ID": S3_ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": S3_SECRET_KEY,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "NO_PROXY": LOOPBACK_HOST,
            "no_proxy": LOOPBACK_HOST,
        }
