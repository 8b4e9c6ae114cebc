"""Chooses and renders the training views for baking a radiance field to Gaussians.

The views stay near those that the field was trained on, because it is unreliable elsewhere.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from pysplatio.analysis.field_proxy import build_proxy_scene
from pysplatio.geometry.color import parse_background_color
from pysplatio.geometry.vectors import build_basis_from_up
from pysplatio.kernels.dtypes import Doubles
from pysplatio.renderer.frame import Frame
from pysplatio.renderer.framing.view_sampling import (
    limit_pixel_count,
    sample_fibonacci_lattice,
    sample_uniform_elevation,
    spherical_to_direction,
)
from pysplatio.renderer.renderer import Renderer
from pysplatio.scene import Camera, Scene
from pysplatio.scene.camera import build_world_to_camera

LATTICE_SEED = 0

# A jittered camera has a slightly wider field of view than the camera that it comes from.
JITTERED_FOCAL_SCALE = 0.88
# The jitter of a forward-facing camera is this fraction of the range of the stored cameras' positions.
FORWARD_FACING_JITTER_FRACTION = 1 / 8
# If no cameras are stored: the typical offset of forward-facing photos from their center, along the camera's x, y and z
# axes, in units of the distance of the near plane.
FORWARD_FACING_JITTER = np.array([0.42, 0.2, 0.05])

ORBIT_FOV_DEGREES = 40
# The orbit ignores this fraction of the proxy's Gaussians as outliers.
ORBIT_OUTLIER_FRACTION = 0.01
# Most photos are taken from above. So the lowest 46% of the sphere gets only 14% of the views.
LOW_SPHERE_FRACTION = 0.46
LOW_ELEVATION_VIEW_FRACTION = 0.14
# The distribution of the camera's distance, relative to that at which the scene just fits in the view.
DISTANCE_QUANTILES = (0, 0.25, 1)
DISTANCE_FACTORS = (0.7, 0.9, 1.1)


@dataclass(frozen=True)
class BakingViewCounts:
    """The number of training views for each type of field.

    Attributes:
        orbit: For a field without cameras, which is viewed from all directions.
        near_cameras: For a field with cameras, which is viewed from near them.
        forward_facing: For a field in normalized device coordinates (NDC).
    """

    orbit: int = 144
    near_cameras: int = 288
    forward_facing: int = 40


DEFAULT_BAKING_VIEW_COUNTS = BakingViewCounts()


def sample_baking_cameras(
    scene: Scene, resolution: int, view_counts: BakingViewCounts = DEFAULT_BAKING_VIEW_COUNTS
) -> list[Camera]:
    """Return cameras of at most about `resolution` squared pixels for the field of `scene`.

    Every prefix of the list is distributed evenly, so that rendering can stop early under a time limit.
    """
    assert scene.field
    proxy = build_proxy_scene(scene)
    if scene.field.warp == "ndc":
        jitter = _compute_forward_facing_jitter(scene.cameras, scene.field.scale)
        cameras = _sample_jittered_cameras(proxy.cameras, jitter, view_counts.forward_facing)
    elif proxy.cameras:
        positions = np.array([camera.position for camera in proxy.cameras])
        camera_spacing = np.linalg.norm(positions.std(axis=0)) / math.sqrt(len(positions))
        cameras = _sample_jittered_cameras(proxy.cameras, camera_spacing, view_counts.near_cameras)
    else:
        cameras = _sample_orbit_cameras(proxy, resolution, view_counts.orbit)
    order = sorted(range(len(cameras)), key=_reverse_bits)
    return [limit_pixel_count(cameras[index], resolution * resolution) for index in order]


def render_target_frame(scene: Scene, renderer: Renderer, camera: Camera) -> Frame:
    """Render the field with alpha, so that the Gaussians hide an engine's background wherever the field would."""
    assert scene.field
    if not scene.field.unbounded and scene.field.warp != "ndc":
        return renderer.render(camera, background="transparent")
    # A transparent render cuts out fog that has the color of the background. A field that fills the view has no such
    # fog, and a wall in it may have that color. So the background is subtracted from an opaque render instead.
    frame = renderer.render(camera)
    background = np.array(parse_background_color(scene.field.background, scene.color_space), np.float32)
    return replace(frame, rgb=frame.rgb - (1 - frame.alpha[..., None]) * background, transparent=True)


def _reverse_bits(index: int) -> int:
    """Reverse a 16-bit integer. Sorting by this key gives the order of the van der Corput sequence."""
    return int(f"{index:016b}"[::-1], 2)


def _compute_forward_facing_jitter(cameras: list[Camera], field_scale: float) -> Doubles:
    if not cameras:
        return FORWARD_FACING_JITTER / field_scale
    positions_in_camera_axes = [camera.position for camera in cameras] @ cameras[0].rotation.T
    return np.ptp(positions_in_camera_axes, axis=0) * FORWARD_FACING_JITTER_FRACTION


def _sample_jittered_cameras(cameras: list[Camera], jitter: Doubles | float, count: int) -> list[Camera]:
    """Return `count` copies of `cameras`, each translated by up to `jitter` world units along each of its axes."""
    jittered_cameras = []
    for lattice_point in sample_fibonacci_lattice(count, LATTICE_SEED):
        camera = cameras[int((lattice_point[0] + lattice_point[1]) % 1 * len(cameras))]
        offset = (jitter * (2 * lattice_point[::-1] - 1)) @ camera.rotation
        jittered_camera = replace(
            camera,
            world_to_camera=build_world_to_camera(camera.rotation, camera.position + offset),
            fx=JITTERED_FOCAL_SCALE * camera.fx,
            fy=JITTERED_FOCAL_SCALE * camera.fy,
        )
        jittered_cameras.append(jittered_camera)
    return jittered_cameras


def _sample_orbit_cameras(proxy: Scene, resolution: int, count: int) -> list[Camera]:
    """Return `count` square cameras that look at the center of the proxy's Gaussians from all directions."""
    points = proxy.splats.means.astype(np.float64) + proxy.origin
    inlier_quantile = 1 - ORBIT_OUTLIER_FRACTION
    center = np.quantile(points, [ORBIT_OUTLIER_FRACTION, inlier_quantile], axis=0).mean(axis=0)
    radius = np.quantile(np.linalg.norm(points - center, axis=1), inlier_quantile) + proxy.splats.scales.max()
    basis = build_basis_from_up(proxy.up)
    up = basis[2]
    cameras = []
    for distance_quantile, azimuth_fraction, elevation_quantile in sample_fibonacci_lattice(count, LATTICE_SEED):
        sphere_fraction = np.interp(
            elevation_quantile, (0, LOW_ELEVATION_VIEW_FRACTION, 1), (0, LOW_SPHERE_FRACTION, 1)
        )
        elevation_degrees = sample_uniform_elevation(sphere_fraction, -90, 90)
        distance_factor = np.interp(distance_quantile, DISTANCE_QUANTILES, DISTANCE_FACTORS)
        distance = distance_factor * radius / math.sin(math.radians(ORBIT_FOV_DEGREES / 2))
        position = center + distance * spherical_to_direction(basis, azimuth_fraction, elevation_degrees)
        cameras.append(Camera.look_at(position, center, up, ORBIT_FOV_DEGREES, (resolution, resolution)))
    return cameras
