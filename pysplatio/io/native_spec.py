"""The `FormatSpec` of the native .splatio format.

The format's code is in `store`, which does not depend on `converters`, where `FormatSpec` is defined.
"""

from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from pysplatio.converters.format_spec import (
    ALL_FILTERS,
    DetectionPriority,
    FormatCapabilities,
    FormatSpec,
    QuantizerType,
    Signature,
)
from pysplatio.converters.options import ReadOptions, WriteOptions
from pysplatio.geometry.spherical_harmonics import MAX_SH_DEGREE
from pysplatio.scene import SceneSource


def _read_scene(path: Path, options: ReadOptions) -> SceneSource:
    from pysplatio.store.container import read_native

    return read_native(path)


def _write_scene(source: SceneSource, path: Path, options: WriteOptions) -> None:
    from pysplatio.store.container import write_native

    write_native(source, path, options.quantization.native_encoding if options.quantization else None)


def _measure_attribute_bytes(path: Path) -> dict[str, int]:
    from pysplatio.store.container import measure_native_attribute_bytes

    return measure_native_attribute_bytes(path)


def _read_column(path: Path, name: str, rows: slice) -> NDArray[Any] | None:
    from pysplatio.store.container import read_native_column

    return read_native_column(path, name, rows)


NATIVE_FORMAT = FormatSpec(
    name="splatio",
    suffixes=(".splatio", ".h5"),
    signatures=(Signature(DetectionPriority.MAGIC_NUMBER, rb"\x89HDF\r\n\x1a\n"),),
    content_types=("splats", "field"),
    capabilities=FormatCapabilities(
        ".splatio",
        max_sh_degree=MAX_SH_DEGREE,
        supported_filters=ALL_FILTERS,
        stores_filter_variance=True,
        stores_up_axis=True,
        stores_origin=True,
        stores_color_space=True,
    ),
    records_default_up_axis=True,
    stores_provenance=True,
    quantizer_type=QuantizerType.NATIVE,
    read_scene=_read_scene,
    write_scene=_write_scene,
    measure_attribute_bytes=_measure_attribute_bytes,
    read_column=_read_column,
)
