"""What an evaluator does to a point before the network encodes it.

Fields use four coordinate spaces:

- Scene space is that of the `Scene`, relative to its origin.
- Model space is the trainer's. `Field.to_model` maps scene space to it.
- Marching space is where rays are straight and density is measured. It is normalized device coordinates (NDC) under
  the "ndc" warp, and model space otherwise.
- Contracted space is marching space mapped into the cube [-2, 2]³. Under the "contraction" warp, it is the input of
  the network.
"""

from dataclasses import dataclass
from typing import NamedTuple

from pysplatio.fields.validation import CellMask, set_frozen_fields, validate_aabb, validate_cell_mask
from pysplatio.kernels.dtypes import Doubles
from pysplatio.runtime.errors import ErrorCode, UsageError

MAX_SUPPORT_LEVEL_COUNT = 16


@dataclass(frozen=True, eq=False)
class SupportGrid:
    """The trainer's own occupancy cascade. Cells that are not set were never trained, and have zero density.

    Attributes:
        cells: Shape (levels, x, y, z). Level 0 fills `box`. Each later level has twice the extent and the same center.
        box: The minimum and maximum corners of level 0 in marching space, shape (2, 3).
    """

    cells: CellMask
    box: Doubles

    def __post_init__(self) -> None:
        set_frozen_fields(
            self,
            cells=validate_cell_mask(self.cells, 4, "support.cells"),
            box=validate_aabb(self.box, "support.box"),
        )
        if len(self.cells) > MAX_SUPPORT_LEVEL_COUNT:
            raise UsageError(
                f"support.cells must have at most {MAX_SUPPORT_LEVEL_COUNT} levels, got {len(self.cells)}",
                code=ErrorCode.LIMIT_EXCEEDED,
            )


class PositionWarp(NamedTuple):
    """The mapping from marching space to the input of a network.

    Attributes:
        is_contracted: Whether the network takes points in contracted space.
        support: The cells outside which the density is zero, or None if there is no such restriction.
    """

    is_contracted: bool
    support: SupportGrid | None
