"""Writes a streamed SOG whose tree has several leaves and parts, from a few hundred Gaussians."""

import json

import numpy as np

from pysplatio.converters.options import QuantizationSettings, WriteOptions
from pysplatio.converters.sog.lod_writer import LodTreeConfig, write_streamed_sog
from pysplatio.scene import SceneSource

SMALL_TREE_CONFIG = LodTreeConfig(max_splats_per_leaf=100, max_splats_per_part=250)


def make_level_quantization(scene, coarser_scenes=()):
    """Return settings like those of `compress`, with the same precision for every Gaussian."""
    splat_count = len(scene.splats)
    return QuantizationSettings(
        position_steps=np.full(splat_count, 1e-4, np.float32),
        palette_weights=np.ones(splat_count, np.float32),
        coarser_lods=[(coarser, make_level_quantization(coarser)) for coarser in coarser_scenes],
    )


def save_with_small_tree(scene, directory, quantization=None):
    """Write a streamed SOG with SMALL_TREE_CONFIG, and return its parsed lod-meta.json."""
    options = WriteOptions("lod-meta.json", version=2, quantization=quantization)
    files = write_streamed_sog(SceneSource.from_scene(scene), options, SMALL_TREE_CONFIG)
    for file_name, data in files.items():
        path = directory / file_name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    return json.loads(files["lod-meta.json"])
