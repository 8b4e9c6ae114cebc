from hypothesis import given
from hypothesis import strategies as st

from pysplatio.compression.lambda_search import search_lambda_db


@given(root_db=st.floats(-30, 30), steepness=st.floats(0.3, 2))
def test_search_ends_with_a_surplus_within_the_tolerance(root_db, steepness):
    def measure_surplus(lambda_db):
        return steepness * (root_db - lambda_db)

    lambda_db = search_lambda_db(measure_surplus, start_db=0, expected_gradient=-1, tolerance=0.2)
    assert 0 <= measure_surplus(lambda_db) <= 0.2


def test_search_returns_none_if_no_trial_passes():
    assert search_lambda_db(lambda _: -1, start_db=0, expected_gradient=-1, tolerance=0.2) is None
