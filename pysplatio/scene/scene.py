"""A scene: Gaussians or a radiance field, with its rendering mode, coordinate frame and metadata."""

import dataclasses
import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, get_args

from numpy.typing import NDArray

from pysplatio.geometry.color import ColorSpace
from pysplatio.geometry.vectors import Float3, parse_float3
from pysplatio.runtime.errors import UsageError
from pysplatio.scene.camera import DEFAULT_UP, Camera
from pysplatio.scene.splats import Splats, validate_column

if TYPE_CHECKING:
    from pysplatio.fields import Field

FilterType = Literal["classic", "antialiased", "2dgs"]
# One-dimensional columns of equal length, by name.
ColumnTable = dict[str, NDArray[Any]]

# Beyond this many scene units from zero, float32 positions are coarser than 1e-4 units.
MAX_FLOAT32_OFFSET = 1024
# In square pixels.
DEFAULT_FILTER_VARIANCES = {"classic": 0.3, "antialiased": 0.1, "2dgs": 0.3}


@dataclass(frozen=True, init=False)
class DrawingMode:
    """The screen-space filter that a scene was trained with, and must therefore be rendered with.

    Attributes:
        filter: The type of filter.

            - "classic" dilates each projected Gaussian, as the original 3DGS and gsplat's default do.
            - "antialiased" also lowers the opacity to compensate for the dilation, as Mip-Splatting does.
            - "2dgs" marks the surfels of 2D Gaussian Splatting. They are rendered as flat 3D Gaussians with the
              classic filter.
        variance: The variance that is added to the diagonal of each projected covariance, in square pixels (gsplat's
            `eps2d`). If None is passed, it is 0.1 for "antialiased" and 0.3 for the other filters. gsplat trains its
            antialiased mode with 0.3.

    Raises:
        UsageError: If `filter` is unknown, or `variance` is negative or not finite.
    """

    filter: FilterType
    variance: float

    def __init__(self, filter: FilterType = "classic", variance: float | None = None) -> None:
        if filter not in get_args(FilterType):
            raise UsageError(f"the mode's filter must be one of {', '.join(get_args(FilterType))}, got {filter!r}")
        if variance is None:
            variance = DEFAULT_FILTER_VARIANCES[filter]
        if not 0 <= variance < math.inf:
            raise UsageError(f"the mode's variance must be finite and at least 0, got {variance}")
        object.__setattr__(self, "filter", filter)
        object.__setattr__(self, "variance", float(variance))


@dataclass(eq=False)
class Scene:
    """Gaussians or a radiance field, with everything that is needed to render and save them.

    The attributes may be reassigned. They are validated on construction, and again when the scene is rendered or
    saved.

    Attributes:
        splats: The Gaussians. There are none if the scene holds a field.
        mode: The screen-space filter that the Gaussians must be rendered with.
        color_space: The color space in which the scene was trained and is blended: "srgb" or "linear".
        up: The up direction in world coordinates, of any nonzero length. The default, (0, -1, 0), also stands for
            "unknown", so transforms leave it unchanged.
        origin: A float64 offset in scene units: the world coordinates of the Gaussians are `splats.means + origin`.
            It lets georeferenced scenes keep their precision with float32 means.
        cameras: The cameras that belong to the scene, usually those of the training photos, in world coordinates.
        provenance: JSON-compatible data about where the scene came from. The comments of a source file are under
            the key "comments".
        tables: The source file's other tables, by name. Each maps column names to numeric arrays of shape (M,).
        field: The radiance field (NeRF), or None for a scene of Gaussians.

    Raises:
        UsageError: If an attribute has an invalid type, shape or value, or the scene has both Gaussians and a field.
    """

    splats: Splats = dataclasses.field(default_factory=Splats.create_empty)
    mode: DrawingMode = dataclasses.field(default_factory=DrawingMode)
    color_space: ColorSpace = "srgb"
    up: Float3 = DEFAULT_UP
    origin: Float3 = (0.0, 0.0, 0.0)
    cameras: list[Camera] = dataclasses.field(default_factory=list, repr=False)
    provenance: dict[str, Any] = dataclasses.field(default_factory=dict, repr=False)
    tables: dict[str, ColumnTable] = dataclasses.field(default_factory=dict, repr=False)
    field: "Field | None" = None

    def __post_init__(self) -> None:
        if not isinstance(self.splats, Splats):
            raise UsageError(
                f"splats must be a Splats object, got {type(self.splats).__name__}",
                hint="pass a Field as Scene(field=...)",
            )
        if self.field and len(self.splats):
            raise UsageError("a scene must hold either splats or a field, not both")
        if not isinstance(self.mode, DrawingMode):
            raise UsageError(f"mode must be a DrawingMode, got {self.mode!r}")
        if self.color_space not in get_args(ColorSpace):
            raise UsageError(f"color_space must be srgb or linear, got {self.color_space!r}")
        self.up = parse_float3(self.up, "up")
        self.origin = parse_float3(self.origin, "origin")
        if not any(self.up):
            raise UsageError("up must not be zero")
        self.tables = {name: _validate_table(table) for name, table in self.tables.items()}

    def copy_and_validate(self) -> "Scene":
        """Validate and convert the attributes again, including any that were assigned after construction.

        Returns:
            A shallow copy, which shares the arrays that needed no conversion.

        Raises:
            UsageError: If an attribute of the scene or of its `splats` is invalid.
        """
        return replace(self, splats=replace(self.splats))


def validate_scene_argument(scene: object) -> Scene:
    """Return a validated shallow copy of a public function's `scene` argument, or raise `UsageError`."""
    if not isinstance(scene, Scene):
        raise UsageError(f"scene must be a Scene, got {type(scene).__name__}", hint="wrap Splats as Scene(splats)")
    return scene.copy_and_validate()


def _validate_table(table: ColumnTable) -> ColumnTable:
    row_count = max(map(len, table.values()), default=0)
    return {name: validate_column(name, column, row_count) for name, column in table.items()}
