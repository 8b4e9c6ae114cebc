"""Measures refitting beside splat-transform's decimation, baking, and the time of one training step.

Usage: python -m benchmarks.fitting [SCENE.ply ...] [--peer splat-transform] [--nerfs DIRECTORY] [--only TABLE]
"""

import statistics
import tempfile
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

import click
import numpy as np
from PIL import Image

import pysplatio as sio
from benchmarks.common import (
    PEER_OPTION,
    SCENE_PATH_TYPE,
    VIEW_SET_COLUMNS,
    build_peer_camera_arguments,
    measure_median_seconds,
    measure_seconds,
    measure_splatio_seconds,
    prepare_benchmark,
    print_table,
    run_splatio,
    run_subprocess,
    sort_by_file_size,
)
from pysplatio.fitting.config import DEFAULT_LEARNING_RATES, DEFAULT_LOSS_WEIGHTS, TrainingConfig
from pysplatio.fitting.datasets import TrainingSample
from pysplatio.fitting.losses import LossWeights
from pysplatio.fitting.trainer import Trainer
from pysplatio.geometry.space_filling_curves import compute_hilbert_order
from pysplatio.renderer.framing.view_sampling import estimate_filter_radius_world
from pysplatio.scene.activation import activate_splats_parallel
from tests.support.metrics import compute_evaluation_views, compute_file_psnr, compute_psnr, compute_psnr_by_view_set
from tests.support.nerf_photos import load_photo_views

STEP_SPLAT_COUNT = 100_000
STEP_IMAGE_SIZE = (512, 512)
MIN_DECIMATED_SPLAT_COUNT = 20_000
STEP_HEADER = ["Scene", "SH degree", "L1 and SSIM, ms", "Squared error, ms"]
DECIMATION_HEADER = [
    *("Scene", "`--decimate`, dB", "`--decimate-adaptive`, dB", "`--refit`, dB", "Gain, dB"),
    *("Gaussians kept", "Ours, s", "Peer, s"),
]
SIZE_HEADER = ["Scene", "kB", "Without / with `--refit`", "Gaussians kept", *VIEW_SET_COLUMNS, "Command, s"]
DEGREE_HEADER = ["Scene", "`convert`, dB", "`compress`, dB", "`compress --refit`, dB"]
BAKING_HEADER = ["Model", "Gaussians", "PSNR, dB", "Command, minutes", "Slowest frame, ms"]


def measure_step_row(path: Path, device: str = "cpu") -> list[str]:
    """Time training steps on a random sample of the Gaussians, which is repeated if the scene is too small."""
    scene = sio.load(path)
    eyes, target = compute_evaluation_views(scene)
    cameras = [sio.Camera.look_at(eye, target, size=STEP_IMAGE_SIZE) for eye in eyes]
    samples = cycle([TrainingSample(camera, sio.render(scene, camera).rgb, (0, 0, 0)) for camera in cameras])
    splats, _ = activate_splats_parallel(scene.splats)
    splats = splats[np.resize(np.random.default_rng(0).permutation(len(splats)), STEP_SPLAT_COUNT)]
    splats = splats[compute_hilbert_order(splats.means)]
    filter_radius = estimate_filter_radius_world(scene, cameras)

    def measure_step(loss_weights: LossWeights) -> str:
        trainer = Trainer(scene, splats, TrainingConfig(loss_weights, filter_radius, np.inf), device)
        (seconds,) = measure_median_seconds([lambda: trainer.run_step(next(samples), DEFAULT_LEARNING_RATES)], 60)
        return f"{1e3 * seconds:.1f}"

    return [path.stem, str(splats.sh_degree), measure_step(DEFAULT_LOSS_WEIGHTS), measure_step(LossWeights(l2=1))]


def compute_peer_renderer_psnrs(peer: Path, source: Path, paths: list[Path], work_directory: Path) -> list[float]:
    """Score files in the peer's renderer, which has its own rule for its decimation's opacities above 1."""
    eyes, target = compute_evaluation_views(sio.load(source))
    image_path = work_directory / "view.webp"

    def render_view(path: Path, eye: Any) -> Any:
        camera_arguments = build_peer_camera_arguments(eye, target, "768x768")
        run_subprocess(peer, "-q", "-w", path, *camera_arguments, "--camera-near", 0.01, image_path)
        return np.asarray(Image.open(image_path).convert("RGB")) / 255

    references = [render_view(source, eye) for eye in eyes]
    return [statistics.mean(map(compute_psnr, references, (render_view(path, eye) for eye in eyes))) for path in paths]


