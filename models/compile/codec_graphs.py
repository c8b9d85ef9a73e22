"""The ONNX nodes of the lossy codecs: each has a branch in `_quantise` and in `_restore`.

A tensor travels as two: its `codes`, and the `ranges` that turn them back into values. If it holds
what the codec cannot carry (NaN, infinity, or a huge value), the codes are empty and the ranges
are the tensor itself, so that nothing is hidden and nothing is made up.

`q8`, `q4` and `q2` code a channel as one or more runs of values. Each run has three numbers:

    value = (code - zero) * step + shift

QuantizeLinear and DequantizeLinear do all but the shift in one pass over the tensor, which saves
3 to 7% of a codec's time. The shift takes another, so it is left out where no run needs it.

For a tensor that has 8 bits already, `q4` and `q2` send each run's lowest and highest value.
"""

from dataclasses import dataclass

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper

from ...core.values import Codec
from ..builder import Nodes, small_model

BYTES = (TensorProto.UINT8, TensorProto.INT8)
BITS: dict[Codec, int] = {"q8": 8, "q4": 4, "q2": 2}

_LARGEST_HALF = 65504.0
_LARGEST_QUANTISED = 1e30

_FLOAT, _INT64 = TensorProto.FLOAT, TensorProto.INT64
_SMALLEST_STEP = 1e-35
_FARTHEST_ZERO = 126
"""In steps from a run's lowest value. The zero code is a signed byte."""
_RUN_LENGTHS = range(100, 400)
"""Shorter runs are truer, but their ranges take more bytes and time."""
_SLACK = 1e-3
"""Steps are this much wider than they need be, so that no rounding takes a code past its bits."""


@dataclass(frozen=True)
class Coded:
    """One tensor in a lossy codec."""

    name: str
    element_type: int
    codec: Codec
    axes: tuple[int, ...]
    """The values along these axes share a range. With none, all do."""
    rank: int = 0
    """Needed only if other axes follow those."""

    @property
    def order(self) -> list[int]:
        """The codes' axes, with those of a range last."""
        rank = max(self.rank, max(self.axes) + 1) if self.axes else 0
        return sorted(range(rank), key=lambda axis: axis in self.axes)

    @property
    def steps(self) -> int:
        return (1 << BITS[self.codec]) - 1

    @property
    def largest(self) -> float:
        """Of the values that it can carry. One that is rounded up must still fit its type."""
        if self.codec == "fp16":
            return _LARGEST_HALF
        is_half = self.element_type == TensorProto.FLOAT16
        return _LARGEST_HALF / 2 if is_half else _LARGEST_QUANTISED

    @property
    def codes(self) -> str:
        return f"{self.name} (codes)"

    @property
    def ranges(self) -> str:
        return f"{self.name} (ranges)"

    @property
    def code_type(self) -> int:
        if self.element_type in BYTES:
            return self.element_type
        types = {"fp16": TensorProto.FLOAT16, "q8": TensorProto.UINT8}
        return types.get(self.codec, TensorProto.INT8)

    @property
    def range_type(self) -> int:
        is_kept = self.element_type in (TensorProto.DOUBLE, *BYTES)
        return self.element_type if is_kept else TensorProto.FLOAT

    @property
    def travelling(self) -> dict[str, int]:
        return {self.codes: self.code_type, self.ranges: self.range_type}


def quantiser(tensors: list[Coded]) -> ModelProto:
    nodes = [node for tensor in tensors for node in _quantise(tensor)]
    return small_model(nodes, _plain(tensors), _travelling(tensors))


def restorer(tensors: list[Coded]) -> ModelProto:
    nodes = [node for tensor in tensors for node in _restore(tensor)]
    return small_model(nodes, _travelling(tensors), _plain(tensors))


def _quantise(tensor: Coded) -> list[NodeProto]:
    if tensor.element_type in BYTES:
        return _quantise_bytes(tensor)
    real, main = tensor.range_type, Nodes(tensor.codes)
    lossy, exact = main.branch("lossy"), main.branch("exact")
    values = main.cast(tensor.name, tensor.element_type, real)
    if tensor.codec == "fp16":
        low, high = main.add("ReduceMin", values), main.add("ReduceMax", values)
        codes, ranges = lossy.add("Cast", values, to=tensor.code_type), lossy.constant([], real)
    else:
        ordered = _transposed(main, values, tensor.order)
        channels = main.add("Flatten", ordered, axis=len(tensor.order) - len(tensor.axes))
        runs = channels if tensor.codec == "q8" else _runs(main, channels)
        low, high = (main.add(op, runs, axes=[1], keepdims=0) for op in ("ReduceMin", "ReduceMax"))
        shift = _shift(lossy, tensor, channels, low, high)
        codes, ranges = _encode(lossy, tensor, runs, low, high, shift)
        codes = lossy.add("Reshape", codes, lossy.add("Shape", ordered))
    # A minimum or maximum may pass over a NaN. A sum cannot, and then less itself is not 0.
    total = main.add("ReduceSum", values, keepdims=0)
    largest = main.add("ReduceMax", main.add("Max", high, main.add("Neg", low)), keepdims=0)
    largest = main.add("Add", largest, main.add("Sub", total, total))
    fits = main.add("LessOrEqual", largest, main.constant(tensor.largest, real))
    has_several = main.add("Greater", main.add("Size", values), main.constant(1, _INT64))
    no_codes, itself = exact.constant([], tensor.code_type), exact.add("Identity", values)
    main.choose(
        main.add("And", fits, has_several),
        lossy.giving((codes, tensor.code_type), (ranges, real)),
        exact.giving((no_codes, tensor.code_type), (itself, real)),
        *tensor.travelling,
    )
    return main.all


