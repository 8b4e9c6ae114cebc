"""Files that are written for a particular engine."""

from dataclasses import replace

import numpy as np
import pytest
from plyfile import PlyData

import pysplatio as sio
from pysplatio.io.engine_profiles import UNITY_MAX_SPLAT_COUNT
from pysplatio.io.saving import SceneWriter, build_write_options
from pysplatio.scene import SceneSource
from tests.support import plyfiles
from tests.support.engines import FRONT_CAMERA
from tests.support.metrics import compute_psnr
from tests.support.scenes import make_full_featured_scene, make_random_scene, make_random_splats

# 62 float32 columns: the position, the normal, SH of degree 3, the opacity, the scales and the rotation.
INRIA_ROW_BYTES = 248


@pytest.mark.parametrize(
    ("name", "engine"), [("a.spz", "three"), ("a.sog", "playcanvas"), ("a/lod-meta.json", "playcanvas")]
)
def test_file_for_engine_loads_upright_without_up_axis_warning(tmp_path, name, engine, caplog):
    scene = sio.Scene(make_random_splats(50))
    sio.save(scene, tmp_path / name, engine=engine)
    loaded = sio.load(tmp_path / name)
    assert "--upright" not in caplog.text
    expected_heights = np.sort(scene.splats.means @ scene.up)
    assert np.sort(loaded.splats.means @ loaded.up) == pytest.approx(expected_heights, abs=1e-3)


@pytest.mark.parametrize(("engine", "axes"), [("unity", "RUF"), ("unreal", "RDF")])
def test_ply_for_strict_importer_has_exactly_inria_layout(tmp_path, engine, axes, caplog):
    scene = replace(make_full_featured_scene(), mode=sio.DrawingMode())
    scene.splats.opacity_logits[0] = np.inf
    scene.splats.means[1] = np.nan
    path = tmp_path / "scene.ply"
    sio.save(scene, path, engine=engine)

    ply = PlyData.read(path)
    (vertex,) = ply.elements
    inria_names = list(plyfiles.make_inria_columns(make_random_splats(1, degree=3)))
    assert list(vertex.data.dtype.names) == [*inria_names[:3], "nx", "ny", "nz", *inria_names[3:]]
    assert vertex.data.dtype.itemsize == INRIA_ROW_BYTES
    assert not ply.comments
    assert len(vertex.data) == len(scene.splats) - 1
    assert np.isfinite(vertex.data.view("<f4")).all()
    assert f"upright, with the file's axes {axes}" in caplog.text
    assert "500000, 4000000, 12" in caplog.text

    expected_scene = sio.upright(replace(scene, origin=(0, 0, 0), color_space="srgb"))
    expected_image = sio.render(expected_scene, FRONT_CAMERA).rgb
    assert compute_psnr(sio.render(path, FRONT_CAMERA, axes_in=axes).rgb, expected_image) > 70


def test_spz_for_unity_has_version_2_and_padded_sh(tmp_path):
    sio.save(make_random_scene(degree=1), tmp_path / "scene.spz", engine="unity")
    summary = sio.info(tmp_path / "scene.spz")
    assert summary["provenance"]["version"] == 2
    assert summary["sh_degree"] == 3


@pytest.mark.parametrize(
    ("engine", "name", "version", "expected_text"),
    [
        ("unity", "a.sog", None, r"Unity.*\.sog.*\.ply, \.spz"),
        ("three", "a.compressed.ply", None, r"three\.js.*\.compressed\.ply"),
        ("unity", "a.spz", 4, "version must be 2.*got 4"),
        ("babylon", "a.sog", 3, "version must be 2.*got 3"),
        ("godot", "a.ply", None, "engine.*'godot'"),
    ],
)
def test_output_that_engine_cannot_load_is_rejected(tmp_path, engine, name, version, expected_text):
    with pytest.raises(sio.UsageError, match=expected_text):
        sio.save(make_random_scene(), tmp_path / name, engine=engine, version=version)


def test_splat_count_limit_is_checked_before_rows_are_read(tmp_path):
    path = tmp_path / "scene.ply"
    writer = SceneWriter(path, build_write_options(path, engine="unity"))
    source = SceneSource(sio.Scene(), UNITY_MAX_SPLAT_COUNT + 1, read_rows=None)
    with pytest.raises(sio.FileError, match="8,600,001") as caught:
        writer.write_scene(source)
    assert caught.value.code == sio.ErrorCode.UNREPRESENTABLE
    assert not list(tmp_path.iterdir())
