"""The entry point of the `splatio` script and of `python -m pysplatio`."""

import gc

# In net allocations of objects. Most commands finish before a garbage collection could pay off.
GARBAGE_COLLECTION_THRESHOLD = 200_000


def main() -> None:
    """Run the command in `sys.argv`. The threshold is raised first, because the imports would trigger collections."""
    gc.set_threshold(GARBAGE_COLLECTION_THRESHOLD)
    from pysplatio.cli.main import run_cli_and_exit

    run_cli_and_exit()


if __name__ == "__main__":
    main()