def _quantise_bytes(tensor: Coded) -> list[NodeProto]:
    kind, main = tensor.element_type, Nodes(tensor.codes)
    lossy, exact = main.branch("lossy"), main.branch("exact")
    ordered = _transposed(lossy, tensor.name, tensor.order)
    runs = _runs(lossy, lossy.add("Flatten", ordered, axis=len(tensor.order) - len(tensor.axes)))
    low, high = (lossy.add(op, runs, axes=[1], keepdims=0) for op in ("ReduceMin", "ReduceMax"))
    scale = lossy.add("Reciprocal", _byte_step(lossy, tensor, low, high))
    in_steps = lossy.add("DequantizeLinear", runs, scale, low, axis=0)
    codes = lossy.add(
        "QuantizeLinear", in_steps, lossy.constant(1, _FLOAT), lossy.constant(0, kind)
    )
    codes = lossy.add("Reshape", codes, lossy.add("Shape", ordered))
    main.choose(
        main.add("Greater", main.add("Size", tensor.name), main.constant(1, _INT64)),
        lossy.giving((codes, kind), (lossy.add("Concat", low, high, axis=0), kind)),
        exact.giving((exact.constant([], kind), kind), (exact.add("Identity", tensor.name), kind)),
        *tensor.travelling,
    )
    return main.all


def _decode_bytes(nodes: Nodes, tensor: Coded) -> str:
    low, high = ends = [f"{tensor.ranges} {end}" for end in ("low", "high")]
    nodes.all.append(helper.make_node("Split", [tensor.ranges], ends, axis=0))
    by_run = nodes.add("Concat", nodes.add("Shape", low), nodes.constant([-1], _INT64), axis=0)
    runs = nodes.add("Cast", nodes.add("Reshape", tensor.codes, by_run), to=_FLOAT)
    scale = nodes.add("Reciprocal", _byte_step(nodes, tensor, low, high))
    values = nodes.add("QuantizeLinear", runs, scale, low, axis=0)
    values = nodes.add("Reshape", values, nodes.add("Shape", tensor.codes))
    return _transposed(nodes, values, np.argsort(tensor.order).tolist())


def _byte_step(nodes: Nodes, tensor: Coded, low: str, high: str) -> str:
    """Never below 1, so a run whose values are close together loses nothing."""
    span = nodes.add("Sub", *(nodes.add("Cast", end, to=_FLOAT) for end in (high, low)))
    step = nodes.add("Div", span, nodes.constant(tensor.steps, _FLOAT))
    return nodes.add("Max", step, nodes.constant(1, _FLOAT))


def _runs(nodes: Nodes, channels: str) -> str:
    """Each channel as equal runs, as short as may be. One loud spot then coarsens only its own."""
    whole = nodes.add("Max", nodes.add("Shape", channels, start=1), nodes.constant(1, _INT64))
    lengths = nodes.constant(_RUN_LENGTHS, _INT64)
    is_uneven = nodes.add("Cast", nodes.add("Mod", whole, lengths), to=TensorProto.BOOL)
    length = nodes.add("ReduceMin", nodes.add("Where", is_uneven, whole, lengths))
    shape = nodes.add("Concat", nodes.constant([-1], _INT64), length, axis=0)
    return nodes.add("Reshape", channels, shape)


def _shift(nodes: Nodes, tensor: Coded, channels: str, low: str, high: str) -> str:
    """A run's lowest value where the zero code cannot reach it in fine enough steps, or else 0."""
    if tensor.codec == "q8":
        return low
    real, count = tensor.range_type, nodes.add("Shape", channels, end=1)
    by_channel = nodes.add("Concat", count, nodes.constant([-1], _INT64), axis=0)
    lows, highs = (nodes.add("Reshape", ends, by_channel) for ends in (low, high))
    span = nodes.add(
        "Sub", nodes.add("ReduceMax", highs, axes=[1]), nodes.add("ReduceMin", lows, axes=[1])
    )
    reach = nodes.add("Mul", span, nodes.constant(_FARTHEST_ZERO / tensor.steps, real))
    is_far = nodes.add("Greater", nodes.add("Abs", lows), reach)
    shifts = nodes.add("Mul", lows, nodes.add("Cast", is_far, to=real))
    return nodes.add("Reshape", shifts, nodes.constant([-1], _INT64))


