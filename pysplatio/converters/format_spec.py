"""`FormatSpec`, which describes one scene format to the rest of the package.

Each format declares its spec in a module of its own, which `io.registry` imports at startup. That module must stay
cheap to import, so its functions import the format's reader and writer when they are called.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

from numpy.typing import NDArray

from pysplatio.converters.options import ReadOptions, WriteOptions
from pysplatio.runtime.limits import MAX_SOG_META_BYTES
from pysplatio.scene import Camera, SceneSource
from pysplatio.scene.transform import SCENE_AXES

ContentType = Literal["splats", "field"]

ALL_FILTERS = ("classic", "antialiased", "2dgs")
PROBE_PREFIX_BYTES = 4096
# An optional UTF-8 byte order mark, then the start of an object's first key.
JSON_OBJECT_PATTERN = rb'(\xef\xbb\xbf)?\s*\{\s*"'
# The signature and the 26 fixed bytes of a ZIP local file header. The name of the first member follows.
ZIP_MEMBER_PATTERN = rb"(?s)PK\x03\x04.{26}"


class FormatCapabilities(NamedTuple):
    """What a format can store. `LossyExport` removes everything else, and reports it.

    Attributes:
        format_name: The name of the format in warnings.
        max_sh_degree: The highest SH degree.
        max_opacity: The highest activated opacity.
        supported_filters: The values of `DrawingMode.filter` that the format can record.
        stores_filter_variance: Whether it records a `DrawingMode.variance` other than the filter's default.
        stores_up_axis: Whether it records `Scene.up`.
        stores_origin: Whether it records `Scene.origin`. Otherwise, the origin is added to the means.
        stores_color_space: Whether it records `Scene.color_space`.
    """

    format_name: str
    max_sh_degree: int = 3
    max_opacity: float = 1
    supported_filters: tuple[str, ...] = ("classic",)
    stores_filter_variance: bool = False
    stores_up_axis: bool = False
    stores_origin: bool = False
    stores_color_space: bool = False


class QuantizerType(Enum):
    """Identifies the quantizer in `compression.quantizers` that models a format's rounding and file size."""

    NATIVE = auto()
    SPZ = auto()
    SOG = auto()
    COMPRESSED_PLY = auto()
    FLOAT32 = auto()


class DetectionPriority(IntEnum):
    """The order in which signatures are tried, from the most specific evidence to the weakest."""

    # A special case of another format's magic number, such as a ZIP archive with a particular first member.
    SUBTYPE = auto()
    MAGIC_NUMBER = auto()
    # The layout of a header that has no magic number.
    HEADER_LAYOUT = auto()
    # A JSON key that no other format's files contain.
    UNIQUE_JSON_KEY = auto()
    # A JSON key that is unique among the remaining formats.
    JSON_KEY = auto()
    # A JSON key that several formats have.
    COMMON_JSON_KEY = auto()
    # A statistical test of a format that has no header.
    HEURISTIC = auto()
    # A pattern so short that unrelated data matches it.
    FALLBACK = auto()


