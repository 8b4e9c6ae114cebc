"""Measures image quality from fixed views, independently of the views and metrics that compression uses."""

import math
import statistics
from pathlib import Path
from typing import Any

import numpy as np

import pysplatio as sio

FULL_HD_SIZE = (1920, 1080)
EVALUATION_SIZE = (768, 768)
# This keeps the PSNR of identical images finite, at 200 dB.
MIN_MEAN_SQUARED_ERROR = 1e-20


def compute_evaluation_views(scene: sio.Scene, count: int = 6) -> tuple[list[Any], Any]:
    """Return `count` eye positions on a spiral around the median of the means, and that median as their target.

    The elevation goes from -5 to 50 degrees, while the distance goes from 2.6 to 1.6 times the radius that contains
    80% of the Gaussians.
    """
    target = np.median(scene.splats.means, axis=0).astype(float)
    radius = np.percentile(np.linalg.norm(scene.splats.means - target, axis=1), 80)
    eyes = []
    for view_index in range(count):
        fraction = view_index / (count - 1)
        azimuth = 2 * math.pi * view_index / count
        elevation = math.radians(-5 + 55 * fraction)
        direction = np.array(
            [math.sin(azimuth) * math.cos(elevation), -math.sin(elevation), -math.cos(azimuth) * math.cos(elevation)]
        )
        eyes.append(target + radius * (2.6 - fraction) * direction)
    return eyes, target


def compute_psnr(image: Any, reference: Any) -> float:
    """Return the PSNR in dB between two arrays whose peak value is 1."""
    mean_squared_error = float(np.mean((np.asarray(image, float) - reference) ** 2))
    return -10 * math.log10(max(mean_squared_error, MIN_MEAN_SQUARED_ERROR))


def _compute_view_psnr(
    source_renderer: sio.Renderer, file_renderer: sio.Renderer, camera: sio.Camera, background: str | None = None
) -> float:
    source_image = source_renderer.render(camera, background=background).rgb.clip(0, 1)
    file_image = file_renderer.render(camera, background=background).rgb.clip(0, 1)
    return compute_psnr(source_image, file_image)


def compute_file_psnr(source: sio.Scene, path: Path) -> float:
    """Return the mean PSNR between `source` and the scene at `path`, on black, over six views of 768 x 768."""
    eyes, target = compute_evaluation_views(source)
    cameras = [sio.Camera.look_at(eye, target, size=EVALUATION_SIZE) for eye in eyes]
    source_renderer = sio.Renderer(source)
    file_renderer = sio.Renderer(sio.load(path))
    return float(np.mean([_compute_view_psnr(source_renderer, file_renderer, camera) for camera in cameras]))


def compute_psnr_by_view_set(source: sio.Scene, path: Path) -> list[float]:
    """Return five PSNRs between `source` and the scene at `path`.

    The first three are means: on black, on white, and on black at 1920 x 1080. The last two are minima over both
    backgrounds: of the close-ups, and of the views from below.
    """
    main_eyes, target = compute_evaluation_views(source)
    source_renderer = sio.Renderer(source)
    file_renderer = sio.Renderer(sio.load(path))

    def compute_psnrs(eyes: list[Any], background: str, size: tuple[int, int] = EVALUATION_SIZE) -> list[float]:
        cameras = [sio.Camera.look_at(eye, target, size=size) for eye in eyes]
        return [_compute_view_psnr(source_renderer, file_renderer, camera, background) for camera in cameras]

    def compute_min_psnr(eyes: list[Any]) -> float:
        return min(compute_psnrs(eyes, "black") + compute_psnrs(eyes, "white"))

    close_up_eyes = [(eye + target) / 2 for eye in main_eyes]
    # The first eye is skipped because it is already below the target.
    eyes_below = [target + (eye - target) * (1, -1, 1) for eye in main_eyes[1:]]
    return [
        statistics.mean(compute_psnrs(main_eyes, "black")),
        statistics.mean(compute_psnrs(main_eyes, "white")),
        statistics.mean(compute_psnrs(main_eyes, "black", FULL_HD_SIZE)),
        compute_min_psnr(close_up_eyes),
        compute_min_psnr(eyes_below),
    ]
