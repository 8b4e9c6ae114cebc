"""Invalid fields, and operations that do not apply to fields."""

from dataclasses import replace

import numpy as np
import pytest

import pysplatio as sio
from pysplatio.fields import OccupancyGrid
from pysplatio.fields.serialization import deserialize_field, serialize_field
from pysplatio.runtime.errors import ContentError, ErrorCode
from tests.support.fields import CUBE_BOUNDS, make_field_scene, make_random_hash_grid, make_random_network

NETWORK = make_random_network()
HASH_GRID = make_random_hash_grid()
FIELD = sio.Field(NETWORK, CUBE_BOUNDS)

# For each case, the invalid call and a pattern for the parameters and values that its error must name.
INVALID_CALLS = {
    "input_width_mismatch": (lambda: replace(NETWORK, position=sio.Frequencies([1])), r"'a'.* 27 .* 9 "),
    "layers_out_of_order": (lambda: replace(NETWORK, layers=dict(reversed(NETWORK.layers.items()))), "'color'.*'view'"),
    "view_dependent_density": (
        lambda: replace(NETWORK, layers={"density": sio.Layer("direction", np.ones((1, 15)))}),
        "'density'.*'direction'",
    ),
    "nan_weight": (lambda: sio.Layer("a", [[np.nan]]), "weight.*NaN"),
    "hashed_size_not_power_of_two": (lambda: replace(HASH_GRID, sizes=[64, 216, 255, 257]), r"sizes\[2\].*255"),
    "dense_level_too_small": (lambda: replace(HASH_GRID, scales=[3.5, 4, 5, 6]), r"scale=3\.5, side=4"),
    "inverted_bounds": (lambda: sio.Field(NETWORK, CUBE_BOUNDS[::-1]), "bounds"),
    "nonuniform_scale": (lambda: sio.transform(make_field_scene(FIELD), np.diag([1, 2, 1])), "to_model"),
    "crop": (lambda: sio.crop(make_field_scene(FIELD), box=CUBE_BOUNDS), "Gaussians"),
    "field_passed_as_splats": (lambda: sio.Scene(FIELD), "field="),
}


@pytest.mark.parametrize(("call", "pattern"), INVALID_CALLS.values(), ids=INVALID_CALLS)
def test_invalid_call_raises_usage_error(call, pattern):
    with pytest.raises(sio.UsageError, match=pattern) as raised:
        call()
    assert raised.value.code == ErrorCode.INVALID_ARGUMENT


@pytest.mark.parametrize(
    ("section", "changes", "expected_code", "pattern"),
    [
        ("sampling", {"near": -1}, ErrorCode.INVALID_CONTENT, "near=-1"),
        ("sampling", {"style": "x" * 10_000}, ErrorCode.INVALID_CONTENT, "style"),
        ("sampling", {"counts": [64] * 10_000}, ErrorCode.LIMIT_EXCEEDED, "counts"),
        ("network", {"direction": {"type": "wavelets"}}, ErrorCode.UNSUPPORTED_CONTENT, "wavelets"),
        ("network", {"direction": {"type": None}}, ErrorCode.UNSUPPORTED_CONTENT, "type None"),
        ("network", {"direction": {"type": "harmonics"}}, ErrorCode.INVALID_CONTENT, "degree"),
    ],
)
def test_invalid_description_raises_short_content_error(section, changes, expected_code, pattern):
    description, arrays = serialize_field(FIELD)
    description[section] |= changes
    with pytest.raises(ContentError, match=pattern) as raised:
        deserialize_field(description, arrays.__getitem__)
    assert raised.value.code == expected_code
    assert len(str(raised.value)) < 200


def test_integer_cutout_is_converted_to_a_mask_and_round_trips():
    cutout = np.arange(8).reshape(2, 2, 2) % 2
    occupancy = OccupancyGrid(np.ones((2, 2, 2)), corner=np.zeros(3), cell=1, step=0.5, cutout=cutout)
    description, arrays = serialize_field(replace(FIELD).set_occupancy_grid(occupancy))
    restored = deserialize_field(description, arrays.__getitem__)
    assert np.array_equal(restored.occupancy.cutout, cutout)
