"""The arguments and the output of the commands that accept many scenes."""

import json
from pathlib import Path

import pytest

from pysplatio.cli.main import run_cli
from tests.support.batches import write_scene_files
from tests.support.cli import list_file_names

pytestmark = pytest.mark.usefixtures("batch_directory")


def test_validate_searches_directories_and_reports_empty_one(capsys):
    write_scene_files("in/a.ply")
    Path("in/b.ply").write_text("ply\n")
    Path("empty").mkdir()
    assert run_cli(["validate", "in", "empty", "--json", "--jobs", "1"]) == 1
    results = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    finding_counts = [(Path(result["path"]).name, len(result["findings"])) for result in results]
    assert finding_counts == [("a.ply", 0), ("b.ply", 1), ("empty", 1)]


@pytest.mark.parametrize(
    "command_line",
    [
        "convert a.ply b.ply c.ply",
        "convert a.ply b.spz --to spz",
        "convert a.ply --out-dir out --to png",
        "convert a.ply --out-dir out --to ../x",
        "render a.ply --out-dir out --size 0",
        "render a.ply --out-dir out --depth d.png",
        "render a.ply --out-dir out --jobs 0",
        "compress a.ply --out-dir out --psnr 500",
    ],
)
def test_usage_error_is_printed_once_and_nothing_is_written(command_line, capsys, batch_directory):
    write_scene_files("a.ply", "b.ply")
    assert run_cli(command_line.split()) == 2
    assert len(capsys.readouterr().err.splitlines()) == 1
    assert list_file_names(batch_directory) == ["a.ply", "b.ply"]
