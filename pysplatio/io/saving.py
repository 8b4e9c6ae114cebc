"""Saves scenes to local paths and URLs, in any registered format."""

from dataclasses import replace
from pathlib import Path

from pysplatio.converters.format_spec import FormatSpec
from pysplatio.converters.options import QuantizationSettings, WriteOptions
from pysplatio.geometry.vectors import Float3
from pysplatio.io.engine_profiles import LoaderProfile, adapt_scene_to_engine, get_loader_profile
from pysplatio.io.overwrite_checks import check_levels_preserved, list_removable_files, overwrites_source
from pysplatio.io.registry import find_format_suffix, get_formats_by_suffix, list_writable_suffixes
from pysplatio.io.remote import get_file_name, stage_output
from pysplatio.runtime.atomic_directories import write_multi_file_output
from pysplatio.runtime.atomic_files import check_output_path, create_output_file, flush_to_disk
from pysplatio.runtime.devices import Device, with_cpu_fallback
from pysplatio.runtime.errors import StrPath, UsageError, add_path_to_errors
from pysplatio.scene import Scene, SceneSource
from pysplatio.scene.camera import DEFAULT_UP
from pysplatio.scene.editing import with_sh_degree
from pysplatio.scene.transform import SCENE_AXES, build_axes_matrix, transform


@with_cpu_fallback
def save(
    scene: Scene,
    path: StrPath,
    *,
    engine: str | None = None,
    version: int | None = None,
    axes_out: str | None = None,
    spz_inside: bool = False,
    half: bool = False,
    device: Device = "auto",
    force: bool = False,
) -> None:
    """Write a scene atomically, and log a warning that lists whatever the format cannot store.

    Args:
        scene: The scene to write. It is not modified.
        path: The output file or fsspec URL. Its suffix selects the format.
        engine: One of "unity", "unreal", "three", "playcanvas", "babylon" and "cesium". The file is then restricted
            to what that engine loads, and the scene appears upright in it.
        version: The format version, for SPZ (2, 3 or 4) and SOG (2 or 3).
        axes_out: The directions of the file's +X, +Y and +Z axes, such as "RUB". The default depends on the format
            and the engine.
        spz_inside: For glTF, whether to compress the Gaussians as SPZ.
        half: Whether to store a field's weights as float16.
        device: The device for the k-means clustering of SOG: "cpu", "cuda" or "auto".
        force: Whether to replace an existing output.

    Raises:
        UsageError: If an argument is invalid or does not apply to the format, if the output exists and `force` is
            not set, or if the output is the streamed SOG that `scene` was loaded from and would lose levels of detail.
        FileError: If the output cannot be written, or the format cannot represent the scene.
        DeviceError: If `device` is "cuda" and there is no usable GPU.
    """
    options = build_write_options(
        path,
        engine=engine,
        version=version,
        axes_out=axes_out,
        spz_inside=spz_inside,
        half=half,
        device=device,
        force=force,
    )
    with stage_output(path, force) as local_path:
        writer = SceneWriter(local_path, options)
        source = SceneSource.from_scene(scene)
        check_levels_preserved(path, writer.format_spec, [scene])
        writer.write_scene(source)


def build_write_options(
    output: StrPath,
    *,
    engine: str | None = None,
    version: int | None = None,
    axes_out: str | None = None,
    spz_inside: bool = False,
    half: bool = False,
    device: Device = "auto",
    force: bool = False,
) -> WriteOptions:
    """Validate the keywords of `save` against the format of `output` and the engine, and resolve their defaults.

    Only the name of `output` is used, so it need not exist.
    """
    suffix = _get_output_suffix(output)
    format_spec = get_formats_by_suffix()[suffix]
    loader = get_loader_profile(engine, output, suffix, version) if engine else LoaderProfile()
    if version is not None:
        _check_version(output, format_spec, version)
    if spz_inside and "spz_inside" not in format_spec.write_option_names:
        raise UsageError(f"spz_inside=True does not apply to the {format_spec.name} format", path=output)
    preferred_versions = loader.versions or format_spec.versions or (0,)
    return WriteOptions(
        suffix,
        version=version or preferred_versions[0],
        engine=engine,
        inria_layout=loader.requires_sh_padding,
        axes_out=axes_out,
        spz_inside=spz_inside or loader.requires_spz_inside,
        half=half,
        device=device,
        force=force,
    )


def _get_output_suffix(output: StrPath) -> str:
    suffix = find_format_suffix(get_file_name(output))
    writable_suffixes = list_writable_suffixes()
    if suffix not in writable_suffixes:
        cause = f"{suffix} can be read but not written" if suffix else "the suffix is not that of a scene format"
        raise UsageError(cause, path=output, hint=f"use one of {', '.join(writable_suffixes)}")
    return suffix


def _check_version(output: StrPath, format_spec: FormatSpec, version: int) -> None:
    if not format_spec.versions:
        raise UsageError(f"version={version} does not apply to the {format_spec.name} format", path=output)
    if version not in format_spec.versions:
        supported_versions = ", ".join(map(str, sorted(format_spec.versions)))
        raise UsageError(f"version must be one of {supported_versions}, got {version}", path=output)


