"""The rasterizer's .cu files, each with its block size and the modules that define its constants."""

from pathlib import Path

from pysplatio.kernels.cuda.source import WARP_SIZE, CudaSource
from pysplatio.renderer.splats import constants as blend_constants
from pysplatio.renderer.splats import gradient_layout, layout
from pysplatio.renderer.splats.cuda import constants

_DIRECTORY = Path(__file__).parent
# A block blends one row of a tile's cells, with one warp for each cell.
_THREADS_PER_CELL_ROW = WARP_SIZE * constants.WARP_CELLS_PER_ROW

RADIX_SORT_SOURCE = CudaSource(_DIRECTORY / "radix_sort.cu", (constants,))
INTERSECT_TILES_SOURCE = CudaSource(_DIRECTORY / "intersect_tiles.cu", (layout,))
FORWARD_SOURCE = CudaSource(_DIRECTORY / "forward.cu", (constants, blend_constants, layout), _THREADS_PER_CELL_ROW)
BACKWARD_SOURCE = CudaSource(
    _DIRECTORY / "backward.cu", (constants, blend_constants, layout, gradient_layout), _THREADS_PER_CELL_ROW
)
