"""Extracts a triangle mesh from a scene that `pysplatio.analysis` has voxelized."""
