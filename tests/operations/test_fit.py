"""Tests the time limit and the argument checks of `fit`. tests/fitting checks the results of training."""

from itertools import cycle

import numpy as np
import pytest

import pysplatio as sio
from pysplatio.fitting import budget
from pysplatio.fitting.cpu import compute_loss_range
from tests.support.fitting import FITTING_CAMERAS, INITIAL_SCENE, render_training_pairs

CAMERA = FITTING_CAMERAS[0]
IMAGE = np.zeros((48, 64, 3))


def test_seconds_overrides_steps(monkeypatch):
    psnrs = []
    # On this clock, each step takes one second.
    monkeypatch.setattr(budget, "monotonic", lambda: len(psnrs))
    fitted = sio.fit(INITIAL_SCENE, cycle(render_training_pairs()), steps=5, seconds=240, watch=psnrs.append)
    assert len(psnrs) == 240
    assert fitted.splats.sh_degree == 3


def test_kernel_compilation_does_not_count_against_time_limit(monkeypatch):
    psnrs = []
    compile_seconds = []
    load_object_code = compute_loss_range.load_object_code

    def load_slowly():
        compile_seconds.append(1000)
        load_object_code()

    monkeypatch.setattr(budget, "monotonic", lambda: len(psnrs) + sum(compile_seconds))
    monkeypatch.setattr(compute_loss_range, "_entry_point", None)
    monkeypatch.setattr(compute_loss_range, "load_object_code", load_slowly)
    sio.fit(INITIAL_SCENE, render_training_pairs(), seconds=48, watch=psnrs.append, device="cpu")
    assert compile_seconds
    assert len(psnrs) == 48


@pytest.mark.parametrize(
    ("arguments", "expected_pattern"),
    [
        ({"pairs": []}, "pairs is empty"),
        ({"start": sio.Scene()}, "start has no"),
        ({"pairs": [(CAMERA, np.zeros((64, 48, 3)))]}, "64 x 48, got 48 x 64"),
        ({"pairs": [(CAMERA.resized((6, 4)), np.zeros((4, 6, 3)))]}, "8 pixels.*got 6 x 4"),
        ({"pairs": [(CAMERA, np.zeros((3, 48, 64)))]}, r"shape \(3, 48, 64\)"),
        ({"pairs": [(CAMERA, IMAGE.astype(np.int32))]}, "dtype int32"),
        ({"pairs": [(CAMERA, IMAGE + 255)]}, r"\[0, 1\].*255"),
        ({"pairs": [(CAMERA, IMAGE + np.nan)]}, r"\[0, 1\].*nan"),
        ({"pairs": [(IMAGE, CAMERA)]}, r"pairs.*got \(ndarray, Camera\)"),
        ({"pairs": FITTING_CAMERAS}, "pairs.*got Camera"),
        ({"seconds": "1s"}, "seconds.*'1s'"),
        ({"seconds": -1}, "seconds.*-1"),
        ({"steps": 0}, "steps.*0"),
        ({"sh_degree": 5}, "degree.*5"),
    ],
)
def test_invalid_argument_is_named_in_the_error(arguments, expected_pattern):
    valid_arguments = {"start": INITIAL_SCENE, "pairs": [(CAMERA, IMAGE)]}
    with pytest.raises(sio.UsageError, match=expected_pattern) as error_info:
        sio.fit(**valid_arguments | arguments)
    assert error_info.value.code == sio.ErrorCode.INVALID_ARGUMENT
