"""Small random networks with the architecture of the original NeRF, and a NumPy reference for their outputs."""

from typing import NamedTuple

import numpy as np
import pytest

from pysplatio.geometry.vectors import normalize_vectors

NERF_QUERY_POINTS = np.random.default_rng(0).uniform(-1, 1, (50, 3))
NERF_QUERY_DIRECTIONS = normalize_vectors(NERF_QUERY_POINTS[::-1])
TRUNK_DEPTH = 8
TRUNK_WIDTH = 16
# The seeds of the networks of the latest step in `keras_run_directory`.
COARSE_SEED = 0
FINE_SEED = 1


class DenseLayer(NamedTuple):
    """A Keras layer, whose kernel has shape (inputs, outputs)."""

    kernel: np.ndarray
    bias: np.ndarray


class ReferenceNerf(NamedTuple):
    """The layers in the authors' order, and the outputs for `NERF_QUERY_POINTS` and `NERF_QUERY_DIRECTIONS`."""

    layers: list[DenseLayer]
    density: np.ndarray
    color: np.ndarray


def compute_positional_encoding(vectors, octave_count):
    sinusoids = [function(vectors * 2**octave) for octave in range(octave_count) for function in (np.sin, np.cos)]
    return np.hstack([vectors, *sinusoids])


def make_original_nerf_network(seed, skip_layer_index=5, use_view_directions=True):
    """Return a random network whose trunk layer `skip_layer_index` also reads the encoded position."""
    rng = np.random.default_rng(seed)
    layers = []

    def apply_new_layer(inputs, output_width):
        kernel = rng.normal(0, 0.3, (inputs.shape[1], output_width)).astype(np.float32)
        bias = rng.normal(0, 0.3, output_width).astype(np.float32)
        layers.append(DenseLayer(kernel, bias))
        return inputs @ kernel + bias

    encoded_points = compute_positional_encoding(NERF_QUERY_POINTS, 3)
    hidden = encoded_points
    for layer_index in range(TRUNK_DEPTH):
        if layer_index == skip_layer_index:
            hidden = np.hstack([encoded_points, hidden])
        hidden = apply_new_layer(hidden, TRUNK_WIDTH).clip(0)
    if use_view_directions:
        features = apply_new_layer(hidden, TRUNK_WIDTH)
        encoded_directions = compute_positional_encoding(NERF_QUERY_DIRECTIONS, 2)
        view_hidden = apply_new_layer(np.hstack([features, encoded_directions]), TRUNK_WIDTH // 2).clip(0)
        color_logits = apply_new_layer(view_hidden, 3)
        raw_density = apply_new_layer(hidden, 1)
    else:
        color_logits, raw_density = np.split(apply_new_layer(hidden, 4), [3], axis=1)
    return ReferenceNerf(layers, density=raw_density[:, 0].clip(0), color=1 / (1 + np.exp(-color_logits)))


def save_keras_weights(path, layers):
    """Save the kernels and biases as the authors do: as a one-dimensional object array."""
    arrays = [array for layer in layers for array in layer]
    # The extra None keeps NumPy from trying to stack the arrays.
    np.save(path, np.array([*arrays, None], object)[:-1])


@pytest.fixture
def keras_run_directory(tmp_path):
    """A run of the authors' code without a config: both networks of step 200, and the coarse network of step 100."""
    for name, seed in (("model_000100", 9), ("model_000200", COARSE_SEED), ("model_fine_000200", FINE_SEED)):
        save_keras_weights(tmp_path / f"{name}.npy", make_original_nerf_network(seed).layers)
    return tmp_path
