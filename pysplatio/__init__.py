"""Store, convert, compress and render Gaussian splats and NeRFs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pysplatio.errors import DeviceError, FileError, SplatioError, UsageError
from pysplatio.version import __version__

if TYPE_CHECKING:
    from pysplatio.converters.cameras import load_cameras
    from pysplatio.operations.batches import batch
    from pysplatio.operations.batches.jobs import Outcome
    from pysplatio.operations.comparing import compare
    from pysplatio.operations.compressing import compress
    from pysplatio.operations.conversion import convert
    from pysplatio.operations.demo import demo, demo_scene
    from pysplatio.operations.learning import bake, fit
    from pysplatio.operations.meshes import mesh
    from pysplatio.operations.reading import load, load_chunks, load_column
    from pysplatio.operations.stills import render, render_file
    from pysplatio.operations.summary import info
    from pysplatio.operations.turntables import turntable
    from pysplatio.operations.validation import Finding, validate
    from pysplatio.operations.warming import warm
    from pysplatio.operations.writing import save
    from pysplatio.renderer.frame import Frame
    from pysplatio.renderer.framing import auto_camera, turntable_cameras
    from pysplatio.renderer.renderer import Renderer
    from pysplatio.scene import Camera, DrawingMode, Scene, Splats
    from pysplatio.scene.editing import (
        crop,
        merge,
        mirror,
        recenter,
        remove_floaters,
        repair,
        rotate,
        scale,
        select,
        spatially_ordered,
        translate,
        upright,
        with_sh_degree,
    )
    from pysplatio.scene.field import Field, Frequencies, Harmonics, HashGrid, Layer, Network, Sampling
    from pysplatio.scene.transform import transform

# Names are imported on first use, so that a command pays only for what it needs.
_MODULES = {
    "converters.cameras": "load_cameras",
    "operations.batches": "batch",
    "operations.batches.jobs": "Outcome",
    "operations.comparing": "compare",
    "operations.compressing": "compress",
    "operations.conversion": "convert",
    "operations.demo": "demo demo_scene",
    "operations.learning": "bake fit",
    "operations.meshes": "mesh",
    "operations.reading": "load load_chunks load_column",
    "operations.stills": "render render_file",
    "operations.summary": "info",
    "operations.turntables": "turntable",
    "operations.validation": "Finding validate",
    "operations.warming": "warm",
    "operations.writing": "save",
    "renderer.frame": "Frame",
    "renderer.framing": "auto_camera turntable_cameras",
    "renderer.renderer": "Renderer",
    "scene": "Camera DrawingMode Scene Splats",
    "scene.editing": "crop merge mirror recenter remove_floaters repair rotate scale select translate upright "
    "spatially_ordered with_sh_degree",
    "scene.field": "Field Frequencies Harmonics HashGrid Layer Network Sampling",
    "scene.transform": "transform",
}

__all__ = [
    "Camera",
    "DeviceError",
    "DrawingMode",
    "Field",
    "FileError",
    "Finding",
    "Frame",
    "Frequencies",
    "Harmonics",
    "HashGrid",
    "Layer",
    "Network",
    "Outcome",
    "Renderer",
    "Sampling",
    "Scene",
    "SplatioError",
    "Splats",
    "UsageError",
    "__version__",
    "auto_camera",
    "bake",
    "batch",
    "compare",
    "compress",
    "convert",
    "crop",
    "demo",
    "demo_scene",
    "fit",
    "info",
    "load",
    "load_cameras",
    "load_chunks",
    "load_column",
    "merge",
    "mesh",
    "mirror",
    "recenter",
    "remove_floaters",
    "render",
    "render_file",
    "repair",
    "rotate",
    "save",
    "scale",
    "select",
    "spatially_ordered",
    "transform",
    "translate",
    "turntable",
    "turntable_cameras",
    "upright",
    "validate",
    "warm",
    "with_sh_degree",
]


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names.split():
            globals()[name] = getattr(import_module(f"{__name__}.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
