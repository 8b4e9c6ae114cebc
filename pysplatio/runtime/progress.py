"""Progress reporting through a user's callback."""

from collections.abc import Callable, Iterable, Iterator
from itertools import count
from typing import TypeVar

Result = TypeVar("Result")

# Receives the number of completed steps and the total number of steps.
ProgressCallback = Callable[[int, int], None]

# When work exceeds its estimated total, this many steps are reported as remaining.
OVERRUN_REMAINING_STEP_COUNT = 20


def track_progress(results: Iterable[Result], total: int, progress: ProgressCallback | None) -> Iterator[Result]:
    """Yield `results`, and report each one to `progress` as one completed step out of `total`."""
    for completed_count, result in enumerate(results, start=1):
        if progress:
            progress(completed_count, total)
        yield result


def create_progress_reporter(progress: ProgressCallback | None, estimated_total: int) -> Callable[[], None]:
    """Return a function to call after each step of work that takes about `estimated_total` steps."""
    step_counter = count(1)

    def report_progress() -> None:
        if not progress:
            return
        completed_count = next(step_counter)
        if completed_count <= estimated_total:
            progress(completed_count, estimated_total)
        else:
            progress(completed_count, completed_count + OVERRUN_REMAINING_STEP_COUNT)

    return report_progress
