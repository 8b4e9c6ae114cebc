"""Records the frames of PNG turntables, so that a later turntable can tell them from the user's own files.

A manifest lists the name and SHA-256 digest of each frame. It is kept in the user's cache, so that the output directory
holds only frames, and is named by the digest of the first frame, so that it also serves a moved or remote directory.
Without a manifest, nothing is deleted.
"""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from pysplatio.runtime.atomic_files import replace_atomically
from pysplatio.runtime.cache_directories import iter_cache_directories


def _compute_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _get_manifest_path(first_frame: bytes) -> Path:
    return next(iter_cache_directories()) / "turntables" / _compute_digest(first_frame)


def _read_manifest(path: Path) -> set[str]:
    return set(path.read_text("ascii", "replace").splitlines()) if path.exists() else set()


def _format_entry(name: str, content: bytes) -> str:
    return f"{name} {_compute_digest(content)}"


def write_frame_manifest(directory: Path, names: Sequence[str]) -> None:
    """Record the frames `names` of `directory`, if the cache can be written."""
    with suppress(OSError):
        path = _get_manifest_path((directory / names[0]).read_bytes())
        # Turntables of one scene with different frame counts have the same first frame, so they share a manifest.
        entries = _read_manifest(path)
        entries.update(_format_entry(name, (directory / name).read_bytes()) for name in names)
        path.parent.mkdir(parents=True, exist_ok=True)
        with replace_atomically(path) as temporary_path:
            temporary_path.write_text("\n".join(sorted(entries)), "ascii")


def find_stale_frames(read_file: Callable[[str], bytes], new_names: Sequence[str]) -> list[str]:
    """List the frames that the previous turntable wrote, that are unmodified, and that are not in `new_names`.

    `read_file` returns the content of a file of the output directory, by name.
    """
    try:
        entries = _read_manifest(_get_manifest_path(read_file(new_names[0])))
    except OSError:
        return []
    recorded_names = {entry.partition(" ")[0] for entry in entries}
    stale_names = []
    for name in sorted(recorded_names.difference(new_names)):
        with suppress(OSError):
            if _format_entry(name, read_file(name)) in entries:
                stale_names.append(name)
    return stale_names
