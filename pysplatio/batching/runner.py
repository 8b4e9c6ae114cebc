"""The `batch` function, which finds the scenes, plans their outputs, runs the jobs and reports the outcomes."""

import inspect
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import asdict, replace
from typing import Any

from pysplatio.batching.discovery import discover_inputs
from pysplatio.batching.executors import WorkerOptions, execute_jobs
from pysplatio.batching.jobs import PATH_OPTION_NAMES, BatchJob, Outcome
from pysplatio.batching.manifest import Manifest
from pysplatio.batching.operations import BATCH_OPERATIONS, check_operation_options
from pysplatio.converters.options import ReadOptions
from pysplatio.io.registry import get_formats_by_suffix
from pysplatio.io.remote import join_path_or_url, strip_file_scheme
from pysplatio.runtime.devices import check_device
from pysplatio.runtime.errors import StrPath, UsageError, check_positive_integer
from pysplatio.runtime.progress import ProgressCallback


def batch(
    operation: str,
    inputs: StrPath | Iterable[StrPath],
    out_dir: StrPath | None = None,
    *,
    to: str | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    executor: Executor | None = None,
    force: bool = False,
    progress: ProgressCallback | None = None,
    each: Callable[[Outcome], object] | None = None,
    **options: Any,
) -> list[Outcome]:
    """Run one operation on many scenes in parallel. A scene that fails does not stop the others.

    The batch can be resumed. A manifest in `out_dir` records the input and the options of each output, and a rerun
    skips the outputs that are up to date. An output from an older input or from other options is reported as a
    failure, and is replaced only with `force`.

    Args:
        operation: "convert", "compress", "render" (which calls `render_file`), "turntable" or "validate".
        inputs: One or more scene files, directories or fsspec URLs. Directories are searched recursively, except for
            hidden files and the outputs of earlier batches in `out_dir`.
        out_dir: The directory or fsspec URL for the outputs, which are named after the inputs and keep their
            subdirectories. It is created if necessary. It must be None for "validate", and only for that.
        to: The suffix of the outputs, such as "spz" or "meta.json". The default is "splatio" for "convert" and
            "compress", "png" for "render", and "mp4" for "turntable", for which "png" gives directories of frames.
        jobs: The number of local worker processes. The default is one for each core, and at most 4 with a GPU.
        scheduler: The address of a Dask scheduler whose workers run the jobs. They must be able to access all paths.
        executor: A `concurrent.futures.Executor` that runs the jobs. At most one of `jobs`, `scheduler` and `executor`
            can be given.
        force: Whether to process every scene again and replace existing outputs.
        progress: A function that is called with the completed and total counts of scenes, at the start and after each
            job.
        each: A function that is called with each outcome, in the order of the result, as soon as that outcome and
            all earlier ones are known.
        **options: The keyword arguments of the operation, including the read options (see `load`), but not `depth`.

    Returns:
        One outcome for each scene, in the order of `inputs`. An input that is missing or has no scenes gives a failed
        outcome.

    Raises:
        UsageError: If an argument or an option is invalid. Some options can be checked only for each scene, and then
            give failed outcomes.
        TypeError: If the operation has no such keyword.
        FileError: If `out_dir` is not a directory or cannot be written, or its manifest is damaged.
        DeviceError: If `device` is "cuda" and the jobs are to run on this machine, which has no usable GPU.
        SplatioError: If `scheduler` is given, and Dask is not installed or the scheduler cannot be reached.
    """
    workers = WorkerOptions(process_count=jobs, scheduler=scheduler, executor=executor)
    _check_batch_arguments(operation, out_dir, to, workers)
    manifest = None
    if out_dir:
        output_suffix = _get_output_suffix(operation, to, options)
        check_operation_options(operation, join_path_or_url(os.fspath(out_dir), f"*{output_suffix}"), options)
        manifest = Manifest(strip_file_scheme(out_dir), output_suffix)
    else:
        check_operation_options(operation, None, options)

    paths = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    scenes = discover_inputs(paths, manifest.is_output if manifest else None)
    if not (scheduler or executor):
        check_device(options.get("device", "auto"))
    if manifest:
        outcomes = manifest.plan_outputs(scenes, (operation, _select_significant_options(operation, options)), force)
    else:
        outcomes = [Outcome(scene.path, None, "failed" if scene.error else "waiting", scene.error) for scene in scenes]

    pending_jobs = {}
    for index, outcome in enumerate(outcomes):
        if outcome.status == "waiting":
            may_replace = manifest is not None and manifest.can_replace_output(outcome)
            pending_jobs[index] = BatchJob(operation, outcome.source, outcome.output, options, force=may_replace)
    try:
        with closing(execute_jobs(pending_jobs, workers)) as job_outcomes:
            _collect_outcomes(outcomes, job_outcomes, each, progress)
    finally:
        if manifest:
            manifest.finalize_outputs(outcomes)
    return outcomes


