"""Writes a compressed PLY."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pysplatio.converters.compressed_ply.chunks import (
    COLOR_RANGE_OFFSET,
    COLOR_WORD,
    MAX_ABS_SH,
    OPACITY_MASK,
    PACKED_COLUMNS,
    POSITION_WORD,
    QUATERNION_LAYOUT,
    RANGE_COLUMN_COUNT,
    RANGE_COLUMNS,
    ROTATION_WORD,
    SCALE_WORD,
    SPLATS_PER_CHUNK,
    WORDS_PER_SPLAT,
    count_chunks,
    pack_vec3_words,
)
from pysplatio.converters.compressed_ply.spec import COMPRESSED_PLY_CAPABILITIES
from pysplatio.converters.lossy_export import LossyExport
from pysplatio.converters.options import WriteOptions
from pysplatio.converters.ply.columns import get_sh_rest_columns
from pysplatio.converters.ply.comments import build_comments
from pysplatio.converters.ply.header import PlyElement, PlyHeader
from pysplatio.converters.quantization.quaternions import pack_smallest_three
from pysplatio.converters.quantization.scalar import CODEC_BLOCK_ROWS, quantize_sh_rest, round_to_codes
from pysplatio.geometry.space_filling_curves import compute_hilbert_order
from pysplatio.geometry.spherical_harmonics import sh_dc_to_rgb
from pysplatio.kernels.dtypes import Bytes, Floats, Ints
from pysplatio.runtime.log import format_count
from pysplatio.runtime.threads import parallel_map, split_into_slices
from pysplatio.scene import SceneSource
from pysplatio.scene.activation import ActivatedSplats
from pysplatio.scene.outliers import find_outliers
from pysplatio.scene.splats import MIN_LOG_SCALE, compute_clamped_log_scales

# Log scales are clipped to this magnitude, because one extreme value widens the quantization step of its chunk.
MAX_ABS_LOG_SCALE = 20


class _EncodedElements(NamedTuple):
    """The rows of the three elements, in file order.

    Attributes:
        ranges: The chunk element. Shape (chunk count, RANGE_COLUMN_COUNT).
        packed: The vertex element. Shape (N, WORDS_PER_SPLAT).
        sh_codes: The sh element. Shape (N, f_rest column count).
    """

    ranges: Floats
    packed: Ints
    sh_codes: Bytes

    def select_rows(self, rows: slice) -> "_EncodedElements":
        """Return views for a range of Gaussians that starts at a chunk boundary."""
        chunks = slice(rows.start // SPLATS_PER_CHUNK, count_chunks(rows.stop))
        return _EncodedElements(self.ranges[chunks], self.packed[rows], self.sh_codes[rows])


class _ClippedCounts(NamedTuple):
    scales: int
    sh_values: int


def write_compressed_ply(source: SceneSource, path: Path, options: WriteOptions) -> None:
    """Write the Gaussians in Hilbert order, which keeps the position range of each chunk small."""
    with LossyExport(source, COMPRESSED_PLY_CAPABILITIES) as export:
        splats = export.splats
        order, padding_rows = _compute_row_order(export)
        row_count = len(order)
        sh_columns = get_sh_rest_columns(splats.sh.shape[1])
        encoded = _EncodedElements(
            ranges=np.empty((count_chunks(row_count), RANGE_COLUMN_COUNT), np.float32),
            packed=np.empty((row_count, WORDS_PER_SPLAT), np.int32),
            sh_codes=np.empty((row_count, len(sh_columns)), np.uint8),
        )

        def encode_block(rows: slice) -> _ClippedCounts:
            return _encode_chunks(splats, order[rows], encoded.select_rows(rows))

        for clipped_counts in parallel_map(encode_block, split_into_slices(row_count, CODEC_BLOCK_ROWS)):
            export.add_clipped_count(clipped_counts.scales, "scale")
            export.add_clipped_count(clipped_counts.sh_values, "SH value")
        encoded.packed[padding_rows, COLOR_WORD] &= ~OPACITY_MASK

        elements = [
            PlyElement("chunk", len(encoded.ranges), dict.fromkeys(RANGE_COLUMNS, "<f4")),
            PlyElement("vertex", row_count, dict.fromkeys(PACKED_COLUMNS, "<u4")),
        ]
        if sh_columns:
            elements.append(PlyElement("sh", row_count, dict.fromkeys(sh_columns, "<u1")))
        comments = build_comments(export.metadata, default_filter="classic", declare_pre_activation=False)
        with path.open("wb") as file:
            file.write(PlyHeader(comments=comments, elements=elements).to_bytes())
            file.writelines(array.reshape(-1).data for array in encoded)


def _compute_row_order(export: LossyExport) -> tuple[NDArray[np.intp], slice]:
    """Return the index of the Gaussian for each output row, and the range of the rows that are only padding.

    An outlier would widen the position range of its chunk, so outliers come last, and start at a chunk boundary.
    """
    order = compute_hilbert_order(export.splats.means)
    is_outlier = find_outliers(export.splats.means)
    if not is_outlier.any():
        return order, slice(0)
    inliers = order[~is_outlier[order]]
    outliers = order[is_outlier[order]]
    padding_count = -len(inliers) % SPLATS_PER_CHUNK
    if padding_count:
        export.add_warning(
            f"added {format_count(padding_count, 'invisible Gaussian')} to keep outliers in separate chunks"
        )
    # Copies of the last inlier do not change the ranges of its chunk.
    padding = inliers[-1:].repeat(padding_count)
    return np.concatenate([inliers, padding, outliers]), slice(len(inliers), len(inliers) + padding_count)


def _encode_chunks(splats: ActivatedSplats, order: NDArray[np.intp], output: _EncodedElements) -> _ClippedCounts:
    """Encode the Gaussians that `order` lists into `output`."""
    ranges, packed, sh_codes = output
    row_count = len(order)

    log_scales = compute_clamped_log_scales(splats.scales.take(order, axis=0))
    # `MIN_LOG_SCALE` represents a scale of zero, as in a surfel, and is not reported as clipped.
    clipped_scale_count = np.count_nonzero((np.abs(log_scales) > MAX_ABS_LOG_SCALE) & (log_scales > MIN_LOG_SCALE))
    pack_vec3_words(log_scales.clip(-MAX_ABS_LOG_SCALE, MAX_ABS_LOG_SCALE), row_count, SCALE_WORD, ranges, packed)
    pack_vec3_words(splats.means.take(order, axis=0), row_count, POSITION_WORD, ranges, packed)

    # RGB is an affine function of the DC term, so the codes are the same for both and only the ranges are converted.
    sh_dc = splats.sh.reshape(-1, 3).take(order * splats.sh.shape[1], axis=0)
    pack_vec3_words(sh_dc, row_count, COLOR_WORD, ranges, packed)
    ranges[:, COLOR_RANGE_OFFSET:] = sh_dc_to_rgb(ranges[:, COLOR_RANGE_OFFSET:])
    opacity_codes, _ = round_to_codes(splats.opacities.take(order) * 255)
    packed[:, COLOR_WORD] |= opacity_codes
    packed[:, ROTATION_WORD] = pack_smallest_three(splats.quats.take(order, axis=0), QUATERNION_LAYOUT)

    # The file has all coefficients of red, then of green, then of blue, whereas the quantizer writes RGB triples.
    interleaved_codes = np.empty_like(sh_codes)
    unit_steps = np.ones(sh_codes.shape[1], np.float32)
    clipped_sh_count = quantize_sh_rest(
        splats.sh, order, MAX_ABS_SH, steps=unit_steps, rounding_offset=0, codes=interleaved_codes
    )
    sh_codes.reshape(row_count, 3, -1)[:] = interleaved_codes.reshape(row_count, -1, 3).transpose(0, 2, 1)
    return _ClippedCounts(scales=int(clipped_scale_count), sh_values=clipped_sh_count)
