"""Small workloads and a small scene for testing `compress` and `compare`."""

import numpy as np
import pytest

import pysplatio as sio
from pysplatio.compression.config import CompressionConfig, ViewCounts
from pysplatio.converters.options import ReadOptions
from pysplatio.io.saving import SceneWriter, build_write_options
from pysplatio.operations.compare import compare_with_config
from pysplatio.operations.compress import CompressionOptions, compress_with_config
from tests.support.scenes import make_random_splats, make_splats_at_points, sample_sphere_points

SMALL_CONFIG = CompressionConfig(
    view_side_pixels=96,
    high_resolution_size=(160, 90),
    orbit_views=ViewCounts(sensitivity=24, validation=12),
    close_up_views=ViewCounts(sensitivity=12, validation=4),
    below_views=ViewCounts(sensitivity=10, validation=4),
    above_views=ViewCounts(sensitivity=4, validation=0),
    far_views=ViewCounts(sensitivity=2, validation=0),
    free_space_grid_resolution=32,
    refit_step_count=500,
    lod_refit_step_count=150,
    decimation_round_count=4,
)


def compress_quickly(
    source, output, *, config=SMALL_CONFIG, engine=None, force=False, progress=None, watch=None, **keywords
):
    """Do what `sio.compress` does, with small workloads."""
    writer = SceneWriter(output, build_write_options(output, engine=engine, force=force))
    options = CompressionOptions(**keywords)
    return compress_with_config(source, ReadOptions(), writer, options, config=config, progress=progress, watch=watch)


def compare_quickly(first, second):
    """Do what `sio.compare` does, with the views of `compress_quickly`."""
    return compare_with_config(first, second, None, ReadOptions(), config=SMALL_CONFIG)


def make_glossy_sphere_scene(count=1500):
    """Return a sphere of Gaussians with random rotations and random SH of degree 2."""
    splats = make_splats_at_points(sample_sphere_points(count), (0.07, 0.05, 0.03))
    splats.quats = make_random_splats(count).quats
    higher_sh = np.random.default_rng(0).normal(0, 0.08, (count, 8, 3))
    splats.sh = np.hstack([splats.sh, higher_sh]).astype(np.float32)
    return sio.Scene(splats)


@pytest.fixture(scope="module")
def glossy_sphere_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("glossy_sphere") / "sphere.ply"
    sio.save(make_glossy_sphere_scene(), path)
    return path
