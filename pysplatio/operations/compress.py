"""`compress`: writes the smallest file of a given quality, or the best file of a given size."""

from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, Unpack

from pysplatio.compression.config import DEFAULT_CONFIG, CompressionConfig
from pysplatio.compression.pipeline import CompressedScene, CompressionPlan, OutputFormat, compress_scene
from pysplatio.compression.quantizers.selection import select_quantizer
from pysplatio.compression.report import StoredScene, build_report
from pysplatio.compression.targets import CompressionTargets
from pysplatio.converters.options import ReadKeywords, ReadOptions, WriteOptions
from pysplatio.fitting.budget import PsnrCallback, TrainingBudget, check_time_limit
from pysplatio.io.attribute_sizes import measure_attribute_bytes, measure_source_bytes, measure_stored_bytes
from pysplatio.io.loading import add_source_path_to_errors, resolve_scene
from pysplatio.io.overwrite_checks import check_levels_preserved
from pysplatio.io.registry import get_formats_by_suffix, list_formats
from pysplatio.io.remote import stage_input, stage_output
from pysplatio.io.saving import SceneWriter, build_write_options
from pysplatio.operations.interrupts import end_training_on_interrupt
from pysplatio.operations.trial_writer import FileTrialWriter
from pysplatio.renderer.renderer import Renderer
from pysplatio.runtime.atomic_files import create_temporary_directory
from pysplatio.runtime.devices import Device, select_device, with_cpu_fallback
from pysplatio.runtime.errors import StrPath, UsageError, add_path_to_errors
from pysplatio.runtime.limits import MAX_LOD_COUNT
from pysplatio.runtime.progress import ProgressCallback, create_progress_reporter
from pysplatio.scene import Scene, SceneSource


@dataclass(frozen=True, kw_only=True)
class CompressionOptions:
    """The validated keywords of `compress` that concern neither reading nor writing. `batch` matches them by name."""

    psnr: float | None = None
    size: int | None = None
    count: int | None = None
    sh_degree: int | None = None
    refit: bool = False
    levels: int = 1
    seconds: float | None = None

    def __post_init__(self) -> None:
        plan = self.build_plan()  # This validates the targets.
        check_time_limit(self.seconds)
        if not isinstance(self.levels, int) or not 1 <= self.levels <= MAX_LOD_COUNT:
            raise UsageError(f"levels must be an integer in [1, {MAX_LOD_COUNT}], got {self.levels!r}")
        if self.seconds is not None and not plan.requires_training:
            raise UsageError(
                f"seconds={self.seconds!r} limits training, but nothing is trained",
                hint="add --refit or --levels (in Python, refit=True or levels=N)",
            )

    def build_plan(self) -> CompressionPlan:
        """Return the options in the form that the pipeline takes."""
        targets = CompressionTargets(
            min_psnr=self.psnr, max_bytes=self.size, max_count=self.count, max_sh_degree=self.sh_degree
        )
        return CompressionPlan(targets, refit=self.refit, level_count=self.levels)


@with_cpu_fallback
def compress(
    source: Scene | StrPath,
    output: StrPath,
    *,
    psnr: float | None = None,
    size: int | None = None,
    count: int | None = None,
    sh_degree: int | None = None,
    refit: bool = False,
    levels: int = 1,
    seconds: float | None = None,
    engine: str | None = None,
    version: int | None = None,
    spz_inside: bool = False,
    device: Device = "auto",
    force: bool = False,
    progress: ProgressCallback | None = None,
    watch: PsnrCallback | None = None,
    **reading: Unpack[ReadKeywords],
) -> dict[str, Any]:
    """Write the smallest file of a given quality, or the best file of a given size.

    Quality is the PSNR between renders of the source and renders of the file, so no photos are needed. The targets
    `psnr`, `size`, `count` and `sh_degree` can be combined. With none of them, the PSNR is 42 dB. With only `count` or
    `sh_degree`, it is 42 dB or nearly the best that they allow.

    Args:
        source: A scene, or the path or URL of one.
        output: The path or URL to write, whose suffix selects the format. A field can only be written as `.splatio`.
        psnr: The minimum mean PSNR in dB, from 10 to 80.
        size: The maximum size of the output in bytes, including all levels of detail.
        count: The maximum number of Gaussians.
        sh_degree: The maximum SH degree.
        refit: Whether to merge Gaussians and train the remaining ones on renders of the source. This takes minutes.
        levels: The number of levels of detail, for an output named `lod-meta.json`. Each level after the first is
            refitted with half the Gaussians of the one before.
        seconds: The total duration of training for `refit` and `levels`, instead of the default number of steps.
        engine: The engine that must be able to load the output, as for `save`.
        version: The version of SPZ or SOG to write.
        spz_inside: Whether a glTF stores its Gaussians as SPZ.
        device: The device that renders and trains: "auto", "cpu" or "cuda".
        force: Whether to replace an existing output.
        progress: A function that is called with the number of completed steps and an estimate of the total.
        watch: A function that is called during training with the PSNR of the latest steps, in dB.
        **reading: The options of `load`, for `source`.

    Returns:
        The report that `compare` returns, measured on views that had no part in choosing the file. With more than one
        level, it describes the first, and its key `levels` lists the `count` and `psnr` of each.

    Raises:
        UsageError: If an argument is invalid or does not suit the scene or the format, or if `output` exists and
            `force` is not set.
        FileError: If `source` cannot be read or `output` cannot be written.
        SplatioError: With the code `ErrorCode.UNREACHABLE_TARGET`, if the targets cannot be met. The message gives the
            best reachable value, and nothing is written.
        DeviceError: If `device` is "cuda" and there is no usable GPU.
    """
    read_options = ReadOptions(**reading)
    write_options = build_write_options(
        output, engine=engine, version=version, spz_inside=spz_inside, device=device, force=force
    )
    options = CompressionOptions(
        psnr=psnr, size=size, count=count, sh_degree=sh_degree, refit=refit, levels=levels, seconds=seconds
    )
    check_compression_output(output, write_options, options)
    with stage_output(output, force) as local_output:
        writer = SceneWriter(local_output, write_options)
        check_levels_preserved(output, writer.format_spec, [source], levels)
        with stage_input(source) as local_source:
            return compress_with_config(
                local_source, read_options, writer, options, config=DEFAULT_CONFIG, progress=progress, watch=watch
            )


