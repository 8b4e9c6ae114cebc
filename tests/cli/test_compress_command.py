"""The `compress` and `compare` commands."""

import json
from importlib import import_module

import numpy as np
import pytest
from PIL import Image

from pysplatio.cli.main import run_cli
from tests.support.compression import SMALL_CONFIG


@pytest.fixture(autouse=True)
def small_commands(tmp_path, monkeypatch):
    """Runs in `tmp_path`, and passes `SMALL_CONFIG` to the internal functions, since no CLI flag can."""

    def override_config(operation_name):
        module = import_module(f"pysplatio.operations.{operation_name}")
        function = getattr(module, f"{operation_name}_with_config")

        def call_with_small_config(*args, **kwargs):
            return function(*args, **kwargs | {"config": SMALL_CONFIG})

        monkeypatch.setattr(module, function.__name__, call_with_small_config)

    override_config("compress")
    override_config("compare")
    monkeypatch.chdir(tmp_path)


def test_compress_parses_size_and_count_units_and_prints_json(glossy_sphere_path, capsys):
    arguments = ["compress", str(glossy_sphere_path), "a.splatio", "--size", "24.5 KiB", "--count", "1.4k", "--json"]
    assert run_cli(arguments) == 0
    report = json.loads(capsys.readouterr().out)
    assert 24_000 < report["bytes"] <= 25_088
    assert report["count"] <= 1400
    assert 0.5 < report["ssim"] < 1


@pytest.mark.slow
def test_compress_reports_each_level_of_detail(glossy_sphere_path, capsys):
    arguments = ["compress", str(glossy_sphere_path), "out/lod-meta.json", "--levels", "2", "--psnr", "25", "--json"]
    assert run_cli(arguments) == 0
    finest, coarsest = json.loads(capsys.readouterr().out)["levels"]
    assert finest["psnr"] >= 25
    assert coarsest["count"] <= finest["count"] / 2


@pytest.mark.parametrize(
    "arguments", [["a.splatio", "--size", "big"], ["a.splatio", "--psnr", "0"], ["a.usdz"], ["existing.splatio"]]
)
def test_compress_exits_with_status_2_for_invalid_arguments(glossy_sphere_path, tmp_path, arguments):
    (tmp_path / "existing.splatio").touch()
    assert run_cli(["compress", str(glossy_sphere_path), *arguments]) == 2


def test_compare_writes_both_renders_and_an_error_map(glossy_sphere_path, capsys):
    source = str(glossy_sphere_path)
    assert run_cli(["compress", source, "a.splatio", "--psnr", "30"]) == 0
    assert run_cli(["compare", source, "a.splatio"]) == 0
    _, _, error_map = np.split(np.asarray(Image.open("compare.png")), 3, axis=1)
    assert error_map.any()

    assert run_cli(["compare", source, source]) == 0
    assert "99.00 dB" in capsys.readouterr().out
    first_image, second_image, error_map = np.split(np.asarray(Image.open("compare-2.png")), 3, axis=1)
    assert np.array_equal(first_image, second_image)
    assert not error_map.any()
