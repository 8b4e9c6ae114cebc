"""The SPZ reader, for versions 1 to 4. The `writer` and `container` modules describe the byte layout."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import BinaryIO

import numpy as np

from pysplatio.converters.options import ReadOptions
from pysplatio.converters.quantization.quaternions import unpack_smallest_three
from pysplatio.converters.quantization.scalar import (
    BYTE_TO_OPACITY_LOGIT,
    create_decoding_source,
    dequantize_uniform,
    dequantize_with_table,
)
from pysplatio.converters.spz.container import (
    FLAG_ANTIALIASED,
    FLAG_HAS_EXTENSIONS,
    QUATERNION_LAYOUT,
    SPZ_CODES_PER_LOG_SCALE,
    SPZ_COLOR_SCALE,
    SPZ_MIN_LOG_SCALE,
    SpzHeader,
    SpzStreams,
    parse_axes_extension,
    read_spz_header,
    read_streams,
)
from pysplatio.kernels import kernel
from pysplatio.kernels.dtypes import Bytes, Floats, float32, int32
from pysplatio.scene import DrawingMode, Scene, SceneSource, Splats
from pysplatio.scene.camera import DEFAULT_UP
from pysplatio.scene.transform import build_axes_matrix, transform


def read_spz(path: Path, options: ReadOptions) -> SceneSource:
    """Open an SPZ file. The axes that the file declares are applied, unless `options.axes_in` overrides them."""
    return create_spz_source(lambda: path.open("rb"), path.stat().st_size, apply_axes_extension=not options.axes_in)


def create_spz_source(
    open_file: Callable[[], BinaryIO], file_bytes: int, apply_axes_extension: bool = False
) -> SceneSource:
    """Read the header of SPZ data, and return a source that decompresses the streams when they are first needed.

    Args:
        open_file: Returns a new file object at the start of the data. It is called more than once.
        file_bytes: The size of the data.
        apply_axes_extension: Whether to transform the scene from the axes that an extension record declares. If the
            data has extension records, this decompresses it immediately.
    """
    with open_file() as file:
        header = read_spz_header(file, file_bytes)

    @cache
    def load_container() -> tuple[SpzStreams, bytes]:
        with open_file() as file:
            return read_streams(file.read(), header)

    def load_streams() -> SpzStreams:
        streams, _ = load_container()
        return streams

    metadata = Scene(
        Splats.create_empty(3, (header.sh_degree + 1) ** 2),
        DrawingMode("antialiased" if header.flags & FLAG_ANTIALIASED else "classic"),
        up=header.up or DEFAULT_UP,
        provenance={"version": header.version},
    )
    source = create_decoding_source(metadata, header.splat_count, load_streams, partial(_decode_rows, header))
    if apply_axes_extension and header.flags & FLAG_HAS_EXTENSIONS:
        _, extension_records = load_container()
        axes = parse_axes_extension(extension_records)
        if axes:
            return source.apply_edit(lambda scene: transform(scene, build_axes_matrix(axes)))
    return source


def _decode_rows(header: SpzHeader, all_streams: SpzStreams, rows: slice, splats: Splats) -> None:
    """Decode `rows` of the streams into `splats`, which has that many rows."""
    streams = all_streams.select_rows(rows)
    if header.version == 1:
        splats.means[:] = streams.positions.view("<f2")
    else:
        dequantize_int24_positions(streams.positions, splats.means.size, 2.0**-header.fractional_bits, splats.means)
    dequantize_with_table(streams.alphas, [0], BYTE_TO_OPACITY_LOGIT, splats.opacity_logits)
    dequantize_uniform(streams.scales, 1 / SPZ_CODES_PER_LOG_SCALE, SPZ_MIN_LOG_SCALE, splats.log_scales)
    dequantize_uniform(streams.colors, 1 / 255 / SPZ_COLOR_SCALE, -0.5 / SPZ_COLOR_SCALE, splats.sh)
    dequantize_uniform(streams.sh, 1 / 128, -1, splats.sh, first_column=3)
    if header.version < 3:
        xyz = streams.rotations / np.float32(127.5) - 1
        splats.quats[:, 1:] = xyz
        splats.quats[:, 0] = np.sqrt(np.maximum(1 - np.einsum("ij,ij->i", xyz, xyz), 0))
    else:
        unpack_smallest_three(streams.rotations.view(np.int32)[:, 0], QUATERNION_LAYOUT, splats.quats)


@kernel
def dequantize_int24_positions(codes: Bytes, value_count: int, step: float, values: Floats) -> None:
    """Set `values` to `step` times the little-endian signed 24-bit integers in `codes`.

    `codes` has 3 * value_count bytes, and `values` has value_count elements.
    """
    for i in range(value_count):
        # Assemble the integer in the top three bytes, so that the arithmetic shift extends its sign.
        left_aligned = int32(codes[3 * i] << 8 | codes[3 * i + 1] << 16 | codes[3 * i + 2] << 24)
        values[i] = float32(left_aligned >> 8) * step
