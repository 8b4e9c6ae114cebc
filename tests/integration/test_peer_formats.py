"""Checks that we read real files as splat-transform does, and that the formats' reference tools read our files."""

import json

import numpy as np
import pytest

import pysplatio as sio
from tests.support import plyfiles
from tests.support.compression import compare_quickly, compress_quickly
from tests.support.formats import FORMAT_VARIANTS
from tests.support.metrics import compute_file_psnr
from tests.support.peers import assert_peer_reads_same_scene
from tests.support.rendering import compute_render_psnr
from tests.support.scenes import make_random_scene

pytestmark = pytest.mark.peer

PEER_READABLE_FILES = [
    "yashica/brush.sog",
    "yashica/brush-v3.spz",
    "yashica/brush-v4.spz",
    "yashica/brush.glb",
    "yashica/brush.compressed.ply",
    "yashica/scaniverse-v2.spz",
    "yashica/brush-level0.ksplat",
    "yashica/brush-level1.ksplat",
    "yashica/brush-level2.ksplat",
    "playbot/3_0/meta.json",
    "bonsai.sog",
    "skull.sog",
    "rock-sog-v1/meta.json",
    "plant.splat",
    "odd/12-float-chunks.compressed.ply",
    "odd/train-3.splat",
    "odd/train-3.spz",
]
PEER_READABLE_VARIANTS = [name for name in FORMAT_VARIANTS if not name.startswith(("usd", "gltf", "glb with"))]


@pytest.mark.corpus
@pytest.mark.parametrize("name", PEER_READABLE_FILES)
def test_real_file_is_read_as_by_splat_transform(corpus, splat_transform, tmp_path, name):
    assert_peer_reads_same_scene(splat_transform, corpus / "splats" / name, tmp_path)


@pytest.mark.corpus
@pytest.mark.parametrize("level", [0, 4])
def test_real_streamed_sog_is_read_as_by_splat_transform(corpus, splat_transform, tmp_path, level):
    index_path = corpus / "splats/playbot/lod-meta.json"
    assert_peer_reads_same_scene(splat_transform, index_path, tmp_path, "-L", level, level=level)


# splat-transform cannot read the next four samples, so they are checked against their known contents.
@pytest.mark.corpus
def test_cesium_sample_has_its_node_transform_applied(corpus):
    # The only point is (1, 2, 3), which the node rotates to (1, 3, -2) in glTF's axes.
    assert sio.load(corpus / "splats/spec-samples/cesium-spz-basic.glb").splats.means.tolist() == [[-1, -3, -2]]


@pytest.mark.corpus
def test_legacy_gltf_sample_has_the_expected_gaussians(corpus):
    splats = sio.load(corpus / "splats/spec-samples/UnitSH_legacy.glb").splats
    assert len(splats) == 9
    assert splats.sh_degree == 3
    assert np.abs(splats.means).max() == 50


@pytest.mark.corpus
def test_khronos_conformance_sample_has_the_expected_scene(corpus):
    scene = sio.load(corpus / "splats/spec-samples/khr_conformance_matrix.glb")
    assert len(scene.splats) == 15
    assert scene.color_space == "linear"
    assert scene.cameras[0].position == pytest.approx((-4, -5, 6))
    # Each group of three Gaussians stores one value with three component types.
    assert scene.splats.quats[1:3] == pytest.approx(scene.splats.quats[[0, 0]], abs=0.01)


@pytest.mark.corpus
def test_arnold_usd_sample_has_the_expected_colors_and_opacities(corpus, usd):
    splats = sio.load(corpus / "splats/spec-samples/arnold-particlefield.usda").splats
    assert splats.colors[:3] == pytest.approx(np.eye(3), abs=1e-6)
    assert splats.opacities[3:] == pytest.approx([0.5, 0.8])


@pytest.mark.parametrize("variant_name", PEER_READABLE_VARIANTS)
def test_splat_transform_reads_saved_files(splat_transform, tmp_path, variant_name):
    name, save_options, max_sh_degree, _ = FORMAT_VARIANTS[variant_name]
    scene = make_random_scene(3000, degree=4)
    sio.save(scene, tmp_path / name, **save_options)
    _, peer_scene = assert_peer_reads_same_scene(splat_transform, tmp_path / name, tmp_path)
    assert compute_render_psnr(peer_scene, sio.with_sh_degree(scene, max_sh_degree)) > 30


@pytest.mark.parametrize("name", ["a.spz", "a.sog", "a.compressed.ply"])
def test_splat_transform_reads_compressed_files(splat_transform, glossy_sphere_path, tmp_path, name):
    compress_quickly(glossy_sphere_path, tmp_path / name, psnr=34)
    splat_transform(tmp_path / name, tmp_path / "peer.ply")
    assert compare_quickly(tmp_path / name, tmp_path / "peer.ply")["worst_psnr"] > 55


