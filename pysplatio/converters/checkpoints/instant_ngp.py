"""Reads Instant-NGP snapshots: one MessagePack map, which is gzipped in an .ingp file.

There are three coordinate systems:
- The scene is in the dataset's coordinates.
- Instant-NGP scales, offsets and permutes those, so that the object lies in the unit cube [0, 1].
- The model's coordinates are Instant-NGP's with that cube mapped to [-1, 1].
"""

import gzip
import zlib
from itertools import product
from pathlib import Path
from typing import Any

import msgpack
import numpy as np

from pysplatio.converters.checkpoints.layers import MlpBuilder
from pysplatio.converters.checkpoints.tcnn import TcnnGridConfig, TcnnMlpConfig
from pysplatio.converters.json_fields import get_float, get_float_array, translate_parse_errors
from pysplatio.converters.options import ReadOptions
from pysplatio.fields import Field, Harmonics, Network, Sampling, SupportGrid
from pysplatio.fields.network import COLOR_LAYER, DENSITY_LAYER, DIRECTION_INPUT
from pysplatio.geometry.space_filling_curves import compute_morton_keys
from pysplatio.geometry.vectors import normalize_vectors, parse_float3
from pysplatio.kernels.dtypes import Doubles
from pysplatio.runtime.errors import ContentError, ErrorCode
from pysplatio.runtime.limits import (
    BASE_ARCHIVE_LIMIT_BYTES,
    MAX_ARCHIVE_EXPANSION_RATIO,
    MAX_CHECKPOINT_ENTRIES,
    MAX_FIELD_BYTES,
)
from pysplatio.runtime.log import log_warning
from pysplatio.scene import Camera, Scene, SceneSource
from pysplatio.scene.camera import build_world_to_camera

GZIP_MAGIC = b"\x1f\x8b"
MSGPACK_READ_BYTES = 2**20
# Instant-NGP's unit cube, in the model's coordinates. The scene fills this box times `aabb_scale`.
BASE_AABB = np.array([[-1.0] * 3, [1.0] * 3])
# Instant-NGP's density is per unit of its own coordinates, and that unit is two of the model's.
DENSITY_SCALE = 0.5
# Without a per_level_scale, the finest level has this resolution across the unit cube.
FINEST_HASH_RESOLUTION = 2048
# From this aabb_scale on, the index of the finest level overflowed in versions before June 2025.
INDEX_OVERFLOW_AABB_SCALE = 32
# The first output is the density. The color MLP reads all the outputs, and then the encoded direction.
DENSITY_MLP_OUTPUT_WIDTH = 16
DIRECTION_ENCODING = Harmonics(3)
# Builds for older GPUs pad the MLPs' inputs and outputs to a multiple of 8 instead of 16.
MLP_ALIGNMENTS = (16, 8)
# Cells per side of each cascade of the density grid.
DENSITY_GRID_RESOLUTION = 128
# A cell is occupied if its value exceeds this, or the mean of the first cascade if that is lower.
DENSITY_GRID_THRESHOLD = 0.01
PARAMETER_DTYPES = {"__half": "<f2", "float": "<f4"}
INSTANT_NGP_SAMPLING = Sampling(counts=(512, 256), style="intervals", spacing="piecewise")

# The only supported value of each setting, in lowercase. A missing key has that value.
REQUIRED_SNAPSHOT_SETTINGS = {"mode": "nerf", "version": "1", "density_grid_size": str(DENSITY_GRID_RESOLUTION)}
REQUIRED_DATASET_SETTINGS = {"n_extra_learnable_dims": "0"}
REQUIRED_GRID_SETTINGS = {
    "type": "hash",
    "hash": "coherentprime",
    "interpolation": "linear",
    "fixed_point_pos": "false",
}
# tiny-cuda-nn's degree is the count of SH bands, which is one more than ours.
REQUIRED_DIRECTION_SETTINGS = {"otype": "sphericalharmonics", "degree": "4"}
REQUIRED_MLP_SETTINGS = {"activation": "relu", "output_activation": "none"}


