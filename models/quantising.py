"""The ONNX nodes of the lossy codecs.

A tensor travels as two: its `codes`, and the `ranges` that turn them back into values. If it holds
what the codec cannot carry (NaN, infinity, or a huge value), the codes are empty and the ranges
are the tensor itself, so that nothing is hidden and nothing is made up.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from .. import dtypes
from ..values import Codec
from .builder import OPSET
from .tidy import IR_VERSION

BITS: dict[Codec, int] = {"q8": 8, "q4": 4, "q2": 2}

_LARGEST_HALF = 65504.0
_LARGEST_QUANTISED = 1e30
_SMALLEST_STEP = 1e-35


@dataclass(frozen=True)
class Coded:
    """One tensor in a lossy codec."""

    name: str
    element_type: int
    codec: Codec
    axes: tuple[int, ...]
    """The values along these axes share a range. With none, all do."""

    @property
    def codes(self) -> str:
        return f"{self.name} (codes)"

    @property
    def ranges(self) -> str:
        return f"{self.name} (ranges)"

    @property
    def code_type(self) -> int:
        return TensorProto.FLOAT16 if self.codec == "fp16" else TensorProto.UINT8

    @property
    def range_type(self) -> int:
        is_double = self.element_type == TensorProto.DOUBLE
        return TensorProto.DOUBLE if is_double else TensorProto.FLOAT

    @property
    def travelling(self) -> dict[str, int]:
        return {self.codes: self.code_type, self.ranges: self.range_type}


def quantiser(tensors: list[Coded]) -> ModelProto:
    nodes = [node for tensor in tensors for node in _quantise(tensor)]
    return _model(nodes, _plain(tensors), _travelling(tensors))


def restorer(tensors: list[Coded]) -> ModelProto:
    nodes = [node for tensor in tensors for node in _restore(tensor)]
    return _model(nodes, _travelling(tensors), _plain(tensors))


class _Nodes:
    def __init__(self, scope: str) -> None:
        self.all: list[NodeProto] = []
        self._scope = scope

    def add(self, op: str, *inputs: str, **attributes: Any) -> str:
        output = f"{self._scope} {len(self.all)}"
        self.all.append(helper.make_node(op, inputs, [output], **attributes))
        return output

    def constant(self, value: float | list[float], element_type: int) -> str:
        array = np.array(value, dtypes.numpy_type(element_type))
        return self.add("Constant", value=numpy_helper.from_array(array))

    def cast(self, tensor: str, source: int, target: int) -> str:
        return tensor if source == target else self.add("Cast", tensor, to=target)

    def branch(self, *outputs: tuple[str, int]) -> GraphProto:
        values = [helper.make_tensor_value_info(name, kind, None) for name, kind in outputs]
        return helper.make_graph(self.all, self._scope, [], values)


def _quantise(tensor: Coded) -> list[NodeProto]:
    real = tensor.range_type
    main, lossy, exact = (_Nodes(f"{tensor.codes} {scope}") for scope in ("main", "lossy", "exact"))
    values = main.cast(tensor.name, tensor.element_type, real)
    if tensor.codec == "fp16":
        largest, limit = main.add("ReduceMax", main.add("Abs", values), keepdims=0), _LARGEST_HALF
        codes, ranges = lossy.add("Cast", values, to=tensor.code_type), lossy.constant([], real)
    else:
        axes = {"axes": tensor.axes} if tensor.axes else {}
        low = main.add("ReduceMin", values, **axes)
        span = main.add("Sub", main.add("ReduceMax", values, **axes), low)
        # A minimum or maximum may pass over a NaN. A sum cannot.
        total = main.add("Abs", main.add("ReduceSum", values, keepdims=0))
        largest = main.add("Add", main.add("ReduceSum", span, keepdims=0), total)
        limit = _LARGEST_QUANTISED
        step = lossy.add("Div", span, lossy.constant(2 ** BITS[tensor.codec] - 1, real))
        step = lossy.add("Max", step, lossy.constant(_SMALLEST_STEP, real))
        steps = lossy.add("Mul", lossy.add("Sub", values, low), lossy.add("Reciprocal", step))
        steps = lossy.cast(steps, real, TensorProto.FLOAT)
        codes = lossy.add("QuantizeLinear", steps, lossy.constant(1, TensorProto.FLOAT))
        ranges = lossy.add("Concat", low, step, axis=0)
    no_codes, itself = exact.constant([], tensor.code_type), exact.add("Identity", values)
    has_several = main.add("Greater", main.add("Size", values), main.constant(1, TensorProto.INT64))
    fits = main.add("LessOrEqual", largest, main.constant(limit, real))
    choice = helper.make_node(
        "If",
        [main.add("And", fits, has_several)],
        [tensor.codes, tensor.ranges],
        then_branch=lossy.branch((codes, tensor.code_type), (ranges, real)),
        else_branch=exact.branch((no_codes, tensor.code_type), (itself, real)),
    )
    return [*main.all, choice]


def _restore(tensor: Coded) -> list[NodeProto]:
    real, kind = tensor.range_type, tensor.element_type
    main, lossy, exact = (_Nodes(f"{tensor.codes} {scope}") for scope in ("main", "lossy", "exact"))
    values = lossy.add("Cast", tensor.codes, to=real)
    if tensor.codec != "fp16":
        low, step = f"{tensor.ranges} low", f"{tensor.ranges} step"
        lossy.all.append(helper.make_node("Split", [tensor.ranges], [low, step], axis=0))
        values = lossy.add("Add", lossy.add("Mul", values, step), low)
    choice = helper.make_node(
        "If",
        [main.add("Cast", main.add("Size", tensor.codes), to=TensorProto.BOOL)],
        [tensor.name],
        then_branch=lossy.branch((lossy.cast(values, real, kind), kind)),
        else_branch=exact.branch((exact.add("Cast", tensor.ranges, to=kind), kind)),
    )
    return [*main.all, choice]


def _plain(tensors: list[Coded]) -> dict[str, int]:
    return {tensor.name: tensor.element_type for tensor in tensors}


def _travelling(tensors: list[Coded]) -> dict[str, int]:
    return {name: kind for tensor in tensors for name, kind in tensor.travelling.items()}


def _model(nodes: list[NodeProto], inputs: dict[str, int], outputs: dict[str, int]) -> ModelProto:
    declared = [
        [helper.make_tensor_value_info(name, kind, None) for name, kind in tensors.items()]
        for tensors in (inputs, outputs)
    ]
    graph = helper.make_graph(nodes, "codec", declared[0], declared[1])
    opsets = [helper.make_opsetid("", OPSET)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
