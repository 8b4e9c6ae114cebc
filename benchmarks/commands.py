"""Times every command and its Python call on a small, a medium and a large scene, beside splat-transform."""

import shutil
import subprocess
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import pysplatio as sio
from benchmarks.common import (
    SPLATIO_COMMAND,
    ProcessCost,
    build_camera_arguments,
    build_peer_camera_arguments,
    measure_process,
    measure_seconds,
    print_table,
    replicate_scene,
)
from benchmarks.limits import MachineThroughput, count_cell_blends
from tests.support.metrics import FULL_HD_SIZE, compute_evaluation_views

LARGE_SPLAT_COUNT = 2_000_000
WALL_GRID_SIDE = 64
TURNTABLE_FRAME_COUNT = 30
BATCH_FILE_COUNT = 12
MAX_RUN_COUNT = 3
# A task is not repeated once its runs have taken this long in total.
REPEAT_BUDGET_SECONDS = 3
PEER_TIMEOUT_SECONDS = 45
HEADER = [
    *("Task", "Command, s", "Peak MB", "Python, s", "Python / lower bound"),
    *("splat-transform, s", "Peak MB", "Speedup"),
]


@dataclass(frozen=True)
class Task:
    """One row of a table.

    Attributes:
        title: The row's label.
        arguments: The arguments of the `splatio` command.
        python_call: The same task in Python.
        peer_arguments: The same task for splat-transform, or empty if it has no equivalent.
        input_path: The file that is read, for tasks that have a lower bound on their time.
        blend_count: The number of 16-sample blend operations that rendering needs.
    """

    title: str
    arguments: Sequence[Any]
    python_call: Callable[[], Any]
    peer_arguments: Sequence[Any] = ()
    input_path: Path | None = None
    blend_count: int = 0


def make_room_scene() -> sio.Scene:
    """Return six patterned walls around a sparse copy of the demo scene."""
    knot = sio.demo_scene()
    knot.splats = knot.splats[::7]
    knot.splats.log_scales += 1
    parts = [knot]
    half_extents = np.array([7.0, 4, 9])
    u, v = (grid.ravel() for grid in np.meshgrid(*[np.linspace(-1, 1, WALL_GRID_SIDE)] * 2))
    count = len(u)
    for axis, side in np.ndindex(3, 2):
        means = np.roll(np.column_stack([np.full(count, 2 * side - 1), u, v]), axis, axis=1) * half_extents
        scales = np.tile(np.roll([0.1, 1.5, 1.5], axis) * half_extents / WALL_GRID_SIDE, (count, 1))
        quats = np.tile([1, 0, 0, 0], (count, 1))
        colors = 0.55 + 0.3 * np.sin(means @ np.array([[2, 1, 0], [0, 3, 1], [1, 0, 2]]))
        parts.append(sio.Scene(sio.Splats.from_activated(means, scales, quats, np.full(count, 0.9), colors)))
    return sio.merge(parts)


def create_conversion_task(source: Path, output: Path) -> Task:
    """Return the task that converts `source` to `output`."""
    peer_arguments: list[Any] = []
    if ".splatio" not in (source.suffix, output.suffix):
        peer_arguments = ["-g", "cpu", source, output]
    if output.suffix == ".spz":
        peer_arguments += ["--spz-version", 3]
    title = f"`convert` {''.join(source.suffixes)} to {''.join(output.suffixes)}"
    return Task(title, ("convert", source, output), partial(sio.convert, source, output), peer_arguments, source)


def generate_file_tasks(source: Path, output_directory: Path) -> Iterator[Task]:
    """Yield the tasks that read and write scene files."""
    yield Task("`info`", ("info", source), partial(sio.info, source), (source, "--info", "null"))
    yield Task("`validate`", ("validate", source), partial(sio.validate, source), (source, "--stats", "null"), source)
    for suffix in (".ply", ".splatio", ".compressed.ply", ".spz", ".glb", ".sog"):
        yield create_conversion_task(source, output_directory / f"a{suffix}")
    output = output_directory / "a.ply"
    for suffix in (".splatio", ".spz", ".sog"):
        sio.convert(source, source.with_suffix(suffix))
        yield create_conversion_task(source.with_suffix(suffix), output)
    yield Task(
        title="`convert --rotate`",
        arguments=("convert", source, output, "--rotate", "10,20,30"),
        python_call=partial(sio.convert, source, output, rotate=(10, 20, 30)),
        peer_arguments=(source, "-r", "10,20,30", output),
        input_path=source,
    )


def generate_rendering_tasks(source: Path, output_directory: Path) -> Iterator[Task]:
    """Yield the tasks that render or analyze the scene. The file tasks must have written its SPZ copy."""
    scene = sio.load(source)
    eyes, target = compute_evaluation_views(scene)
    image_path = output_directory / "a.png"
    yield Task(
        title="`render`",
        arguments=("render", source, image_path, *build_camera_arguments(eyes[2], target)),
        python_call=partial(sio.render_file, source, image_path, eye=eyes[2], target=target),
        peer_arguments=(source, output_directory / "a.webp", *build_peer_camera_arguments(eyes[2], target)),
        input_path=source,
        blend_count=count_cell_blends(scene, [sio.Camera.look_at(eyes[2], target, size=FULL_HD_SIZE)]),
    )
    video_path = output_directory / "a.mp4"
    yield Task(
        title=f"`turntable`, {TURNTABLE_FRAME_COUNT} frames",
        arguments=("turntable", source, video_path, "--frames", TURNTABLE_FRAME_COUNT),
        python_call=partial(sio.turntable, source, video_path, frames=TURNTABLE_FRAME_COUNT),
        input_path=source,
        blend_count=count_cell_blends(scene, sio.turntable_cameras(scene, TURNTABLE_FRAME_COUNT, (1280, 720)), 2),
    )
    for name, *paths in (
        ("mesh", output_directory / "a.glb"),
        ("compare", source.with_suffix(".spz"), image_path),
        ("compress", output_directory / "a.splatio"),
    ):
        yield Task(f"`{name}`", (name, source, *paths), partial(getattr(sio, name), source, *paths))


