import pytest


@pytest.fixture
def path(tmp_path):
    """Return the path of a PLY that does not exist yet."""
    return tmp_path / "scene.ply"
