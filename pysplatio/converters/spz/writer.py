"""The SPZ writer, for versions 2 to 4. Start at `write_spz`.

An SPZ file is a header followed by six compressed byte streams. Each stream holds one attribute of every Gaussian. The
`container` module describes the header and the compression. In file order, the streams are:

    stream     bytes per Gaussian  encoding
    positions  9                   x, y, z as little-endian int24 = coordinate * 2^fractional_bits
               6 in version 1      x, y, z as float16
    alphas     1                   255 * opacity
    colors     3                   r, g, b as 255 * (0.15 * degree-0 SH coefficient + 0.5)
    scales     3                   x, y, z as 16 * (log scale + 10)
    rotations  4                   a little-endian uint32 in the smallest-three encoding: the top 2 bits are the index,
                                   in xyzw order, of the largest component, which is positive and omitted; each of the
                                   others follows as a sign bit and 9 bits of 511 * sqrt(2) * magnitude
               3 before version 3  x, y, z of the unit quaternion with w >= 0, as 127.5 * (component + 1)
    sh         3 * (K - 1)         r, g, b of each SH coefficient above degree 0, as 128 * (coefficient + 1), where
                                   K = (SH degree + 1)²

Values are rounded to the nearest code and clipped to the range of the codes. The writer takes one block of rows at a
time, so the scene need not fit in memory.
"""

import math
from collections import Counter
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pysplatio.converters.lossy_export import BoundsAccumulator, LossyExport
from pysplatio.converters.options import QuantizationSettings, WriteOptions
from pysplatio.converters.quantization.quaternions import pack_smallest_three
from pysplatio.converters.quantization.scalar import CODEC_BLOCK_ROWS, quantize_sh_rest, round_to_codes
from pysplatio.converters.spz.container import (
    FLAG_ANTIALIASED,
    QUATERNION_LAYOUT,
    SPZ_CODES_PER_LOG_SCALE,
    SPZ_COLOR_SCALE,
    SPZ_MIN_LOG_SCALE,
    SpzHeader,
    SpzStreams,
    write_container,
)
from pysplatio.converters.spz.spec import SPZ_CAPABILITIES
from pysplatio.geometry.vectors import Float3
from pysplatio.kernels.dtypes import Bytes, Floats
from pysplatio.runtime.errors import ContentError, ErrorCode
from pysplatio.runtime.log import format_count
from pysplatio.runtime.threads import parallel_map, split_into_slices
from pysplatio.scene import SceneSource
from pysplatio.scene.activation import ActivatedSplats
from pysplatio.scene.splats import compute_clamped_log_scales

INT24_MAX = 2**23 - 1
# A position step of 1/4096, and a range of ±2048.
DEFAULT_FRACTIONAL_BITS = 12
MAX_FRACTIONAL_BITS = 24
# The position step should be at most the median Gaussian's largest scale divided by this.
POSITION_STEPS_PER_SCALE = 4
# The number of Gaussians per block from which the median scale is estimated.
MAX_SCALE_SAMPLE_COUNT = 4096
# A lower bound for lengths, which keeps their logarithms finite.
MIN_LENGTH = 1e-30
# To keep positions precise, this fraction of the Gaussians may be omitted, or this many if that is more.
MAX_OMITTED_OUTLIER_FRACTION = 0.02
ALWAYS_OMITTABLE_OUTLIER_COUNT = 2
LEGACY_LOADER_MAX_SPLAT_COUNT = 10_000_000
# The step between the codes of each of the 72 SH values up to degree 4. Like Niantic's reference writer, this keeps
# five bits of the 9 values of degree 1, and four bits of the rest.
DEFAULT_SH_QUANTIZATION_STEPS = np.repeat(np.array([8, 16], np.float32), [9, 63])


class _PositionPrecision(NamedTuple):
    """The fixed-point format of the positions, and the Gaussians that fit in it.

    Attributes:
        fractional_bits: The position step is 2^-fractional_bits world units.
        splat_count: The number of Gaussians that are written.
        outlier_threshold: Gaussians with a larger absolute coordinate are omitted. None if all are kept.
    """

    fractional_bits: int
    splat_count: int
    outlier_threshold: float | None = None


class _SceneStatistics(NamedTuple):
    """The measurements that determine the precision of the positions. Lengths are in world units."""

    splat_count: int
    max_abs_coordinate: float
    median_max_scale: float


def write_spz(source: SceneSource, path: Path, options: WriteOptions) -> None:
    """Write the Gaussians of `source` as an SPZ file of `options.version`, and log one warning for what is lost."""
    with LossyExport(source, SPZ_CAPABILITIES) as export, path.open("wb") as file:
        # Version 4 has no gzip header for the up axis, so the export reports it as lost. For an engine, the scene is
        # already upright and nothing is lost, so the call only suppresses that warning.
        up = export.get_up_axis_hint(options.strict) if options.version < 4 or options.strict else None
        encode_spz(export, file, options.version, options.quantization, up)


