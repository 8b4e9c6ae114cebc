"""Compiles and launches GPU kernels, which are written either in CUDA C++ or in the Python that the CPU also runs."""
