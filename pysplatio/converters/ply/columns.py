"""Maps the columns (properties) of a PLY's vertex element to the attributes of `Splats`."""

import re
from typing import NamedTuple

from pysplatio.converters.ply.header import PlyElement, PlyHeader, truncate_text
from pysplatio.geometry.spherical_harmonics import SH_DEGREE_BY_COEFFICIENT_COUNT
from pysplatio.runtime.errors import ContentError, ErrorCode
from pysplatio.runtime.limits import MAX_SPLAT_COUNT
from pysplatio.scene.splats import FILTER_3D_COLUMN, LINEAR_OPACITY_COLUMN, NORMAL_COLUMNS

MEAN_COLUMNS = ["x", "y", "z"]
SH_DC_COLUMNS = ["f_dc_0", "f_dc_1", "f_dc_2"]
RGB_COLUMNS = ["red", "green", "blue"]
SCALE_COLUMNS = ["scale_0", "scale_1", "scale_2"]
QUAT_COLUMNS = ["rot_0", "rot_1", "rot_2", "rot_3"]
OPACITY_COLUMN = "opacity"
SCAFFOLD_GS_COLUMNS = ["f_anchor_feat_0", "f_offset_0"]

# The canonical spelling of each extra column that has a meaning, by its normalized name.
KNOWN_EXTRA_COLUMNS = {name.lower(): name for name in (*NORMAL_COLUMNS, FILTER_3D_COLUMN, LINEAR_OPACITY_COLUMN)}
# CloudCompare exports scale_0 as scalar_scale_0, or as scalar_scal_scale_0.
CLOUDCOMPARE_PREFIX_PATTERN = re.compile(r"\A(?:scal(?:ar)?_)+")


class ColumnMapping(NamedTuple):
    """The columns of one file that make up a `Splats`. Column names are spelled as in the file.

    Attributes:
        attribute_columns: The columns of each attribute, in the attribute's memory order.
        extra_columns: The column for each key of `Splats.extras`.
        colors_are_rgb: Whether the first three columns of "sh" are RGB colors instead of SH DC coefficients.
        opacity_is_linear: Whether the column of "opacity_logits" has activated opacities.
    """

    attribute_columns: dict[str, list[str]]
    extra_columns: dict[str, str]
    colors_are_rgb: bool
    opacity_is_linear: bool


def get_sh_rest_columns(coefficient_count: int) -> list[str]:
    """Return the f_rest column names in file order. `coefficient_count` is per channel, and includes the DC term."""
    return [f"f_rest_{index}" for index in range(3 * (coefficient_count - 1))]


def is_sh_rest_column(name: str) -> bool:
    """Return whether `name` is "f_rest_" followed by an index."""
    return name.startswith("f_rest_") and name.removeprefix("f_rest_").isdecimal()


def get_attribute_columns(scale_count: int, coefficient_count: int) -> dict[str, list[str]]:
    """Return the standard column names for each attribute of `Splats`, in the attribute's memory order."""
    # A file has all f_rest coefficients of red, then of green, then of blue, whereas `Splats` has RGB triples.
    rest_columns = get_sh_rest_columns(coefficient_count)
    columns_per_channel = coefficient_count - 1
    sh_columns = list(SH_DC_COLUMNS)
    for index in range(columns_per_channel):
        sh_columns += rest_columns[index::columns_per_channel]
    return {
        "means": MEAN_COLUMNS,
        "log_scales": SCALE_COLUMNS[:scale_count],
        "quats": QUAT_COLUMNS,
        "opacity_logits": [OPACITY_COLUMN],
        "sh": sh_columns,
    }


def normalize_column_name(column: str) -> str:
    """Return a column name in lower case, without CloudCompare's prefixes."""
    name = column.lower()
    return CLOUDCOMPARE_PREFIX_PATTERN.sub("", name) if name.startswith("scal") else name


def get_vertex_element(header: PlyHeader) -> PlyElement:
    """Return the vertex element, or raise `ContentError` if it is missing, has a list property or is too large."""
    vertex = header.find_element("vertex")
    if not vertex:
        raise ContentError("the PLY header has no vertex element")
    if vertex.list_length_types:
        list_column = truncate_text(next(iter(vertex.list_length_types)))
        raise ContentError(f"the vertex column {list_column} is a list, but the columns of a Gaussian must be scalars")
    if vertex.row_count > MAX_SPLAT_COUNT:
        raise ContentError(
            f"the PLY header declares {vertex.row_count:,} Gaussians, which exceeds the limit of {MAX_SPLAT_COUNT:,}",
            code=ErrorCode.LIMIT_EXCEEDED,
        )
    return vertex


