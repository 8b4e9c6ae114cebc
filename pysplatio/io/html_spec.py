"""The `FormatSpec` of the write-only HTML viewer.

The viewer is in `io` because it needs both `converters` and `renderer`, which do not depend on each other.
"""

from pathlib import Path

from pysplatio.converters.format_spec import DetectionPriority, FormatSpec, Signature
from pysplatio.converters.options import WriteOptions
from pysplatio.converters.sog.spec import SOG_FORMAT
from pysplatio.scene import SceneSource

EMBEDDED_SOG_VERSION = 2


def _write_scene(source: SceneSource, path: Path, options: WriteOptions) -> None:
    from pysplatio.io.html_viewer import write_html_viewer

    write_html_viewer(source, path, options)


HTML_FORMAT = FormatSpec(
    name="html",
    suffixes=(".html",),
    signatures=(Signature(DetectionPriority.MAGIC_NUMBER, rb"(?i)<!doctype html"),),
    capabilities=SOG_FORMAT.get_capabilities(EMBEDDED_SOG_VERSION),
    write_scene=_write_scene,
)
