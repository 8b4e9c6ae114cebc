"""Renders radiance fields, by marching through an occupancy grid or with the trainer's own hierarchical sampling."""
