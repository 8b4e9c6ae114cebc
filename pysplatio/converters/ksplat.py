"""Reads the .ksplat format of GaussianSplats3D, version 0.1, at each of its three compression levels.

A file has a header, then one header per section, then the data of each section: the sizes of its partially filled
buckets, the centers of all its buckets, and one row per Gaussian.

Level 0 stores float32 values. Level 1 stores float16 values, and each position as a 16-bit offset from the center of
its bucket. Level 2 also quantizes the SH coefficients above degree 0 to 8 bits.
"""

import struct
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pysplatio.converters.options import ReadOptions
from pysplatio.converters.splat import decode_rgba
from pysplatio.kernels.dtypes import Bytes, Floats
from pysplatio.runtime.errors import ContentError, ErrorCode
from pysplatio.scene import Scene, SceneSource, Splats
from pysplatio.scene.splats import compute_clamped_log_scales

# The fields of `FileHeader`, in 4,096 bytes.
FILE_HEADER_STRUCT = struct.Struct("<BB2xI8xIH14xff4052x")
# The fields of `SectionHeader`, in 1,024 bytes.
SECTION_HEADER_STRUCT = struct.Struct("<IIIIfH2xI4xIIH982x")
# A uint32.
BUCKET_SIZE_BYTES = 4
# Three float32 values.
BUCKET_CENTER_BYTES = 12

UNCOMPRESSED_LEVEL = 0
BYTE_SH_LEVEL = 2
MAX_KSPLAT_SH_DEGREE = 3
# These defaults apply where a header's field is 0.
DEFAULT_POSITION_RANGE = 32767
DEFAULT_MAX_ABS_SH = 1.5


class FileHeader(NamedTuple):
    """The header of a file. At level 2, the SH bytes 0 and 255 stand for `min_sh` and `max_sh`."""

    major_version: int
    minor_version: int
    section_count: int
    splat_count: int
    compression_level: int
    min_sh: float
    max_sh: float


@dataclass(frozen=True)
class SectionHeader:
    """The header of a section. A bucket is a cube that contains consecutive Gaussians; the full buckets come first.

    Attributes:
        splat_count: The number of Gaussians.
        max_splat_count: The number of rows that the section has space for.
        splats_per_bucket: The number of Gaussians in a full bucket.
        bucket_count: The number of bucket centers.
        bucket_width: The side length of a bucket, in scene units.
        bucket_bytes: The size of one bucket center.
        position_range: The number of quantization steps from the center of a bucket to a face.
        full_bucket_count: The number of full buckets.
        partial_bucket_count: The number of partially filled buckets.
        sh_degree: The degree of the spherical harmonics.
    """

    splat_count: int
    max_splat_count: int
    splats_per_bucket: int
    bucket_count: int
    bucket_width: float
    bucket_bytes: int
    position_range: int
    full_bucket_count: int
    partial_bucket_count: int
    sh_degree: int

    @property
    def centers_offset(self) -> int:
        """The byte offset of the bucket centers in the section's data."""
        return BUCKET_SIZE_BYTES * self.partial_bucket_count

    @property
    def rows_offset(self) -> int:
        """The byte offset of the first Gaussian in the section's data."""
        return self.centers_offset + self.bucket_bytes * self.bucket_count

    def get_row_dtype(self, compression_level: int) -> np.dtype[Any]:
        """Return the record of one Gaussian. The scales are activated, and the quaternion is in wxyz order."""
        is_uncompressed = compression_level == UNCOMPRESSED_LEVEL
        float_type = "<f4" if is_uncompressed else "<f2"
        mean_type = "<f4" if is_uncompressed else "<u2"
        sh_type = "u1" if compression_level == BYTE_SH_LEVEL else float_type
        sh_value_count = 3 * ((self.sh_degree + 1) ** 2 - 1)
        return np.dtype(
            [
                ("mean", mean_type, 3),
                ("scale", float_type, 3),
                ("quat", float_type, 4),
                ("rgba", "u1", 4),
                ("sh", sh_type, (sh_value_count,)),
            ]
        )

    def count_data_bytes(self, compression_level: int) -> int:
        """Return the size of the section's data, including its unused rows."""
        return self.rows_offset + self.max_splat_count * self.get_row_dtype(compression_level).itemsize


def read_ksplat(path: Path, options: ReadOptions) -> SceneSource:
    """Open a .ksplat file. The headers are validated now, and all Gaussians are decoded when any is first read."""
    file_bytes = path.stat().st_size
    header, sections = _read_headers(path, file_bytes)
    _validate_headers(header, sections)
    section_sizes = (section.count_data_bytes(header.compression_level) for section in sections)
    *section_offsets, required_bytes = accumulate(section_sizes, initial=_count_header_bytes(header))
    _check_file_size(file_bytes, required_bytes)

    sh_degree = max((section.sh_degree for section in sections if section.splat_count), default=0)
    metadata = Scene(Splats.create_empty(3, (sh_degree + 1) ** 2))

    def load_splats() -> Splats:
        data = np.fromfile(path, np.uint8)
        splats = metadata.splats.allocate_rows(header.splat_count)
        # A section of a lower SH degree does not set the higher coefficients.
        splats.sh[:] = 0
        first_row = 0
        for section, offset in zip(sections, section_offsets, strict=True):
            if section.splat_count:
                with np.errstate(all="ignore"):
                    _decode_section(data[offset:], header, section, splats[first_row : first_row + section.splat_count])
                first_row += section.splat_count
        return splats

    return SceneSource.from_loader(metadata, header.splat_count, load_splats)


