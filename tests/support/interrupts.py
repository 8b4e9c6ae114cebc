"""Simulates Ctrl-C during training."""

import signal
from itertools import count


def make_interrupt_callback(*interrupted_steps):
    """Return a `watch` callback that raises SIGINT in each of `interrupted_steps`, which count from 1."""
    steps = count(1)

    def interrupt_if_due(psnr):
        if next(steps) in interrupted_steps:
            signal.raise_signal(signal.SIGINT)

    return interrupt_if_due
