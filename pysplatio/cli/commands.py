"""The subcommands. Each passes its options, by name, to one public function. Their docstrings are the help text."""

import json
import os
from typing import Any

import click

import pysplatio as sio
from pysplatio.cli import options
from pysplatio.cli.batch import run_single_or_batch, validate_paths
from pysplatio.cli.output import ProgressBar, open_progress_bar, print_report, print_summary


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(sio.__version__)
def splatio() -> None:
    """Store, convert, compress and render Gaussian splats and NeRFs."""


@splatio.command()
@options.create_batch_options("splatio")
@options.output_options
@options.editing_options
@options.input_options
@options.force_option
def convert(**arguments: Any) -> int:
    """Convert a scene to another format, and optionally edit it.

    The suffix of OUT selects the format: .splatio or .ply, which are lossless; .spz, .sog, meta.json (unbundled SOG),
    .compressed.ply, .splat, .glb, .gltf, .usdc, .usda, .usdz, .html, tileset.json or lod-meta.json. A NeRF can be
    written as .splatio, .safetensors or .npz. IN can also be a checkpoint or a training directory. Edits are applied
    in the order of the options below.
    """

    def convert_scene(progress: ProgressBar, **convert_arguments: Any) -> None:
        # `convert` does not report progress.
        sio.convert(**convert_arguments)

    return run_single_or_batch("convert", convert_scene, **arguments)


@splatio.command()
@options.create_batch_options("splatio")
@click.option("--psnr", type=float, metavar="DB", help="Minimum PSNR. [default: 42, unless another target is given]")
@click.option("--size", type=options.parse_byte_count, metavar="BYTES", help="Maximum file size, as in 5MB or 512KiB.")
@click.option("--count", type=options.parse_count, metavar="N", help="Maximum number of Gaussians, as in 200k.")
@click.option(
    "--sh-degree", type=int, metavar="N", help="Maximum SH degree. The kept bands are refitted to replace the others."
)
@click.option("--refit", is_flag=True, help="Merge Gaussians, and train the rest on renders of IN. This takes minutes.")
@click.option("--levels", type=int, default=1, metavar="N", help="Number of levels of detail, if OUT is lod-meta.json.")
@options.time_option
@options.engine_options
@options.device_option
@options.input_options
@options.force_option
def compress(**arguments: Any) -> int:
    """Compress a scene to a target quality or file size.

    The result is the smallest file with the given PSNR, or the best one of the given size. OUT is .splatio, which is by
    far the smallest, or a format for engines, such as .sog, .spz, .glb or .compressed.ply.
    """

    def compress_scene(progress: ProgressBar, **compress_arguments: Any) -> dict[str, Any]:
        return sio.compress(**compress_arguments, progress=progress, watch=progress.show_psnr)

    return run_single_or_batch("compress", compress_scene, **arguments)


@splatio.command()
@click.argument("first", metavar="A")
@click.argument("second", metavar="B")
@click.argument("image_path", metavar="[IMAGE]", required=False)
@options.device_option
@options.json_option
@options.input_options
@options.force_option
def compare(as_json: bool, image_path: str | None, **arguments: Any) -> None:
    """Measure the PSNR and SSIM of scene B against scene A.

    IMAGE shows the worst view of both scenes, and an error map. The default is compare.png or, if that exists, the
    first unused name of compare-2.png, compare-3.png and so on.
    """
    image_path = image_path or _choose_comparison_image_path(arguments["force"])
    report = sio.compare(**arguments, picture=image_path) | {"picture": image_path}
    if as_json:
        click.echo(json.dumps(report))
    else:
        print_report(report)


def _choose_comparison_image_path(force: bool) -> str:
    path = "compare.png"
    ordinal = 1
    while not force and os.path.lexists(path):
        ordinal += 1
        path = f"compare-{ordinal}.png"
    return path


@splatio.command()
@click.argument("path", metavar="IN")
@options.json_option
def info(path: str, as_json: bool) -> None:
    """Print a summary of a scene file."""
    summary = sio.info(path)
    if as_json:
        click.echo(json.dumps(summary))
    else:
        print_summary(summary)


@splatio.command()
@click.argument("paths", metavar="IN...", nargs=-1, required=True)
@click.option("--json", "as_json", is_flag=True, help="Print one line of JSON for each file.")
@options.worker_options
def validate(**arguments: Any) -> int:
    """Check scene files for problems, and suggest fixes.

    A directory is searched for scenes. The exit status is 1 if any scene has an error, and 0 if there are only
    warnings.
    """
    return validate_paths(**arguments)


