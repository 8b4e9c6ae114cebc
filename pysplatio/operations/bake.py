"""The `bake` command, which converts a radiance field to Gaussians by training them on its rendered views."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Unpack

from pysplatio.converters.options import ReadKeywords, ReadOptions
from pysplatio.fitting.baking import (
    DEFAULT_BAKING_VIEW_COUNTS,
    BakingViewCounts,
    render_target_frame,
    sample_baking_cameras,
)
from pysplatio.fitting.budget import TRAINING_PROGRESS_TOTAL, PsnrCallback, TrainingBudget, TrainingPhase
from pysplatio.fitting.config import ModelLimits
from pysplatio.fitting.datasets import CameraImagePair, iter_training_samples
from pysplatio.fitting.initialization import initialize_splats_from_depth
from pysplatio.io.attribute_sizes import measure_stored_bytes
from pysplatio.io.loading import add_source_path_to_errors, resolve_scene
from pysplatio.io.remote import stage_input, stage_output
from pysplatio.io.saving import SceneWriter, build_write_options
from pysplatio.operations.fit import (
    DEFAULT_MAX_SPLAT_COUNT,
    DEFAULT_TRAINING_STEP_COUNT,
    check_training_limits,
    run_scene_training,
)
from pysplatio.renderer.renderer import Renderer
from pysplatio.runtime.devices import Device, select_device, with_cpu_fallback
from pysplatio.runtime.errors import ContentError, StrPath, UsageError
from pysplatio.runtime.limits import MAX_BAKE_RESOLUTION
from pysplatio.runtime.progress import ProgressCallback, create_progress_reporter
from pysplatio.scene import Scene, SceneSource, editing

MIN_BAKE_RESOLUTION = 32
# Training starts with this fraction of the maximum number of Gaussians, plus a few so that a small maximum works too.
INITIAL_SPLAT_FRACTION = 0.2
EXTRA_INITIAL_SPLAT_COUNT = 16
# The fraction of the time limit, and of the progress reports, that is for rendering the field.
RENDERING_TIME_FRACTION = 0.5
# So many views are rendered even if the time for rendering has run out.
MIN_BAKE_VIEW_COUNT = 3


@dataclass(frozen=True, kw_only=True)
class BakingConfig:
    """The workload of `bake_field`.

    Attributes:
        limits: The maximum number of Gaussians and SH degree.
        resolution: Each view has at most about this number of pixels, squared.
        step_count: The number of training steps, if the budget has no time limit.
        view_counts: The number of views for each type of field.
    """

    limits: ModelLimits
    resolution: int
    step_count: int
    view_counts: BakingViewCounts = DEFAULT_BAKING_VIEW_COUNTS


class BakingResult(NamedTuple):
    """The baked scene, the number of its training views, and its PSNR in dB, which is 0 if no step was run."""

    scene: Scene
    view_count: int
    psnr: float


@with_cpu_fallback
def bake(
    source: Scene | StrPath,
    output: StrPath,
    *,
    count: int = DEFAULT_MAX_SPLAT_COUNT,
    sh_degree: int = 2,
    resolution: int = 400,
    steps: int = DEFAULT_TRAINING_STEP_COUNT,
    seconds: float | None = None,
    upright: bool = False,
    engine: str | None = None,
    version: int | None = None,
    spz_inside: bool = False,
    device: Device = "auto",
    force: bool = False,
    progress: ProgressCallback | None = None,
    watch: PsnrCallback | None = None,
    **reading: Unpack[ReadKeywords],
) -> dict[str, Any]:
    """Convert a radiance field to Gaussians, and write them to a file.

    The field is rendered from many views, Gaussians are placed at the rendered depths, and they are trained on the
    views as in `fit`. After the first training step, one Ctrl-C ends training early and writes the best result so far.

    Args:
        source: A scene with a radiance field, or its path or URL.
        output: The path or URL to write. Its suffix selects a format for Gaussians.
        count: The maximum number of Gaussians.
        sh_degree: The maximum SH degree, from 0 to 4. It is lowered to the maximum of the output format.
        resolution: The side of the training views in pixels, from 32 to 1,024. Time and memory grow with its square.
        steps: The number of training steps.
        seconds: The duration of rendering and training, half for each. If it is given, `steps` is ignored.
        upright: Whether to rotate the result upright, as `convert` does. It is ignored if `engine` is given.
        engine: The engine to write for, as in `save`.
        version: The version of the output format, as in `save`.
        spz_inside: Whether to embed the Gaussians as SPZ data, as in `save`.
        device: "cpu", "cuda", or "auto" to use the GPU if there is one.
        force: Whether to replace an existing output.
        progress: Called with (done, total) as the work advances.
        watch: Called after each training step with the mean PSNR of the last 100 steps, in dB.
        **reading: The read options of `load`, for `source`.

    Returns:
        A report with "count", the number of Gaussians; "bytes", the size of the output; "views", the number of training
        views; and "psnr", the PSNR in dB against the field over the last steps, or None if no step was run.

    Raises:
        UsageError: If an argument is invalid, the output exists, or its format cannot store Gaussians.
        FileError: If a file cannot be read or written, or the source file has no field or an empty one.
        ContentError: If `source` is a `Scene` that has no field or an empty one.
        DeviceError: If `device` is "cuda" and the GPU is missing or has too little memory.
    """
    read_options = ReadOptions(**reading)
    write_options = build_write_options(
        output, engine=engine, version=version, spz_inside=spz_inside, device=device, force=force
    )
    check_training_limits(steps, count, sh_degree)
    if resolution not in range(MIN_BAKE_RESOLUTION, MAX_BAKE_RESOLUTION + 1):
        raise UsageError(
            f"resolution must be an integer in [{MIN_BAKE_RESOLUTION}, {MAX_BAKE_RESOLUTION}], got {resolution!r}"
        )
    with stage_output(output, force) as local_output, stage_input(source) as local_source:
        writer = SceneWriter(local_output, write_options)
        if "splats" not in writer.format_spec.content_types:
            raise UsageError(f"{Path(output).suffix} stores only fields, and baking produces Gaussians", path=output)
        budget = TrainingBudget(seconds, create_progress_reporter(progress, TRAINING_PROGRESS_TOTAL), watch)
        device = select_device(device)
        limits = ModelLimits(max_count=int(count), max_sh_degree=min(sh_degree, writer.max_sh_degree))
        config = BakingConfig(limits=limits, resolution=resolution, step_count=steps)
        result = bake_field(resolve_scene(local_source, read_options), config, budget, device, source=source)

        # An engine's profile orients the scene itself.
        baked = editing.upright(result.scene) if upright and not engine else result.scene
        writer.write_scene(SceneSource.from_scene(baked), durable=writer.overwrites_source(local_source))
        return {
            "count": len(baked.splats),
            "bytes": measure_stored_bytes(local_output),
            "views": result.view_count,
            "psnr": round(result.psnr, 2) or None,
        }


def bake_field(
    scene: Scene, config: BakingConfig, budget: TrainingBudget, device: Device, *, source: Scene | StrPath
) -> BakingResult:
    """Bake the field of `scene` in memory. If `source` is a path, errors about the field name it."""
    with add_source_path_to_errors(source):
        if not scene.field:
            raise ContentError(
                "the scene already consists of Gaussians, and has no radiance field to bake",
                hint="to reduce their number, use compress --refit (in Python, compress with refit=True)",
            )
        views = _render_training_views(scene, config, budget, device)
        initial_count = int(INITIAL_SPLAT_FRACTION * config.limits.max_count) + EXTRA_INITIAL_SPLAT_COUNT
        splats = initialize_splats_from_depth(views, scene.origin, initial_count)
    # All the views have alpha, so this background is never used.
    samples = iter_training_samples(views, (0, 0, 0), scene.color_space)
    phase = TrainingPhase(budget, config.step_count, 1 - RENDERING_TIME_FRACTION)
    baked, psnr = run_scene_training(replace(scene, field=None), splats, samples, phase, config.limits, device)
    return BakingResult(scene=baked, view_count=len(views), psnr=psnr)


def _render_training_views(
    scene: Scene, config: BakingConfig, budget: TrainingBudget, device: Device
) -> list[CameraImagePair]:
    cameras = sample_baking_cameras(scene, config.resolution, config.view_counts)
    renderer = Renderer(scene, device)
    phase = TrainingPhase(budget, len(cameras), RENDERING_TIME_FRACTION)
    views: list[CameraImagePair] = []
    for camera in cameras:
        if phase.completed_fraction == 1 and len(views) >= MIN_BAKE_VIEW_COUNT:
            break
        views.append((camera, render_target_frame(scene, renderer, camera)))
        phase.record_step()
    return views
