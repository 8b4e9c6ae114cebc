"""The workloads that determine how long compression takes."""

from dataclasses import dataclass

from pysplatio.scene.camera import DEFAULT_IMAGE_SIZE


@dataclass(frozen=True)
class ViewCounts:
    """The number of views that one view set contributes to measuring sensitivity, and to one round of validation."""

    sensitivity: int
    validation: int


@dataclass(frozen=True)
class CompressionConfig:
    """The sizes and counts of views, and the length of refitting.

    The public API always uses the defaults, which define the documented meaning of a PSNR target. Tests pass smaller
    values.

    Attributes:
        view_side_pixels: The width and height of a view. A scene's cameras are scaled down to the same pixel count.
        high_resolution_size: The width and height of the high-resolution views, in pixels.
        orbit_views: The counts for the orbit around a scene that has no cameras.
        auxiliary_orbit_views: The counts for the orbit around a scene that has cameras.
        dataset_views: The counts for a scene's cameras. A scene with few cameras gets fewer sensitivity views.
        room_views: The counts for each room.
        cavity_views: The counts for each enclosed space that is not a room.
        high_resolution_views: The counts for the high-resolution views.
        close_up_views: The counts for close-ups.
        below_views: The counts for views from below.
        above_views: The counts for views from above.
        far_views: The counts for distant views.
        free_space_grid_resolution: The minimum number of voxels along the longest side of the grid in which enclosed
            spaces are found.
        refit_step_count: The number of training steps for `refit=True`, for a scene with one main view set.
        lod_refit_step_count: The same for each level of detail after the first.
        decimation_round_count: The number of rounds in which refitting removes Gaussians.
    """

    view_side_pixels: int = 768
    high_resolution_size: tuple[int, int] = DEFAULT_IMAGE_SIZE
    orbit_views: ViewCounts = ViewCounts(sensitivity=48, validation=24)
    auxiliary_orbit_views: ViewCounts = ViewCounts(sensitivity=16, validation=4)
    dataset_views: ViewCounts = ViewCounts(sensitivity=96, validation=16)
    room_views: ViewCounts = ViewCounts(sensitivity=20, validation=8)
    cavity_views: ViewCounts = ViewCounts(sensitivity=8, validation=0)
    high_resolution_views: ViewCounts = ViewCounts(sensitivity=0, validation=2)
    close_up_views: ViewCounts = ViewCounts(sensitivity=48, validation=12)
    below_views: ViewCounts = ViewCounts(sensitivity=32, validation=10)
    above_views: ViewCounts = ViewCounts(sensitivity=10, validation=0)
    far_views: ViewCounts = ViewCounts(sensitivity=4, validation=0)
    free_space_grid_resolution: int = 112
    refit_step_count: int = 6000
    lod_refit_step_count: int = 1500
    decimation_round_count: int = 8


DEFAULT_CONFIG = CompressionConfig()
