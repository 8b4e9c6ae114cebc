"""Runs the `splatio` command, handles signals and converts exceptions to exit statuses."""

import os
import signal
import sys
from contextlib import suppress

import click

from pysplatio.cli.commands import splatio
from pysplatio.cli.output import install_warning_handler, print_error
from pysplatio.runtime.atomic_files import TERMINATION_SIGNALS, remove_active_temporary_paths
from pysplatio.runtime.errors import SplatioError, UsageError

EXIT_FAILURE = 1
EXIT_USAGE_ERROR = 2
# The shell's convention: 128 + SIGINT.
EXIT_INTERRUPTED = 130

STDERR_FILENO = 2
# The progress bar hides the cursor.
SHOW_CURSOR_ESCAPE_SEQUENCE = b"\x1b[?25h\n"


def run_cli_and_exit() -> None:
    """Run the command in `sys.argv`, and exit the process without the interpreter's cleanup."""
    # The package runs matrix products on its own threads, and starting those of BLAS would only delay every command.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    for signum in TERMINATION_SIGNALS:
        if signal.getsignal(signum) is not signal.SIG_IGN:
            signal.signal(signum, _handle_termination_signal)
    exit_status = run_cli(None)
    with suppress(OSError):
        sys.stdout.flush()
        sys.stderr.flush()
    # Finalizing the imported libraries would take as long as some commands.
    os._exit(exit_status)


def _handle_termination_signal(signum: int, _frame: object) -> None:
    """Remove the temporary files, and let the signal kill the process.

    This does not raise an exception, because that could happen where a library swallows it or holds a lock.
    """
    remove_active_temporary_paths()
    with suppress(OSError):
        if os.isatty(STDERR_FILENO):
            os.write(STDERR_FILENO, SHOW_CURSOR_ESCAPE_SEQUENCE)
    signal.signal(signum, signal.SIG_DFL)
    signal.raise_signal(signum)


def run_cli(arguments: list[str] | None) -> int:
    """Run one command, print any expected error as one line, and return the exit status.

    If `arguments` is None, click uses `sys.argv`, and expands its wildcards on Windows.
    """
    try:
        with install_warning_handler():
            return splatio.main(arguments, "splatio", standalone_mode=False) or 0
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return EXIT_USAGE_ERROR
    except click.ClickException as error:
        print_error(error.format_message())
        return EXIT_USAGE_ERROR
    except click.Abort:
        return EXIT_INTERRUPTED
    except SplatioError as error:
        print_error(str(error))
        return EXIT_USAGE_ERROR if isinstance(error, UsageError) else EXIT_FAILURE
    except MemoryError:
        print_error("there is not enough memory")
        return EXIT_FAILURE
