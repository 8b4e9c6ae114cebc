"""Reads and writes antimatter15's .splat: one 32-byte row per Gaussian, with no header and no view-dependent color."""

from pathlib import Path

import numpy as np

from pysplatio.converters.lossy_export import LossyExport
from pysplatio.converters.options import ReadOptions, WriteOptions
from pysplatio.converters.quantization.scalar import (
    BYTE_TO_OPACITY_LOGIT,
    BYTE_VALUES,
    create_decoding_source,
    round_to_codes,
)
from pysplatio.converters.splat_spec import SPLAT_CAPABILITIES
from pysplatio.geometry.spherical_harmonics import rgb_to_sh_dc, sh_dc_to_rgb
from pysplatio.kernels.dtypes import Bytes
from pysplatio.runtime.errors import ContentError, ErrorCode
from pysplatio.scene import Scene, SceneSource, Splats
from pysplatio.scene.splats import compute_clamped_log_scales

# The scales and the opacity are activated, and the quaternion is in wxyz order.
ROW_DTYPE = np.dtype([("mean", "<f4", 3), ("scale", "<f4", 3), ("rgba", "u1", 4), ("quat", "u1", 4)])
# A quaternion component q is stored as the byte 128 * q + 128.
QUATERNION_SCALE = 128
BYTE_TO_SH_DC = rgb_to_sh_dc(BYTE_VALUES / 255)
# About half a quantization step. A color this close to [0, 1] is not reported as clipped.
COLOR_CLIP_TOLERANCE = 0.002
# For format detection, the largest difference from 1 of a quantized quaternion's length.
QUATERNION_LENGTH_TOLERANCE = 0.05
# A file of 0 bytes is more likely a failed download than a scene, so an empty scene is stored as one row of zeros.
EMPTY_SCENE_CONTENT = bytes(ROW_DTYPE.itemsize)


def is_splat_format(prefix: bytes) -> bool:
    """Return whether the first bytes of a file look like .splat rows.

    The format has no signature, so this tests that most rows have a unit quaternion and no negative scale.
    """
    rows = np.frombuffer(prefix, ROW_DTYPE, len(prefix) // ROW_DTYPE.itemsize)
    quat_lengths = np.linalg.norm(rows["quat"] / QUATERNION_SCALE - 1, axis=1)
    has_unit_quat = np.abs(quat_lengths - 1) < QUATERNION_LENGTH_TOLERANCE
    has_negative_scale = np.signbit(rows["scale"]).any(axis=1)
    plausible_row_count = int(np.count_nonzero(has_unit_quat & ~has_negative_scale))
    return 2 * plausible_row_count > len(rows) or prefix == EMPTY_SCENE_CONTENT


def read_splat(path: Path, options: ReadOptions) -> SceneSource:
    """Open a .splat file. Its rows are read and decoded on demand."""
    row_count, trailing_bytes = divmod(path.stat().st_size, ROW_DTYPE.itemsize)
    if trailing_bytes:
        raise ContentError(
            f"the .splat file is truncated: the last row has {trailing_bytes} of {ROW_DTYPE.itemsize} bytes",
            code=ErrorCode.CORRUPT_FILE,
        )
    if row_count == 1 and path.read_bytes() == EMPTY_SCENE_CONTENT:
        row_count = 0

    def decode_rows(_: None, rows: slice, splats: Splats) -> None:
        records = np.fromfile(path, ROW_DTYPE, len(splats), offset=rows.start * ROW_DTYPE.itemsize)
        if len(records) < len(splats):
            raise ContentError("the .splat file was truncated while being read", code=ErrorCode.CORRUPT_FILE)
        splats.means[:] = records["mean"]
        splats.log_scales[:] = compute_clamped_log_scales(records["scale"])
        splats.quats[:] = records["quat"] / np.float32(QUATERNION_SCALE) - 1
        decode_rgba(records["rgba"], splats)

    return create_decoding_source(Scene(Splats.create_empty()), row_count, lambda: None, decode_rows)


def decode_rgba(rgba: Bytes, splats: Splats) -> None:
    """Set the SH DC coefficients and the opacity logits of N `splats` from (N, 4) RGBA bytes."""
    splats.sh[:, 0] = BYTE_TO_SH_DC[rgba[:, :3]]
    splats.opacity_logits[:] = BYTE_TO_OPACITY_LOGIT[rgba[:, 3]]


def write_splat(source: SceneSource, path: Path, options: WriteOptions) -> None:
    """Write `source` as a .splat file, one block at a time. Colors are clipped to [0, 1]."""
    with LossyExport(source, SPLAT_CAPABILITIES) as export, path.open("wb") as file:
        for splats in export.iter_blocks():
            records = np.empty(len(splats), ROW_DTYPE)
            records["mean"] = splats.means
            records["scale"] = splats.scales
            colors = sh_dc_to_rgb(splats.sh_dc)
            colors = export.clip_values(colors, -COLOR_CLIP_TOLERANCE, 1 + COLOR_CLIP_TOLERANCE, "color value")
            records["rgba"][:, :3], _ = round_to_codes(255 * colors)
            records["rgba"][:, 3], _ = round_to_codes(255 * splats.opacities)
            records["quat"], _ = round_to_codes(QUATERNION_SCALE * splats.quats + QUATERNION_SCALE)
            file.write(records.view(np.uint8).data)
        if file.tell() == 0:
            file.write(EMPTY_SCENE_CONTENT)
