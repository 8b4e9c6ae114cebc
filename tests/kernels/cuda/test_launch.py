"""Tests the constants that are generated for a .cu file, and launches with named arguments."""

from types import ModuleType

import numpy as np
import pytest

from pysplatio.kernels.cuda.source import CudaSource

KERNEL_CODE = """
#include "helper.cuh"

extern "C" __global__ void __launch_bounds__(THREADS_PER_BLOCK)
fill_values(int count, float offset, float* __restrict__ values) {
    if (threadIdx.x < count) values[threadIdx.x] = get_constant() + offset;
}
"""


@pytest.fixture
def source(tmp_path):
    (tmp_path / "helper.cuh").write_text("__device__ float get_constant() { return ONE_THIRD * FACTOR; }")
    (tmp_path / "kernel.cu").write_text(KERNEL_CODE)
    constants = ModuleType("constants")
    vars(constants).update(ONE_THIRD=1 / 3, FACTOR=5, UNUSED_CONSTANT=7)
    return CudaSource(tmp_path / "kernel.cu", (constants,), threads_per_block=64)


def test_generated_code_defines_only_the_constants_that_it_uses(source):
    code = source.generate_code()
    assert "constexpr int THREADS_PER_BLOCK{64};" in code
    assert "constexpr int FACTOR{5};" in code
    assert "UNUSED_CONSTANT" not in code


def test_launch_matches_arguments_by_name_and_converts_scalars(emulated_gpu, source):
    from pysplatio.kernels.cuda.launch import launch_kernel

    values = emulated_gpu.empty(40, np.float32)
    launch_kernel(source, "fill_values", 1, values=values, offset=2, count=40)
    assert np.array_equal(values.get(), np.full(40, np.float32(1 / 3) * 5 + 2))


@pytest.mark.parametrize("arguments", [{}, {"ofset": 2}, {"offset": 2, "scale": 1}])
def test_launch_rejects_missing_and_unknown_arguments(emulated_gpu, source, arguments):
    from pysplatio.kernels.cuda.launch import launch_kernel

    with pytest.raises(TypeError, match="fill_values takes count, offset, values"):
        launch_kernel(source, "fill_values", 1, count=1, values=emulated_gpu.empty(1, np.float32), **arguments)
    assert not emulated_gpu.launched_kernel_names
