"""Analysis of a scene's geometry: its foreground, ground plane, up axis, rooms, and opacity on a voxel grid.

Automatic framing, compression and meshing use the results. All sampling is seeded, so the results are deterministic.
"""
