"""Radiance fields: their description and weights, their evaluation on both devices, and their occupancy grids.

Every supported checkpoint family is converted to the same description, so one evaluator per device runs them all.
"""

from pysplatio.fields.field import Field, OccupancyGrid
from pysplatio.fields.network import Frequencies, Harmonics, HashGrid, Layer, Network
from pysplatio.fields.sampling import Sampling
from pysplatio.fields.warp import SupportGrid

__all__ = [
    "Field",
    "Frequencies",
    "Harmonics",
    "HashGrid",
    "Layer",
    "Network",
    "OccupancyGrid",
    "Sampling",
    "SupportGrid",
]