def _read_headers(path: Path, file_bytes: int) -> tuple[FileHeader, list[SectionHeader]]:
    with path.open("rb") as file:
        _check_file_size(file_bytes, FILE_HEADER_STRUCT.size)
        header = FileHeader(*FILE_HEADER_STRUCT.unpack(file.read(FILE_HEADER_STRUCT.size)))
        _check_file_size(file_bytes, _count_header_bytes(header))
        section_table = file.read(header.section_count * SECTION_HEADER_STRUCT.size)
    return header, [SectionHeader(*fields) for fields in SECTION_HEADER_STRUCT.iter_unpack(section_table)]


def _count_header_bytes(header: FileHeader) -> int:
    return FILE_HEADER_STRUCT.size + header.section_count * SECTION_HEADER_STRUCT.size


def _check_file_size(file_bytes: int, required_bytes: int) -> None:
    if file_bytes < required_bytes:
        raise ContentError(
            f"the .ksplat file is truncated: expected at least {required_bytes:,} bytes, got {file_bytes:,}",
            code=ErrorCode.CORRUPT_FILE,
        )


def _validate_headers(header: FileHeader, sections: list[SectionHeader]) -> None:
    if header.major_version != 0 or header.compression_level > BYTE_SH_LEVEL:
        raise ContentError(
            f".ksplat version {header.major_version}.{header.minor_version} at compression level "
            f"{header.compression_level} is not supported; only version 0.1 at levels 0 to {BYTE_SH_LEVEL} is",
            code=ErrorCode.UNSUPPORTED_CONTENT,
        )
    total_splat_count = sum(section.splat_count for section in sections)
    if total_splat_count != header.splat_count:
        raise ContentError(
            f"the .ksplat header declares {header.splat_count:,} Gaussians, but the sections have {total_splat_count:,}"
        )
    for section_index, section in enumerate(sections):
        if section.sh_degree > MAX_KSPLAT_SH_DEGREE:
            raise ContentError(
                f"the SH degree of .ksplat section {section_index} must be in [0, {MAX_KSPLAT_SH_DEGREE}], "
                f"got {section.sh_degree}"
            )
        if section.splat_count > section.max_splat_count:
            raise ContentError(
                f".ksplat section {section_index} declares {section.splat_count:,} Gaussians, "
                f"but has space for {section.max_splat_count:,}"
            )


def _decode_section(data: Bytes, header: FileHeader, section: SectionHeader, splats: Splats) -> None:
    """Fill the `section.splat_count` rows of `splats` from `data`, which begins with the section's data."""
    row_dtype = section.get_row_dtype(header.compression_level)
    records = np.frombuffer(data, row_dtype, section.splat_count, section.rows_offset)
    splats.means[:] = records["mean"]
    splats.quats[:] = records["quat"]
    splats.log_scales[:] = compute_clamped_log_scales(records["scale"].astype(np.float32))
    decode_rgba(records["rgba"], splats)

    if header.compression_level != UNCOMPRESSED_LEVEL:
        position_range = section.position_range or DEFAULT_POSITION_RANGE
        position_step = section.bucket_width / 2 / position_range
        splats.means[:] = (splats.means - position_range) * position_step + _read_bucket_centers(data, section)

    sh_values = records["sh"]
    if header.compression_level == BYTE_SH_LEVEL:
        min_sh = header.min_sh or -DEFAULT_MAX_ABS_SH
        max_sh = header.max_sh or DEFAULT_MAX_ABS_SH
        sh_values = np.linspace(min_sh, max_sh, 256, dtype=np.float32)[sh_values]
    # Each degree stores all its red coefficients, then the green and then the blue. Degree 0 is not in these values.
    for degree in range(1, section.sh_degree + 1):
        start = degree**2
        stop = (degree + 1) ** 2
        degree_values = sh_values[:, 3 * (start - 1) : 3 * (stop - 1)]
        splats.sh[:, start:stop] = degree_values.reshape(len(records), 3, -1).transpose(0, 2, 1)


def _read_bucket_centers(data: Bytes, section: SectionHeader) -> Floats:
    """Return the center of each Gaussian's bucket. Shape (section.splat_count, 3)."""
    if section.bucket_bytes != BUCKET_CENTER_BYTES:
        raise ContentError(f"a .ksplat bucket center must have {BUCKET_CENTER_BYTES} bytes, got {section.bucket_bytes}")
    used_bucket_count = section.full_bucket_count + section.partial_bucket_count
    if used_bucket_count > section.bucket_count:
        raise ContentError(
            f"a .ksplat section uses {used_bucket_count:,} buckets, but stores {section.bucket_count:,} bucket centers"
        )

    full_bucket_sizes = np.full(section.full_bucket_count, section.splats_per_bucket)
    partial_bucket_sizes = np.frombuffer(data, "<u4", section.partial_bucket_count)
    bucket_stops = np.append(full_bucket_sizes, partial_bucket_sizes).cumsum()
    bucket_indices = np.searchsorted(bucket_stops, np.arange(section.splat_count), side="right")
    if bucket_indices[-1] >= used_bucket_count:
        raise ContentError(
            f"the buckets of a .ksplat section hold fewer than the {section.splat_count:,} Gaussians that it declares"
        )
    centers = np.frombuffer(data, "<f4", 3 * section.bucket_count, section.centers_offset).reshape(-1, 3)
    return centers[bucket_indices]
