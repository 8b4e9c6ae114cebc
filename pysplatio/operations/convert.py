"""The `convert` command, which reads a scene, edits it and writes it in another format."""

import math
import os
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Unpack

from numpy.typing import ArrayLike

from pysplatio.converters.options import ReadKeywords, ReadOptions
from pysplatio.geometry.vectors import parse_float3
from pysplatio.io.loading import open_scene
from pysplatio.io.overwrite_checks import check_levels_preserved
from pysplatio.io.remote import stage_input, stage_output
from pysplatio.io.saving import SceneWriter, build_write_options
from pysplatio.runtime.devices import Device, with_cpu_fallback
from pysplatio.runtime.errors import ErrorCode, FileError, StrPath
from pysplatio.runtime.log import format_count, log_warning
from pysplatio.scene import Scene, SceneSource, editing, outliers
from pysplatio.scene.activation import Repair, format_repair_counts
from pysplatio.scene.camera import DEFAULT_UP
from pysplatio.scene.streaming import filter_rows, find_blocks_in_aabb, merge_sources


@dataclass(frozen=True, kw_only=True)
class EditOptions:
    """The editing keywords of `convert`, which documents them. Each edit validates its value when it is applied."""

    repair: bool
    crop: ArrayLike | None
    crop_sphere: ArrayLike | None
    min_opacity: float | None
    min_size: float | None
    max_size: float | None
    remove_floaters: bool
    spatial_order: bool
    sh_degree: int | None
    up: ArrayLike | None
    mirror: str | None
    scale: float | None
    rotate: ArrayLike | None
    translate: ArrayLike | None
    recenter: bool
    upright: bool

    @property
    def has_crop(self) -> bool:
        """Whether a box or a sphere is set."""
        return self.crop is not None or self.crop_sphere is not None

    @property
    def has_thresholds(self) -> bool:
        """Whether a limit on the opacity or the size is set."""
        return any(threshold is not None for threshold in (self.min_opacity, self.min_size, self.max_size))

    @property
    def has_row_filters(self) -> bool:
        """Whether an edit is set that keeps or drops each Gaussian independently of the others."""
        return self.repair or self.has_crop or self.has_thresholds


