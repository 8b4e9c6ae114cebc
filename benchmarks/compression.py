"""Measures `compress` on held-out views, beside splat-transform's files.

Usage: python -m benchmarks.compression SCENE.ply ... [--peer splat-transform] [--plot FILE] [--only TABLE]
"""

import math
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np

import pysplatio as sio
from benchmarks.common import (
    PEER_OPTION,
    SCENE_PATH_TYPE,
    VIEW_SET_COLUMNS,
    measure_median_seconds,
    measure_splatio_seconds,
    prepare_benchmark,
    print_table,
    run_subprocess,
    sort_by_file_size,
)
from tests.support.metrics import compute_file_psnr, compute_psnr_by_view_set

PEER_FLAGS_BY_SUFFIX = {".spz": ["--spz-version", "4"], ".sog": ["--sog-version", "2", "-g", "cpu"]}
# With more nonzero SH coefficients than this, the peer needs from minutes to half an hour for a SOG.
MAX_PEER_SOG_COEFFICIENT_COUNT = 1_000_000
DEFAULT_PSNR_DB = 42
# The peer's file is matched only below this quality. Above it, its source was already quantized.
MAX_MATCHED_PSNR_DB = 50
MATCH_TOLERANCE_DB = 1.5
MAX_MATCH_ATTEMPTS = 3
PLOT_PSNR_TARGETS_DB = (36, 48)
DEFAULT_HEADER = [
    *("Scene", "kB", "Peer's smallest file, kB at dB", "Peer / ours", "Gaussians kept"),
    *(*VIEW_SET_COLUMNS, "Command, s", "Decoding, million/s"),
]
COMPARISON_HEADER = ["Scene", "Peer's format", "Peer, kB at dB", "Ours, kB at dB", "Ours / peer"]


class RatePoint(NamedTuple):
    """One point of a rate-distortion curve."""

    kilobytes: float
    psnr: float

    def __str__(self) -> str:
        return f"{self.kilobytes:,.0f} at {self.psnr:.1f}"


class SceneBenchmark:
    """One scene, with the rate-distortion points that have been measured for it, by file suffix."""

    def __init__(self, path: Path, work_directory: Path, peer: Path | None) -> None:
        self.path = path
        self.scene = sio.load(path)
        self.work_directory = work_directory
        self.points: dict[str, list[RatePoint]] = {".splatio": [], ".spz": [], ".sog": []}
        self.peer_points: dict[str, RatePoint] = {}
        coefficient_count = np.count_nonzero(np.abs(self.scene.splats.sh[:, 1:]) > 0.01)
        for suffix, flags in PEER_FLAGS_BY_SUFFIX.items():
            if peer and (suffix != ".sog" or coefficient_count < MAX_PEER_SOG_COEFFICIENT_COUNT):
                output = work_directory / f"peer{suffix}"
                run_subprocess(peer, "-q", "-w", *flags, path, output)
                self.peer_points[suffix] = self.measure_file(output)

    def measure_file(self, path: Path) -> RatePoint:
        """Return the size of a file, and its PSNR on the benchmark's views."""
        return RatePoint(path.stat().st_size / 1e3, compute_file_psnr(self.scene, path))

    def compress_to_psnr(self, suffix: str, target_psnr: float) -> RatePoint:
        """Compress the scene, and record the result."""
        output = self.work_directory / f"ours{suffix}"
        sio.compress(self.scene, output, psnr=target_psnr, force=True)
        self.points[suffix].append(self.measure_file(output))
        return self.points[suffix][-1]

    def match_psnr(self, min_psnr: float) -> RatePoint:
        """Find our smallest `.splatio` that reaches `min_psnr` on the benchmark's own views."""
        target_psnr = min_psnr
        for _ in range(MAX_MATCH_ATTEMPTS):
            point = self.compress_to_psnr(".splatio", target_psnr)
            if min_psnr <= point.psnr < min_psnr + MATCH_TOLERANCE_DB:
                break
            target_psnr += min_psnr + 0.3 - point.psnr
        return min((other for other in self.points[".splatio"] if other.psnr >= min_psnr), default=point)

    def format_comparison(self, suffix: str, point: RatePoint) -> list[str]:
        """Return the row that compares `point` with the peer's file of that suffix."""
        peer_point = self.peer_points.get(suffix)
        size_ratio = f"{point.kilobytes / peer_point.kilobytes:.0%}" if peer_point else ""
        return [self.path.stem, suffix, str(peer_point or ""), str(point), size_ratio]


