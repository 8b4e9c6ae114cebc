"""Timing, subprocesses and Markdown tables for the benchmarks."""

import compileall
import logging
import os
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np

import pysplatio as sio
from tests.support.peer_arguments import convert_to_peer_axes, format_vector_argument

SPLATIO_COMMAND = [sys.executable, "-m", "pysplatio"]
SCENE_PATH_TYPE = click.Path(exists=True, dir_okay=False, path_type=Path)
PEER_OPTION = click.option("--peer", envvar="SPLAT_TRANSFORM", type=Path, help="The splat-transform executable.")
# The columns that `tests.support.metrics.compute_psnr_by_view_set` fills.
VIEW_SET_COLUMNS = ["On black, dB", "On white, dB", "1080p, dB", "Worst close-up, dB", "Worst from below, dB"]
# A child inherits its parent's peak memory, so this small process starts the command that is measured.
LAUNCHER_PROGRAM = """
import os, subprocess, sys, time
start_time = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
print(time.perf_counter() - start_time, usage.ru_maxrss)
sys.exit(bool(status))
"""


class ProcessCost(NamedTuple):
    """The wall time and the peak resident memory of one process."""

    seconds: float
    peak_megabytes: float


def prepare_benchmark() -> None:
    """Compile the bytecode and the kernels, so that neither is timed, and silence warnings."""
    compileall.compile_dir(Path(sio.__file__).parent, quiet=1)
    sio.warm("cpu")
    logging.getLogger("pysplatio").setLevel(logging.ERROR)


def measure_seconds(function: Callable[[], Any]) -> float:
    """Return the wall time of one call."""
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def measure_median_seconds(
    functions: Sequence[Callable[[], Any]], run_count: int, setup: Callable[[], Any] = lambda: None
) -> list[float]:
    """Return each function's median time, after one warm-up call. `setup` runs untimed before every call.

    The functions are interleaved, so that noise affects all of them equally.
    """
    samples_by_function: list[list[float]] = [[] for _ in functions]
    for _ in range(run_count + 1):
        for samples, function in zip(samples_by_function, functions, strict=True):
            setup()
            samples.append(measure_seconds(function))
    return [statistics.median(samples[1:]) for samples in samples_by_function]


def run_subprocess(*command: Any) -> None:
    """Run a command, and exit with its error output if it fails."""
    arguments = list(map(str, command))
    process = subprocess.run(arguments, capture_output=True, text=True)
    if process.returncode:
        raise SystemExit(f"{' '.join(arguments)} failed:\n{process.stderr}")


def run_splatio(*arguments: Any) -> None:
    """Run a `splatio` command in a new process."""
    run_subprocess(*SPLATIO_COMMAND, *arguments)


def measure_splatio_seconds(*arguments: Any) -> float:
    """Return the wall time of one `splatio` command."""
    return measure_seconds(lambda: run_splatio(*arguments))


def measure_process(*command: Any, timeout_seconds: float | None = None) -> ProcessCost:
    """Run a command once. Raises `subprocess.TimeoutExpired` after `timeout_seconds`."""
    arguments = list(map(str, command))
    launcher = [sys.executable, "-c", LAUNCHER_PROGRAM, *arguments]
    with subprocess.Popen(launcher, stdout=subprocess.PIPE, stderr=subprocess.PIPE, start_new_session=True) as process:
        try:
            output, error_output = process.communicate(timeout=timeout_seconds)
        except BaseException:
            os.killpg(process.pid, signal.SIGKILL)
            raise
    if process.returncode:
        raise SystemExit(f"{' '.join(arguments)} failed:\n{error_output.decode()}")
    seconds, max_rss = map(float, output.split())
    bytes_per_rss_unit = 1 if sys.platform == "darwin" else 1024
    return ProcessCost(seconds, max_rss * bytes_per_rss_unit / 1e6)


def build_camera_arguments(eye: Any, target: Any) -> list[str]:
    """Return the options with which `splatio render` looks from `eye` to `target`."""
    return [f"--eye={format_vector_argument(eye)}", f"--target={format_vector_argument(target)}"]


def build_peer_camera_arguments(eye: Any, target: Any, resolution: str = "1920x1080") -> list[str]:
    """Return the options with which splat-transform renders the same view, with its fastest WebP encoding."""
    return [
        f"--camera-pos={format_vector_argument(convert_to_peer_axes(eye))}",
        f"--camera-target={format_vector_argument(convert_to_peer_axes(target))}",
        *("--camera-fov", "50", "--resolution", resolution, "--webp-effort", "0"),
    ]


def replicate_scene(scene: sio.Scene, count: int) -> sio.Scene:
    """Arrange copies of a scene on a square grid, and truncate them to `count` Gaussians."""
    copy_indices, source_rows = np.divmod(np.arange(count), len(scene.splats))
    splats = scene.splats[source_rows]
    grid_side = int(np.ceil(np.sqrt(copy_indices[-1] + 1)))
    spacing = np.ptp(np.percentile(scene.splats.means, [2, 98], axis=0), axis=0).max()
    grid_z, grid_x = np.divmod(copy_indices, grid_side)
    splats.means += spacing * np.stack([grid_x, np.zeros_like(grid_x), grid_z], axis=1)
    return sio.Scene(splats)


def sort_by_file_size(paths: Iterable[Path]) -> list[Path]:
    """Return the files from the smallest to the largest."""
    return sorted(paths, key=lambda path: path.stat().st_size)


def clear_directory(directory: Path) -> None:
    """Delete the files in `directory`."""
    for file in directory.iterdir():
        file.unlink()


def print_table(title: str, header: list[str], rows: Iterable[list[str]]) -> None:
    """Print a Markdown table, each row as soon as it has been measured."""
    print(f"\n{title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
