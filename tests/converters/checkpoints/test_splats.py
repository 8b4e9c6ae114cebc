"""The checkpoints of gsplat and of the original 3DGS trainer."""

import json

import numpy as np
import pytest

import pysplatio as sio
from pysplatio.runtime.errors import ErrorCode
from tests.support.scenes import make_random_splats
from tests.support.splat_checkpoints import (
    PARAMETRIZE_TORCH_CONTAINERS,
    assert_splats_identical,
    make_gsplat_arrays,
    make_gsplat_tensors,
    save_gsplat_checkpoint,
)

SPLAT_COUNT = 300
GSPLAT_ARRAYS = make_gsplat_arrays(make_random_splats(SPLAT_COUNT))


@pytest.mark.peer
@PARAMETRIZE_TORCH_CONTAINERS
@pytest.mark.parametrize("sh_degree", [0, 3])
def test_gsplat_ranks_are_concatenated_and_none_may_be_missing(torch, tmp_path, use_zip_format, sh_degree):
    splats = make_random_splats(SPLAT_COUNT, degree=sh_degree)
    checkpoint_directory = tmp_path / "ckpts"
    checkpoint_directory.mkdir()
    config = "antialiased: true\nstrategy: !!python/object:gsplat.Strategy\n  absgrad: false\n"
    (tmp_path / "cfg.yml").write_text(config)
    # An earlier step, which must be ignored.
    save_gsplat_checkpoint(torch, splats[:5], checkpoint_directory / "ckpt_999_rank0.pt")
    rank_count = 3
    rows_per_rank = SPLAT_COUNT // rank_count
    for rank in range(rank_count):
        shard = splats[rank * rows_per_rank : (rank + 1) * rows_per_rank]
        save_gsplat_checkpoint(torch, shard, checkpoint_directory / f"ckpt_6999_rank{rank}.pt", use_zip_format)

    rank_path = checkpoint_directory / "ckpt_6999_rank1.pt"
    for path in (tmp_path, rank_path):
        scene = sio.load(path)
        assert_splats_identical(scene.splats, splats)
        assert scene.mode == sio.DrawingMode("antialiased", 0.3)

    rank_path.unlink()
    with pytest.raises(sio.FileError, match=rank_path.name) as raised:
        sio.load(tmp_path)
    assert raised.value.code == ErrorCode.MISSING_PART


def make_inria_model_state(torch, splats):
    """Return the tuple that `GaussianModel.capture` of the original trainer returns."""
    tensors = make_gsplat_tensors(torch, splats)
    tensors["opacities"] = tensors["opacities"][:, None]
    parameters = {name: torch.nn.Parameter(tensor) for name, tensor in tensors.items()}
    optimizer = torch.optim.Adam([{"params": [parameters["means"]], "lr": np.float32(2) * 0.1, "name": "xyz"}])
    parameters["means"].sum().backward()
    active_sh_degree = 3
    densification_statistics = [torch.zeros(len(splats)), torch.zeros(len(splats), 1), torch.zeros(len(splats), 1)]
    spatial_lr_scale = np.float32(4.5)
    return (
        active_sh_degree,
        *(parameters[name] for name in ("means", "sh0", "shN", "scales", "quats", "opacities")),
        *densification_statistics,
        optimizer.state_dict(),
        spatial_lr_scale,
    )


@pytest.mark.peer
@PARAMETRIZE_TORCH_CONTAINERS
def test_inria_checkpoint_is_read_from_its_run_directory(torch, tmp_path, use_zip_format):
    splats = make_random_splats(degree=3)
    model_state = make_inria_model_state(torch, splats)
    torch.save((model_state, 7000), tmp_path / "chkpnt7000.pth", _use_new_zipfile_serialization=use_zip_format)
    assert_splats_identical(sio.load(tmp_path).splats, splats)


@pytest.mark.peer
def test_inria_checkpoint_with_an_extra_item_is_rejected(torch, tmp_path):
    model_state = make_inria_model_state(torch, make_random_splats(degree=3))
    torch.save(((*model_state, torch.zeros(3)), 7000), tmp_path / "fork.pth")
    with pytest.raises(sio.FileError, match="13 items") as raised:
        sio.load(tmp_path / "fork.pth")
    assert raised.value.code == ErrorCode.UNSUPPORTED_CONTENT


def test_older_gsplat_2dgs_checkpoint_drops_the_third_scale(tmp_path):
    splats = make_random_splats()
    arrays = make_gsplat_arrays(splats)
    arrays["means3d"] = arrays.pop("means")
    np.savez(tmp_path / "a.npz", **arrays)
    (tmp_path / "cfg.json").write_text(json.dumps({"model_type": "2dgs", "normalize_world_space": False}))

    scene = sio.load(tmp_path / "a.npz")

    assert np.array_equal(scene.splats.log_scales, splats.log_scales[:, :2])
    assert scene.mode.filter == "2dgs"
    assert scene.up == (0, -1, 0)


def test_gsplat_tensors_are_read_from_safetensors_and_npz(tmp_path):
    from safetensors.numpy import save_file

    splats = make_random_splats()
    arrays = make_gsplat_arrays(splats)
    save_file({name: array.copy() for name, array in arrays.items()}, tmp_path / "a")
    np.savez_compressed(tmp_path / "b.npz", **arrays)
    for file_name in ("a", "b.npz"):
        assert_splats_identical(sio.load(tmp_path / file_name).splats, splats)


@pytest.mark.parametrize(
    ("arrays", "code", "pattern"),
    [
        ({"splats.features": np.ones(1), "splats.colors": np.ones(1)}, ErrorCode.UNSUPPORTED_CONTENT, "app_opt"),
        (GSPLAT_ARRAYS | {"motion": np.ones(SPLAT_COUNT)}, ErrorCode.UNSUPPORTED_CONTENT, r"motion \(300\)"),
        (GSPLAT_ARRAYS | {"quats": np.ones((SPLAT_COUNT - 1, 4))}, ErrorCode.INVALID_CONTENT, r"quats \(299 x 4\)"),
    ],
    ids=["appearance-network", "extra-tensor", "inconsistent-shapes"],
)
def test_unsupported_gsplat_variant_is_rejected(tmp_path, arrays, code, pattern):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(sio.FileError, match=pattern) as raised:
        sio.load(tmp_path / "a.npz")
    assert raised.value.code == code
