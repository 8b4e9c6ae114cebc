"""The two interfaces that rate control drives: a compressor creates candidates, and a trial writer measures them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from pysplatio.compression.view_sets import SampledView
from pysplatio.converters.options import QuantizationSettings
from pysplatio.renderer.renderer import Renderer
from pysplatio.scene import Camera, Scene


@dataclass(frozen=True)
class Candidate:
    """One compressed version of a scene, as the two arguments of a format's writer.

    For Gaussians in the native format, `scene` has only the metadata, and `quantization` holds the encoded bitstream.
    """

    scene: Scene
    quantization: QuantizationSettings


class TrialWriter(Protocol):
    """Writes candidates in the output format, so that they are measured exactly as they would be delivered."""

    def measure_file_size(self, candidate: Candidate) -> int:
        """Return the size of the candidate's file in bytes."""

    def decode_candidate(self, candidate: Candidate) -> Scene:
        """Return the scene that a reader gets from the candidate's file."""

    def create_renderer(self, candidate: Candidate) -> Renderer:
        """Return a renderer of the decoded candidate."""


class Compressor(Protocol):
    """Creates a candidate for any lambda. The other methods are hints, which an implementation may ignore."""

    def create_candidate(self, lambda_db: float) -> Candidate:
        """Quantize the scene. `lambda_db` = 0 is the compressor's estimate for `DEFAULT_PSNR_DB`."""

    def prepare_for_lambda(self, lambda_db: float) -> None:
        """Do the work that is too slow to repeat for each candidate, now that lambda is known approximately."""

    def undo_preparation(self) -> None:
        """Restore whatever `prepare_for_lambda` discarded."""

    def reweight_views(self, measure_view_psnr: Callable[[Camera], float]) -> None:
        """From the next `prepare_for_lambda` on, spend more bits on the views in which a candidate has a low PSNR."""

    def add_priority_views(self, views: list[SampledView]) -> None:
        """Spend more bits on what is visible in `views`."""

    def freeze_discrete_choices(self, lambda_db: float) -> None:
        """Fix the choices that make the file size discontinuous in lambda to their values at `lambda_db`."""
