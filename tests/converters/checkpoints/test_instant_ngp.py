import gzip
from functools import partial

import msgpack
import numpy as np
import pytest

import pysplatio as sio
from pysplatio.geometry.spherical_harmonics import evaluate_sh_basis
from pysplatio.runtime.errors import ErrorCode
from tests.support.hash_grid_checkpoints import (
    DENSITY_GRID_RESOLUTION,
    GRID_QUERY_DIRECTIONS,
    GRID_QUERY_POINTS,
    compute_grid_features,
    evaluate_color_mlp,
    evaluate_mlp,
    make_ngp_snapshot,
    pad_columns,
)

# Instant-NGP's (x, y, z) are the dataset's (y, z, x).
NGP_AXIS_ORDER = [1, 2, 0]


def compute_morton_indices(cells):
    """Interleave the bits of (N, 3) cell coordinates, with x as the least significant axis."""
    return sum(((cells[:, axis] >> bit) & 1) << (3 * bit + axis) for bit in range(7) for axis in range(3))


@pytest.fixture(scope="module")
def snapshot():
    return make_ngp_snapshot()


@pytest.mark.parametrize("encode", [bytes, partial(gzip.compress, compresslevel=1)], ids=["msgpack", "ingp"])
def test_field_and_cameras_are_in_the_dataset_coordinates(tmp_path, snapshot, encode):
    (tmp_path / "a").write_bytes(encode(msgpack.packb(snapshot.config)))
    scene = sio.load(tmp_path / "a")

    dataset_scale = 0.8
    ngp_points = (dataset_scale * GRID_QUERY_POINTS + 0.5)[:, NGP_AXIS_ORDER]
    cascade_indices = (np.abs(ngp_points - 0.5).max(axis=1) > 0.5).astype(int)
    cascade_points = (ngp_points - 0.5) / 2.0 ** cascade_indices[:, None] + 0.5
    cells = (cascade_points * DENSITY_GRID_RESOLUTION).astype(int)
    is_occupied = snapshot.density_cascades[cascade_indices, compute_morton_indices(cells)] > 0.01
    # The points must sample occupied and empty cells, and both cascades.
    assert 0.2 < is_occupied.mean() < 0.5
    assert 0.2 < cascade_indices.mean() < 0.8

    # With an aabb_scale of 2, the grid fills [-0.5, 1.5].
    features = compute_grid_features(snapshot.table, (ngp_points + 0.5) / 2)
    density_outputs = evaluate_mlp(pad_columns(features, 16, fill_value=0), snapshot.density_weights)
    expected_density = np.where(is_occupied, dataset_scale * np.exp(density_outputs[:, 0]), 0)
    np.testing.assert_allclose(scene.field.density(GRID_QUERY_POINTS), expected_density, rtol=1e-3)

    color_inputs = np.hstack([density_outputs, evaluate_sh_basis(GRID_QUERY_DIRECTIONS[:, NGP_AXIS_ORDER], 3)])
    expected_color = evaluate_color_mlp(color_inputs, snapshot.color_weights)
    np.testing.assert_allclose(scene.field.color(GRID_QUERY_POINTS, GRID_QUERY_DIRECTIONS), expected_color, atol=1e-4)

    (camera,) = scene.cameras
    expected_camera = sio.Camera.look_at((3, 0, 0), (0, 0, 0), up=(0, 0, 1))
    np.testing.assert_allclose(camera.world_to_camera, expected_camera.world_to_camera, atol=1e-9)
    assert camera.cx == 20
    assert camera.name == "a.png"
    assert scene.up == (0, 0, 1)


@pytest.mark.parametrize(
    ("section", "key", "value"),
    [("snapshot", "mode", "Sdf"), ("encoding", "interpolation", "Smoothstep"), ("network", "activation", "Sine")],
)
def test_unsupported_setting_is_rejected(tmp_path, snapshot, section, key, value):
    config = snapshot.config | {section: snapshot.config[section] | {key: value}}
    (tmp_path / "a.msgpack").write_bytes(msgpack.packb(config))
    with pytest.raises(sio.FileError, match=f"{key}.*{value}") as raised:
        sio.load(tmp_path / "a.msgpack")
    assert raised.value.code == ErrorCode.UNSUPPORTED_CONTENT
