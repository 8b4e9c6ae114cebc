"""Decides how long training lasts, and reports its progress. It ends after its steps, after a time, or on Ctrl-C."""

import math
from collections.abc import Callable
from numbers import Real
from time import monotonic

from pysplatio.kernels import load_kernels
from pysplatio.runtime.errors import UsageError
from pysplatio.runtime.log import format_count, log_warning, logger

# Receives the mean PSNR of the latest steps, in dB.
PsnrCallback = Callable[[float], None]

# The number of calls of `report_progress` over all the phases of a budget.
TRAINING_PROGRESS_TOTAL = 1000


def check_time_limit(seconds: float | None) -> None:
    """Raise `UsageError` unless `seconds` is a positive, finite number, or None for no time limit."""
    if seconds is not None and not (isinstance(seconds, Real) and 0 < float(seconds) < math.inf):
        raise UsageError(f"seconds must be a positive, finite time, got {seconds!r}")


class TrainingBudget:
    """The time limit and the callbacks that all the phases of one command share.

    Attributes:
        time_limit_seconds: The total duration of the phases, or None if each lasts for its number of steps.
        report_progress: Called TRAINING_PROGRESS_TOTAL times over all the phases.
        psnr_callback: Called after each training step, or None.
        has_trained: Whether a training step has finished, so that there is a result to keep after an interrupt.

    Raises:
        UsageError: If the time limit is not a positive, finite number.
    """

    def __init__(
        self, seconds: float | None, report_progress: Callable[[], None], psnr_callback: PsnrCallback | None
    ) -> None:
        check_time_limit(seconds)
        self.time_limit_seconds = seconds
        self.report_progress = report_progress
        self.psnr_callback = psnr_callback
        self.has_trained = False
        self._is_interrupted = False
        self._is_interrupt_logged = False

    def mark_interrupted(self) -> None:
        """End the current phase and all later ones. A signal handler may call this, because it does not log."""
        self._is_interrupted = True

    @property
    def is_interrupted(self) -> bool:
        """Whether `mark_interrupted` was called. The first read that returns True also tells the user."""
        if self._is_interrupted and not self._is_interrupt_logged:
            self._is_interrupt_logged = True
            # `log_warning` could be deferred by `collect_warnings`, and the user needs this at once.
            logger.warning("training was interrupted, and ends with the best so far; press Ctrl-C again to abort")
        return self._is_interrupted


class TrainingPhase:
    """A part of a budget, which starts on construction.

    Args:
        budget: The budget of the command.
        step_count: The length of the phase, if the budget has no time limit.
        budget_fraction: The phase's fraction of the time limit and of the progress reports.
    """

    def __init__(self, budget: TrainingBudget, step_count: int, budget_fraction: float = 1) -> None:
        if budget.time_limit_seconds:
            # On a first run, compiling would otherwise use up the time that is meant for training.
            load_kernels()
        self.budget = budget
        self._max_step_count = step_count
        self._budget_fraction = budget_fraction
        self._start_time = monotonic()
        self._step_count = 0
        self._reported_progress = 0
        self._is_dataset_exhausted = False

    @property
    def completed_fraction(self) -> float:
        """The progress of the phase. It is 0 at the start, and 1 when the phase must end."""
        if self._is_dataset_exhausted or self.budget.is_interrupted:
            return 1
        if self.budget.time_limit_seconds:
            duration = self._budget_fraction * self.budget.time_limit_seconds
            return min((monotonic() - self._start_time) / duration, 1)
        return self._step_count / self._max_step_count

    def mark_dataset_exhausted(self) -> None:
        """End the phase, with a warning, because there are no more training samples."""
        step_count = format_count(self._step_count, "step")
        log_warning(f"the iterator of pairs was exhausted after {step_count}; pass a list to have the pairs repeated")
        self._is_dataset_exhausted = True

    def record_step(self, psnr: float | None = None) -> None:
        """Count one step and call the callbacks. `psnr` is None for a step that does not train."""
        self._step_count += 1
        if psnr is not None:
            self.budget.has_trained = True
            if self.budget.psnr_callback:
                self.budget.psnr_callback(psnr)
        while self._reported_progress < int(self.completed_fraction * self._budget_fraction * TRAINING_PROGRESS_TOTAL):
            self._reported_progress += 1
            self.budget.report_progress()
