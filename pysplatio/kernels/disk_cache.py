"""Stores compiled kernels between runs.

The cache directory is `PYSPLATIO_CACHE_DIR` if that is set. Otherwise it is this package's `__pycache__`, or the user's
cache directory if the installation is read-only. Each file holds the SHA-256 of the object code, then the code.
"""

import hashlib
from contextlib import suppress
from pathlib import Path

from pysplatio.runtime.atomic_files import replace_atomically
from pysplatio.runtime.cache_directories import iter_cache_directories

DIGEST_BYTES = 32
PACKAGE_CACHE_DIRECTORY = Path(__file__).parent / "__pycache__"


def read_object_code(filename: str) -> bytes | None:
    """Return the cached object code, or None if no cache directory has `filename` with a valid checksum."""
    for directory in iter_cache_directories(PACKAGE_CACHE_DIRECTORY):
        with suppress(OSError):
            contents = (directory / filename).read_bytes()
            object_code = contents[DIGEST_BYTES:]
            if hashlib.sha256(object_code).digest() == contents[:DIGEST_BYTES]:
                return object_code
    return None


def write_object_code(filename: str, object_code: bytes) -> bool:
    """Store `object_code` in the first writable cache directory, and return whether there was one."""
    for directory in iter_cache_directories(PACKAGE_CACHE_DIRECTORY):
        with suppress(OSError):
            directory.mkdir(parents=True, exist_ok=True)
            with replace_atomically(directory / filename) as temporary_path:
                temporary_path.write_bytes(hashlib.sha256(object_code).digest() + object_code)
            return True
    return False
