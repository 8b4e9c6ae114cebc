"""Handling of optional tools that a test needs."""

import os

import pytest


def skip_or_fail(reason):
    """Skip the test, or fail it if PYSPLATIO_REQUIRE_ALL is set, as it is in CI, which has everything but a GPU."""
    if os.environ.get("PYSPLATIO_REQUIRE_ALL"):
        pytest.fail(reason)
    pytest.skip(reason)
