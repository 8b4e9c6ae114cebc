"""Creates the initial Gaussians for baking, by unprojecting the depth maps of a radiance field."""

import numpy as np
from scipy.spatial import KDTree

from pysplatio.geometry.spherical_harmonics import rgb_to_sh_dc
from pysplatio.kernels.dtypes import Floats
from pysplatio.renderer.frame import Frame
from pysplatio.runtime.errors import ContentError
from pysplatio.runtime.threads import get_thread_count
from pysplatio.scene import Camera
from pysplatio.scene.activation import ActivatedSplats

# Relative to the alpha of the pixel.
INITIAL_OPACITY = 0.5
# At most this fraction of the covered pixels becomes a Gaussian.
MAX_SAMPLED_PIXEL_FRACTION = 0.5
# The scale is this fraction of the mean distance to the three nearest neighbors. The nearest point, of rank 1, is the
# Gaussian itself.
NEIGHBOR_DISTANCE_FRACTION = 0.7
NEIGHBOR_RANKS = [2, 3, 4]
# The bounds of the scale, in pixels of the view that the Gaussian comes from.
MIN_SCALE_PIXELS = 0.5
MAX_SCALE_PIXELS = 16


def initialize_splats_from_depth(
    views: list[tuple[Camera, Frame]], origin: tuple[float, ...], count: int
) -> ActivatedSplats:
    """Put isotropic Gaussians at the depths of random pixels, which are sampled in proportion to their alpha.

    Args:
        views: Frames with premultiplied color, and their cameras.
        origin: The origin of the scene. The means are relative to it.
        count: The expected number of Gaussians, if the views cover enough pixels.

    Raises:
        ContentError: If no pixel is sampled, because the views are empty.
    """
    random = np.random.default_rng(0)
    total_alpha = sum(float(frame.alpha.sum()) for _, frame in views)
    expected_count = min(count, total_alpha * MAX_SAMPLED_PIXEL_FRACTION)
    samples_by_view = []
    for camera, frame in views:
        y, x = np.nonzero(random.random(frame.alpha.shape) * total_alpha < frame.alpha * expected_count)
        depths = frame.depth[y, x, None]
        alphas = frame.alpha[y, x, None]
        rays = np.column_stack([(x + 0.5 - camera.cx) / camera.fx, (y + 0.5 - camera.cy) / camera.fy, np.ones(len(x))])
        points = camera.position - origin + (rays * depths) @ camera.rotation
        colors = (frame.rgb[y, x] / alphas).clip(0, 1)
        samples_by_view.append([points, colors, alphas, depths / camera.fy])
    means, colors, alphas, pixel_sizes = (
        np.concatenate(arrays, dtype=np.float32) for arrays in zip(*samples_by_view, strict=True)
    )
    if not len(means):
        raise ContentError("the field is transparent in every view, so there is nothing to bake")
    return ActivatedSplats(
        means=means,
        scales=_estimate_scales(means, pixel_sizes),
        quats=np.tile(np.array([1, 0, 0, 0], np.float32), (len(means), 1)),
        opacities=INITIAL_OPACITY * alphas[:, 0],
        sh=rgb_to_sh_dc(colors)[:, None],
    )


def _estimate_scales(means: Floats, pixel_sizes: Floats) -> Floats:
    """Return isotropic scales, (N, 3). `pixel_sizes`, (N, 1), is the size of a pixel at each mean, in world units."""
    distances, _ = KDTree(means).query(means, NEIGHBOR_RANKS, workers=get_thread_count())
    scales = NEIGHBOR_DISTANCE_FRACTION * distances.mean(axis=1, keepdims=True)
    scales = scales.clip(MIN_SCALE_PIXELS * pixel_sizes, MAX_SCALE_PIXELS * pixel_sizes)
    return scales.repeat(3, axis=1).astype(np.float32)
