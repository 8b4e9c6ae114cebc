"""Trains Gaussians on posed images, and measures the PSNR on a held-out view.

The images are renders of the demo scene. For photos, pair each with a camera from `sio.load_cameras`.
"""

import numpy as np

import pysplatio as sio

target_scene = sio.demo_scene()
renderer = sio.Renderer(target_scene)
test_camera, *training_cameras = sio.turntable_cameras(target_scene, 32, (192, 128))
training_pairs = [(camera, renderer.render(camera, background="transparent")) for camera in training_cameras]

# Start from small gray spheres at sparse points, as a trainer does from structure-from-motion points.
points = target_scene.splats.means[::50]
point_count = len(points)
initial_splats = sio.Splats.from_activated(
    means=points,
    scales=np.full((point_count, 3), 0.05),
    quats=np.tile([1, 0, 0, 0], (point_count, 1)),
    opacities=np.full(point_count, 0.1),
    colors=np.full((point_count, 3), 0.5),
)
initial_scene = sio.Scene(initial_splats)
fitted_scene = sio.fit(initial_scene, training_pairs, steps=1000, count=10_000, sh_degree=2)
sio.save(fitted_scene, "fitted.ply", force=True)

expected_rgb = renderer.render(test_camera).rgb
for label, scene in (("initial", initial_scene), ("fitted", fitted_scene)):
    mean_squared_error = np.mean((sio.render(scene, test_camera).rgb - expected_rgb) ** 2)
    print(f"{label}: {len(scene.splats):,} Gaussians, {-10 * np.log10(mean_squared_error):.1f} dB")
