"""The options that are passed to the reader and the writer of every scene format."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypedDict, get_args

from pysplatio.geometry.color import Background, parse_background_color
from pysplatio.geometry.vectors import Float3
from pysplatio.runtime.devices import Device, check_device
from pysplatio.runtime.errors import UsageError
from pysplatio.scene import DrawingMode
from pysplatio.scene.transform import build_axes_matrix

ScaleEncoding = Literal["auto", "log", "linear"]
OpacityEncoding = Literal["auto", "logit", "linear", "abs"]


class ReadKeywords(TypedDict, total=False):
    """The fields of `ReadOptions`, as the type of `**reading` in the signatures of public functions."""

    mode: DrawingMode | None
    scales: ScaleEncoding
    opacity: OpacityEncoding
    level: int | None
    axes_in: str | None
    near: float | None
    far: float | None
    ndc: bool | None
    lens: tuple[float, float, float] | None
    trained_on: Background | None
    dataset_frame: bool


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """Settings that supply or override what an input file does not record.

    Public functions that read a scene accept these fields as keyword arguments.

    Attributes:
        mode: The rendering mode that the scene was trained with. It overrides the mode in the file.
        scales: How a PLY stores its scales. "auto" infers this from the values.
        opacity: How a PLY stores its opacities. "auto" infers this from the values. "abs" is the absolute-value
            activation of Taming 3DGS.
        level: The level of detail to read from a streamed SOG. Level 0, the default, is the finest.
        axes_in: The directions of the input's +X, +Y and +Z axes, such as "RUB". The default depends on the format.
        near: The distance at which a field's rays start.
        far: The distance at which a field's rays end.
        ndc: Whether a NeRF is forward-facing, and was trained in normalized device coordinates (NDC).
        lens: The image width, image height and focal length, in pixels, of the camera that defines the NDC.
        trained_on: The background color that a field was trained on.
        dataset_frame: Whether to undo the transform that nerfstudio applied to the dataset, so that the scene is in
            the dataset's coordinates.

    Raises:
        UsageError: If a value is invalid.
    """

    mode: DrawingMode | None = None
    scales: ScaleEncoding = "auto"
    opacity: OpacityEncoding = "auto"
    level: int | None = None
    axes_in: str | None = None
    near: float | None = None
    far: float | None = None
    ndc: bool | None = None
    lens: tuple[float, float, float] | None = None
    trained_on: Background | None = None
    dataset_frame: bool = False

    def __post_init__(self) -> None:
        _check_choice("scales", self.scales, get_args(ScaleEncoding))
        _check_choice("opacity", self.opacity, get_args(OpacityEncoding))
        near = self.near or 0
        far = math.inf if self.far is None else self.far
        if not 0 <= near < far:
            raise UsageError(f"near must be in [0, far), got near={self.near}, far={self.far}")
        if self.lens is not None and not (len(self.lens) == 3 and all(0 < value < math.inf for value in self.lens)):
            raise UsageError(f"lens must be a positive width, height and focal length, got {self.lens}")
        if self.axes_in:
            build_axes_matrix(self.axes_in)
        if self.trained_on is not None:
            parse_background_color(self.trained_on)

    @property
    def background(self) -> Float3 | None:
        """`trained_on` as sRGB values in [0, 1], or None if it is not set."""
        return None if self.trained_on is None else parse_background_color(self.trained_on)

    @property
    def has_field_overrides(self) -> bool:
        """Whether an option is set that applies only to radiance fields."""
        return any(value is not None for value in (self.near, self.far, self.ndc, self.lens, self.trained_on))

    def list_format_specific_options(self) -> list[str]:
        """Return the names of the options that are set, and that a format must list in its `read_option_names`."""
        is_set = {"scales": self.scales != "auto", "opacity": self.opacity != "auto", "level": bool(self.level)}
        return [name for name in is_set if is_set[name]]


def _check_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise UsageError(f"{name} must be one of {', '.join(choices)}, got {value!r}")


class QuantizationSettings(NamedTuple):
    """The instructions of `compress` to a writer, whose rows are then already repaired, rounded and ordered.

    Attributes:
        max_compression: Whether to use the slowest and strongest lossless compression.
        native_encoding: For the native format, the `EncodedSplats` to store, or the quantization step of each of a
            field's arrays.
        position_fractional_bits: For SPZ, the preferred number of fractional bits of the fixed-point positions.
        position_steps: For SOG, the distance by which each Gaussian may be moved, in world units. Shape (N,).
        palette_weights: For SOG's SH palette, the cost in bits of a unit of each Gaussian's squared error. Shape (N,).
        centroid_cost_bits: For SOG's SH palette, the cost in bits of one more centroid.
        sh_step: For SOG's SH palette, the coarsest quantization step that a centroid may have.
        coarser_lods: For streamed SOG, a scene and its settings for each level of detail after the finest.
    """

    max_compression: bool = False
    native_encoding: Any = None
    position_fractional_bits: int | None = None
    position_steps: Any = None
    palette_weights: Any = None
    centroid_cost_bits: float = 0
    sh_step: float = 0
    coarser_lods: Sequence[tuple[Any, "QuantizationSettings"]] = ()

    def select_rows(self, rows: Any) -> "QuantizationSettings":
        """Return the SOG settings for the Gaussians that `rows`, an index array or a slice, selects."""
        return self._replace(position_steps=self.position_steps[rows], palette_weights=self.palette_weights[rows])


@dataclass(frozen=True)
class WriteOptions:
    """How to write one output. `io.saving.build_write_options` resolves a command's keywords into these fields.

    Attributes:
        suffix: The format suffix of the output, in lower case. A writer sees only the name of a temporary file.
        version: The format version to write, or 0 if the format has no versions.
        engine: The key in `ENGINE_PROFILES` of the engine that must load the file, or None.
        inria_layout: For PLY, whether to write exactly the columns and the header of the original 3DGS trainer.
        axes_out: The directions of the file's +X, +Y and +Z axes, if the caller chose them.
        spz_inside: For glTF, whether to store the Gaussians as SPZ.
        half: Whether to store a field's weights as float16.
        device: The device for the k-means clustering of SOG.
        force: Whether an existing output may be replaced.
        quantization: The settings that `compress` chose, or None.

    Raises:
        UsageError: If `axes_out` or `device` is invalid.
        DeviceError: If `device` is "cuda" and there is no usable GPU.
    """

    suffix: str
    version: int = 0
    engine: str | None = None
    inria_layout: bool = False
    axes_out: str | None = None
    spz_inside: bool = False
    half: bool = False
    device: Device = "auto"
    force: bool = False
    quantization: QuantizationSettings | None = None

    def __post_init__(self) -> None:
        if self.axes_out:
            build_axes_matrix(self.axes_out)
        check_device(self.device)

    @property
    def strict(self) -> bool:
        """Whether the writer must omit everything that an engine's importer might reject."""
        return bool(self.engine)

    @property
    def has_explicit_axes(self) -> bool:
        """Whether the caller chose the file's axes, in which case the writer must not rotate the scene."""
        return bool(self.axes_out)
