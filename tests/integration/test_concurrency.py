"""Rendering as servers do it: from several threads, and after a fork."""

import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pysplatio as sio
from tests.support.concurrency import MULTITHREADED_SCENE
from tests.support.scenes import SPLAT_CAMERA

CHILD_TIMEOUT_SECONDS = 60


def test_renderer_gives_the_same_images_when_shared_by_threads():
    renderer = sio.Renderer(MULTITHREADED_SCENE, "cpu")
    cameras = sio.turntable_cameras(MULTITHREADED_SCENE, 24, (200, 150))
    expected = [renderer.render(camera).rgb for camera in cameras]
    with ThreadPoolExecutor(4) as pool:
        images = [frame.rgb for frame in pool.map(renderer.render, cameras)]
    assert np.array_equal(images, expected)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_child_renders_with_inherited_and_new_renderers():
    renderer = sio.Renderer(MULTITHREADED_SCENE, "cpu")
    expected = renderer.render(SPLAT_CAMERA).rgb

    def render_in_child():
        assert np.array_equal(renderer.render(SPLAT_CAMERA).rgb, expected)
        assert np.array_equal(sio.render(MULTITHREADED_SCENE, SPLAT_CAMERA, device="cpu").rgb, expected)

    child = multiprocessing.get_context("fork").Process(target=render_in_child, daemon=True)
    child.start()
    child.join(CHILD_TIMEOUT_SECONDS)
    assert child.exitcode == 0