@splatio.command()
@options.create_batch_options("png")
@options.create_size_option("1920x1080")
@options.create_vector_option("--eye", "Camera position. [default: chosen to frame the scene]")
@options.create_vector_option("--target", "Point to look at. [default: the center of the foreground]")
@click.option(
    "--cameras",
    metavar="FILE",
    help="Render each camera of a cameras.json, transforms.json, COLMAP model or LLFF poses. OUT is then a directory.",
)
@click.option("--depth", metavar="FILE", help="Also write a depth image: 16-bit .png, or lossless .tiff or .npy.")
@options.rendering_options
@options.input_options
@options.force_option
def render(**arguments: Any) -> int:
    """Render a scene to a .png, .jpg or .webp image.

    Without a camera, the scene is framed upright and supersampled. Positions are in the world coordinates of IN.
    """
    return run_single_or_batch("render", lambda **keywords: sio.render_file(**keywords), **arguments)


@splatio.command()
@options.create_batch_options("mp4")
@click.option("--frames", type=int, default=120, show_default=True, help="Number of frames in the loop.")
@options.create_size_option("1280x720; 640x360 for .webp and .gif")
@click.option("--fps", type=int, help="Frames per second. [default: 30; 25 for .gif]")
@options.rendering_options
@options.input_options
@options.force_option
def turntable(**arguments: Any) -> int:
    """Render a video of one camera loop around a scene.

    OUT is .mp4, .webp or .gif, or a directory for PNG frames.
    """
    return run_single_or_batch("turntable", lambda **keywords: sio.turntable(**keywords), **arguments)


@splatio.command()
@options.source_and_output_arguments
@click.option("--resolution", type=int, default=192, show_default=True, help="Grid points along the longest side.")
@click.option("--threshold", type=float, default=0.5, show_default=True, help="Opacity of the extracted surface.")
@options.create_vector_option(
    "--crop", "Two opposite corners of the box to mesh. [default: around the foreground]", "X,Y,Z,X,Y,Z"
)
@options.upright_option
@options.input_options
@options.force_option
def mesh(**arguments: Any) -> None:
    """Extract a colored proxy or collision mesh.

    OUT is .glb, .ply or .obj.
    """
    counts = sio.mesh(**arguments)
    click.echo(f"{counts['vertices']:,} vertices, {counts['faces']:,} faces")


@splatio.command()
@click.argument("source", metavar="FIELD")
@click.argument("output", metavar="OUT")
@click.option(
    "--count",
    type=options.parse_count,
    default="300k",
    metavar="N",
    help="Maximum number of Gaussians. [default: 300k]",
)
@click.option("--sh-degree", type=int, default=2, show_default=True, metavar="N", help="SH degree of the Gaussians.")
@click.option(
    "--resolution", type=int, default=400, show_default=True, help="Side length of the training images, in pixels."
)
@options.time_option
@options.upright_option
@options.engine_options
@options.device_option
@options.json_option
@options.input_options
@options.force_option
def bake(as_json: bool, **arguments: Any) -> None:
    """Convert a NeRF to Gaussians that an engine can render.

    OUT is any format for Gaussians that `convert` writes. This takes minutes; Ctrl-C stops the training early and
    writes the best result so far.
    """
    with open_progress_bar() as progress:
        report = sio.bake(**arguments, progress=progress, watch=progress.show_psnr)
    if as_json:
        click.echo(json.dumps(report))
        return
    psnr_text = f", PSNR {report['psnr']:.1f} dB against the field" if report["psnr"] else ""
    click.echo(f"{report['count']:,} Gaussians, {report['bytes']:,} bytes{psnr_text}")


@splatio.command()
@click.argument("output", metavar="[OUT]", default="demo.png")
@options.device_option
@options.force_option
def demo(**arguments: Any) -> None:
    """Generate a sample scene.

    OUT is an image (demo.png by default), an .mp4 or .gif turntable, or a scene file.
    """
    with open_progress_bar() as progress:
        sio.demo(**arguments, progress=progress)
    click.echo(arguments["output"])


@splatio.command()
@options.device_option
def warm(**arguments: Any) -> None:
    """Compile and cache the kernels ahead of time.

    Run this when building a container image, so that the first command in the container does not have to compile.
    """
    click.echo(f"ready to render on {sio.warm(**arguments)}")