def _check_batch_arguments(operation: str, out_dir: StrPath | None, to: str | None, workers: WorkerOptions) -> None:
    if operation not in BATCH_OPERATIONS:
        raise UsageError(f"operation must be one of {', '.join(BATCH_OPERATIONS)}, got {operation!r}")
    if operation == "validate" and (out_dir is not None or to):
        raise UsageError(f"validate writes no outputs, so out_dir and to must be None, got {out_dir!r} and {to!r}")
    if operation != "validate" and not out_dir:
        raise UsageError(f"out_dir must be the directory for the outputs of {operation}, got {out_dir!r}")
    check_positive_integer(workers.process_count, "jobs")
    if sum(option is not None for option in workers) > 1:
        raise UsageError("at most one of jobs, scheduler and executor can be given")


def _get_output_suffix(operation: str, to: str | None, options: dict[str, Any]) -> str:
    """Return what follows a scene's name in that of its output: ".spz", "/meta.json", or "/" for many images."""
    suffix_name = (to or BATCH_OPERATIONS[operation].default_suffix).lower().lstrip(".")
    if options.get("depth") is not None:
        raise UsageError(f"depth names a single output, so it cannot be used in a batch, got {options['depth']!r}")
    if suffix_name == "png" and (operation == "turntable" or options.get("cameras") is not None):
        return "/"
    if not suffix_name.replace(".", "").replace("-", "").isalnum():
        raise UsageError(f"to must be a file suffix such as spz or png, got {to!r}")
    is_index_file = suffix_name in get_formats_by_suffix()
    return f"/{suffix_name}" if is_index_file else f".{suffix_name}"


def _select_significant_options(operation: str, options: dict[str, Any]) -> dict[str, Any]:
    """Return the options that affect the output and differ from their defaults, with fingerprints in place of paths.

    Defaults are omitted so that the CLI, which passes every option, and Python make the same request.
    """
    parameters = inspect.signature(BATCH_OPERATIONS[operation].import_function()).parameters
    defaults = {name: parameter.default for name, parameter in parameters.items()} | asdict(ReadOptions())
    significant_options = {}
    for name, value in options.items():
        # `==` would compare arrays element by element.
        if name == "device" or repr(value) == repr(defaults.get(name)):
            continue
        significant_options[name] = _replace_paths_with_fingerprints(value) if name in PATH_OPTION_NAMES else value
    return significant_options


def _replace_paths_with_fingerprints(value: Any) -> list[Any]:
    items = value if isinstance(value, list | tuple) else [value]
    return [discover_inputs([item])[0].fingerprint if isinstance(item, str | os.PathLike) else item for item in items]


def _collect_outcomes(
    outcomes: list[Outcome],
    job_outcomes: Iterator[tuple[int, Outcome]],
    outcome_callback: Callable[[Outcome], object] | None,
    progress: ProgressCallback | None,
) -> None:
    """Replace each "waiting" element of `outcomes` as its job finishes, and report the final outcomes in list order."""
    completed_count = sum(outcome.status != "waiting" for outcome in outcomes)
    reported_count = 0
    while True:
        while reported_count < len(outcomes) and outcomes[reported_count].status != "waiting":
            if outcome_callback:
                outcome_callback(outcomes[reported_count])
            reported_count += 1
        if progress:
            progress(completed_count, len(outcomes))
        if completed_count == len(outcomes):
            return
        index, outcome = next(job_outcomes)
        # A job has absolute paths, and the caller expects those that it gave.
        outcomes[index] = replace(outcome, source=outcomes[index].source, output=outcomes[index].output)
        completed_count += 1
