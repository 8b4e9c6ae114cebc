"""Reads LLFF's poses_bounds.npy, and normalizes it as NeRF does before training on a forward-facing scene.

Each row describes one photo. It holds a row-major 3 x 5 matrix and then the nearest and the farthest depth. The
matrix's columns are the camera's down, right and backward axes, its position, and (height, width, focal length).
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from pysplatio.converters.checkpoints.containers import read_npy
from pysplatio.converters.checkpoints.tensors import LazyTensor
from pysplatio.converters.json_fields import translate_parse_errors
from pysplatio.geometry.vectors import normalize_vectors
from pysplatio.kernels.dtypes import Doubles
from pysplatio.runtime.errors import ContentError, ErrorCode
from pysplatio.runtime.limits import MAX_METADATA_BYTES
from pysplatio.scene import Camera
from pysplatio.scene.camera import convert_opengl_pose

LLFF_POSES_FILE_NAME = "poses_bounds.npy"
# NeRF scales the scene so that the nearest point is at this depth.
LLFF_NEAREST_DEPTH = 4 / 3
MATRIX_VALUE_COUNT = 3 * 5
ROW_VALUE_COUNT = MATRIX_VALUE_COUNT + 2


class LlffDataset(NamedTuple):
    """The cameras, relative to their average pose, and the depth range of the scene, all in normalized units."""

    cameras: list[Camera]
    nearest_depth: float
    farthest_depth: float


def read_llff(path: Path) -> LlffDataset:
    """Read a poses_bounds.npy, scale it to `LLFF_NEAREST_DEPTH`, and recenter it on the average pose."""
    table = _read_pose_table(path)
    with translate_parse_errors("the LLFF poses"):
        matrices = table[:, :MATRIX_VALUE_COUNT].reshape(-1, 3, 5)
        depth_bounds = table[:, MATRIX_VALUE_COUNT:]
        scale = LLFF_NEAREST_DEPTH / depth_bounds.min()
        poses = np.tile(np.eye(4), (len(table), 1, 1))
        # Convert the axes from (down, right, backward) to OpenGL's (right, up, backward), and scale the position.
        poses[:, :3] = matrices[:, :, [1, 0, 2, 3]] * (1, -1, 1, scale)
        poses = np.linalg.inv(_compute_average_pose(poses)) @ poses
        cameras = [
            Camera(convert_opengl_pose(pose), focal_length, focal_length, width / 2, height / 2, width, height)
            for pose, (height, width, focal_length) in zip(poses, matrices[:, :, 4].tolist(), strict=True)
        ]
        return LlffDataset(cameras, LLFF_NEAREST_DEPTH, float(depth_bounds.max() * scale))


def _read_pose_table(path: Path) -> Doubles:
    """Return the validated (N, 17) table."""
    if path.stat().st_size > MAX_METADATA_BYTES:
        raise ContentError(
            f"the camera file is larger than the limit of {MAX_METADATA_BYTES:,} bytes", code=ErrorCode.LIMIT_EXCEEDED
        )
    with translate_parse_errors("the LLFF pose table"):
        content = read_npy(path.read_bytes())
        table = np.array(content.read() if isinstance(content, LazyTensor) else (), np.float64)
    if table.shape[1:] != (ROW_VALUE_COUNT,) or len(table) == 0:
        raise ContentError(f"an LLFF pose table must have shape (N, {ROW_VALUE_COUNT}) with N > 0, got {table.shape}")
    if not np.isfinite(table).all() or table[:, MATRIX_VALUE_COUNT:].min() <= 0:
        raise ContentError("an LLFF pose table must have finite values and positive depth bounds")
    return table


def _compute_average_pose(poses: Doubles) -> Doubles:
    """Return the mean of (N, 4, 4) camera-to-world matrices in OpenGL's axes, with its rotation orthonormalized."""
    average = poses.mean(axis=0)
    backward = normalize_vectors(average[:3, 2])
    right = normalize_vectors(np.cross(average[:3, 1], backward))
    up = np.cross(backward, right)
    average[:3, :3] = np.column_stack([right, up, backward])
    return average
