"""The entry point of compression: computes the data of the output file from a loaded scene and a plan."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from pysplatio.compression.config import CompressionConfig
from pysplatio.compression.protocols import Candidate, TrialWriter
from pysplatio.compression.quantizers.base import Quantizer
from pysplatio.compression.rate_control import CompressionResult, RateController
from pysplatio.compression.splat_pipeline import SplatPipeline, combine_lod_levels
from pysplatio.compression.targets import DEFAULT_PSNR_DB, CompressionTargets
from pysplatio.compression.view_sets import create_view_sets
from pysplatio.converters.format_spec import ALL_FILTERS, FormatCapabilities
from pysplatio.converters.lossy_export import LossyExport
from pysplatio.fitting.budget import TRAINING_PROGRESS_TOTAL, TrainingBudget
from pysplatio.geometry.spherical_harmonics import MAX_SH_DEGREE
from pysplatio.geometry.vectors import Float3
from pysplatio.renderer.renderer import Renderer
from pysplatio.runtime.devices import Device
from pysplatio.runtime.log import collect_warnings, format_count, log_warning
from pysplatio.scene import Scene, SceneSource
from pysplatio.scene.canonical import canonicalize_axes, convert_2dgs_to_3dgs, deactivate_splats

# What compression itself preserves, whatever the output format. Exporting to it repairs the Gaussians, and warns about
# the rows and the extra columns that are dropped.
COMPRESSION_CAPABILITIES = FormatCapabilities(
    "compression",
    MAX_SH_DEGREE,
    supported_filters=ALL_FILTERS,
    stores_filter_variance=True,
    stores_up_axis=True,
    stores_origin=True,
    stores_color_space=True,
)
# The typical number of progress steps in one run of rate control. The true number is not known in advance.
RATE_CONTROL_PROGRESS_STEPS = 350


@dataclass(frozen=True)
class CompressionPlan:
    """What the result must meet, and which stages run.

    Attributes:
        targets: The limits on quality and size.
        refit: Whether the first level of detail is refitted.
        level_count: The number of levels of detail.
    """

    targets: CompressionTargets
    refit: bool
    level_count: int

    @property
    def requires_training(self) -> bool:
        """Whether any level of detail is refitted."""
        return self.refit or self.level_count > 1

    def estimate_progress_total(self) -> int:
        """Return about how many times compression will report progress."""
        # Refitting runs rate control once more, for the baseline.
        rate_control_count = self.level_count + 1 if self.refit else self.level_count
        training_total = TRAINING_PROGRESS_TOTAL if self.requires_training else 0
        return RATE_CONTROL_PROGRESS_STEPS * rate_control_count + training_total


@dataclass(frozen=True)
class OutputFormat:
    """What compression needs to know about the output.

    Attributes:
        quantizer: The format's quantizer for Gaussians.
        max_sh_degree: The highest SH degree that the format stores.
        up: The scene's up direction in the coordinates of the file.
        trial_writer: A writer of candidates in the format.
    """

    quantizer: Quantizer
    max_sh_degree: int
    up: Float3
    trial_writer: TrialWriter


class CompressedScene(NamedTuple):
    """The outcome of compression.

    Attributes:
        candidate: The data to write, which includes every level of detail.
        level_results: The validation of each level, finest first.
        decoded_levels: The scene that a reader gets for each level.
    """

    candidate: Candidate
    level_results: list[CompressionResult]
    decoded_levels: list[Scene]


def compress_scene(
    scene: Scene,
    plan: CompressionPlan,
    output_format: OutputFormat,
    *,
    budget: TrainingBudget,
    device: Device,
    config: CompressionConfig,
) -> CompressedScene:
    """Compress a scene, and log warnings about what is lost.

    Args:
        scene: The Gaussians or the field, already in the coordinates of the output file.
        plan: The targets and the stages to run. A field supports only a PSNR or a size.
        output_format: The format to compress for.
        budget: The time limit of training, and the callbacks that report the progress of all the stages.
        device: The device that renders and trains.
        config: The workloads.

    Raises:
        ContentError: If the scene is empty, the format cannot store it, or the targets cannot be met.
    """
    scene = convert_2dgs_to_3dgs(scene)
    if scene.field:
        results = [_compress_field(scene, plan.targets, output_format.trial_writer, budget, device, config)]
    else:
        results = _compress_splats(scene, plan, output_format, budget, device, config)
    # Every trial repeats the warnings of the final write, so they are discarded wherever trials run.
    with collect_warnings():
        decoded_levels = [output_format.trial_writer.decode_candidate(result.candidate) for result in results]

    _warn_about_auxiliary_views(results[0], plan.targets)
    if scene.field and scene.field.proposals:
        log_warning("dropped the proposal networks, which only --exact (in Python, exact=True) uses")
    return CompressedScene(combine_lod_levels(results), results, decoded_levels)


def _compress_field(
    scene: Scene,
    targets: CompressionTargets,
    trial_writer: TrialWriter,
    budget: TrainingBudget,
    device: Device,
    config: CompressionConfig,
) -> CompressionResult:
    from pysplatio.compression.field_compressor import FieldCompressor

    view_sets = create_view_sets(scene, config)
    compressor = FieldCompressor(scene, view_sets, device, budget.report_progress)
    with collect_warnings():
        return RateController(compressor, trial_writer, Renderer(scene, device), view_sets).compress_to_targets(targets)


def _compress_splats(
    scene: Scene,
    plan: CompressionPlan,
    output_format: OutputFormat,
    budget: TrainingBudget,
    device: Device,
    config: CompressionConfig,
) -> list[CompressionResult]:
    # Cameras and tables are omitted here, because the output format's writer decides whether they are stored.
    with LossyExport(SceneSource.from_scene(replace(scene, cameras=[], tables={})), COMPRESSION_CAPABILITIES) as export:
        splats = canonicalize_axes(export.splats)
    view_sets = create_view_sets(replace(scene, splats=deactivate_splats(splats), up=output_format.up), config)
    with collect_warnings():
        pipeline = SplatPipeline(
            source=scene,
            source_renderer=Renderer(scene, device),
            view_sets=view_sets,
            quantizer=output_format.quantizer,
            format_max_sh_degree=output_format.max_sh_degree,
            trial_writer=output_format.trial_writer,
            training_budget=budget,
            config=config,
        )
        return pipeline.compress_lod_levels(splats, plan.targets, plan.level_count, plan.refit)


def _warn_about_auxiliary_views(result: CompressionResult, targets: CompressionTargets) -> None:
    """Warn about views that rate control could not bring up to their threshold, if a PSNR was the only target."""
    if targets.max_bytes or targets.limits_count_or_degree:
        return
    failing_views = result.evaluator.find_views_below_threshold(result.scores, targets.min_psnr or DEFAULT_PSNR_DB)
    if failing_views:
        view_set_names = ", ".join(dict.fromkeys(view.view_set.name for view in failing_views))
        log_warning(
            f"the target PSNR is met, but {format_count(len(failing_views), 'auxiliary view')} stayed below the "
            f"threshold, in these view sets: {view_set_names}"
        )
