"""Checks and times the CUDA path on a real GPU, and compares it with gsplat if that is installed.

    python -m benchmarks.gpu [SCENE ...]

Without arguments it uses the demo scene. Each scene of Gaussians is also replicated to 1, 3 and 6 million Gaussians.
"""

import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import pysplatio as sio
from benchmarks.common import measure_median_seconds, print_table, replicate_scene
from benchmarks.fitting import STEP_HEADER, measure_step_row
from tests.support.metrics import FULL_HD_SIZE, compute_evaluation_views, compute_psnr

REPLICATED_COUNTS = (1_000_000, 3_000_000, 6_000_000)
# The benchmark stops if the GPU's image has a lower PSNR against the CPU's.
MIN_AGREEMENT_DB = 50
# The view whose images are compared, and whose kernels are timed.
CHECKED_VIEW_INDEX = 2
SPLAT_REPEAT_COUNT = 15
FIELD_REPEAT_COUNT = 9

SPLAT_HEADER = ["scene", "Gaussians", "pysplatio", "gsplat", "ratio", "dB to gsplat", "dB to the CPU", "kernels, µs"]
FIELD_HEADER = ["scene", "ms", "dB to the CPU"]

# Renders the view with the given index, and leaves the image on the GPU.
RenderFunction = Callable[[int], Any]


def create_gsplat_render_function(scene: sio.Scene, cameras: list[sio.Camera]) -> RenderFunction:
    """Copy the scene and the cameras to the GPU, and return a function that renders them with gsplat."""
    import gsplat
    import torch

    def to_gpu_tensor(values: Any) -> Any:
        return torch.tensor(np.asarray(values), dtype=torch.float32, device="cuda")

    splats = scene.splats
    arrays = [
        to_gpu_tensor(array) for array in (splats.means, splats.quats, splats.scales, splats.opacities, splats.sh)
    ]
    view_matrices = [to_gpu_tensor([camera.world_to_camera]) for camera in cameras]
    intrinsics = [
        to_gpu_tensor([[[camera.fx, 0, camera.cx], [0, camera.fy, camera.cy], [0, 0, 1]]]) for camera in cameras
    ]

    def render_view(index: int) -> Any:
        with torch.inference_mode():
            images, _, _ = gsplat.rasterization(
                *arrays,
                view_matrices[index],
                intrinsics[index],
                *FULL_HD_SIZE,
                sh_degree=splats.sh_degree,
                packed=False,
            )
            return images[0]

    return render_view


def measure_frame_milliseconds(render_functions: list[RenderFunction], view_count: int) -> list[float]:
    """Return the time of one frame for each function, as the mean over the views."""
    import cupy

    def render_all_views(render_view: RenderFunction) -> None:
        for index in range(view_count):
            render_view(index)
        cupy.cuda.runtime.deviceSynchronize()

    jobs: list[Callable[[], Any]] = [partial(render_all_views, render_view) for render_view in render_functions]
    return [seconds / view_count * 1e3 for seconds in measure_median_seconds(jobs, SPLAT_REPEAT_COUNT)]


def format_kernel_times(renderer: sio.Renderer, camera: sio.Camera) -> str:
    """Return the microseconds that each kernel takes in one frame, measured with CUDA events around its launches."""
    import cupy

    from pysplatio.kernels.cuda.launch import CudaKernel

    events_by_kernel = defaultdict(list)
    launch_blocks = CudaKernel.launch_blocks

    def launch_between_events(kernel: CudaKernel, block_count: int, /, **arguments: Any) -> None:
        start = cupy.cuda.Event()
        end = cupy.cuda.Event()
        start.record()
        launch_blocks(kernel, block_count, **arguments)
        end.record()
        events_by_kernel[kernel.name].append((start, end))

    with mock.patch.object(CudaKernel, "launch_blocks", launch_between_events):
        renderer.render(camera)
    entries = []
    for name, events in events_by_kernel.items():
        milliseconds = sum(cupy.cuda.get_elapsed_time(start, end) for start, end in events)
        entries.append(f"{name} {milliseconds * 1e3:.0f}")
    return ", ".join(entries)