@with_cpu_fallback
def convert(
    source: StrPath,
    output: StrPath,
    *,
    merge: StrPath | Sequence[StrPath] = (),
    repair: bool = False,
    crop: ArrayLike | None = None,
    crop_sphere: ArrayLike | None = None,
    min_opacity: float | None = None,
    min_size: float | None = None,
    max_size: float | None = None,
    remove_floaters: bool = False,
    spatial_order: bool = False,
    sh_degree: int | None = None,
    up: ArrayLike | None = None,
    mirror: str | None = None,
    scale: float | None = None,
    rotate: ArrayLike | None = None,
    translate: ArrayLike | None = None,
    recenter: bool = False,
    upright: bool = False,
    engine: str | None = None,
    version: int | None = None,
    axes_out: str | None = None,
    spz_inside: bool = False,
    half: bool = False,
    device: Device = "auto",
    force: bool = False,
    **reading: Unpack[ReadKeywords],
) -> None:
    """Convert a scene file to another format, and optionally edit the scene.

    The edits, from `merge` to `upright`, are applied in the order of the parameters. The Gaussians are processed in
    blocks if both formats allow that, but `remove_floaters` and `spatial_order` load the whole scene. The output is
    written atomically, and a warning lists whatever its format cannot store.

    Args:
        source: The path or fsspec URL of the scene, as for `load`.
        output: The output file or fsspec URL. Its suffix selects the format. With `force`, it may be `source`.
        merge: One or more further scenes, whose Gaussians, cameras and tables are appended. Of the read options, only
            `mode` applies to them.
        repair: Whether to drop invalid Gaussians and make all other values finite, as the function `repair` does.
        crop: Two opposite corners of an axis-aligned box in world coordinates, with shape (6,) or (2, 3). Only the
            Gaussians whose centers are inside it are kept.
        crop_sphere: A sphere in world coordinates, as (x, y, z, radius). Only the Gaussians whose centers are inside
            it are kept.
        min_opacity: Gaussians with a lower activated opacity are dropped. It must be in [0, 1].
        min_size: Gaussians whose largest standard deviation is smaller than this, in scene units, are dropped.
        max_size: Gaussians whose largest standard deviation is larger than this, in scene units, are dropped.
        remove_floaters: Whether to drop isolated Gaussians, as the function `remove_floaters` does.
        spatial_order: Whether to sort the Gaussians along a Hilbert curve, so that `load(path, box=...)` reads only a
            part of a .splatio file.
        sh_degree: The new SH degree, from 0 to 4. Higher bands are dropped, and missing bands are filled with zeros.
        up: The up direction of the input, in world coordinates. Shape (3,). It replaces `Scene.up`, and moves nothing.
        mirror: The world coordinate to negate: "x", "y" or "z".
        scale: The factor, from 1e-9 to 1e9, by which to scale the scene about the world origin.
        rotate: Extrinsic XYZ Euler angles in degrees, right-handed, about the world origin. Shape (3,).
        translate: The vector to add to all world coordinates, in scene units. Shape (3,).
        recenter: Whether to translate the scene so that `Scene.origin`, such as a georeferenced one, becomes zero.
        upright: Whether to rotate the scene so that its up direction is the format's. `engine` implies this.
        engine: One of "unity", "unreal", "three", "playcanvas", "babylon" and "cesium". The file is then restricted
            to what that engine loads, and the scene appears upright in it.
        version: The format version, for SPZ (2, 3 or 4) and SOG (2 or 3).
        axes_out: The directions of the output's +X, +Y and +Z axes, such as "RUB". The default depends on the format
            and the engine.
        spz_inside: For glTF, whether to compress the Gaussians as SPZ.
        half: Whether to store a field's weights as float16.
        device: The device for the k-means clustering of SOG: "cpu", "cuda" or "auto".
        force: Whether to replace an existing output.
        **reading: The read options for `source`. See `load`.

    Raises:
        UsageError: If an argument is invalid or does not apply to the scene or the format, if the output exists and
            `force` is not set, or if the output is an input streamed SOG that would lose levels of detail.
        FileError: If an input cannot be read, the output cannot be written, or the edits remove every Gaussian.
        DeviceError: If `device` is "cuda" and there is no usable GPU.
    """
    read_options = ReadOptions(**reading)
    write_options = build_write_options(
        output,
        engine=engine,
        version=version,
        axes_out=axes_out,
        spz_inside=spz_inside,
        half=half,
        device=device,
        force=force,
    )
    edits = EditOptions(
        repair=repair,
        crop=crop,
        crop_sphere=crop_sphere,
        min_opacity=min_opacity,
        min_size=min_size,
        max_size=max_size,
        remove_floaters=remove_floaters,
        spatial_order=spatial_order,
        sh_degree=sh_degree,
        up=up,
        mirror=mirror,
        scale=scale,
        rotate=rotate,
        translate=translate,
        recenter=recenter,
        upright=upright,
    )
    sources = [source, merge] if isinstance(merge, str | os.PathLike) else [source, *(merge or ())]
    with stage_output(output, force) as local_output, ExitStack() as stack:
        writer = SceneWriter(local_output, write_options)
        check_levels_preserved(output, writer.format_spec, sources)
        local_sources = [stack.enter_context(stage_input(path)) for path in sources]
        scene = _apply_edits(_open_merged_scene(local_sources, read_options), edits, source, engine)
        writer.write_scene(scene, durable=writer.overwrites_source(*local_sources))


def _open_merged_scene(paths: Sequence[StrPath], read_options: ReadOptions) -> SceneSource:
    """Open the first path with `read_options`, and append the others, to which only its `mode` applies."""
    first_scene = open_scene(paths[0], read_options).source
    other_scenes = [open_scene(path, ReadOptions(mode=read_options.mode)).source for path in paths[1:]]
    return merge_sources([first_scene, *other_scenes]) if other_scenes else first_scene