def read_instant_ngp(path: Path, options: ReadOptions) -> SceneSource:
    """Read the radiance field and the training cameras of an .ingp or .msgpack snapshot.

    Raises:
        ContentError: If the file is corrupt, is not a snapshot, or uses an unsupported setting.
    """
    config = _read_msgpack(path)
    if not isinstance(config, dict):
        raise ContentError(
            "the MessagePack file is not an Instant-NGP snapshot: the top level is not a map",
            code=ErrorCode.UNKNOWN_FORMAT,
        )
    if not isinstance(config.get("snapshot"), dict):
        first_keys = ", ".join(map(str, list(config)[:8]))
        raise ContentError(
            f"the MessagePack file is not an Instant-NGP snapshot: the top-level keys are {first_keys[:200]}",
            code=ErrorCode.UNKNOWN_FORMAT,
        )
    with translate_parse_errors("the Instant-NGP snapshot"):
        scene = _build_scene(config)
    return SceneSource.from_scene(scene)


def _read_msgpack(path: Path) -> Any:
    max_expanded_bytes = BASE_ARCHIVE_LIMIT_BYTES + MAX_ARCHIVE_EXPANSION_RATIO * path.stat().st_size
    with path.open("rb") as raw_file:
        is_gzipped = raw_file.peek(len(GZIP_MAGIC)).startswith(GZIP_MAGIC)
        file: Any = gzip.GzipFile(fileobj=raw_file) if is_gzipped else raw_file
        try:
            unpacker = msgpack.Unpacker(
                file,
                read_size=MSGPACK_READ_BYTES,
                max_buffer_size=min(max_expanded_bytes, MAX_FIELD_BYTES // 2 - 1),
                max_array_len=MAX_CHECKPOINT_ENTRIES,
                max_map_len=MAX_CHECKPOINT_ENTRIES,
            )
            content = unpacker.unpack()
            # gzip verifies its checksum only on reaching the end of the stream.
            file.read(1)
        except (msgpack.UnpackException, ValueError, EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise ContentError(
                f"the MessagePack file is corrupt or truncated: {str(error) or type(error).__name__}",
                code=ErrorCode.CORRUPT_FILE,
            ) from None
    return content


def _check_required_settings(section: dict[str, Any], required_settings: dict[str, str]) -> None:
    for key, expected in required_settings.items():
        actual = str(section.get(key, expected))
        if actual.lower() != expected:
            raise ContentError(
                f"the Instant-NGP setting {key} must be {expected}, got {actual[:40]}",
                code=ErrorCode.UNSUPPORTED_CONTENT,
            )


def _build_scene(config: dict[str, Any]) -> Scene:
    snapshot = config["snapshot"]
    _check_required_settings(snapshot, REQUIRED_SNAPSHOT_SETTINGS)
    dataset = snapshot["nerf"]["dataset"]
    _check_required_settings(dataset, REQUIRED_DATASET_SETTINGS)
    if "version" not in snapshot:
        raise ContentError(
            "the snapshot is from before July 2022, and Instant-NGP itself no longer reads that format",
            code=ErrorCode.UNSUPPORTED_CONTENT,
        )
    aabb_scale = get_float(snapshot["nerf"], "aabb_scale", get_float(dataset, "aabb_scale", 1))
    is_hdr = bool(dataset.get("is_hdr"))
    # Instant-NGP's (x, y, z) are the dataset's (y, z, x), except for datasets from Mitsuba.
    axis_permutation = np.eye(3) if dataset.get("from_mitsuba") else np.eye(3)[[1, 2, 0]]
    background = np.clip(snapshot.get("background_color", [0, 0, 0])[:3], 0, 1)
    field = Field(
        _build_network(config, aabb_scale, is_hdr),
        bounds=_parse_render_aabb(snapshot, aabb_scale),
        sampling=INSTANT_NGP_SAMPLING,
        to_model=_compute_dataset_to_model(dataset, axis_permutation),
        unbounded=aabb_scale > 1,
        background=parse_float3(background, "background_color"),
        support=_decode_density_grid(snapshot["density_grid_binary"]),
    )
    return Scene(
        field=field,
        color_space="linear" if is_hdr else "srgb",
        up=parse_float3(axis_permutation.T @ snapshot.get("up_dir", (0, 1, 0)), "up_dir"),
        cameras=_parse_dataset_cameras(dataset, field, axis_permutation),
        provenance={"family": "instant-ngp"},
    )


def _compute_dataset_to_model(dataset: dict[str, Any], axis_permutation: Doubles) -> Doubles:
    """Return the (4, 4) matrix from the dataset's coordinates to the model's."""
    scale = get_float(dataset, "scale")
    offset_from_center = get_float_array(dataset, "offset", (3,)) - 0.5
    dataset_to_model = np.eye(4)
    dataset_to_model[:3] = 2 * axis_permutation @ np.column_stack([scale * np.eye(3), offset_from_center])
    return dataset_to_model


def _build_network(config: dict[str, Any], aabb_scale: float, is_hdr: bool) -> Network:
    grid_config = _parse_grid_config(config["encoding"], aabb_scale)
    direction_config = config["dir_encoding"]
    # In a composite encoding, the direction comes first.
    _check_required_settings(direction_config.get("nested", [direction_config])[0], REQUIRED_DIRECTION_SETTINGS)
    if aabb_scale >= INDEX_OVERFLOW_AABB_SCALE:
        log_warning(
            f"aabb_scale is {aabb_scale:g}; from {INDEX_OVERFLOW_AABB_SCALE} up, Instant-NGP indexed the finest grid "
            "level differently until June 2025, and the snapshot is read with the current indexing"
        )

    snapshot = config["snapshot"]
    parameters = np.frombuffer(snapshot["params_binary"], PARAMETER_DTYPES[snapshot.get("params_type", "__half")])
    density_mlp, color_mlp = _infer_mlp_configs(config, grid_config, parameters.size)
    density_parameters, color_parameters, grid_parameters = np.split(
        parameters, [density_mlp.parameter_count, density_mlp.parameter_count + color_mlp.parameter_count]
    )
    *hidden_density_layers, feature_layer = density_mlp.unpack_layers(density_parameters)
    *hidden_color_layers, color_layer = color_mlp.unpack_layers(color_parameters)

    builder = MlpBuilder()
    builder.add_layers("trunk", hidden_density_layers)
    builder.add_branch_layer(DENSITY_LAYER, feature_layer.select_outputs(slice(1)), "exp")
    builder.add_layer("feature", feature_layer, "none")
    color_mlp_inputs = ("feature", DIRECTION_INPUT)
    builder.add_layers("head", hidden_color_layers, color_mlp_inputs)
    builder.add_layer(
        COLOR_LAYER,
        color_layer,
        activation="exp" if is_hdr else "sigmoid",
        inputs=() if hidden_color_layers else color_mlp_inputs,
    )
    grid = grid_config.build_hash_grid(grid_parameters, aabb_scale * BASE_AABB)
    return Network(grid, DIRECTION_ENCODING, builder.layers, density_scale=DENSITY_SCALE)


def _parse_grid_config(encoding: dict[str, Any], aabb_scale: float) -> TcnnGridConfig:
    """Parse the position encoding. As in Instant-NGP, a setting of 0 is derived from the others."""
    is_generic_grid = str(encoding["otype"]).lower() == "grid"
    _check_required_settings(encoding, REQUIRED_GRID_SETTINGS)
    if not is_generic_grid:
        _check_required_settings(encoding, {"otype": "hashgrid"})

    features_per_level = int(encoding.get("n_features_per_level", 2))
    log2_hashmap_size = int(encoding.get("log2_hashmap_size", 19))
    level_count = int(encoding.get("n_features", 0)) // max(features_per_level, 1)
    if level_count == 0:
        level_count = int(encoding.get("n_levels", 16))
    base_resolution = int(encoding.get("base_resolution", 0))
    if base_resolution == 0:
        # `TcnnGridConfig` rejects a size of 32 or more, so the clamp only keeps this shift small.
        base_resolution = 1 << (min(log2_hashmap_size, 32) // 3)
    per_level_scale = get_float(encoding, "per_level_scale", 0)
    if per_level_scale <= 0:
        resolution_ratio = np.float32(FINEST_HASH_RESOLUTION * aabb_scale / base_resolution)
        per_level_scale = float(np.exp(np.log(resolution_ratio) / np.float32(max(level_count - 1, 1))))
    return TcnnGridConfig(level_count, features_per_level, log2_hashmap_size, base_resolution, per_level_scale)


def _infer_mlp_configs(
    config: dict[str, Any], grid_config: TcnnGridConfig, parameter_count: int
) -> tuple[TcnnMlpConfig, TcnnMlpConfig]:
    """Return the density MLP and the color MLP, with the alignment that accounts for `parameter_count`."""
    grid_width = grid_config.level_count * grid_config.features_per_level
    color_input_width = DENSITY_MLP_OUTPUT_WIDTH + DIRECTION_ENCODING.width
    candidates = [
        (
            _parse_mlp_config(config["network"], grid_width, DENSITY_MLP_OUTPUT_WIDTH, alignment),
            _parse_mlp_config(config["rgb_network"], color_input_width, 3, alignment),
        )
        for alignment in MLP_ALIGNMENTS
    ]
    for density_mlp, color_mlp in candidates:
        grid_parameter_count = parameter_count - density_mlp.parameter_count - color_mlp.parameter_count
        if grid_config.matches_parameter_count(grid_parameter_count):
            return density_mlp, color_mlp
    # Unpacking the parameters will report the mismatch.
    return candidates[0]


def _parse_mlp_config(section: dict[str, Any], input_width: int, output_width: int, alignment: int) -> TcnnMlpConfig:
    _check_required_settings(section, REQUIRED_MLP_SETTINGS)
    return TcnnMlpConfig(
        input_width=input_width,
        hidden_width=int(section["n_neurons"]),
        hidden_layer_count=int(section["n_hidden_layers"]),
        output_width=output_width,
        alignment=alignment,
    )


def _parse_render_aabb(snapshot: dict[str, Any], aabb_scale: float) -> Doubles:
    """Return the (2, 3) crop box in the model's coordinates."""
    if "render_aabb" not in snapshot:
        return aabb_scale * BASE_AABB
    if not np.allclose(snapshot.get("render_aabb_to_local", np.eye(3)), np.eye(3)):
        log_warning("the snapshot's crop box (render_aabb) is rotated, which is not supported, so nothing is cropped")
        return aabb_scale * BASE_AABB
    corners = np.array([get_float_array(snapshot["render_aabb"], key, (3,)) for key in ("min", "max")])
    return (2 * corners - 1).clip(-aabb_scale, aabb_scale)


def _decode_density_grid(data: bytes) -> SupportGrid:
    """Threshold the float16 cascades of the density grid. Each is in Morton order, and twice as large as the last."""
    if not data:
        raise ContentError("the snapshot has not been trained: density_grid_binary is empty")
    cascades = np.frombuffer(data, "<f2").astype(np.float32).reshape(-1, DENSITY_GRID_RESOLUTION**3)
    is_occupied = cascades > min(DENSITY_GRID_THRESHOLD, cascades[0].clip(0).mean())
    x, y, z = np.indices((DENSITY_GRID_RESOLUTION,) * 3, sparse=True)
    # In Instant-NGP's Morton order, x is the least significant axis.
    cells = is_occupied.take(compute_morton_keys(z, y, x), axis=1)

    # Max-pool each cascade into the central half of the next.
    center = slice(DENSITY_GRID_RESOLUTION // 4, 3 * DENSITY_GRID_RESOLUTION // 4)
    for level in range(1, len(cells)):
        for offset_x, offset_y, offset_z in product((0, 1), repeat=3):
            cells[level, center, center, center] |= cells[level - 1, offset_x::2, offset_y::2, offset_z::2]
    return SupportGrid(cells, BASE_AABB)


def _parse_dataset_cameras(dataset: dict[str, Any], field: Field, axis_permutation: Doubles) -> list[Camera]:
    """Return the training cameras in the dataset's coordinates. The snapshot has their poses in Instant-NGP's."""
    pose_entries = dataset.get("xforms") or ()
    intrinsics_entries = dataset.get("metadata") or ()
    image_paths = dataset.get("paths") or []
    cameras = []
    for index, (pose_entry, intrinsics) in enumerate(zip(pose_entries, intrinsics_entries, strict=False)):
        # A rolling-shutter camera has a start pose and an end pose.
        camera_to_world = get_float_array(pose_entry, "start", (3, 4))
        rotation = normalize_vectors(camera_to_world[:, :3].T) @ axis_permutation
        (position,) = field.marching_to_scene_space(2 * camera_to_world[None, :, 3] - 1)
        size = get_float_array(intrinsics, "resolution", (2,))
        width, height = size
        fx, fy = get_float_array(intrinsics, "focal_length", (2,))
        cx, cy = size * get_float_array(intrinsics, "principal_point", (2,))
        name = "".join(map(str, image_paths[index : index + 1]))
        cameras.append(Camera(build_world_to_camera(rotation, position), fx, fy, cx, cy, width, height, name))
    return cameras