def check_compression_output(output: StrPath, write_options: WriteOptions, options: CompressionOptions) -> None:
    """Raise `UsageError` unless `compress` can write the output's format with these options."""
    format_spec = get_formats_by_suffix()[write_options.suffix]
    if not format_spec.quantizer_type:
        suffixes = ", ".join(other.suffixes[0] for other in list_formats() if other.quantizer_type)
        raise UsageError(
            f"the output of compress must be one of {suffixes}, got {write_options.suffix}",
            path=output,
            hint="compress to one of those formats, and then use convert",
        )
    if options.levels > 1 and not format_spec.read_level_count:
        raise UsageError(
            f"levels={options.levels} requires a streamed SOG as the output",
            path=output,
            hint="name the output DIRECTORY/lod-meta.json",
        )


def compress_with_config(
    source: Scene | StrPath,
    read_options: ReadOptions,
    writer: SceneWriter,
    options: CompressionOptions,
    *,
    config: CompressionConfig,
    progress: ProgressCallback | None = None,
    watch: PsnrCallback | None = None,
) -> dict[str, Any]:
    """Run `compress` on local files and validated options, with the view sizes and training steps of `config`."""
    plan = options.build_plan()
    budget = TrainingBudget(options.seconds, create_progress_reporter(progress, plan.estimate_progress_total()), watch)
    device = select_device(writer.options.device)

    scene = resolve_scene(source, read_options)
    if scene.field:
        _check_field_plan(writer, plan)
    source_bytes = measure_source_bytes(source)
    with add_path_to_errors(writer.path):
        transformed_source, up = writer.transform_for_output(SceneSource.from_scene(scene))

    interrupt_handler = end_training_on_interrupt(budget) if plan.requires_training else nullcontext()
    with interrupt_handler, add_source_path_to_errors(source), create_temporary_directory() as trial_directory:
        trial_writer = FileTrialWriter(writer, trial_directory, device)
        output_format = OutputFormat(select_quantizer(writer), writer.max_sh_degree, up, trial_writer)
        compressed = compress_scene(
            transformed_source.read_scene(), plan, output_format, budget=budget, device=device, config=config
        )

    writer.write_transformed_scene(
        SceneSource.from_scene(compressed.candidate.scene),
        durable=writer.overwrites_source(source),
        quantization=compressed.candidate.quantization._replace(max_compression=True),
    )
    return _build_compression_report(StoredScene(scene, source_bytes), compressed, writer.path, device)


def _check_field_plan(writer: SceneWriter, plan: CompressionPlan) -> None:
    if "field" not in writer.format_spec.content_types or plan.targets.limits_count_or_degree or plan.refit:
        raise UsageError(
            "a field can only be compressed to .splatio, and without count, sh_degree or refit",
            path=writer.path,
            hint="use bake to convert the field to Gaussians",
        )


def _build_compression_report(
    source: StoredScene, compressed: CompressedScene, output: StrPath, device: Device
) -> dict[str, Any]:
    finest_result = compressed.level_results[0]
    finest_scene = compressed.decoded_levels[0]
    report = build_report(
        source,
        StoredScene(finest_scene, measure_stored_bytes(output)),
        finest_result.evaluator,
        finest_result.scores,
        Renderer(finest_scene, device),
    )
    report["attributes"] = measure_attribute_bytes(output)
    if len(compressed.level_results) > 1:
        report["levels"] = [
            {"count": len(scene.splats), "psnr": round(result.scores.psnr, 2)}
            for scene, result in zip(compressed.decoded_levels, compressed.level_results, strict=True)
        ]
    return report
