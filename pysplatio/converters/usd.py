"""Reads and writes OpenUSD's ParticleField3DGaussianSplat prims, using Pixar's usd-core package (`pxr`).

A Y-up stage is mapped to a scene's axes as glTF is, by a rotation of 180 degrees about Z. A Z-up stage keeps its
coordinates, and becomes a scene whose up axis is +Z.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pysplatio.converters.input_checks import check_splat_count, resolve_referenced_file
from pysplatio.converters.json_fields import translate_parse_errors
from pysplatio.converters.lossy_export import LossyExport
from pysplatio.converters.options import ReadOptions, WriteOptions
from pysplatio.converters.usd_spec import USD_CAPABILITIES, USD_FORMAT
from pysplatio.geometry.spherical_harmonics import MAX_SH_DEGREE
from pysplatio.kernels.dtypes import Floats
from pysplatio.runtime.atomic_files import create_temporary_directory
from pysplatio.runtime.errors import ContentError, ErrorCode
from pysplatio.runtime.limits import (
    MAX_USDZ_BYTES,
    USD_BASE_CPU_SECONDS,
    USD_BASE_MEMORY_BYTES,
    USD_FILE_BYTES_PER_CPU_SECOND,
    USD_MEMORY_BYTES_PER_FILE_BYTE,
)
from pysplatio.runtime.log import format_count, log_warning
from pysplatio.runtime.processes import WorkerProcess, WorkerTerminatedError, set_resource_limits
from pysplatio.scene import Scene, SceneSource, Splats
from pysplatio.scene.activation import ActivatedSplats
from pysplatio.scene.editing import merge
from pysplatio.scene.splats import compute_clamped_log_scales, compute_clamped_logits
from pysplatio.scene.transform import transform

SPLAT_PRIM_TYPE = "ParticleField3DGaussianSplat"
SH_DEGREE_ATTRIBUTE = "radiance:sphericalHarmonicsDegree"
SH_COEFFICIENTS_ATTRIBUTE = "radiance:sphericalHarmonicsCoefficients"
# The schema has a float16 variant of each array attribute, whose name has this suffix.
FLOAT16_ATTRIBUTE_SUFFIX = "h"

Z_UP = (0.0, 0.0, 1.0)
Y_UP_TO_SCENE = np.diag([-1.0, -1.0, 1.0, 1.0])
# The position, scales, quaternion and opacity of a Gaussian are 11 float32 values.
BASE_BYTES_PER_GAUSSIAN = 44
BYTES_PER_SH_COEFFICIENT = 12
# A prim's extent contains each Gaussian out to this many standard deviations.
EXTENT_STANDARD_DEVIATIONS = 3


@contextmanager
def _import_pxr() -> Iterator[Any]:
    """Yield the `pxr` package, and convert the errors that it raises in the block to `ContentError`."""
    try:
        import pxr.Sdf
        import pxr.Tf
        import pxr.Usd
        import pxr.UsdGeom
        import pxr.UsdVol
        import pxr.Vt
    except ImportError:
        raise ContentError(
            "USD needs the usd extra",
            code=ErrorCode.MISSING_DEPENDENCY,
            hint='run pip install ".[usd]", or pip install usd-core',
        ) from None
    try:
        yield pxr
    except pxr.Tf.ErrorException as error:
        cause = "the USD file is damaged"
        # USD's message can quote bytes from the file that are not valid UTF-8.
        with suppress(UnicodeError):
            usd_message = " ".join(error.args[0].commentary.split())
            cause = f"the USD library reported an error: {usd_message[:200]}"
        raise ContentError(cause) from None
    except UnicodeError:
        raise ContentError(
            "the USD file is damaged: a string is not valid UTF-8", code=ErrorCode.CORRUPT_FILE
        ) from None


def read_usd(path: Path, options: ReadOptions) -> SceneSource:
    """Load the visible splat prims of a stage as one scene, with their transforms applied. Cameras are not read."""
    # USD selects its parser by the suffix.
    if path.suffix.lower() not in USD_FORMAT.suffixes:
        raise ContentError(
            f"the file is USD, which cannot be read with the suffix {path.suffix!r}",
            code=ErrorCode.UNSUPPORTED_CONTENT,
            hint="rename the file to end in .usd, or in .usdz if it is a package",
        )
    reader_process = _get_reader_process(os.getpid())
    try:
        scene, camera_count = reader_process.call_function(_read_stage, path.resolve(), bool(options.axes_in))
    except WorkerTerminatedError as error:
        raise ContentError(
            f"the USD file is damaged: the reader process ended with {error}", code=ErrorCode.CORRUPT_FILE
        ) from None
    if camera_count:
        log_warning(f"omitted {format_count(camera_count, 'USD camera')}", path=path)
    return SceneSource.from_scene(scene)


@cache
def _get_reader_process(parent_process_id: int) -> WorkerProcess:
    """Return the process that isolates Pixar's reader, which can crash on a damaged file.

    `parent_process_id` is the cache key, so that a forked child does not use its parent's worker.
    """
    return WorkerProcess(quiet=True)


def _read_stage(path: Path, has_explicit_axes: bool) -> tuple[Scene, int]:
    """Return the scene and the number of cameras on the stage. This function runs in the reader process.

    With `has_explicit_axes`, the stage's up axis is ignored, because the caller converts the axes.
    """
    with _import_pxr() as pxr, translate_parse_errors("the USD stage"):
        layers = _open_layers(pxr, path)
        stored_bytes = sum(Path(layer.realPath).stat().st_size for layer in layers)
        stage = pxr.Usd.Stage.Open(layers[0])
        is_z_up = pxr.UsdGeom.GetStageUpAxis(stage) == "Z" and not has_explicit_axes
        stage_to_scene = np.eye(4) if is_z_up or has_explicit_axes else Y_UP_TO_SCENE
        time_code = pxr.Usd.TimeCode.EarliestTime()

        prim_scenes = []
        camera_count = 0
        splat_count = 0
        for prim in stage.Traverse(pxr.Usd.TraverseInstanceProxies()):
            prim_type = prim.GetTypeName()
            if prim_type == "Camera":
                camera_count += 1
            if prim_type != SPLAT_PRIM_TYPE or pxr.UsdGeom.Imageable(prim).ComputeVisibility(time_code) == "invisible":
                continue
            # USD's matrices multiply row vectors.
            prim_to_stage = np.array(pxr.UsdGeom.Xformable(prim).ComputeLocalToWorldTransform(time_code)).T
            prim_scene = transform(Scene(_read_prim_splats(prim, time_code)), stage_to_scene @ prim_to_stage)
            prim_scenes.append(prim_scene)
            splat_count = check_splat_count(splat_count + len(prim_scene.splats), stored_bytes)

    if not prim_scenes:
        raise ContentError(f"the USD stage has no visible {SPLAT_PRIM_TYPE} prim", code=ErrorCode.NOT_A_SCENE)
    scene = merge(prim_scenes)
    if is_z_up:
        scene = replace(scene, up=Z_UP)
    return scene, camera_count


def _open_layers(pxr: Any, root_path: Path) -> list[Any]:
    """Open the root layer, which is returned first, and all the layers that it depends on.

    A dependency is opened only after its path is known to be inside the referring layer's directory. The limits on this
    process's memory and CPU time grow with the total size of the files.
    """
    layer_paths = [root_path]
    layers = []
    total_bytes = 0
    # The list grows during the iteration, which makes this a breadth-first search.
    for layer_path in layer_paths:
        total_bytes += layer_path.stat().st_size
        set_resource_limits(
            USD_BASE_MEMORY_BYTES + USD_MEMORY_BYTES_PER_FILE_BYTE * total_bytes,
            USD_BASE_CPU_SECONDS + total_bytes // USD_FILE_BYTES_PER_CPU_SECOND,
        )
        layer = pxr.Sdf.Layer.FindOrOpen(str(layer_path))
        if not layer:
            raise ContentError(f"the USD library cannot open the layer {layer_path.name}")
        layers.append(layer)
        for asset_name in layer.GetCompositionAssetDependencies():
            # A reference within the same layer has an empty asset name.
            if not asset_name:
                continue
            if layer_path.suffix.lower() == ".usdz":
                raise ContentError(
                    f"the USDZ package is composed of several layers, such as {asset_name[:80]!r}",
                    code=ErrorCode.UNSUPPORTED_CONTENT,
                    hint="flatten the package first",
                )
            dependency_path = resolve_referenced_file(layer_path.parent, asset_name).resolve()
            if dependency_path not in layer_paths:
                layer_paths.append(dependency_path)
    return layers


def _read_prim_splats(prim: Any, time_code: Any) -> Splats:
    """Read the Gaussians of a splat prim, in the prim's coordinates."""
    means = _read_array_attribute(prim, time_code, "positions", row_count=None, default=(0, 0, 0))
    sh_degree = prim.GetAttribute(SH_DEGREE_ATTRIBUTE).Get(time_code)
    if sh_degree not in range(MAX_SH_DEGREE + 1):
        raise ContentError(
            f"the USD attribute {SH_DEGREE_ATTRIBUTE} must be in [0, {MAX_SH_DEGREE}], got {str(sh_degree)[:40]}"
        )
    splat_count = len(means)
    coefficient_count = (sh_degree + 1) ** 2

    def read_attribute(name: str, default: ArrayLike, rows_per_splat: int = 1) -> Floats:
        return _read_array_attribute(prim, time_code, name, splat_count * rows_per_splat, default)

    log_scales = compute_clamped_log_scales(read_attribute("scales", default=(1, 1, 1)))
    quats = np.roll(read_attribute("orientations", default=(0, 0, 0, 1)), 1, axis=1)  # From xyzw to wxyz.
    opacity_logits = compute_clamped_logits(read_attribute("opacities", default=1))
    sh = read_attribute(SH_COEFFICIENTS_ATTRIBUTE, default=(0, 0, 0), rows_per_splat=coefficient_count)
    return Splats(means, log_scales, quats, opacity_logits, sh.reshape(splat_count, coefficient_count, 3))


