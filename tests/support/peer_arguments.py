"""Builds command-line arguments for splat-transform, the peer implementation. The benchmarks use these too."""

from typing import Any


def convert_to_peer_axes(point: Any) -> list[float]:
    """Convert a point from a scene's axes to those of splat-transform's camera, by a 180-degree rotation about Z."""
    x, y, z = map(float, point)
    return [-x, -y, z]


def format_vector_argument(point: Any) -> str:
    """Format a vector as "x,y,z"."""
    return ",".join(map(str, point))
