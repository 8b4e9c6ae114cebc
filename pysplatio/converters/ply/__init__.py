"""The PLY format of 3D Gaussian Splatting, including the variants that other trainers and editors write."""
