"""The device-independent interface for evaluating a network."""

from typing import Any, Protocol

from numpy.typing import NDArray

from pysplatio.fields.network import Network
from pysplatio.fields.warp import PositionWarp
from pysplatio.kernels.dtypes import Floats


class FieldEvaluator(Protocol):
    """A network that has been prepared for inference on one device."""

    def query_points(self, points: NDArray[Any], directions: NDArray[Any] | None = None) -> tuple[Floats, Floats]:
        """Evaluate the network. All arrays are on the host.

        Args:
            points: Positions in marching space, shape (3, N).
            directions: View directions as the network takes them, shape (3, N), or None to skip the color layers.

        Returns:
            The density per unit of marching space, shape (N,), and the RGB color, shape (3, N). The color is
            meaningless if `directions` is None.
        """
        ...


def create_evaluator(network: Network, warp: PositionWarp, device: str = "cpu") -> FieldEvaluator:
    """Prepare `network` for inference on `device`, which is "cpu" or "cuda"."""
    # The implementations import CuPy and LLVM, which commands such as `info` must not pay for.
    if device == "cuda":
        from pysplatio.fields.cuda import CudaFieldEvaluator

        return CudaFieldEvaluator(network, warp)

    from pysplatio.fields.cpu import CpuFieldEvaluator

    return CpuFieldEvaluator(network, warp)
