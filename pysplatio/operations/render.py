"""The `render` and `render_file` commands, which render one image, or one for each of a list of cameras."""

import os
import re
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath
from typing import NamedTuple, Unpack

from numpy.typing import ArrayLike

from pysplatio.converters.options import ReadKeywords, ReadOptions
from pysplatio.geometry.color import Background, is_transparent
from pysplatio.io.loading import add_source_path_to_errors, resolve_scene
from pysplatio.io.remote import stage_input, stage_output
from pysplatio.operations.render_options import RenderOptions
from pysplatio.renderer import images
from pysplatio.renderer.frame import Frame
from pysplatio.renderer.framing.auto_camera import auto_camera
from pysplatio.renderer.renderer import Renderer, choose_supersample_factor
from pysplatio.runtime.atomic_directories import stage_image_directory
from pysplatio.runtime.atomic_files import check_output_path, create_output_file
from pysplatio.runtime.devices import Device, check_device, select_device, with_cpu_fallback
from pysplatio.runtime.errors import StrPath, UsageError
from pysplatio.runtime.progress import ProgressCallback, track_progress
from pysplatio.runtime.threads import get_thread_count, prefetch_map
from pysplatio.scene import Camera, Scene
from pysplatio.scene.camera import DEFAULT_IMAGE_SIZE, ImageSize

PHOTO_SUFFIX_PATTERN = re.compile(r"\.(png|jpe?g|webp|tiff?|exr|bmp|heic)\Z", re.IGNORECASE)
UNSAFE_CHARACTER_PATTERN = re.compile(r"[^\w.+ -]")
WINDOWS_RESERVED_NAME_PATTERN = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|\Z)", re.IGNORECASE)
# In characters. With up to 4 bytes each, a file name stays within the usual limit of 255 bytes.
MAX_FILE_STEM_LENGTH = 60


@dataclass(frozen=True, kw_only=True)
class CameraOptions:
    """The keywords of `render_file` that select the viewpoint. That function documents them."""

    eye: ArrayLike | None
    target: ArrayLike | None
    up: ArrayLike | None
    fov: float | None
    cameras: StrPath | Sequence[Camera] | None

    def __post_init__(self) -> None:
        conflicting_names = [name for name in ("eye", "target", "up", "fov") if getattr(self, name) is not None]
        if self.cameras is not None and conflicting_names:
            raise UsageError(
                f"cameras cannot be combined with {', '.join(conflicting_names)}, "
                "because each camera has its own pose and field of view"
            )


class _ImageOutputs(NamedTuple):
    """The local files or directories for the color and depth images, and whether they may be replaced."""

    color: StrPath
    depth: StrPath | None
    force: bool


def render(
    scene: Scene | StrPath,
    camera: Camera | None = None,
    *,
    size: ImageSize | None = None,
    background: Background | None = None,
    supersample: int | None = None,
    exact: bool = False,
    device: Device = "auto",
    **reading: Unpack[ReadKeywords],
) -> Frame:
    """Render one view of a scene. For several views, a `Renderer` is faster, because it prepares the scene once.

    Args:
        scene: A scene of Gaussians or a radiance field, or its path or fsspec URL.
        camera: The viewpoint. If None, `auto_camera` chooses one that frames the scene.
        size: The image's (width, height) in pixels, each from 1 to 16,384. `camera` is resized to it. The default is
            the size of `camera`, or else 1920 x 1080.
        background: "black", "white", "transparent", "#rrggbb", or three sRGB values in [0, 1]. The default is black
            for Gaussians, and the training background for a field.
        supersample: The sample count per pixel along each axis, from 1 to 8. With a `camera`, the default is 1, as in
            training. Without one, the default depends on the image size.
        exact: Whether to sample a field as its trainer did, which is far slower. It has no effect on Gaussians.
        device: "cpu", "cuda", or "auto", which uses a GPU if one works and the job fits on it.
        **reading: The read options for `scene`. See `load`.

    Returns:
        The color, alpha and depth images.

    Raises:
        UsageError: If an argument is invalid.
        FileError: If the input cannot be read. If `scene` is a path, this also replaces `ContentError`.
        ContentError: If `camera` is None and the scene has nothing visible to frame.
        DeviceError: If `device` is "cuda" and the GPU is unavailable or has too little memory.
    """
    read_options = ReadOptions(**reading)
    options = RenderOptions(size=size, background=background, supersample=supersample, exact=exact, device=device)
    check_device(device)
    renderer = Renderer(resolve_scene(scene, read_options), options.device, exact=options.exact)
    with add_source_path_to_errors(scene):
        return _render_frame(renderer, camera, options)