def _read_array_attribute(prim: Any, time_code: Any, name: str, row_count: int | None, default: ArrayLike) -> Floats:
    """Read the first `row_count` elements of an attribute or of its float16 variant, or all elements if that is None.

    As the schema specifies, every element is `default` if the attribute is missing or too short. The result is float32,
    and has the shape (row_count, *default.shape).
    """
    min_row_count = row_count or 0
    element_shape = np.shape(default)
    for variant_name in (name, name + FLOAT16_ATTRIBUTE_SUFFIX):
        values = prim.GetAttribute(variant_name).Get(time_code)
        if values is None or len(values) == 0 or len(values) < min_row_count:
            continue
        array = np.array(values, np.float32)[:row_count]
        if array.shape[1:] != element_shape:
            raise ContentError(
                f"the elements of the USD attribute {variant_name} must have shape {element_shape}, "
                f"got {array.shape[1:]}"
            )
        return array
    return np.full((min_row_count, *element_shape), default, np.float32)


def write_usd(source: SceneSource, path: Path, options: WriteOptions) -> None:
    """Write a stage with one splat prim. The prim's transform converts the axes, so the means are unchanged."""
    if options.suffix == ".usdz":
        _check_usdz_size(source)
    is_z_up = source.metadata.up == Z_UP
    capabilities = USD_CAPABILITIES._replace(stores_up_axis=is_z_up)
    with _import_pxr() as pxr, LossyExport(source, capabilities) as export:
        splats = export.splats
        stage = pxr.Usd.Stage.CreateInMemory()
        pxr.UsdGeom.SetStageUpAxis(stage, "Z" if is_z_up else "Y")
        pxr.UsdGeom.SetStageMetersPerUnit(stage, 1)
        particle_field = pxr.UsdVol.ParticleField3DGaussianSplat.Define(stage, "/Splats")
        stage.SetDefaultPrim(particle_field.GetPrim())
        if not is_z_up and not options.has_explicit_axes:
            # This scale is the rotation of 180 degrees about Z, without the rounding error of a sine and a cosine.
            particle_field.AddScaleOp().Set((-1, -1, 1))
        if any(export.metadata.origin):
            particle_field.AddTranslateOp().Set(export.metadata.origin)
        _set_splat_attributes(pxr, particle_field, splats)
        _export_stage(pxr, stage, path, options.suffix)


