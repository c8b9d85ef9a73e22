"""For each operator, when it keeps frames apart. See prove.py for the words used here."""

from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass
from math import prod

from onnx import NodeProto

from ...graph import Shape, attribute_of
from ...layers import ACTIVATIONS
from .sizes import Size, Sizes, keeps_plain_axes

_TO_THE_END = 2**31 - 1


class MixesFrames(Exception):
    """Its text follows the operator's name in a sentence."""


@dataclass
class Step:
    """A node that reads something which is stacked or counts frames."""

    node: NodeProto
    sizes: Sizes
    stacked: Container[str]
    fixed_target: int | None = None
    """The position of an input whose first size must be multiplied by the count of frames."""

    def shape(self, position: int = 0) -> Shape:
        if (shape := self.sizes.shape(self.node.input[position])) is None:
            raise MixesFrames("reads a tensor of unknown rank")
        return shape

    def is_stacked(self, position: int) -> bool:
        return self.node.input[position] in self.stacked

    def given(self) -> list[int]:
        return [position for position, name in enumerate(self.node.input) if name]

    def allow(self, stacked: Container[int] = (0,), counting: int | None = None) -> None:
        """All inputs but those at these positions must be shared."""
        for position, name in enumerate(self.node.input):
            if name in self.stacked and position not in stacked:
                raise MixesFrames(f"takes '{name}' as a parameter, and each frame has its own")
            if self.sizes.counts_frames(name) and position != counting:
                raise MixesFrames("computes with the size of axis 0")

    def spare_axis_0(self, axes: Iterable[int] | None, rank: int | None = None) -> None:
        rank = rank or len(self.shape())
        need(axes is not None and all(axis % rank for axis in axes))

    def broadcast(self, positions: Iterable[int], rank: int = 0) -> None:
        """Two stacks of unequal height never broadcast, so the runtime catches what this cannot."""
        shapes = {position: self.shape(position) for position in positions}
        rank = max(rank, *map(len, shapes.values()))
        for position, shape in shapes.items():
            if self.is_stacked(position):
                need(len(shape) == rank, "moves frames off axis 0")
            else:
                need(len(shape) < rank or shape[0] == 1, "has an operand that is tied to axis 0")
        rows = {shapes[position][0] for position in shapes if self.is_stacked(position)}
        need(len(rows - {None}) < 2, "repeats a frame's row along axis 0")

    def target(self, position: int) -> list[Size]:
        """A shape to be made, in which only the first size may count frames."""
        sizes = self.sizes.listed(self.node, position) or []
        need(bool(sizes), "makes a shape whose axis 0 cannot be foreseen")
        need(not any(size.per_frame for size in sizes[1:]), "moves frames off axis 0")
        return sizes


def need(condition: bool, otherwise: str = "works across axis 0") -> None:
    if not condition:
        raise MixesFrames(otherwise)


def _elementwise(step: Step) -> None:
    step.allow(step.given())
    step.broadcast(step.given())


def _by_sample(step: Step) -> None:
    step.allow()
    # Further outputs are statistics of the batch, or indices into it.
    need(not any(step.node.output[1:]) and not attribute_of(step.node, "training_mode", 0))


def _along_axis(default: int) -> Callable[[Step], None]:
    def rule(step: Step) -> None:
        step.allow()
        step.spare_axis_0([attribute_of(step.node, "axis", default)])

    return rule


def _softmax(step: Step) -> None:
    _along_axis(-1 if step.sizes.graph.opset >= 13 else 1)(step)


def _layer_norm(step: Step) -> None:
    _along_axis(-1)(step)
    step.broadcast(step.given())


def _over_axes(step: Step) -> None:
    step.allow()
    step.spare_axis_0(step.sizes.numbers(step.node, 1, "axes") or None)


def _unsqueeze(step: Step) -> None:
    step.allow()
    axes = step.sizes.numbers(step.node, 1, "axes")
    step.spare_axis_0(axes, len(step.shape()) + len(axes or ()))


