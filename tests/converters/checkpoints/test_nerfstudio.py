import json

import numpy as np
import pytest

import pysplatio as sio
from tests.support.scenes import make_random_splats
from tests.support.splat_checkpoints import assert_splats_identical, make_gsplat_tensors

SPLATFACTO_CONFIG = """\
!!python/object:a.B
data: !!python/object/apply:pathlib.PosixPath
- photos
- a
pipeline:
  model:
    rasterize_mode: antialiased
"""


def write_splatfacto_run(torch, working_directory, splats, tensor_prefix):
    """Write a run and its dataset of one camera under `working_directory`, and return the run directory."""
    run_directory = working_directory / "outputs/a/splatfacto/day"
    (run_directory / "nerfstudio_models").mkdir(parents=True)
    tensors = make_gsplat_tensors(torch, splats)
    parameters = {
        "means": tensors["means"],
        "scales": tensors["scales"],
        "quats": tensors["quats"],
        "opacities": tensors["opacities"][:, None],
        "features_dc": tensors["sh0"][:, 0],
        "features_rest": tensors["shN"],
    }
    pipeline = {f"_model.{tensor_prefix}{name}": tensor for name, tensor in parameters.items()}
    pipeline["_model.lpips.net.w"] = tensors["means"]
    torch.save({"step": 9, "pipeline": pipeline}, run_directory / "nerfstudio_models/step-000000009.ckpt")
    (run_directory / "config.yml").write_text(SPLATFACTO_CONFIG)
    dataparser_transform = {"transform": [[0, -1, 0, 1], [1, 0, 0, 0], [0, 0, 1, 0]], "scale": 0.5}
    (run_directory / "dataparser_transforms.json").write_text(json.dumps(dataparser_transform))

    dataset_directory = working_directory / "photos/a"
    dataset_directory.mkdir(parents=True)
    transforms = {
        "frames": [{"transform_matrix": [[1, 0, 0, 2], [0, 1, 0, 4], [0, 0, 1, 6]], "w": 4, "h": 3, "fl_x": 5}],
        "applied_transform": [[0, 1, 0, 0], [1, 0, 0, 0], [0, 0, -1, 0]],
    }
    (dataset_directory / "transforms.json").write_text(json.dumps(transforms))
    return run_directory


@pytest.mark.peer
@pytest.mark.parametrize(("tensor_prefix", "sh_degree"), [("gauss_params.", 2), ("", 2), ("gauss_params.", 0)])
def test_splatfacto_is_read_with_its_cameras_and_dataset_transform(torch, tmp_path, tensor_prefix, sh_degree):
    splats = make_random_splats(degree=sh_degree)
    run_directory = write_splatfacto_run(torch, tmp_path, splats, tensor_prefix)

    scene = sio.load(run_directory)
    if sh_degree > 0:
        assert_splats_identical(scene.splats, splats)
    else:
        np.testing.assert_allclose(scene.splats.colors, torch.sigmoid(torch.tensor(splats.sh[:, 0])), atol=1e-6)
    assert scene.mode.filter == "antialiased"
    assert scene.up == (0, 0, 1)
    np.testing.assert_allclose(scene.cameras[0].position, (-0.5, 2, -3))

    # The dataset's coordinates can still be restored after an edit and a conversion.
    sio.convert(run_directory, tmp_path / "a.splatio", rotate=(10, 20, 30))
    restored = sio.load(tmp_path / "a.splatio", dataset_frame=True)
    np.testing.assert_allclose(restored.cameras[0].position, (4, 2, -6))
    np.testing.assert_allclose(restored.splats.means[:, 0], 2 * splats.means[:, 1], atol=1e-5)
