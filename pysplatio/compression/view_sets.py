"""View sets: the distributions of cameras over which distortion is measured, each with its quality threshold."""

from dataclasses import dataclass, replace
from enum import StrEnum
from functools import partial
from typing import NamedTuple

import numpy as np

from pysplatio.analysis.up_axis import estimate_up_from_cameras
from pysplatio.compression.camera_samplers import (
    CameraSampler,
    DatasetSampler,
    InteriorSampler,
    Interval,
    OrbitSampler,
    sample_low_resolution_camera,
)
from pysplatio.compression.config import CompressionConfig, ViewCounts
from pysplatio.compression.enclosed_spaces import FreeSpaceSphere, find_free_space_spheres
from pysplatio.geometry.vectors import build_basis_from_up
from pysplatio.kernels.dtypes import Doubles
from pysplatio.renderer.frame import Frame
from pysplatio.renderer.framing.auto_camera import turntable_cameras
from pysplatio.renderer.framing.view_sampling import sample_fibonacci_lattice
from pysplatio.renderer.splats.constants import NEAR_PLANE
from pysplatio.runtime.errors import ContentError
from pysplatio.scene import Camera, Scene
from pysplatio.scene.activation import activate_splats_parallel
from pysplatio.scene.canonical import deactivate_splats

# The seed of the views that the encoder optimizes for. Views that score its results must use other seeds.
ENCODER_VIEW_SEED = 0

# The scene's radius holds this percentage of its Gaussians. It is the unit of the distances below.
SCENE_RADIUS_PERCENTILE = 80
ORBIT_DISTANCES = (1.6, 2.6)
CLOSE_UP_DISTANCES = (0.8, 1.3)
STEEP_VIEW_DISTANCES = (1.45, 2.4)
FAR_DISTANCES = (4, 10)
MIN_DEPTH_RADIUS_FRACTION = 0.1

ORBIT_ELEVATIONS_DEGREES = (-5, 50)
CLOSE_UP_ELEVATIONS_DEGREES = (-20, 60)
BELOW_ELEVATIONS_DEGREES = (-88, -5)
ABOVE_ELEVATIONS_DEGREES = (50, 88)
FAR_ELEVATIONS_DEGREES = (-30, 60)
ROOM_ELEVATIONS_DEGREES = (-40, 30)
ALL_ELEVATIONS_DEGREES = (-85, 85)

# Sensitivity is measured with a wide field of view, so that geometry just outside a validation view is not missed.
AUXILIARY_SENSITIVITY_FOV_DEGREES = 90.0
ROOM_SENSITIVITY_FOV_DEGREES = 100
CAVITY_FOV_DEGREES = 110
CAVITY_RESOLUTION_DIVISOR = 3

HIGH_RESOLUTION_TOLERANCE_DB = 4
AUXILIARY_TOLERANCE_DB = 8

# Weights in the distortion, relative to a main view set.
AUXILIARY_WEIGHT_PER_VIEW = 0.0016
AUXILIARY_ORBIT_WEIGHT = 0.1
FAR_WEIGHT = 0.06
CAVITY_WEIGHT = 0.002

# A camera is inside geometry if this fraction of its pixels is opaque and nearer than the view set's `min_depth`.
MAX_NEAR_PIXEL_FRACTION = 0.03
FIELD_TURNTABLE_CAMERA_COUNT = 16


class ViewSetType(StrEnum):
    """Where the cameras of a view set are. The values are keys of the JSON report and must not change."""

    DATASET = "cameras"
    ORBIT = "around"
    ROOM = "room"
    CAVITY = "hollow"
    HIGH_RESOLUTION = "1080p"
    CLOSE_UP = "close"
    BELOW = "below"
    ABOVE = "above"
    FAR = "far"


