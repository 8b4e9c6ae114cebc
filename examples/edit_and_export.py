"""Edits a scene's arrays with NumPy, and exports the result for three.js.

Usage: python edit_and_export.py [SCENE]
"""

import sys

import numpy as np

import pysplatio as sio

LUMA_WEIGHTS = np.array([0.2126, 0.7152, 0.0722], np.float32)

scene = sio.load(sys.argv[1]) if len(sys.argv) > 1 else sio.demo_scene()
original_count = len(scene.splats)

# A boolean mask selects Gaussians, with all their attributes.
scene.splats = scene.splats[scene.splats.opacities > 0.05]

# Color is linear in the SH coefficients, so mixing the channels of every band converts the scene to grayscale.
scene.splats.sh[:] = (scene.splats.sh @ LUMA_WEIGHTS)[..., None]

# The editing functions return a new scene. A rotation also rotates the covariances and the SH.
scene = sio.with_sh_degree(sio.rotate(scene, (0, 45, 0)), 1)

sio.save(scene, "gray.spz", engine="three", force=True)
sio.render(scene, size=(480, 270)).save("gray.png", force=True)
print(f"Kept {len(scene.splats):,} of {original_count:,} Gaussians")
