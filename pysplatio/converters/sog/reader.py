"""The SOG reader, for versions 1 to 3. The `layout` module describes the format."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pysplatio.converters.input_checks import check_relative_name, check_splat_count
from pysplatio.converters.json_fields import get_float_array, translate_parse_errors
from pysplatio.converters.options import ReadOptions
from pysplatio.converters.quantization.quaternions import unpack_smallest_three
from pysplatio.converters.quantization.scalar import (
    BYTE_TO_OPACITY_LOGIT,
    BYTE_VALUES,
    create_decoding_source,
    dequantize_with_table,
)
from pysplatio.converters.sog import layout
from pysplatio.converters.sog.archive import SogArchive
from pysplatio.converters.sog.blind_fields import BlindField, parse_blind_fields
from pysplatio.converters.sog.layout import META_FILE_NAME
from pysplatio.converters.sog.spec import V3_SQRT_OPACITY_SCALE
from pysplatio.geometry.spherical_harmonics import SH_DEGREE_BY_COEFFICIENT_COUNT
from pysplatio.kernels.dtypes import Bytes, Floats
from pysplatio.runtime.errors import ContentError, ErrorCode
from pysplatio.runtime.threads import parallel_map
from pysplatio.scene import DrawingMode, Scene, SceneSource, Splats
from pysplatio.scene.camera import DEFAULT_UP
from pysplatio.scene.splats import LINEAR_OPACITY_COLUMN, compute_clamped_logits

# The number of palette entries from which the size limit of the palette texture is computed. The limit is four times
# as high.
EXPECTED_PALETTE_SIZE = 2**16
# The number of SH coefficients above degree 0, at degree 4.
MAX_SH_REST_COUNT = 24
# A codebook has one value for each byte.
CODEBOOK_SIZE = 256
V3_OPACITY_BY_BYTE = (BYTE_VALUES / V3_SQRT_OPACITY_SCALE) ** 2
# The entries of meta.json that are copied to `Scene.provenance`.
PROVENANCE_KEYS = ("asset", "comments", "extras")


def read_sog(path: Path, options: ReadOptions) -> SceneSource:
    """Open a SOG, given as a ZIP archive or as its meta.json. The textures are decoded when rows are first read."""
    archive = SogArchive(path)
    version = _get_supported_version(archive.meta)
    with translate_parse_errors(META_FILE_NAME):
        decoder = _SogDecoder(archive, version)
        metadata = _parse_scene_metadata(archive.meta, version, decoder)
    metadata.provenance = {"version": version}
    metadata.provenance |= {key: archive.meta[key] for key in PROVENANCE_KEYS if key in archive.meta}
    return create_decoding_source(metadata, decoder.splat_count, decoder.load_textures, decoder.decode_rows)


def _get_supported_version(meta: dict[str, Any]) -> int:
    if "means" not in meta:
        raise ContentError("the JSON file describes neither a SOG nor a glTF scene", code=ErrorCode.UNKNOWN_FORMAT)
    version = meta.get("version", 1)
    format_name = meta.get("format", "SOG")
    if version not in (1, 2, 3) or format_name == "sog-xt":
        raise ContentError(
            f"{format_name!s:.20} version {version!s:.20} is not supported; this release reads SOG versions 1 to 3",
            code=ErrorCode.UNSUPPORTED_CONTENT,
        )
    return version


def _parse_scene_metadata(meta: dict[str, Any], version: int, decoder: "_SogDecoder") -> Scene:
    """Return a scene without rows that has the SOG's SH degree, extra columns, mode and up axis."""
    model_name = meta.get("model", "antialiased" if meta.get("antialias") else "default")
    mode = DrawingMode(layout.FILTER_BY_MODEL_NAME.get(model_name, "classic"))
    extras = {name: np.empty(0, field.field_type.dtype) for name, field in decoder.blind_fields.items()}
    if version == 3 and meta.get("opacity", {}).get("max", 1) > 1:
        extras[LINEAR_OPACITY_COLUMN] = np.empty(0, np.float32)
    # "up" is not part of the format, so it is trusted only in files that this package wrote.
    up = meta["asset"].get("up") if "pysplatio" in str(meta.get("asset")) else None
    return Scene(Splats.create_empty(3, decoder.sh_rest_count + 1, extras), mode, up=up or DEFAULT_UP)


class _SogTextures(NamedTuple):
    """The decompressed textures of a SOG.

    Attributes:
        pixels_by_key: The (pixel count, 4) RGBA values of each per-Gaussian texture, including its padding.
        sh_palette: The (entry count, sh_rest_count, 3) SH coefficients of the palette, or None at SH degree 0.
    """

    pixels_by_key: dict[str, Bytes]
    sh_palette: Floats | None


