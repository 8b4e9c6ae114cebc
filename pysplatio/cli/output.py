"""Prints results to stdout, and errors, warnings and progress to stderr.

Whatever can be printed during a progress bar names `sys.stdout` or `sys.stderr` explicitly, because rich replaces
those objects in order to print above the bar.
"""

import logging
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import click

from pysplatio.runtime.log import logger

# In characters.
LABEL_COLUMN_WIDTH = 10

# A label and its text. A row with an empty label continues the previous one, and a row with empty text is omitted.
Row = tuple[str, str]


def escape_control_characters(text: str) -> str:
    """Escape unprintable characters, so that text from a file cannot move the cursor, set colors or start a line."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def print_error(message: str) -> None:
    """Print `message` to stderr as one line that starts with "error:"."""
    click.echo(f"error: {escape_control_characters(message)}", sys.stderr)


class _StderrWarningHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        click.echo(f"warning: {escape_control_characters(record.getMessage())}", sys.stderr)


@contextmanager
def install_warning_handler() -> Iterator[None]:
    """Print the package's warnings to stderr for the duration of the block."""
    handler = _StderrWarningHandler()
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


class ProgressBar:
    """A `ProgressCallback` that shows a bar from its first call on, if stderr is a terminal."""

    def __init__(self, exit_stack: ExitStack, label: str) -> None:
        self._exit_stack = exit_stack
        self._label = label
        self._rich_progress: Any = None

    def __call__(self, completed_count: int, total_count: int) -> None:
        if self._rich_progress is None:
            if not sys.stderr.isatty():
                return
            self._rich_progress = self._exit_stack.enter_context(_create_rich_progress())
            self._rich_progress.add_task(self._label, total=total_count, completed=completed_count)
        (task_id,) = self._rich_progress.task_ids
        self._rich_progress.update(task_id, completed=completed_count, total=total_count, description=self._label)

    def show_psnr(self, psnr: float) -> None:
        """Show the current training PSNR, in dB, as the label from the next update on."""
        self._label = f"training, PSNR {psnr:.1f} dB"


def _create_rich_progress() -> Any:
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    return Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
    )


@contextmanager
def open_progress_bar(label: str = "rendering") -> Iterator[ProgressBar]:
    """Yield a progress bar, which is erased at the end of the block."""
    with ExitStack() as exit_stack:
        yield ProgressBar(exit_stack, label)


def print_summary(summary: dict[str, Any]) -> None:
    """Print the result of `info` as a table."""
    _print_rows(_format_summary_rows(summary))


def print_report(report: dict[str, Any]) -> None:
    """Print the result of `compress` or `compare` as a table."""
    _print_rows(_format_report_rows(report))


def print_findings(path: str, findings: list[dict[str, str]]) -> None:
    """Print the findings of `validate` for one scene, or "ok" if there are none."""
    if not findings:
        click.echo(escape_control_characters(f"{path}: ok"), sys.stdout)
    for finding in findings:
        click.echo(escape_control_characters(f"{path}: {finding['severity']}: {finding['problem']}"), sys.stdout)
        click.echo(f"  fix: {finding['mend']}", sys.stdout)


def _print_rows(rows: Iterable[Row]) -> None:
    for label, text in rows:
        if text:
            click.echo(escape_control_characters(f"{label:<{LABEL_COLUMN_WIDTH}} {text}"))


def _format_vector(values: list[float]) -> str:
    return ", ".join(f"{value:.12g}" for value in values)


def _format_summary_rows(summary: dict[str, Any]) -> Iterator[Row]:
    yield "file", summary["path"]
    yield "format", f"{summary['format']}, {summary['bytes']:,} bytes"
    if summary["field"]:
        yield from _format_field_rows(summary["field"])
    else:
        yield "Gaussians", f"{summary['count']:,}"
        yield "SH degree", str(summary["sh_degree"])
        yield "mode", f"{summary['filter']}, variance {summary['filter_variance']:g}, {summary['color_space']}"
    yield "up", _format_vector(summary["up"])
    if any(summary["origin"]):
        yield "origin", _format_vector(summary["origin"])
    yield "extras", ", ".join(summary["extras"])
    if summary["cameras"]:
        yield "cameras", str(summary["cameras"])
    yield "tables", ", ".join(summary["tables"])
    for key, value in summary["provenance"].items():
        lines = value if isinstance(value, list) else [value]
        for line_index, line in enumerate(lines):
            label = key if line_index == 0 else ""
            yield label, str(line)


def _format_field_rows(field: dict[str, Any]) -> Iterator[Row]:
    parameters_text = f"{field['parameters']:,} parameters in {field['precision']}"
    yield "field", f"{field['encoding']}, {field['layers']} layers, {parameters_text}"
    if field["ndc"]:
        yield "warp", "NDC, " + " x ".join(f"{value:.4g}" for value in field["ndc"])
    else:
        yield "warp", field["warp"]
    far_text = f"far {field['far']:g}" if field["far"] else "far at the bounds"
    samples_text = " + ".join(str(sample_count) for sample_count in field["samples"])
    yield "rays", f"near {field['near']:g}, {far_text}, {samples_text} samples"
    yield "background", "#" + bytes(round(255 * value) for value in field["background"]).hex()
    if field["occupancy"]:
        yield "occupancy", " x ".join(str(size) for size in field["occupancy"])
    else:
        yield "occupancy", "not stored; computed when the field is rendered or converted"


def _format_report_rows(report: dict[str, Any]) -> Iterator[Row]:
    yield "size", f"{report['bytes']:,} bytes, from {report['source_bytes']:,} (ratio {report['ratio']:g})"
    for attribute, byte_count in report["attributes"].items():
        yield "", f"{byte_count:>13,}  {attribute}"
    if report["count"]:
        yield "Gaussians", f"{report['count']:,} of {report['source_count']:,}"
    yield "SH", ", ".join(f"{count:,} of degree {degree}" for degree, count in enumerate(report["sh_degrees"]) if count)
    yield "PSNR", f"{report['psnr']:.2f} dB, and {report['worst_psnr']:.2f} dB in the worst view"
    for view_set_name, scores in report["views"].items():
        yield "", f"  {scores['psnr']:.1f} dB, worst {scores['worst']:.1f}  {view_set_name}"
    yield "SSIM", f"{report['ssim']:.4f}"
    for level_index, level in enumerate(report.get("levels", ())):
        yield f"level {level_index}", f"{level['count']:,} Gaussians, {level['psnr']:.1f} dB"
    yield "image", report.get("picture", "")