def measure_decimation_row(path: Path, peer: Path, work_directory: Path) -> list[str]:
    """Reduce a scene to a quarter of its Gaussians, with both of the peer's modes and with `--refit`."""
    scene = sio.load(path)
    peer_outputs = [work_directory / f"{mode}.ply" for mode in ("decimate", "decimate-adaptive")]
    peer_seconds = [
        measure_seconds(partial(run_subprocess, peer, "-q", "-w", "-g", "cpu", path, f"--{file.stem}", "25%", file))
        for file in peer_outputs
    ]
    peer_psnrs = np.maximum(
        [compute_file_psnr(scene, file) for file in peer_outputs],
        compute_peer_renderer_psnrs(peer, path, peer_outputs, work_directory),
    )
    max_count = min(sio.info(file)["count"] for file in peer_outputs)
    output = work_directory / f"{path.stem}-quarter.ply"
    seconds = measure_splatio_seconds("compress", path, output, "--refit", "--count", max_count, "--force")
    psnr = compute_file_psnr(scene, output)
    return [
        path.stem,
        *(f"{value:.1f}" for value in (*peer_psnrs, psnr)),
        f"{psnr - peer_psnrs.max():+.1f}",
        f"{sio.info(output)['count'] / len(scene.splats):.0%}",
        f"{seconds:.0f}",
        f"{peer_seconds[peer_psnrs.argmax()]:.0f}",
    ]


def measure_size_row(path: Path, work_directory: Path) -> list[str]:
    """Compress a scene to the default quality, without and with `--refit`."""
    scene = sio.load(path)
    bytes_without_refit = sio.compress(scene, work_directory / "without-refit.splatio", force=True)["bytes"]
    output = work_directory / f"{path.stem}-refit.splatio"
    seconds = measure_splatio_seconds("compress", path, output, "--refit", "--force")
    return [
        path.stem,
        f"{output.stat().st_size / 1e3:,.0f}",
        f"{bytes_without_refit / output.stat().st_size:.2f}x",
        f"{sio.info(output)['count'] / len(scene.splats):.0%}",
        *(f"{psnr:.1f}" for psnr in compute_psnr_by_view_set(scene, output)),
        f"{seconds:.0f}",
    ]


def measure_degree_row(path: Path, work_directory: Path) -> list[str]:
    """Reduce a scene to SH degree 1 by truncation, by projection and by refitting."""
    row = [path.stem]
    output = work_directory / "degree.ply"
    for command in (["convert"], ["compress"], ["compress", "--refit"]):
        run_splatio(*command, path, output, "--sh-degree", 1, "--force")
        row.append(f"{compute_file_psnr(sio.load(path), output):.1f}")
    return row


def measure_baking_row(nerf_directory: Path, name: str, work_directory: Path) -> list[str]:
    """Bake a NeRF with the default options, and score the Gaussians against its photos."""
    output = work_directory / f"{name}-baked.ply"
    seconds = measure_splatio_seconds("bake", nerf_directory / name, output, "--force")
    renderer = sio.Renderer(sio.load(output), "cpu")
    photo_views = load_photo_views(nerf_directory, name)
    psnr = statistics.mean(
        compute_psnr(renderer.render(camera, background="white").rgb.clip(0, 1), photo) for camera, photo in photo_views
    )
    frame_seconds = max(measure_median_seconds([partial(renderer.render, camera) for camera, _ in photo_views], 15))
    return [name, f"{sio.info(output)['count']:,}", f"{psnr:.2f}", f"{seconds / 60:.1f}", f"{1e3 * frame_seconds:.1f}"]


@click.command()
@click.argument("scenes", nargs=-1, type=SCENE_PATH_TYPE)
@PEER_OPTION
@click.option("--nerfs", type=Path, help="The directory of the NeRFs and their photos.")
@click.option("--only", multiple=True, type=click.Choice(["step", "quarter", "smaller", "degree", "baked"]))
@click.option("--keep", type=Path, help="Keep the output files in this directory.")
def main(
    scenes: tuple[Path, ...], peer: Path | None, nerfs: Path | None, only: tuple[str, ...], keep: Path | None
) -> None:
    """Measure refitting on the PLY files SCENES, and baking on the NeRFs."""
    prepare_benchmark()
    paths = sort_by_file_size(scenes)
    large_paths = [path for path in paths if sio.info(path)["count"] > MIN_DECIMATED_SPLAT_COUNT]
    high_degree_paths = [path for path in large_paths if sio.info(path)["sh_degree"] > 1]
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = keep or Path(temporary_directory)
        tables = {
            "step": (STEP_HEADER, map(measure_step_row, large_paths)),
            "quarter": (DECIMATION_HEADER, (measure_decimation_row(p, peer, directory) for p in large_paths if peer)),
            "smaller": (SIZE_HEADER, (measure_size_row(path, directory) for path in paths)),
            "degree": (DEGREE_HEADER, (measure_degree_row(path, directory) for path in high_degree_paths)),
            "baked": (BAKING_HEADER, (measure_baking_row(nerfs, n, directory) for n in ("lego", "fern") if nerfs)),
        }
        for name, (header, rows) in tables.items():
            if name in only or not only:
                print_table(name, header, rows)


if __name__ == "__main__":
    main()
