"""The geometry, colors and axes of the meshes that `mesh` writes."""

import numpy as np
import pytest
import trimesh

import pysplatio as sio
from tests.support.fields import make_box_field, make_field_scene
from tests.support.scenes import concatenate_test_splats, make_splats_at_points, sample_box_points, sample_sphere_points


def write_and_load_mesh(scene, path, **mesh_options):
    sio.mesh(scene, path, resolution=48, **mesh_options)
    (surface,) = trimesh.load_scene(path, process=False).geometry.values()
    return surface


@pytest.mark.parametrize("is_mirrored", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_field_mesh_is_watertight_and_colored(tmp_path, is_mirrored):
    scene = make_field_scene(make_box_field(center=(0.2, 0, 0)))
    if is_mirrored:
        scene = sio.mirror(scene, "y")
    surface = write_and_load_mesh(scene, tmp_path / "a.ply")
    np.testing.assert_allclose(surface.bounds, [[-0.3, -0.3, -0.2], [0.7, 0.3, 0.2]], atol=0.03)
    assert surface.is_watertight
    # The volume is negative if the faces point inward.
    assert surface.volume > 0.24
    # The field's red channel increases with x.
    assert np.corrcoef(surface.vertices[:, 0], surface.visual.vertex_colors[:, 0])[0, 1] > 0.8


@pytest.mark.parametrize("suffix", [".ply", ".obj"])
def test_splat_mesh_follows_surface_and_omits_floaters(tmp_path, suffix):
    center = (5, 0, 0)
    sphere = make_splats_at_points(sample_sphere_points(6000, center=center), 0.02, color=(1, 0.5, 0))
    floater = make_splats_at_points([(5.9, 0.9, 0.9)], 0.03)
    surface = write_and_load_mesh(sio.Scene(concatenate_test_splats(sphere, floater)), tmp_path / f"a{suffix}")
    radii = np.linalg.norm(surface.vertices - center, axis=1)
    assert radii.min() > 0.85
    assert radii.max() < 1.15
    assert np.abs(surface.visual.vertex_colors[:, :3] - (255, 127.5, 0)).max() <= 1


def test_closed_room_mesh_keeps_inner_surface(tmp_path):
    walls = make_splats_at_points(sample_box_points(20_000, (4, 2, 3)), 0.04)
    surface = write_and_load_mesh(sio.Scene(walls), tmp_path / "a.ply")
    assert surface.body_count == 2
    assert surface.volume < 0.75 * (4 * 2 * 3)


def test_glb_mesh_has_gltf_axes_and_can_be_made_upright(tmp_path):
    # The field's up direction is +Z, and glTF's is +Y.
    scene = make_field_scene(make_box_field([0.1] * 3, (0.2, 0.4, 0.6)))
    surface = write_and_load_mesh(scene, tmp_path / "a.glb")
    np.testing.assert_allclose(surface.centroid, (-0.2, -0.4, 0.6), atol=0.01)
    upright_surface = write_and_load_mesh(scene, tmp_path / "b.glb", upright=True)
    assert upright_surface.centroid[1] == pytest.approx(0.6, abs=0.01)


@pytest.mark.parametrize(("name", "value"), [("resolution", 7), ("threshold", 1), ("crop", (0, 0, 0, 1, 1, 0))])
def test_invalid_mesh_option_is_rejected_before_input_is_read(tmp_path, name, value):
    with pytest.raises(sio.UsageError, match=name):
        sio.mesh(tmp_path / "missing.ply", tmp_path / "a.glb", **{name: value})
