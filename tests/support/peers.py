"""Compares our readers with those of splat-transform, the peer implementation."""

import pysplatio as sio
from tests.support.rendering import compute_render_psnr

MIN_PSNR_DB = 45


def assert_peer_reads_same_scene(splat_transform, path, output_directory, *peer_arguments, **read_options):
    """Assert that splat-transform decodes the file at `path` as we do, and return our scene and the peer's."""
    peer_path = output_directory / "peer.ply"
    splat_transform(*peer_arguments, path, peer_path)
    scene = sio.load(path, **read_options)
    peer_scene = sio.load(peer_path)
    assert len(scene.splats) == len(peer_scene.splats)
    assert scene.splats.sh_degree == peer_scene.splats.sh_degree
    assert scene.mode == peer_scene.mode
    assert compute_render_psnr(scene, peer_scene, sio.auto_camera(scene, (512, 512))) > MIN_PSNR_DB
    return scene, peer_scene
