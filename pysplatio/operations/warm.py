"""The `warm` command, which compiles ahead of time the kernels that would otherwise be compiled on first use."""

import re
from importlib import import_module
from pathlib import Path

import numpy as np

from pysplatio.kernels import load_kernels
from pysplatio.renderer.renderer import Renderer
from pysplatio.runtime.devices import Device
from pysplatio.scene import Camera, Scene, Splats

PACKAGE_DIRECTORY = Path(__file__).parents[1]
KERNEL_DECORATOR_PATTERN = re.compile(rb"^@kernel\b", re.MULTILINE)


def warm(device: Device = "auto") -> str:
    """Compile every CPU kernel, and the GPU's rendering kernels if a GPU is used, and store them in the disk cache.

    Call this when building a container image, so that the first command in the container does not have to compile.

    Args:
        device: "cpu", "cuda", or "auto", which uses a GPU if one works.

    Returns:
        The device that renders with this setting: "cpu" or "cuda".

    Raises:
        UsageError: If `device` is not one of the three values.
        DeviceError: If `device` is "cuda" and there is no usable GPU.
    """
    single_gaussian = Splats.from_activated(
        means=[[0, 0, 1]], scales=[[0.1, 0.1, 0.1]], quats=[[1, 0, 0, 0]], opacities=[0.5], colors=np.ones((1, 3))
    )
    renderer = Renderer(Scene(single_gaussian), device)
    _import_kernel_modules()
    load_kernels()
    # A GPU kernel is compiled when it is first launched.
    renderer.render(Camera.look_at((0, 0, 0), (0, 0, 1), size=(32, 32)), supersample=2)
    return renderer.device


def _import_kernel_modules() -> None:
    """Import the modules that define kernels. Importing all modules instead would require CuPy and take longer."""
    for file in sorted(PACKAGE_DIRECTORY.rglob("*.py")):
        if KERNEL_DECORATOR_PATTERN.search(file.read_bytes()):
            module_path = file.relative_to(PACKAGE_DIRECTORY.parent).with_suffix("")
            import_module(".".join(module_path.parts))