class SceneWriter:
    """Writes scenes to one local output. The constructor checks the path, so that a command fails before its work.

    Attributes:
        path: The output file, or the index file of a multi-file output.
        options: The result of `build_write_options` for this output.
        format_spec: The format of the output.
    """

    def __init__(self, path: StrPath, options: WriteOptions) -> None:
        self.path = path
        self.options = options
        self.format_spec = get_formats_by_suffix()[options.suffix]
        self._loader = get_loader_profile(options.engine, path, options.suffix) if options.engine else None
        # The directory of a multi-file output is created if it is missing.
        if self.format_spec.write_scene or Path(path).parent.is_dir():
            check_output_path(path, options.force)

    @property
    def max_sh_degree(self) -> int:
        """The highest SH degree that the format stores and the engine loads."""
        format_degree = self.format_spec.get_capabilities(self.options.version).max_sh_degree
        return min(format_degree, self._loader.max_sh_degree) if self._loader else format_degree

    def overwrites_source(self, *sources: Scene | StrPath) -> bool:
        """Return whether writing replaces or removes a file that one of the local `sources` is read from."""
        paths = [source for source in sources if not isinstance(source, Scene)]
        return any(overwrites_source(Path(self.path), self.format_spec, path) for path in paths)

    def write_scene(self, source: SceneSource, durable: bool = False) -> None:
        """Transform `source` for the output and write it.

        Set `durable` if the output replaces its own source. The data is then flushed to disk before the rename, so
        that a power failure cannot destroy the only copy.
        """
        self._check_content_type(source.metadata)
        transformed_source, _ = self.transform_for_output(self._prepare_field(source))
        self.write_transformed_scene(transformed_source, durable)

    def transform_for_output(self, source: SceneSource) -> tuple[SceneSource, Float3]:
        """Adapt `source` to the engine and transform it to the file's axes. Also return the up vector in those axes."""
        engine_axes = self._loader.axes if self._loader else None
        axes = (self.options.axes_out or engine_axes or self.format_spec.axes).upper()
        scene_to_file = build_axes_matrix(axes).T
        with add_path_to_errors(self.path):
            if self.options.engine and self._loader:
                source = adapt_scene_to_engine(source, self.options.engine, self._loader, axes)
            up = tuple(scene_to_file @ source.metadata.up)
            if axes == SCENE_AXES:
                return source, up
            source = source.apply_edit(lambda block: transform(block, scene_to_file))
            # `transform` leaves a default up vector unchanged, although it is wrong in the new axes.
            if source.metadata.up == DEFAULT_UP and self.format_spec.records_default_up_axis:
                source = replace(source, metadata=replace(source.metadata, up=tuple(scene_to_file @ DEFAULT_UP)))
            return source, up

    def write_transformed_scene(
        self, source: SceneSource, durable: bool = False, quantization: QuantizationSettings | None = None
    ) -> None:
        """Write a source that `transform_for_output` returned, or that `compress` derived from one."""
        options = replace(self.options, quantization=quantization)
        if quantization and options.inria_layout:
            # Compression may have lowered the SH degree that `transform_for_output` padded.
            source = source.apply_edit(lambda block: with_sh_degree(block, self.max_sh_degree))
        if self.format_spec.write_files:
            with add_path_to_errors(self.path):
                files = self.format_spec.write_files(source, options)
            previous_files = list_removable_files(Path(self.path), self.format_spec)
            write_multi_file_output(Path(self.path), files, previous_files, options.force, durable)
        elif self.format_spec.write_scene:
            with create_output_file(self.path, options.force) as temporary_path:
                self.format_spec.write_scene(source, temporary_path, options)
                if durable:
                    flush_to_disk(temporary_path)

    def _check_content_type(self, metadata: Scene) -> None:
        suffix = self.options.suffix
        if metadata.field:
            if "field" not in self.format_spec.content_types:
                field_suffixes = [
                    field_suffix
                    for field_suffix, format_spec in get_formats_by_suffix().items()
                    if "field" in format_spec.content_types
                ]
                raise UsageError(
                    f"{suffix} cannot store a field",
                    path=self.path,
                    hint=f"use one of {', '.join(field_suffixes)}, or convert the field to Gaussians with `bake`",
                )
        elif self.options.half:
            raise UsageError("half=True is only for fields, and the scene consists of Gaussians", path=self.path)
        elif "splats" not in self.format_spec.content_types:
            raise UsageError(f"{suffix} is only for fields, and the scene consists of Gaussians", path=self.path)

    def _prepare_field(self, source: SceneSource) -> SceneSource:
        field = source.metadata.field
        if not field:
            return source
        from pysplatio.fields.occupancy_grid import get_occupancy_grid
        from pysplatio.fields.serialization import convert_field_to_float16

        # This caches the grid on the field, so that it is stored with the weights.
        get_occupancy_grid(field)
        if not self.options.half:
            return source
        return SceneSource.from_scene(replace(source.metadata, field=convert_field_to_float16(field)))
