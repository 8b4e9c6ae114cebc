"""Renders a scene to color, alpha and depth images, on the CPU or on a GPU.

`renderer.Renderer` is the entry point. `splats` rasterizes Gaussians, `fields` ray-marches radiance fields, and
`framing` chooses cameras. Both devices compile the same math; each `cpu` and `cuda` module only schedules it.
"""
