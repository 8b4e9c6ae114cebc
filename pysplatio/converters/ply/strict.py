"""Strict PLY: the subset of the format that the importers of game engines and viewers accept."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from pysplatio.converters.format_spec import ALL_FILTERS, FormatCapabilities
from pysplatio.converters.lossy_export import LossyExport
from pysplatio.converters.ply.columns import (
    OPACITY_COLUMN,
    RGB_COLUMNS,
    build_column_mapping,
    get_vertex_element,
    normalize_column_name,
)
from pysplatio.converters.ply.header import read_ply_header
from pysplatio.runtime.errors import StrPath
from pysplatio.scene import Scene, SceneSource, Splats
from pysplatio.scene.splats import NORMAL_COLUMNS, compute_clamped_log_scales, compute_clamped_logits
from pysplatio.scene.streaming import filter_rows


def create_strict_source(source: SceneSource, inria_layout: bool) -> SceneSource:
    """Return a source of only finite Gaussians with three scales, and log a warning about what was dropped.

    Args:
        source: The scene to write.
        inria_layout: Whether to match the original trainer's header: add zero normals, and reset the metadata that
            would need a comment.
    """
    capabilities = FormatCapabilities(
        "a strict PLY",
        supported_filters=("classic",) if inria_layout else ALL_FILTERS,
        stores_filter_variance=not inria_layout,
        stores_up_axis=True,
    )
    metadata = Scene() if inria_layout else Scene(mode=source.metadata.mode, up=source.metadata.up)
    normal_columns = NORMAL_COLUMNS if inria_layout else ()
    with LossyExport(source, capabilities) as export:

        def convert_block(block: Scene) -> Scene:
            activated = export.prepare_splats(block.splats)
            splats = Splats(
                means=activated.means,
                log_scales=compute_clamped_log_scales(activated.scales),
                quats=activated.quats,
                opacity_logits=compute_clamped_logits(activated.opacities),
                sh=activated.sh,
                extras=dict.fromkeys(normal_columns, np.zeros(len(activated), np.float32)),
            )
            return replace(metadata, splats=splats)

        strict_source = filter_rows(source, convert_block)
        export.finalize_statistics()
    return strict_source


def list_strict_ply_violations(path: StrPath) -> list[str]:
    """Return a noun phrase for each feature of a PLY's header that strict importers reject."""
    with Path(path).open("rb") as file:
        header = read_ply_header(file)
        file.seek(0)
        has_carriage_returns = b"\r" in file.read(header.byte_count)
    dtype_codes = get_vertex_element(header).property_types.values()
    attribute_columns = build_column_mapping(header).attribute_columns
    mapped_columns = [column for columns in attribute_columns.values() for column in columns]
    is_violated = {
        "the ASCII encoding": header.encoding == "ascii",
        "the big-endian encoding": header.encoding == "binary_big_endian",
        "the CRLF line endings": has_carriage_returns,
        "the columns that are not float32": any(dtype_code[1:] != "f4" for dtype_code in dtype_codes),
        "the non-standard column names": any(normalize_column_name(column) != column for column in mapped_columns),
        "the missing third scale": len(attribute_columns["log_scales"]) == 2,
        "the RGB color columns": normalize_column_name(attribute_columns["sh"][0]) == RGB_COLUMNS[0],
        "the opacity_linear column": normalize_column_name(attribute_columns["opacity_logits"][0]) != OPACITY_COLUMN,
        "the elements other than vertex": len(header.elements) > 1,
    }
    return [violation for violation in is_violated if is_violated[violation]]