def measure_splat_row(name: str, scene: sio.Scene) -> list[str]:
    """Return the row of SPLAT_HEADER for a scene of Gaussians."""
    scene = sio.Scene(scene.splats)
    positions, target = compute_evaluation_views(scene)
    cameras = [sio.Camera.look_at(position, target, size=FULL_HD_SIZE) for position in positions]
    checked_camera = cameras[CHECKED_VIEW_INDEX]
    renderer = sio.Renderer(scene, "cuda")
    image = renderer.render(checked_camera).rgb
    cpu_psnr = compute_psnr(image, sio.render(scene, checked_camera, device="cpu").rgb)
    if cpu_psnr < MIN_AGREEMENT_DB:
        raise SystemExit(f"{name}: the GPU's image has a PSNR of only {cpu_psnr:.1f} dB against the CPU's")

    def render_view(index: int) -> sio.Frame:
        return renderer.render(cameras[index], on_device=True)

    if find_spec("gsplat"):
        render_with_gsplat = create_gsplat_render_function(scene, cameras)
        milliseconds, gsplat_milliseconds = measure_frame_milliseconds([render_view, render_with_gsplat], len(cameras))
        gsplat_psnr = compute_psnr(image, render_with_gsplat(CHECKED_VIEW_INDEX).cpu().numpy())
        gsplat_cells = [
            f"{gsplat_milliseconds:.2f}",
            f"{gsplat_milliseconds / milliseconds:.1f}x",
            f"{gsplat_psnr:.1f}",
        ]
    else:
        (milliseconds,) = measure_frame_milliseconds([render_view], len(cameras))
        gsplat_cells = ["not installed", "", ""]
    kernel_times = format_kernel_times(renderer, checked_camera)
    return [name, f"{len(scene.splats):,}", f"{milliseconds:.2f}", *gsplat_cells, f"{cpu_psnr:.1f}", kernel_times]


def iter_splat_rows(scenes: dict[str, sio.Scene]) -> Iterator[list[str]]:
    """Yield a row for each scene of Gaussians, at its own size and at each larger replicated size."""
    for name, scene in scenes.items():
        if scene.field:
            continue
        larger_counts = [count for count in REPLICATED_COUNTS if count > len(scene.splats)]
        for count in (len(scene.splats), *larger_counts):
            yield measure_splat_row(name, replicate_scene(scene, count))


def measure_field_row(name: str, scene: sio.Scene) -> list[str]:
    """Return the row of FIELD_HEADER for a radiance field."""
    camera = sio.auto_camera(scene, (800, 800))
    renderer = sio.Renderer(scene, "cuda")
    small_camera = camera.resized((200, 200))
    cpu_psnr = compute_psnr(renderer.render(small_camera).rgb, sio.render(scene, small_camera, device="cpu").rgb)
    (seconds,) = measure_median_seconds([lambda: renderer.render(camera)], FIELD_REPEAT_COUNT)
    return [name, f"{1e3 * seconds:.1f}", f"{cpu_psnr:.1f}"]


def main() -> None:
    """Run the GPU tests, print the tables, and exit with the status of the tests."""
    try:
        sio.warm("cuda")
    except sio.DeviceError as error:
        raise SystemExit(str(error)) from None
    import cupy

    print(cupy.cuda.runtime.getDeviceProperties(0)["name"].decode(), "with CuPy", cupy.__version__, flush=True)
    repository = Path(__file__).parents[1]
    test_run = subprocess.run([sys.executable, "-m", "pytest", "-q", "-m", "gpu", "tests"], cwd=repository)

    paths = [Path(argument) for argument in sys.argv[1:]]
    scenes = {path.stem: sio.load(path) for path in paths} or {"demo": sio.demo_scene()}
    field_rows = [measure_field_row(name, scene) for name, scene in scenes.items() if scene.field]
    if field_rows:
        print_table("One 800 x 800 frame of a field on the GPU", FIELD_HEADER, field_rows)
    print_table("One 1920 x 1080 frame on the GPU, ms", SPLAT_HEADER, iter_splat_rows(scenes))
    step_rows = (measure_step_row(path, "cuda") for path in paths if not scenes[path.stem].field)
    print_table("One step of fitting on the GPU", STEP_HEADER, step_rows)
    sys.exit(test_run.returncode)


if __name__ == "__main__":
    main()