@dataclass(frozen=True)
class ViewSet:
    """A distribution of cameras, with its weight in the distortion and the quality that its views must have.

    A view set that has no validation views only contributes sensitivity, which keeps what it shows from being pruned.

    Attributes:
        type: Where the cameras are.
        validation_sampler: The distribution of the validation views.
        view_counts: The numbers of sensitivity views and validation views.
        weight: The weight of the view set's mean squared error in the distortion.
        tolerance_db: How far below the target PSNR the worst view may be. If 0, the mean must meet the target instead.
        sensitivity_sampler: The distribution of the sensitivity views, or None if it is `validation_sampler`.
        min_depth: The distance in scene units within which geometry disqualifies a view, or 0 to accept every view.
        space_index: For a room or a cavity, its index among the scene's enclosed spaces.
    """

    type: ViewSetType
    validation_sampler: CameraSampler
    view_counts: ViewCounts
    weight: float = 1
    tolerance_db: float = 0
    sensitivity_sampler: CameraSampler | None = None
    min_depth: float = 0
    space_index: int | None = None

    @property
    def name(self) -> str:
        """The name in reports and warnings, such as "close" or "room 2"."""
        return self.type.value if self.space_index is None else f"{self.type.value} {self.space_index + 1}"

    @property
    def is_main(self) -> bool:
        """Whether the mean PSNR of the validation views must meet the target."""
        return self.view_counts.validation > 0 and not self.is_auxiliary

    @property
    def is_auxiliary(self) -> bool:
        """Whether the views may be `tolerance_db` below the target."""
        return self.tolerance_db > 0

    def sample_sensitivity_camera(self, point: Doubles) -> Camera:
        """Return the camera of the sensitivity view for a point of the unit cube."""
        sampler = self.sensitivity_sampler or self.validation_sampler
        return sampler(point)

    def sample_validation_cameras(self, seed: int) -> list[Camera]:
        """Return the cameras for one round of validation. Each seed gives different ones."""
        points = sample_fibonacci_lattice(self.view_counts.validation, seed)
        return [self.validation_sampler(point) for point in points]

    def is_camera_inside_geometry(self, frame: Frame) -> bool:
        """Return whether a view must be skipped because it shows only the few Gaussians that the near plane cuts."""
        if not self.min_depth > 0:
            return False
        is_near = (frame.depth < self.min_depth) & (frame.alpha > 0.5)
        return is_near.mean() >= MAX_NEAR_PIXEL_FRACTION


class SampledView(NamedTuple):
    """A camera and the view set that it was sampled from."""

    view_set: ViewSet
    camera: Camera


def create_view_sets(scene: Scene, config: CompressionConfig, low_resolution: bool = False) -> list[ViewSet]:
    """Choose the view sets for a scene.

    Args:
        scene: A scene of Gaussians or a radiance field.
        config: The sizes and counts of the views.
        low_resolution: Whether to reduce the size of the validation views. For a field, they always are reduced.

    Returns:
        The view sets. The first is a main view set: the scene's cameras, else its first room, else the orbit.

    Raises:
        ContentError: If the scene has no finite Gaussians.
    """
    if scene.field:
        view_sets = _create_field_view_sets(scene, config)
    else:
        finite_scene = replace(scene, splats=deactivate_splats(activate_splats_parallel(scene.splats)[0]))
        spheres = []
        if len(finite_scene.splats):
            spheres = find_free_space_spheres(finite_scene, config.free_space_grid_resolution)
        view_sets = _create_splat_view_sets(finite_scene, spheres, config)
    if not (low_resolution or scene.field):
        return view_sets
    return [
        replace(view_set, validation_sampler=partial(sample_low_resolution_camera, view_set.validation_sampler))
        for view_set in view_sets
    ]


def _create_field_view_sets(scene: Scene, config: CompressionConfig) -> list[ViewSet]:
    """A field is valid only from where its photos were taken, which excludes close-ups and views from below."""
    from pysplatio.analysis.field_proxy import build_proxy_scene

    proxy_scene = build_proxy_scene(scene)
    cameras = scene.cameras
    if not cameras and proxy_scene.cameras:
        size = (config.view_side_pixels, config.view_side_pixels)
        cameras = turntable_cameras(scene, FIELD_TURNTABLE_CAMERA_COUNT, size)
    view_sets = _create_splat_view_sets(replace(proxy_scene, cameras=cameras), [], config)
    valid_types = {ViewSetType.DATASET} if cameras else {ViewSetType.ORBIT, ViewSetType.ABOVE}
    return [view_set for view_set in view_sets if view_set.type in valid_types]


def _create_splat_view_sets(scene: Scene, spheres: list[FreeSpaceSphere], config: CompressionConfig) -> list[ViewSet]:
    orbit = _fit_orbit_sampler(scene, config)
    orbit_set = ViewSet(ViewSetType.ORBIT, orbit, config.orbit_views)
    interior_sets = [
        _create_interior_view_set(sphere, index, orbit.basis, config) for index, sphere in enumerate(spheres)
    ]
    if scene.cameras:
        auxiliary_orbit_set = ViewSet(
            ViewSetType.ORBIT,
            orbit,
            config.auxiliary_orbit_views,
            weight=AUXILIARY_ORBIT_WEIGHT,
            tolerance_db=AUXILIARY_TOLERANCE_DB,
        )
        view_sets = [_create_dataset_view_set(scene, config), auxiliary_orbit_set, *interior_sets]
    elif spheres and spheres[0].is_room:
        view_sets = [*interior_sets, orbit_set]
    else:
        view_sets = [orbit_set, *interior_sets]

    main_sampler = view_sets[0].validation_sampler
    high_resolution_set = ViewSet(
        ViewSetType.HIGH_RESOLUTION,
        lambda point: main_sampler(point).resized(config.high_resolution_size),
        config.high_resolution_views,
        tolerance_db=HIGH_RESOLUTION_TOLERANCE_DB,
    )
    return [*view_sets, high_resolution_set, *_create_off_orbit_view_sets(orbit, config)]


