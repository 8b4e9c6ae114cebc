"""Measures engine formats: the command beside splat-transform, and the Python calls beside gsply."""

import statistics
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import gsply

import pysplatio as sio
from benchmarks.common import clear_directory, measure_median_seconds, print_table, run_splatio, run_subprocess
from tests.support.metrics import compute_file_psnr

# Without a GPU, the peer needs from minutes to half an hour for the SH palette of these scenes.
SCENES_WITHOUT_PEER_SOG = ("skull", "playbot")
MAX_REPORTED_PSNR_DB = 99


class FormatVariant(NamedTuple):
    """A format, with the option that selects its version in both programs."""

    name: str
    suffix: str
    version_flag: str | None = None
    version: int | None = None


SPZ_3 = FormatVariant("SPZ 3", ".spz", "--spz-version", 3)
SPZ_4 = FormatVariant("SPZ 4", ".spz", "--spz-version", 4)
COMPRESSED_PLY = FormatVariant("compressed PLY", ".compressed.ply")
FORMAT_VARIANTS = (
    SPZ_3,
    SPZ_4,
    COMPRESSED_PLY,
    FormatVariant("GLB", ".glb"),
    FormatVariant("SOG 2", ".sog", "--sog-version", 2),
    FormatVariant("SOG 3", ".sog", "--sog-version", 3),
)


class ConversionResult(NamedTuple):
    """The size, quality and time of one conversion."""

    kilobytes: float
    psnr: float
    seconds: float


def measure_conversion(convert: Callable[[], Any], source: Path, output: Path, run_count: int) -> ConversionResult:
    """Time `convert`, which writes `output`, and score the result against `source`."""
    (seconds,) = measure_median_seconds([convert], run_count, lambda: clear_directory(output.parent))
    psnr = min(compute_file_psnr(sio.load(source), output), MAX_REPORTED_PSNR_DB)
    return ConversionResult(output.stat().st_size / 1e3, psnr, seconds)


def measure_conversion_rows(scene_paths: list[Path], work_directory: Path, peer: Path) -> Iterator[list[str]]:
    """Yield a row for each format and scene, and each format's mean speedup."""
    for variant in FORMAT_VARIANTS:
        output = work_directory / f"output{variant.suffix}"
        options = [variant.version_flag, variant.version] if variant.version else []
        is_sog = variant.suffix == ".sog"
        speedups = []
        for path in scene_paths:
            results = [measure_conversion(partial(run_splatio, "convert", path, output, *options), path, output, 3)]
            speedup_cell = "peer not run"
            if not (is_sog and path.stem in SCENES_WITHOUT_PEER_SOG):
                run_peer = partial(run_subprocess, peer, "-g", "cpu", path, output, *options)
                results.append(measure_conversion(run_peer, path, output, 1 if is_sog else 3))
                speedups.append(results[1].seconds / results[0].seconds)
                speedup_cell = f"{speedups[-1]:.1f}x"
            yield [
                variant.name,
                path.stem,
                " / ".join(f"{result.kilobytes:,.0f}" for result in results),
                " / ".join(f"{result.psnr:.1f}" for result in results),
                " / ".join(f"{result.seconds:.2f}" for result in results),
                speedup_cell,
            ]
        if speedups:
            yield [variant.name, "geometric mean", "", "", "", f"**{statistics.geometric_mean(speedups):.1f}x**"]


def print_conversion_table(scene_paths: list[Path], work_directory: Path, peer: Path) -> None:
    """Compare `splatio convert` with splat-transform."""
    header = ["Format", "Scene", "kB", "PSNR, dB", "Command, s", "Speedup"]
    rows = measure_conversion_rows(scene_paths, work_directory, peer)
    print_table("Converting from PLY: pysplatio / splat-transform", header, rows)


def measure_python_io_row(path: Path, variant: FormatVariant, work_directory: Path) -> list[str]:
    """Time writing and reading in both libraries. Both read the file that gsply wrote."""
    output = work_directory / f"scene{variant.suffix}"
    if variant.version:
        write_with_peer = partial(gsply.write_spz, output, gsply.plyread(path), version=variant.version)
        read_with_peer = partial(gsply.read_spz, output)
    else:
        write_with_peer = partial(gsply.plywrite, output, gsply.plyread(path), compressed=True)
        read_with_peer = partial(gsply.plyread, output)
    writers = [partial(sio.save, sio.load(path), output, version=variant.version), write_with_peer]
    write_times = measure_median_seconds(writers, 5, lambda: clear_directory(work_directory))
    read_times = measure_median_seconds([partial(sio.load, output), read_with_peer], 9)
    row = [variant.name, path.stem]
    for seconds, peer_seconds in (write_times, read_times):
        row += [f"{seconds * 1e3:.0f} / {peer_seconds * 1e3:.0f}", f"{peer_seconds / seconds:.1f}x"]
    return row


def print_python_io_table(scene_paths: list[Path], work_directory: Path) -> None:
    """Compare `sio.save` and `sio.load` with gsply."""
    header = ["Format", "Scene", "Write, ms", "Speedup", "Read, ms", "Speedup"]
    variants = (SPZ_3, SPZ_4, COMPRESSED_PLY)
    rows = (measure_python_io_row(path, variant, work_directory) for variant in variants for path in scene_paths)
    print_table("Quantized formats from Python: pysplatio / gsply", header, rows)
