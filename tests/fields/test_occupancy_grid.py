"""Building the occupancy grid."""

import numpy as np
import pytest

import pysplatio as sio
from pysplatio.fields.occupancy_grid import OCCUPANCY_GRID_RESOLUTION
from tests.support.fields import make_field_scene, make_polyhedron_field


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.slow), pytest.param(2, marks=pytest.mark.slow)])
def test_wire_much_thinner_than_a_cell_is_occupied_from_end_to_end(seed):
    axes, _ = np.linalg.qr(np.random.default_rng(seed).normal(size=(3, 3)))
    cell_size = 2 / OCCUPANCY_GRID_RESOLUTION
    half_extents = np.array([0.9, cell_size / 5, cell_size / 5])
    half_spaces = np.column_stack([np.vstack([axes, -axes]), -np.tile(half_extents, 2)])
    field = make_polyhedron_field(half_spaces, density=2000, sharpness=1e8)

    # Creating a renderer builds the grid.
    sio.Renderer(make_field_scene(field))

    occupancy = field.occupancy
    wire_points = np.linspace(-0.89, 0.89, 500)[:, None] * axes[0]
    wire_cells = ((wire_points - occupancy.corner) / occupancy.cell).astype(int)
    assert (wire_cells >= 0).all()
    assert occupancy.cells[tuple(wire_cells.T)].all()
    assert occupancy.cells.sum() < 10_000