def test_sog_3_extra_columns_are_read_as_by_splat_transform(splat_transform, tmp_path):
    ramp = np.linspace(-2, 2, 300, dtype="f4")
    extras = {"id": np.arange(300, dtype="u4") * 999, "heat": ramp, "wet": ramp}
    columns = plyfiles.make_inria_columns(make_random_scene(degree=0).splats)
    plyfiles.write_ply_columns(tmp_path / "scene.ply", columns | extras)
    column_flags = ["--sog-blind", "id:u24,wet:unorm8[-2,2]", "--sog-blind", "heat:f16"]
    splat_transform("-g", "cpu", tmp_path / "scene.ply", tmp_path / "scene.sog", *column_flags)

    scene, peer_scene = assert_peer_reads_same_scene(splat_transform, tmp_path / "scene.sog", tmp_path)
    for name in extras:
        np.testing.assert_allclose(scene.splats.extras[name], peer_scene.splats.extras[name], atol=1e-6)


@pytest.mark.parametrize("version", [2, 3, 4])
def test_reference_spz_library_reads_saved_files_with_positions_beyond_2048(node, tmp_path, version):
    splats = make_random_scene(degree=4).splats
    splats.means[0] = (3000, -2100, 5)
    sio.save(sio.Scene(splats, sio.DrawingMode("antialiased")), tmp_path / "scene.spz", version=version)

    cloud = json.loads(node("read_spz.mjs", tmp_path / "scene.spz").splitlines()[-1])

    assert cloud["numPoints"] == 300
    assert cloud["shDegree"] == 4
    assert cloud["antialiased"]
    np.testing.assert_allclose(cloud["positions"], splats.means.ravel(), atol=2**-12)
    np.testing.assert_allclose(cloud["scales"], splats.log_scales.ravel(), atol=1 / 32)
    np.testing.assert_allclose(cloud["sh"], splats.sh[:, 1:].ravel(), atol=1 / 16)
    np.testing.assert_allclose(cloud["colors"], splats.sh[:, 0].ravel().clip(-10 / 3, 10 / 3), atol=0.014)
    peer_quats_wxyz = np.roll(np.reshape(cloud["rotations"], (-1, 4)), 1, axis=1)
    cosines = np.abs((peer_quats_wxyz * splats.quats).sum(axis=1)) / np.linalg.norm(splats.quats, axis=1)
    assert cosines.min() > (0.99 if version == 2 else 0.99999)


@pytest.mark.parametrize("splat_count", [0, 300])
@pytest.mark.parametrize("variant_name", ["glb", "gltf", "glb with spz"])
def test_khronos_validator_accepts_saved_gltf(node, tmp_path, variant_name, splat_count):
    name, save_options, _, _ = FORMAT_VARIANTS[variant_name]
    sio.save(make_random_scene(splat_count, degree=3), tmp_path / name, **save_options)
    issues = json.loads(node("validate_gltf.mjs", tmp_path / name))
    errors = [issue for issue in issues if issue["severity"] == 0]
    # The validator predates the extension, so it rejects the names of the extension's attributes.
    assert [error for error in errors if "/attributes/KHR_gaussian_splatting:" not in error["pointer"]] == []
    assert {error["code"] for error in errors} <= {"MESH_PRIMITIVE_INVALID_ATTRIBUTE"}


@pytest.mark.corpus
@pytest.mark.parametrize("scene_name", ["yashica", "donut"])
@pytest.mark.parametrize(
    ("suffix", "version"),
    [(".spz", 3), (".spz", 4), (".sog", 2), (".sog", 3), (".compressed.ply", None), (".glb", None)],
)
def test_saved_files_are_no_larger_and_no_worse_than_those_of_splat_transform(
    bench_scenes, splat_transform, tmp_path, scene_name, suffix, version
):
    source_path = bench_scenes / f"{scene_name}.ply"
    saved_path = tmp_path / f"saved{suffix}"
    peer_path = tmp_path / f"peer{suffix}"
    scene = sio.load(source_path)
    sio.save(scene, saved_path, version=version)
    version_flags = [f"--{suffix[1:]}-version", version] if version else []
    splat_transform("-g", "cpu", source_path, peer_path, *version_flags)

    assert saved_path.stat().st_size <= 1.02 * peer_path.stat().st_size
    assert compute_file_psnr(scene, saved_path) >= min(compute_file_psnr(scene, peer_path), 50) - 0.01
