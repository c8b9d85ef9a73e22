"""Arithmetic on lists of sizes, some of them unknown and some growing with the count of frames."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
from onnx import NodeProto, TensorProto, numpy_helper

from ..core.values import Array
from .graph import int_attribute

_WIDE_TYPES = (TensorProto.INT64, TensorProto.INT32, TensorProto.FLOAT, TensorProto.DOUBLE)
_EXACT_IN_ALL = 2**24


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


UNKNOWN = Size(None, may_be_negative=True)


class _Lost(Exception):
    """The result depends on the count of frames in a way that a Size cannot express."""


def sizes_of(array: Array) -> Array:
    def size(item: object) -> Size:
        if isinstance(item, int) or (isinstance(item, float) and item.is_integer()):
            return Size(int(item), may_be_negative=item < 0)
        return UNKNOWN

    return np.array([size(item) for item in array.ravel().tolist()], object).reshape(array.shape)


def compute(
    node: NodeProto,
    inputs: Sequence[Array | None],
    numbers: Callable[[NodeProto, int, str], list[int] | None],
) -> Array | None:
    """A node's output, if it can be told. `numbers` reads an argument of the node."""
    known = [values for values in inputs if values is not None]
    if not inputs or len(known) < len(inputs):
        return None

    def argument(position: int, attribute: str = "") -> list[int]:
        if (found := numbers(node, position, attribute)) is None:
            raise _Lost
        return found

    try:
        result = _compute(node, known, argument)
    except (_Lost, IndexError, ValueError):  # The runtime will refuse what NumPy does.
        return None
    return None if result is None else np.asarray(result, object)


def _compute(
    node: NodeProto, inputs: list[Array], argument: Callable[..., list[int]]
) -> Array | Size | None:
    first = inputs[0]
    match node.op_type:
        case "Identity":
            return first
        case "Cast" if int_attribute(node, "to", 0) in _WIDE_TYPES:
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
            return sizes_of(numpy_helper.to_array(node.attribute[0].t)).repeat(argument(0)[0])
        case "Mul":
            return _each(_times, *inputs)
        case "ReduceProd" if first.ndim and not int_attribute(node, "noop_with_empty_axes", 0):
            product = reduce(_times, first.flat, Size(1))
            return np.array([product]) if int_attribute(node, "keepdims", 1) else product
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
    return UNKNOWN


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
    return UNKNOWN


def _choose(condition: Size, a: Size, b: Size) -> Size:
    if condition.fixed is not None:
        return a if condition.fixed else b
    if condition.per_frame or a.per_frame or b.per_frame:
        raise _Lost
    return UNKNOWN
