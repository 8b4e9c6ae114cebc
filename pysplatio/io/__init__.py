"""Loading and saving of scenes: the format registry, engine profiles, remote storage and video encoding."""
