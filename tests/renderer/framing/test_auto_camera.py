import numpy as np
import pytest

import pysplatio as sio
from tests.support.framing import FRAMING_IMAGE_SIZE, SPHERE_CENTER, SPHERE_SPLATS
from tests.support.metrics import compute_psnr
from tests.support.scenes import concatenate_test_splats, make_splats_at_points, sample_box_points, sample_sphere_points

BACKGROUNDS = {
    "none": SPHERE_SPLATS[:0],
    "far floaters": make_splats_at_points(np.random.default_rng(0).uniform(-300, 300, (500, 3)), 0.5),
    "near floaters": make_splats_at_points(np.random.default_rng(0).uniform(-3, 3, (40, 3)) + SPHERE_CENTER, 0.01),
    "sky shell": make_splats_at_points(sample_sphere_points(3000, 40, SPHERE_CENTER), 3),
    "sky dome with most of the Gaussians": make_splats_at_points(
        np.abs(sample_sphere_points(9000, 40)) * (1, -1, 1) + SPHERE_CENTER, 2
    ),
    "invisible haze": make_splats_at_points(np.random.default_rng(0).uniform(-90, 0, (9000, 3)), 9, opacity=0.002),
    "zero-filled rows": sio.Splats(
        *(np.zeros((300_000, *array.shape[1:])) for array in SPHERE_SPLATS.get_attributes().values())
    ),
}
SHAPES = {
    "pole": make_splats_at_points(sample_box_points(5000, (0.2, 5, 0.2)), 0.02),
    "plank": make_splats_at_points(sample_box_points(5000, (6, 0.1, 1)), 0.03),
    "carton": make_splats_at_points(sample_box_points(9000, (1, 1, 1)), 0.02),
    "two objects": concatenate_test_splats(
        SPHERE_SPLATS, make_splats_at_points(sample_sphere_points(2500, 0.7, SPHERE_CENTER + (9, 0, 0)), 0.03)
    ),
    "tiny": make_splats_at_points(sample_sphere_points(6000, 1e-3), 3e-5),
    "huge": make_splats_at_points(sample_sphere_points(6000, 1e5), 3e3),
}


def measure_silhouette_bounds(splats, camera):
    """Return the left, top, right and bottom of the opaque pixels, as fractions of the image size."""
    rows, columns = np.nonzero(sio.render(sio.Scene(splats), camera).alpha > 0.5)
    return np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]) / np.tile(camera.size, 2)


def assert_well_framed(splats, camera):
    """Assert that the Gaussians are not cropped, nearly fill the image, and are centered."""
    left, top, right, bottom = measure_silhouette_bounds(splats, camera)
    assert min(left, top) > 0.005
    assert max(right, bottom) < 0.995
    assert max(right - left, bottom - top) > 0.8
    assert abs(left + right - 1) < 0.06
    assert abs(top + bottom - 1) < 0.06


@pytest.mark.parametrize("background", BACKGROUNDS)
def test_object_fills_image_regardless_of_background(background):
    scene = sio.Scene(concatenate_test_splats(SPHERE_SPLATS, BACKGROUNDS[background]))
    assert_well_framed(SPHERE_SPLATS, sio.auto_camera(scene, FRAMING_IMAGE_SIZE))


@pytest.mark.parametrize("size", [FRAMING_IMAGE_SIZE, (90, 200)])
@pytest.mark.parametrize("shape", SHAPES)
def test_object_of_any_shape_is_well_framed(shape, size):
    assert_well_framed(SHAPES[shape], sio.auto_camera(sio.Scene(SHAPES[shape]), size))


@pytest.mark.parametrize("count", [1, 2, 300])
def test_single_or_coincident_gaussians_are_visible(count):
    frame = sio.render(sio.Scene(make_splats_at_points([SPHERE_CENTER] * count, 0.1)), size=FRAMING_IMAGE_SIZE)
    assert frame.alpha[60, 80] > 0.85
    assert frame.alpha[0, 0] == 0


@pytest.mark.parametrize("up", [(0, -1, 0), (0, 0, 1), (1, 1, 0)])
def test_camera_has_no_roll_and_looks_slightly_down(up):
    right, down, forward = sio.auto_camera(sio.Scene(SPHERE_SPLATS, up=up)).rotation
    assert right @ up == pytest.approx(0, abs=1e-9)
    assert down @ up < 0
    assert forward @ up < 0
    assert np.cross(right, down) == pytest.approx(forward)


@pytest.mark.parametrize("front_sign", [1, -1])
def test_flat_object_is_viewed_from_textured_side(front_sign):
    grid = np.array([(x, y, 0) for x in np.linspace(-1, 1, 60) for y in np.linspace(-1, 1, 60)])
    texture = make_splats_at_points(grid + (0, 0, 0.03 * front_sign), 0.025)
    backing = make_splats_at_points(grid, 0.025, (0.7, 0.7, 0.6), opacity=0.99)
    camera = sio.auto_camera(sio.Scene(concatenate_test_splats(texture, backing)))
    assert camera.position[2] * front_sign > 1


