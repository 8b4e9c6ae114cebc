"""The quantizer for the native format, which gives every Gaussian its optimal steps and entropy-codes the result.

This module chooses the parameters of the encoding. The bitstream is implemented in `store.coded` and specified in
spec/coded.md.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from pysplatio.compression.bit_allocation import BitAllocation, BitCosts
from pysplatio.compression.quantizers.base import Quantizer
from pysplatio.compression.quantizers.predictor_fitting import PredictorFitter
from pysplatio.compression.sh_reduction import compute_gram_matrices, reduce_sh_degree
from pysplatio.converters.options import QuantizationSettings
from pysplatio.geometry.space_filling_curves import compute_morton_keys
from pysplatio.kernels.dtypes import Bytes, Doubles, Ints, Longs
from pysplatio.renderer.splats.cpu.sensitivity import (
    COLOR_TERM,
    INTERMEDIATE_SCALE_TERM,
    MAJOR_SCALE_TERM,
    MINOR_SCALE_TERM,
    POSITION_TERM,
    SWING_TERM,
    TWIST_TERM,
)
from pysplatio.runtime.threads import parallel_map, split_into_slices
from pysplatio.scene import Splats
from pysplatio.scene.source import AabbIndex, compute_chunk_bounds
from pysplatio.store.coded import octree, predictor, rans
from pysplatio.store.coded.attributes import QuantizationGrid, convert_splats_to_columns
from pysplatio.store.coded.decoder import CODED_CHUNK_ROWS, EncodedSplats
from pysplatio.store.coded.encoder import EncoderChunk, estimate_attribute_bytes, quantize_chunk

# The predictor is fitted to at most this many evenly spaced chunks.
PREDICTOR_FIT_CHUNK_COUNT = 4
PREDICTOR_FIT_ITERATION_COUNT = 2
# The position grid is uniform within a half extent and logarithmic beyond it. The half extent is twice the range
# between these quantiles of the positions, and at least the given number of median position steps.
MIN_POSITION_QUANTILE = 0.02
MAX_POSITION_QUANTILE = 0.98
MIN_HALF_EXTENT_STEPS = 1e3
# Large colors are shrunk by this power of their norm, so that they do not dominate the principal components.
COLOR_OUTLIER_EXPONENT = 0.75


class _OctreePositions(NamedTuple):
    """The position of each Gaussian as a cell of an octree.

    Attributes:
        grid: The mapping from cells to scene coordinates.
        morton_keys: The key of each Gaussian's cell, without the bits below its level. Shape (N,).
        levels: The base-2 logarithm of each cell's size, in finest cells. Shape (N,).
    """

    grid: QuantizationGrid
    morton_keys: Longs
    levels: Longs


class _EntropyCodedChunks(NamedTuple):
    """The fields of `EncodedSplats` that entropy coding produces."""

    log_frequencies: Bytes
    chunk_end_offsets: Longs
    bitstream: Bytes
    attribute_bytes: Longs


def encode_splats(allocation: BitAllocation, sh_degree: int) -> EncodedSplats:
    """Sort the Gaussians in Morton order, fit the predictor, and quantize and entropy-code each chunk of rows."""
    positions = _quantize_positions(allocation)
    morton_order = np.argsort(positions.morton_keys, kind="stable")
    chunk_indices = [morton_order[rows] for rows in split_into_slices(len(morton_order), CODED_CHUNK_ROWS)]
    # Chunks are large, so each is created only when it is needed.
    create_chunk = partial(_create_encoder_chunk, allocation, positions, sh_degree)

    chunk_stride = math.ceil(len(chunk_indices) / PREDICTOR_FIT_CHUNK_COUNT)
    weights = _fit_predictor(parallel_map(create_chunk, chunk_indices[::chunk_stride]), allocation, sh_degree)

    def compute_chunk_symbols(indices: Longs) -> Longs:
        return quantize_chunk(weights, create_chunk(indices)).symbols

    coded_chunks = _entropy_code_chunks(parallel_map(compute_chunk_symbols, chunk_indices))
    return EncodedSplats(
        row_count=len(morton_order),
        grid=positions.grid,
        predictor_weights=weights,
        log_frequencies=coded_chunks.log_frequencies,
        chunk_end_offsets=coded_chunks.chunk_end_offsets,
        bitstream=coded_chunks.bitstream,
        attribute_bytes=coded_chunks.attribute_bytes,
        spatial_index=_build_spatial_index(positions, morton_order),
    )


def _quantize_positions(allocation: BitAllocation) -> _OctreePositions:
    """Fit the grid to the Gaussians, and put each in the octree cell whose size is nearest to its position step."""
    means = allocation.splats.means.astype(np.float64)
    position_steps = allocation.step_sizes[POSITION_TERM]
    quantiles = [MIN_POSITION_QUANTILE, 0.5, MAX_POSITION_QUANTILE]
    aabb_min, center, aabb_max = np.quantile(means[:: len(means) // 10_000 + 1], quantiles, axis=0)
    half_extent = max(2 * float((aabb_max - aabb_min).max()), MIN_HALF_EXTENT_STEPS * float(np.median(position_steps)))

    warped_means = octree.apply_log_warp((means - center) / half_extent)
    min_corner = warped_means.min(axis=0)
    # The tiny margin keeps the largest coordinate inside the last cell.
    cell_size = max(float((warped_means - min_corner).max()), 1e-3) * (1 + 1e-9) / 2**octree.OCTREE_DEPTH
    # Beyond the half extent, the warp enlarges the cells in proportion to the distance.
    warp_factors = np.maximum(np.abs(means - center).max(axis=1) / half_extent, 1)
    steps_in_cells = position_steps / (half_extent * cell_size * warp_factors)
    levels = np.rint(np.log2(steps_in_cells)).clip(0, octree.OCTREE_DEPTH - 1).astype(np.int64)

    finest_keys = compute_morton_keys(*((warped_means - min_corner) / cell_size).astype(np.int64).T)
    dropped_bits = 3 * levels
    grid = QuantizationGrid(
        center=center,
        half_extent=half_extent,
        min_corner=min_corner,
        cell_size=cell_size,
        filter_radius_world=allocation.sensitivity.filter_radius_world,
        color_basis=_compute_color_basis(allocation),
    )
    return _OctreePositions(grid, (finest_keys >> dropped_bits) << dropped_bits, levels)


def _compute_color_basis(allocation: BitAllocation) -> Doubles:
    """Return the principal components of the colors, strongest first, as the rows of a (3, 3) matrix."""
    sampled_rows = slice(None, None, len(allocation.splats) // 20_000 + 1)
    sh = allocation.splats.sh[sampled_rows].astype(np.float64)
    sh[:, 0] -= sh[:, 0].mean(axis=0)
    colors = (sh / allocation.step_sizes[COLOR_TERM, sampled_rows, None, None]).reshape(-1, 3)
    colors /= np.maximum(np.linalg.norm(colors, axis=1, keepdims=True), 1) ** COLOR_OUTLIER_EXPONENT
    _, eigenvectors = np.linalg.eigh(colors.T @ colors)
    return eigenvectors.T[::-1].copy()


def _create_encoder_chunk(
    allocation: BitAllocation, positions: _OctreePositions, sh_degree: int, indices: Longs
) -> EncoderChunk:
    """Gather the unquantized values of the Gaussians at `indices`, which are in Morton order."""
    sensitivity = allocation.sensitivity[indices]
    splats = reduce_sh_degree(allocation.splats[indices], sensitivity, sh_degree)
    morton_keys = positions.morton_keys[indices]
    levels = positions.levels[indices]
    log_steps = np.log2(allocation.step_sizes[:, indices])

    # The file stores three step sizes for each Gaussian, and the predictor derives the others from those.
    columns = convert_splats_to_columns(splats, positions.grid)
    columns[:, predictor.COLUMN_SHAPE_STEP] = log_steps[[MAJOR_SCALE_TERM, INTERMEDIATE_SCALE_TERM]].mean(axis=0)
    columns[:, predictor.COLUMN_COLOR_STEP] = log_steps[COLOR_TERM]
    columns[:, predictor.COLUMN_EDGE_STEP] = log_steps[[MINOR_SCALE_TERM, SWING_TERM, TWIST_TERM]].mean(axis=0)
    columns[:, predictor.COLUMN_OCTREE_LEVEL] = levels
    columns[:, predictor.COLUMN_SH_DEGREE] = allocation.sh_degrees[indices]

    _, neighbor_offsets = octree.compute_centers_and_neighbors(morton_keys, levels)
    return EncoderChunk(
        morton_keys=morton_keys,
        octree_levels=levels,
        neighbor_offsets=neighbor_offsets,
        target_values=columns,
        gram_matrices=compute_gram_matrices(splats.means, sensitivity, splats.sh_degree),
        log_step_sizes=log_steps,
    )


def _fit_predictor(chunks: list[EncoderChunk], allocation: BitAllocation, sh_degree: int) -> Ints:
    fitter = PredictorFitter(chunks, allocation.sh_pivots, predictor.get_column_count(sh_degree))
    for _ in range(PREDICTOR_FIT_ITERATION_COUNT):
        fitter.refit_weights()
    return fitter.predictor_weights


def _entropy_code_chunks(chunk_symbols: list[Longs]) -> _EntropyCodedChunks:
    """Build one set of frequency tables from all the chunks, and code each chunk with it."""
    table_size = predictor.CONTEXT_COUNT * rans.TOKEN_COUNT
    token_counts = sum(
        np.bincount(symbols[:, rans.SYMBOL_TABLE_INDEX], minlength=table_size) for symbols in chunk_symbols
    )
    log_frequencies = rans.encode_log_frequencies(np.reshape(token_counts, (predictor.CONTEXT_COUNT, -1)))
    # The encoder must use the rounded frequencies that the decoder will see.
    frequencies = rans.decode_frequencies(log_frequencies)
    slot_ranges = rans.build_slot_ranges(frequencies)
    # Each chunk has two streams: its rANS tokens and its raw bits.
    stream_pairs = parallel_map(lambda symbols: rans.encode_symbols(symbols, slot_ranges), chunk_symbols)
    streams = [stream for pair in stream_pairs for stream in pair]
    return _EntropyCodedChunks(
        log_frequencies=log_frequencies,
        chunk_end_offsets=np.cumsum([len(stream) for stream in streams]).reshape(-1, 2),
        bitstream=np.frombuffer(b"".join(streams), np.uint8),
        attribute_bytes=estimate_attribute_bytes(token_counts, frequencies),
    )


def _build_spatial_index(positions: _OctreePositions, morton_order: Longs) -> AabbIndex:
    cell_centers = octree.compute_cell_centers(positions.morton_keys[morton_order], positions.levels[morton_order])
    cell_bounds = compute_chunk_bounds(cell_centers.T, CODED_CHUNK_ROWS)
    bounds = positions.grid.dequantize_positions(cell_bounds, np.s_[:])
    return AabbIndex(CODED_CHUNK_ROWS, bounds.astype(np.float32))


def _quantize_for_native(allocation: BitAllocation, sh_degree: int) -> tuple[Splats, QuantizationSettings]:
    """The writer stores the bitstream as it is, so it needs no Gaussians."""
    return Splats.create_empty(), QuantizationSettings(native_encoding=encode_splats(allocation, sh_degree))


NATIVE_QUANTIZER = Quantizer(
    bit_costs=BitCosts(per_gaussian=50, per_used_sh_value=1.6, per_stored_sh_value=0.001),
    quantize_splats=_quantize_for_native,
    refit_headroom_db=3.4,
)
