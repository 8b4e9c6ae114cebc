"""Checks the sensitivity terms against the error of rendering the changed scene."""

from dataclasses import replace

import numpy as np
import pytest

import pysplatio as sio
from pysplatio.renderer.splats.cpu.sensitivity import (
    COLOR_TERM,
    MAJOR_SCALE_TERM,
    POSITION_TERM,
    REMOVAL_TERM,
    TWIST_TERM,
    SensitivityAccumulator,
)
from pysplatio.scene.canonical import deactivate_splats
from tests.support.coded_splats import compute_render_mse, make_canonical_splats
from tests.support.rendering import make_view
from tests.support.scenes import make_random_splats

# Adding this to a DC coefficient adds 1 to the color.
UNIT_COLOR_DC = 2 * np.pi**0.5


def compute_sensitivity_terms(splats):
    accumulator = SensitivityAccumulator(splats)
    accumulator.accumulate_view(make_view())
    return accumulator.get_term_totals()


def test_removal_and_color_terms_match_rendered_error():
    splats = deactivate_splats(make_canonical_splats(make_random_splats(60, 0, log_scale=-2)))
    # No color may be clamped at 0.
    splats.sh[:] = splats.sh.clip(-1, 1)
    terms = compute_sensitivity_terms(splats)
    for row in np.argsort(-terms[REMOVAL_TERM])[:30:3]:
        pruned_splats = splats[np.arange(len(splats)) != row]
        assert compute_render_mse(splats, pruned_splats) == pytest.approx(terms[REMOVAL_TERM, row], rel=0.01)
        recolored_splats = replace(splats, sh=splats.sh.copy())
        recolored_splats.sh[row, 0, 1] += UNIT_COLOR_DC
        assert compute_render_mse(splats, recolored_splats) == pytest.approx(terms[COLOR_TERM, row], rel=0.01)


def test_supersampled_view_is_rejected():
    accumulator = SensitivityAccumulator(make_random_splats(1))
    with pytest.raises(ValueError, match="supersample must be 1, got 3"):
        accumulator.accumulate_view(make_view(supersample=3))


def test_position_scale_and_twist_terms_match_finite_differences():
    source = sio.Splats.from_activated([[0, 0, 0]], [[0.12, 0.05, 0.3]], [[1, 0.4, 0.5, 0.1]], [0.5], [[1, 0, 1]])
    gaussian = deactivate_splats(make_canonical_splats(source))
    terms = compute_sensitivity_terms(gaussian)[:, 0]
    step = 0.02

    def measure_term(**changed_attributes):
        return compute_render_mse(gaussian, replace(gaussian, **changed_attributes)) / step**2

    position_term = np.mean([measure_term(means=gaussian.means + step * axis) for axis in np.eye(3)])
    major_scale_term = measure_term(log_scales=gaussian.log_scales + (0, 0, step))
    # To first order, a rotation by `step` about the local z axis multiplies the quaternion by (1, 0, 0, step / 2).
    w, x, y, z = gaussian.quats[0]
    twist_term = measure_term(quats=gaussian.quats + np.array([-z, y, -x, w]) * step / 2)
    np.testing.assert_allclose(
        [position_term, major_scale_term, twist_term], terms[[POSITION_TERM, MAJOR_SCALE_TERM, TWIST_TERM]], rtol=0.12
    )
