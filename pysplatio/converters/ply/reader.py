"""Reads a 3D Gaussian Splatting PLY."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pysplatio.converters.options import ReadOptions
from pysplatio.converters.ply import sharp
from pysplatio.converters.ply.activation_detection import PROBE_ROW_COUNT, detect_activated_attributes, may_be_activated
from pysplatio.converters.ply.ascii_body import AsciiBodyReader
from pysplatio.converters.ply.binary_body import BinaryBodyReader
from pysplatio.converters.ply.body import BodyReader
from pysplatio.converters.ply.columns import ColumnMapping, build_column_mapping, get_vertex_element
from pysplatio.converters.ply.comments import infer_filter, parse_comments
from pysplatio.converters.ply.header import PlyElement, PlyHeader, read_ply_header, truncate_text
from pysplatio.converters.ply.records import ColumnGroup, RecordCopier
from pysplatio.geometry.spherical_harmonics import rgb_to_sh_dc
from pysplatio.geometry.vectors import parse_float3
from pysplatio.kernels.dtypes import Doubles
from pysplatio.runtime.log import format_count, log_warning
from pysplatio.scene import Scene, SceneSource, Splats
from pysplatio.scene.scene import MAX_FLOAT32_OFFSET, ColumnTable
from pysplatio.scene.splats import FILTER_3D_COLUMN, compute_log_scales, logit

# Positions of this magnitude or more, like NaN positions, are ignored when the origin is estimated.
MAX_VALID_COORDINATE = 1e30
# Floating-point RGB columns range from 0 to 255 if a value exceeds this, and otherwise from 0 to 1.
MAX_UNIT_RANGE_COLOR = 8


def read_ply(path: Path, options: ReadOptions) -> SceneSource:
    """Open a PLY as a source that reads its Gaussians on demand.

    Raises:
        ContentError: If the file is malformed or does not contain Gaussians.
    """
    body: BodyReader
    with path.open("rb") as file:
        header = read_ply_header(file)
        mapping = build_column_mapping(header)
        body = AsciiBodyReader(path, header) if header.encoding == "ascii" else BinaryBodyReader(path, header, file)
    vertex = get_vertex_element(header)
    vertex_reader = _VertexReader(body, vertex, mapping)

    default_filter = infer_filter(
        scale_count=len(mapping.attribute_columns["log_scales"]),
        has_filter_3d=FILTER_3D_COLUMN in mapping.extra_columns,
    )
    declared = parse_comments(header.comments, default_filter)
    tables = _read_tables(path, header, body)
    color_space = sharp.pop_color_space(tables)
    cameras = sharp.pop_cameras(tables)
    header_texts = {"comments": header.comments, "obj_info": header.obj_info}
    metadata = Scene(
        vertex_reader.template,
        mode=declared.mode,
        color_space=color_space,
        up=declared.up,
        origin=parse_float3(vertex_reader.origin, "origin"),
        cameras=cameras,
        provenance={key: lines for key, lines in header_texts.items() if lines},
        tables=tables,
    )

    if mapping.opacity_is_linear:
        options = replace(options, opacity="linear")
    needs_detection = "auto" in (options.scales, options.opacity) and not declared.is_pre_activation
    if needs_detection and may_be_activated(vertex_reader.build_probe_splats()):
        options = _detect_encodings(path, SceneSource(metadata, vertex.row_count, vertex_reader.read_rows), options)

    def read_rows(rows: slice) -> Splats:
        return _invert_activations(vertex_reader.read_rows(rows), options)

    return SceneSource(metadata, vertex.row_count, read_rows)


class _VertexReader:
    """Reads vertex records into `Splats`, with the scales and opacities as the file stores them.

    Attributes:
        template: `Splats` without rows, with the shapes and dtypes of the file's attributes and extra columns.
        origin: The offset that is subtracted from the positions. Shape (3,).
    """

    def __init__(self, body: BodyReader, vertex: PlyElement, mapping: ColumnMapping) -> None:
        self._body = body
        self._vertex = vertex
        self._mapping = mapping
        self._probe_records = body.read_records(vertex, slice(PROBE_ROW_COUNT))
        self.origin = _estimate_origin(self._probe_records, mapping)

        extras = {name: np.empty(0, vertex.dtype[column]) for name, column in mapping.extra_columns.items()}
        sh_columns = mapping.attribute_columns["sh"]
        self.template = Splats.create_empty(len(mapping.attribute_columns["log_scales"]), len(sh_columns) // 3, extras)
        self._max_color_value = None
        if mapping.colors_are_rgb:
            self._max_color_value = _infer_max_color_value(self._probe_records, sh_columns[:3])

    def build_probe_splats(self) -> Splats:
        """Return the first rows, with only `log_scales` and `opacity_logits` initialized."""
        splats = self.template.allocate_rows(len(self._probe_records))
        for attribute in ("log_scales", "opacity_logits"):
            columns = [self._probe_records[column] for column in self._mapping.attribute_columns[attribute]]
            with np.errstate(all="ignore"):
                getattr(splats, attribute).flat = np.array(columns).T
        return splats

    def read_rows(self, rows: slice) -> Splats:
        mapping = self._mapping
        splats = self.template.allocate_rows(rows.stop - rows.start)
        attributes = splats.get_attributes()
        groups = [ColumnGroup(mapping.attribute_columns[name], array) for name, array in attributes.items()]
        groups += [ColumnGroup([mapping.extra_columns[name]], array) for name, array in splats.extras.items()]
        copier = RecordCopier(self._vertex.dtype, groups)
        has_origin = self.origin.any()

        def copy_block(records: NDArray[Any], block: slice) -> None:
            copier.copy_from_records(records, block)
            if has_origin:
                with np.errstate(all="ignore"):
                    splats.means[block] = _extract_positions(records, mapping) - self.origin

        self._body.read_blocks(self._vertex, rows, copy_block)
        if self._max_color_value:
            with np.errstate(all="ignore"):
                splats.sh[:, 0] = rgb_to_sh_dc(splats.sh[:, 0] / self._max_color_value)
        return splats


def _extract_positions(records: NDArray[Any], mapping: ColumnMapping) -> Doubles:
    """Return the (N, 3) positions of `records` in world coordinates."""
    return np.stack([records[name] for name in mapping.attribute_columns["means"]], axis=1, dtype=np.float64)


def _estimate_origin(probe_records: NDArray[Any], mapping: ColumnMapping) -> Doubles:
    """Return a point near the scene if its 64-bit positions are too far from zero for float32, and otherwise zero."""
    if all(probe_records.dtype[name].itemsize < 8 for name in mapping.attribute_columns["means"]):
        return np.zeros(3)
    positions = _extract_positions(probe_records, mapping)
    positions = positions[(np.abs(positions) < MAX_VALID_COORDINATE).all(axis=1)]
    if (positions == positions.astype(np.float32)).all():
        return np.zeros(3)
    center: Doubles = np.median(positions, axis=0).round()
    return center if np.abs(center).max() >= MAX_FLOAT32_OFFSET else np.zeros(3)


def _infer_max_color_value(probe_records: NDArray[Any], rgb_columns: list[str]) -> float:
    """Return the value that represents full intensity in the RGB columns."""
    dtype = probe_records.dtype[rgb_columns[0]]
    if dtype.kind == "f":
        exceeds_unit_range = any((probe_records[name] > MAX_UNIT_RANGE_COLOR).any() for name in rgb_columns)
        return 255 if exceeds_unit_range else 1
    is_uint16 = dtype.kind == "u" and dtype.itemsize == 2
    return 65535 if is_uint16 else 255


def _read_tables(path: Path, header: PlyHeader, body: BodyReader) -> dict[str, ColumnTable]:
    """Read every non-empty element other than the vertex element."""
    vertex = header.find_element("vertex")
    tables = {}
    for element in header.elements:
        if element is vertex or not element.row_count or not element.property_types:
            continue
        if element.list_length_types:
            omitted_rows = format_count(element.row_count, f"{truncate_text(element.name)} row")
            log_warning(f"omitted {omitted_rows}, because a scene cannot store list properties", path=path)
        else:
            records = body.read_records(element)
            tables[element.name] = {name: records[name] for name in element.property_types}
    return tables


def _detect_encodings(path: Path, stored_source: SceneSource, options: ReadOptions) -> ReadOptions:
    """Return `options` with "auto" changed to "linear" for each attribute that the file stores activated."""
    activated = detect_activated_attributes(stored_source.iter_blocks())
    if activated.scales and options.scales == "auto":
        log_warning(
            "the scales appear to be activated, and were read as linear; "
            'if they are log scales, use --scales log (in Python, scales="log")',
            path=path,
        )
        options = replace(options, scales="linear")
    if activated.opacities and options.opacity == "auto":
        log_warning(
            "the opacities are all in [0, 1], and were read as linear; "
            'if they are logits, use --opacity logit (in Python, opacity="logit")',
            path=path,
        )
        options = replace(options, opacity="linear")
    return options


def _invert_activations(splats: Splats, options: ReadOptions) -> Splats:
    """Convert the stored values in `splats` to log scales and opacity logits, and return the same object."""
    if options.scales == "linear":
        splats.log_scales = compute_log_scales(splats.log_scales)
    if options.opacity == "linear":
        splats.opacity_logits = logit(splats.opacity_logits)
    elif options.opacity == "abs":
        splats.opacity_logits = logit(np.abs(splats.opacity_logits))
    return splats
