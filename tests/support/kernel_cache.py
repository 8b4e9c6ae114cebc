"""A fixture for tests that compile kernels."""

import pytest


@pytest.fixture
def isolated_kernel_cache(tmp_path, monkeypatch):
    """Use the test's empty `tmp_path` as the kernel cache directory."""
    monkeypatch.setenv("PYSPLATIO_CACHE_DIR", str(tmp_path))
