"""The description of how a field's trainer distributed samples along each ray."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from pysplatio.fields.validation import MAX_FIELD_MAGNITUDE, check_literal_value, format_value, set_frozen_fields
from pysplatio.runtime.errors import ErrorCode, UsageError
from pysplatio.runtime.limits import MAX_SAMPLES_PER_RAY

SamplingStyle = Literal["points", "intervals"]
SampleSpacing = Literal["linear", "inverse", "piecewise"]

# Resampling by points ignores the first and last weights, and needs one more.
MIN_SAMPLES_PER_ROUND = 3


@dataclass(frozen=True)
class Sampling:
    """The hierarchical sampling that a field was trained with. Rendering with `exact=True` reproduces it.

    Attributes:
        near: Where sampling starts along a ray, in model units. Under the NDC warp, `near` and `far` are fractions of
            the segment from z = -1 to z = 1.
        far: Where sampling ends. With None, a ray is sampled where it crosses the field's bounds.
        counts: The sample count of each round. Each round after the first samples from the weights of the previous one.
        style: "points" evaluates the sample positions, as the NeRF paper does. "intervals" evaluates the midpoints
            between them, as nerfstudio does.
        spacing: What the first round is uniform in: distance ("linear"), inverse distance ("inverse"), or distance up
            to 1 and inverse distance beyond ("piecewise").
        merged: Whether each round keeps the samples of the previous one.
        by_depth: Whether `near` and `far` are depths along the camera's axis rather than distances along the ray.

    Raises:
        UsageError: If `style` or `spacing` is unknown, `near` is not in [0, far), or `counts` is out of range.
    """

    near: float = 0
    far: float | None = None
    counts: Sequence[int] = (64, 128)
    style: SamplingStyle = "points"
    spacing: SampleSpacing = "linear"
    merged: bool = True
    by_depth: bool = False

    def __post_init__(self) -> None:
        check_literal_value(self.style, SamplingStyle, "style")
        check_literal_value(self.spacing, SampleSpacing, "spacing")
        set_frozen_fields(
            self,
            near=float(self.near),
            far=None if self.far is None else float(self.far),
            counts=tuple(map(int, self.counts)),
            merged=bool(self.merged),
            by_depth=bool(self.by_depth),
        )
        far = MAX_FIELD_MAGNITUDE if self.far is None else self.far
        if not 0 <= self.near < far <= MAX_FIELD_MAGNITUDE:
            raise UsageError(
                f"near and far must satisfy 0 <= near < far <= {MAX_FIELD_MAGNITUDE:g}, "
                f"got near={self.near}, far={self.far}"
            )
        if self.spacing == "inverse" and self.near == 0:
            raise UsageError('near must be positive with spacing="inverse", got 0')
        if not self.counts or min(self.counts) < MIN_SAMPLES_PER_ROUND:
            raise UsageError(
                f"counts must be one or more values of at least {MIN_SAMPLES_PER_ROUND}, "
                f"got {format_value(self.counts)}"
            )
        if sum(self.counts) > MAX_SAMPLES_PER_RAY:
            raise UsageError(
                f"counts must sum to at most {MAX_SAMPLES_PER_RAY:,}, got {format_value(self.counts)}",
                code=ErrorCode.LIMIT_EXCEEDED,
            )

    def interpolate_distance(self, fraction: Any, near: Any, far: Any) -> Any:
        """Interpolate between two distances along a ray according to `spacing`.

        Args:
            fraction: The position between the two distances, in [0, 1]. A scalar or an array.
            near: The distance for a fraction of 0. It must broadcast with `fraction`.
            far: The distance for a fraction of 1. It must broadcast with `fraction`.

        Returns:
            The distances, in the broadcast shape of the arguments.
        """
        if self.spacing == "linear":
            return near + (far - near) * fraction
        if self.spacing == "inverse":
            return 1 / ((1 - fraction) / near + fraction / far)
        start = _distance_to_piecewise(near)
        end = _distance_to_piecewise(far)
        return _piecewise_to_distance(start + (end - start) * fraction)


def _distance_to_piecewise(distance: Any) -> Any:
    """Map [0, 1] linearly to [0, 0.5], and [1, infinity) to [0.5, 1) by inverse distance."""
    return np.where(distance < 1, distance / 2, 1 - 0.5 / np.maximum(distance, 1))


def _piecewise_to_distance(value: Any) -> Any:
    return np.where(value < 0.5, 2 * value, 0.5 / np.maximum(1 - value, 1 / MAX_FIELD_MAGNITUDE))
