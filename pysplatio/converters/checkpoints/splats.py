"""Reads Gaussians from the checkpoints of gsplat's trainer and of the original 3DGS trainer (Inria)."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pysplatio.converters.checkpoints.configs import read_run_config
from pysplatio.converters.checkpoints.containers import open_checkpoint
from pysplatio.converters.checkpoints.run_directories import load_optional_cameras
from pysplatio.converters.checkpoints.tensors import Checkpoint
from pysplatio.converters.options import ReadOptions
from pysplatio.runtime.errors import ContentError, ErrorCode, add_path_to_errors
from pysplatio.scene import DrawingMode, Scene, SceneSource, Splats
from pysplatio.scene.camera import DEFAULT_UP, Z_UP


class SplatTensorNames(NamedTuple):
    """The name in a checkpoint of each attribute of N Gaussians.

    Attributes:
        means: Shape (N, 3).
        log_scales: Shape (N, 3), or (N, 2) for 2D Gaussians.
        quats: Shape (N, 4).
        opacity_logits: Shape (N,) or (N, 1).
        sh_dc: The SH coefficient of degree 0. Shape (N, 3) or (N, 1, 3).
        sh_rest: The K other SH coefficients. Shape (N, K, 3).
    """

    means: str
    log_scales: str
    quats: str
    opacity_logits: str
    sh_dc: str
    sh_rest: str

    def add_prefix(self, prefix: str) -> "SplatTensorNames":
        """Return the names with `prefix` prepended to each."""
        return SplatTensorNames._make(prefix + name for name in self)


GSPLAT_TENSOR_NAMES = SplatTensorNames("means", "scales", "quats", "opacities", "sh0", "shN")
GSPLAT_ANTIALIASED_MODE = DrawingMode("antialiased", 0.3)
RANK_PATTERN = re.compile(r"(?<=_rank)\d+")

# The original trainer saves (model state, step). The state is a tuple, whose item 0 is the active SH degree.
INRIA_SH_DEGREE_NAME = "0.0"
INRIA_TENSOR_NAMES = SplatTensorNames(
    means="0.1", sh_dc="0.2", sh_rest="0.3", log_scales="0.4", quats="0.5", opacity_logits="0.6"
)
INRIA_STATE_ITEM_PATTERN = re.compile(r"0\.(?P<index>[0-9]+)(\.|$)")
INRIA_STATE_ITEM_COUNT = 12


def build_splat_source(
    shards: list[Checkpoint],
    names: SplatTensorNames,
    metadata: Scene,
    *,
    decode_sh_dc: Callable[[NDArray[Any]], NDArray[Any]] = np.asarray,
    is_2dgs: bool = False,
) -> SceneSource:
    """Check the shapes of the Gaussians' tensors, and return a source that reads them on demand.

    Args:
        shards: The checkpoints whose Gaussians are concatenated.
        names: The tensors to read from each shard.
        metadata: The scene without its Gaussians. For 2D Gaussians, its `mode` is replaced.
        decode_sh_dc: Converts the tensor `names.sh_dc` to SH coefficients.
        is_2dgs: Whether the Gaussians are 2D even if a third scale was saved, which was then never trained.
    """
    saved_scale_count = shards[0].get_shape(names.log_scales)[-1]
    sh_rest_count = shards[0].get_shape(names.sh_rest)[1]
    for shard in shards:
        _check_tensor_shapes(shard, names, saved_scale_count, sh_rest_count)
    scale_count = 2 if is_2dgs else saved_scale_count

    def read_attribute(name: str) -> NDArray[Any]:
        return np.concatenate([shard[name] for shard in shards])

    def read_splats() -> Splats:
        means, log_scales, quats, opacity_logits, sh_dc, sh_rest = map(read_attribute, names)
        sh = np.hstack([decode_sh_dc(sh_dc).reshape(-1, 1, 3), sh_rest])
        return Splats(means, log_scales[:, :scale_count], quats, opacity_logits.ravel(), sh)

    metadata = replace(
        metadata,
        splats=Splats.create_empty(scale_count, sh_rest_count + 1),
        mode=DrawingMode("2dgs") if scale_count == 2 else metadata.mode,
    )
    row_count = sum(shard.get_shape(names.means)[0] for shard in shards)
    return SceneSource.from_loader(metadata, row_count, read_splats)


def _check_tensor_shapes(shard: Checkpoint, names: SplatTensorNames, scale_count: int, sh_rest_count: int) -> None:
    row_count = shard.get_shape(names.means)[0]
    allowed_shapes: dict[str, list[tuple[int, ...]]] = {
        names.means: [(row_count, 3)],
        names.log_scales: [(row_count, scale_count)],
        names.quats: [(row_count, 4)],
        names.opacity_logits: [(row_count,), (row_count, 1)],
        names.sh_dc: [(row_count, 3), (row_count, 1, 3)],
        names.sh_rest: [(row_count, sh_rest_count, 3)],
    }
    if any(shard.get_shape(name) not in shapes for name, shapes in allowed_shapes.items()):
        raise ContentError(f"the Gaussians' tensors have inconsistent shapes: {shard.format_tensor_list(names)}")


def read_gsplat(checkpoint: Checkpoint, path: Path, options: ReadOptions) -> SceneSource | None:
    """Read a checkpoint of gsplat's trainer with all its ranks, or return None if it has another layout."""
    if "splats.features" in checkpoint and "splats.colors" in checkpoint:
        raise ContentError(
            "the checkpoint was trained with gsplat's app_opt, so its colors come from a network instead of SH",
            code=ErrorCode.UNSUPPORTED_CONTENT,
        )
    prefix = checkpoint.find_prefix(GSPLAT_TENSOR_NAMES.sh_dc)
    if prefix is None:
        return None
    shards = []
    for rank_path in _find_rank_files(path):
        with add_path_to_errors(rank_path):
            shards.append(checkpoint if rank_path == path else open_checkpoint(rank_path))

    names = GSPLAT_TENSOR_NAMES
    if f"{prefix}means3d" in checkpoint:
        # Older versions of gsplat.
        names = names._replace(means="means3d")
    # The Gaussians are read later, on demand, so the check must not report them.
    checkpoint.check_all_tensors_read(prefix, "gsplat", ignored_pattern="|".join(f"{name}$" for name in names))

    directories = path.resolve().parents[:2]
    config = read_run_config(*(directory / name for directory in directories for name in ("cfg.yml", "cfg.json")))
    provenance: dict[str, Any] = {"family": "gsplat"}
    if len(shards) > 1:
        provenance["ranks"] = len(shards)
    metadata = Scene(
        mode=GSPLAT_ANTIALIASED_MODE if config.get_boolean("antialiased") else DrawingMode(),
        up=Z_UP if config.get_boolean("normalize_world_space", True) else DEFAULT_UP,
        provenance=provenance,
    )
    is_2dgs = config.get_lowercase_string("model_type").startswith("2dgs")
    return build_splat_source(shards, names.add_prefix(prefix), metadata, is_2dgs=is_2dgs)


