"""Times scenes of millions of Gaussians, and a batch of hundreds of files. Needs 25 GB of disk and 10 GB of memory."""

import filecmp
import json
import os
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import numpy as np

import pysplatio as sio
from benchmarks.common import (
    PEER_OPTION,
    SPLATIO_COMMAND,
    measure_process,
    measure_seconds,
    prepare_benchmark,
    print_table,
    replicate_scene,
)

HUGE_SPLAT_COUNT = 20_000_000
GROWTH_SPLAT_COUNTS = (500_000, 5_000_000, 50_000_000)
MAX_COMPRESSED_SPLAT_COUNT = 5_000_000
GROWTH_OUTPUT_NAMES = {"convert": "a.splatio", "render": "a.png", "compress": "b.splatio"}
BATCH_FILE_COUNT = 500
CORRUPT_FILE_COUNT = 10
BATCH_STATUSES = ("done", "skipped", "failed")


def write_replicated_scene(source: Path, output: Path, count: int, sh_degree: int) -> None:
    """Write `count` Gaussians of that SH degree, without extra columns."""
    splats = replace(sio.with_sh_degree(sio.load(source), sh_degree).splats, extras={})
    sio.save(replicate_scene(sio.Scene(splats), count), output, force=True)


def measure_command_row(title: str, command: list[Any], output: Path | None = None) -> list[str]:
    """Take the faster of two runs, because a virtual machine is slow to provide memory that has long been free."""
    costs = []
    for _ in range(2):
        os.sync()
        if output:
            output.unlink(missing_ok=True)
        costs.append(measure_process(*command, output) if output else measure_process(*command))
    return [title, f"{min(costs).seconds:.1f}", f"{max(cost.peak_megabytes for cost in costs):,.0f}"]


