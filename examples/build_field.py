"""Builds a NeRF from weight arrays, renders it, and extracts a mesh.

The weights describe an octahedron. Those of a trained network go into the same classes.
"""

import itertools

import numpy as np

import pysplatio as sio

face_normals = np.array(list(itertools.product((-1, 1), repeat=3)))
layers = {
    # With the default ReLU, each unit is zero inside one face, and grows outside it.
    "outside_distance": sio.Layer("position", face_normals, bias=np.full(8, -0.8)),
    "density": sio.Layer("outside_distance", np.full((1, 8), -1000), bias=np.array([50])),
    "color": sio.Layer("position", 4 * np.eye(3), activation="sigmoid"),
}
network = sio.Network(position=sio.Frequencies([]), direction=None, layers=layers)
field = sio.Field(network, bounds=np.array([(-1.0, -1.0, -1.0), (1.0, 1.0, 1.0)]))
print("Density inside and outside:", field.density([(0, 0, 0), (0.9, 0.9, 0)]))

scene = sio.Scene(field=field)
sio.save(scene, "octahedron.splatio", force=True)
sio.render(scene, size=(256, 256), background="white").save("octahedron.png", force=True)
sio.mesh(scene, "octahedron.glb", resolution=64, force=True)
