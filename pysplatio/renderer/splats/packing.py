"""Packs Gaussians into the AoSoA layout that the kernels read, once for all frames.

An AoSoA (array of structures of arrays) block holds LANE_COUNT Gaussians, as one run of LANE_COUNT floats for each
component. `layout` gives the order of the components.
"""

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np

from pysplatio.kernels import kernel
from pysplatio.kernels.dtypes import Floats, allocate_aligned
from pysplatio.kernels.simd import LANE_COUNT
from pysplatio.renderer.splats import layout
from pysplatio.runtime.threads import parallel_map, split_into_slices
from pysplatio.scene import Splats
from pysplatio.scene.activation import ActivatedSplats, Repair, activate_splats

PACKING_ROWS_PER_JOB = 1024 * LANE_COUNT


@dataclass(frozen=True)
class PackedSplats:
    """Activated Gaussians in AoSoA blocks. The padding, and the slots of dropped rows, have an opacity of 0.

    Attributes:
        padded_count: The number of slots, which is a multiple of LANE_COUNT.
        sh_degree: The SH degree.
        geometry: Flat, with GEOMETRY_COMPONENT_COUNT floats for each slot.
        sh: Flat, with 3 * (sh_degree + 1) ** 2 floats for each slot.
        repair_counts: The number of rows that activation repaired or dropped, by cause.
    """

    padded_count: int
    sh_degree: int
    geometry: Floats
    sh: Floats
    repair_counts: Counter[Repair]


@kernel
def pack_aosoa_blocks(
    rows: Floats, row_count: int, column_count: int, packed: Floats, first_component: int, component_count: int
) -> None:
    """Copy the columns of `rows`, (row_count, column_count), to the components from `first_component` on.

    `packed` holds `component_count` floats for each row, with `row_count` rounded up to a multiple of LANE_COUNT.
    """
    for first_row in range(0, row_count, LANE_COUNT):
        for column in range(column_count):
            source = first_row * column_count + column
            target = first_row * component_count + (first_component + column) * LANE_COUNT
            for lane in range(min(LANE_COUNT, row_count - first_row)):
                packed[target + lane] = rows[source + lane * column_count]


def pack_splats(splats: Splats) -> PackedSplats:
    """Activate and pack stored Gaussians. It works in chunks, so the activated scene is never in memory at once."""
    packed = _allocate_packed_splats(splats)

    def pack_chunk(slots: slice) -> Counter[Repair]:
        activated, repair_counts = activate_splats(splats[slots])
        _fill_slots(packed, slots, activated)
        return repair_counts

    for repair_counts in parallel_map(pack_chunk, split_into_slices(packed.padded_count, PACKING_ROWS_PER_JOB)):
        packed.repair_counts.update(repair_counts)
    return packed


def pack_activated_splats(splats: ActivatedSplats) -> PackedSplats:
    """Pack Gaussians that are already activated. Row i goes to slot i."""
    packed = _allocate_packed_splats(splats)
    _fill_slots(packed, slice(None), splats)
    return packed


def unpack_aosoa_blocks(packed: Floats, row_count: int) -> Floats:
    """Return a copy of an AoSoA array as (row_count, component count). `row_count` must be positive."""
    blocks = packed.reshape(_count_blocks(row_count), -1, LANE_COUNT)
    component_count = blocks.shape[1]
    return blocks.transpose(0, 2, 1).copy().reshape(-1, component_count)[:row_count]


def unpack_activated_splats(geometry: Floats, sh: Floats, row_count: int) -> ActivatedSplats:
    """Invert `pack_activated_splats`."""
    first_columns = [layout.SCALE, layout.QUAT, layout.OPACITY]
    columns = np.split(unpack_aosoa_blocks(geometry, row_count), first_columns, axis=1)
    means, scales, quats, opacities = map(np.ascontiguousarray, columns)
    sh_rows = unpack_aosoa_blocks(sh, row_count)
    return ActivatedSplats(means, scales, quats, opacities[:, 0], sh_rows.reshape(row_count, -1, 3))


def _count_blocks(row_count: int) -> int:
    return -(-row_count // LANE_COUNT)


def _allocate_packed_splats(splats: Splats | ActivatedSplats) -> PackedSplats:
    padded_count = _count_blocks(len(splats)) * LANE_COUNT
    return PackedSplats(
        padded_count=padded_count,
        sh_degree=splats.sh_degree,
        geometry=allocate_aligned(padded_count * layout.GEOMETRY_COMPONENT_COUNT, np.float32),
        sh=allocate_aligned(padded_count * 3 * splats.sh.shape[1], np.float32),
        repair_counts=Counter(),
    )


def _fill_slots(packed: PackedSplats, slots: slice, splats: ActivatedSplats) -> None:
    """Write `splats` to the first of `slots`, which starts a block, and zeros to the slots that are left."""
    geometry = packed.geometry.reshape(packed.padded_count, -1)[slots]
    sh = packed.sh.reshape(packed.padded_count, -1)[slots]
    row_count = len(splats)
    full_block_row_count = row_count // LANE_COUNT * LANE_COUNT
    geometry[full_block_row_count:] = 0
    sh[full_block_row_count:] = 0
    _pack_attribute(splats.means, geometry, layout.MEAN)
    _pack_attribute(splats.scales, geometry, layout.SCALE)
    _pack_attribute(splats.quats, geometry, layout.QUAT)
    _pack_attribute(splats.opacities, geometry, layout.OPACITY)
    _pack_attribute(splats.sh, sh, 0)


def _pack_attribute(attribute: Floats, packed: Floats, first_component: int) -> None:
    rows = np.ascontiguousarray(attribute, np.float32)
    pack_aosoa_blocks(rows, len(rows), math.prod(rows.shape[1:]), packed, first_component, packed.shape[1])
