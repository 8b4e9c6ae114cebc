"""The GPU rasterizer: sorts Gaussians by depth, lists them by tile, then blends each tile with independent warps."""
