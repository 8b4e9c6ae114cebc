"""Readers for the camera files of datasets and trainers. The entry point is `reader.load_cameras`."""
