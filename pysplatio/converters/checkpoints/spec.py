"""The `FormatSpec`s of the file formats that hold training checkpoints."""

import re
import zlib
from pathlib import Path

from pysplatio.converters.format_spec import (
    ZIP_MEMBER_PATTERN,
    DetectionPriority,
    DiscoveryRules,
    FileProbe,
    FormatSpec,
    Signature,
)
from pysplatio.converters.options import ReadOptions, WriteOptions
from pysplatio.scene import SceneSource

# A MessagePack map whose first key is a string that starts with four lower-case letters or underscores.
MSGPACK_PATTERN = rb"(?s)([\x81-\x8f]|\xde..)[\xa4-\xbf][a-z_]{4}"
MSGPACK_PROBE_BYTES = 16
GZIP_WBITS = 31


def _read_checkpoint(path: Path, options: ReadOptions) -> SceneSource:
    from pysplatio.converters.checkpoints.reader import read_checkpoint

    return read_checkpoint(path, options)


def _write_field_archive(source: SceneSource, path: Path, options: WriteOptions) -> None:
    from pysplatio.converters.checkpoints.field_archive import write_field_archive

    write_field_archive(source, path, options)


def _read_snapshot(path: Path, options: ReadOptions) -> SceneSource:
    from pysplatio.converters.checkpoints.instant_ngp import read_instant_ngp

    return read_instant_ngp(path, options)


def _is_gzipped_msgpack(probe: FileProbe) -> bool:
    try:
        prefix = zlib.decompressobj(GZIP_WBITS).decompress(probe.prefix, MSGPACK_PROBE_BYTES)
    except zlib.error:
        return False
    return bool(re.match(MSGPACK_PATTERN, prefix))


TORCH_CHECKPOINT_FORMAT = FormatSpec(
    name="torch checkpoint",
    signatures=(
        Signature(
            DetectionPriority.SUBTYPE, ZIP_MEMBER_PATTERN + rb"[^\0]{0,255}?(data\.pkl|/version|/\.format_version)"
        ),
        # The pickled magic number of PyTorch's legacy format.
        Signature(DetectionPriority.MAGIC_NUMBER, rb"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46"),
        # Any pickle: a PROTO opcode, or the GLOBAL opcode with which protocols 0 and 1 start an object.
        Signature(DetectionPriority.FALLBACK, rb"\x80[\x02-\x05]|c[\w.]+\n\w+\n"),
    ),
    # The output directories of nerfstudio, gsplat and nerf-pytorch.
    discovery=DiscoveryRules(
        extra_suffixes=(".ckpt", ".pt", ".pth"),
        marker_patterns=(r"nerfstudio_models/step-\d+\.ckpt", r"ckpts/ckpt_\w+\.pt", r"\d{6}\.tar"),
        member_patterns=(r"nerfstudio_models/.*", r"sparse_pc\.ply", r"ckpts/.*", r"ply/.*"),
    ),
    read_scene=_read_checkpoint,
)
NPY_FORMAT = FormatSpec(
    name="npy",
    signatures=(Signature(DetectionPriority.MAGIC_NUMBER, rb"\x93NUMPY"),),
    # The output directory of the original NeRF trainer.
    discovery=DiscoveryRules(marker_patterns=(r"model_\d+\.npy",)),
    read_scene=_read_checkpoint,
)
NPZ_FORMAT = FormatSpec(
    name="npz",
    suffixes=(".npz",),
    signatures=(Signature(DetectionPriority.SUBTYPE, ZIP_MEMBER_PATTERN + rb"[^\0]{1,255}?\.npy"),),
    content_types=("field",),
    read_scene=_read_checkpoint,
    write_scene=_write_field_archive,
)
SAFETENSORS_FORMAT = FormatSpec(
    name="safetensors",
    suffixes=(".safetensors",),
    # The length of the JSON header as a little-endian uint64 below 2³², then that header.
    signatures=(Signature(DetectionPriority.HEADER_LAYOUT, rb'(?s).{4}\0{4}\{\s*"'),),
    content_types=("field",),
    read_scene=_read_checkpoint,
    write_scene=_write_field_archive,
)
NGP_SNAPSHOT_FORMAT = FormatSpec(
    name="instant-ngp snapshot",
    signatures=(
        Signature(DetectionPriority.SUBTYPE, rb"\x1f\x8b\x08", predicate=_is_gzipped_msgpack),
        Signature(DetectionPriority.HEADER_LAYOUT, MSGPACK_PATTERN),
    ),
    discovery=DiscoveryRules(extra_suffixes=(".ingp", ".msgpack")),
    read_scene=_read_snapshot,
)
