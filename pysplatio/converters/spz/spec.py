"""The `FormatSpec` of Niantic's SPZ."""

import zlib
from pathlib import Path

from pysplatio.converters.format_spec import DetectionPriority, FormatCapabilities, FormatSpec, QuantizerType, Signature
from pysplatio.converters.options import ReadOptions, WriteOptions
from pysplatio.scene import SceneSource

SPZ_CAPABILITIES = FormatCapabilities("SPZ", max_sh_degree=4, supported_filters=("classic", "antialiased"))
# The attribute that each of the file's streams stores, in file order.
STREAM_ATTRIBUTE_NAMES = ("positions", "opacity", "color", "scales", "rotations", "sh")
# The zlib level at which the size of each stream is estimated.
ESTIMATE_COMPRESSION_LEVEL = 4


def _read_scene(path: Path, options: ReadOptions) -> SceneSource:
    from pysplatio.converters.spz.reader import read_spz

    return read_spz(path, options)


def _write_scene(source: SceneSource, path: Path, options: WriteOptions) -> None:
    from pysplatio.converters.spz.writer import write_spz

    write_spz(source, path, options)


def _measure_attribute_bytes(path: Path) -> dict[str, int]:
    """Divide the file size in proportion to each stream's compressed size, since gzip compresses them together."""
    from pysplatio.converters.spz.container import read_spz_header, read_streams

    file_bytes = path.stat().st_size
    with path.open("rb") as file:
        header = read_spz_header(file, file_bytes)
    streams, _ = read_streams(path.read_bytes(), header)
    stream_bytes = {
        attribute: len(zlib.compress(stream.tobytes(), ESTIMATE_COMPRESSION_LEVEL))
        for attribute, stream in zip(STREAM_ATTRIBUTE_NAMES, streams, strict=True)
        if stream.size
    }
    total_bytes = sum(stream_bytes.values())
    return {attribute: byte_count * file_bytes // total_bytes for attribute, byte_count in stream_bytes.items()}


SPZ_FORMAT = FormatSpec(
    name="spz",
    suffixes=(".spz",),
    # Versions 1 to 3 are gzip files, and version 4 starts with its own magic number.
    signatures=(Signature(DetectionPriority.MAGIC_NUMBER, rb"NGSP|\x1f\x8b\x08"),),
    capabilities=SPZ_CAPABILITIES,
    versions=(3, 2, 4),
    records_default_up_axis=True,
    quantizer_type=QuantizerType.SPZ,
    read_scene=_read_scene,
    write_scene=_write_scene,
    measure_attribute_bytes=_measure_attribute_bytes,
)
