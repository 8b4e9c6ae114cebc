"""Chooses cameras for a scene: one view, a turntable loop, or a set of evenly distributed views."""
