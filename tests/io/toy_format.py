"""A minimal scene format, and the example in docs/development/formats.md.

A file has a magic number, a Gaussian count, and one row of activated float32 values per Gaussian, with SH degree 0.
"""

import struct

import numpy as np

from pysplatio.converters.format_spec import DetectionPriority, FormatCapabilities, FormatSpec, Signature
from pysplatio.converters.lossy_export import LossyExport
from pysplatio.runtime.errors import ContentError, ErrorCode
from pysplatio.scene import Scene, SceneSource, Splats

MAGIC = b"TOY1"
HEADER = struct.Struct("<4sI")
ROW_DTYPE = np.dtype(
    [("means", "<f4", 3), ("scales", "<f4", 3), ("quats", "<f4", 4), ("opacities", "<f4"), ("sh", "<f4", (1, 3))]
)
TOY_CAPABILITIES = FormatCapabilities("TOY", max_sh_degree=0)


def read_toy(path, options):
    """Read the header now, and each slice of rows when it is requested."""
    file_bytes = path.stat().st_size
    if file_bytes < HEADER.size:
        raise ContentError("the TOY header is truncated", code=ErrorCode.CORRUPT_FILE)
    with path.open("rb") as file:
        _, row_count = HEADER.unpack(file.read(HEADER.size))
    expected_bytes = HEADER.size + row_count * ROW_DTYPE.itemsize
    if file_bytes != expected_bytes:
        raise ContentError(
            f"the TOY file has {file_bytes:,} bytes, but {row_count:,} Gaussians need {expected_bytes:,}",
            code=ErrorCode.CORRUPT_FILE,
        )

    def read_rows(rows):
        offset = HEADER.size + rows.start * ROW_DTYPE.itemsize
        values = np.fromfile(path, ROW_DTYPE, count=rows.stop - rows.start, offset=offset)
        return Splats.from_activated(
            values["means"], values["scales"], values["quats"], values["opacities"], colors=values["sh"]
        )

    return SceneSource(Scene(Splats.create_empty()), row_count, read_rows)


def write_toy(source, path, options):
    """`LossyExport` repairs the rows, truncates the SH, applies the origin, and warns about what is lost."""
    with LossyExport(source, TOY_CAPABILITIES) as export:
        rows = np.empty(len(export.splats), ROW_DTYPE)
        for name in ROW_DTYPE.names:
            rows[name] = getattr(export.splats, name)
        path.write_bytes(HEADER.pack(MAGIC, len(rows)) + rows.tobytes())


TOY_FORMAT = FormatSpec(
    name="toy",
    suffixes=(".toy",),
    signatures=(Signature(DetectionPriority.MAGIC_NUMBER, MAGIC),),
    capabilities=TOY_CAPABILITIES,
    read_scene=read_toy,
    write_scene=write_toy,
)
