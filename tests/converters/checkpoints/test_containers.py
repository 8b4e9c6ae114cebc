import argparse
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

import pysplatio as sio
from pysplatio.converters.checkpoints.containers import open_checkpoint
from tests.support.splat_checkpoints import PARAMETRIZE_TORCH_CONTAINERS

NERFACTO_RUN_DIRECTORY = Path(__file__).parents[2] / "fixtures" / "nerfacto"


@pytest.mark.peer
@PARAMETRIZE_TORCH_CONTAINERS
def test_every_dtype_and_stride_matches_pytorch(torch, tmp_path, use_zip_format):
    base = torch.arange(120.0).reshape(4, 5, 6) / 7
    parameter = torch.nn.Parameter(base)
    tensors = {
        "permuted": base.permute(2, 0, 1),
        "sliced": base[1:, ::2, 3],
        "scalar": base[2, 2, 2],
        "empty": base[:0],
        "broadcast": base[0, 0].expand(3, 6),
        "parameter": parameter,
    }
    for dtype_name in ("half", "bfloat16", "double", "int64", "uint8", "bool"):
        tensors[dtype_name] = base.to(getattr(torch, dtype_name))
    optimizer = torch.optim.Adam([parameter])
    optimizer.state[parameter] = {"step": 1}
    state = {
        "module": tensors,
        "learning_rate": np.float64(0.5),
        "array": np.eye(2),
        "arguments": argparse.Namespace(dataset_type="llff"),
        "path": Path(),
        "scheduler": torch.optim.lr_scheduler.MultiStepLR(optimizer, [2, 4]),
    }
    torch.save(state, tmp_path / "a", _use_new_zipfile_serialization=use_zip_format)

    checkpoint = open_checkpoint(tmp_path / "a")

    for name, tensor in tensors.items():
        assert np.array_equal(checkpoint[name], tensor.detach().double().numpy()), name
    assert checkpoint.entries["learning_rate"] == 0.5
    assert checkpoint.entries["arguments.dataset_type"] == "llff"
    assert np.array_equal(checkpoint["array"], np.eye(2))


@pytest.mark.parametrize("trial_count", [30, pytest.param(150, marks=pytest.mark.slow)])
def test_corrupt_pickle_raises_only_file_error(tmp_path, trial_count):
    with zipfile.ZipFile(next(NERFACTO_RUN_DIRECTORY.glob("*/*.ckpt"))) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    rng = np.random.default_rng(0)
    rejected_count = 0
    for _ in range(trial_count):
        with zipfile.ZipFile(tmp_path / "a", "w") as archive:
            for name, data in members.items():
                mutated = bytearray(data)
                if name.endswith(".pkl"):
                    mutated[rng.integers(len(data))] = rng.integers(256)
                archive.writestr(name, bytes(mutated))
        try:
            sio.load(tmp_path / "a")
        except sio.FileError:
            rejected_count += 1
    assert rejected_count > trial_count / 3


def test_loading_does_not_import_pytorch():
    program = (
        f"import sys, pysplatio; pysplatio.load({str(NERFACTO_RUN_DIRECTORY)!r}); sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