def generate_tasks(source: Path, output_directory: Path, include_batch: bool) -> Iterator[Task]:
    """Yield every task for one scene."""
    yield from generate_file_tasks(source, output_directory)
    yield from generate_rendering_tasks(source, output_directory)
    if include_batch:
        copies = [shutil.copy(source, source.with_name(f"{index}.ply")) for index in range(BATCH_FILE_COUNT)]
        yield Task(
            title=f"`render` of {BATCH_FILE_COUNT} files",
            arguments=("render", *copies, "--out-dir", output_directory, "--size", 256),
            python_call=partial(sio.batch, "render", copies, output_directory, size=(256, 256)),
        )


def measure_best_run(measure: Callable[[], ProcessCost], output_directory: Path) -> ProcessCost:
    """Return the fastest of a few runs, each of which starts with an empty `output_directory`."""
    runs: list[ProcessCost] = []
    while len(runs) < MAX_RUN_COUNT and sum(run.seconds for run in runs) < REPEAT_BUDGET_SECONDS:
        shutil.rmtree(output_directory, ignore_errors=True)
        output_directory.mkdir()
        runs.append(measure())
    return min(runs)


def measure_task(task: Task, output_directory: Path, machine: MachineThroughput, peer: Path) -> list[str]:
    """Return the task's row."""
    cost = measure_best_run(partial(measure_process, *SPLATIO_COMMAND, *task.arguments), output_directory)
    python_seconds = measure_best_run(
        lambda: ProcessCost(measure_seconds(task.python_call), peak_megabytes=0), output_directory
    ).seconds
    bound_ratio = ""
    if task.input_path:
        output_bytes = sum(file.stat().st_size for file in output_directory.iterdir())
        min_seconds = machine.estimate_min_seconds(task.input_path.stat().st_size, output_bytes, task.blend_count)
        bound_ratio = f"{python_seconds / min_seconds:.0f}x"
    row = [task.title, f"{cost.seconds:.2f}", f"{cost.peak_megabytes:,.0f}", f"{python_seconds:.3f}", bound_ratio]
    if not task.peer_arguments:
        return [*row, "", "", ""]
    measure_peer = partial(measure_process, peer, "-q", *task.peer_arguments, timeout_seconds=PEER_TIMEOUT_SECONDS)
    try:
        peer_cost = measure_best_run(measure_peer, output_directory)
    except subprocess.TimeoutExpired:
        return [*row, f"over {PEER_TIMEOUT_SECONDS}", "", f"over {PEER_TIMEOUT_SECONDS / cost.seconds:.0f}x"]
    speedup = peer_cost.seconds / cost.seconds
    return [*row, f"{peer_cost.seconds:.2f}", f"{peer_cost.peak_megabytes:,.0f}", f"{speedup:.1f}x"]


def print_command_tables(
    scene_paths: list[Path], work_directory: Path, peer: Path, held_out_path: Path | None, field_path: Path | None
) -> None:
    """Print one table per scene. The medium scene is `held_out_path` or the first one, and the large one tiles it."""
    machine = MachineThroughput.measure_throughput(work_directory)
    print(
        f"\nThis machine copies {machine.copy_bytes_per_second / 1e9:.0f} GB/s, "
        f"writes {machine.write_bytes_per_second / 1e9:.1f} GB/s, "
        f"and does {machine.fma_per_second / 1e9:.0f} G multiply-adds of 16 floats per second."
    )
    output_directory = work_directory / "output"
    measure_row = partial(measure_task, output_directory=output_directory, machine=machine, peer=peer)

    medium_path = held_out_path or scene_paths[0]
    medium_scene = sio.load(medium_path)
    medium_scene.splats = replace(medium_scene.splats, extras={})
    scenes = {
        "room": make_room_scene(),
        medium_path.stem: medium_scene,
        "tiled": replicate_scene(medium_scene, LARGE_SPLAT_COUNT),
    }
    for name, scene in scenes.items():
        source = work_directory / name / "scene.ply"
        source.parent.mkdir()
        sio.save(scene, source)
        title = f"{name}: {len(scene.splats):,} Gaussians of SH degree {scene.splats.sh_degree}"
        print_table(title, HEADER, map(measure_row, generate_tasks(source, output_directory, name != "tiled")))

    other_tasks = [
        Task("`demo`", ("demo", output_directory / "a.png"), partial(sio.demo, output_directory / "a.png")),
        Task("`warm`, with a full cache", ("warm",), sio.warm),
    ]
    if field_path:
        baked_path = output_directory / "a.ply"
        bake_task = Task(
            title=f"`bake {field_path.name} --count 10k --resolution 100`",
            arguments=("bake", field_path, baked_path, "--count", 10_000, "--resolution", 100),
            python_call=partial(sio.bake, field_path, baked_path, count=10_000, resolution=100),
        )
        other_tasks.append(bake_task)
    print_table("Other commands", HEADER, map(measure_row, other_tasks))