def _apply_edits(scene: SceneSource, edits: EditOptions, source_path: StrPath, engine: str | None) -> SceneSource:
    original_count = scene.row_count
    if edits.has_row_filters:
        scene = _apply_row_filters(scene, edits)
    if edits.remove_floaters:
        scene = SceneSource.from_scene(outliers.remove_floaters(scene.read_scene()))
    if original_count and not scene.row_count:
        raise FileError(
            source_path,
            f"the edits would keep none of the scene's {format_count(original_count, 'Gaussian')}",
            code=ErrorCode.INVALID_CONTENT,
        )
    if edits.has_row_filters or edits.remove_floaters:
        log_warning(f"kept {scene.row_count:,} of {format_count(original_count, 'Gaussian')}")

    if edits.spatial_order:
        scene = _sort_spatially(scene)
    # For a field, `with_sh_degree` raises the error that says that the edit does not apply.
    if edits.sh_degree is not None and (scene.metadata.field or edits.sh_degree != scene.metadata.splats.sh_degree):
        scene = scene.apply_edit(partial(editing.with_sh_degree, degree=edits.sh_degree))
    if edits.up is not None:
        scene = replace(scene, metadata=replace(scene.metadata, up=parse_float3(edits.up, "up")))

    original_up = scene.metadata.up
    scene = _apply_transforms(scene, edits)
    # The default up direction stands for "unknown", and transforms leave it unchanged.
    is_known_up_changed = original_up != DEFAULT_UP and scene.metadata.up != original_up
    if edits.rotate is not None and is_known_up_changed and (edits.upright or engine):
        log_warning(
            "the scene's up direction rotates with the scene, so making the scene upright undoes the tilt of rotate; "
            "to override the direction, use --up (in Python, up=)"
        )
    # For an engine, the writer makes the scene upright.
    if edits.upright and not engine:
        scene = _rotate_upright(scene)
    return scene


def _apply_row_filters(scene: SceneSource, edits: EditOptions) -> SceneSource:
    """Repair, crop and threshold the Gaussians in one pass over the blocks."""
    repair_counts: Counter[Repair] = Counter()

    def filter_block(block: Scene) -> Scene:
        if edits.repair:
            block, block_repair_counts = editing.repair_with_counts(block)
            repair_counts.update(block_repair_counts)
        if edits.has_crop:
            block = editing.crop(block, box=edits.crop, sphere=edits.crop_sphere)
        if edits.has_thresholds:
            block = editing.select(
                block,
                min_opacity=edits.min_opacity or 0,
                min_size=edits.min_size or 0,
                max_size=math.inf if edits.max_size is None else edits.max_size,
            )
        return block

    blocks = None if edits.crop is None else find_blocks_in_aabb(scene, edits.crop)
    filtered_scene = filter_rows(scene, filter_block, blocks)
    if repair_counts:
        log_warning(format_repair_counts(repair_counts))
    return filtered_scene


def _sort_spatially(source: SceneSource) -> SceneSource:
    """Like `editing.spatially_ordered`, but gather each block on demand instead of copying the whole scene."""
    scene = source.read_scene()
    order = editing.compute_spatial_order(scene)
    return SceneSource(source.metadata, source.row_count, lambda rows: scene.splats[order[rows]])


def _apply_transforms(scene: SceneSource, edits: EditOptions) -> SceneSource:
    if edits.mirror is not None:
        scene = scene.apply_edit(partial(editing.mirror, axis=edits.mirror))
    if edits.scale is not None:
        scene = scene.apply_edit(partial(editing.scale, factor=edits.scale))
    if edits.rotate is not None:
        scene = scene.apply_edit(partial(editing.rotate, degrees=edits.rotate))
    if edits.translate is not None:
        scene = scene.apply_edit(partial(editing.translate, offset=edits.translate))
    if edits.recenter and any(scene.metadata.origin):
        origin_text = ", ".join(f"{coordinate:.12g}" for coordinate in scene.metadata.origin)
        log_warning(f"moved the scene's origin from ({origin_text}) to zero")
        scene = scene.apply_edit(editing.recenter)
    return scene


def _rotate_upright(scene: SceneSource) -> SceneSource:
    if scene.metadata.up == DEFAULT_UP:
        log_warning("the scene's up direction is already -Y; if that is wrong, use --up (in Python, up=)")
    else:
        up_text = ", ".join(f"{component:.3g}" for component in scene.metadata.up)
        log_warning(f"rotated the scene's up direction from ({up_text}) to -Y")
    return scene.apply_edit(editing.upright)