def _check_usdz_size(source: SceneSource) -> None:
    coefficient_count = source.metadata.splats.sh.shape[1]
    byte_count = source.row_count * (BASE_BYTES_PER_GAUSSIAN + BYTES_PER_SH_COEFFICIENT * coefficient_count)
    if byte_count > MAX_USDZ_BYTES:
        raise ContentError(
            f"a USDZ file holds at most 4 GB, and the scene needs {byte_count:,} bytes",
            code=ErrorCode.UNREPRESENTABLE,
            hint="lower --sh-degree (in Python, sh_degree), or write .usdc",
        )


def _set_splat_attributes(pxr: Any, particle_field: Any, splats: ActivatedSplats) -> None:
    def make_vec3f_array(values: ArrayLike) -> Any:
        return pxr.Vt.Vec3fArray.FromNumpy(np.ascontiguousarray(values, np.float32).reshape(-1, 3))

    particle_field.CreatePositionsAttr(make_vec3f_array(splats.means))
    particle_field.CreateScalesAttr(make_vec3f_array(splats.scales))
    # USD's quaternion arrays are in xyzw order.
    particle_field.CreateOrientationsAttr(pxr.Vt.QuatfArray.FromNumpy(np.roll(splats.quats, -1, axis=1)))
    particle_field.CreateOpacitiesAttr(pxr.Vt.FloatArray.FromNumpy(splats.opacities))
    particle_field.CreateRadianceSphericalHarmonicsDegreeAttr(splats.sh_degree)
    sh_attribute = particle_field.CreateRadianceSphericalHarmonicsCoefficientsAttr(make_vec3f_array(splats.sh))
    sh_primvar = pxr.UsdGeom.Primvar(sh_attribute)
    sh_primvar.SetInterpolation("vertex")
    sh_primvar.SetElementSize(splats.sh.shape[1])
    if len(splats):
        radii = EXTENT_STANDARD_DEVIATIONS * splats.scales.max(axis=1, keepdims=True).astype(np.float64)
        aabb_min = (splats.means - radii).min(axis=0)
        aabb_max = (splats.means + radii).max(axis=0)
        particle_field.CreateExtentAttr(make_vec3f_array([aabb_min, aabb_max]))


def _export_stage(pxr: Any, stage: Any, path: Path, suffix: str) -> None:
    """Write `stage` to `path` in the encoding for `suffix`."""
    # USD selects the encoding by the file's suffix, which the temporary output path does not have.
    with create_temporary_directory() as directory:
        layer_path = Path(directory, "scene.usda" if suffix == ".usda" else "scene.usdc")
        stage.GetRootLayer().Export(str(layer_path))
        if suffix != ".usdz":
            shutil.copyfile(layer_path, path)
            return
        package_path = Path(directory, "scene.usdz")
        with pxr.Sdf.ZipFileWriter.CreateNew(str(package_path)) as package_writer:
            package_writer.AddFile(str(layer_path), layer_path.name)
        shutil.copyfile(package_path, path)
