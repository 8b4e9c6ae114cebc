"""Tests the validation of a training time limit."""

import math

import numpy as np
import pytest

from pysplatio.fitting.budget import check_time_limit
from pysplatio.runtime.errors import UsageError


@pytest.mark.parametrize("seconds", [None, 1, 0.001, np.float32(2)])
def test_check_time_limit_accepts_none_and_positive_numbers(seconds):
    check_time_limit(seconds)


@pytest.mark.parametrize("seconds", [0, -1, math.inf, math.nan, "5"])
def test_check_time_limit_rejects_other_values(seconds):
    with pytest.raises(UsageError, match=f"seconds .* got {seconds!r}"):
        check_time_limit(seconds)
