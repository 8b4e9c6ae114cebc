"""The adaptive density control of 3D Gaussian Splatting (Kerbl et al. 2023): densify by clone and split, and prune.

Unlike in the paper, a split is deterministic and along the longest axis, and opacities are never reset.
"""

import numpy as np

from pysplatio.geometry.rotations import quaternions_to_matrices
from pysplatio.geometry.space_filling_curves import compute_hilbert_order
from pysplatio.kernels.dtypes import Floats, Longs
from pysplatio.scene.activation import ActivatedSplats

# A Gaussian whose opacity is at most this is pruned.
PRUNE_OPACITY_THRESHOLD = 0.01
# A Gaussian is densified if its mean 2D gradient exceeds this, in loss per pixel of displacement. It is about the
# paper's threshold for an image of 400 rows.
GRAD2D_THRESHOLD = 0.4
# The largest fraction of the Gaussians that is densified at a time.
MAX_GROWTH_FRACTION = 0.25

# A densified Gaussian is split if its largest scale exceeds this many filter radii. Otherwise it is cloned.
SPLIT_THRESHOLD_FILTER_RADII = 3
# Two Gaussians at this offset on either side, and shorter by this factor, have the variance of their parent.
SPLIT_OFFSET_SIGMAS = 0.75
SPLIT_SCALE_FACTOR = 0.66
# Clones are also moved apart a little, or they would always get the same gradients.
CLONE_OFFSET_SIGMAS = 0.2
# The transmittance of a child is that of its parent to this power. Clones overlap fully, and the halves of a split
# only partly.
SPLIT_TRANSMITTANCE_EXPONENT = 0.8
CLONE_TRANSMITTANCE_EXPONENT = 0.5


def densify_and_prune(
    splats: ActivatedSplats, mean_grad2d: Floats, filter_radius_world: float, max_count: int
) -> ActivatedSplats:
    """Prune the nearly transparent Gaussians, and clone or split those with the largest 2D gradients.

    Args:
        splats: The Gaussians. They are not modified.
        mean_grad2d: The result of `Trainer.get_mean_grad2d`, (N,).
        filter_radius_world: The standard deviation of the renderer's screen-space low-pass filter, in world units at
            the typical viewing distance.
        max_count: The largest number of Gaussians to return. The most opaque ones are kept.

    Returns:
        At least one Gaussian, in Hilbert order.
    """
    survivors = _prune_by_opacity(splats.opacities, max_count)
    parents = _select_rows_to_densify(mean_grad2d[survivors], max_count)
    result = splats[np.concatenate([survivors, survivors[parents]])]
    copies = np.arange(len(survivors), len(result))
    _clone_or_split(result, parents, copies, filter_radius_world)
    return result[compute_hilbert_order(result.means)]


def _prune_by_opacity(opacities: Floats, max_count: int) -> Longs:
    """Return the indices of the Gaussians to keep."""
    opaque_count = int(np.count_nonzero(opacities > PRUNE_OPACITY_THRESHOLD))
    return np.argsort(-opacities, kind="stable")[: max(1, min(max_count, opaque_count))]


def _select_rows_to_densify(mean_grad2d: Floats, max_count: int) -> Longs:
    count = len(mean_grad2d)
    candidate_count = int(np.count_nonzero(mean_grad2d > GRAD2D_THRESHOLD))
    growth_count = min(max_count - count, int(MAX_GROWTH_FRACTION * count) + 1, candidate_count)
    return np.argsort(-mean_grad2d, kind="stable")[:growth_count]


def _clone_or_split(splats: ActivatedSplats, parents: Longs, copies: Longs, filter_radius_world: float) -> None:
    """Turn each row of `parents` and the identical row of `copies` into two children, in place."""
    longest_axes = splats.scales[parents].argmax(axis=1)
    longest_scales = splats.scales[parents, longest_axes]
    is_split = longest_scales > SPLIT_THRESHOLD_FILTER_RADII * filter_radius_world
    directions = quaternions_to_matrices(splats.quats[parents])[np.arange(len(parents)), :, longest_axes]
    distances = np.where(is_split, SPLIT_OFFSET_SIGMAS, CLONE_OFFSET_SIGMAS) * longest_scales
    offsets = directions * distances[:, None]
    exponents = np.where(is_split, SPLIT_TRANSMITTANCE_EXPONENT, CLONE_TRANSMITTANCE_EXPONENT)

    children = np.stack([parents, copies])
    splats.means[children] += np.stack([offsets, -offsets])
    splats.scales[children, longest_axes] *= np.where(is_split, SPLIT_SCALE_FACTOR, 1)
    splats.opacities[children] = 1 - (1 - splats.opacities[parents]) ** exponents
