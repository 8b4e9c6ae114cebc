"""Quantizes the attributes of Gaussians into the textures of a SOG. The `layout` module describes the encodings."""

import math
from contextlib import nullcontext
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pysplatio.converters.lossy_export import LossyExport
from pysplatio.converters.options import QuantizationSettings, WriteOptions
from pysplatio.converters.quantization.codebook import find_nearest_codes, fit_codebook
from pysplatio.converters.quantization.kmeans import fit_kmeans
from pysplatio.converters.quantization.quaternions import pack_smallest_three
from pysplatio.converters.quantization.scalar import round_to_codes
from pysplatio.converters.sog import layout
from pysplatio.converters.sog.spec import V3_SQRT_OPACITY_SCALE
from pysplatio.converters.sog.textures import pack_texture
from pysplatio.kernels.dtypes import Bytes, Doubles, Floats
from pysplatio.runtime.devices import select_device, translate_gpu_memory_errors
from pysplatio.scene.activation import ActivatedSplats
from pysplatio.scene.splats import compute_clamped_log_scales

# An area beyond this multiple of the median does not increase a Gaussian's weight.
MAX_AREA_TO_MEDIAN_RATIO = 1e4

# The number of Gaussians on which the position step is compared with their size.
MAX_PRECISION_SAMPLE_COUNT = 4096
# With `compress`, one position code is this quantile of the target steps, so that a few tiny targets do not set it.
FINEST_POSITION_STEP_QUANTILE = 0.003
# With `compress`, a position is rounded to a multiple of at most this many codes.
MAX_POSITION_CODE_STRIDE = 4096
# log2(1 + |x|) is rounded up if its fractional part exceeds this, and otherwise down.
LOG_DERIVATIVE_ROUNDING_THRESHOLD = 0.7

# Version 2 has 16-bit palette indices.
MAX_PALETTE_SIZE = 2**16
# The palette stops growing at this RMS error of a color channel, as a weighted mean over Gaussians and view directions.
PALETTE_COLOR_TOLERANCE = 0.25 / 255
# With `compress`, the centroids span at most this many steps, so that a codebook of 256 values stores them exactly.
MAX_CENTROID_STEP_COUNT = 250
# This is far beyond any real color, and small enough that its square is finite in float32.
MAX_SH_MAGNITUDE = 1e4


class EncodedAttribute(NamedTuple):
    """One attribute of a SOG.

    Attributes:
        parameters: The attribute's entry in meta.json, without "files".
        textures: Its (H, W, 3) or (H, W, 4) textures by file name, in the order of "files".
    """

    parameters: dict[str, Any]
    textures: dict[str, Bytes]


def encode_attributes(
    export: LossyExport, splats: ActivatedSplats, options: WriteOptions
) -> dict[str, EncodedAttribute]:
    """Quantize `splats`, and return the attributes by their key in meta.json. Warnings are added to `export`."""
    weights = _compute_error_weights(splats)
    attributes = {
        "means": _encode_positions(export, splats, options.quantization),
        "scales": _encode_scales(splats, weights),
        "quats": _encode_rotations(splats.quats, options.version),
        "sh0": _encode_sh0_and_opacity(splats, weights, options.version),
    }
    if not splats.sh[:, 1:].any():
        return attributes
    sh_rest = export.clip_values(splats.sh[:, 1:], -MAX_SH_MAGNITUDE, MAX_SH_MAGNITUDE, "SH value")
    return {"shN": _encode_sh_palette(sh_rest, weights, options)} | attributes


def _compute_error_weights(splats: ActivatedSplats) -> Floats:
    """Return the (N,) weights of the Gaussians' squared errors, for fitting the codebooks and the palette.

    A weight grows with the Gaussian's area, but only as the square root, because a large Gaussian may be a distant
    part of the sky that covers few pixels.
    """
    areas = splats.areas
    median_area = max(float(np.median(areas)), 1e-300) if len(areas) else 1
    relative_sizes = np.sqrt(np.minimum(areas, MAX_AREA_TO_MEDIAN_RATIO * median_area) / median_area)
    return (splats.opacities * relative_sizes).astype(np.float32)


