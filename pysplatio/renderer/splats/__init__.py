"""Tile-based rasterization of 3D Gaussians (Kerbl et al. 2023), forward and backward.

`packing` activates a scene once. Each frame then runs four stages: EWA projection of every Gaussian (`projection`),
listing of the tile intersections in depth order, front-to-back alpha blending of each tile, and compositing over the
background (`resolve`). The modules in this directory are shared by both devices, and `layout` describes their arrays.
The `cpu` and `cuda` subpackages each implement the two middle stages.
"""