@with_cpu_fallback
def render_file(
    source: Scene | StrPath,
    output: StrPath,
    *,
    size: ImageSize | None = None,
    eye: ArrayLike | None = None,
    target: ArrayLike | None = None,
    up: ArrayLike | None = None,
    fov: float | None = None,
    cameras: StrPath | Sequence[Camera] | None = None,
    background: Background | None = None,
    depth: StrPath | None = None,
    supersample: int | None = None,
    exact: bool = False,
    device: Device = "auto",
    force: bool = False,
    progress: ProgressCallback | None = None,
    **reading: Unpack[ReadKeywords],
) -> None:
    """Render a scene to an image file, or to a directory with one image for each of `cameras`.

    Without `cameras`, `auto_camera` chooses whichever of `eye`, `target`, `up` and `fov` are not specified.

    Args:
        source: A scene of Gaussians or a radiance field, or its path or fsspec URL.
        output: The path or fsspec URL of a .png, .jpg, .jpeg or .webp file. With `cameras`, it is a directory for
            PNGs, which are named after the cameras, with an index in front if the names are missing or not unique.
        size: The image's (width, height) in pixels, each from 1 to 16,384. The default is 1920 x 1080, or the size of
            each of `cameras`.
        eye: The camera's position in world coordinates. Shape (3,).
        target: The point to look at, in world coordinates. Shape (3,). By default, the center of the foreground.
        up: The up direction in world coordinates. Shape (3,). By default `Scene.up`, which is corrected by the ground
            plane unless `eye` is specified.
        fov: The vertical field of view in degrees.
        cameras: The cameras to render, or a path or URL that `load_cameras` reads. It cannot be combined with `eye`,
            `target`, `up` or `fov`.
        background: "black", "white", "transparent", "#rrggbb", or three sRGB values in [0, 1]. The default is black
            for Gaussians, and the training background for a field. JPEG cannot be transparent.
        depth: A second output, for the depth image: a 16-bit .png, or a lossless .tif, .tiff or .npy. With `cameras`,
            it is a directory for 16-bit PNGs.
        supersample: The sample count per pixel along each axis, from 1 to 8. With `eye` or `cameras`, the default is
            1, as in training. Otherwise, the default depends on the image size.
        exact: Whether to sample a field as its trainer did, which is far slower. It has no effect on Gaussians.
        device: "cpu", "cuda", or "auto", which uses a GPU if one works and the job fits on it.
        force: Whether to replace existing outputs.
        progress: With `cameras`, a function that is called after each image with the completed and total counts.
        **reading: The read options for `source`. See `load`.

    Raises:
        UsageError: If an argument is invalid, or an output exists and `force` is not set.
        FileError: If an input cannot be read or an output cannot be written. If `source` is a path, this also
            replaces `ContentError`.
        ContentError: If a camera must be chosen and the scene has nothing visible to frame.
        DeviceError: If `device` is "cuda" and the GPU is unavailable or has too little memory.
    """
    read_options = ReadOptions(**reading)
    options = RenderOptions(size=size, background=background, supersample=supersample, exact=exact, device=device)
    camera_options = CameraOptions(eye=eye, target=target, up=up, fov=fov, cameras=cameras)
    with stage_output(output, force) as local_output, stage_output(depth, force) as local_depth:
        options = replace(options, device=select_device(device))
        check_image_outputs(local_output, local_depth, options, camera_options)
        outputs = _ImageOutputs(color=local_output, depth=local_depth, force=force)
        if cameras is None:
            _write_single_image(source, outputs, read_options, options, camera_options)
        else:
            _write_camera_images(source, outputs, read_options, options, _resolve_cameras(cameras), progress)


def check_image_outputs(
    output: StrPath, depth: StrPath | None, options: RenderOptions, camera_options: CameraOptions
) -> None:
    """Raise `UsageError` unless the names of the outputs of `render_file` suit its options."""
    if depth is not None and os.path.realpath(depth) == os.path.realpath(output):
        raise UsageError("output and depth must be different paths", path=output)
    if camera_options.cameras is None:
        images.validate_image_suffix(output, is_transparent(options.background))
        if depth:
            images.validate_depth_suffix(depth)
    else:
        _check_directory_name(output, "output")
        if depth:
            _check_directory_name(depth, "depth")


