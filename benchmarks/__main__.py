"""Times commands, rendering and file formats beside their peers. Usage: python -m benchmarks --help"""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import click

import pysplatio as sio
from benchmarks import commands, formats, ply, rendering
from benchmarks.common import PEER_OPTION, SCENE_PATH_TYPE, prepare_benchmark, sort_by_file_size

TABLE_NAMES = ("commands", "frame", "process", "formats", "ply", "native", "packed", "start")


@click.command()
@click.argument("scenes", nargs=-1, type=SCENE_PATH_TYPE)
@PEER_OPTION
@click.option("--held-out", type=Path, help="A scene that nothing was tuned to, for the table of all commands.")
@click.option("--field", type=Path, help="A NeRF to bake in that table.")
@click.option("--only", multiple=True, type=click.Choice(TABLE_NAMES), help="Print only these tables.")
def main(
    scenes: tuple[Path, ...], peer: Path | None, held_out: Path | None, field: Path | None, only: tuple[str, ...]
) -> None:
    """Time pysplatio beside its peers on the PLY files SCENES, or on the demo scene."""
    prepare_benchmark()
    table_printers: dict[str, Callable[[list[Path], Path], None]] = {}
    if peer:
        table_printers = {
            "commands": partial(commands.print_command_tables, peer=peer, held_out_path=held_out, field_path=field),
            "frame": partial(rendering.print_frame_table, peer=peer),
            "process": partial(rendering.print_process_table, peer=peer),
            "formats": partial(formats.print_conversion_table, peer=peer),
        }
    else:
        click.echo("Without --peer, the tables that compare with splat-transform are skipped.")
    table_printers |= {
        "ply": ply.print_ply_table,
        "native": ply.print_native_table,
        "packed": formats.print_python_io_table,
        "start": rendering.print_startup_table,
    }
    with tempfile.TemporaryDirectory() as temporary_directory:
        if not scenes:
            scenes = (Path(temporary_directory, "demo.ply"),)
            sio.demo(scenes[0])
        for name, print_tables in table_printers.items():
            if name in only or not only:
                work_directory = Path(temporary_directory, name)
                work_directory.mkdir()
                print_tables(sort_by_file_size(scenes), work_directory)


main()
