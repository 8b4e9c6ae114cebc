"""The formats and limits of each engine's loaders, and the axes in which a scene appears upright in that engine."""

from typing import NamedTuple

from pysplatio.runtime.errors import ContentError, ErrorCode, StrPath, UsageError
from pysplatio.runtime.log import format_count, log_warning
from pysplatio.scene import Scene, SceneSource, editing
from pysplatio.scene.camera import DEFAULT_UP
from pysplatio.scene.transform import SCENE_AXES

UNITY_MAX_SPLAT_COUNT = 8_600_000


class LoaderProfile(NamedTuple):
    """What one engine's loader for one format requires.

    Attributes:
        versions: The format versions that it reads, the preferred one first. If empty, it reads any.
        max_splat_count: The largest number of Gaussians that it loads, or None if there is no limit.
        max_sh_degree: The highest SH degree that it loads.
        requires_sh_padding: Whether it assumes `max_sh_degree`, so that lower degrees must be padded with zeros.
        requires_spz_inside: Whether it loads glTF only if the Gaussians are stored as SPZ.
        supports_origin: Whether it applies the scene's origin. Otherwise, the scene is recentered.
        axes: The axes that the file must have, if they differ from the engine's.
        warning: A warning to log when a file is written for this loader.
        assumed_filter: The filter that it renders every scene with. If set, the warning is only for other filters.
    """

    versions: tuple[int, ...] = ()
    max_splat_count: int | None = None
    max_sh_degree: int = 3
    requires_sh_padding: bool = False
    requires_spz_inside: bool = False
    supports_origin: bool = False
    axes: str | None = None
    warning: str = ""
    assumed_filter: str | None = None


class EngineProfile(NamedTuple):
    """One game engine or web viewer.

    Attributes:
        display_name: Its name in messages.
        axes: The directions that a file's +X, +Y and +Z axes must have for the scene to appear upright.
        loaders: Its loader for each format suffix that it supports.
    """

    display_name: str
    axes: str
    loaders: dict[str, LoaderProfile]


_THREE_ANTIALIASED_LOADER = LoaderProfile(
    warning="three.js renders this format as antialiased, which makes a classic scene look thin; .spz records the mode",
    assumed_filter="antialiased",
)
ENGINE_PROFILES = {
    "unity": EngineProfile(
        display_name="Unity",
        # UnityGaussianSplatting copies coordinates into a left-handed world, so the file holds the mirror image.
        axes="RUF",
        loaders={
            ".ply": LoaderProfile(max_splat_count=UNITY_MAX_SPLAT_COUNT, requires_sh_padding=True),
            ".spz": LoaderProfile(versions=(2,), max_splat_count=UNITY_MAX_SPLAT_COUNT, requires_sh_padding=True),
        },
    ),
    "unreal": EngineProfile(
        display_name="Unreal", axes=SCENE_AXES, loaders={".ply": LoaderProfile(requires_sh_padding=True)}
    ),
    "three": EngineProfile(
        display_name="three.js",
        axes="RUB",
        loaders={
            ".spz": LoaderProfile(versions=(3, 2, 4)),
            ".glb": _THREE_ANTIALIASED_LOADER,
            ".gltf": _THREE_ANTIALIASED_LOADER,
            ".ply": _THREE_ANTIALIASED_LOADER,
            ".splat": _THREE_ANTIALIASED_LOADER,
        },
    ),
    "playcanvas": EngineProfile(
        display_name="PlayCanvas",
        axes="RUB",
        loaders={
            ".sog": LoaderProfile(versions=(2, 3)),
            "meta.json": LoaderProfile(versions=(2, 3)),
            ".compressed.ply": LoaderProfile(),
            ".ply": LoaderProfile(),
            "lod-meta.json": LoaderProfile(versions=(2, 3)),
            ".glb": LoaderProfile(),
            ".gltf": LoaderProfile(),
            ".spz": LoaderProfile(
                versions=(3, 4), warning="PlayCanvas reads SPZ only after its SpzParser script is registered"
            ),
        },
    ),
    "babylon": EngineProfile(
        display_name="Babylon.js",
        # Babylon's splat loader flips Y itself, into its left-handed world.
        axes=SCENE_AXES,
        loaders={
            ".spz": LoaderProfile(versions=(3, 2, 4)),
            ".sog": LoaderProfile(versions=(2,)),
            "meta.json": LoaderProfile(versions=(2,)),
            ".compressed.ply": LoaderProfile(),
            ".ply": LoaderProfile(),
            ".splat": LoaderProfile(),
            ".glb": LoaderProfile(axes="RUB"),
            ".gltf": LoaderProfile(axes="RUB"),
        },
    ),
    "cesium": EngineProfile(
        display_name="Cesium",
        axes="RUB",
        loaders={
            "tileset.json": LoaderProfile(requires_spz_inside=True, supports_origin=True),
            ".glb": LoaderProfile(
                requires_spz_inside=True,
                warning="Cesium loads a .glb file only through a tileset; name the output tileset.json to write one",
            ),
        },
    ),
}


