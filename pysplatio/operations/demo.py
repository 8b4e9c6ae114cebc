"""The `demo` command, and its procedural scene, for trying the package without a capture."""

from pathlib import Path

import numpy as np

from pysplatio.geometry.rotations import matrices_to_quaternions
from pysplatio.geometry.spherical_harmonics import evaluate_sh_basis, rgb_to_sh_dc
from pysplatio.geometry.vectors import normalize_vectors
from pysplatio.io.registry import find_format_suffix, list_writable_suffixes
from pysplatio.io.saving import save
from pysplatio.kernels.dtypes import Doubles, Floats
from pysplatio.operations.render import render_file
from pysplatio.operations.turntable import turntable
from pysplatio.renderer.images import IMAGE_SAVE_OPTIONS
from pysplatio.runtime.devices import Device
from pysplatio.runtime.errors import StrPath, UsageError
from pysplatio.runtime.progress import ProgressCallback
from pysplatio.scene import Scene, Splats

BACKGROUND_COLOR = "#14161c"
# A .webp output is a still image.
VIDEO_SUFFIXES = (".mp4", ".gif")

# The tube has one Gaussian at each point of a grid of curve angles and cross-section angles.
CURVE_SAMPLE_COUNT = 1500
CROSS_SECTION_SAMPLE_COUNT = 96
# In scene units.
TUBE_RADIUS = 0.43
# As a fraction of the tube's radius.
GROOVE_AMPLITUDE = 0.06
# The step of the finite difference that gives the curve's tangent, in radians.
TANGENT_STEP = 1e-4

# A Gaussian's standard deviations in the tangent plane, as a fraction of the grid's spacing.
SCALE_TO_SPACING_RATIO = 0.75
# Its standard deviation along the normal, as a fraction of that along the cross section.
THICKNESS_RATIO = 0.1
OPACITY = 0.95

# The phases of the red, green and blue albedo along the curve, in radians.
ALBEDO_PHASES = np.array([0.0, 1.9, 3.6])
# The unit direction toward each light, and the light's intensity.
DIRECTIONAL_LIGHTS = (
    (normalize_vectors(np.array([-0.5, -0.8, -0.5])), 0.75),
    (normalize_vectors(np.array([0.7, -0.2, 0.6])), 0.4),
)
SH_DEGREE = 3
# The weight of each SH coefficient of a specular lobe, by band. Damping the higher bands reduces ringing.
SPECULAR_SH_WEIGHTS = np.repeat([0.55, 0.5, 0.42, 0.3], [1, 3, 5, 7])
# Ambient occlusion is estimated from this many points of the curve, at this distance above the surface.
OCCLUDER_COUNT = 48
OCCLUSION_PROBE_DISTANCE = 0.45
MIN_VISIBILITY = 0.25


def demo(
    output: StrPath, *, device: Device = "auto", force: bool = False, progress: ProgressCallback | None = None
) -> None:
    """Write `demo_scene()` as an image, a turntable video or a scene file.

    Args:
        output: The output file or fsspec URL. Its suffix selects an image (.png, .jpg, .jpeg or .webp), a turntable
            (.mp4 or .gif), or any scene format that `save` writes.
        device: The device that renders an image or a turntable: "cpu", "cuda" or "auto".
        force: Whether to replace an existing output.
        progress: For a turntable, a function that is called after each frame with the completed and total counts.

    Raises:
        UsageError: If the suffix is invalid, the scene is rendered and `device` is invalid, or the output exists and
            `force` is not set.
        FileError: If the output cannot be written.
        DeviceError: If the scene is rendered, `device` is "cuda" and there is no usable GPU.
    """
    suffix = Path(output).suffix.lower()
    if find_format_suffix(output) in list_writable_suffixes():
        save(demo_scene(), output, force=force)
    elif suffix in IMAGE_SAVE_OPTIONS:
        render_file(demo_scene(), output, background=BACKGROUND_COLOR, device=device, force=force)
    elif suffix in VIDEO_SUFFIXES:
        turntable(demo_scene(), output, background=BACKGROUND_COLOR, device=device, force=force, progress=progress)
    else:
        supported_suffixes = [*IMAGE_SAVE_OPTIONS, *VIDEO_SUFFIXES, *list_writable_suffixes()]
        raise UsageError(
            f"the filename of the demo must end in one of {', '.join(supported_suffixes)}, got {suffix!r}", path=output
        )


