from dataclasses import replace

from pysplatio.compression.enclosed_spaces import find_free_space_spheres
from tests.support.scenes import concatenate_test_splats, make_closed_rooms, make_splats_at_points, sample_sphere_points

# The distance along x between the centers of the rooms of `make_closed_rooms`.
ROOM_SPACING = 6.3


def get_room_index(sphere):
    return round(sphere.center[0] / ROOM_SPACING)


def test_rooms_are_distinguished_from_hollow_ball():
    scene, room_centers = make_closed_rooms(wall_splat_count=3000)
    ball = make_splats_at_points(sample_sphere_points(4000, 1.3, (19, 0, 0)), 0.06)
    scene.splats = concatenate_test_splats(scene.splats, replace(ball, sh=ball.sh.repeat(4, 1)))
    spheres = find_free_space_spheres(scene)
    assert {get_room_index(sphere) for sphere in spheres if sphere.is_room} == set(range(len(room_centers)))
    assert 3 in {get_room_index(sphere) for sphere in spheres if not sphere.is_room}


def test_every_room_of_long_row_is_found():
    scene, _ = make_closed_rooms(14, wall_splat_count=2000, degree=0)
    spheres = find_free_space_spheres(scene)
    assert {get_room_index(sphere) for sphere in spheres if sphere.is_room} == set(range(14))
