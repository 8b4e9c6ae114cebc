"""The original NeRF and its PyTorch ports, compared with a NumPy reference."""

import numpy as np
import pytest

import pysplatio as sio
from pysplatio.runtime.errors import ErrorCode
from tests.support.nerf_checkpoints import (
    COARSE_SEED,
    FINE_SEED,
    NERF_QUERY_DIRECTIONS,
    NERF_QUERY_POINTS,
    TRUNK_DEPTH,
    make_original_nerf_network,
    save_keras_weights,
)

NERF_PYTORCH_LAYER_NAMES = [
    *(f"pts_linears.{index}" for index in range(TRUNK_DEPTH)),
    *("feature_linear", "views_linears.0", "rgb_linear", "alpha_linear"),
]
NERF_PL_LAYER_NAMES = [
    *(f"xyz_encoding_{index + 1}.0" for index in range(TRUNK_DEPTH)),
    *("xyz_encoding_final", "dir_encoding.0", "rgb.0", "sigma"),
]
NERF_PL_SKIP_LAYER_INDEX = 4


def make_state_dict(torch, layer_names, reference, prefix=""):
    state_dict = {}
    for name, layer in zip(layer_names, reference.layers, strict=True):
        state_dict[f"{prefix}{name}.weight"] = torch.tensor(layer.kernel.T.copy())
        state_dict[f"{prefix}{name}.bias"] = torch.tensor(layer.bias)
    return state_dict


def assert_matches_reference(field, reference):
    assert reference.density.any()
    np.testing.assert_allclose(field.density(NERF_QUERY_POINTS), reference.density, atol=1e-4)
    np.testing.assert_allclose(field.color(NERF_QUERY_POINTS, NERF_QUERY_DIRECTIONS), reference.color, atol=1e-4)


@pytest.fixture
def nerf_pl_state_dict(torch):
    state_dict = {}
    for prefix, seed in (("nerf_coarse.", COARSE_SEED), ("nerf_fine.", FINE_SEED)):
        reference = make_original_nerf_network(seed, NERF_PL_SKIP_LAYER_INDEX)
        state_dict |= make_state_dict(torch, NERF_PL_LAYER_NAMES, reference, prefix)
    return state_dict


@pytest.mark.parametrize("file_name", ["", "model_000200.npy", "model_fine_000200.npy"])
def test_keras_coarse_and_fine_networks_are_loaded_from_either_file(keras_run_directory, file_name):
    field = sio.load(keras_run_directory / file_name, ndc=False).field
    assert_matches_reference(field, make_original_nerf_network(FINE_SEED))
    coarse_density_layer = make_original_nerf_network(COARSE_SEED).layers[-1]
    assert np.array_equal(field.proposals[0].layers["density"].weight.T, coarse_density_layer.kernel)


def test_keras_network_without_view_directions_matches_reference(tmp_path):
    reference = make_original_nerf_network(seed=2, use_view_directions=False)
    save_keras_weights(tmp_path / "a.npy", reference.layers)
    assert_matches_reference(sio.load(tmp_path / "a.npy", ndc=False).field, reference)


@pytest.mark.peer
def test_nerf_pytorch_matches_reference(torch, tmp_path):
    coarse = make_original_nerf_network(COARSE_SEED)
    fine = make_original_nerf_network(FINE_SEED)
    state = {
        "network_fn_state_dict": make_state_dict(torch, NERF_PYTORCH_LAYER_NAMES, coarse),
        "network_fine_state_dict": make_state_dict(torch, NERF_PYTORCH_LAYER_NAMES, fine),
    }
    torch.save(state, tmp_path / "200000.tar")
    assert_matches_reference(sio.load(tmp_path / "200000.tar", ndc=False).field, fine)


@pytest.mark.peer
def test_nerf_pl_blender_run_matches_reference_and_hyperparameters(torch, tmp_path, nerf_pl_state_dict):
    hyperparameters = {"dataset_name": "blender", "N_importance": 192}
    torch.save({"state_dict": nerf_pl_state_dict, "hparams": hyperparameters}, tmp_path / "a")
    field = sio.load(tmp_path / "a").field
    assert_matches_reference(field, make_original_nerf_network(FINE_SEED, NERF_PL_SKIP_LAYER_INDEX))
    assert field.sampling == sio.Sampling(2, 6, (64, 192))
    assert field.background == (1, 1, 1)


@pytest.mark.peer
def test_nerf_pl_llff_run_uses_ndc_for_points_and_directions(torch, tmp_path, nerf_pl_state_dict):
    hyperparameters = {"dataset_name": "llff", "N_importance": 192}
    torch.save({"state_dict": nerf_pl_state_dict, "hyper_parameters": hyperparameters}, tmp_path / "a")
    field = sio.load(tmp_path / "a").field
    assert field.warp == "ndc"
    assert field.warped_directions


@pytest.mark.peer
def test_nerf_pl_variant_with_extra_tensors_is_rejected(torch, tmp_path, nerf_pl_state_dict):
    torch.save(nerf_pl_state_dict | {"nerf_fine.transient_sigma.0.weight": torch.ones(1, 8)}, tmp_path / "a")
    with pytest.raises(sio.FileError, match="transient_sigma") as raised:
        sio.load(tmp_path / "a")
    assert raised.value.code == ErrorCode.UNSUPPORTED_CONTENT


def test_error_for_incomplete_nerf_pl_network_names_the_missing_layer(tmp_path):
    reference = make_original_nerf_network(FINE_SEED, NERF_PL_SKIP_LAYER_INDEX)
    arrays = {}
    for name, layer in zip(NERF_PL_LAYER_NAMES, reference.layers, strict=True):
        if name != "sigma":
            arrays[f"{name}.weight"] = layer.kernel.T
            arrays[f"{name}.bias"] = layer.bias
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(sio.FileError, match=r"sigma\.weight") as raised:
        sio.load(tmp_path / "a.npz")
    assert raised.value.code == ErrorCode.INVALID_CONTENT
