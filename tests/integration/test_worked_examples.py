"""Checks the kernels and the reference renderer against figures from published course material, rounded as printed."""

from dataclasses import replace

import numpy as np
import pytest
from pytest import approx

import pysplatio as sio
from pysplatio.fields.compositing import compute_weights_from_density
from pysplatio.geometry.gaussians import GAUSSIAN_EXP2_SCALE
from pysplatio.meshing.marching_cubes import extract_isosurface
from pysplatio.renderer.fields.hierarchical_sampling import sample_inverse_cdf
from pysplatio.renderer.splats import layout
from pysplatio.renderer.splats.cpu.rasterizer import CpuRasterizer
from pysplatio.renderer.splats.packing import pack_splats
from tests.support import fields, reference
from tests.support.rendering import make_view, slow_when_emulated

CAMERA = sio.Camera(np.eye(4), fx=500, fy=500, cx=400, cy=300, width=800, height=600)
# The densities of five consecutive samples along a ray.
RAY_DENSITIES = np.array([0, 0.5, 4, 8, 1])
SH_C0 = 0.28209479


def make_gaussian(mean, scales, z_rotation_degrees=0, opacity=1.0, color=(1, 1, 1)):
    """Return one Gaussian. `color` is RGB, or SH coefficients of shape (K, 3)."""
    half_angle = np.radians(z_rotation_degrees) / 2
    quat = [np.cos(half_angle), 0, 0, np.sin(half_angle)]
    return sio.Splats.from_activated([mean], [scales], [quat], [opacity], [color])


def project_with_kernel(gaussian):
    """Return the 2D mean and the undilated 2D covariance."""
    view = make_view(CAMERA, mode=sio.DrawingMode("classic", 0))
    with CpuRasterizer(pack_splats(gaussian)).intersect_tiles(view) as intersections:
        record = intersections.projected_gaussians[: layout.PROJECTED_STRIDE].astype(float)
    cholesky_factor = np.array([[record[layout.U_X], record[layout.U_Y]], [0, record[layout.V_Y]]])
    conic = cholesky_factor.T @ cholesky_factor / GAUSSIAN_EXP2_SCALE
    return record[[layout.MEAN2D_X, layout.MEAN2D_Y]], np.linalg.inv(conic)


def project_with_reference(gaussian):
    covariances_3d = reference.compute_covariances(gaussian.scales.astype(float), gaussian.quats)
    means2d, covariances = reference.project_gaussians(gaussian.means.astype(float), covariances_3d, CAMERA)
    return means2d[0], covariances[0]


def render_with_kernels(scene, camera):
    """Return the RGB and alpha images."""
    frame = sio.render(scene, camera, device="cpu")
    return frame.rgb, frame.alpha


def render_with_reference(scene, camera):
    rgb, alpha, _ = reference.render_scene(scene, camera)
    return rgb, alpha


with_both_projections = pytest.mark.parametrize("project", [project_with_kernel, project_with_reference])
with_both_renderers = pytest.mark.parametrize("render", [render_with_kernels, render_with_reference])


def compute_ellipse_parameters(covariance):
    """Return the major and minor standard deviations, and the major axis's angle in degrees."""
    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    minor_sigma, major_sigma = np.sqrt(eigenvalues)
    major_x, major_y = eigenvectors[:, 1]
    return major_sigma, minor_sigma, np.degrees(np.arctan(major_y / major_x))


def test_covariance_from_scales_and_rotation():
    gaussian = make_gaussian((0, 0, 0), (0.16, 0.04, 0.04), z_rotation_degrees=30)
    expected = np.array([[[0.0196, 0.0104, 0], [0.0104, 0.0076, 0], [0, 0, 0.0016]]])
    assert gaussian.covariances == approx(expected, abs=5e-5)
    assert reference.compute_covariances(gaussian.scales, gaussian.quats) == approx(expected, abs=5e-5)