def _encode_positions(
    export: LossyExport, splats: ActivatedSplats, quantization: QuantizationSettings | None
) -> EncodedAttribute:
    # The per-Gaussian arrays are (3, N), so that each axis is contiguous.
    means = np.ascontiguousarray(splats.means.T, np.float64)
    log_positions = np.copysign(np.log1p(np.abs(means)), means)
    log_min = log_positions.min(axis=1) if len(splats) else np.zeros(3)
    log_max = log_positions.max(axis=1) if len(splats) else np.zeros(3)
    # Loaders treat an empty range as a range of width 1, which decodes correctly because every code is then 0.
    log_step = np.where(log_max > log_min, log_max - log_min, 1) / layout.MAX_POSITION_CODE

    code_strides = 1.0
    if quantization:
        # Widen the range until one code is the finest target step. Gaussians with coarser targets skip codes.
        target_steps = _compute_target_log_steps(means, quantization.position_steps)
        log_step = np.maximum(log_step, np.quantile(target_steps, FINEST_POSITION_STEP_QUANTILE, method="lower"))
        log_max = log_min + log_step * layout.MAX_POSITION_CODE
        code_strides = _round_to_power_of_two(target_steps / log_step[:, None]).clip(1, MAX_POSITION_CODE_STRIDE)
    elif len(splats):
        _warn_if_positions_are_coarse(export, means, splats.scales, log_max - log_min)

    unclipped_codes = np.rint((log_positions - log_min[:, None]) / (log_step[:, None] * code_strides)) * code_strides
    codes, _ = round_to_codes(unclipped_codes, layout.MAX_POSITION_CODE, np.uint16)
    return EncodedAttribute(
        {"mins": log_min.tolist(), "maxs": log_max.tolist()},
        {"means_l.webp": pack_texture(codes.T & 255), "means_u.webp": pack_texture(codes.T >> 8)},
    )


def _compute_target_log_steps(means: Doubles, world_steps: Floats) -> Doubles:
    """Convert (N,) steps in world units to (N,) steps of log(1 + |x|) that are powers of two. `means` is (3, N)."""
    # The derivative of log(1 + |x|) is 1 / (1 + |x|). Each Gaussian uses its largest coordinate for all axes.
    exponents = np.ceil(np.log2(1 + np.abs(means).max(axis=0)) - LOG_DERIVATIVE_ROUNDING_THRESHOLD).clip(0)
    return _round_to_power_of_two(world_steps) * np.exp2(-exponents)


def _round_to_power_of_two(values: NDArray[Any]) -> Any:
    return np.exp2(np.rint(np.log2(values)))


def _warn_if_positions_are_coarse(export: LossyExport, means: Doubles, scales: Floats, log_extent: Doubles) -> None:
    """Warn if the median position step exceeds the median Gaussian's size. `means` is (3, N), and `scales` (N, 3)."""
    sample_stride = len(scales) // MAX_PRECISION_SAMPLE_COUNT + 1
    log_step = log_extent / layout.MAX_POSITION_CODE
    world_steps = log_step[:, None] * (1 + np.abs(means[:, ::sample_stride]))
    median_step = np.median(world_steps.max(axis=0))
    if median_step > np.median(scales[::sample_stride].max(axis=1)):
        export.add_warning(f"rounded positions to steps of {median_step:.3g}, which exceeds the size of most Gaussians")


def _encode_scales(splats: ActivatedSplats, weights: Floats) -> EncodedAttribute:
    log_scales = compute_clamped_log_scales(splats.scales)
    # An axis is weighted by its length relative to the Gaussian's longest, because errors in thin axes barely show.
    axis_weights = weights[:, None] * np.exp(log_scales - log_scales.max(axis=1, keepdims=True, initial=-np.inf))
    codebook = fit_codebook(log_scales, axis_weights)
    texture = pack_texture(find_nearest_codes(log_scales, codebook))
    return EncodedAttribute({"codebook": _to_json_floats(codebook)}, {"scales.webp": texture})


def _encode_rotations(quats: Floats, version: int) -> EncodedAttribute:
    if version == 2:
        codes = pack_smallest_three(quats, layout.QUATERNION_LAYOUT).view(np.uint8).reshape(-1, 4)
        texture = pack_texture(codes[:, :3], layout.LARGEST_COMPONENT_TAG_BASE + codes[:, 3])
    else:
        # The half angles and the rotation vectors are in units of pi radians. The sign of w selects the representation
        # whose angle is at most pi, and sinc keeps the factor, angle / sin(half angle), finite at 0.
        half_angles = np.arccos(np.abs(quats[:, :1]).clip(0, 1)) / np.pi
        vectors = quats[:, 1:] * np.copysign(2 / np.pi / np.sinc(half_angles), quats[:, :1])
        codes, _ = round_to_codes(layout.V3_ROTATION_SCALE * vectors + layout.V3_ROTATION_OFFSET)
        texture = pack_texture(codes)
    return EncodedAttribute({}, {"quats.webp": texture})