def measure_default_row(benchmark: SceneBenchmark) -> list[str]:
    """Measure `splatio compress` without options."""
    output = benchmark.work_directory / "default.splatio"
    command_seconds = measure_splatio_seconds("compress", benchmark.path, output, "--force")
    point = benchmark.measure_file(output)
    benchmark.points[".splatio"].append(point)
    count = sio.info(output)["count"]
    (load_seconds,) = measure_median_seconds([lambda: sio.load(output)], 9)
    peer_point = min(benchmark.peer_points.values(), default=None)
    return [
        benchmark.path.stem,
        f"{point.kilobytes:,.0f}",
        str(peer_point or ""),
        f"{peer_point.kilobytes / point.kilobytes:.2f}x" if peer_point else "",
        f"{count / len(benchmark.scene.splats):.0%}",
        *(f"{psnr:.1f}" for psnr in compute_psnr_by_view_set(benchmark.scene, output)),
        f"{command_seconds:.1f}",
        f"{count / load_seconds / 1e6:.1f}",
    ]


def measure_matched_rows(benchmarks: list[SceneBenchmark]) -> Iterator[list[str]]:
    """Compare `.splatio` with each of the peer's files at that file's quality."""
    for benchmark in benchmarks:
        for suffix, peer_point in benchmark.peer_points.items():
            if peer_point.psnr < MAX_MATCHED_PSNR_DB:
                yield benchmark.format_comparison(suffix, benchmark.match_psnr(peer_point.psnr))


def measure_engine_rows(benchmarks: list[SceneBenchmark]) -> Iterator[list[str]]:
    """Compare SPZ and SOG with the peer's, at the default quality or at the peer's if that is lower."""
    for benchmark in benchmarks:
        for suffix in PEER_FLAGS_BY_SUFFIX:
            peer_point = benchmark.peer_points.get(suffix)
            target_psnr = min(DEFAULT_PSNR_DB, peer_point.psnr) if peer_point else DEFAULT_PSNR_DB
            yield benchmark.format_comparison(suffix, benchmark.compress_to_psnr(suffix, target_psnr))


def plot_scene(axes: Any, benchmark: SceneBenchmark) -> None:
    """Plot one scene's `.splatio` curve, and its SPZ and SOG points."""
    from matplotlib import ticker

    for target_psnr in PLOT_PSNR_TARGETS_DB:
        benchmark.compress_to_psnr(".splatio", target_psnr)
    curve = sorted(benchmark.points[".splatio"])
    axes.plot(*zip(*curve, strict=True), "o-", color="C0", label="compress to .splatio")
    for suffix, color in ((".spz", "C1"), (".sog", "C2")):
        if benchmark.points[suffix]:
            axes.plot(*zip(*benchmark.points[suffix], strict=True), "o", color=color, label=f"compress to {suffix}")
        if suffix in benchmark.peer_points:
            axes.plot(*benchmark.peer_points[suffix], "X", color=color, label=f"splat-transform {suffix}")
    axes.set(title=benchmark.path.stem, xscale="log", xlabel="kB", ylabel="PSNR, dB")
    axes.xaxis.set(major_locator=ticker.LogLocator(subs=(1, 2, 5)), major_formatter="{x:,.0f}", minor_formatter="")
    axes.grid(alpha=0.3)


def plot_rate_distortion(benchmarks: list[SceneBenchmark], output: Path) -> None:
    """Write a figure of file size against PSNR, with one panel per scene."""
    from matplotlib.figure import Figure

    column_count = min(3, len(benchmarks))
    row_count = math.ceil(len(benchmarks) / column_count)
    figure = Figure((4 * column_count, 3 * row_count), layout="constrained")
    for index, benchmark in enumerate(benchmarks):
        plot_scene(figure.add_subplot(row_count, column_count, index + 1), benchmark)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False)
    figure.savefig(output, dpi=90)


@click.command()
@click.argument("scenes", nargs=-1, required=True, type=SCENE_PATH_TYPE)
@PEER_OPTION
@click.option("--plot", type=Path, help="Also plot size against quality into this file.")
@click.option("--only", multiple=True, type=click.Choice(["default", "matched", "engines"]), help="Print only these.")
def main(scenes: tuple[Path, ...], peer: Path | None, plot: Path | None, only: tuple[str, ...]) -> None:
    """Measure the size and the quality of compressed copies of the PLY files SCENES."""
    prepare_benchmark()
    with tempfile.TemporaryDirectory() as work_directory:
        benchmarks = [SceneBenchmark(path, Path(work_directory), peer) for path in sort_by_file_size(scenes)]
        tables = {
            "default": (DEFAULT_HEADER, map(measure_default_row, benchmarks)),
            "matched": (COMPARISON_HEADER, measure_matched_rows(benchmarks)),
            "engines": (COMPARISON_HEADER, measure_engine_rows(benchmarks)),
        }
        for name, (header, rows) in tables.items():
            if name in only or not only:
                print_table(name, header, rows)
        if plot:
            plot_rate_distortion(benchmarks, plot)


if __name__ == "__main__":
    main()
