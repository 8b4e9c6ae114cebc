"""The options that several commands share, and the parsers of option values.

A parser raises `ValueError` for invalid text, and click adds the option's name to the message.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import click

import pysplatio as sio

Decorator = Callable[[Any], Any]

IMAGE_SIZE_PATTERN = r"(?P<width>[0-9]{1,9})(?:[xX](?P<height>[0-9]{1,9}))?"
QUANTITY_PATTERN = r"(?P<value>[0-9]{1,15}(?:\.[0-9]+)?) ?(?P<prefix>[kmg]i?|)"
DURATION_PATTERN = r"(?P<value>[0-9]{1,9}(?:\.[0-9]+)?) ?(?P<unit>s|m|min|h)"
MULTIPLIERS_BY_PREFIX = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 2**10, "mi": 2**20, "gi": 2**30}
SECONDS_BY_UNIT = {"s": 1, "m": 60, "min": 60, "h": 3600}


def parse_byte_count(text: str) -> int:
    """Parse a size in bytes with an optional decimal or binary prefix, such as "5MB" or "512KiB"."""
    return _parse_quantity(text, unit_pattern="b?", description="a size such as 5MB, 512KiB or 80000")


def parse_count(text: str) -> int:
    """Parse a count with an optional prefix, such as "200k"."""
    return _parse_quantity(text, unit_pattern="", description="a count such as 200k, 1.5M or 80000")


def _parse_quantity(text: str, unit_pattern: str, description: str) -> int:
    if match := re.fullmatch(QUANTITY_PATTERN + unit_pattern, text.strip().lower()):
        return round(float(match["value"]) * MULTIPLIERS_BY_PREFIX[match["prefix"]])
    raise ValueError(f"expected {description}, got {text!r}")


def _parse_image_size(text: str) -> tuple[int, int]:
    if match := re.fullmatch(IMAGE_SIZE_PATTERN, text.strip()):
        return int(match["width"]), int(match["height"] or match["width"])
    raise ValueError(f"expected a size such as 1920x1080, or 256 for a square, got {text!r}")


def _parse_duration_seconds(text: str) -> float:
    if match := re.fullmatch(DURATION_PATTERN, text.strip().lower()):
        return float(match["value"]) * SECONDS_BY_UNIT[match["unit"]]
    raise ValueError(f"expected a time like 90s, 10m or 1.5h, got {text!r}")


def _parse_drawing_mode(text: str) -> "sio.DrawingMode":
    # `DrawingMode` validates the name.
    filter_name: Any
    filter_name, _, variance = text.lower().partition(":")
    return sio.DrawingMode(filter_name, float(variance) if variance else None)


def _compose_decorators(*decorators: Decorator) -> Decorator:
    """Return one decorator that has the effect of `decorators` written above a function in this order."""

    def decorate_command(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate_command


def create_size_option(default_description: str) -> Decorator:
    """Return the --size option of a command that renders images."""
    return click.option(
        "--size",
        type=_parse_image_size,
        metavar="WxH",
        help=f"Image size in pixels. One number gives a square. [default: {default_description}]",
    )


def create_vector_option(name: str, help_text: str, components: str = "X,Y,Z") -> Decorator:
    """Return an option whose value is a tuple with one float for each of the comma-separated `components`."""
    component_count = len(components.split(","))

    def parse_vector(text: str) -> tuple[float, ...]:
        with suppress(ValueError):
            values = tuple(float(value) for value in text.split(","))
            if len(values) == component_count:
                return values
        raise ValueError(f"expected {component_count} numbers as {components}, got {text!r}")

    return click.option(name, type=parse_vector, metavar=components, help=help_text)


def create_batch_options(default_suffix: str) -> Decorator:
    """Return the positional arguments and the options of a command that accepts either one scene or many."""
    return _compose_decorators(
        click.argument("paths", metavar="IN OUT | IN... --out-dir DIR", nargs=-1, required=True),
        click.option("--out-dir", metavar="DIR", help="Process many files or directories, and write the outputs here."),
        click.option("--to", metavar="FORMAT", help=f"Suffix of the outputs in --out-dir. [default: {default_suffix}]"),
        worker_options,
        click.option("--json", "as_json", is_flag=True, help="Print one line of JSON for each scene."),
    )


source_and_output_arguments = _compose_decorators(
    click.argument("source", metavar="IN"),
    click.argument("output", metavar="OUT"),
)
worker_options = _compose_decorators(
    click.option("-j", "--jobs", type=int, metavar="N", help="Number of worker processes. [default: one per core]"),
    click.option("--scheduler", metavar="ADDRESS", help="Run the jobs on the Dask cluster with this scheduler."),
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
force_option = click.option("-f", "--force", is_flag=True, help="Replace an existing output.")
time_option = click.option(
    "--time",
    "seconds",
    type=_parse_duration_seconds,
    metavar="T",
    help="Training time, as in 90s or 10m. [default: a fixed number of steps]",
)
upright_option = click.option(
    "--upright",
    is_flag=True,
    help="Rotate the scene so that its up axis is -Y, before any change to the output's axes.",
)
device_option = click.option(
    "--device",
    type=click.Choice(["auto", "cpu", "cuda"]),
    default="auto",
    help="Compute device. auto uses a GPU if one works, and otherwise the CPU.",
)
rendering_options = _compose_decorators(
    create_vector_option("--up", "Up direction. [default: the scene's]"),
    click.option("--fov", type=float, metavar="DEG", help="Vertical field of view in degrees."),
    click.option(
        "--background",
        metavar="COLOR",
        help="black, white, transparent or #rrggbb. [default: black, or a field's training background]",
    ),
    click.option("--exact", is_flag=True, help="Sample a field as its trainer did, which is far slower."),
    click.option(
        "--supersample",
        type=int,
        metavar="N",
        help="Use N x N samples per pixel. [default: 1 for an explicit camera, otherwise by image size]",
    ),
    device_option,
)
input_options = _compose_decorators(
    click.option(
        "--mode",
        type=_parse_drawing_mode,
        metavar="FILTER[:VARIANCE]",
        help="Rendering mode that IN was trained with: classic, antialiased or 2dgs. [default: from the file]",
    ),
    click.option(
        "--scales", type=click.Choice(["auto", "log", "linear"]), default="auto", help="How a PLY stores its scales."
    ),
    click.option(
        "--opacity",
        type=click.Choice(["auto", "logit", "linear", "abs"]),
        default="auto",
        help="How a PLY stores its opacities.",
    ),
    click.option(
        "--level", type=int, metavar="N", help="Level of detail to read from a streamed SOG. [default: 0, the finest]"
    ),
    click.option(
        "--axes-in", metavar="AXES", help="Directions of the +X, +Y and +Z axes of IN, as in RUB. [default: by format]"
    ),
    click.option(
        "--near", type=float, metavar="D", help="Distance at which a field's rays start. [default: from its config]"
    ),
    click.option(
        "--far", type=float, metavar="D", help="Distance at which a field's rays end. [default: from its config]"
    ),
    click.option(
        "--ndc/--no-ndc", default=None, help="Whether a NeRF is forward-facing (NDC). [default: from its config]"
    ),
    create_vector_option("--lens", "Image size and focal length of a forward-facing NeRF, in pixels.", "W,H,F"),
    click.option("--trained-on", metavar="COLOR", help="Background color that a field was trained on."),
    click.option("--dataset-frame", is_flag=True, help="Undo the transform that nerfstudio applied to the dataset."),
)
editing_options = _compose_decorators(
    click.option("--merge", multiple=True, metavar="SCENE", help="Append another scene. Can be repeated."),
    click.option("--repair", is_flag=True, help="Drop NaN and zero-filled Gaussians, and make all values finite."),
    create_vector_option("--crop", "Keep the Gaussians in the box with these opposite corners.", "X,Y,Z,X,Y,Z"),
    create_vector_option("--crop-sphere", "Keep the Gaussians in the sphere with this center and radius.", "X,Y,Z,R"),
    click.option("--min-opacity", type=float, metavar="A", help="Drop Gaussians with a lower opacity."),
    click.option(
        "--min-size", type=float, metavar="S", help="Drop Gaussians whose largest standard deviation is smaller."
    ),
    click.option(
        "--max-size", type=float, metavar="S", help="Drop Gaussians whose largest standard deviation is larger."
    ),
    click.option("--remove-floaters", is_flag=True, help="Drop isolated Gaussians."),
    click.option("--spatial-order", is_flag=True, help="Sort along a Hilbert curve, so that a box can be read alone."),
    click.option("--sh-degree", type=int, metavar="N", help="Truncate or zero-pad the SH to this degree."),
    create_vector_option("--up", "Up direction of IN. [default: from the file, otherwise -Y]"),
    click.option("--mirror", type=click.Choice("xyz", case_sensitive=False), help="Negate this coordinate."),
    click.option("--scale", type=float, metavar="S", help="Scale about the world origin."),
    create_vector_option("--rotate", "Rotate by these degrees about X, then Y, then Z."),
    create_vector_option("--translate", "Translate by this offset."),
    click.option("--recenter", is_flag=True, help="Move a distant origin, such as a georeferenced one, to zero."),
    upright_option,
)
engine_options = _compose_decorators(
    click.option(
        "--for",
        "engine",
        type=click.Choice(["unity", "unreal", "three", "playcanvas", "babylon", "cesium"], case_sensitive=False),
        help="Write a file that this engine loads, and in which the scene appears upright.",
    ),
    click.option(
        "--format-version",
        "--spz-version",
        "--sog-version",
        "version",
        type=int,
        metavar="N",
        help="SPZ 2, 3 or 4 [default: 3]; SOG 2 or 3 [default: 2].",
    ),
    click.option("--spz-inside", is_flag=True, help="Compress the Gaussians of a glTF as SPZ."),
)
output_options = _compose_decorators(
    engine_options,
    click.option("--half", is_flag=True, help="Store a field's weights as float16."),
    click.option(
        "--axes-out", metavar="AXES", help="Directions of the +X, +Y and +Z axes of OUT. [default: by format]"
    ),
    device_option,
)
