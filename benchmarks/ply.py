"""Times the lossless formats: PLY from Python beside gsply, and the native format."""

from functools import partial
from pathlib import Path

import gsply
import numpy as np

import pysplatio as sio
from benchmarks.common import clear_directory, measure_median_seconds, print_table, run_splatio

# Means, scales, quaternion and opacity.
GEOMETRY_COLUMN_COUNT = 11
LARGE_FILE_BYTES = 20_000_000


def measure_ply_row(path: Path, work_directory: Path) -> list[str]:
    """Time reading and writing in both libraries, and one `write` call of as many bytes."""
    run_count = 9 if path.stat().st_size > LARGE_FILE_BYTES else 41
    read_times = measure_median_seconds([partial(sio.load, path), partial(gsply.plyread, path)], run_count)

    scene = sio.load(path)
    # gsply drops the normals on reading, so this makes both libraries write the same columns.
    scene.splats.extras.clear()
    raw_bytes = np.fromfile(path, np.uint8, len(scene.splats) * 4 * (GEOMETRY_COLUMN_COUNT + scene.splats.sh[0].size))
    output = work_directory / "output.ply"
    writers = [
        partial(sio.save, scene, output),
        partial(gsply.plywrite, output, gsply.plyread(path)),
        partial(raw_bytes.tofile, output),
    ]
    *write_times, raw_seconds = measure_median_seconds(writers, run_count, lambda: clear_directory(work_directory))

    row = [path.stem]
    for seconds, peer_seconds in (read_times, write_times):
        row += [f"{seconds * 1e3:.1f}", f"{peer_seconds * 1e3:.1f}", f"{peer_seconds / seconds:.1f}x"]
    return [*row, f"{raw_seconds * 1e3:.1f}"]


def print_ply_table(scene_paths: list[Path], work_directory: Path) -> None:
    """Compare `sio.load` and `sio.save` with gsply."""
    header = ["Scene", "Read, ms", "gsply, ms", "Speedup", "Write, ms", "gsply, ms", "Speedup", "Raw write, ms"]
    print_table("PLY from Python", header, (measure_ply_row(path, work_directory) for path in scene_paths))


def measure_native_row(path: Path, work_directory: Path) -> list[str]:
    """Time the lossless native format."""
    output = work_directory / "output.splatio"
    clear_outputs = partial(clear_directory, work_directory)
    (convert_seconds,) = measure_median_seconds([partial(run_splatio, "convert", path, output)], 3, clear_outputs)
    (save_seconds,) = measure_median_seconds([partial(sio.save, sio.load(path), output)], 3, clear_outputs)
    load_seconds, info_seconds = measure_median_seconds(
        [partial(sio.load, output), partial(run_splatio, "info", output)], 5
    )
    return [
        path.stem,
        *(f"{file.stat().st_size / 1e6:.1f}" for file in (path, output)),
        *(f"{seconds * 1e3:.0f}" for seconds in (save_seconds, load_seconds, convert_seconds, info_seconds)),
    ]


def print_native_table(scene_paths: list[Path], work_directory: Path) -> None:
    """Print the sizes and times of the lossless native format."""
    header = ["Scene", "PLY, MB", "`.splatio`, MB", "`sio.save`, ms", "`sio.load`, ms", "`convert`, ms", "`info`, ms"]
    print_table("The native format", header, (measure_native_row(path, work_directory) for path in scene_paths))
