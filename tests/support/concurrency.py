"""A scene that is large enough for the renderer to use several threads."""

from tests.support.scenes import make_random_scene

MULTITHREADED_SCENE = make_random_scene(20_000, log_scale=-4)
