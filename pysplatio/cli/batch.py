"""Runs the commands that accept either one scene or many, and prints their results."""

import json
import os
import sys
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import click

import pysplatio as sio
from pysplatio.cli.output import escape_control_characters, open_progress_bar, print_error, print_findings, print_report
from pysplatio.runtime.log import log_warning

# The keys of `--json` output. Each is also the name of a public attribute.
FINDING_KEYS = ("severity", "problem", "mend")
OUTCOME_KEYS = ("source", "output", "status", "error", "notes", "seconds", "result")
# The options that `sio.batch` takes, and the function for a single scene does not.
BATCH_OPTION_NAMES = ("out_dir", "to", "jobs", "scheduler")


def run_single_or_batch(
    operation: str, run_single: Callable[..., Any], paths: tuple[str, ...], as_json: bool, **arguments: Any
) -> int:
    """Run a batch if --out-dir is given, and otherwise process one scene. Return the exit status.

    Args:
        operation: The name of the command, which is also that of the batch operation.
        run_single: Processes one scene. It is called with the keywords `source`, `output` and `progress` and with the
            command's options, and returns a report or None.
        paths: The positional arguments: the inputs of a batch, or else one input and its output.
        as_json: Whether to print JSON instead of text.
        **arguments: The values of all other options.
    """
    if arguments["out_dir"] is not None:
        return _run_batch(operation, paths, _print_outcome_json if as_json else _print_outcome_text, arguments)
    if len(paths) != 2 or any(arguments[name] is not None for name in BATCH_OPTION_NAMES):
        raise click.UsageError("expected IN and OUT, or any number of inputs and --out-dir DIR")
    source, output = paths
    writes_directory = operation == "turntable" or arguments.get("cameras")
    if os.path.isdir(source) and "." not in output and not writes_directory:  # noqa: PTH112
        raise click.UsageError(
            f"the output {output} has no suffix; to process all scenes in a directory, use --out-dir {output}"
        )

    command_arguments = {name: value for name, value in arguments.items() if name not in BATCH_OPTION_NAMES}
    with open_progress_bar() as progress:
        report = run_single(source=source, output=output, progress=progress, **command_arguments)
    if as_json:
        click.echo(json.dumps(report or {"source": source, "output": output, "status": "done"}))
    elif report:
        print_report(report)
    return 0


def validate_paths(paths: tuple[str, ...], as_json: bool, **arguments: Any) -> int:
    """Validate one local file in this process, or anything else as a batch. Return the exit status."""
    is_single_file = len(paths) == 1 and os.path.isfile(paths[0])  # noqa: PTH113
    if not is_single_file or arguments["scheduler"]:
        return _run_batch("validate", paths, partial(_print_validation_outcome, as_json=as_json), arguments)
    findings = sio.validate(paths[0])
    _print_validation_result(paths[0], findings, as_json)
    return 1 if any(finding.severity == "error" for finding in findings) else 0


def _run_batch(
    operation: str, paths: tuple[str, ...], print_outcome: "Callable[[sio.Outcome], None]", arguments: dict[str, Any]
) -> int:
    with open_progress_bar("scenes") as progress:
        outcomes = sio.batch(operation, paths, **arguments, progress=progress, each=print_outcome)
    counts = Counter(outcome.status for outcome in outcomes)
    if operation != "validate":
        click.echo(f"{counts['done']:,} done, {counts['skipped']:,} skipped, {counts['failed']:,} failed", err=True)
    return 1 if counts["failed"] else 0


def _print_outcome_json(outcome: "sio.Outcome") -> None:
    click.echo(json.dumps({key: getattr(outcome, key) for key in OUTCOME_KEYS}), sys.stdout)


def _print_outcome_text(outcome: "sio.Outcome") -> None:
    for warning in outcome.notes:
        log_warning(warning, path=outcome.source)
    if outcome.status == "failed":
        print_error(f"{outcome.source}: {outcome.error}")
    elif outcome.status == "done":
        line = f"{outcome.source} -> {outcome.output}"
        if outcome.result:
            line += f": {outcome.result['bytes']:,} bytes, {outcome.result['psnr']:.1f} dB"
        click.echo(escape_control_characters(line), sys.stdout)


def _print_validation_outcome(outcome: "sio.Outcome", as_json: bool) -> None:
    findings = outcome.result or []
    if outcome.error and not findings:
        # The input was not found, or its worker failed.
        findings = [sio.Finding("error", outcome.error, "check the path, and run the command again")]
    _print_validation_result(outcome.source, findings, as_json)


def _print_validation_result(path: str, findings: "list[sio.Finding]", as_json: bool) -> None:
    finding_records = [{key: getattr(finding, key) for key in FINDING_KEYS} for finding in findings]
    if as_json:
        click.echo(json.dumps({"path": path, "findings": finding_records}), sys.stdout)
    else:
        print_findings(path, finding_records)
