"""Tests on files that other tools wrote, and comparisons with the images that splat-transform renders."""

import numpy as np
import pytest
from PIL import Image

import pysplatio as sio
from pysplatio.runtime.errors import ErrorCode
from tests.support import plyfiles, reference
from tests.support.metrics import compute_evaluation_views, compute_psnr, compute_psnr_by_view_set
from tests.support.peer_arguments import convert_to_peer_axes, format_vector_argument
from tests.support.scenes import make_random_scene

UNCOMPRESSED_PLY_NAMES = [
    "donut",
    "yashica/brush",
    "odd/extra-column",
    "odd/trailing-bytes",
    "odd/train-1000",
    "odd/train-3",
]


def read_column_bytes(path):
    """Return the dtype and the raw bytes of each vertex column of a PLY file, by name."""
    return {name: (column.dtype, column.tobytes()) for name, column in plyfiles.read_ply_columns(path).items()}


def render_with_peer(splat_transform, path, eye, target, output_directory):
    """Render a scene file with splat-transform, with the default field of view and size of `Camera.look_at`."""
    image_path = output_directory / "peer.webp"
    splat_transform(
        path,
        image_path,
        *("--camera-pos", format_vector_argument(convert_to_peer_axes(eye))),
        *("--camera-target", format_vector_argument(convert_to_peer_axes(target))),
        *("--camera-fov", 50),
        *("--resolution", "1920x1080"),
        *("--webp-effort", 0),
    )
    return np.asarray(Image.open(image_path).convert("RGB")) / 255


@pytest.mark.corpus
@pytest.mark.slow
def test_default_compression_of_a_real_scene_meets_quality_and_size_bounds(bench_scenes, tmp_path):
    source_path = bench_scenes / "yashica.ply"
    output_path = tmp_path / "a.splatio"
    sio.compress(source_path, output_path)
    on_black, on_white, full_hd, close_up, from_below = compute_psnr_by_view_set(sio.load(source_path), output_path)
    assert on_black >= 41
    assert on_white >= 41
    assert full_hd >= 38
    assert close_up >= 34
    assert from_below >= 34
    assert output_path.stat().st_size < 105_000


@pytest.mark.corpus
@pytest.mark.parametrize("name", UNCOMPRESSED_PLY_NAMES)
def test_round_trip_through_native_format_preserves_every_ply_column_exactly(corpus, tmp_path, name):
    original_path = corpus / "splats" / f"{name}.ply"
    sio.convert(original_path, tmp_path / "scene.splatio")
    sio.convert(tmp_path / "scene.splatio", tmp_path / "restored.ply")
    assert read_column_bytes(tmp_path / "restored.ply") == read_column_bytes(original_path)


@pytest.mark.corpus
def test_trainer_input_is_rejected_as_a_point_cloud(corpus):
    with pytest.raises(sio.FileError, match="point cloud") as error:
        sio.load(corpus / "cameras/inria/input.ply")
    assert error.value.code == ErrorCode.NOT_A_SCENE


@pytest.mark.corpus
def test_inria_cameras_face_their_point_cloud(corpus):
    columns = plyfiles.read_ply_columns(corpus / "cameras/inria/input.ply")
    median_point = [*(np.median(columns[axis]) for axis in "xyz"), 1]
    cameras = sio.load_cameras(corpus / "cameras/inria/cameras.json")
    x, y, z, _ = np.array([camera.world_to_camera @ median_point for camera in cameras]).T
    is_in_view = np.hypot(x, y) < 0.75 * z
    assert is_in_view.mean() > 0.9


@pytest.mark.corpus
def test_nerf_synthetic_cameras_face_the_origin_with_z_up(corpus):
    cameras = sio.load_cameras(corpus / "nerf/lego-photos/transforms_test.json")
    assert len(cameras) == 200
    assert cameras[0].fx / cameras[0].width == pytest.approx(1111.111 / 800)
    for camera in cameras:
        assert camera.world_to_camera[:3, 3] == pytest.approx((0, 0, 4.031), abs=1e-3)
        down_direction = camera.rotation[1]
        assert down_direction[2] < 0


@pytest.mark.corpus
@pytest.mark.parametrize(("name", "size"), [("colmap", (1917, 1073)), ("nerfstudio/transforms.json", (480, 360))])
def test_colmap_and_nerfstudio_cameras_agree_on_the_down_direction(corpus, name, size):
    cameras = sio.load_cameras(corpus / "cameras" / name)
    assert {camera.size for camera in cameras} == {size}
    assert len({camera.name for camera in cameras}) == len(cameras)
    mean_down_direction = np.mean([camera.rotation[1] for camera in cameras], axis=0)
    assert np.linalg.norm(mean_down_direction) > 0.7


@pytest.mark.corpus
@pytest.mark.slow
@pytest.mark.parametrize("name", ["playbot", "bonsai", "skull", "yashica"])
def test_real_scene_matches_the_reference_renderer(bench_scenes, name):
    scene = sio.load(bench_scenes / f"{name}.ply")
    eyes, target = compute_evaluation_views(scene)
    camera = sio.Camera.look_at(eyes[3], target, size=(480, 270))
    reference_image = reference.render_scene(scene, camera)[0]
    assert compute_psnr(sio.render(scene, camera, device="cpu").rgb, reference_image) > 60


@pytest.mark.corpus
@pytest.mark.peer
@pytest.mark.slow
@pytest.mark.parametrize("name", ["playbot", "bonsai", "skull"])
def test_real_scene_matches_splat_transform(bench_scenes, splat_transform, tmp_path, name):
    path = bench_scenes / f"{name}.ply"
    scene = sio.load(path)
    eyes, target = compute_evaluation_views(scene)
    image = sio.render(scene, sio.Camera.look_at(eyes[2], target), device="cpu").to_bytes() / 255
    peer_image = render_with_peer(splat_transform, path, eyes[2], target, tmp_path)
    assert compute_psnr(image, peer_image) > 44


@pytest.mark.peer
@pytest.mark.slow
def test_antialiased_degree_4_ply_matches_splat_transform(splat_transform, tmp_path):
    scene = make_random_scene(3000, degree=4, log_scale=-5.5)
    scene.mode = sio.DrawingMode("antialiased")
    path = tmp_path / "scene.ply"
    sio.save(scene, path)
    eye = (1, -1, -3)
    target = (0, 0, 0)
    peer_image = render_with_peer(splat_transform, path, eye, target, tmp_path)

    camera = sio.Camera.look_at(eye, target)
    antialiased_image = sio.render(scene, camera).to_bytes() / 255
    classic_image = sio.render(sio.Scene(scene.splats), camera).to_bytes() / 255
    assert compute_psnr(antialiased_image, peer_image) > 50
    assert compute_psnr(classic_image, peer_image) < 45