class FileProbe:
    """The start of a file whose format is being detected.

    Attributes:
        path: The file.
        prefix: Its first `PROBE_PREFIX_BYTES` bytes, or all of a shorter file.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.prefix = self._read_prefix(PROBE_PREFIX_BYTES)

    @cached_property
    def json_text(self) -> bytes:
        """A prefix that is long enough for any JSON index file. It is empty unless the file starts a JSON object."""
        if not re.match(JSON_OBJECT_PATTERN, self.prefix):
            return b""
        return self._read_prefix(PROBE_PREFIX_BYTES + MAX_SOG_META_BYTES)

    def _read_prefix(self, byte_count: int) -> bytes:
        with self.path.open("rb") as file:
            return file.read(byte_count)


class Signature(NamedTuple):
    """A test that recognizes a format by a file's content. Every condition that is set must hold.

    Attributes:
        priority: When the test is tried. Signatures of equal priority are tried in the order of the registry.
        pattern: A regular expression that matches at the start of the file.
        json_key: A key that occurs in the file, which is a JSON object.
        predicate: Any other condition.
    """

    priority: DetectionPriority
    pattern: bytes | None = None
    json_key: str | None = None
    predicate: Callable[[FileProbe], bool] | None = None

    def matches_file(self, probe: FileProbe) -> bool:
        """Return whether the file passes the test."""
        if self.pattern and not re.match(self.pattern, probe.prefix):
            return False
        if self.json_key and f'"{self.json_key}"'.encode() not in probe.json_text:
            return False
        return self.predicate is None or self.predicate(probe)


class DiscoveryRules(NamedTuple):
    """How a batch finds a format's scenes in a directory tree, apart from by `FormatSpec.suffixes`.

    The patterns are regular expressions for relative paths with forward slashes.

    Attributes:
        extra_suffixes: Extensions of files that are usually in this format, but that do not identify it.
        marker_patterns: Files whose presence makes a directory one scene, relative to that directory.
        member_patterns: Files of such a directory that belong to its scene, and are not scenes of their own.
    """

    extra_suffixes: tuple[str, ...] = ()
    marker_patterns: tuple[str, ...] = ()
    member_patterns: tuple[str, ...] = ()


def list_single_file(path: Path) -> list[Path]:
    """List the files of a scene that is stored in one file."""
    return [path]


@dataclass(frozen=True, kw_only=True)
class FormatSpec:
    """Everything that loading, saving, validation, compression and batches need to know about a format.

    The functions raise `ContentError` or `OSError`, to which the caller adds the path. Unless it is stated otherwise,
    their `Path` is the scene's file, or the index file of a scene that has several.

    Attributes:
        name: The name that `info` reports.
        suffixes: The lower-case suffixes that select this format for an output, the preferred one first. A suffix
            without a leading dot is the whole name of the index file of a multi-file scene.
        signatures: The tests that detect the format. Any one of them suffices.
        discovery: Further rules by which a batch finds inputs.
        axes: The directions of the file's +X, +Y and +Z axes. Callers transform the scene to and from these.
        content_types: What can be written: Gaussians, a radiance field, or both.
        capabilities: What the default version can store. It is None if Gaussians cannot be written.
        versions: The versions that can be written, the default first.
        capabilities_by_version: The capabilities of the versions that differ from the default version.
        records_default_up_axis: Whether a scene with the default up axis that is written in other axes gets an
            explicit up axis, which is the default one in those axes.
        stores_provenance: Whether the file stores `Scene.provenance`. Otherwise, loading adds the name of the file.
        read_option_names: The format-specific fields of `ReadOptions` that the reader supports.
        write_option_names: The format-specific fields of `WriteOptions` that the writer supports.
        quantizer_type: The quantizer that `compress` uses, or None if `compress` cannot write the format.
        read_scene: Opens a file, reading as little as possible. It is None for a write-only format.
        write_scene: Writes a single-file scene to the given path.
        write_files: Returns the files of a multi-file scene by relative name, with the index file last.
        content_file_name: For a write-only index file, the file beside it from which the scene can be read.
        list_files: Lists the existing files of a scene.
        removes_stale_files: Whether `list_files` returns only files that the index refers to, so that those of a
            replaced scene can be deleted safely.
        measure_attribute_bytes: Returns the stored bytes of each attribute, if the format stores them separately.
        read_level_count: Returns the number of levels of detail, if the format has levels.
        read_column: Reads a slice of one named column and nothing else, or returns None if this file does not allow
            that.
        read_directory_cameras: Reads the cameras of the training directory, given as the path, that holds the file.
        list_strict_violations: Describes each feature of the file that the importers of engines reject.
    """

    name: str
    suffixes: tuple[str, ...] = ()
    signatures: tuple[Signature, ...] = ()
    discovery: DiscoveryRules = field(default_factory=DiscoveryRules)

    axes: str = SCENE_AXES
    content_types: tuple[ContentType, ...] = ("splats",)
    capabilities: FormatCapabilities | None = None
    versions: tuple[int, ...] = ()
    capabilities_by_version: Mapping[int, FormatCapabilities] = field(default_factory=dict)
    records_default_up_axis: bool = False
    stores_provenance: bool = False
    read_option_names: tuple[str, ...] = ()
    write_option_names: tuple[str, ...] = ()
    quantizer_type: QuantizerType | None = None

    read_scene: Callable[[Path, ReadOptions], SceneSource] | None = None
    write_scene: Callable[[SceneSource, Path, WriteOptions], None] | None = None
    write_files: Callable[[SceneSource, WriteOptions], dict[str, bytes]] | None = None
    content_file_name: str | None = None
    list_files: Callable[[Path], Iterable[Path]] = list_single_file
    removes_stale_files: bool = False
    measure_attribute_bytes: Callable[[Path], dict[str, int]] | None = None
    read_level_count: Callable[[Path], int] | None = None
    read_column: Callable[[Path, str, slice], NDArray[Any] | None] | None = None
    read_directory_cameras: Callable[[Path], list[Camera]] | None = None
    list_strict_violations: Callable[[Path], list[str]] | None = None

    @property
    def is_writable(self) -> bool:
        """Whether the format has a writer."""
        return bool(self.write_scene or self.write_files)

    @property
    def index_file_names(self) -> list[str]:
        """The suffixes that are whole file names, such as meta.json."""
        return [suffix for suffix in self.suffixes if not suffix.startswith(".")]

    def get_capabilities(self, version: int) -> FormatCapabilities:
        """Return what `version` of the format can store. A spec that declares nothing has the defaults."""
        return self.capabilities_by_version.get(version) or self.capabilities or FormatCapabilities(self.name)


def compute_fixed_attribute_bytes(
    source: SceneSource, *, positions: int, scales: int, rotations: int, opacity: int, color: int, sh_value: int
) -> dict[str, int]:
    """Return the total bytes of each attribute in a format whose rows have a fixed size.

    The keywords are bytes per Gaussian, except `sh_value`, which is per scalar of the SH bands above degree 0.
    """
    sh_value_count = 3 * (source.metadata.splats.sh.shape[1] - 1)
    row_bytes = {
        "positions": positions,
        "scales": scales,
        "rotations": rotations,
        "opacity": opacity,
        "color": color,
        "sh": sh_value * sh_value_count,
    }
    return {attribute: source.row_count * byte_count for attribute, byte_count in row_bytes.items()}
