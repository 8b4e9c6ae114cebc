"""The single-page HTML viewer."""

import json
from dataclasses import replace
from pathlib import Path

import pysplatio as sio
from pysplatio.io.html_viewer import PLAYCANVAS_ENGINE_URL
from tests.support.engines import make_asymmetric_scene


def test_page_loads_playcanvas_version_that_browser_tests_use():
    package = json.loads((Path(__file__).parents[1] / "node" / "package.json").read_text())
    assert f"playcanvas@{package['dependencies']['playcanvas']}/" in PLAYCANVAS_ENGINE_URL


def test_page_title_is_escaped(tmp_path):
    scene = replace(make_asymmetric_scene(), provenance={"source": "<b onload=x>$view.ply"})
    sio.save(scene, tmp_path / "scene.html")
    assert "<title>&lt;b onload=x&gt;$view</title>" in (tmp_path / "scene.html").read_text("utf-8")
