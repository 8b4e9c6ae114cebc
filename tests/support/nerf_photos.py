"""The test photos of the corpus's NeRF checkpoints, and the PSNR of renders against them."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

import pysplatio as sio
from tests.support.metrics import compute_psnr

# In pixels. None of these models was trained with pixel centers at +0.5, so each is offset by half a training pixel.
TRAINING_IMAGE_WIDTHS = {"lego": 400, "lego-torch": 400, "fern": 1008, "fern-torch": 504}
# PSNR is measured on every fourth pixel of every fourth row.
PHOTO_PIXEL_STRIDE = 4


class PhotoView(NamedTuple):
    """A photo composited on white, shape (H, W, 3) in [0, 1], and the camera that aligns a model with it."""

    camera: sio.Camera
    photo: Any


def load_photo_views(nerf_directory: Path, model_name: str) -> list[PhotoView]:
    """Load the test photos of a model in TRAINING_IMAGE_WIDTHS."""
    if model_name.startswith("lego"):
        cameras = sio.load_cameras(nerf_directory / "lego-photos/transforms_test.json")
        paths = {index: nerf_directory / f"lego-photos/test/r_{index}.png" for index in (0, 50, 100, 150)}
    else:
        cameras = sio.load_cameras(nerf_directory / "fern-photos/poses_bounds.npy")
        paths = {index: nerf_directory / f"fern-photos/images_8/image{index:03d}.png" for index in (0, 8)}
    views = []
    for index, path in paths.items():
        photo = _load_photo_on_white(path)
        height, width, _ = photo.shape
        camera = cameras[index].resized((width, height))
        shift = 0.5 * camera.width / TRAINING_IMAGE_WIDTHS[model_name]
        views.append(PhotoView(replace(camera, cx=camera.cx + shift, cy=camera.cy + shift), photo))
    return views


def _load_photo_on_white(path: Path) -> Any:
    rgba = np.asarray(Image.open(path).convert("RGBA"), float) / 255
    if len(rgba) == 800:
        # The lego models were trained at half resolution.
        rgba = rgba.reshape(400, 2, 400, 2, 4).mean(axis=(1, 3))
    alpha = rgba[..., 3:]
    return rgba[..., :3] * alpha + 1 - alpha


def subsample_camera(camera: sio.Camera) -> sio.Camera:
    """Return the camera whose pixels are `[::PHOTO_PIXEL_STRIDE, ::PHOTO_PIXEL_STRIDE]` of those of `camera`."""
    return sio.Camera(
        camera.world_to_camera,
        fx=camera.fx / PHOTO_PIXEL_STRIDE,
        fy=camera.fy / PHOTO_PIXEL_STRIDE,
        cx=(camera.cx - 0.5) / PHOTO_PIXEL_STRIDE + 0.5,
        cy=(camera.cy - 0.5) / PHOTO_PIXEL_STRIDE + 0.5,
        width=math.ceil(camera.width / PHOTO_PIXEL_STRIDE),
        height=math.ceil(camera.height / PHOTO_PIXEL_STRIDE),
    )


def compute_photo_psnrs(scene: sio.Scene, camera: sio.Camera, photo: Any) -> list[float]:
    """Return the PSNR in dB against `photo` with `exact=True`, and then with the default ray marcher."""
    subsampled_camera = subsample_camera(camera)
    subsampled_photo = photo[::PHOTO_PIXEL_STRIDE, ::PHOTO_PIXEL_STRIDE]
    return [
        compute_psnr(sio.render(scene, subsampled_camera, exact=exact).rgb, subsampled_photo) for exact in (True, False)
    ]
