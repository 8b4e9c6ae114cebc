"""The `turntable` command, which renders one camera loop around a scene as a video or a directory of PNGs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Unpack

from numpy.typing import ArrayLike

from pysplatio.converters.options import ReadKeywords, ReadOptions
from pysplatio.geometry.color import Background, is_transparent
from pysplatio.io.frame_manifest import find_stale_frames, write_frame_manifest
from pysplatio.io.loading import add_source_path_to_errors, resolve_scene
from pysplatio.io.remote import stage_output
from pysplatio.io.video import MP4_FORMAT, VIDEO_FORMATS_BY_SUFFIX, VideoFormatSpec, open_video_writer
from pysplatio.operations.render_options import RenderOptions
from pysplatio.renderer.frame import Frame
from pysplatio.renderer.framing.auto_camera import turntable_cameras
from pysplatio.renderer.renderer import Renderer, choose_supersample_factor
from pysplatio.runtime.atomic_directories import stage_image_directory
from pysplatio.runtime.atomic_files import check_output_path, create_output_file
from pysplatio.runtime.devices import Device, select_device, with_cpu_fallback
from pysplatio.runtime.errors import StrPath, UsageError
from pysplatio.runtime.limits import MAX_FRAME_COUNT
from pysplatio.runtime.progress import ProgressCallback, track_progress
from pysplatio.runtime.threads import get_thread_count, prefetch_map
from pysplatio.scene import Scene
from pysplatio.scene.camera import ImageSize

MAX_FPS = 120
# PNG frames are named 0000.png, 0001.png and so on.
MIN_FRAME_NAME_DIGIT_COUNT = 4


@dataclass(frozen=True, kw_only=True)
class TurntableOptions:
    """The keywords of `turntable` that define the loop. That function documents them."""

    frames: int
    fps: int | None
    up: ArrayLike | None
    fov: float | None

    def __post_init__(self) -> None:
        object.__setattr__(self, "frames", _parse_integer("frames", self.frames, MAX_FRAME_COUNT))
        if self.fps is not None:
            object.__setattr__(self, "fps", _parse_integer("fps", self.fps, MAX_FPS))


def _parse_integer(name: str, value: float, max_value: int) -> int:
    """Return `value` as an int in [1, `max_value`]. As in `check_positive_integer`, floats such as 2.0 are accepted."""
    if value not in range(1, max_value + 1):
        raise UsageError(f"{name} must be an integer in [1, {max_value}], got {value!r}")
    return int(value)


@dataclass(frozen=True)
class _TurntableJob:
    """A scene that has not been loaded yet, and how to render its loop."""

    source: Scene | StrPath
    read_options: ReadOptions
    render_options: RenderOptions
    turntable_options: TurntableOptions

    def render_frames(self, size: ImageSize) -> Iterator[Frame]:
        """Load the scene and choose the cameras now, and return an iterator that renders each frame on demand."""
        options = self.render_options
        loop = self.turntable_options
        scene = resolve_scene(self.source, self.read_options)
        with add_source_path_to_errors(self.source):
            cameras = turntable_cameras(scene, loop.frames, size, up=loop.up, fov=loop.fov)
        renderer = Renderer(scene, options.device, exact=options.exact)
        supersample = options.supersample or choose_supersample_factor(scene, size)
        return (
            renderer.render(camera, background=options.background, supersample=supersample, on_device=True)
            for camera in cameras
        )


@with_cpu_fallback
def turntable(
    source: Scene | StrPath,
    output: StrPath,
    *,
    frames: int = 120,
    size: ImageSize | None = None,
    fps: int | None = None,
    up: ArrayLike | None = None,
    fov: float | None = None,
    background: Background | None = None,
    supersample: int | None = None,
    exact: bool = False,
    device: Device = "auto",
    force: bool = False,
    progress: ProgressCallback | None = None,
    **reading: Unpack[ReadKeywords],
) -> None:
    """Render one seamless loop around a scene, with the cameras of `turntable_cameras`, as a video or as PNGs.

    Args:
        source: A scene of Gaussians or a radiance field, or its path or fsspec URL.
        output: The path or fsspec URL of an .mp4, .webp or .gif file. If it has no suffix, ends in a slash or is an
            existing directory, the frames are written to that directory as 0000.png, 0001.png and so on.
        frames: The number of frames in the loop, from 1 to 100,000.
        size: The frames' (width, height) in pixels. Both must be even for MP4. The default is 1280 x 720 for MP4 and
            PNG, and 640 x 360 for WebP and GIF.
        fps: The video's frames per second, from 1 to 120. The default is 25 for GIF, and otherwise 30.
        up: The axis of the loop, in world coordinates. Shape (3,). By default it is estimated from the scene's cameras,
            or else it is `Scene.up`, corrected by the ground plane.
        fov: The vertical field of view in degrees. By default it is chosen to suit the scene.
        background: "black", "white", "transparent", "#rrggbb", or three sRGB values in [0, 1]. The default is black
            for Gaussians, and the training background for a field. MP4 cannot be transparent.
        supersample: The sample count per pixel along each axis, from 1 to 8. The default depends on `size`.
        exact: Whether to sample a field as its trainer did, which is far slower. It has no effect on Gaussians.
        device: "cpu", "cuda", or "auto", which uses a GPU if one works and the job fits on it.
        force: Whether to replace an existing output. In a directory, this also removes the extra frames of an earlier,
            longer turntable. Other files are kept.
        progress: A function that is called after each frame with the completed and total counts.
        **reading: The read options for `source`. See `load`.

    Raises:
        UsageError: If an argument is invalid, or the output exists and `force` is not set.
        FileError: If the input cannot be read or the output cannot be written. If `source` is a path, this also
            replaces `ContentError`.
        ContentError: If the scene has nothing visible to frame.
        DeviceError: If `device` is "cuda" and the GPU is unavailable or has too little memory.
    """
    read_options = ReadOptions(**reading)
    options = RenderOptions(size=size, background=background, supersample=supersample, exact=exact, device=device)
    turntable_options = TurntableOptions(frames=frames, fps=fps, up=up, fov=fov)
    with stage_output(output, force) as local_output:
        video_format = select_video_format(local_output, options)
        if video_format:
            check_output_path(local_output, force)
        job = _TurntableJob(source, read_options, replace(options, device=select_device(device)), turntable_options)
        if video_format:
            _write_video(job, local_output, video_format, force, progress)
        else:
            _write_frame_directory(job, local_output, force, progress)


def select_video_format(output: StrPath, options: RenderOptions) -> VideoFormatSpec | None:
    """Return the video format that `output` names, or None for a directory of PNGs.

    Raises:
        UsageError: If the suffix is unknown, or the format does not support the background or the size of `options`.
    """
    path = Path(output)
    if not path.suffix or path.is_dir() or str(output).endswith(("/", "\\")):
        return None
    video_format = VIDEO_FORMATS_BY_SUFFIX.get(path.suffix.lower())
    if not video_format:
        raise UsageError(
            "the output of a turntable must be a directory or end in one of "
            f"{', '.join(VIDEO_FORMATS_BY_SUFFIX)}, got {path.suffix!r}",
            path=output,
        )
    format_name = video_format.container.upper()
    if is_transparent(options.background) and not video_format.supports_transparency:
        raise UsageError(
            f"{format_name} cannot store a transparent background", path=output, hint="use .webp, .gif or a directory"
        )
    width, height = _get_frame_size(options, video_format)
    if video_format.requires_even_size and (width % 2 or height % 2):
        raise UsageError(
            f"size must have an even width and height for {format_name}, got {width} x {height}", path=output
        )
    return video_format


def _get_frame_size(options: RenderOptions, video_format: VideoFormatSpec) -> ImageSize:
    return video_format.default_size if options.size is None else options.size


def _write_video(
    job: _TurntableJob, output: StrPath, video_format: VideoFormatSpec, force: bool, progress: ProgressCallback | None
) -> None:
    size = _get_frame_size(job.render_options, video_format)
    fps = job.turntable_options.fps or video_format.default_fps
    frames = job.render_frames(size)
    with (
        create_output_file(output, force) as temporary_path,
        open_video_writer(temporary_path, video_format, size, fps) as append_frame,
    ):
        # One other thread encodes the frames, in order, while this one renders the next.
        encoded_frames = prefetch_map(lambda frame: append_frame(frame.to_bytes()), frames)
        list(track_progress(encoded_frames, job.turntable_options.frames, progress))


def _write_frame_directory(job: _TurntableJob, output: StrPath, force: bool, progress: ProgressCallback | None) -> None:
    frame_count = job.turntable_options.frames
    digit_count = max(MIN_FRAME_NAME_DIGIT_COUNT, len(str(frame_count - 1)))
    names = [f"{frame_index:0{digit_count}d}.png" for frame_index in range(frame_count)]
    # The extra frames of an earlier, longer turntable would otherwise look like part of this one.
    stale_names = find_stale_frames(lambda name: Path(output, name).read_bytes(), names) if force else []
    with stage_image_directory(output, names, force, stale_names) as staging_directory:

        def save_frame(named_frame: tuple[str, Frame]) -> None:
            name, frame = named_frame
            frame.save(staging_directory / name)

        # PNGs have the default size of an MP4.
        frames = job.render_frames(_get_frame_size(job.render_options, MP4_FORMAT))
        saved_frames = prefetch_map(save_frame, zip(names, frames, strict=True), get_thread_count())
        list(track_progress(saved_frames, frame_count, progress))
        write_frame_manifest(staging_directory, names)