def _encode(
    nodes: Nodes, tensor: Coded, runs: str, low: str, high: str, shift: str
) -> tuple[str, str]:
    real, code_type = tensor.range_type, tensor.code_type

    def times(values: str, factor: float) -> str:
        return nodes.add("Mul", values, nodes.constant(factor, _FLOAT))

    span, low = (
        nodes.cast(nodes.add("Sub", *ends), real, _FLOAT) for ends in ((high, low), (low, shift))
    )
    finest = times(nodes.add("Abs", low), 1 / _FARTHEST_ZERO)
    smallest = nodes.constant(_SMALLEST_STEP, _FLOAT)
    step = nodes.add("Max", times(span, (1 + _SLACK) / tensor.steps), finest, smallest)
    # Veltkamp's split keeps a float's first 11 bits, so that the steps compress well.
    enlarged = times(step, 2**13 + 1)
    step = nodes.add("Sub", enlarged, nodes.add("Sub", enlarged, step))
    lowest = nodes.add("Div", low, step)
    zero = nodes.add("Round", nodes.add("Sub", nodes.constant(_SLACK / 2, _FLOAT), lowest))
    zero_code = nodes.add("Cast", zero, to=code_type)

    def coding(branch: Nodes, values: str) -> GraphProto:
        values = branch.cast(values, real, _FLOAT)
        codes = branch.add("QuantizeLinear", values, step, zero_code, axis=0)
        return branch.giving((codes, code_type))

    shifted, plain = nodes.branch("shifted"), nodes.branch("plain")
    moved = shifted.add("Sub", runs, shifted.add("Flatten", shift, axis=1))
    codes = nodes.choose(_any(nodes, shift), coding(shifted, moved), coding(plain, runs))
    rows = [nodes.cast(step, _FLOAT, real), nodes.cast(zero, _FLOAT, real), shift]
    return codes, nodes.add("Concat", *rows, axis=0)


def _restore(tensor: Coded) -> list[NodeProto]:
    kind, main = tensor.element_type, Nodes(tensor.codes)
    lossy, exact = main.branch("lossy"), main.branch("exact")
    if tensor.codec == "fp16":
        values = lossy.add("Cast", tensor.codes, to=kind)
    else:
        values = (_decode_bytes if kind in BYTES else _decode)(lossy, tensor)
    main.choose(
        main.add("Cast", main.add("Size", tensor.codes), to=TensorProto.BOOL),
        lossy.giving((values, kind)),
        exact.giving((exact.add("Cast", tensor.ranges, to=kind), kind)),
        tensor.name,
    )
    return main.all


def _decode(nodes: Nodes, tensor: Coded) -> str:
    real, kind = tensor.range_type, tensor.element_type
    step, zero, shift = rows = [f"{tensor.ranges} {row}" for row in ("step", "zero", "shift")]
    nodes.all.append(helper.make_node("Split", [tensor.ranges], rows, axis=0))
    by_run = nodes.add("Concat", nodes.add("Shape", step), nodes.constant([-1], _INT64), axis=0)
    runs = nodes.add(
        "DequantizeLinear",
        nodes.add("Reshape", tensor.codes, by_run),
        nodes.cast(step, real, _FLOAT),
        nodes.add("Cast", zero, to=tensor.code_type),
        axis=0,
    )
    runs, shape = nodes.cast(runs, _FLOAT, real), nodes.add("Shape", tensor.codes)

    def shaping(branch: Nodes, values: str) -> GraphProto:
        values = branch.add("Reshape", values, shape)
        values = _transposed(branch, values, np.argsort(tensor.order).tolist())
        return branch.giving((branch.cast(values, real, kind), kind))

    shifted, plain = nodes.branch("shifted"), nodes.branch("plain")
    moved = shifted.add("Add", runs, shifted.add("Flatten", shift, axis=1))
    return nodes.choose(_any(nodes, shift), shaping(shifted, moved), shaping(plain, runs))


def _transposed(nodes: Nodes, values: str, order: list[int]) -> str:
    return values if order == sorted(order) else nodes.add("Transpose", values, perm=order)


def _any(nodes: Nodes, values: str) -> str:
    return nodes.add("Cast", nodes.add("ReduceMax", nodes.add("Abs", values)), to=TensorProto.BOOL)


def _plain(tensors: list[Coded]) -> dict[str, int]:
    return {tensor.name: tensor.element_type for tensor in tensors}


def _travelling(tensors: list[Coded]) -> dict[str, int]:
    return {name: kind for tensor in tensors for name, kind in tensor.travelling.items()}
