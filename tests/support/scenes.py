"""Deterministic synthetic scenes, and bit-exact comparisons of scenes. Up is -Y unless a scene says otherwise."""

import numpy as np

import pysplatio as sio

# A small view of the cube that `make_random_splats` fills by default.
SPLAT_CAMERA = sio.Camera.look_at((0.4, -0.7, -3), (0, 0, 0), size=(150, 100))


def make_random_splats(count=300, degree=1, seed=0, log_scale=-3.0, half_extent=1.0):
    """Return random Gaussians of SH `degree` within ±`half_extent`, with log scales around `log_scale`."""
    rng = np.random.default_rng(seed)
    sh = rng.normal(0, 0.15, (count, (degree + 1) ** 2, 3))
    sh[:, 0] = rng.normal(0, 1, (count, 3))
    return sio.Splats(
        means=rng.uniform(-half_extent, half_extent, (count, 3)),
        log_scales=rng.normal(log_scale, 0.8, (count, 3)),
        quats=rng.normal(size=(count, 4)),
        opacity_logits=rng.normal(0, 2.5, count),
        sh=sh,
    )


def make_random_scene(*args, **kwargs):
    """Return a scene of `make_random_splats(*args, **kwargs)`."""
    return sio.Scene(make_random_splats(*args, **kwargs))


def make_splats_at_points(points, size, color=None, opacity=0.9):
    """Return an axis-aligned Gaussian at each of the (N, 3) points.

    `size` is broadcast to the (N, 3) standard deviations. Without an RGB `color`, each Gaussian gets a random one.
    """
    points = np.asarray(points, float)
    count = len(points)
    colors = np.random.default_rng(count).uniform(0.2, 1, (count, 3)) if color is None else np.tile(color, (count, 1))
    return sio.Splats.from_activated(
        means=points,
        scales=np.broadcast_to(size, (count, 3)),
        quats=np.tile([1, 0, 0, 0], (count, 1)),
        opacities=np.full(count, opacity),
        colors=colors,
    )


def concatenate_test_splats(*parts):
    """Concatenate Gaussians of the same SH degree without using `sio.merge`. Extra columns are dropped."""
    attribute_names = parts[0].get_attributes()
    return sio.Splats(**{name: np.concatenate([getattr(part, name) for part in parts]) for name in attribute_names})


def sample_sphere_points(count, radius=1.0, center=(0, 0, 0)):
    """Return (count, 3) points that are uniformly distributed on the surface of a sphere."""
    directions = np.random.default_rng(count).normal(size=(count, 3))
    return directions / np.linalg.norm(directions, axis=1, keepdims=True) * radius + center


def sample_box_points(count, size, center=(0, 0, 0), open_top=False):
    """Return (count, 3) points that are uniformly distributed on the faces of a box with the side lengths `size`.

    With `open_top`, the points on the -Y face are removed, so fewer are returned.
    """
    rng = np.random.default_rng(count)
    size = np.array(size, float)
    points = rng.uniform(-0.5, 0.5, (count, 3))
    # The area of the faces that are normal to an axis is inversely proportional to the box's size along that axis.
    normal_axes = rng.choice(3, count, p=(1 / size) / (1 / size).sum())
    points[np.arange(count), normal_axes] = rng.choice([-0.5, 0.5], count)
    if open_top:
        points = points[points[:, 1] > -0.5]
    return points * size + center


def assert_same_splats(actual, expected):
    """Assert that all columns are bitwise identical, which also compares NaNs and the signs of zeros."""
    assert list(actual.extras) == list(expected.extras)
    actual_columns = {**actual.get_attributes(), **actual.extras}
    expected_columns = {**expected.get_attributes(), **expected.extras}
    for name, expected_column in expected_columns.items():
        actual_column = actual_columns[name]
        assert actual_column.shape == expected_column.shape, name
        assert actual_column.dtype == expected_column.dtype, name
        assert actual_column.tobytes() == expected_column.tobytes(), name


def assert_same_scene(actual, expected):
    """Assert that two scenes of Gaussians are identical, except for their provenance."""
    assert_same_splats(actual.splats, expected.splats)
    for name in ("mode", "color_space", "up", "origin"):
        assert getattr(actual, name) == getattr(expected, name), name
    np.testing.assert_equal(actual.tables, expected.tables)
    np.testing.assert_equal([vars(camera) for camera in actual.cameras], [vars(camera) for camera in expected.cameras])


def make_full_featured_scene():
    """Return a scene of Gaussians in which no attribute has its default. spec/samples/v1.splatio stores this scene."""
    count = 40
    ramp = np.arange(count * 60, dtype=np.float32).reshape(count, 60) % 97 / 64 - 0.75
    splats = sio.Splats(
        means=ramp[:, :3],
        log_scales=ramp[:, 3:6] - 2,
        quats=ramp[:, 6:10],
        opacity_logits=ramp[:, 10],
        sh=ramp[:, 11:38].reshape(-1, 9, 3),
        extras={"label": np.arange(count, dtype=np.uint8), "a/b é": np.arange(count) / 7, "nx": ramp[:, 59]},
    )
    world_to_camera = np.array([[1, 0, 0, -500000], [0, 0, -1, 12], [0, 1, 0, -3999996], [0, 0, 0, 1]])
    cameras = [
        sio.Camera(world_to_camera, fx=500, fy=510, cx=320.5, cy=239.5, width=640, height=480, name=name)
        for name in ("front.jpg", "zurück.jpg")
    ]
    return sio.Scene(
        splats,
        mode=sio.DrawingMode("antialiased", 0.25),
        color_space="linear",
        up=(0, 0, 1),
        origin=(500000, 4000000, 12),
        cameras=cameras,
        provenance={"source": "sample.ply", "comments": ["generated from a ramp"]},
        tables={"frame": {"frame": np.array([1, count], np.int32)}},
    )


def make_closed_rooms(count=3, wall_splat_count=12_000, degree=1):
    """Return a scene of `count` textured rooms in a row, and their centers.

    Each room contains a sphere as furniture. No room is visible from another.
    """
    rng = np.random.default_rng(0)
    parts = []
    centers = []
    for room_index in range(count):
        size = np.array([4 + room_index % 3, 2.6, 5 - room_index % 2])
        center = np.array([6.3 * room_index, 0, 0])
        centers.append(center)

        wall_points = sample_box_points(wall_splat_count, size, center)
        is_normal_axis = np.isclose(np.abs(wall_points - center), size / 2)
        relative_scales = np.where(is_normal_axis, 0.05, rng.uniform(0.6, 1.5, wall_points.shape))
        wall_scale = (size.prod() / wall_splat_count) ** 0.5
        parts.append(make_splats_at_points(wall_points, relative_scales * wall_scale, opacity=0.95))

        furniture_points = sample_sphere_points(wall_splat_count // 8, 0.45, center + (1.1, 0.8, 1.2))
        furniture_scale = 1.1 / wall_splat_count**0.5 * 2
        parts.append(make_splats_at_points(furniture_points, furniture_scale))

    splats = concatenate_test_splats(*parts)
    texture = np.sin(splats.means @ rng.normal(0, 3, (3, 3)))
    sh_dc = 0.3 * splats.sh + texture[:, None]
    sh_rest = rng.normal(0, 0.05, (len(splats), (degree + 1) ** 2 - 1, 3))
    splats.sh = np.hstack([sh_dc, sh_rest]).astype(np.float32)
    return sio.Scene(splats), centers
