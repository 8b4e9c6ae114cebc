"""The options that all rendering commands share."""

from dataclasses import dataclass

from pysplatio.geometry.color import Background
from pysplatio.renderer.renderer import check_render_options
from pysplatio.runtime.devices import Device
from pysplatio.scene.camera import ImageSize


@dataclass(frozen=True, kw_only=True)
class RenderOptions:
    """The keywords that `render`, `render_file` and `turntable` share. Those functions document them.

    All but `device` are validated here. That is left to `select_device`, because it depends on the machine.
    """

    size: ImageSize | None
    background: Background | None
    supersample: int | None
    exact: bool
    device: Device

    def __post_init__(self) -> None:
        check_render_options(self.size, self.background, self.supersample)
