"""The choice of the kernel cache directory, in an installation that cannot be written to."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import pysplatio as sio
from tests.support.concurrency import MULTITHREADED_SCENE

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME moves the user's cache only on Linux")

SINGLE_KERNEL_SCRIPT = """
import logging

from pysplatio.kernels import Kernel
from pysplatio.kernels.dtypes import Longs

def increment_counter(counter: Longs) -> None:
    counter[0] += 1

logging.basicConfig()
Kernel(increment_counter).load_object_code()
"""


@pytest.fixture
def run_read_only_install(tmp_path):
    """Return a function that runs Python with a read-only copy of the package, and returns the standard error."""
    package_directory = tmp_path / "site" / "pysplatio"
    shutil.copytree(Path(sio.__file__).parent, package_directory, ignore=shutil.ignore_patterns("__pycache__"))
    # Root ignores permissions, but cannot create a directory where a file exists.
    for init_path in list(package_directory.rglob("__init__.py")):
        init_path.with_name("__pycache__").touch()

    def run_python(*arguments, user_cache_directory):
        environment = {
            "PYTHONPATH": str(package_directory.parent),
            "XDG_CACHE_HOME": str(user_cache_directory),
            "PATH": os.environ["PATH"],
        }
        command = [sys.executable, *arguments]
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=True).stderr

    return run_python


def test_read_only_install_caches_kernels_in_user_cache_directory(tmp_path, run_read_only_install):
    (tmp_path / "script.py").write_text(SINGLE_KERNEL_SCRIPT)
    assert "compiling kernels" in run_read_only_install("script.py", user_cache_directory=tmp_path / "cache")
    assert run_read_only_install("script.py", user_cache_directory=tmp_path / "cache") == ""


@pytest.mark.slow
def test_cli_compiles_only_on_first_render(tmp_path, run_read_only_install):
    sio.save(MULTITHREADED_SCENE, tmp_path / "scene.ply")
    arguments = ["-m", "pysplatio", "render", "scene.ply", "out.png", "--size", "32", "--device", "cpu", "--force"]
    assert "compiling kernels" in run_read_only_install(*arguments, user_cache_directory=tmp_path / "cache")
    assert run_read_only_install(*arguments, user_cache_directory=tmp_path / "cache") == ""


def test_cli_warns_when_no_cache_directory_is_writable(tmp_path, run_read_only_install):
    sio.save(MULTITHREADED_SCENE, tmp_path / "scene.ply")
    arguments = ["-m", "pysplatio", "convert", "scene.ply", "out.ply"]
    assert "PYSPLATIO_CACHE_DIR" in run_read_only_install(*arguments, user_cache_directory=tmp_path / "scene.ply")
