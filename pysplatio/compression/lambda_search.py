"""A one-dimensional root finder for rate control, where each evaluation encodes a whole scene.

It extrapolates by the secant method until it has bracketed the root, and then narrows the bracket by false position.
Both steps are clamped, because the function is only roughly monotonic and has small discontinuities.
"""

from collections.abc import Callable
from typing import NamedTuple

MIN_LAMBDA_DB = -50.0
MAX_LAMBDA_DB = 70.0
DEFAULT_MAX_TRIAL_COUNT = 8
# The secant is trusted only within these multiples of the expected gradient.
MIN_GRADIENT_RATIO = 0.2
MAX_GRADIENT_RATIO = 3
# An interpolated trial stays in this part of the bracket, so that every trial shrinks the bracket.
MIN_BRACKET_FRACTION = 0.15
MAX_BRACKET_FRACTION = 0.85


class _Trial(NamedTuple):
    lambda_db: float
    surplus: float


def clamp_lambda_db(lambda_db: float) -> float:
    """Clamp `lambda_db` to the range that is searched."""
    return _clamp_value(lambda_db, MIN_LAMBDA_DB, MAX_LAMBDA_DB)


def search_lambda_db(
    measure_surplus: Callable[[float], float],
    *,
    start_db: float,
    expected_gradient: float,
    tolerance: float,
    max_trial_count: int = DEFAULT_MAX_TRIAL_COUNT,
) -> float | None:
    """Search for a lambda at which a target is just met.

    Args:
        measure_surplus: A function of `lambda_db` that returns by how much the target is met. A trial passes if its
            surplus is at least 0.
        start_db: The first `lambda_db` to try.
        expected_gradient: The approximate change in the surplus per decibel of lambda. Its sign must be right.
        tolerance: The search ends at a surplus in [0, `tolerance`].
        max_trial_count: The maximum number of calls to `measure_surplus`.

    Returns:
        The `lambda_db` of the last trial that passed, whose surplus may exceed `tolerance`, or None if none passed.
    """
    lambda_db = start_db
    passing: _Trial | None = None
    failing: _Trial | None = None
    previous: _Trial | None = None
    target_surplus = tolerance / 2
    min_bracket_width_db = target_surplus / abs(expected_gradient)

    for _ in range(max_trial_count):
        trial = _Trial(lambda_db, measure_surplus(lambda_db))
        if trial.surplus >= 0:
            passing = trial
            if trial.surplus <= tolerance:
                break
        else:
            failing = trial

        if passing and failing:
            if abs(passing.lambda_db - failing.lambda_db) < min_bracket_width_db:
                break  # The surplus jumps over the tolerance here.
            lambda_db = _interpolate_lambda_db(passing, failing, target_surplus)
        else:
            lambda_db = _extrapolate_lambda_db(trial, previous, expected_gradient, target_surplus)
            if lambda_db == trial.lambda_db:
                break  # The search is at the end of its range.
            previous = trial
    return passing.lambda_db if passing else None


def _interpolate_lambda_db(passing: _Trial, failing: _Trial, target_surplus: float) -> float:
    fraction = (passing.surplus - target_surplus) / (passing.surplus - failing.surplus)
    fraction = _clamp_value(fraction, MIN_BRACKET_FRACTION, MAX_BRACKET_FRACTION)
    return passing.lambda_db + (failing.lambda_db - passing.lambda_db) * fraction


def _extrapolate_lambda_db(
    trial: _Trial, previous: _Trial | None, expected_gradient: float, target_surplus: float
) -> float:
    gradient = expected_gradient
    if previous:
        secant = (trial.surplus - previous.surplus) / (trial.lambda_db - previous.lambda_db)
        gradient *= _clamp_value(secant / expected_gradient, MIN_GRADIENT_RATIO, MAX_GRADIENT_RATIO)
    return clamp_lambda_db(trial.lambda_db - (trial.surplus - target_surplus) / gradient)


def _clamp_value(value: float, lower_bound: float, upper_bound: float) -> float:
    return min(max(value, lower_bound), upper_bound)
