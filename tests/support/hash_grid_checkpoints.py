"""Random hash-grid models in the layouts of tiny-cuda-nn, and a NumPy reference for their outputs."""

from typing import NamedTuple

import numpy as np

import pysplatio as sio
from pysplatio.geometry.vectors import normalize_vectors
from tests.support.fields import compute_reference_encoding

GRID_QUERY_POINTS = np.random.default_rng(0).uniform(-0.9, 0.9, (200, 3))
GRID_QUERY_DIRECTIONS = normalize_vectors(GRID_QUERY_POINTS[::-1])
# The test grid has three levels, of 4, 8 and 16 vertices per side, and at most 2**9 entries per level. The first two
# levels are dense, and the third is hashed.
GRID_LEVEL_SIZES = [64, 512, 512]
GRID_ENTRY_COUNT = sum(GRID_LEVEL_SIZES)
DENSITY_GRID_RESOLUTION = 128


class NgpSnapshot(NamedTuple):
    """The MessagePack map of an Instant-NGP snapshot, and the arrays that are packed into it."""

    config: dict
    density_weights: list[np.ndarray]
    color_weights: list[np.ndarray]
    table: np.ndarray
    density_cascades: np.ndarray


def make_random_parameters(dtype, *shapes):
    rng = np.random.default_rng(len(shapes))
    return [rng.normal(0, 0.3, shape).astype(dtype) for shape in shapes]


def flatten_parameters(*arrays):
    return np.concatenate([array.ravel() for array in arrays])


def compute_grid_features(table, unit_cube_points):
    """Encode (N, 3) points in [0, 1] with the test grid."""
    grid = sio.HashGrid(table, [[0] * 3, [1] * 3], scales=[3, 7, 15], sides=[4, 8, 0], sizes=GRID_LEVEL_SIZES)
    return compute_reference_encoding(grid, unit_cube_points)


def pad_columns(values, width, fill_value):
    return np.pad(values, ((0, 0), (0, width - values.shape[1])), constant_values=fill_value)


def evaluate_mlp(inputs, weights):
    """Evaluate an MLP without biases, with a ReLU after each layer but the last."""
    *hidden_weights, output_weight = weights
    activations = inputs
    for weight in hidden_weights:
        activations = (activations @ weight.T).clip(0)
    return activations @ output_weight.T


def evaluate_color_mlp(inputs, weights):
    logits = evaluate_mlp(inputs, weights)[:, :3]
    return 1 / (1 + np.exp(-logits))


def make_ngp_snapshot():
    """Return a snapshot with an aabb_scale of 2, a dataset scale of 0.8 and one camera."""
    *weights, table = make_random_parameters("f2", (16, 16), (16, 16), (16, 32), (16, 16), (GRID_ENTRY_COUNT, 4))
    # Untrained, below the threshold, and occupied.
    cell_values = np.array([-1, 0.001, 0.3], "f2")
    density_cascades = np.random.default_rng(0).choice(cell_values, (2, DENSITY_GRID_RESOLUTION**3))
    mlp_config = {"otype": "FullyFusedMLP", "activation": "ReLU", "n_neurons": 16, "n_hidden_layers": 1}
    # The camera is at (3, 0, 0) in the dataset's coordinates, and looks along -X with Z up.
    pose = [[1, 0, 0, 0.5], [0, -1, 0, 0.5], [0, 0, -1, 3 * 0.8 + 0.5]]
    dataset = {
        "scale": 0.8,
        "offset": [0.5] * 3,
        "xforms": [{"start": pose}],
        "metadata": [{"focal_length": [50, 50], "principal_point": [0.5, 0.5], "resolution": [40, 30]}],
        "paths": ["a.png"],
    }
    config = {
        "dir_encoding": {
            "otype": "Composite",
            "nested": [{"otype": "SphericalHarmonics", "degree": 4}, {"otype": "Identity"}],
        },
        "encoding": {
            "n_levels": 3,
            "n_features_per_level": 4,
            "log2_hashmap_size": 9,
            "base_resolution": 4,
            "otype": "HashGrid",
            "per_level_scale": 2.0,
        },
        "network": mlp_config,
        "rgb_network": mlp_config,
        "snapshot": {
            "version": 1,
            "mode": "Nerf",
            "params_type": "__half",
            "params_binary": flatten_parameters(*weights, table).tobytes(),
            "density_grid_binary": density_cascades.tobytes(),
            "nerf": {"aabb_scale": 2, "dataset": dataset},
        },
    }
    return NgpSnapshot(
        config, density_weights=weights[:2], color_weights=weights[2:], table=table, density_cascades=density_cascades
    )
