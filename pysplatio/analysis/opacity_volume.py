"""A scene's opacity and color on a dense grid, and the choice of the box that the grid covers.

`splat_voxelization` and `field_voxelization` fill the grid. Its voxel coordinates are array indices, which can be
fractional.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pysplatio.analysis.foreground import find_foreground
from pysplatio.kernels.dtypes import Doubles, Floats
from pysplatio.runtime.log import log_warning
from pysplatio.scene import Scene

# The box includes this many standard deviations of each Gaussian that is more opaque than MIN_EXTENT_OPACITY.
EXTENT_SIGMAS = 2.5
MIN_EXTENT_OPACITY = 0.1
# The margin on each side, as a fraction of the box's longest side.
AABB_MARGIN_FRACTION = 0.04
# Surroundings can enlarge the foreground's box by up to this factor.
SURROUNDINGS_AABB_SCALE = 3


@dataclass(frozen=True)
class OpacityVolume:
    """A voxelized scene.

    Attributes:
        optical_depth: -log(1 - opacity) of a thin layer at each grid point. Shape (size_x, size_y, size_z).
        sample_colors: Maps voxel coordinates (N, 3) and the outward unit normals (N, 3) there to RGB colors (N, 3).
        voxel_to_scene: Maps voxel coordinates (N, 3) to positions relative to the scene's origin.
    """

    optical_depth: Floats
    sample_colors: Callable[[Doubles, Doubles], Floats]
    voxel_to_scene: Callable[[Doubles], Doubles]


def compute_grid_dimensions(aabb: Doubles, resolution: int) -> tuple[float, tuple[int, ...]]:
    """Return the voxel size and shape of a grid with `resolution` points along the longest side of `aabb` (2, 3)."""
    sides = aabb[1] - aabb[0]
    voxel_size = float(sides.max()) / (resolution - 1)
    return voxel_size, tuple(np.ceil(sides / voxel_size - 1e-6).astype(int) + 1)


def compute_foreground_aabb(scene: Scene) -> Doubles:
    """Return the box (2, 3) around the foreground and the ground near it, relative to the scene's origin.

    If the scene has surroundings, the box excludes the distant ones, and a warning is logged.
    """
    foreground = find_foreground(scene)
    is_opaque = foreground.opacities[:, None] > MIN_EXTENT_OPACITY
    half_extents = np.where(is_opaque, EXTENT_SIGMAS * np.linalg.norm(foreground.scaled_axes, axis=2), 0)
    half_extents = np.minimum(half_extents, np.quantile(half_extents, 0.99))
    aabb = np.array([(foreground.points - half_extents).min(axis=0), (foreground.points + half_extents).max(axis=0)])

    if foreground.has_surroundings and foreground.background_sample:
        center = aabb.mean(axis=0)
        max_aabb = center + SURROUNDINGS_AABB_SCALE * (aabb - center)
        background_aabb = np.quantile(foreground.background_sample.points, [0.01, 0.99], axis=0).clip(*max_aabb)
        aabb = np.array([np.minimum(aabb[0], background_aabb[0]), np.maximum(aabb[1], background_aabb[1])])
        log_warning(
            "the mesh covers only the foreground and its near surroundings; "
            "use --crop (in Python, crop=) to choose another box"
        )

    margin = AABB_MARGIN_FRACTION * max((aabb[1] - aabb[0]).max(), 1e-6)
    return aabb + np.array([[-margin], [margin]]) - scene.origin
