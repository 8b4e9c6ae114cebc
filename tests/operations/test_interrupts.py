"""Tests what Ctrl-C does during training."""

import signal

import pytest

import pysplatio as sio
from tests.support.fitting import INITIAL_SCENE, compute_validation_psnr, render_training_pairs
from tests.support.interrupts import make_interrupt_callback

pytestmark = pytest.mark.usefixtures("ctrl_c")


def test_first_interrupt_returns_best_result_so_far(caplog):
    fitted = sio.fit(INITIAL_SCENE, render_training_pairs(), steps=2400, watch=make_interrupt_callback(403))
    assert compute_validation_psnr(fitted) > compute_validation_psnr(INITIAL_SCENE) + 4
    assert "best so far" in caplog.text
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_second_interrupt_raises_keyboard_interrupt():
    def interrupt_twice(psnr):
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        sio.fit(INITIAL_SCENE, render_training_pairs(), watch=interrupt_twice)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_uninterrupted_training_restores_signal_handler():
    sio.fit(INITIAL_SCENE, render_training_pairs(), steps=1)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
