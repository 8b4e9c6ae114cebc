"""Runs the manual's commands, code and examples, and checks its links and its API reference."""

import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest

import pysplatio as sio
from docs import generate_api_reference as api_reference
from pysplatio.cli.main import run_cli
from tests.fuzzing import samples
from tests.support.fields import make_box_field, make_field_scene
from tests.support.scenes import make_random_scene

REPOSITORY_ROOT = Path(__file__).parents[2]
PAGE_PATTERNS = ("*.md", "docs/**/*.md", "spec/*.md", "examples/*.md", "benchmarks/**/*.md")
PAGES = sorted(page for pattern in PAGE_PATTERNS for page in REPOSITORY_ROOT.glob(pattern))
SLOW_GUIDES = {"compression", "fitting"}
# Options that are added to a guide's command if it contains the key, to keep it short.
QUICK_OPTIONS = {
    "bake": "--time 1s --resolution 32 --count 500",
    "--refit": "--time 1s",
    "--levels": "--time 1s",
    "turntable": "--frames 2 --size 64",
    "mesh": "--resolution 32",
}


def run_code_blocks(page, prepare_command=lambda words: words):
    """Run a page's `splatio` commands and Python blocks in order, and return how many there were."""
    run_count = 0
    for language, code in re.findall(r"```(sh|python)\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        if language == "python":
            exec(code, {})
            run_count += 1
            continue
        # Commands with URLs need servers, so the batching tests cover them.
        for line in re.findall(r"(?m)^splatio (?!.*://).*", code):
            assert run_cli(prepare_command(shlex.split(line, comments=True)[1:])) == 0, line
            run_count += 1
    return run_count


def create_guide_input(name):
    """Write a tiny scene under a name that a guide reads."""
    if Path(name).exists():
        return
    if name == "base.ingp":
        samples.write_ngp_snapshot_sample(Path()).rename(name)
        return
    path = Path(name)
    if not path.suffix:
        path /= "model.npz" if "lego" in name else "point_cloud.ply"
    path.parent.mkdir(parents=True, exist_ok=True)
    sio.save(make_field_scene(make_box_field()) if "lego" in name else make_random_scene(60, log_scale=-2), path)


def prepare_guide_command(words):
    create_guide_input(words[1])
    added_options = [word for key, options in QUICK_OPTIONS.items() if key in words for word in options.split()]
    if words[0] not in ("info", "validate"):
        added_options.append("--force")
    return words + added_options


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.stem, marks=[pytest.mark.slow] if page.stem in SLOW_GUIDES else [])
        for page in sorted(REPOSITORY_ROOT.glob("docs/guides/*.md"))
    ],
)
def test_guide_code_runs(tmp_path, monkeypatch, page):
    monkeypatch.chdir(tmp_path)
    assert run_code_blocks(page, prepare_guide_command) > 0


def test_kernel_example_runs(tmp_path):
    (code,) = re.findall(
        r"```python\n(.*?)```", (REPOSITORY_ROOT / "docs/development/kernels.md").read_text("utf-8"), re.DOTALL
    )
    # A kernel's cache key includes its source file.
    (tmp_path / "example.py").write_text(code, "utf-8")
    assert runpy.run_path(str(tmp_path / "example.py"))["values"].tolist() == [2] * 32


def test_readme_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # This command takes a minute, and the tutorial's test runs it.
    compress_command = "splatio compress knot.ply knot.splatio\n"
    assert compress_command in (REPOSITORY_ROOT / "docs/tutorial.md").read_text("utf-8")
    page = tmp_path / "README.md"
    page.write_text((REPOSITORY_ROOT / "README.md").read_text("utf-8").replace(compress_command, ""), "utf-8")
    run_code_blocks(page)
    assert (tmp_path / "thumbnail.png").is_file()


@pytest.mark.slow
def test_tutorial_runs_as_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_code_blocks(REPOSITORY_ROOT / "docs/tutorial.md")
    assert (tmp_path / "half.png").is_file()


@pytest.mark.slow
@pytest.mark.parametrize("script", sorted(REPOSITORY_ROOT.glob("examples/*.py")), ids=lambda script: script.stem)
def test_example_runs(tmp_path, monkeypatch, capsys, script):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [str(script)])
    runpy.run_path(str(script), run_name="__main__")
    assert capsys.readouterr().out
    assert list(tmp_path.iterdir())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(REPOSITORY_ROOT).as_posix())
def test_links_and_anchors_exist(page):
    for name, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_api_reference_is_up_to_date():
    assert api_reference.OUTPUT_PATH.read_text("utf-8") == api_reference.generate_api_reference()


def test_public_docstrings_describe_every_argument_and_result():
    problems = []
    for definition in api_reference.load_public_objects().values():
        for item in (definition, *api_reference.list_public_methods(definition)):
            sections = {section.kind.value: section.value for section in api_reference.parse_docstring(item)}
            entries = sections.get("parameters", []) + sections.get("attributes", [])
            documented_names = {entry.name.lstrip("*") for entry in entries}
            parameter_names = {parameter.name for parameter in api_reference.list_parameters(item)}
            problems += [f"{item.path}: {parameter}" for parameter in parameter_names - documented_names]
            if item.is_function and str(item.returns) != "None" and not {"returns", "yields"} & sections.keys():
                problems.append(f"{item.path}: result")
    assert problems == []
