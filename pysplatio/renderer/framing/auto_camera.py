"""Chooses cameras for a scene, from its dataset cameras if it has any, and otherwise from its geometry."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pysplatio.analysis.foreground import find_foreground
from pysplatio.analysis.rooms import find_room
from pysplatio.analysis.up_axis import estimate_up_from_cameras
from pysplatio.kernels.dtypes import Doubles
from pysplatio.renderer.framing import dataset_cameras
from pysplatio.renderer.framing.interior import compute_interior_orbit
from pysplatio.renderer.framing.object_orbit import compute_foreground_orbit
from pysplatio.renderer.framing.orbit import Orbit
from pysplatio.scene import Camera, Scene
from pysplatio.scene.camera import DEFAULT_FOV_DEGREES, DEFAULT_IMAGE_SIZE, ImageSize


class InitialView(NamedTuple):
    """The camera that an interactive viewer starts with, and the world point (3,) and up axis (3,) to orbit about."""

    camera: Camera
    target: Doubles
    up: Doubles


def auto_camera(
    scene: Scene,
    size: ImageSize = DEFAULT_IMAGE_SIZE,
    *,
    eye: ArrayLike | None = None,
    target: ArrayLike | None = None,
    up: ArrayLike | None = None,
    fov: float | None = None,
) -> Camera:
    """Choose a camera that shows the scene well, keeping the parameters that are specified.

    If the scene has cameras, and `eye`, `target` and `up` are None, the one that shows the foreground best is used.
    Otherwise an object is viewed from its most detailed side, and a room from inside. The choice is deterministic.

    Args:
        scene: A scene of splats or a radiance field.
        size: The image's (width, height) in pixels.
        eye: The camera's position in world coordinates. Shape (3,).
        target: The point to look at, in world coordinates. Shape (3,). By default, the center of the foreground.
        up: The up direction in world coordinates. Shape (3,). By default `scene.up`, which is corrected by the ground
            plane unless `eye` is specified.
        fov: The vertical field of view in degrees. Without `eye`, it is narrowed for a scene so small that it would
            otherwise be clipped by the near plane.

    Returns:
        A camera with the requested `size`.

    Raises:
        UsageError: If `eye`, `target` or `up` is not three finite numbers, `up` is zero, `eye` equals `target`, or
            `size` or `fov` is out of range.
        ContentError: If the scene has nothing visible, unless both `eye` and `target` are specified.
    """
    if eye is not None:
        if target is None:
            target = find_foreground(_get_splat_scene(scene), up).center
        up = scene.up if up is None else up
        fov = DEFAULT_FOV_DEGREES if fov is None else fov
        return Camera.look_at(eye, target, up, fov, size)
    scene, fov = _prepare_for_framing(scene, size, fov)
    if scene.cameras and target is None and up is None:
        camera, _ = dataset_cameras.select_best_camera(scene)
        return dataset_cameras.override_intrinsics(camera, size, fov)
    return _choose_orbit(scene, size, target=target, up=up, fov=fov, is_turntable=False).create_camera(0)


def turntable_cameras(
    scene: Scene,
    frames: int = 120,
    size: ImageSize = DEFAULT_IMAGE_SIZE,
    *,
    up: ArrayLike | None = None,
    fov: float | None = None,
) -> list[Camera]:
    """Choose the cameras of one seamless loop.

    The loop circles an object or the center of a room. If the scene has cameras and `up` is None, the circle is fitted
    to them; if they all face in one direction, the loop is a small figure eight around the best of them.

    Args:
        scene: A scene of splats or a radiance field.
        frames: The number of cameras.
        size: The images' (width, height) in pixels.
        up: The axis of the loop, in world coordinates. Shape (3,). By default it is estimated from the scene's cameras,
            or else it is `scene.up`, corrected by the ground plane.
        fov: The vertical field of view in degrees. By default it is chosen to suit the scene.

    Returns:
        `frames` cameras at equal phase intervals. The first is not repeated at the end.

    Raises:
        UsageError: If `up` is zero or is not three finite numbers, or `size` or `fov` is out of range.
        ContentError: If the scene has nothing visible.
    """
    phases = [2 * math.pi * frame_index / frames for frame_index in range(frames)]
    scene, fov = _prepare_for_framing(scene, size, fov)
    if scene.cameras and up is None:
        return dataset_cameras.build_camera_path(scene, phases, size, fov)
    orbit = _choose_orbit(scene, size, up=up, fov=fov, is_turntable=True)
    return [orbit.create_camera(phase) for phase in phases]


def choose_initial_view(scene: Scene, size: ImageSize) -> InitialView:
    """Choose the view with which an interactive viewer opens a scene of splats."""
    if scene.cameras:
        camera, foreground_depth = dataset_cameras.select_best_camera(scene)
        return InitialView(
            camera=dataset_cameras.override_intrinsics(camera, size, None),
            target=camera.position + foreground_depth * camera.rotation[2],
            up=estimate_up_from_cameras(scene),
        )
    orbit = _choose_orbit(scene, size, is_turntable=False)
    return InitialView(camera=orbit.create_camera(0), target=orbit.target, up=orbit.basis[2])


def _get_splat_scene(scene: Scene) -> Scene:
    if not scene.field:
        return scene
    from pysplatio.analysis.field_proxy import build_proxy_scene

    return build_proxy_scene(scene)


def _prepare_for_framing(scene: Scene, size: ImageSize, fov: float | None) -> tuple[Scene, float | None]:
    """Return the scene as splats, and `fov` with a default for a forward-facing field."""
    splat_scene = _get_splat_scene(scene)
    if scene.field and scene.field.warp == "ndc" and fov is None:
        # The field is untrained outside its photos, so a wider image must show less of their height.
        photo_camera = splat_scene.cameras[0]
        visible_height = min(photo_camera.height, photo_camera.width * size[1] / size[0])
        fov = math.degrees(2 * math.atan(visible_height / (2 * photo_camera.fy)))
    return splat_scene, fov


def _choose_orbit(
    scene: Scene,
    size: ImageSize,
    *,
    target: ArrayLike | None = None,
    up: ArrayLike | None = None,
    fov: float | None = None,
    is_turntable: bool,
) -> Orbit:
    foreground = find_foreground(scene, up)
    room = find_room(scene, foreground, estimate_tilt=up is None) if target is None else None
    if not room:
        return compute_foreground_orbit(foreground, size, fov, target, is_turntable)
    # A single detailed object in a room is framed as an object, if the room has space for the orbit.
    if room.contains_points(np.quantile(foreground.points, [0.02, 0.98], axis=0)):
        object_in_room = replace(foreground, basis=room.basis, has_surroundings=True)
        orbit = compute_foreground_orbit(object_in_room, size, fov, None, is_turntable)
        if room.contains_points(orbit.compute_candidate_eye_positions()):
            return orbit
    return compute_interior_orbit(room, foreground, size, fov, is_turntable)
