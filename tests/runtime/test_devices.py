"""Device selection when the GPU is missing, broken or out of memory."""

from unittest import mock

import numpy as np
import pytest

import pysplatio as sio
from pysplatio.runtime import devices
from tests.support.scenes import SPLAT_CAMERA, make_random_scene


def test_failed_gpu_allocation_raises_out_of_memory(emulated_gpu, monkeypatch):
    monkeypatch.setattr(emulated_gpu, "empty", mock.Mock(side_effect=MemoryError))
    with pytest.raises(sio.DeviceError) as raised:
        sio.Renderer(make_random_scene(), "cuda")
    assert raised.value.code == sio.ErrorCode.OUT_OF_MEMORY


def test_without_a_gpu_auto_selects_the_cpu_and_cuda_names_the_missing_dependencies(monkeypatch):
    monkeypatch.setattr(devices, "CUDA_DRIVER_LIBRARY", "no-such-driver")
    monkeypatch.setattr(devices, "find_spec", lambda name: None)
    assert sio.Renderer(make_random_scene()).device == "cpu"
    with pytest.raises(sio.DeviceError, match=r"CuPy .*cuda12.* NVIDIA driver") as raised:
        sio.Renderer(make_random_scene(), "cuda")
    assert raised.value.code == sio.ErrorCode.DEVICE_UNAVAILABLE


def test_auto_skips_a_broken_gpu_with_a_warning(monkeypatch, get_logged_text):
    monkeypatch.setattr(devices, "_find_missing_cuda_dependencies", lambda: None)
    monkeypatch.setattr(devices, "_probe_cuda_failure", lambda: "the driver is too old")
    assert sio.Renderer(make_random_scene()).device == "cpu"
    assert "CPU, because the driver is too old" in get_logged_text()


@pytest.fixture
def full_gpu(emulated_gpu, monkeypatch):
    """An emulated GPU that "auto" selects, and that runs out of memory in the middle of each frame."""
    import cupy

    out_of_memory = mock.Mock(side_effect=cupy.cuda.memory.OutOfMemoryError(1, 1, 1))
    monkeypatch.setattr(devices, "is_gpu_usable", lambda: True)
    monkeypatch.setattr("pysplatio.renderer.splats.cuda.rasterizer.radix_sort_pairs", out_of_memory)


def test_auto_renderer_falls_back_to_the_cpu_when_the_gpu_is_full(full_gpu, get_logged_text):
    scene = make_random_scene()
    renderer = sio.Renderer(scene)
    assert renderer.device == "cuda"
    frame = renderer.render(SPLAT_CAMERA)
    assert renderer.device == "cpu"
    assert np.array_equal(frame.rgb, sio.render(scene, SPLAT_CAMERA, device="cpu").rgb)
    assert get_logged_text().count("too little free memory") == 1


def test_auto_turntable_restarts_on_the_cpu_when_the_gpu_is_full(full_gpu, tmp_path, get_logged_text):
    sio.turntable(make_random_scene(), tmp_path / "frames", frames=2, size=(16, 16))
    assert sorted(file.name for file in tmp_path.rglob("*")) == ["0000.png", "0001.png", "frames"]
    assert get_logged_text().count("too little free memory") == 1


def test_explicit_cuda_raises_and_writes_nothing_when_the_gpu_is_full(full_gpu, tmp_path):
    with pytest.raises(sio.DeviceError, match="--device cpu") as raised:
        sio.render_file(make_random_scene(), tmp_path / "a.png", size=(16, 16), device="cuda")
    assert raised.value.code == sio.ErrorCode.OUT_OF_MEMORY
    assert list(tmp_path.iterdir()) == []
