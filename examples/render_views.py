"""Renders a scene from several cameras, and unprojects one depth map to world points.

Usage: python render_views.py [SCENE]
"""

import sys

import numpy as np

import pysplatio as sio

scene = sio.load(sys.argv[1]) if len(sys.argv) > 1 else sio.demo_scene()
renderer = sio.Renderer(scene)  # Prepares the scene once, on the GPU if there is one.

cameras = sio.turntable_cameras(scene, 4, (480, 270))
for index, camera in enumerate(cameras):
    frame = renderer.render(camera, background="transparent")
    frame.save(f"view-{index}.png", force=True)
    frame.save_depth(f"depth-{index}.tiff", force=True)

# Pixel centers are at +0.5, and depth is the camera-space z.
camera = cameras[0]
frame = renderer.render(camera)
rows, columns = np.nonzero(frame.alpha > 0.9)
z = frame.depth[rows, columns]
x = (columns + 0.5 - camera.cx) / camera.fx * z
y = (rows + 0.5 - camera.cy) / camera.fy * z
world_points = np.column_stack([x, y, z]) @ camera.rotation + camera.position
print(f"{len(world_points):,} surface points, with their mean at {world_points.mean(axis=0).round(2)}")
