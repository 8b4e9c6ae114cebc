"""The USD stages that we write, the composition of layers, and the isolation of Pixar's reader."""

import os

import numpy as np
import pytest

import pysplatio as sio
from pysplatio.converters import usd as usd_converter
from pysplatio.runtime.errors import ErrorCode
from pysplatio.runtime.processes import WorkerProcess
from tests.support.scenes import make_random_scene

# A stage that references another layer, and translates it by 2 along the stage's +Y axis.
REFERENCING_STAGE_TEMPLATE = """#usda 1.0
def Xform "Moved" {
    double3 xformOp:translate = (0, 2, 0)
    uniform token[] xformOpOrder = ["xformOp:translate"]
    def "Part" (references = @%s@) {}
}
"""


def crash_process(*_):
    os._exit(11)


def test_reader_crash_raises_file_error_and_the_next_load_succeeds(usd, tmp_path, monkeypatch):
    path = tmp_path / "a.usdc"
    sio.save(make_random_scene(7), path)
    worker = WorkerProcess()
    with monkeypatch.context() as patch:
        patch.setattr(usd_converter, "_read_stage", crash_process)
        patch.setattr(usd_converter, "_get_reader_process", lambda _: worker)
        with pytest.raises(sio.FileError) as error:
            sio.load(path)
    assert error.value.code == ErrorCode.CORRUPT_FILE
    assert error.value.path == str(path)
    assert len(sio.load(path).splats) == 7


@pytest.mark.parametrize(
    ("up", "expected_up_axis", "expected_scale"), [((0, -1, 0), "Y", (-1, -1, 1)), ((0, 0, 1), "Z", (1, 1, 1))]
)
def test_usd_core_reads_our_values_and_an_upright_transform(usd, tmp_path, up, expected_up_axis, expected_scale):
    from pxr import UsdGeom, UsdVol

    splats = make_random_scene(5, degree=2).splats
    path = tmp_path / "a.usdz"
    sio.save(sio.Scene(splats, up=up), path)

    stage = usd.Stage.Open(str(path))
    field = UsdVol.ParticleField3DGaussianSplat(stage.GetDefaultPrim())
    assert UsdGeom.GetStageUpAxis(stage) == expected_up_axis
    assert np.array(field.ComputeLocalToWorldTransform(0)) == pytest.approx(np.diag([*expected_scale, 1]))
    assert field.GetRadianceSphericalHarmonicsDegreeAttr().Get() == 2
    assert np.array_equal(field.GetPositionsAttr().Get(), splats.means)
    assert np.array_equal(field.GetScalesAttr().Get(), splats.scales)
    assert np.array_equal(field.GetOpacitiesAttr().Get(), splats.opacities)
    assert np.array_equal(field.GetRadianceSphericalHarmonicsCoefficientsAttr().Get(), splats.sh.reshape(-1, 3))
    first_quat = field.GetOrientationsAttr().Get()[0]
    expected_quat = splats.quats[0] / np.linalg.norm(splats.quats[0])
    assert [first_quat.real, *first_quat.imaginary] == pytest.approx(expected_quat)
    assert sio.load(path).up == up


def test_composes_layer_in_the_same_directory(usd, tmp_path):
    scene = make_random_scene(5)
    sio.save(scene, tmp_path / "part.usdc")
    path = tmp_path / "root.usda"
    path.write_text(REFERENCING_STAGE_TEMPLATE % "./part.usdc")
    np.testing.assert_allclose(sio.load(path).splats.means, scene.splats.means - (0, 2, 0), atol=1e-6)


def test_rejects_layer_in_the_parent_directory(usd, tmp_path):
    sio.save(make_random_scene(5), tmp_path / "part.usdc")
    path = tmp_path / "stage" / "root.usda"
    path.parent.mkdir()
    path.write_text(REFERENCING_STAGE_TEMPLATE % "../part.usdc")
    with pytest.raises(sio.FileError) as error:
        sio.load(path)
    assert "../part.usdc" in error.value.cause
    assert "outside" in error.value.cause