def get_loader_profile(engine: str, output: StrPath, suffix: str, version: int | None = None) -> LoaderProfile:
    """Return the loader of `engine` for the format `suffix`, with its `axes` set. `output` is named in errors.

    Raises:
        UsageError: If the engine is unknown, or does not load this format or this `version`.
    """
    if engine not in ENGINE_PROFILES:
        raise UsageError(f"engine must be one of {', '.join(ENGINE_PROFILES)}, got {engine!r}")
    profile = ENGINE_PROFILES[engine]
    if suffix not in profile.loaders:
        raise UsageError(
            f"{profile.display_name} does not load {suffix}",
            path=output,
            hint=f"use one of {', '.join(profile.loaders)}",
        )
    loader = profile.loaders[suffix]
    if version is not None and loader.versions and version not in loader.versions:
        supported_versions = " or ".join(map(str, loader.versions))
        raise UsageError(f"version must be {supported_versions} for {profile.display_name}, got {version}", path=output)
    return loader._replace(axes=loader.axes or profile.axes)


def adapt_scene_to_engine(source: SceneSource, engine: str, loader: LoaderProfile, file_axes: str) -> SceneSource:
    """Rotate a scene upright, fit its origin and SH degree to `loader`, and log what changes.

    The result is still in the scene's axes. `file_axes` are those that the caller will write it in.

    Raises:
        ContentError: If the scene has more Gaussians than the loader supports.
    """
    engine_name = ENGINE_PROFILES[engine].display_name
    if loader.max_splat_count and source.row_count > loader.max_splat_count:
        raise ContentError(
            f"{engine_name} loads at most {format_count(loader.max_splat_count, 'Gaussian')}, "
            f"but the scene has {source.row_count:,}",
            code=ErrorCode.UNREPRESENTABLE,
        )
    metadata = source.metadata
    should_recenter = any(metadata.origin) and not loader.supports_origin
    sh_degree = loader.max_sh_degree
    if not loader.requires_sh_padding:
        sh_degree = min(sh_degree, metadata.splats.sh_degree)

    changes = []
    if metadata.up != DEFAULT_UP or file_axes != SCENE_AXES:
        changes.append(f"rotated the scene upright, with the file's axes {file_axes}")
    if should_recenter:
        origin = ", ".join(f"{coordinate:.12g}" for coordinate in metadata.origin)
        changes.append(f"moved the scene's origin from ({origin}) to zero")
    if sh_degree < metadata.splats.sh_degree:
        changes.append(f"truncated SH to degree {sh_degree}")
    if changes:
        log_warning(f"for {engine_name}, {'; '.join(changes)}")
    if loader.warning and metadata.mode.filter != loader.assumed_filter:
        log_warning(loader.warning)

    def adapt_block(block: Scene) -> Scene:
        if should_recenter:
            block = editing.recenter(block)
        return editing.with_sh_degree(editing.upright(block), sh_degree)

    return source.apply_edit(adapt_block)
