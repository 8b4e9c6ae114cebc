"""Detects the format of a camera file, and calls its reader."""

import json
from pathlib import Path

from pysplatio.converters.cameras.colmap import COLMAP_FILE_NAMES, read_colmap
from pysplatio.converters.cameras.inria import read_inria_cameras
from pysplatio.converters.cameras.llff import read_llff
from pysplatio.converters.cameras.transforms import read_transforms_cameras
from pysplatio.runtime.errors import ContentError, ErrorCode, StrPath, add_path_to_errors
from pysplatio.runtime.limits import MAX_METADATA_BYTES
from pysplatio.scene import Camera

# In a directory, these take precedence over a COLMAP model.
CAMERA_JSON_FILE_NAMES = ("cameras.json", "transforms.json")


def load_cameras(path: StrPath) -> list[Camera]:
    """Read the cameras of a dataset or a training run.

    Lens distortion is ignored, with a warning.

    Args:
        path: The `cameras.json` of the original 3DGS trainer, a `transforms.json`, a file of a binary or text COLMAP
            model, or LLFF's `poses_bounds.npy`. A directory is searched for `cameras.json`, then `transforms.json`,
            then a COLMAP model, which may also be in `0`, `sparse` or `sparse/0`.

    Returns:
        At least one camera, in the order of the file; COLMAP's are sorted by image name. Poses are in the world
        coordinates of the file, except that LLFF poses are scaled and recentered as NeRF does for training.

    Raises:
        FileError: If the file is missing, malformed or in none of these formats, or contains no cameras.
    """
    path = Path(path)
    with add_path_to_errors(path):
        # Report a missing path as such, and not as an incomplete COLMAP model.
        path.stat()
        path = next((path / name for name in CAMERA_JSON_FILE_NAMES if (path / name).is_file()), path)
        if path.suffix.lower() == ".npy":
            cameras = read_llff(path).cameras
        elif path.is_dir() or path.name.lower() in COLMAP_FILE_NAMES:
            cameras = read_colmap(path)
        else:
            cameras = _read_json_cameras(path)
        if not cameras:
            raise ContentError("the camera file contains no cameras")
        return cameras


def _read_json_cameras(path: Path) -> list[Camera]:
    if path.stat().st_size > MAX_METADATA_BYTES:
        raise ContentError(
            f"the camera file is larger than the limit of {MAX_METADATA_BYTES:,} bytes", code=ErrorCode.LIMIT_EXCEEDED
        )
    try:
        document = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ContentError(
            f"the camera file is neither a COLMAP model nor valid JSON: {error}", code=ErrorCode.UNKNOWN_FORMAT
        ) from None
    if isinstance(document, list):
        return read_inria_cameras(document)
    if isinstance(document, dict) and isinstance(document.get("frames"), list):
        return read_transforms_cameras(document, path.parent)
    raise ContentError(
        'the JSON is neither a cameras.json (a list of cameras) nor a transforms.json (an object with "frames")',
        code=ErrorCode.UNKNOWN_FORMAT,
    )
