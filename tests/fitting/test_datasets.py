"""Tests the types of images and of pair collections that `fit` accepts."""

import numpy as np
import pytest
from PIL import Image

import pysplatio as sio
from pysplatio.fitting.datasets import iter_training_samples
from tests.support.fitting import (
    FITTING_CAMERAS,
    INITIAL_SCENE,
    TRAINING_CAMERAS,
    compute_validation_psnr,
    render_training_pairs,
)


class MapStyleDataset:
    """Like a PyTorch dataset, this has a length and items but is not a `Sequence`."""

    def __init__(self, pairs):
        self.pairs = pairs

    def __len__(self):
        return len(self.pairs)

    def __getitem__(self, index):
        return self.pairs[index]


def fit_on_white(pairs):
    return sio.fit(INITIAL_SCENE, pairs, steps=100, count=40, background="white", device="cpu")


@pytest.fixture(scope="module")
def scene_fitted_to_frames():
    return fit_on_white(render_training_pairs("white"))


@pytest.mark.parametrize(
    "convert_frame",
    [
        pytest.param(lambda frame: frame.to_bytes(), id="uint8"),
        pytest.param(lambda frame: frame.to_image(), id="pillow"),
        pytest.param(lambda frame: frame.to_bytes() * np.uint16(257), id="uint16"),
        pytest.param(lambda frame: frame.rgb.astype(float), id="float64"),
    ],
)
def test_all_image_types_give_the_same_fit(scene_fitted_to_frames, convert_frame):
    fitted = fit_on_white([(camera, convert_frame(frame)) for camera, frame in render_training_pairs("white")])
    assert compute_validation_psnr(fitted, scene_fitted_to_frames) > 55


@pytest.mark.parametrize("gray", [np.uint8(51), np.uint16(13107), np.float32(0.2)])
def test_grayscale_images_of_any_bit_depth_keep_their_brightness(gray):
    pair = FITTING_CAMERAS[0], Image.fromarray(np.full((48, 64), gray))
    (sample,) = iter_training_samples(iter([pair]), (0, 0, 0), "srgb")
    assert sample.rgb.shape == (48, 64, 3)
    assert np.allclose(sample.rgb, 0.2)


def test_map_style_dataset_is_repeated():
    psnrs = []
    sio.fit(INITIAL_SCENE, MapStyleDataset(render_training_pairs()[:4]), steps=30, watch=psnrs.append)
    assert len(psnrs) == 30


def test_iterator_is_consumed_once_and_ends_training_with_a_warning(caplog):
    psnrs = []
    fitted = sio.fit(INITIAL_SCENE, iter(render_training_pairs()), watch=psnrs.append)
    assert len(psnrs) == len(TRAINING_CAMERAS)
    assert compute_validation_psnr(fitted) > compute_validation_psnr(INITIAL_SCENE)
    assert "exhausted after 40 steps" in caplog.text
