"""Writes each candidate of `compress` to a temporary file, so that its size and quality are those of a real file."""

import shutil
from dataclasses import replace
from pathlib import Path

from pysplatio.compression.protocols import Candidate
from pysplatio.converters.options import ReadOptions
from pysplatio.io.attribute_sizes import measure_stored_bytes
from pysplatio.io.registry import detect_input_format
from pysplatio.io.saving import SceneWriter
from pysplatio.renderer.renderer import Renderer
from pysplatio.runtime.devices import Device
from pysplatio.runtime.errors import ContentError, FileError
from pysplatio.scene import Scene, SceneSource


class FileTrialWriter:
    """A `TrialWriter` that uses the real writer and reader of the output format.

    Args:
        writer: The writer of the final output. Its path is not written to.
        directory: A directory for this object alone, which is emptied before each candidate.
        device: The device that renders decoded candidates.
    """

    def __init__(self, writer: SceneWriter, directory: Path, device: Device) -> None:
        self._directory = directory
        self._path = directory / Path(writer.path).name
        self._writer = SceneWriter(self._path, replace(writer.options, force=True))
        self._device = device

    def measure_file_size(self, candidate: Candidate) -> int:
        """Return the size of the candidate's file in bytes, with the same lossless compression as the final output."""
        self._write_candidate(candidate, max_compression=True)
        return measure_stored_bytes(self._path)

    def decode_candidate(self, candidate: Candidate) -> Scene:
        """Return the scene that the candidate's file holds, in the coordinates of the file."""
        self._write_candidate(candidate, max_compression=False)
        # A 3D Tiles tileset is only an index of the file that has the Gaussians.
        content_file_name = self._writer.format_spec.content_file_name
        content_path, format_spec = detect_input_format(self._directory / (content_file_name or self._path.name))
        assert format_spec.read_scene
        return format_spec.read_scene(content_path, ReadOptions()).read_scene()

    def create_renderer(self, candidate: Candidate) -> Renderer:
        """Return a renderer of the decoded candidate."""
        return Renderer(self.decode_candidate(candidate), self._device)

    def _write_candidate(self, candidate: Candidate, max_compression: bool) -> None:
        for stale_path in self._directory.iterdir():
            if stale_path.is_dir():
                shutil.rmtree(stale_path)
            else:
                stale_path.unlink()
        quantization = candidate.quantization._replace(max_compression=max_compression)
        try:
            self._writer.write_transformed_scene(SceneSource.from_scene(candidate.scene), quantization=quantization)
        except FileError as error:
            # If the format cannot store the scene, the message should name the source and not this temporary file.
            if isinstance(error.__cause__, ContentError):
                raise error.__cause__ from None
            raise