def build_column_mapping(header: PlyHeader) -> ColumnMapping:
    """Assign each vertex column to an attribute or to an extra column.

    Raises:
        ContentError: If the file does not contain Gaussians, or if a required column is missing or ambiguous.
    """
    columns = get_vertex_element(header).property_types
    # The file's columns by normalized name. Several columns can have the same normalized name.
    spellings: dict[str, list[str]] = {}
    for column in columns:
        spellings.setdefault(normalize_column_name(column), []).append(column)
    _reject_non_splat_ply(header, set(spellings))

    scale_count = 3 if SCALE_COLUMNS[2] in spellings else 2
    names_by_attribute = get_attribute_columns(scale_count, _count_sh_coefficients(set(spellings)))
    colors_are_rgb = spellings.keys().isdisjoint(SH_DC_COLUMNS) and RGB_COLUMNS[0] in spellings
    if colors_are_rgb:
        names_by_attribute["sh"][:3] = RGB_COLUMNS
    opacity_is_linear = OPACITY_COLUMN not in spellings and LINEAR_OPACITY_COLUMN in spellings
    if opacity_is_linear:
        names_by_attribute["opacity_logits"] = [LINEAR_OPACITY_COLUMN]
    required_names = [name for names in names_by_attribute.values() for name in names]
    _check_required_columns(required_names, spellings)

    attribute_columns = {
        attribute: [spellings[name][0] for name in names] for attribute, names in names_by_attribute.items()
    }
    # opacity_linear is also kept as an extra column, because a logit cannot represent an opacity above 1.
    consumed_columns = {spellings[name][0] for name in required_names if name != LINEAR_OPACITY_COLUMN}
    extra_columns = {
        KNOWN_EXTRA_COLUMNS.get(normalize_column_name(column), column): column
        for column in columns
        if column not in consumed_columns
    }
    return ColumnMapping(attribute_columns, extra_columns, colors_are_rgb, opacity_is_linear)


def _reject_non_splat_ply(header: PlyHeader, normalized_names: set[str]) -> None:
    if not normalized_names.isdisjoint(SCAFFOLD_GS_COLUMNS):
        raise ContentError(
            "the PLY has Scaffold-GS anchors instead of Gaussians, and the networks that decode them are not in it",
            code=ErrorCode.UNSUPPORTED_CONTENT,
        )
    if not normalized_names.isdisjoint({*SH_DC_COLUMNS, *SCALE_COLUMNS, *QUAT_COLUMNS}):
        return
    faces = header.find_element("face")
    if faces and faces.row_count:
        raise ContentError("the PLY is a mesh, not Gaussian splats", code=ErrorCode.NOT_A_SCENE)
    raise ContentError(
        "the PLY is a plain point cloud, not Gaussian splats",
        code=ErrorCode.NOT_A_SCENE,
        hint="a training run saves the scene in point_cloud/iteration_N/point_cloud.ply",
    )


def _count_sh_coefficients(normalized_names: set[str]) -> int:
    """Return the SH coefficient count per channel, including the DC term."""
    rest_column_count = sum(map(is_sh_rest_column, normalized_names))
    coefficient_count = rest_column_count // 3 + 1
    if rest_column_count % 3 or coefficient_count not in SH_DEGREE_BY_COEFFICIENT_COUNT:
        raise ContentError(
            f"the PLY has {rest_column_count} f_rest columns, but SH degrees 0 to 4 have 0, 9, 24, 45 or 72"
        )
    return coefficient_count


def _check_required_columns(required_names: list[str], spellings: dict[str, list[str]]) -> None:
    """Raise `ContentError` if a required column is missing, or if a required or known column appears twice."""
    missing_names = [name for name in required_names if name not in spellings]
    if missing_names:
        noun = "column" if len(missing_names) == 1 else "columns"
        raise ContentError(f"the PLY lacks the {noun} {', '.join(missing_names)}", code=ErrorCode.MISSING_COLUMN)
    for name in (*required_names, *KNOWN_EXTRA_COLUMNS):
        if len(spellings.get(name, ())) > 1:
            first_column, second_column = map(truncate_text, spellings[name][:2])
            raise ContentError(f"the columns {first_column} and {second_column} both map to {name}", hint="remove one")