class _SogDecoder:
    """Parses a meta.json, and decodes the textures that it describes. Construct it inside `translate_parse_errors`.

    Attributes:
        splat_count: The number of Gaussians.
        sh_rest_count: The number of SH coefficients above degree 0, per color channel.
        blind_fields: The custom per-Gaussian data, by name.
    """

    def __init__(self, archive: SogArchive, version: int) -> None:
        meta = archive.meta
        self._archive = archive
        self._version = version

        # The per-Gaussian textures. Their keys are fixed, whereas the writer of a file chooses their names.
        means_low_file_name, means_high_file_name = meta["means"]["files"]
        self._file_names_by_key = {
            "means_low": means_low_file_name,
            "means_high": means_high_file_name,
            "quats": meta["quats"]["files"][0],
            "scales": meta["scales"]["files"][0],
            "sh0": meta["sh0"]["files"][0],
        }
        self._min_log_position = get_float_array(meta["means"], "mins", (3,))
        self._max_log_position = get_float_array(meta["means"], "maxs", (3,))
        self._scale_codebooks = _parse_codebooks(meta, "scales", channel_count=3)
        self._sh0_codebooks = _parse_sh0_codebooks(meta, version)

        self.blind_fields = parse_blind_fields(meta) if version == 3 else {}
        for field in self.blind_fields.values():
            self._file_names_by_key[_get_blind_texture_key(field)] = field.file_name

        self.sh_rest_count = 0
        palette_entry = meta.get("shN")
        if palette_entry:
            self._palette_file_name, self._file_names_by_key["sh_labels"] = palette_entry["files"]
            (self._sh_rest_codebook,) = _parse_codebooks(meta, "shN", channel_count=1)
            self.sh_rest_count = self._determine_sh_rest_count(palette_entry.get("bands"))

        declared_count = meta["means"]["shape"][0] if version == 1 else meta["count"]
        file_names = [check_relative_name(file_name) for file_name in self._file_names_by_key.values()]
        self.splat_count = check_splat_count(declared_count, archive.measure_stored_bytes(file_names))

    def _determine_sh_rest_count(self, sh_degree: int | None) -> int:
        if sh_degree:
            sh_rest_count = (sh_degree + 1) ** 2 - 1
        else:
            # Version 1 has no "bands", and some writers set it to 0. The width of the palette then implies the degree.
            _, palette_width, _ = self._read_palette_texture(MAX_SH_REST_COUNT).shape
            sh_rest_count = palette_width // layout.PALETTE_ENTRIES_PER_ROW
        if not sh_rest_count or sh_rest_count + 1 not in SH_DEGREE_BY_COEFFICIENT_COUNT:
            raise ContentError(
                f"the SH palette must have a degree from 1 to 4, but an entry has {sh_rest_count!s:.20} coefficients"
            )
        return sh_rest_count

    def load_textures(self) -> _SogTextures:
        """Read and decompress all textures, in parallel."""
        jobs: list[Callable[[], Any]] = [self._read_sh_palette]
        jobs += [partial(self._read_attribute_texture, file_name) for file_name in self._file_names_by_key.values()]
        sh_palette, *textures = parallel_map(lambda job: job(), jobs)
        return _SogTextures(dict(zip(self._file_names_by_key, textures, strict=True)), sh_palette)

    def _read_attribute_texture(self, file_name: str) -> Bytes:
        pixels = self._archive.read_texture(file_name, self.splat_count).reshape(-1, 4)
        if len(pixels) < self.splat_count:
            raise ContentError(
                f"{file_name:.80} has {len(pixels):,} pixels, "
                f"but {META_FILE_NAME} declares {self.splat_count:,} Gaussians"
            )
        return pixels

    def _read_palette_texture(self, sh_rest_count: int) -> Bytes:
        return self._archive.read_texture(self._palette_file_name, sh_rest_count * EXPECTED_PALETTE_SIZE)

    def _read_sh_palette(self) -> Floats | None:
        if not self.sh_rest_count:
            return None
        texture = self._read_palette_texture(self.sh_rest_count)
        _, width, _ = texture.shape
        expected_width = layout.PALETTE_ENTRIES_PER_ROW * self.sh_rest_count
        if width != expected_width:
            raise ContentError(
                f"{self._palette_file_name:.80} must be {expected_width} pixels wide for its SH degree, got {width}"
            )
        rgb_codes = texture.reshape(-1, self.sh_rest_count, 4)[:, :, :3]
        return self._sh_rest_codebook[rgb_codes]

    def decode_rows(self, textures: _SogTextures, rows: slice, splats: Splats) -> None:
        """Decode `rows` of the scene into `splats`, which has that many rows."""
        pixels = {key: texture[rows] for key, texture in textures.pixels_by_key.items()}
        self._decode_positions(pixels["means_low"], pixels["means_high"], splats.means)
        _decode_rotations(pixels["quats"], self._version, splats.quats)
        for channel in range(3):
            scale_codebook = self._scale_codebooks[channel]
            color_codebook = self._sh0_codebooks[channel]
            dequantize_with_table(pixels["scales"], [channel], scale_codebook, splats.log_scales, first_column=channel)
            dequantize_with_table(pixels["sh0"], [channel], color_codebook, splats.sh, first_column=channel)
        dequantize_with_table(pixels["sh0"], [3], self._sh0_codebooks[3], splats.opacity_logits)
        if textures.sh_palette is not None:
            splats.sh[:, 1:] = self._decode_sh_rest(pixels["sh_labels"], textures.sh_palette)
        for name, column in splats.extras.items():
            if name in self.blind_fields:
                field = self.blind_fields[name]
                column[:] = field.decode_values(pixels[_get_blind_texture_key(field)])
            else:
                # The only other extra column is LINEAR_OPACITY_COLUMN.
                column[:] = V3_OPACITY_BY_BYTE[pixels["sh0"][:, 3]]

    def _decode_positions(self, low_pixels: Bytes, high_pixels: Bytes, means: Floats) -> None:
        codes = high_pixels[:, :3] * 256.0 + low_pixels[:, :3]
        log_steps = (self._max_log_position - self._min_log_position) / layout.MAX_POSITION_CODE
        log_positions = self._min_log_position + codes * log_steps
        means[:] = np.copysign(np.expm1(np.abs(log_positions)), log_positions)

    def _decode_sh_rest(self, label_pixels: Bytes, sh_palette: Floats) -> Floats:
        label_mask = 0xFFFFFF if self._version == 3 else 0xFFFF
        labels = label_pixels.view("<u4")[:, 0] & label_mask
        if labels.max() >= len(sh_palette):
            raise ContentError(
                f"{self._file_names_by_key['sh_labels']:.80} refers to palette entry {labels.max():,}, "
                f"but {self._palette_file_name:.80} has {len(sh_palette):,} entries"
            )
        return sh_palette.take(labels, axis=0)


