"""Times rendering on the CPU, beside splat-transform on the same cores."""

import json
import os
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from PIL import Image

import pysplatio as sio
from benchmarks.common import (
    build_camera_arguments,
    build_peer_camera_arguments,
    clear_directory,
    measure_median_seconds,
    measure_seconds,
    measure_splatio_seconds,
    print_table,
    run_splatio,
    run_subprocess,
)
from tests.support.metrics import FULL_HD_SIZE, compute_evaluation_views, compute_psnr
from tests.support.peer_arguments import convert_to_peer_axes


def measure_peer_track_seconds(peer: Path, path: Path, eyes: list[Any], target: Any, work_directory: Path) -> float:
    """Time one process of the peer that renders a frame from each eye, as frame.0000.webp and so on."""
    frames = [
        {"position": convert_to_peer_axes(eye), "target": convert_to_peer_axes(target), "fov": 50} for eye in eyes
    ]
    track_path = work_directory / "track.json"
    track_path.write_text(json.dumps({"frameRate": 1, "frames": frames}))
    options = ["--camera-track", track_path, "--resolution", "1920x1080", "--webp-effort", 0, "--camera-near", 0.01]
    return measure_seconds(partial(run_subprocess, peer, "-w", path, work_directory / "frame.webp", *options))


def measure_frame_row(path: Path, work_directory: Path, peer: Path) -> list[str]:
    """Time frames of a scene that is already loaded, and compare the two renderers' images."""
    scene = sio.load(path)
    eyes, target = compute_evaluation_views(scene)
    cameras = [sio.Camera.look_at(eye, target, size=FULL_HD_SIZE) for eye in eyes]
    renderer = sio.Renderer(scene, "cpu")

    def render_all_views() -> None:
        for camera in cameras:
            renderer.render(camera)

    (seconds,) = measure_median_seconds([render_all_views], 5)
    # Subtracting a one-frame run removes the peer's start-up and loading.
    startup_seconds = min(measure_peer_track_seconds(peer, path, eyes[:1], target, work_directory) for _ in range(2))
    peer_seconds = measure_peer_track_seconds(peer, path, [eyes[0], *eyes], target, work_directory) - startup_seconds

    psnrs = []
    for index, camera in enumerate(cameras, start=1):
        peer_image = np.asarray(Image.open(work_directory / f"frame.{index:04d}.webp").convert("RGB"))
        psnrs.append(compute_psnr(renderer.render(camera).to_bytes() / 255, peer_image / 255))
    return [
        path.stem,
        f"{len(scene.splats):,}",
        f"{seconds / len(eyes) * 1e3:.0f}",
        f"{peer_seconds / len(eyes) * 1e3:.0f}",
        f"{peer_seconds / seconds:.0f}x",
        f"{np.mean(psnrs):.1f}",
    ]


def print_frame_table(scene_paths: list[Path], work_directory: Path, peer: Path) -> None:
    """Compare the time of one frame."""
    header = ["Scene", "Gaussians", "pysplatio, ms", "splat-transform, ms", "Speedup", "PSNR between them, dB"]
    rows = (measure_frame_row(path, work_directory, peer) for path in scene_paths)
    print_table("One 1920 x 1080 frame on the CPU", header, rows)


def measure_process_row(path: Path, work_directory: Path, peer: Path) -> list[str]:
    """Time complete processes, from a PLY to an image."""
    eyes, target = compute_evaluation_views(sio.load(path))
    arguments = ["render", path, work_directory / "ours.png", "--device", "cpu"]
    peer_arguments = [path, work_directory / "peer.webp", *build_peer_camera_arguments(eyes[2], target)]
    commands = [
        partial(run_splatio, *arguments, *build_camera_arguments(eyes[2], target)),
        partial(run_subprocess, peer, *peer_arguments),
        partial(run_splatio, *arguments),
    ]
    seconds, peer_seconds, auto_seconds = measure_median_seconds(commands, 3, lambda: clear_directory(work_directory))
    return [path.stem, f"{seconds:.2f}", f"{peer_seconds:.2f}", f"{peer_seconds / seconds:.1f}x", f"{auto_seconds:.2f}"]


def print_process_table(scene_paths: list[Path], work_directory: Path, peer: Path) -> None:
    """Compare the time of one `render` command."""
    header = ["Scene", "`splatio render`, s", "splat-transform, s", "Speedup", "With an automatic camera, s"]
    rows = (measure_process_row(path, work_directory, peer) for path in scene_paths)
    print_table("From a PLY to a 1920 x 1080 image", header, rows)


def print_startup_table(scene_paths: list[Path], work_directory: Path) -> None:
    """Time `--help`, turntables of the last scene, and a first render with an empty kernel cache."""
    path = scene_paths[-1]
    (help_seconds,) = measure_median_seconds([partial(run_splatio, "--help")], 5)
    rows = [["`splatio --help`", f"{help_seconds:.2f}"]]
    for name in ("out.mp4", "out.webp", "out.gif"):
        seconds = measure_splatio_seconds("turntable", path, work_directory / name, "--device", "cpu")
        rows.append([f"`splatio turntable {path.name} {name}`", f"{seconds:.1f}"])
    with mock.patch.dict(os.environ, PYSPLATIO_CACHE_DIR=str(work_directory)):
        seconds = measure_splatio_seconds("render", path, work_directory / "first.png", "--device", "cpu")
    rows.append(["The first `splatio render`, which compiles its kernels", f"{seconds:.1f}"])
    print_table("Other commands", ["Command", "Time, s"], rows)
