"""Following shapes through a graph, and through the arithmetic that exporters do on them.

ONNX's own inference loses even the rank at a Reshape whose shape is computed, and cannot say
which of the computed numbers count frames. All that is found here holds for any frame.
"""

from __future__ import annotations

from collections.abc import Callable, Container
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from math import prod

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, TypeProto, helper, numpy_helper

from ....core.values import Array
from ...graph import Graph, Shape, attribute_of, shape_of, subgraphs
from ...weights import location

_WIDE_TYPES = (TensorProto.INT64, TensorProto.INT32, TensorProto.FLOAT, TensorProto.DOUBLE)
_EXACT_IN_ALL = 2**24

_LONGEST = 16
"""No list of sizes, axes or pads is longer."""


@dataclass(frozen=True)
class Size:
    value: int | None
    """For one frame, if it is a whole number and the same for every frame."""
    per_frame: bool = False
    """If so, it is n times as large for n frames. If not, it is the same for any n."""
    rows_of: str = ""
    """The tensor whose axis 0 it measures."""
    may_be_negative: bool = False

    @property
    def fixed(self) -> int | None:
        return None if self.per_frame else self.value


_UNKNOWN = Size(None, may_be_negative=True)


class _Lost(Exception):
    """The result depends on the count of frames in a way that a Size cannot express."""


class Sizes:
    """What is known of each tensor of the nodes that have been followed."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._types = {name: graph.types[name] for name in graph.inputs}
        self._values: dict[str, Array] = {}
        for name, weight in graph.weights.items():
            self._types[name] = helper.make_tensor_type_proto(weight.data_type, weight.dims)
            if len(weight.dims) < 2 and prod(weight.dims) <= _LONGEST and not location(weight):
                self._values[name] = _sizes_of(numpy_helper.to_array(weight))

    def shape(self, name: str) -> Shape | None:
        """For one frame."""
        return shape_of(self._types[name]) if name in self._types else None

    def set_shape(self, name: str, shape: Shape) -> None:
        element = self._types.get(name, TypeProto()).tensor_type.elem_type
        self._types[name] = helper.make_tensor_type_proto(element, shape)

    def values(self, name: str) -> Array | None:
        """A Size for each element of a scalar or a short list."""
        if name in self._values:
            return self._values[name]
        match self.shape(name):
            case ():
                return np.array(_UNKNOWN)
            case (int(length),) if length <= _LONGEST:
                return np.array([_UNKNOWN] * length)
        return None

    def counts_frames(self, name: str) -> bool:
        return name in self._values and any(s.per_frame for s in self._values[name].flat)

    def is_followed(self, name: str) -> bool:
        return name in self._values

    def listed(self, node: NodeProto, position: int, attribute: str = "") -> list[Size] | None:
        """An argument that old opsets give as an attribute. Empty if absent, None if unknown."""
        if (value := attribute_of(node, attribute)) is not None:
            return list(_sizes_of(np.array(value)).flat)
        if position >= len(node.input) or not node.input[position]:
            return []
        values = self.values(node.input[position])
        return None if values is None else list(values.flat)

    def numbers(self, node: NodeProto, position: int, attribute: str = "") -> list[int] | None:
        """The same, if every number is known, and the same for any count of frames."""
        sizes = self.listed(node, position, attribute)
        if sizes is None or any(size.fixed is None for size in sizes):
            return None
        return [size.fixed or 0 for size in sizes]

    def follow(self, node: NodeProto, stacked: Container[str] = ()) -> None:
        """Axis 0 of the `stacked` tensors grows with the count of frames."""
        if node.domain or any(subgraphs(node)):
            return
        self._types |= self._inferred(node)
        if (shape := self._better_shape(node)) is not None:
            self.set_shape(node.output[0], shape)
        if node.op_type == "Shape":
            values = self._measured(node, stacked)
        elif all(name not in stacked for name in node.input) and any(
            map(self.is_followed, node.input)
        ):
            values = self._computed(node)
        else:
            return
        if values is not None and values.ndim < 2 and values.size <= _LONGEST:
            self._values[node.output[0]] = values

    def _measured(self, node: NodeProto, stacked: Container[str]) -> Array | None:
        name = node.input[0]
        if (shape := self.shape(name)) is None:
            return None
        sizes = [Size(size) for size in shape]
        if name in stacked:
            sizes[0] = Size(shape[0], per_frame=True, rows_of=name)
        start, end = attribute_of(node, "start", 0), attribute_of(node, "end", len(shape))
        return np.array(sizes[start:end], object)

    def _computed(self, node: NodeProto) -> Array | None:
        """A node's output, if it can be told."""
        inputs = [values for values in map(self.values, node.input) if values is not None]
        if len(inputs) < len(node.input):
            return None

        def argument(position: int, attribute: str = "") -> list[int]:
            if (found := self.numbers(node, position, attribute)) is None:
                raise _Lost
            return found

        try:
            result = _compute(node, inputs, argument)
        except (_Lost, IndexError, ValueError):  # The runtime will refuse what NumPy does.
            return None
        return None if result is None else np.asarray(result, object)

    def _inferred(self, node: NodeProto) -> dict[str, TypeProto]:
        types, data = {}, {}
        for position, name in enumerate(node.input):
            types[name] = self._types.get(name, TypeProto())
            if name in self.graph.weights and name in self._values:
                data[name] = self.graph.weights[name]
            elif types[name].tensor_type.elem_type == TensorProto.INT64 and (
                numbers := self.numbers(node, position)
            ):
                array = np.array(numbers, np.int64).reshape(self._values[name].shape)
                data[name] = numpy_helper.from_array(array, name)
        with suppress(
            onnx.defs.SchemaError,
            onnx.checker.ValidationError,
            onnx.shape_inference.InferenceError,
            ValueError,
        ):
            schema = onnx.defs.get_schema(node.op_type, self.graph.opset)
            return onnx.shape_inference.infer_node_outputs(
                schema, node, types, data, opset_imports=list(self.graph.opsets)
            )
        return {}

    def _better_shape(self, node: NodeProto) -> Shape | None:
        """Where inference gives up on an argument that is known only in part, or is wrong."""
        before = self.shape(node.input[0]) if node.input else None
        after = self.shape(node.output[0])
        match node.op_type:
            case "Reshape" if target := self.listed(node, 1):
                return _reshaped(before, target, bool(attribute_of(node, "allowzero", 0)))
            case "ConstantOfShape" if target := self.listed(node, 0):
                return tuple(size.value for size in target)
            case "Expand" if before is not None and (target := self.listed(node, 1)):
                wanted = (1,) * (len(before) - len(target)) + tuple(s.value for s in target)
                given = (1,) * (len(target) - len(before)) + before
                return tuple(b if a == 1 else a for a, b in zip(given, wanted, strict=True))
            case "Resize" if target := self.listed(node, 3):
                if before and len(target) == len(before) and keeps_plain_axes(node):
                    return tuple(size.value for size in target)
            case "Slice" if before and (axes := self.numbers(node, 3, "axes")):
                cut = {axis % len(before) for axis in axes}
                after = after or (None,) * len(before)
                return tuple(after[n] if n in cut else size for n, size in enumerate(before))
        if after and attribute_of(node, "ceil_mode", 0):
            # Inference can count a last window that the runtime leaves out.
            return after[:2] + (None,) * len(after[2:])
        if before and not after and node.op_type in ("Pad", "Resize", "Slice", "Tile", "Upsample"):
            return (None,) * len(before)
        return None


