"""Detects which trainer wrote a checkpoint from the names of its tensors, and calls that trainer's reader."""

from pathlib import Path

from pysplatio.converters.checkpoints import nerf, nerfstudio, splats
from pysplatio.converters.checkpoints.containers import open_checkpoint
from pysplatio.converters.checkpoints.field_archive import read_field_archive
from pysplatio.converters.json_fields import translate_parse_errors
from pysplatio.converters.options import ReadOptions
from pysplatio.runtime.errors import ContentError, ErrorCode
from pysplatio.scene import SceneSource

# Tried in order. Each takes (checkpoint, path, options), and returns None if the layout is not its trainer's.
CHECKPOINT_READERS = (
    read_field_archive,
    splats.read_gsplat,
    splats.read_inria,
    nerfstudio.read_nerfstudio,
    nerf.read_original_nerf,
    nerf.read_nerf_pytorch,
    nerf.read_nerf_pl,
    nerf.read_krrish94_nerf,
)


def read_checkpoint(path: Path, options: ReadOptions) -> SceneSource:
    """Read the Gaussians or the radiance field in a checkpoint.

    Raises:
        ContentError: If the file is corrupt, or its layout is not that of a supported trainer.
    """
    checkpoint = open_checkpoint(path)
    with translate_parse_errors("the checkpoint"):
        for read_family in CHECKPOINT_READERS:
            if source := read_family(checkpoint, path, options):
                return source
    # The list is truncated, so put the model's tensors before the optimizer's.
    names = sorted(checkpoint.iter_tensor_names(), key=lambda name: "optimizer" in name)
    raise ContentError(
        f"the checkpoint has an unknown layout, with {checkpoint.format_tensor_list(names)}",
        code=ErrorCode.UNKNOWN_FORMAT,
    )
