"""Training data for refitting: renders of the source scene from random views of every view set."""

import itertools
from collections import deque
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pysplatio.compression.view_sets import ViewSet, ViewSetType
from pysplatio.fitting.datasets import MIN_IMAGE_SIDE_PIXELS, TrainingSample
from pysplatio.kernels.dtypes import Doubles
from pysplatio.renderer.renderer import Renderer
from pysplatio.runtime.devices import Device
from pysplatio.scene import Camera, DrawingMode, Scene

# A training image has every second pixel of a full view, in both directions.
PIXEL_STRIDE = 2
# Rendering the source costs about as much as a training step, so each new image is followed by replays of recent ones.
REPLAYS_PER_SAMPLE = 1
REPLAY_BUFFER_SIZE = 48
REPLAY_WARMUP_SAMPLE_COUNT = REPLAY_BUFFER_SIZE // 3

# The total probability and the loss weight of the view sets that are not main view sets.
AUXILIARY_VIEW_PROBABILITY = 0.32
AUXILIARY_LOSS_WEIGHT = 0.5
# The probability of using a view set's wider sensitivity camera instead of its validation camera.
WIDE_VIEW_PROBABILITY = 0.2
# A view set's weight multiplier is damped by this exponent before it scales the loss.
WEIGHT_MULTIPLIER_EXPONENT = 0.3


def scale_filter_for_subsampling(scene: Scene) -> Scene:
    """Shrink the screen-space filter, so that a render at 1 / `PIXEL_STRIDE` is a subset of the full-size pixels."""
    return replace(scene, mode=DrawingMode(scene.mode.filter, scene.mode.variance / PIXEL_STRIDE**2))


def generate_distillation_samples(
    source: Scene, view_sets: list[ViewSet], weight_multipliers: Doubles, view_side_pixels: int, device: Device
) -> Iterator[TrainingSample]:
    """Yield an endless, deterministic sequence of training samples, alternately on black and on white.

    The scene that is trained must be rendered with the filter of `scale_filter_for_subsampling`.

    Args:
        source: The scene to imitate.
        view_sets: The view sets to sample from.
        weight_multipliers: The extra weight of each view set. The caller may update the array in place at any time.
        view_side_pixels: The width and height of a full-size view.
        device: The device that renders, and that holds the images.
    """
    renderer = Renderer(scale_filter_for_subsampling(source), device)
    rng = np.random.default_rng(0)
    probabilities = _compute_view_set_probabilities(view_sets)
    replay_buffer = deque[TrainingSample](maxlen=REPLAY_BUFFER_SIZE)
    for gray_level in itertools.cycle((0.0, 1.0)):
        view_set_index = rng.choice(len(view_sets), p=probabilities)
        view_set = view_sets[view_set_index]
        camera = _subsample_camera(_sample_training_camera(view_set, rng))
        background = (gray_level, gray_level, gray_level)
        frame = renderer.render(camera, background=background, on_device=True)
        if view_set.min_depth and view_set.is_camera_inside_geometry(frame.to_host()):
            continue

        weight = AUXILIARY_LOSS_WEIGHT
        if view_set.is_main:
            # The loss is a sum over pixels, and a scene's cameras may have fewer pixels than other views.
            weight = view_side_pixels**2 / (PIXEL_STRIDE**2 * camera.width * camera.height)
        weight *= weight_multipliers[view_set_index] ** WEIGHT_MULTIPLIER_EXPONENT
        sample = TrainingSample(camera, frame.rgb, background, weight)
        replay_buffer.append(sample)
        yield sample
        if len(replay_buffer) > REPLAY_WARMUP_SAMPLE_COUNT:
            for _ in range(REPLAYS_PER_SAMPLE):
                yield replay_buffer[rng.integers(len(replay_buffer))]


def _compute_view_set_probabilities(view_sets: list[ViewSet]) -> Doubles:
    """Main view sets are equally likely. The others are as likely as their numbers of sensitivity views."""
    is_main = np.array([view_set.is_main for view_set in view_sets])
    view_counts = np.array([view_set.view_counts.sensitivity for view_set in view_sets])
    main_probability = (1 - AUXILIARY_VIEW_PROBABILITY) / is_main.sum()
    auxiliary_probabilities = AUXILIARY_VIEW_PROBABILITY * view_counts / view_counts[~is_main].sum()
    return np.where(is_main, main_probability, auxiliary_probabilities)


def _sample_training_camera(view_set: ViewSet, rng: np.random.Generator) -> Camera:
    # A scene's cameras are few and are needed for validation, so training sees only jittered copies of them.
    if view_set.type is ViewSetType.DATASET or rng.random() < WIDE_VIEW_PROBABILITY:
        return view_set.sample_sensitivity_camera(rng.random(3))
    return view_set.validation_sampler(rng.random(3))


def _subsample_camera(camera: Camera) -> Camera:
    return Camera(
        camera.world_to_camera,
        fx=camera.fx / PIXEL_STRIDE,
        fy=camera.fy / PIXEL_STRIDE,
        cx=camera.cx / PIXEL_STRIDE,
        cy=camera.cy / PIXEL_STRIDE,
        width=max(camera.width // PIXEL_STRIDE, MIN_IMAGE_SIDE_PIXELS),
        height=max(camera.height // PIXEL_STRIDE, MIN_IMAGE_SIDE_PIXELS),
    )
