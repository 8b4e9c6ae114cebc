"""Frames a scene with its dataset cameras, which mark the viewpoints from which it is known to look correct."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pysplatio.analysis.foreground import find_foreground
from pysplatio.analysis.up_axis import estimate_up_from_cameras
from pysplatio.geometry.vectors import build_basis_from_up
from pysplatio.kernels.dtypes import Doubles
from pysplatio.renderer.framing.orbit import Orbit
from pysplatio.renderer.splats.constants import NEAR_PLANE
from pysplatio.scene import Camera, Scene
from pysplatio.scene.camera import ImageSize, fov_to_focal_length

MAX_CANDIDATE_CAMERA_COUNT = 256
MAX_SCORING_POINT_COUNT = 2000
# If the mean of the cameras' unit forward axes is longer than this, they all face in one direction.
FORWARD_FACING_THRESHOLD = 0.8
# How far a forward-facing path moves to each side, as a fraction of the foreground's depth.
FORWARD_FACING_PATH_AMPLITUDE = 0.06


class _CameraScore(NamedTuple):
    score: float
    median_depth: float


def override_intrinsics(camera: Camera, size: ImageSize, fov: float | None) -> Camera:
    """Return `camera` resized to `size`, and with the vertical field of view `fov` in degrees unless that is None."""
    camera = camera.resized(size)
    zoom = 1 if fov is None else fov_to_focal_length(fov, camera.height) / camera.fy
    return replace(camera, fx=camera.fx * zoom, fy=camera.fy * zoom)


def select_best_camera(scene: Scene) -> tuple[Camera, float]:
    """Return the dataset camera that shows the foreground most completely and centrally, and the foreground's depth."""
    points = find_foreground(scene).points
    points = points[:: len(points) // MAX_SCORING_POINT_COUNT + 1]
    candidates = scene.cameras[:: len(scene.cameras) // MAX_CANDIDATE_CAMERA_COUNT + 1]
    camera = max(candidates, key=lambda candidate: _score_camera(candidate, points).score)
    return camera, _score_camera(camera, points).median_depth


def _score_camera(camera: Camera, points: Doubles) -> _CameraScore:
    """Score a camera by the fraction of `points` (N, 3) in its image, less their median's distance from the center."""
    camera_points = camera.rotation @ (points - camera.position).T
    x, y, z = camera_points.compress(camera_points[2] > NEAR_PLANE, axis=1)
    if not len(z):
        return _CameraScore(score=-math.inf, median_depth=1.0)
    # These are in [0, 1] inside the image.
    image_x = (camera.fx * x / z + camera.cx) / camera.width
    image_y = (camera.fy * y / z + camera.cy) / camera.height
    is_visible = (np.abs(image_x - 0.5) < 0.5) & (np.abs(image_y - 0.5) < 0.5)
    center_distance = math.hypot(np.median(image_x) - 0.5, np.median(image_y) - 0.5)
    return _CameraScore(score=is_visible.sum() / len(points) - center_distance, median_depth=float(np.median(z)))


def build_camera_path(scene: Scene, phases: list[float], size: ImageSize, fov: float | None) -> list[Camera]:
    """Return one camera for each of `phases`, in radians, on a closed path that stays near the dataset cameras."""
    best_camera, foreground_depth = select_best_camera(scene)
    best_camera = override_intrinsics(best_camera, size, fov)
    forward_axes = np.array([camera.rotation[2] for camera in scene.cameras])
    if np.linalg.norm(forward_axes.mean(axis=0)) > FORWARD_FACING_THRESHOLD:
        return _build_forward_facing_path(best_camera, foreground_depth, phases, size)
    orbit = _fit_orbit_to_cameras(scene, forward_axes, best_camera, size)
    return [orbit.create_camera(phase) for phase in phases]


def _build_forward_facing_path(camera: Camera, depth: float, phases: list[float], size: ImageSize) -> list[Camera]:
    """Return a small figure eight around `camera`, looking at the point that is `depth` in front of it."""
    right, down, forward = camera.rotation
    target = camera.position + depth * forward
    amplitude = FORWARD_FACING_PATH_AMPLITUDE * depth
    path = []
    for phase in phases:
        eye = camera.position + amplitude * (math.sin(phase) * right + math.sin(2 * phase) / 4 * down)
        path.append(Camera.look_at(eye, target, -down, camera.fov, size))
    return path


def _fit_orbit_to_cameras(scene: Scene, forward_axes: Doubles, first_camera: Camera, size: ImageSize) -> Orbit:
    """Fit an orbit to the scene's cameras, with the azimuth and the field of view of `first_camera`."""
    positions = np.array([camera.position for camera in scene.cameras])
    basis = build_basis_from_up(estimate_up_from_cameras(scene))
    target = _compute_focus_point(positions, forward_axes)
    target_depths = np.einsum("ij,ij->i", target - positions, forward_axes)
    # A circle wider than the photographer's closest approach could pass through walls.
    closest_distance = np.quantile(np.linalg.norm(target - positions, axis=1), 0.02)
    distance = float(min(np.median(target_depths), closest_distance))
    if distance <= NEAR_PLANE:
        # The cameras face outward, as in a room, so the orbit rotates about their median position.
        target = np.median(positions, axis=0)
        distance = NEAR_PLANE
    view_right, view_forward, _ = basis @ first_camera.rotation[2]
    return Orbit(
        target=target,
        basis=basis,
        distance=distance,
        azimuth=math.atan2(-view_right, view_forward),
        elevation=float(np.median(np.arcsin((-forward_axes @ basis[2]).clip(-1, 1)))),
        fov=first_camera.fov,
        size=size,
    )


def _compute_focus_point(positions: Doubles, forward_axes: Doubles) -> Doubles:
    """Return the point (3,) with the smallest sum of squared distances to the cameras' optical axes."""
    centroid = positions.mean(axis=0)
    # Each matrix projects onto the plane perpendicular to one optical axis.
    projections = np.eye(3) - forward_axes[:, :, None] * forward_axes[:, None, :]
    right_hand_side = np.einsum("nij,nj->i", projections, positions - centroid)
    return centroid + np.linalg.lstsq(projections.sum(axis=0), right_hand_side, rcond=1e-3)[0]
