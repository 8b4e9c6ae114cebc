"""`NamedTuple` and keyword arguments of kernels."""

from typing import NamedTuple

import numpy as np
import pytest

from pysplatio.kernels import Kernel
from pysplatio.kernels.dtypes import Floats, Ints


class Affine(NamedTuple):
    scale: float
    offsets: Ints


class Inputs(NamedTuple):
    values: Floats
    affine: Affine


def apply_affine(affine: Affine, value: float, index: int) -> float:
    return affine.scale * value + affine.offsets[index]


def transform_values(inputs: Inputs, output: Floats, value_count: int) -> None:
    for index in range(value_count):
        output[index] = apply_affine(inputs.affine, inputs.values[index], index)


def test_kernel_takes_nested_named_tuples_and_keywords():
    inputs = Inputs(np.float32([1, 2, 3]), Affine(scale=2.0, offsets=np.int32([10, 20, 30])))
    output = np.zeros(3, np.float32)
    Kernel(transform_values)(inputs, value_count=3, output=output)
    assert output.tolist() == [12, 24, 36]


def test_wrong_dtype_error_names_the_field():
    inputs = Inputs(np.float32([1]), Affine(scale=2.0, offsets=np.int64([10])))
    with pytest.raises(TypeError, match=r"inputs\.affine\.offsets must be a contiguous int32"):
        Kernel(transform_values)(inputs, np.zeros(1, np.float32), 1)