def _fit_orbit_sampler(scene: Scene, config: CompressionConfig) -> OrbitSampler:
    """Center the orbit on the median position. Subsamples of the Gaussians are enough for these statistics."""
    means = scene.splats.means[:: len(scene.splats) // 200_000 + 1].astype(np.float64)
    if not len(means):
        raise ContentError("the scene has no Gaussians")
    center = np.median(means, axis=0)
    major_scales = scene.splats.scales[:: len(scene.splats) // 1000 + 1].max(axis=1)
    # The lower bounds matter for a scene whose Gaussians nearly coincide.
    radius = max(
        np.percentile(np.linalg.norm(means - center, axis=1), SCENE_RADIUS_PERCENTILE),
        2 * np.nanmedian(major_scales),
        2 * NEAR_PLANE,
    )
    return OrbitSampler(
        center=center + scene.origin,
        radius=radius,
        basis=build_basis_from_up(estimate_up_from_cameras(scene) if scene.cameras else scene.up),
        side_pixels=config.view_side_pixels,
        distances=ORBIT_DISTANCES,
        elevations_degrees=ORBIT_ELEVATIONS_DEGREES,
    )


def _create_off_orbit_view_sets(orbit: OrbitSampler, config: CompressionConfig) -> list[ViewSet]:
    """Return the view sets for where a user may also move the camera: close, below, above and far."""

    def create_auxiliary_set(
        view_set_type: ViewSetType, distances: Interval, elevations_degrees: Interval, view_counts: ViewCounts
    ) -> ViewSet:
        sampler = replace(orbit, distances=distances, elevations_degrees=elevations_degrees)
        return ViewSet(
            view_set_type,
            sampler,
            view_counts,
            weight=AUXILIARY_WEIGHT_PER_VIEW * view_counts.sensitivity,
            tolerance_db=AUXILIARY_TOLERANCE_DB,
            sensitivity_sampler=replace(sampler, fov_degrees=AUXILIARY_SENSITIVITY_FOV_DEGREES),
            min_depth=max(MIN_DEPTH_RADIUS_FRACTION * orbit.radius, 2 * NEAR_PLANE),
        )

    far_sampler = replace(orbit, distances=FAR_DISTANCES, elevations_degrees=FAR_ELEVATIONS_DEGREES)
    return [
        create_auxiliary_set(
            ViewSetType.CLOSE_UP, CLOSE_UP_DISTANCES, CLOSE_UP_ELEVATIONS_DEGREES, config.close_up_views
        ),
        create_auxiliary_set(ViewSetType.BELOW, STEEP_VIEW_DISTANCES, BELOW_ELEVATIONS_DEGREES, config.below_views),
        create_auxiliary_set(ViewSetType.ABOVE, STEEP_VIEW_DISTANCES, ABOVE_ELEVATIONS_DEGREES, config.above_views),
        ViewSet(ViewSetType.FAR, far_sampler, config.far_views, weight=FAR_WEIGHT),
    ]


def _create_interior_view_set(
    sphere: FreeSpaceSphere, space_index: int, basis: Doubles, config: CompressionConfig
) -> ViewSet:
    side_pixels = config.view_side_pixels
    if sphere.is_room:
        wide_sampler = InteriorSampler(sphere, basis, side_pixels, ALL_ELEVATIONS_DEGREES, ROOM_SENSITIVITY_FOV_DEGREES)
        return ViewSet(
            ViewSetType.ROOM,
            InteriorSampler(sphere, basis, side_pixels, ROOM_ELEVATIONS_DEGREES),
            config.room_views,
            sensitivity_sampler=wide_sampler,
            space_index=space_index,
        )
    sampler = InteriorSampler(
        sphere, basis, side_pixels // CAVITY_RESOLUTION_DIVISOR, ALL_ELEVATIONS_DEGREES, CAVITY_FOV_DEGREES
    )
    return ViewSet(ViewSetType.CAVITY, sampler, config.cavity_views, weight=CAVITY_WEIGHT, space_index=space_index)


def _create_dataset_view_set(scene: Scene, config: CompressionConfig) -> ViewSet:
    sampler = DatasetSampler(scene.cameras, max_pixel_count=config.view_side_pixels**2)
    # A few cameras are covered by a few jittered copies of each.
    sensitivity_view_count = min(config.dataset_views.sensitivity, 16 + 2 * len(scene.cameras))
    return ViewSet(
        ViewSetType.DATASET,
        sampler.sample_exact_camera,
        replace(config.dataset_views, sensitivity=sensitivity_view_count),
        sensitivity_sampler=sampler.sample_jittered_camera,
    )
