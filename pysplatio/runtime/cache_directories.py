"""Locates the directories in which the package keeps data between runs."""

import os
from collections.abc import Iterator
from pathlib import Path


def iter_cache_directories(*preferred_directories: Path) -> Iterator[Path]:
    """Yield only PYSPLATIO_CACHE_DIR if it is set, and otherwise `preferred_directories` and then the user's cache."""
    configured_directory = os.environ.get("PYSPLATIO_CACHE_DIR")
    if configured_directory:
        yield Path(configured_directory)
        return
    yield from preferred_directories
    import platformdirs

    yield platformdirs.user_cache_path("pysplatio")
