"""Handles SIGINT during training, so that the first Ctrl-C keeps the result so far."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from pysplatio.fitting.budget import TrainingBudget


@contextmanager
def end_training_on_interrupt(budget: TrainingBudget) -> Iterator[None]:
    """Make the first SIGINT end the training of `budget` instead of the command.

    A second SIGINT, or one before the first training step has finished, goes to the previous handler. Nothing changes
    outside the main thread, if SIGINT is ignored, or if its handler was not installed from Python.
    """
    previous_handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or previous_handler in (signal.SIG_IGN, None):
        yield
        return

    def handle_signal(*_: object) -> None:
        budget.mark_interrupted()
        signal.signal(signal.SIGINT, previous_handler)
        if not budget.has_trained:
            signal.raise_signal(signal.SIGINT)

    signal.signal(signal.SIGINT, handle_signal)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous_handler)
