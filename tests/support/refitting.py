"""A scene that refitting can reduce a lot, and a streamed SOG that is made from it."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import pysplatio as sio
from tests.support.compression import compare_quickly, compress_quickly
from tests.support.scenes import make_random_splats, make_splats_at_points, sample_sphere_points


def make_smooth_sphere_scene(count=2500):
    """Return a sphere whose SH coefficients vary slowly, so that far fewer Gaussians could represent it."""
    points = sample_sphere_points(count)
    splats = make_splats_at_points(points, (0.07, 0.06, 0.04), opacity=0.5)
    splats.quats = make_random_splats(count).quats
    dc_sh = np.sin(4 * points[:, None, ::-1])
    higher_sh = 0.15 * np.sin(2 * points @ np.random.default_rng(0).normal(size=(3, 24))).reshape(count, 8, 3)
    splats.sh = np.hstack([dc_sh, higher_sh]).astype(np.float32)
    return sio.Scene(splats)


SMOOTH_SPHERE_SCENE = make_smooth_sphere_scene()


def measure_smooth_sphere_psnr(path, **read_options):
    """Return the PSNR of a compressed file against `SMOOTH_SPHERE_SCENE`."""
    return compare_quickly(SMOOTH_SPHERE_SCENE, sio.load(path, **read_options))["psnr"]


class StreamedSog(NamedTuple):
    index_path: Path
    report: dict


@pytest.fixture
def streamed_sog(tmp_path):
    """`SMOOTH_SPHERE_SCENE` at 36 dB, with three levels of detail. Each level fits in one leaf."""
    index_path = tmp_path / "streamed" / "lod-meta.json"
    return StreamedSog(index_path, compress_quickly(SMOOTH_SPHERE_SCENE, index_path, levels=3, psnr=36))
