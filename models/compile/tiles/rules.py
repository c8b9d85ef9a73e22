"""How each operator computes some rows of its output, if it can."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from onnx import NodeProto

from ....core.store import Store
from ....core.values import Array
from ...graph import Graph, attribute_of
from ...layers import ACTIVATIONS, ARITHMETIC, PASSIVE, QUANTISERS
from ...weights import constant_value
from .windows import Window

_KERNEL_POSITIONS = {"Conv": 1, "ConvInteger": 1, "QLinearConv": 3}
SLIDING = frozenset({*_KERNEL_POSITIONS, "AveragePool", "MaxPool"})
_ELEMENTWISE = (ACTIVATIONS | ARITHMETIC | PASSIVE).union(
    ["And", "Ceil", "Cos", "Equal", "Floor", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"],
    ["Mean", "Mod", "Not", "Or", "Round", "Shrink", "Sign", "Sin", "Sum", "Where", "Xor"],
)
_REPEATING_ROWS = frozenset(
    [
        ("asymmetric", "floor"),
        ("tf_half_pixel_for_nn", "floor"),
        ("half_pixel", "round_prefer_floor"),
        ("half_pixel", "round_prefer_ceil"),
        ("pytorch_half_pixel", "round_prefer_floor"),
        ("pytorch_half_pixel", "round_prefer_ceil"),
    ]
)
"""The ways of finding the nearest row that, for a whole factor, only repeat each row."""

Changes: TypeAlias = "Mapping[str | int, Any]"
"""New attributes by name, and new constant inputs by position."""


@dataclass(frozen=True)
class Sized:
    """A graph, with the shapes that one frame gives to the tensors up to its last tile."""

    graph: Graph
    """Its inputs take no other size, so that the runtime refuses what tiles would get wrong."""
    shapes: Mapping[str, tuple[int, ...]]
    certain: Collection[str]
    """The tensors whose shapes are known not to depend on the values in a frame."""
    store: Store


@dataclass(frozen=True)
class Rule:
    axes: Mapping[int, int]
    """The axis of the rows, by position, in each input that has any. The rest are read whole."""
    window: Window
    changes: Callable[[range], Changes] = field(default=lambda rows: {})
    """How the node that computes these rows differs from the original."""


def rule_for(sized: Sized, node: NodeProto, axis: int) -> Rule | None:
    """None unless the node's outputs can be computed in runs along this axis."""
    tensors = [name for name in (*node.input, *node.output) if name]
    if node.domain not in ("", "ai.onnx") or not all(name in sized.shapes for name in tensors):
        return None
    make = _MAKERS.get(node.op_type)
    has_one_result = node.op_type in ("Split", "Dropout") or not any(node.output[1:])
    if not make or not has_one_result or axis >= len(sized.shapes[node.output[0]]):
        return None
    step = _Step(sized, node, axis)
    rule = make(step)
    return rule if rule and step.height and rule.window.can_compute(range(step.height)) else None


class _Step:
    """A node, and the axis of the rows in its output."""

    def __init__(self, sized: Sized, node: NodeProto, axis: int) -> None:
        self.sized, self.node, self.axis = sized, node, axis
        self.attribute = partial(attribute_of, node)
        self.shapes = {at: sized.shapes[name] for at, name in enumerate(node.input) if name}
        self.output = sized.shapes[node.output[0]]
        self.rank, self.height = len(self.output), self.output[axis]

    def constant(self, position: int) -> "Array | None":
        name = self.node.input[position] if position in self.shapes else ""
        graph = self.sized.graph
        return constant_value(graph, name, self.sized.store) if name in graph.constants else None

    def row_for_row(self, *positions: int) -> Rule:
        return Rule(dict.fromkeys(positions, self.axis), Window(self.height))


def _elementwise(step: _Step) -> Rule:
    axes = {at: step.axis - step.rank + len(shape) for at, shape in step.shapes.items()}
    return Rule({at: axis for at, axis in axes.items() if axis >= 0}, Window(step.height))


def _per_channel(step: _Step) -> Rule | None:
    is_plain = all(len(shape) == 1 for at, shape in step.shapes.items() if at)
    return step.row_for_row(0) if is_plain and step.axis != 1 else None


def _quantiser(step: _Step) -> Rule | None:
    scales = step.shapes[1]
    varies_by_row = np.prod(scales) > 1 and step.attribute("axis", 1) % step.rank == step.axis
    return None if len(scales) > 1 or varies_by_row else step.row_for_row(0)


def _along_one_axis(step: _Step) -> Rule | None:
    if step.attribute("axis", 0) % step.rank == step.axis:
        return None
    return step.row_for_row(*(step.shapes if step.node.op_type == "Concat" else [0]))


def _normalising(step: _Step) -> Rule | None:
    is_softmax, is_old = step.node.op_type != "LayerNormalization", step.sized.graph.opset < 13
    first = step.attribute("axis", 1 if is_softmax and is_old else -1) % step.rank
    mixed = [first] if is_softmax and not is_old else range(first, step.rank)
    return None if step.axis in mixed else _elementwise(step)


