"""Selects the ray marcher for a field."""

from typing import Any, Protocol

from pysplatio.fields import Field
from pysplatio.renderer.fields.cpu import CpuRayMarcher
from pysplatio.renderer.fields.hierarchical_sampling import HierarchicalRayMarcher
from pysplatio.renderer.view import View


class RayMarcher(Protocol):
    """Renders views of one field."""

    def render_view(self, view: View) -> tuple[Any, Any, Any]:
        """Return the float32 color (H, W, 3), alpha (H, W) and depth (H, W), as NumPy or CuPy arrays."""
        ...


def create_ray_marcher(field: Field, device: str, exact: bool) -> RayMarcher:
    """Return a marcher for `device`, "cpu" or "cuda". With `exact`, it samples rays as the field's trainer did."""
    if exact:
        return HierarchicalRayMarcher(field, device)
    if device == "cuda":
        from pysplatio.renderer.fields.cuda import CudaRayMarcher

        return CudaRayMarcher(field)
    return CpuRayMarcher(field)
