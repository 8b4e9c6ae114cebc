"""nerfstudio's fields, compared with its own outputs (PyTorch build) and with a NumPy reference (tiny-cuda-nn)."""

from itertools import product
from pathlib import Path

import numpy as np
import pytest

import pysplatio as sio
from pysplatio.converters.checkpoints.nerfstudio_fields import compute_torch_level_scales
from pysplatio.converters.checkpoints.tcnn import TcnnGridConfig
from pysplatio.geometry.spherical_harmonics import evaluate_sh_basis
from pysplatio.scene.camera import convert_opengl_pose
from tests.support.hash_grid_checkpoints import (
    GRID_ENTRY_COUNT,
    GRID_QUERY_DIRECTIONS,
    GRID_QUERY_POINTS,
    compute_grid_features,
    evaluate_color_mlp,
    evaluate_mlp,
    flatten_parameters,
    make_random_parameters,
    pad_columns,
)
from tests.support.metrics import compute_psnr

# Written by make_nerfstudio.py in that directory.
FIXTURES_DIRECTORY = Path(__file__).parents[2] / "fixtures"


def load_expected_outputs(method):
    return np.load(FIXTURES_DIRECTORY / method / "expected.npz")


def compute_render_psnr(method, exact):
    """Render the fixture's view, and compare it with the image that nerfstudio rendered."""
    expected = load_expected_outputs(method)
    expected_image = expected["picture"]
    assert expected_image.std() > 0.1
    focal_length = float(expected["focal"])
    world_to_camera = convert_opengl_pose(expected["pose"].astype(float))
    camera = sio.Camera(world_to_camera, fx=focal_length, fy=focal_length, cx=16, cy=16, width=32, height=32)
    frame = sio.render(sio.load(FIXTURES_DIRECTORY / method), camera, exact=exact)
    return compute_psnr(frame.rgb, expected_image)


@pytest.mark.parametrize("method", ["nerfacto", "instant-ngp", "vanilla-nerf"])
def test_density_and_color_match_nerfstudio(method):
    field = sio.load(FIXTURES_DIRECTORY / method).field
    expected = load_expected_outputs(method)
    points = expected["points"]
    directions = expected["ways"]
    assert expected["density"].max() > 1
    np.testing.assert_allclose(field.density(points), expected["density"], rtol=5e-3, atol=1e-4)
    np.testing.assert_allclose(field.color(points, directions), expected["color"], atol=1e-3)


# The expected image of instant-ngp was rendered with another sampler than ours, hence its lower threshold.
@pytest.mark.parametrize(("method", "min_psnr"), [("nerfacto", 65), ("instant-ngp", 45), ("vanilla-nerf", 65)])
def test_exact_render_matches_nerfstudio(method, min_psnr):
    assert compute_render_psnr(method, exact=True) > min_psnr


# Building the occupancy grid takes seconds for a field that has no support grid.
@pytest.mark.parametrize(
    "method",
    [
        "instant-ngp",
        pytest.param("nerfacto", marks=pytest.mark.slow),
        pytest.param("vanilla-nerf", marks=pytest.mark.slow),
    ],
)
def test_default_render_approximates_nerfstudio(method):
    assert compute_render_psnr(method, exact=False) > 33


@pytest.mark.peer
def test_level_scales_are_rounded_as_in_pytorch(torch):
    for level_count, log2_max_resolution in product((2, 5, 8, 12, 16), range(6, 14)):
        grid_config = TcnnGridConfig.from_resolution_range(
            level_count,
            features_per_level=2,
            log2_hashmap_size=19,
            base_resolution=16,
            max_resolution=2**log2_max_resolution,
        )
        expected = torch.floor(16 * np.float64(grid_config.per_level_scale) ** torch.arange(level_count))
        assert compute_torch_level_scales(grid_config) == expected.tolist()


def pack_tcnn_parameters(version, table, base_weights, color_weights):
    """Return the flat parameter arrays under the names that a version of nerfstudio gives them."""
    if version == "0.3.1":
        return {
            "mlp_base.params": flatten_parameters(*base_weights, table),
            "mlp_head.params": flatten_parameters(*color_weights),
        }
    if version == "0.3.4":
        return {
            "mlp_base.0.tcnn_encoding.params": flatten_parameters(table),
            "mlp_base.1.tcnn_encoding.params": flatten_parameters(*base_weights),
            "mlp_head.tcnn_encoding.params": flatten_parameters(*color_weights),
        }
    return {
        "mlp_base.model.params": flatten_parameters(*base_weights, table),
        "mlp_head.tcnn_encoding.params": flatten_parameters(*color_weights),
    }


@pytest.mark.parametrize("version", ["1.0", "0.3.4", "0.3.1"])
def test_nerfacto_matches_reference_in_each_tiny_cuda_nn_layout(tmp_path, version):
    table, *weights, appearance_embeddings = make_random_parameters(
        "f4", (GRID_ENTRY_COUNT, 2), (64, 16), (16, 64), (64, 64), (64, 64), (16, 64), (5, 32)
    )
    base_weights = weights[:2]
    color_weights = weights[2:]
    state = pack_tcnn_parameters(version, table, base_weights, color_weights) | {
        "aabb": np.array([[-1.0] * 3, [1] * 3]),
        "max_res": 16,
        "num_levels": 3,
        "log2_hashmap_size": 9,
        "embedding_appearance.embedding.weight": appearance_embeddings,
    }
    np.savez(tmp_path / "a.npz", **{f"_model.field.{name}": value for name, value in state.items()})
    (tmp_path / "config.yml").write_text("pipeline: {model: {base_res: 4, average_init_density: 0.5}}")

    # The grid fills the contracted space, [-2, 2]. An MLP that is a module of its own pads its input with ones.
    features = compute_grid_features(table, (GRID_QUERY_POINTS + 2) / 4)
    base_outputs = evaluate_mlp(pad_columns(features, 16, fill_value=1 if version == "0.3.4" else 0), base_weights)
    appearance = np.tile(appearance_embeddings.mean(axis=0), (len(GRID_QUERY_POINTS), 1))
    color_inputs = np.hstack([evaluate_sh_basis(GRID_QUERY_DIRECTIONS, 3), base_outputs[:, 1:], appearance])
    expected_color = evaluate_color_mlp(pad_columns(color_inputs, 64, fill_value=1), color_weights)

    field = sio.load(tmp_path / "a.npz").field
    np.testing.assert_allclose(field.density(GRID_QUERY_POINTS), 0.5 * np.exp(base_outputs[:, 0]), rtol=1e-3)
    np.testing.assert_allclose(field.color(GRID_QUERY_POINTS, GRID_QUERY_DIRECTIONS), expected_color, atol=1e-4)

    (tmp_path / "config.yml").write_text("pipeline: {model: {base_res: 5}}")
    with pytest.raises(sio.FileError, match=f"hash grid has {table.size:,} parameters"):
        sio.load(tmp_path / "a.npz")
