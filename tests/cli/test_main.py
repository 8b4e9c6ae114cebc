"""The exit statuses of the CLI, its cleanup after errors and signals, and what it imports."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest

import pysplatio as sio
from pysplatio.cli.main import run_cli
from tests.support.batches import SPLATIO_COMMAND
from tests.support.cli import CLI_SCENE, list_file_names
from tests.support.scenes import make_random_scene
from tests.support.servers import wait_until

pytestmark = pytest.mark.usefixtures("cli_directory")

# Runs the CLI in a process whose writes fail beyond 9,000 bytes of a file.
FILE_SIZE_LIMITED_PROGRAM = """
import resource
resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))
from pysplatio.__main__ import main
main()
"""
# Runs the CLI, and then prints the names of the imported modules to stderr.
LIST_IMPORTS_PROGRAM = """
import sys
from pysplatio.cli.main import run_cli
assert run_cli(sys.argv[1:]) == 0
print(*sys.modules, file=sys.stderr)
"""


@pytest.mark.parametrize(
    "command_line",
    [
        "convert scene.ply out.xyz",
        "convert scene.ply scene.ply",
        "convert scene.ply",
        "render scene.ply out.png --size 10by10",
        "render scene.ply out.png --size 99999x1",
        "render scene.ply out.png --eye 1,2",
        "render scene.ply out.png --eye nan,0,0",
        "render scene.ply out.png --fov 0",
        "render scene.ply out.png --mode blurry",
        "render scene.ply out.png --depth ./out.png",
        "render scene.ply out.jpg --background transparent",
        "turntable scene.ply out.mp4 --size 101x100",
        "turntable scene.ply out.avi",
        "turntable scene.ply out.gif --frames 0",
    ],
)
def test_usage_error_prints_one_line_and_exits_with_status_2(command_line, cli_directory, capsys):
    assert run_cli(command_line.split()) == 2
    assert capsys.readouterr().err.count("\n") == 1
    assert list_file_names(cli_directory) == ["scene.ply"]


@pytest.fixture(params=["empty", "truncated PLY", "truncated splatio", "corrupt splatio", "unknown format", "missing"])
def unreadable_input(request, cli_directory):
    """The name of an input that cannot be read."""
    sio.save(CLI_SCENE, "scene.splatio")
    native_content = Path("scene.splatio").read_bytes()
    contents = {
        "empty": b"",
        "truncated PLY": Path("scene.ply").read_bytes()[:-9],
        "truncated splatio": native_content[:-9],
        "corrupt splatio": native_content[:-9000] + bytes(50) + native_content[-8950:],
        "unknown format": b"\1" * 99,
    }
    if request.param != "missing":
        Path("input").write_bytes(contents[request.param])
    return "input"


@pytest.mark.parametrize(
    ("command", "output"),
    [("convert", "out.ply"), ("convert", "out.splatio"), ("render", "out.png"), ("turntable", "out")],
)
def test_file_error_prints_one_line_and_exits_with_status_1(command, output, unreadable_input, cli_directory, capsys):
    original_names = list_file_names(cli_directory)
    assert run_cli([command, unreadable_input, output]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith(f"error: {unreadable_input}: ")
    assert list_file_names(cli_directory) == original_names


@pytest.mark.skipif(sys.platform == "win32", reason="the test sends POSIX signals")
@pytest.mark.parametrize(
    "signal_name",
    ["SIGINT", pytest.param("SIGTERM", marks=pytest.mark.slow), pytest.param("SIGHUP", marks=pytest.mark.slow)],
)
def test_termination_signal_removes_temporary_files(signal_name, cli_directory):
    signum = getattr(signal, signal_name)

    def restore_default_handler():
        # The CLI keeps ignoring a signal that it inherits as ignored, for example from nohup.
        signal.signal(signum, signal.SIG_DFL)

    def has_started_writing():
        return any(cli_directory.glob(".*/*.png"))

    command = (*SPLATIO_COMMAND, "turntable", "scene.ply", "frames", "--frames", "9999", "--size", "128")
    with subprocess.Popen(command, stderr=subprocess.PIPE, preexec_fn=restore_default_handler) as process:
        wait_until(lambda: has_started_writing() or process.poll() is not None)
        process.send_signal(signum)
        _, stderr = process.communicate(timeout=60)
    assert stderr == b""
    assert process.returncode == -signum
    assert list_file_names(cli_directory) == ["scene.ply"]


@pytest.mark.skipif(sys.platform != "linux", reason="the test depends on how Linux enforces RLIMIT_FSIZE")
@pytest.mark.parametrize(
    ("command", "output"),
    [
        ("convert", "out.ply"),
        ("convert", "out.splatio"),
        pytest.param("render", "out.png", marks=pytest.mark.slow),
        pytest.param("turntable", "out.mp4", marks=pytest.mark.slow),
    ],
)
def test_failed_write_keeps_previous_output(command, output, cli_directory):
    sio.save(make_random_scene(40_000), "scene.ply", force=True)
    Path(output).write_text("previous")
    process = subprocess.run(
        [sys.executable, "-B", "-c", FILE_SIZE_LIMITED_PROGRAM, command, "scene.ply", output, "--force"],
        capture_output=True,
        text=True,
    )
    assert process.returncode == 1
    assert len(process.stderr.splitlines()) == 1
    assert Path(output).read_text() == "previous"
    assert list_file_names(cli_directory) == [output, "scene.ply"]


@pytest.mark.parametrize(
    ("command_line", "forbidden_modules"),
    [
        ("--help", {"numpy"}),
        ("info scene.ply", {"h5py", "llvmlite", "PIL"}),
        ("render scene.ply out.png --size 64", {"numba", "h5py", "av"}),
    ],
)
def test_command_does_not_import_unneeded_libraries(command_line, forbidden_modules):
    process = subprocess.run(
        [sys.executable, "-c", LIST_IMPORTS_PROGRAM, *command_line.split()], capture_output=True, text=True, check=True
    )
    imported_modules = set(process.stderr.split())
    assert "click" in imported_modules
    assert not imported_modules & forbidden_modules