def test_cup_is_viewed_from_outside():
    count = 12_000
    base_count = 3000
    rng = np.random.default_rng(0)
    angles = rng.uniform(0, 2 * np.pi, count)
    heights = rng.uniform(-0.6, 0.6, count)
    heights[:base_count] = 0.6
    radii = np.ones(count)
    radii[:base_count] = np.sqrt(rng.random(base_count))
    cup = make_splats_at_points(np.column_stack([radii * np.cos(angles), heights, radii * np.sin(angles)]), 0.03)
    assert_well_framed(cup, sio.auto_camera(sio.Scene(cup), FRAMING_IMAGE_SIZE))


def test_camera_stays_inside_ring_of_occluders():
    offsets = [(3.2 * np.cos(angle), y, 3.2 * np.sin(angle)) for angle in np.arange(0, 6.3, 0.3) for y in range(-5, 2)]
    scene = sio.Scene(concatenate_test_splats(SPHERE_SPLATS, make_splats_at_points(SPHERE_CENTER + offsets, 0.4)))
    center_crop = np.s_[45:75, 65:95]
    for camera in [sio.auto_camera(scene, FRAMING_IMAGE_SIZE), *sio.turntable_cameras(scene, 3, FRAMING_IMAGE_SIZE)]:
        actual = sio.render(scene, camera).rgb[center_crop]
        unoccluded = sio.render(sio.Scene(SPHERE_SPLATS), camera).rgb[center_crop]
        assert compute_psnr(actual, unoccluded) > 25


def test_dense_center_of_landscape_is_framed():
    count = 6000
    rng = np.random.default_rng(0)
    radii = np.exp(rng.uniform(0, 4, count))
    angles = rng.uniform(0, 2 * np.pi, count)
    ground_points = np.column_stack([radii * np.cos(angles), np.ones(count), radii * np.sin(angles)]) + SPHERE_CENTER
    ground = make_splats_at_points(ground_points, 0.05 * radii[:, None])
    camera = sio.auto_camera(sio.Scene(concatenate_test_splats(SPHERE_SPLATS, ground)), FRAMING_IMAGE_SIZE)
    left, top, right, bottom = measure_silhouette_bounds(SPHERE_SPLATS, camera)
    assert bottom - top > 0.6
    assert abs(left + right - 1) < 0.1


def test_turntable_keeps_object_in_view_and_forms_closed_loop():
    cameras = sio.turntable_cameras(sio.Scene(SHAPES["plank"]), 12, FRAMING_IMAGE_SIZE)
    bounds = np.array([measure_silhouette_bounds(SHAPES["plank"], camera) for camera in cameras])
    assert bounds.min() > 0
    assert bounds.max() < 1
    assert np.ptp(bounds) > 0.8
    positions = np.array([camera.position for camera in cameras])
    step_lengths = np.linalg.norm(positions - np.roll(positions, 1, axis=0), axis=1)
    assert step_lengths == pytest.approx(step_lengths[0])
    assert step_lengths[0] > 1


def test_explicit_eye_and_fov_are_preserved():
    camera = sio.auto_camera(sio.Scene(SPHERE_SPLATS), FRAMING_IMAGE_SIZE, eye=(30, -7, 5), fov=20)
    assert camera.position == pytest.approx((30, -7, 5))
    assert camera.fov == pytest.approx(20)
    assert camera.rotation[2] == pytest.approx((0, 0, 1), abs=0.01)


def test_explicit_target_is_on_optical_axis():
    target = SPHERE_CENTER + 0.5
    camera = sio.auto_camera(sio.Scene(SPHERE_SPLATS), FRAMING_IMAGE_SIZE, target=target)
    assert (camera.world_to_camera @ [*target, 1])[:2] == pytest.approx(0, abs=1e-6)


def test_auto_framed_thumbnail_does_not_dilate_thin_wires():
    points = [(x, y, 0) for x in np.linspace(-1, 1, 12) for y in np.linspace(-1, 1, 500)]
    scene = sio.Scene(make_splats_at_points(points, (0.003, 0.004, 0.003)))
    camera = sio.auto_camera(scene, (256, 256))
    reference = sio.render(scene, camera, supersample=8).alpha
    thumbnail = sio.render(scene, size=(256, 256)).alpha
    single_sampled = sio.render(scene, camera).alpha
    assert thumbnail.sum() < 1.15 * reference.sum()
    assert single_sampled.sum() / 1.5 > 1.15 * reference.sum()
    assert compute_psnr(thumbnail, reference) > compute_psnr(single_sampled, reference) + 12