def _flatten(step: Step) -> None:
    step.allow()
    need(attribute_of(step.node, "axis", 1) not in (0, -len(step.shape())))


def _transpose(step: Step) -> None:
    order = attribute_of(step.node, "perm", range(len(step.shape()))[::-1])
    step.allow()
    need(order[0] == 0, "moves frames off axis 0")


def _concat(step: Step) -> None:
    step.allow(step.given())
    need(all(map(step.is_stacked, step.given())), "has an operand that is tied to axis 0")
    step.spare_axis_0([attribute_of(step.node, "axis", 1)])


def _gather(step: Step) -> None:
    if step.is_stacked(0):
        _along_axis(0)(step)
    else:  # A table of embeddings.
        step.allow([1])
        axis = attribute_of(step.node, "axis", 0)
        need(axis in (0, -len(step.shape())), "moves frames off axis 0")


def _slice(step: Step) -> None:
    step.allow()
    node, sizes = step.node, step.sizes
    starts, ends = sizes.listed(node, 1, "starts"), sizes.listed(node, 2, "ends")
    axes, strides = sizes.numbers(node, 3, "axes"), sizes.numbers(node, 4)
    if not starts or not ends or axes is None or strides is None:
        raise MixesFrames("may work across axis 0")
    for n, axis in enumerate(axes or range(len(starts))):
        if axis % len(step.shape()) == 0:
            is_whole = starts[n].fixed == 0 and (ends[n].fixed or 0) >= _TO_THE_END
            need(is_whole and strides[n : n + 1] in ([], [1]))