def keeps_plain_axes(resize: NodeProto) -> bool:
    """Whether a Resize has a size or a scale for each axis in turn, and obeys it."""
    policy = attribute_of(resize, "keep_aspect_ratio_policy", "stretch")
    return attribute_of(resize, "axes") is None and policy == "stretch"


def _reshaped(before: Shape | None, target: list[Size], allow_zero: bool) -> Shape:
    shape = [size.value for size in target]
    for axis, size in enumerate(shape):
        if size == 0 and not allow_zero:
            shape[axis] = before[axis] if before and axis < len(before) else None
    if -1 in shape:
        total = 0 if before is None else prod(size or 0 for size in before)
        rest = -prod(size or 0 for size in shape)
        shape[shape.index(-1)] = total // rest if total and rest else None
    return tuple(shape)


def _sizes_of(array: Array) -> Array:
    def size(item: object) -> Size:
        if isinstance(item, int) or (isinstance(item, float) and item.is_integer()):
            return Size(int(item), may_be_negative=item < 0)
        return _UNKNOWN

    return np.array([size(item) for item in array.ravel().tolist()], object).reshape(array.shape)


def _compute(
    node: NodeProto, inputs: list[Array], argument: Callable[..., list[int]]
) -> Array | Size | None:
    first = inputs[0]
    match node.op_type:
        case "Identity":
            return first
        case "Cast" if attribute_of(node, "to", 0) in _WIDE_TYPES:
            return _each(_cast, first)
        case "Concat":
            return np.concatenate(inputs)
        case "Gather":
            return np.reshape(first[np.array(argument(1), int)], inputs[1].shape)
        case "Slice":
            [start], [end] = argument(1, "starts"), argument(2, "ends")
            return first[start:end] if argument(4) in ([], [1]) else None
        case "Unsqueeze":
            return np.expand_dims(first, tuple(argument(1, "axes")))
        case "Squeeze":
            return first.squeeze()
        case "Reshape":
            return first.reshape(argument(1))
        case "ConstantOfShape" if node.attribute and argument(0) in ([n] for n in range(17)):
            return _sizes_of(numpy_helper.to_array(node.attribute[0].t)).repeat(argument(0)[0])
        case "Mul":
            return _each(_times, *inputs)
        case "ReduceProd" if first.ndim and not attribute_of(node, "noop_with_empty_axes", 0):
            product = reduce(_times, first.flat, Size(1))
            return np.array([product]) if attribute_of(node, "keepdims", 1) else product
        case "Equal":  # This and Where are how PyTorch writes a size of -1 in `expand`.
            return _each(_equal, *inputs)
        case "Where":
            return _each(_choose, *inputs)
    return None


def _each(function: Callable[..., Size], *operands: Array) -> Array:
    return np.asarray(np.frompyfunc(function, len(operands), 1)(*operands), object)


def _cast(size: Size) -> Size:
    if abs(size.value or 0) < _EXACT_IN_ALL:
        return size
    if size.per_frame:
        raise _Lost
    return _UNKNOWN


def _times(a: Size, b: Size) -> Size:
    per_frame, may_be_negative = a.per_frame or b.per_frame, a.may_be_negative or b.may_be_negative
    if per_frame and (may_be_negative or a.per_frame == b.per_frame):
        raise _Lost
    value = None if a.value is None or b.value is None else a.value * b.value
    return Size(value, per_frame, may_be_negative=may_be_negative)


def _equal(a: Size, b: Size) -> Size:
    if a.fixed is not None and b.fixed is not None:
        return Size(int(a.fixed == b.fixed))
    if any((x.fixed or 0) < 0 and not y.may_be_negative for x, y in ((a, b), (b, a))):
        return Size(0)
    if a.per_frame or b.per_frame:
        raise _Lost
    return _UNKNOWN


def _choose(condition: Size, a: Size, b: Size) -> Size:
    if condition.fixed is not None:
        return a if condition.fixed else b
    if condition.per_frame or a.per_frame or b.per_frame:
        raise _Lost
    return _UNKNOWN
