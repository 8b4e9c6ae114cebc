"""The `info` command, which summarizes a scene file from its metadata."""

from typing import TYPE_CHECKING, Any

from pysplatio.converters.options import ReadOptions
from pysplatio.io.attribute_sizes import measure_stored_bytes
from pysplatio.io.loading import open_scene
from pysplatio.io.remote import stage_input
from pysplatio.runtime.errors import StrPath

if TYPE_CHECKING:
    from pysplatio.fields import Field


def info(path: StrPath) -> dict[str, Any]:
    """Summarize a scene file. The Gaussians are not read, so this is fast even for a large local file.

    Args:
        path: The path or fsspec URL of the scene, as for `load`.

    Returns:
        A dictionary that can be serialized as JSON, with these keys.

        - `path`, `format`, `bytes`: the path, the name of the detected format, and the size of the scene's files.
        - `count`, `sh_degree`: the number of Gaussians, and their SH degree.
        - `filter`, `filter_variance`: the scene's `DrawingMode`.
        - `color_space`, `up`, `origin`, `provenance`: the attributes of the same names of `Scene`.
        - `extras`: the dtype name of each extra column.
        - `cameras`, `tables`: the number of cameras, and the names of the tables.
        - `field`: None for Gaussians. For a radiance field, a dictionary of `encoding`, `layers` (their number),
          `parameters` (their number), `precision`, `warp`, `ndc`, `near`, `far`, `samples` (per ray, in each pass),
          `bounds`, `background` and `occupancy` (the shape of the stored occupancy grid, or None).

    Raises:
        FileError: If the file is missing, damaged or in an unsupported format.
    """
    with stage_input(path) as local_path:
        source, _, format_spec = open_scene(local_path, ReadOptions())
        byte_count = measure_stored_bytes(local_path)
    metadata = source.metadata
    return {
        "path": str(path),
        "format": format_spec.name,
        "bytes": byte_count,
        "field": _summarize_field(metadata.field) if metadata.field else None,
        "count": source.row_count,
        "sh_degree": metadata.splats.sh_degree,
        "filter": metadata.mode.filter,
        "filter_variance": metadata.mode.variance,
        "color_space": metadata.color_space,
        "up": list(metadata.up),
        "origin": list(metadata.origin),
        "extras": {name: column.dtype.name for name, column in metadata.splats.extras.items()},
        "cameras": len(metadata.cameras),
        "tables": list(metadata.tables),
        "provenance": metadata.provenance,
    }


def _summarize_field(field: "Field") -> dict[str, Any]:
    from pysplatio.fields import HashGrid

    return {
        "encoding": "hash grid" if isinstance(field.network.position, HashGrid) else "frequencies",
        "layers": len(field.network.layers),
        "parameters": sum(network.parameter_count for network in (field.network, *field.proposals)),
        "precision": field.network.layers["density"].weight.dtype.name,
        "warp": field.warp,
        "ndc": list(field.ndc) if field.warp == "ndc" else None,
        "near": field.sampling.near,
        "far": field.sampling.far,
        "samples": list(field.sampling.counts),
        "bounds": field.bounds.tolist(),
        "background": list(field.background),
        "occupancy": list(field.occupancy.cells.shape) if field.occupancy else None,
    }