def encode_spz(
    export: LossyExport,
    file: BinaryIO,
    version: int,
    quantization: QuantizationSettings | None,
    up: Float3 | None = None,
) -> BoundsAccumulator:
    """Write SPZ data to an open file. The glTF writer also uses this, to embed SPZ.

    Args:
        export: The Gaussians to write. It also collects the warnings.
        file: The output.
        version: The SPZ version, from 2 to 4.
        quantization: The settings that `compress` chose, or None.
        up: The up axis to store in the gzip header, or None. Version 4 ignores it.

    Returns:
        The number and the bounds of the means that were written, which excludes any omitted outliers.
    """
    precision = _select_position_precision(export, quantization.position_fractional_bits if quantization else None)
    if precision.splat_count > LEGACY_LOADER_MAX_SPLAT_COUNT:
        export.add_warning(
            f"wrote {precision.splat_count:,} Gaussians, "
            f"but older loaders accept at most {LEGACY_LOADER_MAX_SPLAT_COUNT:,}"
        )
    flags = FLAG_ANTIALIASED if export.metadata.mode.filter == "antialiased" else 0
    header = SpzHeader(version, precision.splat_count, export.sh_degree, precision.fractional_bits, flags, up)
    # `compress` has already rounded each SH value to the step that suits it.
    sh_steps = np.ones_like(DEFAULT_SH_QUANTIZATION_STEPS) if quantization else DEFAULT_SH_QUANTIZATION_STEPS
    bounds = BoundsAccumulator()

    def encode_block(splats: ActivatedSplats) -> SpzStreams:
        if precision.outlier_threshold is not None:
            splats = splats[_compute_inlier_mask(splats, precision.outlier_threshold)]
        bounds.add_points(splats.means)
        streams = SpzStreams(*(np.empty((len(splats), row_bytes), np.uint8) for row_bytes in header.stream_row_bytes))
        clipped_counts_by_job = parallel_map(
            lambda rows: _encode_rows(header, splats[rows], sh_steps, streams.select_rows(rows)),
            split_into_slices(len(splats), CODEC_BLOCK_ROWS),
        )
        for value_name, clipped_count in sum(clipped_counts_by_job, Counter[str]()).items():
            export.add_clipped_count(clipped_count, value_name)
        return streams

    max_compression = quantization is not None and quantization.max_compression
    write_container(file, header, map(encode_block, export.iter_blocks()), max_compression)
    return bounds


def _encode_rows(header: SpzHeader, splats: ActivatedSplats, sh_steps: Floats, streams: SpzStreams) -> Counter[str]:
    """Quantize `splats` into `streams`, and return the number of clipped values by their name in the warning."""
    _encode_positions(splats.means, header.fractional_bits, streams.positions)
    streams.alphas[:, 0], _ = round_to_codes(splats.opacities * 255)

    with np.errstate(over="ignore"):
        streams.colors[:], clipped_color_count = round_to_codes(splats.sh_dc * (255 * SPZ_COLOR_SCALE) + 127.5)

    log_scales = compute_clamped_log_scales(splats.scales)
    streams.scales[:], clipped_scale_count = round_to_codes((log_scales - SPZ_MIN_LOG_SCALE) * SPZ_CODES_PER_LOG_SCALE)

    _encode_rotations(splats.quats, header.version, streams.rotations)

    # The range is ±1, and the offset of 0.5 rounds to the nearest code.
    row_count, sh_value_count = streams.sh.shape
    clipped_sh_count = quantize_sh_rest(splats.sh, np.arange(row_count), 1, sh_steps[:sh_value_count], 0.5, streams.sh)
    return Counter({"color value": clipped_color_count, "SH value": clipped_sh_count, "scale": clipped_scale_count})


def _encode_positions(means: Floats, fractional_bits: int, codes: Bytes) -> None:
    """Write (N, 3) means to (N, 9) codes, as the low three bytes of each fixed-point coordinate."""
    fixed_point = np.rint(means * np.float32(2**fractional_bits)).astype("<i4")
    int32_bytes = fixed_point.view(np.uint8).reshape(-1, 4)
    int24_bytes = codes.reshape(-1, 3)
    for byte_index in range(3):
        int24_bytes[:, byte_index] = int32_bytes[:, byte_index]


