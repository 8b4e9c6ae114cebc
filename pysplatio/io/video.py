"""Encodes 8-bit frames as MP4, animated WebP or GIF, with the FFmpeg that PyAV ships."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import count
from pathlib import Path
from typing import Any

from pysplatio.kernels.dtypes import Bytes
from pysplatio.runtime.errors import ContentError
from pysplatio.runtime.threads import get_thread_count
from pysplatio.scene.camera import ImageSize

# Values of FFmpeg's color enums: AVCOL_SPC_BT709 and AVCOL_PRI_BT709, AVCOL_TRC_IEC61966_2_1, and AVCOL_RANGE_MPEG.
FFMPEG_BT709 = 1
FFMPEG_SRGB_TRANSFER = 13
FFMPEG_LIMITED_RANGE = 1

# Converts an RGB or RGBA `av.VideoFrame` to the pixel format of a codec.
FrameConverter = Callable[[Any], Any]


@dataclass(frozen=True)
class VideoFormatSpec:
    """A video format and its encoder settings.

    Attributes:
        container: FFmpeg's name of the container format.
        codec: FFmpeg's name of the encoder.
        pixel_format: FFmpeg's name of the pixel format that the encoder takes.
        default_size: The default width and height, in pixels.
        default_fps: The default number of frames per second.
        codec_options: Options for the encoder.
        container_options: Options for the muxer.
        supports_transparency: Whether frames may have an alpha channel.
        requires_even_size: Whether the width and the height must be even, as chroma subsampling requires.
    """

    container: str
    codec: str
    pixel_format: str
    default_size: ImageSize
    default_fps: int
    codec_options: dict[str, str] = field(default_factory=dict)
    container_options: dict[str, str] = field(default_factory=dict)
    supports_transparency: bool = True
    requires_even_size: bool = False


MP4_FORMAT = VideoFormatSpec(
    container="mp4",
    codec="libx264",
    pixel_format="yuv420p",
    default_size=(1280, 720),
    default_fps=30,
    codec_options={"crf": "18", "preset": "veryfast"},
    container_options={"movflags": "+faststart"},
    supports_transparency=False,
    requires_even_size=True,
)
ANIMATED_WEBP_FORMAT = VideoFormatSpec(
    container="webp",
    codec="libwebp_anim",
    pixel_format="bgra",
    default_size=(640, 360),
    default_fps=30,
    codec_options={"quality": "85", "compression_level": "2"},
    container_options={"loop": "0"},
)
GIF_FORMAT = VideoFormatSpec(
    container="gif",
    codec="gif",
    pixel_format="pal8",
    default_size=(640, 360),
    # GIF stores frame durations in hundredths of a second, so 30 frames per second would stutter.
    default_fps=25,
    codec_options={"gifflags": "-offsetting-transdiff"},
)
VIDEO_FORMATS_BY_SUFFIX = {".mp4": MP4_FORMAT, ".webp": ANIMATED_WEBP_FORMAT, ".gif": GIF_FORMAT}


@contextmanager
def open_video_writer(
    path: Path, video_format: VideoFormatSpec, size: ImageSize, fps: int
) -> Iterator[Callable[[Bytes], None]]:
    """Create a video file, and yield a function that appends one frame: uint8 sRGB of shape (H, W, 3) or (H, W, 4).

    Raises:
        ContentError: If FFmpeg fails.
    """
    import av

    try:
        with av.open(
            str(path), "w", video_format.container, container_options=video_format.container_options
        ) as container:
            stream: Any = container.add_stream(video_format.codec, rate=fps, options=video_format.codec_options)
            convert_frame = _configure_codec(stream.codec_context, video_format.pixel_format, size, fps)
            frame_indices = count()

            def append_frame(pixels: Bytes) -> None:
                frame = av.VideoFrame.from_ndarray(pixels, "rgba" if pixels.shape[2] == 4 else "rgb24")
                frame.pts = next(frame_indices)
                frame.time_base = Fraction(1, fps)
                container.mux(stream.encode(convert_frame(frame)))

            yield append_frame
            # Encoding no frame flushes the encoder.
            container.mux(stream.encode())
    except av.FFmpegError as error:
        raise ContentError(f"the video cannot be encoded: {error.strerror}") from error


def _configure_codec(codec_context: Any, pixel_format: str, size: ImageSize, fps: int) -> FrameConverter:
    """Set the encoder's frame properties, and return the conversion that `pixel_format` needs."""
    codec_context.width, codec_context.height = size
    codec_context.pix_fmt = pixel_format
    codec_context.thread_count = get_thread_count()
    if pixel_format == "yuv420p":
        # Without these tags, players infer the color matrix from the frame size, which shifts the colors.
        codec_context.colorspace = FFMPEG_BT709
        codec_context.color_primaries = FFMPEG_BT709
        codec_context.color_trc = FFMPEG_SRGB_TRANSFER
        codec_context.color_range = FFMPEG_LIMITED_RANGE
        return lambda frame: frame.reformat(format=pixel_format, dst_colorspace="ITU709", dst_color_range="MPEG")
    if pixel_format == "pal8":
        return _create_palette_converter(size, fps)
    return lambda frame: frame


def _create_palette_converter(size: ImageSize, fps: int) -> FrameConverter:
    """Return a converter that gives each frame its own 256-color palette.

    It uses ordered dithering, because error diffusion flickers between frames.
    """
    import av.filter

    width, height = size
    graph = av.filter.Graph()
    source = graph.add_buffer(width=width, height=height, format=av.VideoFormat("bgra"), time_base=Fraction(1, fps))
    split = graph.add("split")
    sink = graph.add("buffersink")
    palette_generator = graph.add("palettegen", "stats_mode=single")
    palette_mapper = graph.add("paletteuse", "new=1:dither=bayer:bayer_scale=4")
    source.link_to(split)
    split.link_to(palette_mapper, output_idx=0, input_idx=0)
    split.link_to(palette_generator, output_idx=1, input_idx=0)
    palette_generator.link_to(palette_mapper, output_idx=0, input_idx=1)
    palette_mapper.link_to(sink)
    graph.configure()

    def convert_frame(frame: Any) -> Any:
        graph.push(frame.reformat(format="bgra"))
        return graph.pull()

    return convert_frame
