"""`compare`: measures how the renders of one scene differ from those of another."""

from typing import Any, Unpack

import numpy as np

from pysplatio.compression.config import DEFAULT_CONFIG, CompressionConfig
from pysplatio.compression.evaluation import (
    PsnrScores,
    QualityEvaluator,
    composite_to_srgb,
    compute_psnr_on_black_and_white,
)
from pysplatio.compression.report import StoredScene, build_report
from pysplatio.compression.view_sets import create_view_sets
from pysplatio.converters.options import ReadKeywords, ReadOptions
from pysplatio.io.attribute_sizes import measure_attribute_bytes, measure_source_bytes
from pysplatio.io.loading import add_source_path_to_errors, resolve_scene
from pysplatio.io.remote import stage_input, stage_output
from pysplatio.kernels.dtypes import Bytes
from pysplatio.renderer import images
from pysplatio.renderer.renderer import Renderer
from pysplatio.runtime.atomic_files import check_output_path, create_output_file
from pysplatio.runtime.devices import Device, select_device, with_cpu_fallback
from pysplatio.runtime.errors import StrPath
from pysplatio.scene import Camera, Scene

# `compress` never uses this seed, so its files are compared on views that they were not optimized for.
COMPARISON_VIEW_SEED = 1000
# A small view is enlarged by the largest integer factor that keeps it within this height.
MAX_ENLARGED_HEIGHT_PIXELS = 512
# The error map runs from black through red and yellow to white, which it reaches at this fraction of full brightness.
ERROR_MAP_SATURATION = 1 / 8


@with_cpu_fallback
def compare(
    first: Scene | StrPath,
    second: Scene | StrPath,
    picture: StrPath | None = None,
    *,
    device: Device = "auto",
    force: bool = False,
    **reading: Unpack[ReadKeywords],
) -> dict[str, Any]:
    """Measure how closely the renders of one scene match those of another.

    Args:
        first: The reference scene, or its path or URL. The views are chosen to show this scene.
        second: The scene that is compared with it, or its path or URL.
        picture: The path or URL of an image to write, or None. The image shows the worst main view of `first`, the
            same view of `second`, and a map of the error, side by side.
        device: The device that renders: "auto", "cpu" or "cuda".
        force: Whether to replace an existing `picture`.
        **reading: The options of `load`, for `first` only.

    Returns:
        A JSON-serializable report with these keys.

        - `source_bytes`, `bytes`, `ratio`: the two file sizes and their ratio, or None for a scene in memory.
        - `source_count`, `count`: the two numbers of Gaussians.
        - `sh_degrees`: how many Gaussians of `second` use each SH degree.
        - `psnr`, `worst_psnr`: the mean and the minimum PSNR of the main views, in dB.
        - `ssim`: the mean SSIM of some of the main views.
        - `views`: for each view set, the number of `views`, their mean `psnr` and their `worst` PSNR.
        - `attributes`: the bytes that each attribute takes in the file of `second`, where the format shows that.

    Raises:
        UsageError: If `picture` does not have the suffix of an image, or exists and `force` is not set.
        FileError: If a scene cannot be read or `picture` cannot be written.
        SplatioError: If `first` has neither Gaussians nor a field.
        DeviceError: If `device` is "cuda" and there is no usable GPU.
    """
    read_options = ReadOptions(**reading)
    with (
        stage_output(picture, force) as local_image_path,
        stage_input(first) as local_first,
        stage_input(second) as local_second,
    ):
        return compare_with_config(
            local_first, local_second, local_image_path, read_options, config=DEFAULT_CONFIG, device=device, force=force
        )


def compare_with_config(
    first: Scene | StrPath,
    second: Scene | StrPath,
    image_path: StrPath | None,
    read_options: ReadOptions,
    *,
    config: CompressionConfig,
    device: Device = "auto",
    force: bool = False,
) -> dict[str, Any]:
    """Run `compare` on local files, with the view sizes and counts of `config`."""
    if image_path:
        image_suffix = images.validate_image_suffix(image_path, transparent=False)
        check_output_path(image_path, force)
    device = select_device(device)
    first_scene = resolve_scene(first, read_options)
    second_scene = resolve_scene(second, ReadOptions())
    first_renderer = Renderer(first_scene, device)
    second_renderer = Renderer(second_scene, device)

    with add_source_path_to_errors(first):
        view_sets = create_view_sets(first_scene, config, low_resolution=bool(first_scene.field or second_scene.field))
    evaluator = QualityEvaluator(first_renderer, view_sets)
    scores = evaluator.sample_views_and_evaluate(COMPARISON_VIEW_SEED, second_renderer)

    if image_path:
        image = _render_comparison_image(first_renderer, second_renderer, _find_worst_main_camera(scores))
        with create_output_file(image_path, force) as temporary_path:
            temporary_path.write_bytes(images.encode_image(image, image_suffix))

    report = build_report(
        StoredScene(first_scene, measure_source_bytes(first)),
        StoredScene(second_scene, measure_source_bytes(second)),
        evaluator,
        scores,
        second_renderer,
    )
    report["attributes"] = {} if isinstance(second, Scene) else measure_attribute_bytes(second)
    return report


def _find_worst_main_camera(scores: PsnrScores) -> Camera:
    # No view of a main view set is ever skipped, so its scores correspond to its cameras.
    cameras = scores.view_sets[0].sample_validation_cameras(COMPARISON_VIEW_SEED)
    return cameras[scores.view_psnrs[0].min(axis=1).argmin()]


def _render_comparison_image(first_renderer: Renderer, second_renderer: Renderer, camera: Camera) -> Bytes:
    """Return both renders on their worse background, and the error map. Shape (H, 3 * W, 3)."""
    zoom = max(1, MAX_ENLARGED_HEIGHT_PIXELS // camera.height)
    size = (zoom * camera.width, zoom * camera.height)
    first_frame = first_renderer.render(camera, size=size, background="black")
    second_frame = second_renderer.render(camera, size=size, background="black")

    # The index of the lower PSNR is also the gray level of its background: 0 for black and 1 for white.
    background = int(compute_psnr_on_black_and_white(first_frame, second_frame).argmin())
    first_rgb = composite_to_srgb(first_frame, background)
    second_rgb = composite_to_srgb(second_frame, background)
    errors = np.abs(first_rgb - second_rgb).max(axis=2, keepdims=True)
    error_map = (3 * errors / ERROR_MAP_SATURATION - np.arange(3)).clip(0, 1)
    return np.rint(255 * np.hstack([first_rgb, second_rgb, error_map])).astype(np.uint8)
