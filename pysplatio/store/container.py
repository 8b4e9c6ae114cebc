"""Reads and writes a .splatio file: the scene's metadata, and the one object that holds its Gaussians or its field."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import h5py
from numpy.typing import NDArray

from pysplatio.runtime.errors import ContentError, ErrorCode, UsageError
from pysplatio.scene import Scene, SceneSource, Splats
from pysplatio.store import metadata
from pysplatio.store.datasets import read_rows
from pysplatio.store.groups import (
    ENCODING_TYPE_ATTRIBUTE,
    ENCODING_VERSION_ATTRIBUTE,
    check_group_encoding,
    create_subgroup,
    get_group_member,
    open_subgroup,
    read_numeric_attribute,
    read_text_attribute,
    reject_external_data,
    write_encoding_attributes,
    write_text_attribute,
)
from pysplatio.store.splats import StoredSplats, read_spatial_index, write_splats

SCENE_ENCODING = "splatio-scene"
# The format allows a list of objects, named by index. This release writes and reads exactly one.
OBJECT_NAME = "0"
# The oldest HDF5 layout in which all metadata, including the chunk index, is checksummed.
HDF5_LIBVER_BOUNDS = ("v110", "v110")
# The category under which the size of each of `StoredSplats.attribute_datasets` is reported, in the same order.
SPLAT_SIZE_CATEGORIES = ("positions", "scales", "rotations", "opacity", "color and sh")


class _DeferredErrorFile(io.FileIO):
    """A file that hides write errors, such as a full disk, until it is closed, because HDF5 cannot recover from one."""

    _deferred_error: OSError | None = None

    def write(self, data: Any) -> int:
        remaining = memoryview(data).cast("B")
        byte_count = len(remaining)
        try:
            while remaining and not self._deferred_error:
                remaining = remaining[super().write(remaining) :]
        except OSError as error:
            self._deferred_error = error
        return byte_count

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self._deferred_error = self._deferred_error or error
            return size or 0

    def __exit__(self, *_: object) -> None:
        self.close()
        if self._deferred_error:
            raise self._deferred_error


def write_native(source: SceneSource, path: Path, native_encoding: Any = None) -> None:
    """Write `source` to `path`.

    `native_encoding` comes from `compress`. For a field, it is the quantization step of each array. Otherwise, it is
    the `EncodedSplats` to store instead of the source's rows.
    """
    scene = source.metadata
    with _DeferredErrorFile(path, "w+") as stream, h5py.File(stream, "w", libver=HDF5_LIBVER_BOUNDS) as file:
        write_encoding_attributes(file, SCENE_ENCODING)
        _write_scene_metadata(file, scene)
        objects = create_subgroup(file, "objects", "list")
        if scene.field:
            from pysplatio.store.fields import write_field

            write_field(objects, OBJECT_NAME, scene.field, native_encoding or {})
        elif native_encoding:
            from pysplatio.store.coded.storage import write_encoded_splats

            write_encoded_splats(objects, OBJECT_NAME, native_encoding, scene.mode)
        else:
            write_splats(objects, OBJECT_NAME, source)


def _write_scene_metadata(file: Any, scene: Scene) -> None:
    write_text_attribute(file, "color_space", scene.color_space)
    file.attrs["up"] = scene.up
    file.attrs["origin"] = scene.origin
    if scene.provenance:
        metadata.write_json(file, "provenance", scene.provenance)
    if scene.cameras:
        metadata.write_cameras(file, scene.cameras)
    if scene.tables:
        metadata.write_tables(file, scene.tables)


def _read_scene_metadata(file: Any) -> Scene:
    return Scene(
        color_space=read_text_attribute(file, "color_space"),  # type: ignore[arg-type]
        up=read_numeric_attribute(file, "up", (3,)),
        origin=read_numeric_attribute(file, "origin", (3,)),
        cameras=metadata.read_cameras(file) if "cameras" in file else [],
        provenance=metadata.read_json(file, "provenance", dict) if "provenance" in file else {},
        tables=metadata.read_tables(file) if "tables" in file else {},
    )


class _SceneObject(NamedTuple):
    """The object of an open scene file: the member `name` of the HDF5 group `parent`, in `file`, read from `path`."""

    path: Path
    file: Any
    parent: Any
    name: str

    @property
    def group(self) -> Any:
        return get_group_member(self.parent, self.name, h5py.Group)


@contextmanager
def _open_scene_object(path: Path) -> Iterator[_SceneObject]:
    """Open and validate a scene file. HDF5 errors in the block are raised as `ContentError`."""
    try:
        with h5py.File(path, "r", locking=False) as file:
            if ENCODING_TYPE_ATTRIBUTE not in file.attrs:
                raise ContentError("the HDF5 file is not a splatio scene", code=ErrorCode.UNKNOWN_FORMAT)
            reject_external_data(file)
            objects = open_subgroup(check_group_encoding(file, SCENE_ENCODING), "objects", "list")
            if len(objects) != 1:
                raise ContentError(
                    f"the scene has {len(objects)} objects, and this release reads only scenes with one",
                    code=ErrorCode.UNSUPPORTED_CONTENT,
                )
            yield _SceneObject(path, file, objects, OBJECT_NAME)
    except UsageError as error:
        # A constructor rejected a value that came from the file.
        raise ContentError(str(error)) from error
    except (OSError, KeyError, RuntimeError, ValueError, TypeError, OverflowError) as error:
        # h5py maps HDF5's errors to all of these classes.
        detail = error.args[-1] if error.args else error
        raise ContentError(f"the file is damaged or truncated: {detail}", code=ErrorCode.CORRUPT_FILE) from error


def _create_splats_source(scene_object: _SceneObject, scene: Scene) -> SceneSource:
    path = scene_object.path

    def read_splats(rows: slice) -> Splats:
        with _open_scene_object(path) as reopened:
            return StoredSplats(reopened.parent, reopened.name).read_splats(rows)

    stored = StoredSplats(scene_object.parent, scene_object.name)
    scene = replace(scene, splats=stored.read_splats(slice(0, 0)), mode=stored.mode)
    spatial_index = read_spatial_index(scene_object.group, stored.row_count)
    return SceneSource(scene, stored.row_count, read_splats, spatial_index=spatial_index)


def _measure_splats_bytes(scene_object: _SceneObject) -> dict[str, int]:
    datasets = StoredSplats(scene_object.parent, scene_object.name).attribute_datasets.values()
    return {name: dataset.id.get_storage_size() for name, dataset in zip(SPLAT_SIZE_CATEGORIES, datasets, strict=True)}


def _read_splats_column(scene_object: _SceneObject, name: str, rows: slice) -> NDArray[Any]:
    stored = StoredSplats(scene_object.parent, scene_object.name)
    datasets = stored.extra_datasets | stored.attribute_datasets
    (column,) = read_rows([datasets[name]], rows)
    return column


def _create_coded_splats_source(scene_object: _SceneObject, scene: Scene) -> SceneSource:
    from pysplatio.store.coded.storage import StoredEncodedSplats

    path = scene_object.path

    @cache
    def load_encoded_splats() -> Any:
        with _open_scene_object(path) as reopened:
            return StoredEncodedSplats(reopened.parent, reopened.name).load_encoded_splats()

    def decode_splats(rows: slice) -> Splats:
        return load_encoded_splats().decode_rows(rows)

    stored = StoredEncodedSplats(scene_object.parent, scene_object.name)
    scene = replace(scene, splats=Splats.create_empty(3, stored.sh_coefficient_count), mode=stored.mode)
    spatial_index = read_spatial_index(scene_object.group, stored.row_count)
    return SceneSource(scene, stored.row_count, decode_splats, spatial_index=spatial_index)


def _measure_coded_splats_bytes(scene_object: _SceneObject) -> dict[str, int]:
    from pysplatio.store.coded.storage import StoredEncodedSplats

    return StoredEncodedSplats(scene_object.parent, scene_object.name).read_attribute_bytes()


def _create_field_source(scene_object: _SceneObject, scene: Scene) -> SceneSource:
    from pysplatio.store.fields import read_field

    return SceneSource.from_scene(replace(scene, field=read_field(scene_object.parent, scene_object.name)))


def _measure_field_bytes(scene_object: _SceneObject) -> dict[str, int]:
    from pysplatio.store.fields import measure_field_attribute_bytes

    return measure_field_attribute_bytes(scene_object.parent, scene_object.name)


class _ObjectReader(NamedTuple):
    """The functions that read objects of one encoding type. Each also checks the encoding's version.

    Attributes:
        create_source: Combines the object with the scene's metadata. The source remains valid after the file closes.
        measure_attribute_bytes: Returns the stored bytes of each attribute.
        read_column: Reads a slice of one named column, if the encoding stores its columns separately.
    """

    create_source: Callable[[_SceneObject, Scene], SceneSource]
    measure_attribute_bytes: Callable[[_SceneObject], dict[str, int]]
    read_column: Callable[[_SceneObject, str, slice], NDArray[Any]] | None = None


_READERS_BY_ENCODING = {
    "splats": _ObjectReader(_create_splats_source, _measure_splats_bytes, _read_splats_column),
    "coded-splats": _ObjectReader(_create_coded_splats_source, _measure_coded_splats_bytes),
    "field": _ObjectReader(_create_field_source, _measure_field_bytes),
}


def _get_object_reader(scene_object: _SceneObject) -> _ObjectReader:
    encoding = read_text_attribute(scene_object.group, ENCODING_TYPE_ATTRIBUTE)
    if encoding not in _READERS_BY_ENCODING:
        version = read_text_attribute(scene_object.group, ENCODING_VERSION_ATTRIBUTE)
        raise ContentError(
            f"{scene_object.group.name} is encoded as {encoding[:40]} {version[:40]}, "
            f"and this release reads only {', '.join(_READERS_BY_ENCODING)}",
            code=ErrorCode.UNSUPPORTED_CONTENT,
            hint="the file may need a newer pysplatio",
        )
    return _READERS_BY_ENCODING[encoding]


def read_native(path: Path) -> SceneSource:
    """Read the metadata of a scene file. The file is opened again when rows are read."""
    with _open_scene_object(path) as scene_object:
        scene = _read_scene_metadata(scene_object.file)
        return _get_object_reader(scene_object).create_source(scene_object, scene)


def measure_native_attribute_bytes(path: Path) -> dict[str, int]:
    """Return the stored bytes of each attribute of a scene file."""
    with _open_scene_object(path) as scene_object:
        return _get_object_reader(scene_object).measure_attribute_bytes(scene_object)


def read_native_column(path: Path, name: str, rows: slice) -> NDArray[Any] | None:
    """Read `rows` of the column `name`, or return None if the file's encoding does not store columns separately."""
    with _open_scene_object(path) as scene_object:
        read_column = _get_object_reader(scene_object).read_column
        return read_column(scene_object, name, rows) if read_column else None
