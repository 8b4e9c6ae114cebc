"""The in-memory data model (`Scene`, `Splats`, `Camera`) and the edits on it. This package does no I/O."""

from pysplatio.scene.camera import Camera
from pysplatio.scene.scene import DrawingMode, Scene
from pysplatio.scene.source import SceneSource
from pysplatio.scene.splats import Splats

__all__ = ["Camera", "DrawingMode", "Scene", "SceneSource", "Splats"]
