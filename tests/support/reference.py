"""The ground truth: a slow, direct float64 3DGS renderer that shares no code or constants with the package."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation
from scipy.special import expit, sph_harm_y

from tests.support.metrics import compute_psnr

# The thresholds of the 3DGS trainer.
NEAR_PLANE = 0.01
MIN_ALPHA = 1 / 255
MAX_ALPHA = 0.99
MIN_TRANSMITTANCE = 1e-4


class ScreenGaussians(NamedTuple):
    """Projected Gaussians, sorted front to back. `features` has the columns red, green, blue and depth."""

    means2d: np.ndarray
    covariances: np.ndarray
    opacities: np.ndarray
    features: np.ndarray


def compute_covariances(scales, quats):
    """Return the 3D covariances R S S^T R^T. Shape (N, 3, 3)."""
    axes = Rotation.from_quat(quats, scalar_first=True).as_matrix() * scales[:, None, :]
    return axes @ axes.transpose(0, 2, 1)


def compute_sh_basis(directions, degree):
    """Return the real SH basis from SciPy's complex one, with the Condon-Shortley phase that trainers keep."""
    x, y, z = directions.T
    polar_angle = np.arccos(z.clip(-1, 1))
    azimuth = np.arctan2(y, x)
    columns = []
    for band in range(degree + 1):
        for order in range(-band, band + 1):
            harmonic = sph_harm_y(band, abs(order), polar_angle, azimuth)
            if order == 0:
                columns.append(harmonic.real)
            else:
                columns.append(np.sqrt(2) * (harmonic.real if order > 0 else harmonic.imag))
    return np.stack(columns, axis=1)


def compute_colors(sh, directions):
    """Return the RGB of each Gaussian for its unit view direction. Shape (N, 3)."""
    degree = round(np.sqrt(sh.shape[1])) - 1
    return np.maximum(np.einsum("nk,nkc->nc", compute_sh_basis(directions, degree), sh) + 0.5, 0)


def project_gaussians(means, covariances_3d, camera):
    """Return the 2D means and EWA covariances, in pixels, of camera-space means and covariances."""
    x, y, z = means.T
    focal_length = np.array([camera.fx, camera.fy])
    principal_point = np.array([camera.cx, camera.cy])
    size = np.array(camera.size)
    tangents = np.stack([x / z, y / z], axis=1)
    # The Jacobian is evaluated at most 15% of the image size outside the image.
    min_tangents = (-0.15 * size - principal_point) / focal_length
    max_tangents = (1.15 * size - principal_point) / focal_length
    jacobians = np.zeros((len(z), 2, 3))
    jacobians[:, [0, 1], [0, 1]] = focal_length / z[:, None]
    jacobians[:, :, 2] = -focal_length * tangents.clip(min_tangents, max_tangents) / z[:, None]
    return tangents * focal_length + principal_point, jacobians @ covariances_3d @ jacobians.transpose(0, 2, 1)


def dilate_covariances(covariances, filter_variance):
    """Return the dilated 2D covariances, and Mip-Splatting's compensation factor for the opacity."""
    dilated = covariances + filter_variance * np.eye(2)
    return dilated, np.sqrt(np.maximum(np.linalg.det(covariances), 0) / np.linalg.det(dilated))


def compute_cutoff_radius(opacity):
    """Return the distance, in standard deviations, at which alpha falls to MIN_ALPHA."""
    return np.sqrt(2 * np.log(opacity / MIN_ALPHA))


def project_scene(scene, camera):
    """Activate, cull, sort and project the scene's Gaussians."""
    splats = scene.splats
    world_means = splats.means.astype(np.float64) + scene.origin
    camera_means = world_means @ camera.rotation.T + camera.world_to_camera[:3, 3]
    depths = camera_means[:, 2]
    order = np.argsort(depths, kind="stable")
    order = order[depths[order] > NEAR_PLANE]

    # Surfels have two scales, and the third stays 0.
    scales = np.zeros((len(order), 3))
    scales[:, : splats.log_scales.shape[1]] = np.exp(splats.log_scales[order].astype(np.float64))
    world_covariances = compute_covariances(scales, splats.quats[order].astype(np.float64))
    camera_covariances = camera.rotation @ world_covariances @ camera.rotation.T
    means2d, covariances = project_gaussians(camera_means[order], camera_covariances, camera)
    covariances, compensation = dilate_covariances(covariances, scene.mode.variance)

    opacities = expit(splats.opacity_logits[order].astype(np.float64))
    if scene.mode.filter == "antialiased":
        opacities = opacities * compensation
    view_vectors = world_means[order] - camera.position
    colors = compute_colors(splats.sh[order], view_vectors / np.linalg.norm(view_vectors, axis=1, keepdims=True))
    return ScreenGaussians(means2d, covariances, opacities, np.column_stack([colors, depths[order]]))


def blend_gaussians(gaussians, size):
    """Return the blended features, of shape (H, W, 4), and the final transmittance, of shape (H, W)."""
    width, height = size
    blended = np.zeros((height, width, 4))
    transmittance = np.ones((height, width))
    is_terminated = np.zeros((height, width), bool)
    for mean2d, covariance, opacity, feature in zip(*gaussians, strict=True):
        if opacity <= MIN_ALPHA:
            continue
        half_extent = compute_cutoff_radius(opacity) * np.sqrt(np.diag(covariance)) + 1
        (left, top), (right, bottom) = np.clip([mean2d - half_extent, mean2d + half_extent], 0, size).astype(int)
        rect = np.s_[top:bottom, left:right]
        dx = np.arange(left, right) + 0.5 - mean2d[0]
        dy = np.arange(top, bottom)[:, None] + 0.5 - mean2d[1]
        conic = np.linalg.inv(covariance)
        squared_distance = conic[0, 0] * dx * dx + 2 * conic[0, 1] * dx * dy + conic[1, 1] * dy * dy
        alpha = np.minimum(opacity * np.exp(-0.5 * squared_distance), MAX_ALPHA)
        alpha[alpha < MIN_ALPHA] = 0
        is_terminated[rect] |= transmittance[rect] * (1 - alpha) < MIN_TRANSMITTANCE
        alpha[is_terminated[rect]] = 0
        blended[rect] += (transmittance[rect] * alpha)[..., None] * feature
        transmittance[rect] *= 1 - alpha
    return blended, transmittance


def render_scene(scene, camera, background=(0, 0, 0)):
    """Return the RGB, alpha and depth images."""
    blended, transmittance = blend_gaussians(project_scene(scene, camera), camera.size)
    rgb = blended[..., :3] + transmittance[..., None] * background
    alpha = 1 - transmittance
    depth = blended[..., 3] / np.where(alpha > 0, alpha, 1)
    return rgb, alpha, depth


def assert_matches_reference(frame, scene, camera, background=(0, 0, 0), min_psnr_db=60):
    """Check the `rgb`, `alpha` and `depth` of `frame` against the reference render."""
    rgb, alpha, depth = render_scene(scene, camera, background)
    assert alpha.mean() > 0.01, "the reference image is almost empty"
    assert compute_psnr(frame.rgb, rgb) > min_psnr_db
    assert compute_psnr(frame.alpha, alpha) > min_psnr_db
    assert compute_psnr(frame.depth * frame.alpha / depth.max(), depth * alpha / depth.max()) > min_psnr_db
    # PSNR is a mean, and would not detect one Gaussian that is missing from one cell.
    assert np.abs(frame.rgb - rgb).max() < 0.02
