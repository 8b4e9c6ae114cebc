"""The SOG writer, for versions 2 and 3. Start at `write_sog`. The `layout` module describes the format."""

import io
import json
import zipfile
from functools import partial
from pathlib import Path
from typing import Any

from pysplatio.converters.lossy_export import LossyExport
from pysplatio.converters.options import WriteOptions
from pysplatio.converters.sog.attribute_encoders import encode_attributes
from pysplatio.converters.sog.layout import META_FILE_NAME
from pysplatio.converters.sog.spec import SOG_FORMAT
from pysplatio.converters.sog.textures import MAX_TEXTURE_PIXEL_COUNT, encode_webp
from pysplatio.geometry.space_filling_curves import compute_hilbert_order
from pysplatio.runtime.errors import ContentError, ErrorCode
from pysplatio.runtime.threads import parallel_map
from pysplatio.scene import SceneSource
from pysplatio.scene.activation import ActivatedSplats
from pysplatio.version import __version__

# The value of "asset.generator" in meta.json and lod-meta.json.
GENERATOR_NAME = f"pysplatio {__version__}"


def write_sog(source: SceneSource, path: Path, options: WriteOptions) -> None:
    """Write the Gaussians of `source` as a .sog file of `options.version`, and log one warning for what is lost."""
    path.write_bytes(encode_sog_bundle(source, options))


def encode_sog_bundle(source: SceneSource, options: WriteOptions) -> bytes:
    """Return the content of a .sog file: a ZIP archive in which the files of the SOG are stored uncompressed."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for file_name, data in write_unbundled_sog(source, options).items():
            # A ZipInfo has a fixed timestamp, which makes the output reproducible.
            archive.writestr(zipfile.ZipInfo(file_name), data)
    return buffer.getvalue()


def write_unbundled_sog(source: SceneSource, options: WriteOptions) -> dict[str, bytes]:
    """Return the files of a SOG by name, with meta.json last."""
    if source.row_count > MAX_TEXTURE_PIXEL_COUNT:
        raise ContentError(
            f"SOG stores at most {MAX_TEXTURE_PIXEL_COUNT:,} Gaussians, but the scene has {source.row_count:,}",
            code=ErrorCode.UNREPRESENTABLE,
        )
    with LossyExport(source, SOG_FORMAT.get_capabilities(options.version)) as export:
        splats = export.splats
        # In spatial order, adjacent pixels are similar and compress well. `compress` has already chosen an order.
        if not options.quantization:
            splats = splats[compute_hilbert_order(splats.means)]
        return encode_sog_files(export, splats, options)


def encode_sog_files(export: LossyExport, splats: ActivatedSplats, options: WriteOptions) -> dict[str, bytes]:
    """Encode Gaussians as one SOG, and return its files by name, with meta.json last.

    Args:
        export: Provides the mode and the up axis of the scene, and collects the warnings.
        splats: The Gaussians, in the order in which they are stored. They may be a subset of the export's.
        options: The write options. The per-Gaussian arrays of its `quantization` correspond to the rows of `splats`.
    """
    meta = _build_meta_header(export, splats, options)
    textures = {}
    for entry_name, attribute in encode_attributes(export, splats, options).items():
        meta[entry_name] = attribute.parameters | {"files": list(attribute.textures)}
        textures.update(attribute.textures)

    max_compression = options.quantization is not None and options.quantization.max_compression
    webp_files = parallel_map(partial(encode_webp, max_compression=max_compression), list(textures.values()))
    files = dict(zip(textures, webp_files, strict=True))
    files[META_FILE_NAME] = encode_compact_json(meta)
    return files


def _build_meta_header(export: LossyExport, splats: ActivatedSplats, options: WriteOptions) -> dict[str, Any]:
    """Return the entries of meta.json that do not describe a texture."""
    meta: dict[str, Any] = {"version": options.version, "asset": {"generator": GENERATOR_NAME}, "count": len(splats)}
    up = export.get_up_axis_hint(options.strict)
    if up:
        meta["asset"]["up"] = up
    if export.metadata.mode.filter != "classic":
        meta["model"] = export.metadata.mode.filter
    if options.version == 3:
        max_opacity = float(splats.opacities.max(initial=0))
        if max_opacity > 1:
            meta["opacity"] = {"max": max_opacity}
    return meta


def encode_compact_json(value: dict[str, Any]) -> bytes:
    """Return `value` as JSON without whitespace."""
    return json.dumps(value, separators=(",", ":"), allow_nan=False).encode()
