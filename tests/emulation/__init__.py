"""Runs the CUDA kernels on the host, so that the GPU code is tested on machines without a GPU."""
