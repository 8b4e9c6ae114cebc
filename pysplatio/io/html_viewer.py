"""Writes one web page that embeds a scene as SOG and shows it, framed and ready to orbit, with PlayCanvas."""

import base64
import html
import json
from dataclasses import replace
from pathlib import Path
from string import Template
from typing import Any

from pysplatio.converters.options import WriteOptions
from pysplatio.converters.sog.writer import encode_sog_bundle
from pysplatio.io.html_spec import EMBEDDED_SOG_VERSION
from pysplatio.renderer.framing.auto_camera import choose_initial_view
from pysplatio.runtime.errors import ContentError, ErrorCode
from pysplatio.runtime.limits import MAX_HTML_BYTES
from pysplatio.scene import Scene, SceneSource, editing
from pysplatio.scene.camera import DEFAULT_UP

PLAYCANVAS_ENGINE_URL = "https://cdn.jsdelivr.net/npm/playcanvas@2.24.3/build/playcanvas.min.mjs"
PAGE_TEMPLATE_PATH = Path(__file__).with_suffix(".html")
# The scene is framed for this viewport, in pixels. The page widens the field of view in a narrower window.
REFERENCE_VIEWPORT_SIZE = (1200, 900)
# Base64 encodes three bytes as four characters.
MAX_BUNDLE_BYTES = MAX_HTML_BYTES * 3 // 4


def write_html_viewer(source: SceneSource, path: Path, options: WriteOptions) -> None:
    """Write the viewer page for `source` to `path`."""
    scene = editing.recenter(source.read_scene())
    view = _build_view_settings(scene)
    # The view settings carry the up axis and the camera, so the SOG writer must not warn about losing them.
    embedded_source = SceneSource.from_scene(replace(scene, up=DEFAULT_UP, cameras=[]))
    bundle = encode_sog_bundle(embedded_source, replace(options, version=EMBEDDED_SOG_VERSION))
    if len(bundle) > MAX_BUNDLE_BYTES:
        raise ContentError(
            f"the embedded scene would exceed the {MAX_HTML_BYTES:,} bytes that a browser can hold in a string",
            code=ErrorCode.LIMIT_EXCEEDED,
            hint="compress the scene first, or write a .sog file",
        )
    source_name = str(scene.provenance.get("source", "Scene"))
    page = Template(PAGE_TEMPLATE_PATH.read_text("utf-8")).substitute(
        title=html.escape(Path(source_name).stem),
        engine=PLAYCANVAS_ENGINE_URL,
        view=json.dumps(view),
        scene=base64.b64encode(bundle).decode(),
    )
    path.write_bytes(page.encode(errors="replace"))


def _build_view_settings(scene: Scene) -> dict[str, Any]:
    """Return the initial camera and the rendering mode, in the JSON form that the page's script reads."""
    camera, target, up = choose_initial_view(scene, REFERENCE_VIEWPORT_SIZE)
    width, height = REFERENCE_VIEWPORT_SIZE
    return {
        "eye": camera.position.tolist(),
        "target": target.tolist(),
        "up": up.tolist(),
        "fov": camera.fov,
        "aspect": width / height,
        "antialiased": scene.mode.filter == "antialiased",
    }
