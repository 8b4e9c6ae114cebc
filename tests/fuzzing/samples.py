"""A small valid sample of every readable format. Each writer fills a directory, and returns the path to load."""

import json
import shutil
import struct
from dataclasses import astuple, replace
from functools import partial
from pathlib import Path

import msgpack
import numpy as np

import pysplatio as sio
from pysplatio.converters import ksplat
from tests.support import plyfiles
from tests.support.cameras import COLMAP_POSE, INRIA_CAMERA_ENTRY, OPENGL_POSE, write_colmap_binary_model
from tests.support.fields import make_field_scene, make_full_featured_field
from tests.support.hash_grid_checkpoints import DENSITY_GRID_RESOLUTION, make_ngp_snapshot
from tests.support.nerf_checkpoints import make_original_nerf_network, save_keras_weights
from tests.support.scenes import make_full_featured_scene, make_random_scene, make_random_splats
from tests.support.splat_checkpoints import make_gsplat_arrays, save_gsplat_checkpoint

REPOSITORY_ROOT = Path(__file__).parents[2]


def write_scene_sample(file_name, directory, splat_count=20, **save_options):
    path = directory / file_name
    sio.save(make_random_scene(splat_count), path, **save_options)
    return path


def write_field_archive_sample(directory):
    path = directory / "a.safetensors"
    sio.save(make_field_scene(make_full_featured_field()), path)
    return path


def copy_spec_sample(file_name, directory):
    return Path(shutil.copy(REPOSITORY_ROOT / "spec/samples" / file_name, directory))


def write_full_featured_ply_sample(directory):
    scene = make_full_featured_scene()
    scene.splats = replace(scene.splats[:8], extras={"label": np.arange(8, dtype="u1")})
    scene.cameras = scene.cameras[:1]
    path = directory / "a.ply"
    sio.save(scene, path)
    return path


def write_ascii_ply_sample(directory):
    columns = plyfiles.make_inria_columns(make_random_splats(6))
    return plyfiles.write_ply_columns(directory / "a.ply", columns, text=True)


def write_ksplat_sample(directory):
    splat_count = 8
    compression_level = 1
    section = ksplat.SectionHeader(
        splat_count=splat_count,
        max_splat_count=splat_count,
        splats_per_bucket=256,
        bucket_count=1,
        bucket_width=5.0,
        bucket_bytes=12,
        position_range=32767,
        full_bucket_count=0,
        partial_bucket_count=1,
        sh_degree=1,
    )
    version = (0, 1)
    section_count = 1
    sh_range = (-1.5, 1.5)
    file_header = ksplat.FILE_HEADER_STRUCT.pack(*version, section_count, splat_count, compression_level, *sh_range)
    section_header = ksplat.SECTION_HEADER_STRUCT.pack(*astuple(section))
    bucket_length_and_center = struct.pack("<I3f", splat_count, 0, 1, 2)
    rows = np.ones(splat_count, section.get_row_dtype(compression_level))
    path = directory / "a.ksplat"
    path.write_bytes(file_header + section_header + bucket_length_and_center + rows.tobytes())
    return path


def write_torch_sample(directory, use_zip_format):
    import torch

    path = directory / "a.pt"
    save_gsplat_checkpoint(torch, make_random_splats(6), path, use_zip_format)
    return path


def write_npz_sample(directory):
    path = directory / "a.npz"
    np.savez(path, **make_gsplat_arrays(make_random_splats(6)))
    return path


def write_keras_run_sample(directory):
    layers = [[array.astype("f2") for array in layer] for layer in make_original_nerf_network(seed=0).layers]
    path = directory / "model_1.npy"
    save_keras_weights(path, layers)
    (directory / "args.txt").write_text("dataset_type = blender\nN_samples = 8\nN_importance = 0\nwhite_bkgd = True\n")
    return path


def copy_nerfstudio_run_sample(directory):
    shutil.copytree(REPOSITORY_ROOT / "tests/fixtures/nerfacto", directory, dirs_exist_ok=True)
    (directory / "expected.npz").unlink()
    return directory


def write_ngp_snapshot_sample(directory):
    config = make_ngp_snapshot().config
    # One empty cascade keeps the file small.
    config["snapshot"]["density_grid_binary"] = np.zeros(DENSITY_GRID_RESOLUTION**3, "f2").tobytes()
    path = directory / "a.msgpack"
    path.write_bytes(msgpack.packb(config))
    return path


def write_camera_json_sample(document, directory):
    path = directory / "cameras.json"
    path.write_text(json.dumps(document))
    return path


def write_colmap_text_sample(directory):
    pose = " ".join(map(str, COLMAP_POSE))
    (directory / "cameras.txt").write_text("# cameras\n7 OPENCV 64 48 50 50 32 24 0 0 0 0\n")
    (directory / "images.txt").write_text(f"# images\n1 {pose} 7 a.jpg\n1.5 2.5 -1\n")
    return directory


def write_colmap_binary_sample(directory):
    write_colmap_binary_model(directory)
    return directory


def write_llff_poses_sample(directory):
    position = (0.1, 0.2, 0)
    height_width_focal_length = (48, 64, 50)
    depth_bounds = (1, 9)
    matrix = np.column_stack([np.eye(3), position, height_width_focal_length])
    path = directory / "poses_bounds.npy"
    np.save(path, [[*matrix.ravel(), *depth_bounds]] * 3)
    return path


SCENE_SAMPLE_WRITERS = {
    "splatio": partial(copy_spec_sample, "v1.splatio"),
    "splatio coded": partial(copy_spec_sample, "v1-coded.splatio"),
    "splatio field": partial(copy_spec_sample, "v1-field.splatio"),
    "ply": write_full_featured_ply_sample,
    "ascii ply": write_ascii_ply_sample,
    "compressed ply": partial(write_scene_sample, "a.compressed.ply"),
    "spz 3": partial(write_scene_sample, "a.spz"),
    "spz 4": partial(write_scene_sample, "a.spz", version=4),
    "sog": partial(write_scene_sample, "a.sog", version=3),
    "streamed sog": partial(write_scene_sample, "lod-meta.json"),
    "splat": partial(write_scene_sample, "a.splat"),
    "ksplat": write_ksplat_sample,
    "glb": partial(write_scene_sample, "a.glb", spz_inside=True),
    "gltf": partial(write_scene_sample, "a.gltf", splat_count=4),
    "usdc": partial(write_scene_sample, "a.usdc"),
    "usda": partial(write_scene_sample, "a.usda", splat_count=3),
    "usdz": partial(write_scene_sample, "a.usdz"),
    "torch zip": partial(write_torch_sample, use_zip_format=True),
    "torch legacy": partial(write_torch_sample, use_zip_format=False),
    "npz": write_npz_sample,
    "safetensors": write_field_archive_sample,
    "npy and its config": write_keras_run_sample,
    "nerfstudio run": copy_nerfstudio_run_sample,
    "instant-ngp": write_ngp_snapshot_sample,
}
CAMERA_SAMPLE_WRITERS = {
    "cameras.json": partial(write_camera_json_sample, [INRIA_CAMERA_ENTRY] * 2),
    "transforms.json": partial(
        write_camera_json_sample, {"w": 64, "h": 48, "fl_x": 50, "frames": [{"transform_matrix": OPENGL_POSE}]}
    ),
    "colmap text": write_colmap_text_sample,
    "colmap binary": write_colmap_binary_sample,
    "llff poses": write_llff_poses_sample,
}
SAMPLE_WRITERS = SCENE_SAMPLE_WRITERS | CAMERA_SAMPLE_WRITERS
