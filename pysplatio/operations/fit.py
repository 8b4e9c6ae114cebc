"""The `fit` function, which trains Gaussians on images, and the training run that it shares with `bake`."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Unpack

from pysplatio.converters.options import ReadKeywords, ReadOptions
from pysplatio.fitting.budget import TRAINING_PROGRESS_TOTAL, PsnrCallback, TrainingBudget, TrainingPhase
from pysplatio.fitting.config import ModelLimits
from pysplatio.fitting.datasets import CameraImagePair, TrainingSample, iter_training_samples
from pysplatio.fitting.trainer import train_with_densification
from pysplatio.geometry.color import Background, parse_background_color
from pysplatio.io.loading import resolve_scene
from pysplatio.operations.interrupts import end_training_on_interrupt
from pysplatio.renderer.framing.view_sampling import estimate_filter_radius_world
from pysplatio.runtime.devices import Device, select_device, with_cpu_fallback
from pysplatio.runtime.errors import StrPath, UsageError, check_positive_integer
from pysplatio.runtime.log import log_warning
from pysplatio.runtime.progress import ProgressCallback, create_progress_reporter
from pysplatio.scene import Scene, Splats, editing
from pysplatio.scene.activation import ActivatedSplats, activate_splats_parallel, format_repair_counts
from pysplatio.scene.canonical import convert_2dgs_to_3dgs, deactivate_splats

DEFAULT_TRAINING_STEP_COUNT = 7000
DEFAULT_MAX_SPLAT_COUNT = 300_000
# The filter radius is estimated from the cameras of the first so many samples.
FILTER_RADIUS_SAMPLE_COUNT = 8


@with_cpu_fallback
def fit(
    start: Scene | StrPath,
    pairs: Iterable[CameraImagePair],
    *,
    steps: int = DEFAULT_TRAINING_STEP_COUNT,
    seconds: float | None = None,
    count: int | None = None,
    sh_degree: int = 3,
    background: Background = "black",
    device: Device = "auto",
    progress: ProgressCallback | None = None,
    watch: PsnrCallback | None = None,
    **reading: Unpack[ReadKeywords],
) -> Scene:
    """Train the Gaussians of a scene on (camera, image) pairs, by the method of 3D Gaussian Splatting.

    Training uses Adam on a loss of 0.8 L1 + 0.2 (1 - SSIM). It clones, splits and prunes Gaussians, and raises the SH
    degree in stages. After the first step, one Ctrl-C ends it early with the best result so far.

    Args:
        start: The initial Gaussians, as a scene or the path of one. It is not modified.
        pairs: The training data. A sequence or a map-style dataset is shuffled and repeated. Any other iterable gives
            one pair for each step, and training ends if it runs out. An image has the size of its camera, at least
            8 x 8 pixels. It is a `Frame`, a Pillow image, or a grayscale, RGB or RGBA array of uint8, uint16 or floats
            in [0, 1], in sRGB with straight alpha.
        steps: The number of training steps. Each uses one image.
        seconds: The duration of training. If it is given, `steps` is ignored.
        count: The maximum number of Gaussians. By default it is 300,000, or the number in `start` if that is larger.
        sh_degree: The maximum SH degree, from 0 to 4.
        background: The color behind images that have no alpha. Images with alpha are composited over random colors.
        device: "cpu", "cuda", or "auto" to use the GPU if there is one.
        progress: Called with (done, total) as training advances.
        watch: Called after each step with the mean PSNR of the last 100 steps, in dB.
        **reading: The read options of `load`, for `start`.

    Returns:
        A new scene with the mode, color space, up axis and origin of `start`, but without its extra columns. A 2DGS
        scene is converted to 3DGS.

    Raises:
        UsageError: If an argument or a pair is invalid, `pairs` is empty, or `start` has no Gaussians.
        FileError: If `start` is a path that cannot be read.
        DeviceError: If `device` is "cuda" and the GPU is missing or has too little memory.
    """
    read_options = ReadOptions(**reading)
    check_training_limits(steps, count, sh_degree)
    budget = TrainingBudget(seconds, create_progress_reporter(progress, TRAINING_PROGRESS_TOTAL), watch)
    device = select_device(device)
    scene = resolve_scene(start, read_options)
    splats = _activate_initial_splats(scene)
    samples = iter_training_samples(pairs, parse_background_color(background, scene.color_space), scene.color_space)
    max_count = int(count or max(DEFAULT_MAX_SPLAT_COUNT, len(splats)))
    limits = ModelLimits(max_count=max_count, max_sh_degree=sh_degree)
    metadata = convert_2dgs_to_3dgs(scene)
    fitted, _ = run_scene_training(metadata, splats, samples, TrainingPhase(budget, steps), limits, device)
    return fitted


def check_training_limits(steps: int, count: int | None, sh_degree: int) -> None:
    """Raise `UsageError` if one of these arguments of `fit` and `bake` is invalid."""
    check_positive_integer(steps, "steps")
    check_positive_integer(count, "count")
    editing.check_sh_degree(sh_degree)


def run_scene_training(
    metadata: Scene,
    splats: ActivatedSplats,
    samples: Iterator[TrainingSample],
    phase: TrainingPhase,
    limits: ModelLimits,
    device: str,
) -> tuple[Scene, float]:
    """Train `splats`, and return `metadata` with its Gaussians replaced by the result, and the result's PSNR in dB."""
    first_samples = list(islice(samples, FILTER_RADIUS_SAMPLE_COUNT))
    if not first_samples:
        raise UsageError("pairs is empty, so there are no images to train on")
    metadata = replace(metadata, splats=Splats.create_empty())
    cameras = [sample.camera for sample in first_samples]
    filter_radius_world = estimate_filter_radius_world(replace(metadata, splats=deactivate_splats(splats)), cameras)
    with end_training_on_interrupt(phase.budget):
        trained, psnr = train_with_densification(
            metadata, splats, chain(first_samples, samples), phase, filter_radius_world, limits, device
        )
    return replace(metadata, splats=deactivate_splats(trained)), psnr


def _activate_initial_splats(scene: Scene) -> ActivatedSplats:
    splats, repair_counts = activate_splats_parallel(scene.splats)
    if not len(splats):
        raise UsageError("start has no valid Gaussians to train", hint="to start from a radiance field, use `bake`")
    if repair_counts:
        log_warning(f"for fitting, {format_repair_counts(repair_counts)}")
    return replace(splats, opacities=splats.opacities.clip(0, 1))