def _reducing(step: _Step) -> Rule | None:
    axes = step.attribute("axes", step.constant(1))
    if axes is None or not len(axes) or not step.attribute("keepdims", 1):
        return None
    return None if step.axis in (axis % step.rank for axis in axes) else step.row_for_row(0)


def _matmul(step: _Step) -> Rule | None:
    return step.row_for_row(0) if len(step.shapes[1]) == 2 and step.axis < step.rank - 1 else None


def _transpose(step: _Step) -> Rule:
    order = step.attribute("perm", range(step.rank)[::-1])
    return Rule({0: order[step.axis]}, Window(step.height))


def _sliding(step: _Step) -> Rule | None:
    sides, at = step.shapes[0][2:], step.axis - 2
    ones = [1] * len(sides)
    kernel = step.attribute("kernel_shape") or step.shapes[_KERNEL_POSITIONS[step.node.op_type]][2:]
    strides, dilations = step.attribute("strides", ones), step.attribute("dilations", ones)
    pads, mode = step.attribute("pads", [0, 0] * len(sides)), step.attribute("auto_pad", "")
    if mode == "VALID":
        pads = [0, 0] * len(sides)
    elif mode.startswith("SAME"):
        totals = [k - 1 - (n - 1) % s for n, k, s in zip(sides, kernel, strides, strict=True)]
        # In these cases the runtime does not pad as the standard says.
        if dilations != ones or min(totals) < -1:
            return None
        less, more = [max(n, 0) // 2 for n in totals], [(n + 1) // 2 for n in totals]
        pads = less + more if mode == "SAME_UPPER" else more + less
    if at < 0:
        return None
    size = (kernel[at] - 1) * dilations[at] + 1
    window = Window(sides[at], size, strides[at], *pads[at :: len(sides)])
    return Rule(
        {0: step.axis},
        window,
        lambda rows: {"auto_pad": "NOTSET", "pads": _with_pads(pads, at, window.pads(rows))},
    )


def _pad(step: _Step) -> Rule | None:
    pads = step.attribute("pads", step.constant(1))
    axes = step.constant(3) if 3 in step.shapes else np.arange(step.rank)
    if pads is None or axes is None:
        return None
    padded, mode = (axes % step.rank).tolist(), step.attribute("mode", "constant")
    if step.axis not in padded:
        return step.row_for_row(0)
    at = padded.index(step.axis)
    above, below = map(int, pads[at :: len(padded)])
    if (mode == "wrap" and (above or below)) or (mode != "constant" and min(above, below) < 0):
        return None
    window = Window(step.shapes[0][step.axis], above=above, below=below, mirrors=mode == "reflect")
    key = 1 if 1 in step.shapes else "pads"
    return Rule({0: step.axis}, window, lambda rows: {key: _with_pads(pads, at, window.pads(rows))})


def _with_pads(pads: "list[int] | Array", at: int, pair: tuple[int, int]) -> list[int]:
    changed = [int(pad) for pad in pads]
    changed[at :: len(changed) // 2] = pair
    return changed


def _upsampling(step: _Step) -> Rule | None:
    is_old, height = step.sized.graph.opset < 11, step.shapes[0][step.axis]
    method = (
        step.attribute("coordinate_transformation_mode", "half_pixel"),
        step.attribute("nearest_mode", "round_prefer_floor"),
    )
    if (
        step.attribute("mode", "nearest") != "nearest"
        or not (is_old or method in _REPEATING_ROWS)
        or step.attribute("axes")
        or step.attribute("keep_aspect_ratio_policy", "stretch") != "stretch"
        or step.height % height
    ):
        return None
    window, sizes = Window(height, zoom=step.height // height), step.constant(3)
    if sizes is not None and sizes.size:
        is_rows = np.arange(step.rank) == step.axis
        return Rule({0: step.axis}, window, lambda rows: {3: np.where(is_rows, len(rows), sizes)})
    scales = step.attribute("scales", step.constant(1 if is_old else 2))
    is_whole = scales is not None and len(scales) and scales[step.axis] == window.zoom
    return Rule({0: step.axis}, window) if is_whole else None


_MAKERS: dict[str, Callable[[_Step], Rule | None]] = {
    **dict.fromkeys(_ELEMENTWISE, _elementwise),
    **dict.fromkeys(SLIDING, _sliding),
    **dict.fromkeys(QUANTISERS, _quantiser),
    **dict.fromkeys(["BatchNormalization", "LRN"], _per_channel),
    **dict.fromkeys(["Concat", "Split"], _along_one_axis),
    **dict.fromkeys(["LayerNormalization", "LogSoftmax", "Softmax"], _normalising),
    **dict.fromkeys(["Resize", "Upsample"], _upsampling),
    "MatMul": _matmul,
    "Pad": _pad,
    "ReduceMax": _reducing,
    "Transpose": _transpose,
}
