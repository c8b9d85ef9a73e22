"""Storing what a converter wrote, once it gives the answers of the model that it was made from."""

import logging
from collections.abc import Callable
from pathlib import Path

import numpy as np
from onnx import TensorProto

from ...core.store import Store, scratch_folder
from ...core.values import Array, Slice
from ...engine.base import EngineError
from ...engine.ort import OrtEngine
from ...errors import ModelError
from ..graph import is_random
from ..model import Model
from ..normal_form import store_in_normal_form
from ..weights import values_of
from .converter import ONNX_FILE, SAMPLE_FILES, Framework
from .formats import read_onnx

# Of an output's largest value: rounding stays well below these, and a wrong operator does not.
_TOLERANCE = 1e-3
_HALF_PRECISION_TOLERANCE = 5e-2
_NOISE = 1e-5
"""For outputs that are all but zero."""
_NUDGE = 0.02
"""Of the tolerance: how far inputs are moved, to see how much the model magnifies rounding."""
_NUDGES_ALLOWED = 10
_MAKERS_OF_NAN = ("Acos", "Acosh", "Asin", "Atanh", "Div", "Log", "Pow", "Sqrt")

log = logging.getLogger(__name__)


def checked(name: str, source: Framework, convert: Callable[[Path], None], store: Store) -> Slice:
    with scratch_folder(store) as scratch:
        convert(scratch)
        log.info("  checking the conversion")
        whole = store_in_normal_form(read_onnx(scratch / ONNX_FILE), scratch, store)
        _check(
            Model(name, whole, store), source.name, sorted(scratch.glob(SAMPLE_FILES.format("*")))
        )
    return whole


def _check(model: Model, source: str, samples: list[Path]) -> None:
    graph = model.graph
    if any(map(is_random, graph.nodes)):
        log.info("  it draws random numbers, so it cannot be checked")
        return
    engine = OrtEngine(model.store.path(model.whole.graph))
    is_half = TensorProto.FLOAT16 in map(graph.element_type, graph.producer)
    tolerance = _HALF_PRECISION_TOLERANCE if is_half else _TOLERANCE
    for sample in samples:
        with np.load(sample) as file:
            arrays = [file[name] for name in file.files]
        inputs = dict(zip(graph.inputs, arrays, strict=False))
        expected = dict(zip(graph.outputs, arrays[len(inputs) :], strict=True))
        try:
            fault = _fault(engine, inputs, expected, tolerance, source)
        except EngineError:
            if sample == samples[0]:
                raise
            continue  # Such a frame would fail aloud, and the model may never be given one.
        if fault and (sample == samples[0] or not _has_nan_inside(model, inputs)):
            raise ModelError(
                f"{model.name} was converted to ONNX, but {fault}, "
                "so it is not used. Convert it another way, and name the .onnx file."
            )


def _fault(
    engine: OrtEngine,
    inputs: dict[str, Array],
    expected: dict[str, Array],
    tolerance: float,
    source: str,
) -> str | None:
    outputs = engine.run(inputs)
    for name, theirs in expected.items():
        ours = outputs[name]
        if ours.shape != theirs.shape:
            return (
                f"its output '{name}' then has shape {ours.shape} "
                f"where {source} gives {theirs.shape}"
            )
        gap, allowed = _gap(ours, theirs), 0.0
        if theirs.dtype.kind == "f":
            allowed = tolerance * float(np.abs(theirs).max(initial=0, where=np.isfinite(theirs)))
            allowed += _NOISE
        if gap > allowed:
            # Inputs far outside a model's range can make rounding alone this large.
            wobble = _gap(ours, engine.run(_nudged(inputs, tolerance * _NUDGE))[name])
            if np.isinf(wobble) or gap > allowed + _NUDGES_ALLOWED * wobble:
                return f"its output '{name}' then differs from {source}'s by up to {gap:.3g}"
    return None


def _has_nan_inside(model: Model, inputs: dict[str, Array]) -> bool:
    """A later maximum may hide a NaN, and each runtime does that in its own way."""
    suspects = [node.output[0] for node in model.graph.nodes if node.op_type in _MAKERS_OF_NAN]
    values = values_of(model.graph, suspects, inputs, model.store)
    return any(np.isnan(values[name]).any() for name in suspects)


def _gap(one: Array, other: Array) -> float:
    """The largest difference; infinite where none can be measured."""
    if one.shape != other.shape or one.dtype.kind not in "fiub":
        return 0.0 if np.array_equal(one, other) else np.inf
    differ = (one != other) & ~(np.isnan(one) & np.isnan(other))
    largest = float(np.abs(one[differ].astype(float) - other[differ]).max(initial=0))
    return np.inf if np.isnan(largest) else largest


def _nudged(inputs: dict[str, Array], part: float) -> dict[str, Array]:
    random = np.random.default_rng(0)
    return {
        name: np.asarray(array * random.uniform(1 - part, 1 + part, array.shape), array.dtype)
        if array.dtype.kind == "f"
        else array
        for name, array in inputs.items()
    }
