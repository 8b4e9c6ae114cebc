from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import pysplatio as sio
from pysplatio.fields.serialization import serialize_field
from spec import reader as reference_reader
from tests.support.fields import (
    CUBE_BOUNDS,
    FIELD_CAMERA,
    make_box_field,
    make_field_scene,
    make_full_featured_field,
    make_query_samples,
    make_random_hash_grid,
    make_random_network,
)

SAMPLE_PATH = Path(reference_reader.__file__).with_name("samples") / "v1-field.splatio"


@pytest.mark.parametrize("suffix", [".splatio", ".safetensors", ".npz"])
def test_field_and_occupancy_grid_round_trip_exactly(tmp_path, suffix):
    proposal_network = make_random_network(position=make_random_hash_grid(), direction=sio.Harmonics(2))
    field = replace(make_box_field(), proposals=[proposal_network])
    scene = sio.rotate(make_field_scene(field), (10, 20, 30))
    path = tmp_path / f"field{suffix}"
    sio.save(scene, path)
    loaded = sio.load(path.rename(tmp_path / "no suffix"))
    assert loaded.up == scene.up
    assert np.array_equal(loaded.field.occupancy.cells, scene.field.occupancy.cells)
    assert np.array_equal(loaded.field.proposals[0].position.table, proposal_network.position.table)
    for exact in (False, True):
        expected = sio.render(scene, FIELD_CAMERA, exact=exact).rgb
        assert np.array_equal(sio.render(loaded, FIELD_CAMERA, exact=exact).rgb, expected)


def test_released_sample_contains_its_source_field():
    description, arrays = serialize_field(sio.load(SAMPLE_PATH).field)
    expected_description, expected_arrays = serialize_field(make_full_featured_field())
    assert description == expected_description
    assert list(arrays) == list(expected_arrays)
    for name, expected in expected_arrays.items():
        assert np.array_equal(arrays[name], expected), name


def test_weights_are_float16_only_with_half_option(tmp_path):
    scene = make_field_scene(sio.Field(make_random_network(width=100), CUBE_BOUNDS / 8))
    single_path = tmp_path / "single.splatio"
    half_path = tmp_path / "half.splatio"
    sio.save(scene, single_path)
    sio.convert(single_path, half_path, half=True)
    assert sio.info(single_path)["field"]["precision"] == "float32"
    assert sio.info(half_path)["field"]["precision"] == "float16"
    points, directions = make_query_samples()
    half_field = sio.load(half_path).field
    np.testing.assert_allclose(half_field.color(points, directions), scene.field.color(points, directions), atol=2e-3)
