"""Comparing a converted model with what TensorFlow gave."""

from pathlib import Path

import numpy as np
from onnx import TensorProto

from ...engine import Engine
from ...errors import ModelError
from ...values import Array
from ..graph import is_random
from ..model import Model

# Of an output's largest value: rounding stays well below these, and a wrong operator does not.
_TOLERANCE = 1e-3
_HALF_PRECISION_TOLERANCE = 5e-2
_NOISE = 1e-5
"""For outputs that are all but zero."""


def check(model: Model, sample: Path) -> None:
    graph = model.graph
    if any(map(is_random, graph.nodes)):
        return
    with np.load(sample) as file:
        arrays = [file[name] for name in file.files]
    inputs, expected = arrays[: len(graph.inputs)], arrays[len(graph.inputs) :]
    engine = Engine(model.store.path(model.whole.graph))
    outputs = engine.run(dict(zip(graph.inputs, inputs, strict=True)))
    is_half = TensorProto.FLOAT16 in map(graph.element_type, graph.producer)
    tolerance = _HALF_PRECISION_TOLERANCE if is_half else _TOLERANCE
    for name, theirs in zip(graph.outputs, expected, strict=True):
        if difference := _difference(outputs[name], theirs, tolerance):
            raise ModelError(
                f"{model.name} was converted to ONNX, but its output '{name}' then {difference}, "
                "so it is not used. Convert it another way, and name the .onnx file."
            )


def _difference(ours: Array, theirs: Array, tolerance: float) -> str | None:
    if ours.shape != theirs.shape:
        return f"has shape {ours.shape} where TensorFlow gives {theirs.shape}"
    if theirs.dtype.kind != "f":
        return None if np.array_equal(ours, theirs) else "differs from TensorFlow's"
    largest = np.abs(theirs).max(initial=0, where=np.isfinite(theirs))
    if np.allclose(ours, theirs, rtol=0, atol=tolerance * largest + _NOISE, equal_nan=True):
        return None
    return f"differs from TensorFlow's by up to {np.abs(ours - theirs).max():.3g}"
