"""Every reader must load or cleanly reject a mutated file: no crash, timeout, traceback or undetected corruption."""

from contextlib import closing

import pytest

from pysplatio.runtime.processes import WorkerProcess
from tests.fuzzing.campaign import LOADED, REJECTED, run_campaign
from tests.fuzzing.samples import SAMPLE_WRITERS


@pytest.fixture(scope="module")
def worker():
    with closing(WorkerProcess()) as process:
        yield process


@pytest.fixture(params=SAMPLE_WRITERS)
def format_name(request):
    """Each format in turn. The fixtures `usd` and `torch` handle the absence of the library that a sample needs."""
    for library in ("usd", "torch"):
        if request.param.startswith(library):
            request.getfixturevalue(library)
    return request.param


def test_short_campaign_finds_no_fault(format_name, tmp_path, worker):
    outcomes = run_campaign(format_name, 6, tmp_path, worker)
    assert set(outcomes) <= {LOADED, REJECTED}


@pytest.mark.slow
def test_long_campaign_finds_no_fault_and_reaches_both_outcomes(format_name, tmp_path, worker):
    outcomes = run_campaign(format_name, 100, tmp_path, worker)
    assert set(outcomes) == {LOADED, REJECTED}