@with_both_projections
def test_ewa_projection_off_optical_axis(project):
    mean2d, covariance = project(make_gaussian((0.5, 0.3, 2), (0.16, 0.04, 0.04), z_rotation_degrees=30))
    assert mean2d - (CAMERA.cx, CAMERA.cy) == approx([125, 75])
    assert covariance[np.triu_indices(2)] == approx([1231.25, 653.27, 477.25], abs=0.005)
    assert compute_ellipse_parameters(covariance) == approx((40.11, 10.00, 30.0), abs=0.05)
    _, covariance = project(make_gaussian((1.5, 0.3, 2), (0.16, 0.04, 0.04), z_rotation_degrees=30))
    assert covariance[np.triu_indices(2)] == approx([1281.25, 660.77, 477.25], abs=0.005)


@with_both_projections
def test_2d_covariance_of_rotated_ellipse(project):
    # At a depth equal to the focal length, one scene unit is one pixel.
    _, covariance = project(make_gaussian((0, 0, 500), (0.83, 0.12, 0), z_rotation_degrees=31.7))
    assert covariance[np.triu_indices(2)] == approx([0.5, 0.3, 0.2], abs=0.005)


@with_both_renderers
def test_front_to_back_blending_of_three_gaussians(render):
    # The one pixel looks along x = 0.45, from so far away that the projection is effectively orthographic.
    camera = sio.Camera(np.eye(4), fx=1e6, fy=1e6, cx=0.5, cy=0.5, width=1, height=1)
    depths = [1000, 1000.01, 1000.02]
    means = np.column_stack([np.array([0.35, 0.55, 0.75]) - 0.45, np.zeros(3), depths])
    scales = np.repeat([[0.10], [0.14], [0.08]], 3, axis=1)
    colors = [(0.85, 0.2, 0.2), (0.2, 0.45, 0.9), (0.95, 0.75, 0.15)]
    splats = sio.Splats.from_activated(means, scales, [[1, 0, 0, 0]] * 3, [0.8, 0.7, 0.9], colors)
    rgb, alpha = render(sio.Scene(splats), camera)
    # The example includes the third Gaussian's alpha of 0.0008, which is below the trainers' cutoff.
    assert rgb[0, 0] == approx([0.469, 0.223, 0.348], abs=1e-3)
    assert 1 - alpha[0, 0] == approx(0.235, abs=1e-3)


@with_both_renderers
@pytest.mark.parametrize(("x", "expected_rgb"), [(0.6, (0.823, 0.407, 0.167)), (-0.6, (1.057, 0.348, 0.050))])
def test_view_dependent_color_at_sh_degree_one(render, x, expected_rgb):
    # The example's basis has no minus signs, and its color has no offset of 0.5. Splat files have both.
    sh = np.array([[2.5, 0, 0.6, -0.4], [1.2, 0, 0.1, 0.1], [0.8, 0, -0.3, 0.2]]).T * [[1], [-1], [1], [-1]]
    sh[0] -= 0.5 / SH_C0
    scene = sio.Scene(make_gaussian((x, 0, 0.8), (0.1, 0.1, 0.1), color=sh))
    rgb, alpha = render(scene, sio.Camera.look_at((0, 0, 0), (x, 0, 0.8), size=(1, 1)))
    assert rgb[0, 0] / alpha[0, 0] == approx(expected_rgb, abs=6e-4)


@with_both_renderers
@pytest.mark.parametrize(("opacity", "expected_sigmas"), [(1, 3.33), (0.5, 3.11), (0.1, 2.55)])
def test_cutoff_radius_depends_on_opacity(render, opacity, expected_sigmas):
    sigma_pixels = 200
    scene = sio.Scene(make_gaussian((0, 0, 500), (sigma_pixels, sigma_pixels, 0), opacity=opacity))
    _, alpha = render(scene, replace(CAMERA, cx=0, cy=0.5, height=1))
    assert np.count_nonzero(alpha) / sigma_pixels == approx(expected_sigmas, abs=0.008)


