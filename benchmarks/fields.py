"""Measures the quality of NeRFs against their photos, and their speed beside the paper's sampling in NumPy.

Usage: python -m benchmarks.fields NERF_DIRECTORY [--baseline FILE]
"""

import runpy
import statistics
import tempfile
from pathlib import Path
from typing import Any

import click
import numpy as np

import pysplatio as sio
from benchmarks.common import (
    measure_median_seconds,
    measure_seconds,
    measure_splatio_seconds,
    prepare_benchmark,
    print_table,
    run_splatio,
)
from tests.support.metrics import compute_psnr
from tests.support.nerf_photos import (
    PHOTO_PIXEL_STRIDE,
    TRAINING_IMAGE_WIDTHS,
    compute_photo_psnrs,
    load_photo_views,
    subsample_camera,
)

IMAGE_SIDE = 400
MODEL_HEADER = ["Model", "`--exact`, dB", "Default, dB", "`convert`, s", "`render`, s", "Next frame, s", "`mesh`, s"]
COMPRESSION_HEADER = ["kB", "Fine network / file", "Before, dB", "After, dB"]


def measure_model_row(nerf_directory: Path, name: str, work_directory: Path) -> list[str]:
    """Convert a checkpoint to NAME.splatio in `work_directory`, and then render and mesh it."""
    native_path = work_directory / f"{name}.splatio"
    convert_seconds = measure_splatio_seconds("convert", nerf_directory / name, native_path)
    scene = sio.load(native_path)
    renderer = sio.Renderer(scene)
    camera = sio.auto_camera(scene, (IMAGE_SIDE, IMAGE_SIDE))
    arguments = ["render", native_path, work_directory / "image.png", "--size", IMAGE_SIDE, "--force"]
    render_seconds = measure_median_seconds([lambda: run_splatio(*arguments), lambda: renderer.render(camera)], 3)
    mesh_seconds = measure_splatio_seconds("mesh", native_path, work_directory / f"{name}.glb")
    psnrs = compute_photo_psnrs(scene, *load_photo_views(nerf_directory, name)[0])
    return [name, *(f"{value:.2f}" for value in (*psnrs, convert_seconds, *render_seconds, mesh_seconds))]


def compute_mean_photo_psnr(scene: sio.Scene, photo_views: list[Any]) -> float:
    """Return the mean PSNR over (camera, photo) pairs, on a subsample of the pixels."""
    renderer = sio.Renderer(scene)
    return statistics.mean(
        compute_psnr(renderer.render(subsample_camera(camera)).rgb, photo[::PHOTO_PIXEL_STRIDE, ::PHOTO_PIXEL_STRIDE])
        for camera, photo in photo_views
    )


def measure_compression_row(nerf_directory: Path, native_path: Path) -> list[str]:
    """Compress a field with the default target."""
    compressed_path = native_path.with_name("compressed.splatio")
    compressed_bytes = sio.compress(native_path, compressed_path, force=True)["bytes"]
    network_bytes = 4 * sio.load(native_path).field.network.parameter_count  # type: ignore[union-attr]
    photo_views = load_photo_views(nerf_directory, native_path.stem)
    psnrs = [compute_mean_photo_psnr(sio.load(path), photo_views) for path in (native_path, compressed_path)]
    return [f"{compressed_bytes / 1e3:,.0f}", f"{network_bytes / compressed_bytes:.1f}x", *(f"{x:.2f}" for x in psnrs)]


def estimate_baseline_seconds(nerf_directory: Path, baseline_path: Path, camera: sio.Camera) -> float:
    """Time the NumPy renderer on a subsample of the rays, and extrapolate. Its work is the same for every ray."""
    baseline = runpy.run_path(str(baseline_path))
    coarse_weights = baseline["read_weights"](nerf_directory / "lego/model_200000.npy")
    fine_weights = baseline["read_weights"](nerf_directory / "lego/model_fine_200000.npy")
    camera = subsample_camera(camera)
    y, x = np.indices((camera.height, camera.width)).reshape(2, -1) + 0.5
    camera_directions = np.column_stack([(x - camera.cx) / camera.fx, (y - camera.cy) / camera.fy, np.ones(len(x))])
    directions = camera_directions @ camera.rotation
    seconds = measure_seconds(
        lambda: baseline["render_rays"](coarse_weights, fine_weights, camera.position, directions)
    )
    return PHOTO_PIXEL_STRIDE**2 * seconds


@click.command()
@click.argument("nerf_directory", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--baseline", type=Path, help="A Python file that defines the paper's read_weights and render_rays.")
def main(nerf_directory: Path, baseline: Path | None) -> None:
    """Measure the NeRFs in NERF_DIRECTORY, which also contains their photos."""
    prepare_benchmark()
    with tempfile.TemporaryDirectory() as work_directory:
        rows = (measure_model_row(nerf_directory, name, Path(work_directory)) for name in TRAINING_IMAGE_WIDTHS)
        print_table("NeRFs", MODEL_HEADER, rows)
        lego_path = Path(work_directory, "lego.splatio")
        print_table("lego, compressed", COMPRESSION_HEADER, [measure_compression_row(nerf_directory, lego_path)])
        if baseline:
            camera = sio.auto_camera(sio.load(lego_path), (IMAGE_SIDE, IMAGE_SIDE))
            seconds = estimate_baseline_seconds(nerf_directory, baseline, camera)
            print(f"\nThe paper's sampling of lego in NumPy: {seconds:.0f} s")


if __name__ == "__main__":
    main()