def _encode_rotations(quats: Floats, version: int, codes: Bytes) -> None:
    """Write (N, 4) unit wxyz quaternions to `codes`, which is (N, 3) before version 3 and (N, 4) from then on."""
    if version < 3:
        # q and -q are the same rotation, so the sign is chosen to make the omitted w positive.
        signed_scales = np.copysign(np.float32(127.5), quats[:, :1])
        codes[:], _ = round_to_codes(quats[:, 1:] * signed_scales + 127.5)
    else:
        codes.view(np.int32)[:, 0] = pack_smallest_three(quats, QUATERNION_LAYOUT)


def _select_position_precision(export: LossyExport, requested_bits: int | None) -> _PositionPrecision:
    """Divide the 24 bits of a coordinate between range and precision.

    Normally the range includes every Gaussian. If that makes the step too coarse for the size of the Gaussians, and
    only a few outliers are the cause, they are omitted instead.

    Args:
        export: The Gaussians. It also receives a warning if outliers are omitted or the step is too coarse.
        requested_bits: The number of fractional bits that `compress` prefers, or None.
    """
    statistics = _measure_scene(export)
    if statistics is None:
        return _PositionPrecision(DEFAULT_FRACTIONAL_BITS, splat_count=0)
    splat_count, max_abs_coordinate, median_max_scale = statistics

    max_bits_for_range = math.floor(math.log2(INT24_MAX / max_abs_coordinate))
    min_bits_for_detail = math.ceil(-math.log2(median_max_scale / POSITION_STEPS_PER_SCALE))
    if requested_bits is None:
        preferred_bits = max(DEFAULT_FRACTIONAL_BITS, min_bits_for_detail)
    else:
        preferred_bits = max(requested_bits, 0)
    bits = min(preferred_bits, max_bits_for_range, MAX_FRACTIONAL_BITS)

    # One bit less than the detail needs is tolerated, and the default is always acceptable.
    is_precise_enough = bits >= max(0, min(min_bits_for_detail - 1, DEFAULT_FRACTIONAL_BITS))
    has_spare_range = 0 <= bits < max_bits_for_range
    if is_precise_enough or has_spare_range:
        return _PositionPrecision(bits, splat_count)

    inlier_bits = max(0, min(min_bits_for_detail, DEFAULT_FRACTIONAL_BITS))
    outlier_threshold = INT24_MAX / 2**inlier_bits
    inlier_count = sum(
        int(np.count_nonzero(_compute_inlier_mask(splats, outlier_threshold))) for splats in export.iter_blocks()
    )
    outlier_count = splat_count - inlier_count
    max_omitted_count = max(MAX_OMITTED_OUTLIER_FRACTION * splat_count, ALWAYS_OMITTABLE_OUTLIER_COUNT)
    if outlier_count <= min(max_omitted_count, splat_count // 2):
        export.add_warning(
            f"omitted {format_count(outlier_count, 'outlier Gaussian')} beyond ±{math.ceil(outlier_threshold):,}"
        )
        return _PositionPrecision(inlier_bits, inlier_count, outlier_threshold)

    if bits < 0:
        raise ContentError(
            f"SPZ stores coordinates up to ±{INT24_MAX:,}, but the scene extends to {max_abs_coordinate:.3g}",
            code=ErrorCode.UNREPRESENTABLE,
            hint="use --scale, --translate or --crop (in Python, scale=, translate= or crop=)",
        )
    export.add_warning(
        f"rounded positions to steps of {2.0**-bits:.3g}, because the scene extends to {max_abs_coordinate:,.0f} "
        "(--translate, or translate= in Python, may help)"
    )
    return _PositionPrecision(bits, splat_count)


def _measure_scene(export: LossyExport) -> _SceneStatistics | None:
    """Measure the Gaussians in one pass over the blocks. Returns None if there are none."""
    splat_count = 0
    max_abs_coordinate = MIN_LENGTH
    max_scale_samples = []
    for splats in export.iter_blocks():
        splat_count += len(splats)
        sample_stride = len(splats) // MAX_SCALE_SAMPLE_COUNT + 1
        max_scale_samples.append(splats.scales[::sample_stride].max(axis=1))
        max_coordinate = float(splats.means.max(initial=0))
        min_coordinate = float(splats.means.min(initial=0))
        max_abs_coordinate = max(max_abs_coordinate, max_coordinate, -min_coordinate)
    if not splat_count:
        return None
    max_scales = np.sort(np.concatenate(max_scale_samples))
    median_max_scale = max(float(max_scales[len(max_scales) // 2]), MIN_LENGTH)
    return _SceneStatistics(splat_count, max_abs_coordinate, median_max_scale)


def _compute_inlier_mask(splats: ActivatedSplats, outlier_threshold: float) -> NDArray[np.bool_]:
    return np.abs(splats.means).max(axis=1) <= outlier_threshold