def _pad(step: Step) -> None:
    step.allow()
    if (axes := step.sizes.numbers(step.node, 3)) != []:
        step.spare_axis_0(axes)
    else:
        pads = step.sizes.listed(step.node, 1, "pads") or []
        need(bool(pads) and pads[0].fixed == pads[len(pads) // 2].fixed == 0)


def _tile(step: Step) -> None:
    step.allow()
    need(step.target(1)[0].fixed == 1)


def _quantise(step: Step) -> None:
    step.allow()
    if step.shape(1) not in ((), (1,)):
        need(len(step.shape(1)) == 1, "has an operand that is tied to axis 0")
        step.spare_axis_0([attribute_of(step.node, "axis", 1)])


def _quantise_by_range(step: Step) -> None:
    raise MixesFrames("would find one range for all the frames")


def _gemm(step: Step) -> None:
    step.allow([0, 2])
    need(step.is_stacked(0) and not attribute_of(step.node, "transA", 0))
    step.broadcast(position for position in step.given() if position != 1)


def _matmul(step: Step) -> None:
    other = 3 if step.node.op_type == "QLinearMatMul" else 1
    step.allow([0, other])
    for position in set(step.given()) - {0, other}:  # Scales and zero points.
        is_of_columns = position - other in ((1, 2) if other == 3 else (2,))
        shape = step.shape(position)
        need(shape in ((), (1,)) or (is_of_columns and len(shape) == 1))
    if step.is_stacked(other) or len(step.shape(other)) > 2:
        need(min(len(step.shape()), len(step.shape(other))) > 1)
        step.broadcast([0, other], rank=3)
    else:
        need(len(step.shape()) > 1)


def _reshape(step: Step) -> None:
    """Frames lie one after another in memory, so they stay apart if axis 0 alone grows."""
    step.allow(counting=1)
    need(step.is_stacked(0), "computes with the size of axis 0")
    first, *rest = step.target(1)
    shape, copies = step.shape(), not attribute_of(step.node, "allowzero", 0)
    if first.fixed == -1:
        copied = {n for n, size in enumerate(rest, 1) if size.fixed == 0 and copies}
        row = prod(size.fixed or 0 for n, size in enumerate(rest, 1) if n not in copied)
        frame = prod(size or 1 for n, size in enumerate(shape) if n not in copied)
        need(row > 0 and frame % row == 0, "could put parts of two frames in one row")
    elif not first.per_frame and not (first.fixed == 0 and copies):
        need(bool(first.fixed and shape[0]), "gives axis 0 a fixed size")
        step.fixed_target = 1


def _expand(step: Step) -> None:
    step.allow(counting=1)
    target, shape = step.target(1), step.shape()
    if not step.is_stacked(0):
        need(len(shape) < len(target) or (len(shape) == len(target) and shape[0] == 1))
    elif len(target) >= len(shape) or target[0].per_frame:
        need(len(target) == len(shape), "moves frames off axis 0")
        need(target[0].per_frame or target[0].fixed == 1)
        if target[0].per_frame:
            need(
                len({shape[0], target[0].value} - {None}) < 2, "repeats a frame's row along axis 0"
            )


def _fill(step: Step) -> None:
    step.allow((), counting=0)
    step.target(0)


def _resize(step: Step) -> None:
    node = step.node
    step.allow(counting=3)
    need(step.is_stacked(0), "computes with the size of axis 0")
    need(
        keeps_plain_axes(node)
        and "tf_" not in attribute_of(node, "coordinate_transformation_mode", "")
    )
    # With fewer axes the runtime interpolates along all, and a NaN spreads even at weight 0.
    need(len(step.shape()) > 3 or attribute_of(node, "mode", "nearest") == "nearest")
    if len(node.input) < 4 or not node.input[3]:
        scales = step.sizes.listed(node, 1 if step.sizes.graph.opset < 11 else 2, "scales") or []
        need(bool(scales) and scales[0].fixed == 1)
    elif (first := step.target(3)[0]).rows_of != node.input[0]:
        need(first.value is not None and first.value == step.shape()[0])
        step.fixed_target = None if first.per_frame else 3


_FAMILIES: list[tuple[Callable[[Step], None], str]] = [
    (_elementwise, " ".join(ACTIVATIONS)),
    (_elementwise, "Add Sub Mul Div Mod Sum Mean Where Identity Cast Ceil Floor Round Sign Shrink"),
    (_elementwise, "Sin Cos Tan Asin Acos Atan Sinh Cosh Asinh Acosh Atanh IsInf IsNaN"),
    (_elementwise, "And Or Xor Not Equal Greater GreaterOrEqual Less LessOrEqual Dropout"),
    (_by_sample, "Conv ConvTranspose ConvInteger QLinearConv DepthToSpace SpaceToDepth"),
    (_by_sample, "MaxPool AveragePool LpPool GlobalMaxPool GlobalAveragePool GlobalLpPool"),
    (_by_sample, "BatchNormalization InstanceNormalization GroupNormalization LRN"),
    (_over_axes, "ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd ReduceL1 ReduceL2"),
    (_over_axes, "ReduceSumSquare ReduceLogSum ReduceLogSumExp CumSum Squeeze"),
    (_along_axis(0), "ArgMax ArgMin Split"),
    (_along_axis(-1), "TopK LpNormalization"),
    (_softmax, "Softmax LogSoftmax Hardmax"),
    (_layer_norm, "LayerNormalization RMSNormalization"),
    (_quantise, "QuantizeLinear DequantizeLinear"),
    (_quantise_by_range, "DynamicQuantizeLinear"),
    (_matmul, "MatMul MatMulInteger QLinearMatMul"),
    (_resize, "Resize Upsample"),
    (_concat, "Concat"),
    (_expand, "Expand"),
    (_fill, "ConstantOfShape"),
    (_flatten, "Flatten"),
    (_gather, "Gather"),
    (_gemm, "Gemm"),
    (_pad, "Pad"),
    (_reshape, "Reshape"),
    (_slice, "Slice"),
    (_tile, "Tile"),
    (_transpose, "Transpose"),
    (_unsqueeze, "Unsqueeze"),
]
RULES = {operator: rule for rule, operators in _FAMILIES for operator in operators.split()}
"""Each raises MixesFrames, or else the node's outputs are stacked."""
