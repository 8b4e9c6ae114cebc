"""Pins every name that is written to a file or printed as JSON, so that no rename in the code can change one."""

import json
import pickle
from pathlib import Path

import h5py
import pytest

import pysplatio as sio
from pysplatio.cli.main import run_cli
from pysplatio.runtime.errors import ErrorCode
from pysplatio.store.datasets import read_array
from tests.support import fields
from tests.support.compression import compress_quickly
from tests.support.scenes import make_full_featured_scene, make_random_scene

SAMPLE_DIRECTORY = Path(__file__).parents[2] / "spec" / "samples"


def list_json_keys(value, prefix=""):
    if isinstance(value, list):
        return {key for item in value for key in list_json_keys(item, prefix)}
    if isinstance(value, dict):
        nested_keys = (list_json_keys(item, f"{prefix}/{key}") for key, item in value.items())
        return {f"{prefix}/{key}" for key in value}.union(*nested_keys)
    return set()


def list_hdf5_names(path):
    """Return the path of every group, dataset and attribute, and every key of a field's description."""
    with h5py.File(path) as file:
        nodes = [file]
        file.visititems(lambda _, node: nodes.append(node))
        names = {node.name for node in nodes} | {f"{node.name}@{key}" for node in nodes for key in node.attrs}
        if "objects/0/description" in file:
            description = read_array(file["objects/0"], "description", 2**20)
            names |= list_json_keys(json.loads(description.tobytes()), "description")
    return names


@pytest.mark.parametrize(
    ("sample_name", "make_scene"),
    [
        ("v1.splatio", make_full_featured_scene),
        ("v1-field.splatio", lambda: sio.load(SAMPLE_DIRECTORY / "v1-field.splatio")),
    ],
)
def test_lossless_files_have_the_names_of_the_released_samples(tmp_path, sample_name, make_scene):
    sio.save(make_scene(), tmp_path / "scene.splatio")
    assert list_hdf5_names(tmp_path / "scene.splatio") == list_hdf5_names(SAMPLE_DIRECTORY / sample_name)


def test_compress_writes_the_released_names_and_report_keys(tmp_path):
    report = compress_quickly(make_random_scene(60), tmp_path / "scene.splatio", psnr=25)
    names = list_hdf5_names(tmp_path / "scene.splatio")
    expected = list_hdf5_names(SAMPLE_DIRECTORY / "v1-coded.splatio")
    assert {name for name in names if "/objects" in name} == {name for name in expected if "/objects" in name}
    size_keys = {"source_bytes", "bytes", "ratio", "source_count", "count", "sh_degrees", "attributes"}
    assert set(report) == size_keys | {"psnr", "worst_psnr", "ssim", "views"}
    assert list(report["views"]) == ["around", "1080p", "close", "below"]
    assert list(report["attributes"]) == ["positions", "scales", "rotations", "opacity", "color", "steps", "other"]
    assert {key for scores in report["views"].values() for key in scores} == {"views", "psnr", "worst"}


def test_cli_json_keys(tmp_path, monkeypatch, capsys):
    def run_json(*arguments):
        run_cli([*arguments, "--json"])
        return json.loads(capsys.readouterr().out)

    monkeypatch.chdir(tmp_path)
    sio.save(fields.make_field_scene(fields.make_box_field()), "field.splatio")
    Path("empty.ply").touch()
    info = run_json("info", "field.splatio")
    assert " ".join(info) == (
        "path format bytes field count sh_degree filter filter_variance color_space up origin extras cameras tables "
        "provenance"
    )
    assert " ".join(info["field"]) == (
        "encoding layers parameters precision warp ndc near far samples bounds background occupancy"
    )
    validation = run_json("validate", "empty.ply")
    assert list(validation) == ["path", "findings"]
    assert list(validation["findings"][0]) == ["severity", "problem", "mend"]
    outcome = run_json("convert", "field.splatio", "--out-dir", "converted")
    assert list(outcome) == ["source", "output", "status", "error", "notes", "seconds", "result"]


def test_error_code_and_hint_survive_pickling():
    error = sio.FileError("a.ply", "the file is empty", code=ErrorCode.CORRUPT_FILE, hint="export it again")
    copy = pickle.loads(pickle.dumps(error))
    assert copy.path == "a.ply"
    assert copy.cause == "the file is empty"
    assert copy.code == "corrupt_file"
    assert str(copy) == "a.ply: the file is empty; export it again"
