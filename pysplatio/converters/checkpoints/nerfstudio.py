"""Reads nerfstudio runs: the config, the dataset's cameras, and splatfacto. See `nerfstudio_fields` for the fields.

The scene is in the model's coordinates. The dataparser's transform from the dataset's coordinates is recorded in the
provenance.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pysplatio.converters.checkpoints.configs import RunConfig, read_run_config
from pysplatio.converters.checkpoints.nerf_defaults import build_checkpoint_provenance
from pysplatio.converters.checkpoints.nerfstudio_fields import (
    IGNORED_FIELD_TENSOR_PATTERN,
    build_hash_grid_field,
    build_vanilla_nerf_field,
)
from pysplatio.converters.checkpoints.run_directories import find_first_file, load_optional_cameras
from pysplatio.converters.checkpoints.splats import GSPLAT_ANTIALIASED_MODE, SplatTensorNames, build_splat_source
from pysplatio.converters.checkpoints.tensors import Checkpoint
from pysplatio.converters.json_fields import get_float, get_float_array, parse_json_object, translate_parse_errors
from pysplatio.converters.options import ReadOptions
from pysplatio.geometry.spherical_harmonics import rgb_to_sh_dc
from pysplatio.kernels.dtypes import Doubles
from pysplatio.scene import Camera, DrawingMode, Scene, SceneSource
from pysplatio.scene.camera import Z_UP
from pysplatio.scene.splats import sigmoid
from pysplatio.scene.transform import DATASET_TRANSFORM_KEY, transform

SPLATFACTO_TENSOR_NAMES = SplatTensorNames("means", "scales", "quats", "opacities", "features_dc", "features_rest")
# A marker is a tensor name that identifies the type of model. Older splatfacto versions have no gauss_params.
SPLATFACTO_MARKERS = ("gauss_params.features_dc", "features_dc")
VANILLA_NERF_MARKER = "field_fine.mlp_base.layers.0.weight"
HASH_GRID_MARKER = "field.aabb"
DATASET_PATH_KEYS = ("pipeline.datamanager.data", "data", "pipeline.datamanager.dataparser.data")
# The modules of any model that do not affect the rendered image.
IGNORED_MODEL_TENSOR_PATTERN = (
    r"lpips\.|psnr\.|ssim\.|camera_optimizer\.|device_indicator_param|bil_grids\.|sampler\.|renderer_|collider\."
)
# What nerfstudio assumes for a dataset that was made from a COLMAP model and has no applied_transform.
DEFAULT_COLMAP_APPLIED_ROTATION = ((0, 1, 0), (1, 0, 0), (0, 0, -1))


def read_nerfstudio(checkpoint: Checkpoint, path: Path, options: ReadOptions) -> SceneSource | None:
    """Read a splatfacto, nerfacto, instant-ngp or vanilla-nerf run, or return None for any other checkpoint."""
    for marker in (*SPLATFACTO_MARKERS, VANILLA_NERF_MARKER, HASH_GRID_MARKER):
        prefix = checkpoint.find_prefix(marker)
        if prefix is not None:
            break
    else:
        return None

    run_directory = path.resolve().parent
    if run_directory.name == "nerfstudio_models":
        run_directory = run_directory.parent
    config = read_run_config(run_directory / "config.yml")
    model_config = config["pipeline.model"]
    cameras = []
    transform_provenance = {}
    dataset_to_model = _read_dataparser_transform(run_directory)
    if dataset_to_model is not None:
        cameras = _load_dataset_cameras(config, run_directory, dataset_to_model)
        transform_provenance = {DATASET_TRANSFORM_KEY: dataset_to_model.tolist()}

    if marker in SPLATFACTO_MARKERS:
        provenance = build_checkpoint_provenance("nerfstudio splatfacto", path, config, assumptions=[])
        metadata = Scene(up=Z_UP, cameras=cameras, provenance=provenance | transform_provenance)
        return _read_splatfacto(checkpoint, prefix, marker, model_config, metadata)

    if marker == HASH_GRID_MARKER:
        method, field = build_hash_grid_field(checkpoint, prefix, model_config)
    else:
        method = "vanilla-nerf"
        field = build_vanilla_nerf_field(checkpoint, prefix, model_config)
    family = f"nerfstudio {method}"
    checkpoint.check_all_tensors_read(prefix, family, f"{IGNORED_MODEL_TENSOR_PATTERN}|{IGNORED_FIELD_TENSOR_PATTERN}")
    # Saved files contain this wording, as part of the provenance.
    assumptions = [] if model_config else [f"the defaults of {method}, as its config.yml is not beside it"]
    provenance = build_checkpoint_provenance(family, path, config, assumptions) | transform_provenance
    return SceneSource.from_scene(Scene(field=field, up=Z_UP, cameras=cameras, provenance=provenance))


def _read_splatfacto(
    checkpoint: Checkpoint, prefix: str, marker: str, model_config: RunConfig, metadata: Scene
) -> SceneSource:
    # The Gaussians are read later, on demand, so the check must not report them.
    gaussian_pattern = rf"(gauss_params\.)?({'|'.join(SPLATFACTO_TENSOR_NAMES)})$"
    checkpoint.check_all_tensors_read(prefix, "splatfacto", f"{IGNORED_MODEL_TENSOR_PATTERN}|{gaussian_pattern}")
    names = SPLATFACTO_TENSOR_NAMES.add_prefix(prefix + marker.removesuffix(SPLATFACTO_TENSOR_NAMES.sh_dc))
    # At SH degree 0, splatfacto stores the logit of the color instead of an SH coefficient.
    has_color_logits = checkpoint.get_shape(names.sh_rest)[1] == 0
    is_antialiased = model_config.get_lowercase_string("rasterize_mode") == "antialiased"
    return build_splat_source(
        [checkpoint],
        names,
        replace(metadata, mode=GSPLAT_ANTIALIASED_MODE if is_antialiased else DrawingMode()),
        decode_sh_dc=_convert_color_logits_to_sh_dc if has_color_logits else np.asarray,
    )


def _convert_color_logits_to_sh_dc(logits: NDArray[Any]) -> NDArray[Any]:
    return rgb_to_sh_dc(sigmoid(logits))


def _read_dataparser_transform(run_directory: Path) -> Doubles | None:
    """Return the (4, 4) matrix from the dataset's coordinates to the model's, or None if the run did not save it."""
    path = run_directory / "dataparser_transforms.json"
    if not path.is_file():
        return None
    with translate_parse_errors(path.name):
        document = parse_json_object(path.read_bytes(), path.name)
        scale = get_float(document, "scale")
        rigid_transform = get_float_array(document, "transform", (3, 4), (4, 4))[:3]
        return np.vstack([scale * rigid_transform, (0, 0, 0, 1)])


def _load_dataset_cameras(config: RunConfig, run_directory: Path, dataset_to_model: Doubles) -> list[Camera]:
    """Return the dataset's cameras in the model's coordinates, or none if the dataset cannot be found."""
    dataset_paths = [run_directory]
    for key in DATASET_PATH_KEYS:
        dataset_paths.extend(config.iter_candidate_paths(key, run_directory))
    # The config may name the JSON file itself.
    file_names = ("", "transforms.json", "transforms_train.json")
    transforms_path = find_first_file(dataset_path / name for dataset_path in dataset_paths for name in file_names)
    cameras = load_optional_cameras(transforms_path)
    if transforms_path is None or not cameras:
        return []
    # `dataset_to_model` starts from the coordinates before the applied transform, so undo that first.
    applied_transform = _read_applied_transform(transforms_path, dataset_to_model)
    return transform(Scene(cameras=cameras), dataset_to_model @ np.linalg.inv(applied_transform)).cameras


def _read_applied_transform(transforms_path: Path, dataset_to_model: Doubles) -> Doubles:
    """Return the (4, 4) transform that is included both in the file's poses and in `dataset_to_model`."""
    document = parse_json_object(transforms_path.read_bytes(), transforms_path.name)
    applied_transform = np.eye(4)
    # A dataparser that only scales the dataset also ignores applied_transform.
    is_reoriented = np.count_nonzero(dataset_to_model[:3]) > 3 or dataset_to_model.min() < 0
    if is_reoriented and "applied_transform" in document:
        applied_transform[:3] = get_float_array(document, "applied_transform", (3, 4), (4, 4))[:3]
    elif is_reoriented and (transforms_path.parent / "colmap/sparse/0").exists():
        applied_transform[:3, :3] = DEFAULT_COLMAP_APPLIED_ROTATION
    applied_transform[:3] *= get_float(document, "applied_scale", 1)
    return applied_transform
