"""Queries and transforms of `Field`."""

import subprocess
import sys

import numpy as np
import pytest

import pysplatio as sio
from tests.support.fields import (
    CUBE_BOUNDS,
    make_field_scene,
    make_query_samples,
    make_random_hash_grid,
    make_random_network,
)


@pytest.fixture
def hash_grid_field():
    return sio.Field(make_random_network(position=make_random_hash_grid(), density="exp"), CUBE_BOUNDS)


def test_queries_preserve_leading_dimensions(hash_grid_field):
    assert hash_grid_field.density(np.zeros((2, 5, 3))).shape == (2, 5)
    assert hash_grid_field.density(np.empty((0, 3))).shape == (0,)
    assert hash_grid_field.color(np.zeros((4, 3)), (0, 0, 1)).shape == (4, 3)


def test_density_is_zero_outside_hash_grid_box(hash_grid_field):
    assert hash_grid_field.density((0.9, 0, 0)) > 0
    assert not hash_grid_field.density([(1.1, 0, 0), (0, -1e30, 0)]).any()


def test_transform_moves_field_and_divides_density_by_scale():
    scene = make_field_scene(sio.Field(make_random_network(density="softplus"), CUBE_BOUNDS))
    reoriented_scene = sio.mirror(sio.rotate(scene, (0, 0, 90)), "z")
    transformed_field = sio.translate(sio.scale(reoriented_scene, 2), (5, 0, 0)).field
    points, directions = make_query_samples()
    orientation = np.array([[0, -1, 0], [1, 0, 0], [0, 0, -1]])
    transformed_points = 2 * points @ orientation.T + (5, 0, 0)

    density = transformed_field.density(transformed_points)
    color = transformed_field.color(transformed_points, directions @ orientation.T)

    np.testing.assert_allclose(density, scene.field.density(points) / 2, rtol=1e-3)
    np.testing.assert_allclose(color, scene.field.color(points, directions), atol=1e-4)


def test_importing_field_does_not_import_an_evaluator_implementation():
    code = "import sys, pysplatio.fields.serialization; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "pysplatio.fields.field" in modules
    assert {"pysplatio.fields.compiler", "llvmlite", "cupy"}.isdisjoint(modules)
