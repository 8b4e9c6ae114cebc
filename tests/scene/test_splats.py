"""The array types that `Splats` accepts."""

from dataclasses import replace

import numpy as np
import pytest

import pysplatio as sio
from tests.support.scenes import make_random_splats


@pytest.mark.peer
def test_torch_tensors_are_accepted_as_arrays(torch, tmp_path):
    splats = make_random_splats(5)
    tensors = {name: torch.nn.Parameter(torch.from_numpy(array)) for name, array in splats.get_attributes().items()}
    scene = sio.Scene(sio.Splats(**tensors, extras={"score": tensors["opacity_logits"].bfloat16()}))
    assert np.shares_memory(scene.splats.means, splats.means)
    assert scene.splats.extras["score"] == pytest.approx(splats.opacity_logits, rel=0.01)

    # Tensors also work as a mask, as an attribute that is assigned later, and as the argument of an edit.
    scene.splats = scene.splats[tensors["opacity_logits"] < 1e9]
    scene.splats.means = 2 * tensors["means"]
    sio.save(scene, tmp_path / "a.ply")
    translated = sio.translate(sio.load(tmp_path / "a.ply"), tensors["means"][0])
    assert np.array_equal(translated.splats.means, 2 * splats.means + splats.means[0])


def test_cupy_arrays_are_copied_to_the_host():
    class FakeCupyArray:
        __cuda_array_interface__ = None

        def get(self):
            return np.ones((5, 3))

    splats = replace(make_random_splats(5), means=FakeCupyArray())
    assert splats.means.tolist() == [[1, 1, 1]] * 5
