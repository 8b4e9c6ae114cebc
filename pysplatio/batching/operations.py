"""The operations that a batch can run, and the validation of their options before any job starts.

Each operation is imported when it is needed, so that a conversion does not load the renderer.
"""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

from pysplatio.converters.options import ReadOptions

Options = TypeVar("Options")
# The value of each parameter of an operation, by name. The read options are a dictionary named "reading".
Arguments = Mapping[str, Any]


class BatchOperation(NamedTuple):
    """A command that can be applied to many scenes.

    Attributes:
        default_suffix: The suffix of its outputs, without a dot. It is empty if the operation writes nothing.
        import_function: Returns the command's public function.
        check_arguments: Builds the option objects that the command builds, which raises the same errors.
    """

    default_suffix: str
    import_function: Callable[[], Callable[..., Any]]
    check_arguments: Callable[[Arguments], None] | None = None


def _build_options(factory: Callable[..., Options], arguments: Arguments) -> Options:
    """Call `factory` with the arguments that it has parameters for."""
    return factory(**{name: arguments[name] for name in inspect.signature(factory).parameters if name in arguments})


def _import_convert() -> Callable[..., Any]:
    from pysplatio.operations.convert import convert

    return convert


def _check_convert_arguments(arguments: Arguments) -> None:
    from pysplatio.io.saving import build_write_options

    _build_options(build_write_options, arguments)


def _import_compress() -> Callable[..., Any]:
    from pysplatio.operations.compress import compress

    return compress


def _check_compress_arguments(arguments: Arguments) -> None:
    from pysplatio.io.saving import build_write_options
    from pysplatio.operations.compress import CompressionOptions, check_compression_output

    write_options = _build_options(build_write_options, arguments)
    check_compression_output(arguments["output"], write_options, _build_options(CompressionOptions, arguments))


def _import_render_file() -> Callable[..., Any]:
    from pysplatio.operations.render import render_file

    return render_file


def _check_render_arguments(arguments: Arguments) -> None:
    from pysplatio.operations.render import CameraOptions, check_image_outputs
    from pysplatio.operations.render_options import RenderOptions

    render_options = _build_options(RenderOptions, arguments)
    camera_options = _build_options(CameraOptions, arguments)
    check_image_outputs(arguments["output"], arguments["depth"], render_options, camera_options)


def _import_turntable() -> Callable[..., Any]:
    from pysplatio.operations.turntable import turntable

    return turntable


def _check_turntable_arguments(arguments: Arguments) -> None:
    from pysplatio.operations.render_options import RenderOptions
    from pysplatio.operations.turntable import TurntableOptions, select_video_format

    _build_options(TurntableOptions, arguments)
    select_video_format(arguments["output"], _build_options(RenderOptions, arguments))


def _import_validate() -> Callable[..., Any]:
    from pysplatio.operations.validate import validate

    return validate


BATCH_OPERATIONS = {
    "convert": BatchOperation("splatio", _import_convert, _check_convert_arguments),
    "compress": BatchOperation("splatio", _import_compress, _check_compress_arguments),
    "render": BatchOperation("png", _import_render_file, _check_render_arguments),
    "turntable": BatchOperation("mp4", _import_turntable, _check_turntable_arguments),
    "validate": BatchOperation("", _import_validate),
}


def check_operation_options(operation: str, output_pattern: str | None, options: dict[str, Any]) -> None:
    """Validate `options` once for the whole batch, instead of failing for each scene.

    `output_pattern`, such as "out/*.spz", stands for the outputs. It is None if the operation writes nothing.

    Raises:
        TypeError: If the operation does not have one of the keywords.
        UsageError: If a value is invalid.
    """
    batch_operation = BATCH_OPERATIONS[operation]
    signature = inspect.signature(batch_operation.import_function())
    paths = ["source"] if output_pattern is None else ["source", output_pattern]
    bound_arguments = signature.bind(*paths, **options)
    bound_arguments.apply_defaults()
    # The workers may be on other machines, so this one need not have the device.
    arguments: Arguments = bound_arguments.arguments | {"device": "cpu"}
    ReadOptions(**arguments.get("reading", {}))
    if batch_operation.check_arguments:
        batch_operation.check_arguments(arguments)
