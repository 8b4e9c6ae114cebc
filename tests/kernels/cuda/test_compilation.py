"""Compiles every GPU kernel with NVRTC, which needs no GPU, and checks the assembler's report."""

import io
import re
from unittest import mock

import numpy as np
import pytest

import pysplatio as sio
from pysplatio.fitting.config import DEFAULT_LEARNING_RATES, TrainingConfig
from pysplatio.fitting.datasets import TrainingSample
from pysplatio.fitting.losses import LossWeights
from pysplatio.fitting.trainer import Trainer
from pysplatio.kernels.cuda.source import CudaSource
from pysplatio.renderer.splats.cuda import sources
from pysplatio.scene.activation import activate_splats
from tests.support import fields
from tests.support.dependencies import skip_or_fail
from tests.support.scenes import SPLAT_CAMERA, make_random_scene

ARCHITECTURES = ["80", *(pytest.param(name, marks=pytest.mark.slow) for name in ("75", "86", "89", "90"))]
PTXAS_OPTIONS = ("--ptxas-options=-v", "--ptxas-options=-warn-double-usage")
INCLUDE_PATTERN = re.compile(r"#include .*")
IMAGE_SIZE = (16, 12)


def compile_with_nvrtc(code, options, architecture):
    """Compile with the headers and options that CuPy adds, and return the log."""
    from cupy._core import core
    from cupy.cuda import compiler

    log = io.StringIO()
    compile_module = compiler._compile_module_with_cache

    def compile_for_architecture(source, options, **keywords):
        compile_module(source, options, **keywords | {"arch": architecture, "log_stream": log})

    with (
        mock.patch.object(compiler, "_compile_module_with_cache", compile_for_architecture),
        # The next two would query the driver.
        mock.patch.object(compiler, "_get_arch_for_options_for_nvrtc", lambda _: (f"-arch=sm_{architecture}", "cubin")),
        mock.patch.object(compiler.function, "Module"),
        mock.patch.dict("os.environ", CUPY_CACHE_IN_MEMORY="1"),
    ):
        core.compile_with_cache(code, options=(*options, *PTXAS_OPTIONS))
    return log.getvalue()


def combine_jit_programs(jit_results):
    """Return the code and the options of one program that holds all the transpiled kernels, each in a namespace.

    Parsing CuPy's headers takes a second for each program, which is far longer than compiling a kernel.
    """
    (options,) = {result.options for result in jit_results.values()}
    includes = dict.fromkeys(line for result in jit_results.values() for line in INCLUDE_PATTERN.findall(result.code))
    namespaces = [
        f"namespace for_{name} {{\n{INCLUDE_PATTERN.sub('', result.code)}\n}}" for name, result in jit_results.items()
    ]
    return "\n".join([*includes, *namespaces]), options


def launch_all_kernels():
    """Launch each kernel, because a Python kernel is transpiled only when the types of its arguments are known."""
    field_camera = fields.FIELD_CAMERA.resized(IMAGE_SIZE)
    sio.render(fields.make_field_scene(fields.make_box_field()), field_camera, device="cuda")
    network = fields.make_random_network(
        position=fields.make_random_hash_grid(), direction=sio.Harmonics(3), density="exp"
    )
    hash_grid_field = sio.Field(network, fields.CUBE_BOUNDS, sio.Sampling(2, 4, (8, 8)))
    sio.render(fields.make_field_scene(hash_grid_field), field_camera, device="cuda", exact=True)

    splats, _ = activate_splats(make_random_scene(20).splats)
    config = TrainingConfig(LossWeights(l1=1, l2=1, ssim=1), filter_radius_world=0.01, max_scale=10)
    black_image = np.zeros((*IMAGE_SIZE[::-1], 3), np.float32)
    sample = TrainingSample(SPLAT_CAMERA.resized(IMAGE_SIZE), black_image, background=(0, 0, 0))
    Trainer(sio.Scene(), splats, config, "cuda").run_step(sample, DEFAULT_LEARNING_RATES)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_kernels_compile_without_spills_or_double_precision(emulated_gpu, architecture):
    from cupy.cuda import nvrtc

    from pysplatio.kernels.cuda.launch import NVRTC_OPTIONS

    try:
        nvrtc.getVersion()
    except Exception:
        skip_or_fail("NVRTC is not installed: install the dev extra")
    launch_all_kernels()
    cuda_sources = [value for value in vars(sources).values() if isinstance(value, CudaSource)]
    logs = [compile_with_nvrtc(source.generate_code(), NVRTC_OPTIONS, architecture) for source in cuda_sources]
    logs.append(compile_with_nvrtc(*combine_jit_programs(emulated_gpu.jit_results), architecture))
    report = "".join(logs)

    compiled_names = re.findall(rf"Compiling entry function '(\w+)' for 'sm_{architecture}'", report)
    assert set(compiled_names) == set(emulated_gpu.launched_kernel_names)
    stack_usages = re.findall(r"(\d+) bytes stack frame, (\d+) bytes spill stores, (\d+) bytes spill loads", report)
    assert len(stack_usages) >= len(compiled_names)
    assert set(stack_usages) == {("0", "0", "0")}
    assert "double" not in report
