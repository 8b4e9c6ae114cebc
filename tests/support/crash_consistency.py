"""Kills commands at random times while they write, and classifies the output that remains.

For a long run, with 200 kills in total:

    python -m tests.support.crash_consistency 200
"""

import hashlib
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import pysplatio as sio
from tests.support.scenes import make_random_scene

# Each command replaces an output that the same command made from another scene.
OVERWRITING_COMMANDS = {
    "splatio": "convert new.ply out/a.splatio",
    "ply": "convert new.ply out/a.ply --min-opacity 0.1",
    "spz": "convert new.ply out/a.spz",
    "glb": "convert new.ply out/a.glb",
    "sog_directory": "convert new.ply out/meta.json",
    "lod_directory": "convert new.ply out/lod-meta.json",
    "image": "render new.ply out/a.png --size 1500 --supersample 1",
    "video": "turntable new.ply out/a.mp4 --size 64 --frames 4 --supersample 1",
    "frame_directory": "turntable new.ply out/ --size 32 --frames 6 --supersample 1",
    "splatio_in_place": "convert out/a.splatio out/a.splatio --scale 2",
}
# Enough Gaussians that writing takes long enough to be interrupted.
SPLAT_COUNT = 150_000
POLL_INTERVAL_SECONDS = 0.0002


def read_output_state(output_path):
    """Return a comparable value that represents what a reader of the output gets."""
    if output_path.suffix == ".json":
        return sio.load(output_path).splats.means.tobytes()
    files = sorted(output_path.glob("[!.]*")) if output_path.is_dir() else [output_path]
    return [(file.name, hashlib.sha256(file.read_bytes()).digest()) for file in files]


def start_command(arguments, directory):
    command_line = [sys.executable, "-m", "pysplatio", *arguments, "--force"]
    return subprocess.Popen(command_line, cwd=directory, stderr=subprocess.DEVNULL)


def has_temporary_path(directory):
    return any(name.endswith(".partial") for name in os.listdir(directory))  # noqa: PTH208


def start_overwriting(arguments, directory):
    """Restore the old output and start the command. Return its process as soon as it has begun to write."""
    output_directory = directory / "out"
    shutil.rmtree(output_directory)
    shutil.copytree(directory / "backup", output_directory)
    process = start_command(arguments, directory)
    while process.poll() is None and not has_temporary_path(output_directory):
        time.sleep(POLL_INTERVAL_SECONDS)
    return process


def count_kill_outcomes(command, kill_count, directory, seed=0):
    """Kill `command` `kill_count` times, and count how often the output is "old", "new" or "neither"."""
    arguments = command.split()
    subcommand, _, output_name, *options = arguments
    output_path = directory / output_name
    for name, scene_seed in (("old.ply", 1), ("new.ply", 2)):
        scene = make_random_scene(SPLAT_COUNT, degree=0, seed=scene_seed, log_scale=-6)
        sio.save(scene, directory / name, force=True)

    (directory / "out").mkdir()
    assert start_command([subcommand, "old.ply", output_name, *options], directory).wait() == 0
    shutil.copytree(directory / "out", directory / "backup")
    old_state = read_output_state(output_path)

    # An uninterrupted run gives the new output, and the interval in which to kill.
    process = start_overwriting(arguments, directory)
    start_time = time.perf_counter()
    assert process.wait() == 0
    write_seconds = time.perf_counter() - start_time
    new_state = read_output_state(output_path)
    assert old_state != new_state

    rng = random.Random(seed)
    outcomes = Counter()
    while outcomes.total() < kill_count:
        process = start_overwriting(arguments, directory)
        time.sleep(rng.uniform(0, write_seconds))
        process.kill()
        if process.wait() == 0:
            # The command finished before the kill.
            continue
        state = read_output_state(output_path)
        if state == old_state:
            outcomes["old"] += 1
        elif state == new_state:
            outcomes["new"] += 1
        else:
            outcomes["neither"] += 1
    return outcomes


def run_all_commands(total_kill_count):
    kills_per_command = total_kill_count // len(OVERWRITING_COMMANDS)
    for command in OVERWRITING_COMMANDS.values():
        with tempfile.TemporaryDirectory() as directory:
            outcomes = count_kill_outcomes(command, kills_per_command, Path(directory), seed=1)
        print(command, dict(outcomes), flush=True)


if __name__ == "__main__":
    run_all_commands(int(sys.argv[1]))
