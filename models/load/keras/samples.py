"""Made-up inputs and TensorFlow's answers to them, for checking a conversion."""

import math
from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from ....core.values import Array
from ....errors import ModelError
from .trace import Trace
from .vetting import explained

Sample: TypeAlias = list[Array]
"""The inputs, then the outputs."""
_Shapes: TypeAlias = list[list[int]]
_Range: TypeAlias = tuple[int, int]

_UNIT, _PIXELS, _SIGNED, _FEW_IDS = (0, 1), (0, 255), (-8, 8), (0, 7)
_GROWTH = (1, 4, 16, 128, 1024, 4096)
_MAX_VALUES = 2**23
_STATE_SIZES = "Save it with the sizes of its inputs."


def samples(trace: Trace) -> Iterator[Sample]:
    """Values from 0 to 1 suit most models, but a `Rescaling` flattens them, and they hide signs."""
    with explained("TensorFlow cannot run the model", _STATE_SIZES):
        growth, first = _first(trace)
    yield first
    usual, odd = _shapes(trace, growth), _shapes(trace, growth, odd=True)
    has_integers = any(tensor.dtype.is_integer for tensor in trace.inputs.values())
    trials = [*product([usual], [_PIXELS, _SIGNED, *[_FEW_IDS] * has_integers])]
    if odd != usual:
        trials += product([odd], [_UNIT, _PIXELS])
    for shapes, values in trials:
        with suppress(ModelError):  # The model is not meant for such inputs.
            if _is_telling(sample := _sample(trace, shapes, values)):
                yield sample


def _first(trace: Trace) -> tuple[int, Sample]:
    """Open axes grow until they are long enough for the model's kernels and strides."""
    tried: list[_Shapes] = []
    answered, errors = [], []
    for growth in _GROWTH:
        shapes = _shapes(trace, growth)
        if tried and (shapes in tried or max(map(math.prod, shapes)) > _MAX_VALUES):
            break
        tried.append(shapes)
        try:
            sample = _sample(trace, shapes, _UNIT)
        except ModelError as error:
            errors.append(error)
            continue
        if _is_telling(sample):
            return growth, sample
        answered.append((growth, sample))
    if not answered:
        raise errors[0]
    return answered[0]


def _is_telling(sample: Sample) -> bool:
    return all(a.size and (a.dtype.kind != "f" or np.isfinite(a).all()) for a in sample)


def _shapes(trace: Trace, growth: int, odd: bool = False) -> _Shapes:
    def open_size(axis: int, rank: int) -> int:
        size = (224 if rank == 4 else 16) * growth + odd * (14 * axis - 9)
        return size if axis else 2

    return [
        [size or open_size(axis, len(tensor.shape)) for axis, size in enumerate(tensor.shape)]
        for tensor in trace.inputs.values()
    ]


def _sample(trace: Trace, shapes: _Shapes, values: _Range) -> Sample:
    random = np.random.default_rng(0)
    with explained("TensorFlow cannot run the model", _STATE_SIZES):
        inputs = [
            _made_up(tensor.dtype, shape, values, random)
            for tensor, shape in zip(trace.inputs.values(), shapes, strict=True)
        ]
        outputs = [np.asarray(output) for output in trace.run(inputs)]
    return [array.astype(str) if array.dtype == object else array for array in inputs + outputs]


def _made_up(dtype: Any, shape: list[int], values: _Range, random: np.random.Generator) -> Array:
    low, high = _UNIT if dtype.is_bool else values
    if dtype.is_integer:
        low, high = max(low, dtype.min), min(high, dtype.max)
    made_up = np.asarray(random.uniform(low, high, shape))
    if dtype == tf.string:
        return made_up.astype(str)
    return np.asarray(made_up if dtype.is_floating else made_up.round()).astype(dtype.name)
