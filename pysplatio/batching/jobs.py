"""The job that a worker runs for one scene of a batch, and its outcome."""

import os
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from pysplatio.batching.operations import BATCH_OPERATIONS
from pysplatio.converters.format_spec import FormatSpec
from pysplatio.io.registry import find_format_suffix, list_custom_formats, register_format
from pysplatio.io.remote import is_url, open_filesystem
from pysplatio.runtime.errors import FileError, SplatioError, UsageError, add_path_to_errors, format_message
from pysplatio.runtime.log import collect_warnings, log_warning
from pysplatio.runtime.threads import limit_thread_count

# The options whose values can be the paths of further inputs.
PATH_OPTION_NAMES = ("merge", "cameras")


@dataclass(frozen=True)
class Outcome:
    """The result of `batch` for one scene.

    Attributes:
        source: The path or URL of the input.
        output: The path or URL of the output. It is None for `validate`, and for an input that could not be found.
        status: "done", "skipped" if the output already exists, or "failed". For `validate`, a finding of severity
            "error" is a failure. "waiting" marks a job that has not finished, and is never returned to the caller.
        error: The cause of a failure, without the path of the input, or None.
        notes: The warnings about this scene. They are not logged.
        seconds: The wall-clock duration of the job.
        result: What the operation returned: the report of `compress`, the findings of `validate`, or None.
    """

    source: str
    output: str | None
    status: Literal["waiting", "done", "skipped", "failed"]
    error: str | None = None
    notes: list[str] = field(default_factory=list)
    seconds: float = 0
    result: Any = None


@dataclass(frozen=True)
class BatchJob:
    """One call of an operation. It is pickled and sent to a worker.

    Attributes:
        operation: A key of `BATCH_OPERATIONS`.
        source: The path or URL of the input.
        output: The path or URL of the output, or None for `validate`.
        options: The keyword arguments of the operation.
        force: Whether an existing output may be replaced.
        custom_formats: The formats to register, because a worker process starts with only the built-in ones.
    """

    operation: str
    source: str
    output: str | None
    options: dict[str, Any]
    force: bool = False
    custom_formats: tuple[FormatSpec, ...] = field(default_factory=list_custom_formats)

    def make_paths_absolute(self) -> "BatchJob":
        """Return a copy that is also valid in a worker that has another working directory."""
        path_options = {name: _make_absolute(self.options[name]) for name in PATH_OPTION_NAMES if name in self.options}
        return replace(
            self,
            source=_make_absolute(self.source),
            output=_make_absolute(self.output),
            options=self.options | path_options,
        )

    def create_failed_outcome(self, cause: str) -> Outcome:
        """Return the outcome of this job with the status "failed" and the error `cause`."""
        return Outcome(self.source, self.output, "failed", error=cause)


def _make_absolute(value: Any) -> Any:
    """Make a local path, or each one in a sequence, absolute. Any other value is returned unchanged."""
    if isinstance(value, list | tuple):
        return [_make_absolute(item) for item in value]
    if not isinstance(value, str | os.PathLike) or is_url(value):
        return value
    # `Path` would drop the trailing slash that marks an output as a directory.
    return os.path.join(Path.cwd(), value)  # noqa: PTH118


def run_job(job: BatchJob, thread_count: int) -> Outcome:
    """Run `job` with at most `thread_count` threads, and return its error and warnings as part of the outcome."""
    start_time = time.perf_counter()
    with collect_warnings() as warnings, limit_thread_count(thread_count):
        try:
            outcome = _call_operation(job)
        except Exception as error:
            outcome = job.create_failed_outcome(_describe_error(error, job.source))
    return replace(
        outcome,
        notes=[format_message(warning.message, warning.path, implied_path=job.source) for warning in warnings],
        seconds=round(time.perf_counter() - start_time, 3),
    )


def _describe_error(error: Exception, source: str) -> str:
    """Return the text for `Outcome.error`, which names a path only if that is not `source`."""
    if isinstance(error, FileError | UsageError):
        return format_message(error.description, error.path, implied_path=source)
    if isinstance(error, SplatioError):
        return error.description
    if isinstance(error, MemoryError):
        return str(error) or "there is not enough memory to process the scene"
    return f"unexpected {type(error).__name__}: {error}"


def _call_operation(job: BatchJob) -> Outcome:
    for format_spec in job.custom_formats:
        register_format(format_spec)
    function = BATCH_OPERATIONS[job.operation].import_function()
    if job.output is None:
        findings = function(job.source, **job.options)
        error = next((finding.problem for finding in findings if finding.severity == "error"), None)
        return Outcome(job.source, None, "failed" if error else "done", error=error, result=findings)

    if not is_url(job.output):
        _create_parent_directory(Path(job.output))
    with open_filesystem(job.output) as (filesystem, output_path):
        # Another process has created the output since it was planned, or a first attempt died just after writing it.
        if not job.force and filesystem.isfile(output_path):
            log_warning("the output appeared while the batch was running, and was not replaced")
            return Outcome(job.source, job.output, "skipped")
    result = function(job.source, job.output, **job.options, force=job.force)
    return Outcome(job.source, job.output, "done", result=result)


def _create_parent_directory(output: Path) -> None:
    # The writer of a multi-file scene creates the scene's own directory, atomically.
    is_index_file = find_format_suffix(output) == output.name
    directory = output.parent.parent if is_index_file else output.parent
    with add_path_to_errors(directory):
        directory.mkdir(parents=True, exist_ok=True)
