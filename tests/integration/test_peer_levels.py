"""Checks that splat-transform reads the levels of detail that `compress` writes."""

import pytest

from tests.support.lod_trees import make_level_quantization, save_with_small_tree
from tests.support.peers import assert_peer_reads_same_scene
from tests.support.scenes import make_random_scene


@pytest.mark.peer
def test_splat_transform_reads_every_level(splat_transform, streamed_sog, tmp_path):
    for level in range(3):
        assert_peer_reads_same_scene(splat_transform, streamed_sog.index_path, tmp_path, "-L", level, level=level)


@pytest.mark.peer
def test_splat_transform_reads_every_level_of_a_tree_with_several_leaves(splat_transform, tmp_path):
    scenes = [make_random_scene(splat_count, seed=splat_count) for splat_count in (600, 300, 150)]
    index_path = tmp_path / "streamed" / "lod-meta.json"
    save_with_small_tree(scenes[0], index_path.parent, make_level_quantization(scenes[0], scenes[1:]))
    for level in range(len(scenes)):
        assert_peer_reads_same_scene(splat_transform, index_path, tmp_path, "-L", level, level=level)