def demo_scene() -> Scene:
    """Generate a glossy, grooved trefoil knot whose highlights depend on the view direction.

    Returns:
        A deterministic scene of 144,000 Gaussians of SH degree 3, centered on the world origin.
    """
    curve_angles, section_angles = np.meshgrid(
        _sample_angles(CURVE_SAMPLE_COUNT), _sample_angles(CROSS_SECTION_SAMPLE_COUNT), indexing="ij"
    )
    grooves = np.cos(6 * section_angles + 18 * curve_angles)
    surface = _evaluate_tube_surface(curve_angles, section_angles, grooves)
    means = surface.reshape(-1, 3)

    curve_steps = _compute_central_differences(surface, axis=0)
    section_steps = _compute_central_differences(surface, axis=1)
    normals = normalize_vectors(np.cross(section_steps, curve_steps))
    tangents = normalize_vectors(curve_steps)
    quats = matrices_to_quaternions(np.stack([tangents, np.cross(normals, tangents), normals], axis=2))

    curve_spacing = np.linalg.norm(curve_steps, axis=1)
    section_spacing = np.linalg.norm(section_steps, axis=1)
    thickness = THICKNESS_RATIO * section_spacing
    scales = SCALE_TO_SPACING_RATIO * np.stack([curve_spacing, section_spacing, thickness], axis=1)

    # The hue cycles once along the curve, and the grooves are darker than the ridges.
    base_colors = 0.56 + 0.42 * np.cos(curve_angles.reshape(-1, 1) + ALBEDO_PHASES)
    albedo = base_colors * (0.8 + 0.2 * grooves.reshape(-1, 1))
    sh = _compute_lighting_sh(means, normals, albedo)
    splats = Splats.from_activated(means, scales, quats, np.full(len(means), OPACITY), sh)
    return Scene(splats, provenance={"source": "pysplatio demo"})


def _sample_angles(count: int) -> Doubles:
    return np.linspace(0, 2 * np.pi, count, endpoint=False)


def _compute_central_differences(surface: Doubles, axis: int) -> Doubles:
    """Return the (U * V, 3) steps along one axis of a (U, V, 3) grid of points that is periodic in U and V."""
    return (np.roll(surface, -1, axis) - np.roll(surface, 1, axis)).reshape(-1, 3) / 2


def _evaluate_trefoil_curve(angles: Doubles) -> Doubles:
    """Return the points (..., 3) of the knot's center line at `angles` (...), in radians."""
    x = np.sin(angles) + 2 * np.sin(2 * angles)
    y = np.cos(angles) - 2 * np.cos(2 * angles)
    z = -1.25 * np.sin(3 * angles)
    return 0.62 * np.stack([x, y, z], axis=-1)


def _evaluate_tube_surface(curve_angles: Doubles, section_angles: Doubles, grooves: Doubles) -> Doubles:
    """Return the points (U, V, 3) of the tube. The arguments have shape (U, V), and `grooves` is in [-1, 1]."""
    centers = _evaluate_trefoil_curve(curve_angles[:, :1])
    tangents = normalize_vectors(_evaluate_trefoil_curve(curve_angles[:, :1] + TANGENT_STEP) - centers)
    section_x_axes = normalize_vectors(np.cross(tangents, (0, 0, 1)))
    section_y_axes = np.cross(tangents, section_x_axes)
    directions = np.cos(section_angles)[..., None] * section_x_axes + np.sin(section_angles)[..., None] * section_y_axes
    radii = TUBE_RADIUS * (1 + GROOVE_AMPLITUDE * grooves)
    return centers + radii[..., None] * directions


def _compute_ambient_visibility(points: Doubles, normals: Doubles) -> Doubles:
    """Return an (N, 1) ambient occlusion factor, which is lower where the surface faces another part of the knot."""
    occluders = _evaluate_trefoil_curve(_sample_angles(OCCLUDER_COUNT))
    probes = points + OCCLUSION_PROBE_DISTANCE * normals
    squared_distances = (probes**2).sum(axis=1)[:, None] - 2 * probes @ occluders.T + (occluders**2).sum(axis=1)
    occluder_density = np.exp(-2 * squared_distances).sum(axis=1, keepdims=True)
    return np.exp(-0.22 * occluder_density**2).clip(MIN_VISIBILITY)


def _compute_lighting_sh(points: Doubles, normals: Doubles, albedo: Doubles) -> Floats:
    """Return (N, 16, 3) SH coefficients of diffuse shading and of one white specular lobe for each light."""
    visibility = _compute_ambient_visibility(points, normals)
    # The ambient light is brighter from above, which is -Y.
    irradiance = 0.26 - 0.1 * normals[:, 1:2]
    specular_sh = np.zeros((len(points), len(SPECULAR_SH_WEIGHTS)))
    for light_direction, intensity in DIRECTIONAL_LIGHTS:
        cosines = (normals @ light_direction)[:, None]
        irradiance = irradiance + intensity * cosines.clip(0)
        lobe = evaluate_sh_basis(light_direction - 2 * cosines * normals, SH_DEGREE)
        specular_sh += intensity * (3 * cosines).clip(0, 1) * lobe * SPECULAR_SH_WEIGHTS
    sh = np.repeat((specular_sh * visibility)[:, :, None], 3, axis=2).astype(np.float32)
    sh[:, 0] += rgb_to_sh_dc(albedo * irradiance * visibility)
    return sh
