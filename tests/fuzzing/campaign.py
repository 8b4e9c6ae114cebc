"""Loads mutated files in a worker process with limits on memory and CPU time. For a long run:

python -m tests.fuzzing.campaign 10000 [FORMAT ...]
"""

import logging
import shutil
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from contextlib import closing
from functools import cache
from pathlib import Path

from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

import pysplatio as sio
from pysplatio.runtime.processes import WorkerProcess, WorkerTerminatedError, set_resource_limits
from pysplatio.runtime.threads import limit_thread_count
from tests.fuzzing.mutations import MUTATIONS_STRATEGY, apply_mutation, mutate_native_file, select_choice

MEMORY_LIMIT_BYTES = 2**31
TIMEOUT_SECONDS = 10
FUZZING_CAMERA = sio.Camera.look_at((0, 0, -4), (0, 0, 0), size=(8, 8))
# A JSON or YAML file is mutated this many times as often as an image or a weights file beside it.
TEXT_FILE_WEIGHT = 4
# The two acceptable outcomes. Any other string describes a fault.
LOADED = "loaded"
REJECTED = "rejected"


def get_scene_contents(scene):
    """Return all the data of a scene, in a form that can be compared with ==."""
    from pysplatio.fields.serialization import serialize_field

    field_description, field_arrays = serialize_field(scene.field) if scene.field else ({}, {})
    table_columns = [column for table in scene.tables.values() for column in table.values()]
    arrays = [*scene.splats.get_columns(), *field_arrays.values(), *table_columns]
    return {
        "arrays": [(array.shape, array.dtype, array.tobytes()) for array in arrays],
        "field": field_description,
        "cameras": [
            [camera.world_to_camera.tolist(), camera.fx, camera.fy, camera.cx, camera.cy, camera.size, camera.name]
            for camera in scene.cameras
        ],
        "table_names": list(scene.tables),
        "extra_names": list(scene.splats.extras),
        "mode": scene.mode,
        "color_space": scene.color_space,
        "up": scene.up,
        "origin": scene.origin,
        "provenance": scene.provenance,
    }


@cache
def load_expected_contents(path):
    return get_scene_contents(sio.load(path))


def classify_load_outcome(path, is_camera_file, original_path):
    """Load and use the file, and return `LOADED`, `REJECTED` or the description of a fault. Runs in the worker.

    If `original_path` is not None, a scene that loads must be equal to the scene in that file.
    """
    set_resource_limits(MEMORY_LIMIT_BYTES, TIMEOUT_SECONDS)
    logging.getLogger("pysplatio").setLevel(logging.ERROR)
    warnings.simplefilter("error", RuntimeWarning)
    try:
        with limit_thread_count(1):
            if is_camera_file:
                sio.load_cameras(path)
                return LOADED
            scene = sio.load(path)
            if original_path and get_scene_contents(scene) != load_expected_contents(original_path):
                return "undetected corruption"
            if scene.field:
                scene.field.density([(0, 0, 0), (0.3, -0.9, 5)])
            else:
                sio.Renderer(scene, "cpu").render(FUZZING_CAMERA)
    except Exception as error:
        return REJECTED if is_clean_rejection(error, path) else describe_fault(error)
    return LOADED


def is_clean_rejection(error, path):
    """Return whether the error names the file, and was raised before memory ran out."""
    if isinstance(error, sio.FileError):
        return not isinstance(error.__cause__, MemoryError)
    return isinstance(error, sio.UsageError) and str(path) in str(error)


def describe_fault(error):
    frames = traceback.extract_tb((error.__cause__ or error).__traceback__)
    *_, innermost_frame = (frame for frame in frames if "pysplatio" in frame.filename)
    location = f"{Path(innermost_frame.filename).name}:{innermost_frame.lineno}"
    return f"{type(error).__name__} in {location}: {str(error)[-90:]!r}"


def run_campaign(format_name, example_count, output_directory, worker, random_seed=0):
    """Load `example_count` mutations of a sample in `worker`, and return a Counter of the outcomes.

    The sample is written to `output_directory`/work. The first input that causes each fault is copied beside it.
    """
    # The worker imports this module, and does not need the samples.
    from tests.fuzzing.samples import CAMERA_SAMPLE_WRITERS, SAMPLE_WRITERS

    work_directory = output_directory / "work"
    work_directory.mkdir()
    sample_path = SAMPLE_WRITERS[format_name](work_directory)
    is_camera_file = format_name in CAMERA_SAMPLE_WRITERS
    # The native format has checksums, so it must detect every corruption.
    is_native = format_name.startswith("splatio")
    original_path = shutil.copy(sample_path, output_directory) if is_native else None
    assert worker.call_function(classify_load_outcome, sample_path, is_camera_file, original_path) == LOADED

    original_data = {path: path.read_bytes() for path in sorted(work_directory.rglob("*")) if path.is_file()}
    weighted_paths = []
    for path in original_data:
        weighted_paths += [path] * (TEXT_FILE_WEIGHT if path.suffix in (".json", ".yml") else 1)
    outcomes = Counter()

    @seed(random_seed)
    @settings(
        max_examples=example_count,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
        deadline=None,
        database=None,
    )
    @given(MUTATIONS_STRATEGY, st.integers(0, 2**16))
    def run_example(mutations, selector):
        path = select_choice(weighted_paths, selector)
        if is_native and selector % 3 == 0:
            mutate_native_file(path, mutations[0])
            # The checksums are valid, so the file may load as another scene.
            expected_path = None
        else:
            data = original_data[path]
            for mutation in mutations:
                data = apply_mutation(data, mutation)
            path.write_bytes(data)
            expected_path = original_path
        try:
            outcome = worker.call_function(classify_load_outcome, sample_path, is_camera_file, expected_path)
        except WorkerTerminatedError as error:
            outcome = f"crashed or timed out: {error}"
        is_new_fault = outcome not in (LOADED, REJECTED) and outcome not in outcomes
        if is_new_fault:
            shutil.copytree(work_directory, output_directory / f"fault-{len(outcomes)}")
        outcomes[outcome] += 1
        path.write_bytes(original_data[path])

    run_example()
    return outcomes


def run_long_campaigns(example_count, format_names):
    """Fuzz the formats, or all of them if `format_names` is empty, and print the outcomes."""
    from tests.fuzzing.samples import SAMPLE_WRITERS

    logging.getLogger("pysplatio").setLevel(logging.ERROR)
    for format_name in format_names or SAMPLE_WRITERS:
        output_directory = Path(tempfile.mkdtemp())
        with closing(WorkerProcess()) as worker:
            outcomes = run_campaign(format_name, example_count, output_directory, worker, random_seed=1)
        faults = {outcome: count for outcome, count in outcomes.items() if outcome not in (LOADED, REJECTED)}
        summary = f"{outcomes[LOADED]:,} loaded, {outcomes[REJECTED]:,} rejected, {sum(faults.values())} faults"
        print(f"{format_name}: {summary}", flush=True)
        for fault, count in faults.items():
            print(f"  {count} x {fault} (in {output_directory})", flush=True)
        if not faults:
            shutil.rmtree(output_directory)


if __name__ == "__main__":
    run_long_campaigns(int(sys.argv[1]), sys.argv[2:])
