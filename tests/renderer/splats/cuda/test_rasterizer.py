"""Tests what is particular to the GPU rasterizer. ../test_rasterizer.py checks its images against the reference."""

from unittest import mock

import numpy as np
import pytest

import pysplatio as sio
from tests.support.reference import assert_matches_reference
from tests.support.scenes import SPLAT_CAMERA, make_random_scene


def test_frame_synchronizes_once_and_allocates_only_its_outputs(emulated_gpu):
    renderer = sio.Renderer(make_random_scene(), "cuda")
    renderer.render(SPLAT_CAMERA, on_device=True)
    emulated_gpu.sync_count = 0
    emulated_gpu.allocation_count = 0
    renderer.render(SPLAT_CAMERA, on_device=True)
    assert emulated_gpu.sync_count == 1
    assert emulated_gpu.allocation_count == len(["rgb", "alpha", "depth"])


def test_renderer_reports_out_of_memory_while_uploading_scene(emulated_gpu, monkeypatch):
    monkeypatch.setattr(emulated_gpu, "empty", mock.Mock(side_effect=MemoryError))
    with pytest.raises(sio.DeviceError) as error_info:
        sio.Renderer(make_random_scene(), "cuda")
    assert error_info.value.code == sio.ErrorCode.OUT_OF_MEMORY


def test_image_is_unchanged_when_tile_index_displaces_cell_flags(emulated_gpu, monkeypatch):
    scene = make_random_scene()
    expected = sio.render(scene, SPLAT_CAMERA, device="cuda")
    # Simulate a frame of more than 2 ** 16 tiles.
    monkeypatch.setattr("pysplatio.renderer.splats.cuda.rasterizer.count_tile_key_bits", lambda tile_count: 24)
    actual = sio.render(scene, SPLAT_CAMERA, device="cuda")
    assert np.abs(actual.rgb - expected.rgb).max() < 2e-3


def test_image_does_not_depend_on_thread_order(emulated_gpu):
    # The depth sort has two blocks, and the tile sort has two passes, because there are more than 256 tiles.
    scene = make_random_scene(2100, log_scale=-4.0)
    camera = SPLAT_CAMERA.resized((600, 450))
    ascending = sio.render(scene, camera, device="cuda")
    depth_pass_count = 4
    tile_pass_count = 2
    assert emulated_gpu.launched_kernel_names.count("scatter_digits") == depth_pass_count + tile_pass_count
    assert_matches_reference(ascending, scene, camera)

    emulated_gpu.reverse_thread_order = True
    descending = sio.render(scene, camera, device="cuda")
    assert np.array_equal(descending.rgb, ascending.rgb)