def _check_directory_name(path: StrPath, parameter_name: str) -> None:
    suffix = Path(path).suffix.lower()
    if suffix in (*images.IMAGE_SAVE_OPTIONS, *images.DEPTH_SUFFIXES) and not Path(path).is_dir():
        raise UsageError(
            f"with cameras, {parameter_name} must be a directory for one image per camera, got a {suffix} file",
            path=path,
        )


def _render_frame(renderer: Renderer, camera: Camera | None, options: RenderOptions) -> Frame:
    return renderer.render(camera, size=options.size, background=options.background, supersample=options.supersample)


def _write_single_image(
    source: Scene | StrPath,
    outputs: _ImageOutputs,
    read_options: ReadOptions,
    options: RenderOptions,
    camera_options: CameraOptions,
) -> None:
    check_output_path(outputs.color, outputs.force)
    if outputs.depth:
        check_output_path(outputs.depth, outputs.force)
    scene = resolve_scene(source, read_options)
    with add_source_path_to_errors(source):
        frame = _render_with_auto_camera(scene, options, camera_options)
    with create_output_file(outputs.color, outputs.force) as temporary_path:
        temporary_path.write_bytes(images.encode_image(frame.to_bytes(), Path(outputs.color).suffix.lower()))
        # This is inside the block, so that a failure also discards the color image.
        if outputs.depth:
            frame.save_depth(outputs.depth, force=outputs.force)


def _render_with_auto_camera(scene: Scene, options: RenderOptions, camera_options: CameraOptions) -> Frame:
    camera = auto_camera(
        scene,
        options.size or DEFAULT_IMAGE_SIZE,
        eye=camera_options.eye,
        target=camera_options.target,
        up=camera_options.up,
        fov=camera_options.fov,
    )
    supersample = options.supersample
    if supersample is None and camera_options.eye is None:
        supersample = choose_supersample_factor(scene, camera.size)
    renderer = Renderer(scene, options.device, exact=options.exact)
    return renderer.render(camera, background=options.background, supersample=supersample)


def _resolve_cameras(cameras: StrPath | Sequence[Camera]) -> list[Camera]:
    if not isinstance(cameras, str | os.PathLike):
        return list(cameras)
    with stage_input(cameras) as local_path:
        from pysplatio.converters.cameras.reader import load_cameras

        return load_cameras(local_path)


def _write_camera_images(
    source: Scene | StrPath,
    outputs: _ImageOutputs,
    read_options: ReadOptions,
    options: RenderOptions,
    cameras: list[Camera],
    progress: ProgressCallback | None,
) -> None:
    names = _build_image_file_names(cameras)
    color_staging = stage_image_directory(outputs.color, names, outputs.force)
    depth_staging = stage_image_directory(outputs.depth, names, outputs.force) if outputs.depth else nullcontext()
    with color_staging as color_directory, depth_staging as depth_directory:
        renderer = Renderer(resolve_scene(source, read_options), options.device, exact=options.exact)
        frames = (_render_frame(renderer, camera, options) for camera in cameras)

        def save_frame(named_frame: tuple[str, Frame]) -> None:
            name, frame = named_frame
            frame.save(color_directory / name)
            if depth_directory:
                frame.save_depth(depth_directory / name)

        # Other threads encode the images while this one renders the next.
        saved_frames = prefetch_map(save_frame, zip(names, frames, strict=True), get_thread_count())
        list(track_progress(saved_frames, len(names), progress))


def _build_image_file_names(cameras: list[Camera]) -> list[str]:
    """Return a PNG name for each camera. All get an index if any name is empty, duplicated or reserved."""
    stems = [_sanitize_camera_name(camera.name) for camera in cameras]
    has_duplicates = len({stem.casefold() for stem in stems}) < len(stems)
    has_reserved_name = any(WINDOWS_RESERVED_NAME_PATTERN.match(stem) for stem in stems)
    if has_duplicates or has_reserved_name or not all(stems):
        stems = [f"{index:05d}_{stem}".rstrip("_") for index, stem in enumerate(stems)]
    return [f"{stem}.png" for stem in stems]


def _sanitize_camera_name(name: str) -> str:
    """Return the name of a camera's photo without its directory, its suffix, and characters that a system forbids."""
    # A Windows path is split at forward slashes and at backslashes.
    stem = PHOTO_SUFFIX_PATTERN.sub("", PureWindowsPath(name).name)
    return UNSAFE_CHARACTER_PATTERN.sub("_", stem)[:MAX_FILE_STEM_LENGTH].strip(". -")
