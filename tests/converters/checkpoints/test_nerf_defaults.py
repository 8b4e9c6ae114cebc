import pytest

import pysplatio as sio
from tests.support.nerf_checkpoints import make_original_nerf_network, save_keras_weights


def test_unknown_dataset_type_requires_near_and_far(keras_run_directory):
    (keras_run_directory / "config.txt").write_text("dataset_type = deepvoxels")
    with pytest.raises(sio.FileError, match="deepvoxels") as raised:
        sio.load(keras_run_directory)
    assert "--near" in raised.value.hint


def test_assumed_lens_is_reported_and_can_be_overridden(keras_run_directory):
    (keras_run_directory / "config.txt").write_text("dataset_type = llff")
    summary = sio.info(keras_run_directory)
    assert summary["field"]["warp"] == "ndc"
    assert summary["field"]["far"] == 1
    assert "lens" in summary["provenance"]["assumed"][0]
    assert sio.load(keras_run_directory, lens=(400, 200, 300)).field.ndc == (1.5, 3)


def test_overrides_are_saved_and_changing_them_drops_the_occupancy_grid(tmp_path):
    layers = make_original_nerf_network(seed=0).layers
    # Saving builds the occupancy grid, which is much faster if the density is zero everywhere.
    density_layer = layers[-1]
    density_layer.bias[:] = -1000
    save_keras_weights(tmp_path / "a.npy", layers)
    path = tmp_path / "a.splatio"
    sio.convert(tmp_path / "a.npy", path, ndc=False, near=1, far=1.5, trained_on="#ff0000")

    field_summary = sio.info(path)["field"]
    assert (field_summary["near"], field_summary["far"]) == (1, 1.5)
    assert field_summary["background"] == [1, 0, 0]
    assert field_summary["bounds"][1] == [0.25] * 3
    assert sio.load(path, trained_on="#ff0000").field.occupancy is not None
    assert sio.load(path, far=3).field.occupancy is None