def _find_rank_files(path: Path) -> list[Path]:
    """Return the files among which a multi-GPU run has divided its Gaussians, in order of rank."""
    if not RANK_PATTERN.search(path.name):
        return [path]
    name_without_rank = RANK_PATTERN.sub("", path.name)
    paths_by_rank = {}
    for sibling in path.parent.iterdir():
        match = RANK_PATTERN.search(sibling.name)
        if match and RANK_PATTERN.sub("", sibling.name) == name_without_rank:
            paths_by_rank[int(match.group())] = sibling
    ranks = range(len(paths_by_rank))
    for rank in ranks:
        if rank not in paths_by_rank:
            missing_name = RANK_PATTERN.sub(str(rank), path.name)
            raise ContentError(
                f"the file {missing_name} of this multi-GPU checkpoint is missing", code=ErrorCode.MISSING_PART
            )
    return [paths_by_rank[rank] for rank in ranks]


def read_inria(checkpoint: Checkpoint, path: Path, options: ReadOptions) -> SceneSource | None:
    """Read a chkpnt*.pth of the original 3DGS trainer, or return None if the checkpoint has another layout."""
    has_sh_degree = isinstance(checkpoint.entries.get(INRIA_SH_DEGREE_NAME), int)
    if not has_sh_degree or not all(name in checkpoint for name in INRIA_TENSOR_NAMES):
        return None
    item_matches = map(INRIA_STATE_ITEM_PATTERN.match, checkpoint.entries)
    item_count = 1 + max(int(match["index"]) for match in item_matches if match)
    if item_count != INRIA_STATE_ITEM_COUNT:
        raise ContentError(
            "the checkpoint is from a fork of the original 3DGS trainer: "
            f"the model state has {item_count} items instead of {INRIA_STATE_ITEM_COUNT}",
            code=ErrorCode.UNSUPPORTED_CONTENT,
        )
    cameras = load_optional_cameras(path.with_name("cameras.json"))
    metadata = Scene(cameras=cameras, provenance={"family": "3d gaussian splatting"})
    return build_splat_source([checkpoint], INRIA_TENSOR_NAMES, metadata)
