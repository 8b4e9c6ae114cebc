"""A coarse, level voxel grid of a sample of Gaussians, in which room detection casts rays."""

import numpy as np

from pysplatio.analysis.foreground import Foreground
from pysplatio.kernels.dtypes import Doubles, Ints

# The sample is this many voxels high, unless a side would then be longer than MAX_GRID_EXTENT_VOXELS.
GRID_HEIGHT_VOXELS = 20
MAX_GRID_EXTENT_VOXELS = 96
GRID_MARGIN_VOXELS = 2
SURFACE_SAMPLE_COUNT = 30_000
RAY_STEP_VOXELS = 0.7
# A ray hits a surface where its accumulated optical depth exceeds this.
HIT_OPTICAL_DEPTH = 0.3


class VoxelGrid:
    """The optical depth of a sample of Gaussians on a grid whose axes are the sample's right, forward and up.

    Attributes:
        voxel_size: In world units.
        aabb_min: The grid's minimum corner along the sample's basis, in world units. Shape (3,).
        extent: The size in voxels of the sample's bounding box, which starts at GRID_MARGIN_VOXELS. Shape (3,).
        points: The Gaussians' means in voxel coordinates. Shape (N, 3).
        surface_tolerance: How much the distances to one flat surface can vary, in voxels.
    """

    def __init__(self, sample: Foreground) -> None:
        aligned_points = sample.points @ sample.basis.T
        lower, upper = np.quantile(aligned_points, [0.005, 0.995], axis=0)
        sides = upper - lower
        self.voxel_size = max(sides[2] / GRID_HEIGHT_VOXELS, sides.max() / MAX_GRID_EXTENT_VOXELS, 1e-30)
        self.aabb_min = lower - GRID_MARGIN_VOXELS * self.voxel_size
        self.extent = sides / self.voxel_size
        self.points = (aligned_points - self.aabb_min) / self.voxel_size
        self._shape = np.ceil(self.extent).astype(int) + 2 * GRID_MARGIN_VOXELS + 1

        # A large Gaussian covers many voxels, so the grid is filled with random points, allotted by area.
        cumulative_areas = np.minimum(sample.coverage_areas / self.voxel_size**2, GRID_HEIGHT_VOXELS**2).cumsum()
        total_area = cumulative_areas[-1]
        indices = np.searchsorted(cumulative_areas, np.linspace(0, total_area, SURFACE_SAMPLE_COUNT, endpoint=False))
        noise = np.random.default_rng(0).standard_normal((SURFACE_SAMPLE_COUNT, 3), np.float32)
        offsets = np.einsum("nij,nj->ni", sample.scaled_axes[indices], noise)

        # Round Gaussians would make a wall as thick as they are wide, so their smallest scale is limited to one voxel.
        min_variances = np.einsum("nij,nij->jn", sample.scaled_axes, sample.scaled_axes).min(axis=0)
        min_scales = np.sqrt(min_variances)[indices] / self.voxel_size
        offsets /= np.maximum(min_scales, 1)[:, None]
        self.surface_tolerance = float(np.clip(1.5 * np.median(min_scales), 0.8, 1.5))

        voxel_indices = self._compute_voxel_indices(self.points[indices] + offsets @ sample.basis.T / self.voxel_size)
        point_counts = np.bincount(voxel_indices, minlength=self._shape.prod()).reshape(self._shape)
        optical_depth = point_counts * total_area / SURFACE_SAMPLE_COUNT
        # Positions outside the grid are clamped to the border voxels, so those are cleared.
        self._optical_depth = np.pad(optical_depth[1:-1, 1:-1, 1:-1], 1).ravel()

    def _compute_voxel_indices(self, points: Doubles) -> Ints:
        x, y, z = np.moveaxis(points.clip(0, self._shape - 1).astype(np.int32), -1, 0)
        return (x * self._shape[1] + y) * self._shape[2] + z

    def cast_rays(self, origins: Doubles, directions: Doubles) -> Doubles:
        """Return the distance in voxels at which each ray hits a surface, or infinity if it hits none.

        `origins`, in voxel coordinates, and the unit vectors `directions` broadcast to shape (..., 3).
        """
        distances = np.arange(0, np.linalg.norm(self._shape), RAY_STEP_VOXELS)
        voxel_indices = self._compute_voxel_indices(
            origins[..., None, :] + distances[:, None] * directions[..., None, :]
        )
        has_hit = RAY_STEP_VOXELS * self._optical_depth[voxel_indices].cumsum(axis=-1) > HIT_OPTICAL_DEPTH
        return np.where(has_hit[..., -1], distances[has_hit.argmax(axis=-1)], np.inf)