def _get_blind_texture_key(field: BlindField) -> str:
    return f"blind {field.file_name}"


def _parse_codebooks(meta: dict[str, Any], entry_name: str, channel_count: int) -> list[Floats]:
    """Return the (256,) values of the bytes of each channel, from an entry's codebook or, in version 1, its ranges."""
    entry = meta[entry_name]
    if "codebook" not in entry:
        # A scalar is the range of a single channel.
        shapes: list[tuple[int, ...]] = [(1,), ()] if channel_count == 1 else [(channel_count,)]
        with translate_parse_errors(f"the {entry_name} entry of {META_FILE_NAME}"):
            min_values = get_float_array(entry, "mins", *shapes).reshape(-1)
            max_values = get_float_array(entry, "maxs", *shapes).reshape(-1)
        return list(np.ascontiguousarray(np.linspace(min_values, max_values, CODEBOOK_SIZE, axis=1), np.float32))
    codebook = np.array(entry["codebook"], np.float32)
    if codebook.ndim != 1 or not 0 < len(codebook) <= CODEBOOK_SIZE or np.isnan(codebook).all():
        raise ValueError(f"a codebook must be a list of 1 to {CODEBOOK_SIZE} numbers")
    # JSON has no negative infinity, so writers store null, which NumPy converts to NaN.
    codebook = np.where(np.isnan(codebook), -np.inf, codebook)
    return [np.pad(codebook, (0, CODEBOOK_SIZE - len(codebook)), mode="edge")] * channel_count


def _parse_sh0_codebooks(meta: dict[str, Any], version: int) -> list[Floats]:
    """Return the codebooks of the sh0 texture: degree-0 SH coefficients for RGB, and opacity logits for alpha."""
    if version == 1:
        return _parse_codebooks(meta, "sh0", channel_count=4)
    opacity_logits = compute_clamped_logits(V3_OPACITY_BY_BYTE) if version == 3 else BYTE_TO_OPACITY_LOGIT
    return [*_parse_codebooks(meta, "sh0", channel_count=3), opacity_logits]


def _decode_rotations(pixels: Bytes, version: int, quats: Floats) -> None:
    """Decode (N, 4) pixels into (N, 4) wxyz quaternions."""
    if version < 3:
        unpack_smallest_three(pixels.view(np.int32)[:, 0], layout.QUATERNION_LAYOUT, quats)
        has_invalid_tag = pixels[:, 3] < layout.LARGEST_COMPONENT_TAG_BASE
        quats[has_invalid_tag] = (1, 0, 0, 0)
    else:
        # The rotation vectors and the angles are in units of pi radians.
        vectors = (pixels[:, :3] - np.float32(layout.V3_ROTATION_OFFSET)) / layout.V3_ROTATION_SCALE
        angles = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
        quats[:, 0] = np.cos(np.pi / 2 * angles)
        # The factor is sin(pi / 2 * angle) / angle, written with sinc so that it is finite at 0.
        quats[:, 1:] = vectors * (np.pi / 2 * np.sinc(angles / 2))[:, None]
