"""The findings of `validate`, and the fixes that they suggest."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import pysplatio as sio
from pysplatio.cli.main import run_cli
from tests.support import plyfiles
from tests.support.scenes import make_random_scene, make_random_splats

NERFACTO_RUN_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "nerfacto"


@pytest.fixture
def defective_path(tmp_path):
    """An ASCII PLY that has the suffix of another format, and several Gaussians with defects."""
    splats = make_random_splats(1000)
    splats.means[:3, 0] = np.nan
    splats.quats[3:5] = 0
    splats.opacity_logits[5] = np.inf
    # An outlier and an oversized Gaussian, which count only if they are visible.
    splats.means[6] = 1e5
    splats.log_scales[7] = 3
    splats.opacity_logits[6:8] = 1
    return plyfiles.write_ply_columns(tmp_path / "scene.spz", plyfiles.make_inria_columns(splats), text=True)


def test_validate_reports_each_defect(defective_path):
    findings = sio.validate(defective_path)
    expected = [
        ("warning", "suffix is .spz"),
        ("warning", "ASCII"),
        ("error", "3 Gaussians with NaN"),
        ("warning", "2 Gaussians with a zero quaternion"),
        ("warning", "1 Gaussian with an infinite"),
        ("warning", "1 Gaussian far from"),
        ("warning", "1 Gaussian larger than"),
    ]
    for finding, (severity, text) in zip(findings, expected, strict=True):
        assert finding.severity == severity
        assert text in finding.problem


def test_suggested_edits_remove_all_findings(defective_path, tmp_path, capsys):
    fixed_path = tmp_path / "fixed.ply"
    sio.convert(defective_path, fixed_path, repair=True, remove_floaters=True, max_size=2)
    capsys.readouterr()
    assert run_cli(["validate", str(fixed_path)]) == 0
    assert capsys.readouterr().out == f"{fixed_path}: ok\n"


@pytest.mark.parametrize(
    ("invisible_count", "expected_severities"), [(10, []), (11, ["warning"]), (100, ["warning", "error"])]
)
def test_invisible_gaussians_are_reported_above_one_tenth(tmp_path, invisible_count, expected_severities):
    scene = make_random_scene(100)
    scene.splats.opacity_logits[:] = 0
    scene.splats.opacity_logits[:invisible_count] = -10
    sio.save(scene, tmp_path / "scene.ply")
    assert [finding.severity for finding in sio.validate(tmp_path / "scene.ply")] == expected_severities


@pytest.mark.parametrize("path_prefix", ["", "./", "local://"])
def test_reader_warning_becomes_finding_without_path(tmp_path, monkeypatch, path_prefix):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "scene.ply"
    sio.save(make_random_scene(), path)
    path.write_bytes(path.read_bytes() + bytes(5))
    (finding,) = sio.validate(f"{path_prefix}scene.ply")
    assert finding.severity == "warning"
    assert "5 bytes" in finding.problem
    assert "scene.ply" not in finding.problem


def test_wrong_suffix_is_reported_for_format_without_suffixes(tmp_path):
    run_directory = shutil.copytree(NERFACTO_RUN_DIRECTORY, tmp_path / "run")
    (checkpoint_path,) = run_directory.glob("nerfstudio_models/*.ckpt")
    path = checkpoint_path.rename(checkpoint_path.with_suffix(".ply"))
    finding = sio.validate(path)[0]
    assert "suffix is .ply" in finding.problem
    assert ".ply" in finding.mend


def test_truncated_file_is_an_error_and_other_files_are_still_validated(tmp_path, capsys):
    valid_path = tmp_path / "valid.ply"
    truncated_path = tmp_path / "short.ply"
    sio.save(make_random_scene(), valid_path)
    truncated_path.write_bytes(valid_path.read_bytes()[:-5])
    assert run_cli(["validate", "--json", "--jobs", "1", str(truncated_path), str(valid_path)]) == 1
    truncated_result, valid_result = map(json.loads, capsys.readouterr().out.splitlines())
    assert "truncated" in truncated_result["findings"][0]["problem"]
    assert valid_result["findings"] == []