@with_both_renderers
def test_dilation_increases_total_alpha_and_antialiasing_compensates(render):
    gaussian = make_gaussian((0, 0, 500), (6, 0.15, 0), z_rotation_degrees=30)

    def compute_total_alpha(filter_name, variance):
        _, alpha = render(sio.Scene(gaussian, sio.DrawingMode(filter_name, variance)), CAMERA)
        return alpha.sum()

    # The cutoff at an alpha of 1/255 removes up to 1.5% of each total.
    assert compute_total_alpha("classic", 0) == approx(5.65, rel=0.02)
    assert compute_total_alpha("classic", 0.3) == approx(21.50, rel=0.01)
    assert compute_total_alpha("antialiased", 0.3) == approx(0.263 * 21.50, rel=0.02)


def test_positional_encoding_with_base_frequency_pi():
    encoding = sio.Frequencies.from_octaves(4, min_frequency=np.pi)
    # The position itself, and then a sine and a cosine of each coordinate for each octave.
    feature_count = 27
    encoded_x = []
    for feature_index in range(3, feature_count, 3):
        # The density is the exponential of one encoded feature.
        layers = {
            "density": sio.Layer("position", np.eye(feature_count)[[feature_index]], None, "exp"),
            "color": sio.Layer("position", np.zeros((3, feature_count)), None, "sigmoid"),
        }
        field = sio.Field(sio.Network(encoding, None, layers), fields.CUBE_BOUNDS)
        encoded_x.append(np.log(field.density((0.3, 0, 0))))
    np.testing.assert_allclose(encoded_x, [0.809, 0.588, 0.951, -0.309, -0.588, -0.809, 0.951, 0.309], atol=6e-4)


def test_volume_rendering_weights_color_and_transmittance():
    colors = [(0, 1, 0), (0.5, 0.5, 0.5), (0.9, 0.2, 0.2), (0.9, 0.2, 0.2), (0.2, 0.3, 0.9)]
    weights = compute_weights_from_density(RAY_DENSITIES, 0.2)
    np.testing.assert_allclose(weights, [0, 0.095, 0.498, 0.324, 0.015], atol=6e-4)
    np.testing.assert_allclose(weights @ colors, [0.791, 0.217, 0.226], atol=6e-4)
    assert 1 - weights.sum() == approx(0.067, abs=6e-4)
    assert 1 - compute_weights_from_density(RAY_DENSITIES, 0.1).sum() == approx(0.259, abs=6e-4)


def test_inverse_cdf_sampling():
    bin_edges = np.linspace(0, 1, 6)
    weights = compute_weights_from_density(RAY_DENSITIES, 0.2)
    quantiles = np.array([0.10, 0.25, 0.50, 0.64, 0.75, 0.90])
    distances = sample_inverse_cdf(bin_edges[None], weights[None], quantiles)
    np.testing.assert_allclose(distances[0], [0.396, 0.455, 0.549, 0.602, 0.665, 0.752], atol=6e-4)


@slow_when_emulated
def test_thin_slab_has_alpha_of_its_optical_depth(device):
    # A thickness of 0.02 at density 50 is an optical depth of 1, so alpha is 1 - 1/e.
    slab = fields.make_box_field((2, 2, 0.01), (0, 0, 0.62), density=50, sharpness=2e5)
    camera = sio.Camera.look_at((0, 0, 0), (0, 0, 1), fov=1, size=(1, 1))
    frame = sio.render(fields.make_field_scene(slab), camera, device=device)
    assert frame.alpha[0, 0] == approx(0.632, abs=0.01)


def test_isosurface_interpolates_crossings_along_cell_edges():
    corner_values = np.array([[0.630, 0.460], [0.247, 0.180]], np.float32)
    vertices, _, _ = extract_isosurface(corner_values[:, :, None], 0.5)
    cell_vertices = vertices[(vertices >= 0).all(axis=1) & (vertices[:, 2] == 0)]
    np.testing.assert_allclose(sorted(cell_vertices[:, :2].tolist()), [(0, 0.76), (0.34, 0)], atol=6e-3)
