"""Configures the test session, and defines the fixtures for devices and for optional external tools."""

import os
import shutil
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import hypothesis
import pytest

import pysplatio as sio
from pysplatio.runtime.devices import is_gpu_usable
from tests.support.dependencies import skip_or_fail

# Modules that define shared fixtures.
pytest_plugins = [
    "tests.support.batches",
    "tests.support.cli",
    "tests.support.compression",
    "tests.support.kernel_cache",
    "tests.support.nerf_checkpoints",
    "tests.support.refitting",
]

# The modules that call `cupy` to allocate arrays or to compile kernels. `emulated_gpu` replaces it in each.
CUPY_CLIENT_MODULES = [
    "pysplatio.fields.cuda",
    "pysplatio.fitting.cuda",
    "pysplatio.kernels.cuda.launch",
    "pysplatio.renderer.fields.cuda",
    "pysplatio.renderer.splats.cuda.rasterizer",
]
SPLAT_TRANSFORM_TIMEOUT_SECONDS = 120
NODE_TIMEOUT_SECONDS = 240

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session):
    """Fill the disk cache of CPU kernels before pytest-xdist starts its workers, so that they do not each compile."""
    is_xdist_controller = session.config.pluginmanager.has_plugin("dsession")
    if is_xdist_controller:
        sio.warm("cpu")


@pytest.fixture(scope="session", autouse=True)
def compiled_kernels():
    """Load the CPU kernels into this process, so that no test sees the warning about compiling."""
    sio.warm("cpu")


def get_environment_path(variable, description):
    """Return the existing path that an environment variable holds, or skip the test."""
    value = os.environ.get(variable)
    if not (value and Path(value).exists()):
        pytest.skip(f"set {variable} to {description}")
    return Path(value)


@pytest.fixture(scope="session")
def corpus():
    return get_environment_path("PYSPLATIO_CORPUS", "the directory of real files")


@pytest.fixture(scope="session")
def bench_scenes():
    return get_environment_path("PYSPLATIO_SCENES", "the directory of benchmark scenes")


@pytest.fixture
def emulated_gpu(monkeypatch):
    """Make device="cuda" run the real kernels and launch code on the host, and yield the `EmulatedGpu`."""
    try:
        import cupy  # noqa: F401
    except ImportError:
        skip_or_fail("emulation needs CuPy's transpiler: install the dev extra")
    if sys.platform != "linux" or not shutil.which("g++"):
        skip_or_fail("emulation needs Linux and g++")
    from pysplatio.kernels.cuda import launch
    from pysplatio.kernels.cuda.transpile import transpile_kernel
    from tests.emulation.gpu import EmulatedGpu

    def clear_loaded_kernels():
        launch.load_cuda_kernels.cache_clear()
        launch.load_python_kernel.cache_clear()

    gpu = EmulatedGpu()
    for module in CUPY_CLIENT_MODULES:
        monkeypatch.setattr(f"{module}.cupy", gpu)
    monkeypatch.setattr(launch, "transpile_kernel", lambda function: gpu.wrap_jit_kernel(transpile_kernel(function)))
    monkeypatch.setattr("pysplatio.runtime.devices.require_gpu", lambda: None)
    clear_loaded_kernels()
    yield gpu
    clear_loaded_kernels()


@pytest.fixture(params=["cpu", "emulated", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    """Run the test on the CPU, on the emulated GPU and on a real GPU. The value is the `device` argument to pass."""
    if request.param == "cpu":
        return "cpu"
    if request.param == "emulated":
        request.getfixturevalue("emulated_gpu")
    elif not is_gpu_usable():
        pytest.skip("there is no working GPU")
    return "cuda"


@pytest.fixture
def ctrl_c():
    """Make SIGINT raise `KeyboardInterrupt`. A run that started in the background ignores it, as would its children."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous_handler)


@pytest.fixture
def get_logged_text(caplog):
    """Return a function that returns the messages logged so far, one on each line."""
    return lambda: "\n".join(caplog.messages)


@pytest.fixture(scope="session")
def splat_transform():
    """Return a function that runs PlayCanvas's splat-transform with the given arguments."""
    program = get_environment_path("SPLAT_TRANSFORM", "the executable of splat-transform 3.13")

    def run_splat_transform(*arguments):
        command = [program, "-q", "-w", *map(str, arguments)]
        run_once = partial(
            subprocess.run, command, check=True, capture_output=True, timeout=SPLAT_TRANSFORM_TIMEOUT_SECONDS
        )
        try:
            run_once()
        except subprocess.TimeoutExpired:
            # The program occasionally hangs after writing its output.
            run_once()

    return run_splat_transform


@pytest.fixture(scope="session")
def node():
    """Return a function that runs a script of tests/node and returns its standard output."""
    script_directory = Path(__file__).with_name("node")
    if not (shutil.which("node") and (script_directory / "node_modules").is_dir()):
        skip_or_fail("the test needs Node, and `npm install` in tests/node")

    def run_script(script, *arguments):
        command = ["node", script_directory / script, *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, timeout=NODE_TIMEOUT_SECONDS)
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run_script


@pytest.fixture(scope="session")
def usd():
    try:
        from pxr import Usd
    except ImportError:
        skip_or_fail("the test needs the usd extra")
    return Usd


@pytest.fixture(scope="session")
def torch():
    try:
        import torch
    except ImportError:
        skip_or_fail("the test needs PyTorch to write its input files")
    return torch
