"""An input scene and shortcuts for tests that run the CLI in this process."""

import numpy as np
import pytest
from PIL import Image

import pysplatio as sio
from pysplatio.cli.main import run_cli
from tests.support.scenes import make_random_scene

CLI_SCENE = make_random_scene(600, log_scale=-2.5)


@pytest.fixture
def cli_directory(tmp_path, monkeypatch):
    """The working directory during the test. It contains only `CLI_SCENE`, as scene.ply."""
    monkeypatch.chdir(tmp_path)
    sio.save(CLI_SCENE, "scene.ply")
    return tmp_path


def assert_cli_succeeds(*arguments):
    """Run `splatio` with `arguments`, and assert that its exit status is 0."""
    assert run_cli(list(arguments)) == 0


def read_pixels(path):
    """Return an image as an array of shape (H, W) or (H, W, C), in the file's dtype."""
    with Image.open(path) as image:
        return np.asarray(image)


def list_file_names(directory):
    """Return the sorted names of the entries of `directory`, including hidden ones."""
    return sorted(path.name for path in directory.iterdir())
