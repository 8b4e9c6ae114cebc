"""The `warm` command."""

import subprocess
import sys

# Prints the number of kernels after `warm`, and again after importing every module that does not need CuPy.
COUNT_KERNELS_PROGRAM = """
import importlib, pkgutil, pysplatio
from pysplatio.kernels import load_kernels

pysplatio.warm("cpu")
print(load_kernels())
for module in pkgutil.walk_packages(pysplatio.__path__, "pysplatio."):
    if "cuda" not in module.name and "__main__" not in module.name:
        importlib.import_module(module.name)
print(load_kernels())
"""


def test_warm_compiles_every_kernel_of_the_package():
    process = subprocess.run([sys.executable, "-c", COUNT_KERNELS_PROGRAM], capture_output=True, text=True, check=True)
    warmed_count, total_count = map(int, process.stdout.split())
    assert warmed_count == total_count