def measure_huge_scene_rows(source: Path, peer: Path | None) -> Iterator[list[str]]:
    """Time streaming commands on the PLY `source`, writing beside it."""
    convert_command = [*SPLATIO_COMMAND, "convert"]
    native_path = source.with_suffix(".splatio")
    copy_path = source.with_name("copy.ply")
    yield measure_command_row("PLY to `.splatio`", [*convert_command, source], native_path)
    yield measure_command_row("`.splatio` to PLY", [*convert_command, native_path], copy_path)
    if not filecmp.cmp(source, copy_path, shallow=False):
        raise SystemExit("the PLY is not identical after a round trip through .splatio")
    if peer:
        yield measure_command_row("splat-transform, PLY to PLY", [peer, "-q", source], copy_path)
    yield measure_command_row("`cp`", ["cp", source], copy_path)
    copy_path.unlink()
    yield measure_command_row("`validate`", [*SPLATIO_COMMAND, "validate", source])

    for description in (".spz", ".splat", ".glb --sh-degree 2", ".ply --min-opacity 0.5"):
        suffix, *options = description.split()
        output = source.with_name(f"output{suffix}")
        yield measure_command_row(f"PLY to `{description}`", [*convert_command, *options, source], output)
        output.unlink()

    yield measure_command_row("`--spatial-order`", [*convert_command, "--spatial-order", source], native_path)
    sample_means = sio.load(native_path, slice(HUGE_SPLAT_COUNT // 2, HUGE_SPLAT_COUNT // 2 + 100_000)).splats.means
    box = np.percentile(sample_means, [0, 100], axis=0)
    count = len(sio.load(native_path, box=box).splats)
    seconds = measure_seconds(lambda: sio.load(native_path, box=box))
    yield [f"`sio.load` of a box of {count:,} from that file", f"{seconds:.2f}", ""]


def print_huge_scene_table(scene_path: Path, work_directory: Path, peer: Path | None) -> None:
    """Time the commands that stream."""
    source = work_directory / "huge.ply"
    write_replicated_scene(scene_path, source, HUGE_SPLAT_COUNT, sh_degree=3)
    title = f"{HUGE_SPLAT_COUNT:,} Gaussians of SH degree 3, {source.stat().st_size / 1e9:.1f} GB"
    print_table(title, ["Task", "Time, s", "Peak MB"], measure_huge_scene_rows(source, peer))


def measure_growth_row(scene_path: Path, work_directory: Path, count: int) -> list[str]:
    """Time each command once on `count` Gaussians."""
    source = work_directory / "scene.ply"
    write_replicated_scene(scene_path, source, count, sh_degree=0)
    row = [f"{count:,}"]
    for command, output_name in GROWTH_OUTPUT_NAMES.items():
        if command == "compress" and count > MAX_COMPRESSED_SPLAT_COUNT:
            row += ["", "", ""]
            continue
        cost = measure_process(*SPLATIO_COMMAND, command, source, work_directory / output_name, "--force")
        row += [f"{cost.seconds:.1f}", f"{1e6 * cost.seconds / count:.3g}", f"{cost.peak_megabytes:,.0f}"]
    return row


def print_growth_table(scene_path: Path, work_directory: Path) -> None:
    """Show how time and memory grow with the number of Gaussians."""
    header = ["Gaussians"]
    for command in GROWTH_OUTPUT_NAMES:
        header += [f"`{command}`, s", "µs per Gaussian", "Peak MB"]
    rows = (measure_growth_row(scene_path, work_directory, count) for count in GROWTH_SPLAT_COUNTS)
    print_table("Growth, at SH degree 0", header, rows)


def write_batch_inputs(scene_path: Path, directory: Path) -> None:
    """Write rotated copies of a scene. A few are truncated, emptied, or have their header overwritten."""
    directory.mkdir(parents=True)
    scene = sio.load(scene_path)
    for index in range(BATCH_FILE_COUNT):
        path = directory / f"{index:03d}.ply"
        sio.save(sio.rotate(scene, (0, 7 * index, 0)), path)
        if index % (BATCH_FILE_COUNT // CORRUPT_FILE_COUNT) == 1:
            content = path.read_bytes()
            corruptions = [content[: len(content) // 2], b"", bytes(99) + content[99:]]
            path.write_bytes(corruptions[index % len(corruptions)])


def print_batch_table(scene_path: Path, work_directory: Path) -> None:
    """Time a batch of thumbnails, and the same batch again when its outputs exist."""
    input_directory = work_directory / "inputs"
    write_batch_inputs(scene_path, input_directory)
    command = [*SPLATIO_COMMAND, "render", str(input_directory), "--out-dir", str(work_directory / "outputs")]
    rows = []
    for title in ("First run", "Second run"):
        start_time = time.perf_counter()
        process = subprocess.run([*command, "--size", "256", "--json"], capture_output=True)
        seconds = time.perf_counter() - start_time
        status_counts = Counter(json.loads(line)["status"] for line in process.stdout.splitlines())
        rows.append([title, f"{seconds:.1f}", *(str(status_counts[status]) for status in BATCH_STATUSES)])
    title = f"Thumbnails of {BATCH_FILE_COUNT} files, of which {CORRUPT_FILE_COUNT} are corrupt"
    print_table(title, ["Run", "Time, s", "Done", "Skipped", "Failed"], rows)


@click.command()
@click.option("--huge", type=Path, help="A scene to replicate to 20 million Gaussians.")
@click.option("--growth", type=Path, help="A scene to replicate to 0.5, 5 and 50 million Gaussians.")
@click.option("--batch", type=Path, help="A scene to write 500 copies of.")
@PEER_OPTION
def main(huge: Path | None, growth: Path | None, batch: Path | None, peer: Path | None) -> None:
    """Print the table of each option that is given."""
    prepare_benchmark()
    if huge:
        with tempfile.TemporaryDirectory() as work_directory:
            print_huge_scene_table(huge, Path(work_directory), peer)
    if growth:
        with tempfile.TemporaryDirectory() as work_directory:
            print_growth_table(growth, Path(work_directory))
    if batch:
        with tempfile.TemporaryDirectory() as work_directory:
            print_batch_table(batch, Path(work_directory))


if __name__ == "__main__":
    main()
