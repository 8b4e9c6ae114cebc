"""The `FormatSpec` of the 3D Gaussian Splatting PLY."""

from pathlib import Path

from pysplatio.converters.format_spec import (
    ALL_FILTERS,
    DetectionPriority,
    DiscoveryRules,
    FormatCapabilities,
    FormatSpec,
    QuantizerType,
    Signature,
    compute_fixed_attribute_bytes,
)
from pysplatio.converters.options import ReadOptions, WriteOptions
from pysplatio.geometry.spherical_harmonics import MAX_SH_DEGREE
from pysplatio.scene import Camera, SceneSource


def _read_scene(path: Path, options: ReadOptions) -> SceneSource:
    from pysplatio.converters.ply.reader import read_ply

    return read_ply(path, options)


def _write_scene(source: SceneSource, path: Path, options: WriteOptions) -> None:
    from pysplatio.converters.ply.writer import write_ply

    write_ply(source, path, options)


def _measure_attribute_bytes(path: Path) -> dict[str, int]:
    source = _read_scene(path, ReadOptions())
    return compute_fixed_attribute_bytes(source, positions=12, scales=12, rotations=16, opacity=4, color=12, sh_value=4)


def _read_directory_cameras(directory: Path) -> list[Camera]:
    from pysplatio.converters.checkpoints.run_directories import load_optional_cameras

    return load_optional_cameras(directory / "cameras.json")


def _list_strict_violations(path: Path) -> list[str]:
    from pysplatio.converters.ply.strict import list_strict_ply_violations

    return list_strict_ply_violations(path)


PLY_FORMAT = FormatSpec(
    name="ply",
    suffixes=(".ply",),
    signatures=(Signature(DetectionPriority.MAGIC_NUMBER, rb"(?i)(\xef\xbb\xbf)?\s*ply[ \t]*[\r\n]"),),
    # The output directory of the original 3DGS trainer.
    discovery=DiscoveryRules(
        marker_patterns=(r"point_cloud/iteration_\d+/point_cloud\.ply",),
        member_patterns=(r"point_cloud/.*", r"sparse/.*", r"input\.ply", r"chkpnt\d+\.pth"),
    ),
    capabilities=FormatCapabilities(
        "PLY",
        max_sh_degree=MAX_SH_DEGREE,
        supported_filters=ALL_FILTERS,
        stores_filter_variance=True,
        stores_up_axis=True,
        stores_origin=True,
        stores_color_space=True,
    ),
    records_default_up_axis=True,
    read_option_names=("scales", "opacity"),
    quantizer_type=QuantizerType.FLOAT32,
    read_scene=_read_scene,
    write_scene=_write_scene,
    measure_attribute_bytes=_measure_attribute_bytes,
    read_directory_cameras=_read_directory_cameras,
    list_strict_violations=_list_strict_violations,
)
