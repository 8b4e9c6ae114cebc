"""Writes Gaussians in the layout of gsplat's trainer."""

import pytest

# Runs a test with PyTorch's ZIP format and with its legacy format.
PARAMETRIZE_TORCH_CONTAINERS = pytest.mark.parametrize("use_zip_format", [True, False], ids=["zip", "legacy"])


def make_gsplat_arrays(splats):
    return {
        "means": splats.means,
        "scales": splats.log_scales,
        "quats": splats.quats,
        "opacities": splats.opacity_logits,
        "sh0": splats.sh[:, :1],
        "shN": splats.sh[:, 1:],
    }


def make_gsplat_tensors(torch, splats):
    return {name: torch.tensor(array) for name, array in make_gsplat_arrays(splats).items()}


def save_gsplat_checkpoint(torch, splats, path, use_zip_format=True):
    parameters = torch.nn.ParameterDict(make_gsplat_tensors(torch, splats))
    torch.save({"step": 6999, "splats": parameters.state_dict()}, path, _use_new_zipfile_serialization=use_zip_format)


def assert_splats_identical(actual, expected):
    actual_attributes = actual.get_attributes()
    for name, array in expected.get_attributes().items():
        assert actual_attributes[name].tobytes() == array.tobytes(), name