def _encode_sh0_and_opacity(splats: ActivatedSplats, weights: Floats, version: int) -> EncodedAttribute:
    sh_dc = splats.sh_dc
    codebook = fit_codebook(sh_dc, weights.repeat(3))
    if version == 2:
        alphas, _ = round_to_codes(255 * splats.opacities)
    else:
        alphas, _ = round_to_codes(V3_SQRT_OPACITY_SCALE * np.sqrt(splats.opacities))
    texture = pack_texture(find_nearest_codes(sh_dc, codebook), alphas)
    return EncodedAttribute({"codebook": _to_json_floats(codebook)}, {"sh0.webp": texture})


def _encode_sh_palette(sh_rest: Floats, weights: Floats, options: WriteOptions) -> EncodedAttribute:
    """Vector-quantize the (N, sh_rest_count, 3) SH coefficients above degree 0, and quantize the palette to bytes."""
    _, sh_rest_count, _ = sh_rest.shape
    if options.quantization:
        weights = options.quantization.palette_weights
    centroids, labels = _fit_sh_palette(sh_rest, weights, options)

    # When the entries are in the order of their first use, most labels are the previous label plus one, which WebP
    # predicts.
    _, first_use_rows = np.unique(labels, return_index=True)
    palette_order = np.argsort(first_use_rows)
    centroids = centroids[palette_order]
    labels = np.argsort(palette_order)[labels]

    centroid_weights = np.bincount(labels, weights)
    codebook = fit_codebook(centroids, centroid_weights.repeat(3 * sh_rest_count))
    padding_entry_count = -len(centroids) % layout.PALETTE_ENTRIES_PER_ROW
    centroid_codes = np.pad(find_nearest_codes(centroids, codebook), ((0, padding_entry_count), (0, 0)), mode="edge")
    sh_degree = math.isqrt(sh_rest_count + 1) - 1
    return EncodedAttribute(
        {"count": len(centroids), "bands": sh_degree, "codebook": _to_json_floats(codebook)},
        {
            "shN_centroids.webp": centroid_codes.reshape(-1, layout.PALETTE_ENTRIES_PER_ROW * sh_rest_count, 3),
            "shN_labels.webp": pack_texture(labels & 255, labels >> 8, np.zeros_like(labels)),
        },
    )


def _fit_sh_palette(sh_rest: Floats, weights: Floats, options: WriteOptions) -> tuple[Floats, NDArray[Any]]:
    """Run weighted k-means, and return the (entry count, 3 * sh_rest_count) centroids and the (N,) labels."""
    splat_count = len(sh_rest)
    quantization = options.quantization
    use_gpu = splat_count > MAX_PALETTE_SIZE and select_device(options.device) == "cuda"
    cupy = import_module("cupy") if use_gpu else None
    # Averaged over all directions, the squared error of a channel is the sum of its coefficients' squared errors
    # divided by 4 pi. There are three channels.
    tolerance = 3 * 4 * math.pi * PALETTE_COLOR_TOLERANCE**2
    # With `compress`, a centroid is added only if the error that it removes outweighs its cost in bits.
    min_gain = quantization.centroid_cost_bits / max(float(weights.mean()), 1e-30) if quantization else None
    max_entry_count = min(splat_count, MAX_PALETTE_SIZE)
    with translate_gpu_memory_errors(cupy) if cupy else nullcontext():
        centroids, labels = fit_kmeans(
            sh_rest.reshape(splat_count, -1), weights, max_entry_count, tolerance, cupy, min_gain
        )
    if quantization:
        step = max(quantization.sh_step, float(np.ptp(centroids)) / MAX_CENTROID_STEP_COUNT)
        centroids = np.rint(centroids / step) * np.float32(step)
    return centroids, labels


def _to_json_floats(values: Floats) -> list[float]:
    """Convert float32 values to floats that print with no more digits than float32 needs."""
    return [float(str(value)) for value in values]
