"""Vector, rotation, color and spherical-harmonic math that is shared by NumPy code and kernels."""
