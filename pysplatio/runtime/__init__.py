"""Infrastructure that knows nothing about scenes: errors, logging, limits, threads, processes and atomic output."""
