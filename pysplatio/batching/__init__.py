"""Runs one command on many scenes, in parallel and resumably. `runner.batch` is the entry point."""
