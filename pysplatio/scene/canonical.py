"""Puts Gaussians into a canonical form for quantization.

Permuting and negating a Gaussian's local axes gives 24 combinations of rotation and scales with the same covariance.
Always choosing the same one narrows the distributions of both.
"""

from dataclasses import replace

import numpy as np

from pysplatio.geometry.rotations import matrices_to_quaternions, quaternions_to_matrices
from pysplatio.kernels.dtypes import Floats
from pysplatio.runtime.log import log_warning
from pysplatio.runtime.threads import parallel_map, split_into_slices
from pysplatio.scene.activation import ActivatedSplats
from pysplatio.scene.scene import DrawingMode, Scene
from pysplatio.scene.splats import Splats, compute_clamped_log_scales, compute_clamped_logits

ROWS_PER_JOB = 2**15
# The rank of the scale (0 is the smallest) that goes to the local x, y and z axis.
CANONICAL_SCALE_RANKS = [1, 0, 2]


def canonicalize_axes(splats: ActivatedSplats) -> ActivatedSplats:
    """Return the same Gaussians with the median scale on local x, the smallest on y and the largest on z.

    The signs of the axes are chosen to keep the rotation small, and the quaternion's w is not negative.
    """
    axis_order = np.argsort(splats.scales, axis=1)[:, CANONICAL_SCALE_RANKS]
    quats = np.empty_like(splats.quats)

    def canonicalize_rows(rows: slice) -> None:
        # The columns of each matrix are the Gaussian's local axes.
        axes = np.take_along_axis(quaternions_to_matrices(splats.quats[rows]), axis_order[rows, None, :], axis=2)
        # Point local z into the +Z hemisphere, and make the axes right-handed.
        axes[:, :, 2] *= np.copysign(1, axes[:, 2:, 2])
        axes[:, :, 1] = np.cross(axes[:, :, 2], axes[:, :, 0])
        # Negating both x and y is a rotation of 180 degrees about z. Apply it where it increases the trace.
        axes[:, :, :2] *= np.copysign(1, axes[:, 0, 0] + axes[:, 1, 1])[:, None, None]
        row_quats = matrices_to_quaternions(axes)
        quats[rows] = row_quats * np.copysign(1, row_quats[:, :1])

    parallel_map(canonicalize_rows, split_into_slices(len(splats), ROWS_PER_JOB))
    return replace(splats, scales=np.take_along_axis(splats.scales, axis_order, axis=1), quats=quats)


def convert_2dgs_to_3dgs(scene: Scene) -> Scene:
    """Switch a 2DGS scene to the classic mode, with a warning. Any other scene is returned unchanged.

    Call this before changing the Gaussians' axes, because a 2DGS renderer uses only the first two.
    """
    if scene.mode.filter != "2dgs":
        return scene
    log_warning("converted the 2DGS surfels to flat 3D Gaussians")
    return replace(scene, mode=DrawingMode("classic", scene.mode.variance))


def deactivate_splats(splats: ActivatedSplats) -> Splats:
    """Convert activated Gaussians back to stored parameters, with finite log scales and logits."""
    return Splats(
        means=splats.means,
        log_scales=compute_clamped_log_scales(splats.scales),
        quats=splats.quats,
        opacity_logits=compute_clamped_logits(splats.opacities),
        sh=splats.sh,
    )


def quaternions_to_swing_twist(quats: Floats) -> Floats:
    """Decompose (N, 4) canonical quaternions into a twist about z, followed by a swing of the z axis.

    Returns:
        An (N, 3) array. The first two columns are the swing in Lambert's azimuthal equal-area projection, and the
        third is the twist in radians.
    """
    w, x, y, z = quats.T
    twist_length = np.hypot(w, z)
    swing_x = 2 * (x * w - y * z) / twist_length
    swing_y = 2 * (y * w + x * z) / twist_length
    twist = 2 * np.arctan2(z, w)
    return np.column_stack([swing_x, swing_y, twist])
