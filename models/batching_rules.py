"""For each operator, when it keeps frames apart. See batching.py for the words used here."""

from collections.abc import Callable
from math import prod

from .batching_sizes import keeps_plain_axes
from .batching_step import Mixes, Step, need
from .graph import int_attribute
from .layers import ACTIVATIONS

_TO_THE_END = 2**31 - 1


def _elementwise(step: Step) -> None:
    step.allow(step.given())
    step.broadcast(step.given())


def _by_sample(step: Step) -> None:
    step.allow()
    # Further outputs are statistics of the batch, or indices into it.
    need(not any(step.node.output[1:]) and not int_attribute(step.node, "training_mode", 0))


def _along_axis(default: int) -> Callable[[Step], None]:
    def rule(step: Step) -> None:
        step.allow()
        step.spare_axis_0([int_attribute(step.node, "axis", default)])

    return rule


def _softmax(step: Step) -> None:
    _along_axis(-1 if step.sizes.opset >= 13 else 1)(step)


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
    need(int_attribute(step.node, "axis", 1) not in (0, -len(step.shape())))


def _transpose(step: Step) -> None:
    order = next((item.ints for item in step.node.attribute), range(len(step.shape()))[::-1])
    step.allow()
    need(order[0] == 0, "moves frames off axis 0")


def _concat(step: Step) -> None:
    step.allow(step.given())
    need(all(map(step.is_stacked, step.given())), "has an operand that is tied to axis 0")
    step.spare_axis_0([int_attribute(step.node, "axis", 1)])


def _gather(step: Step) -> None:
    if step.is_stacked(0):
        _along_axis(0)(step)
    else:  # A table of embeddings.
        step.allow([1])
        axis = int_attribute(step.node, "axis", 0)
        need(axis in (0, -len(step.shape())), "moves frames off axis 0")


def _slice(step: Step) -> None:
    step.allow()
    node, sizes = step.node, step.sizes
    starts, ends = sizes.listed(node, 1, "starts"), sizes.listed(node, 2, "ends")
    axes, strides = sizes.numbers(node, 3, "axes"), sizes.numbers(node, 4)
    if not starts or not ends or axes is None or strides is None:
        raise Mixes("may work across axis 0")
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
        step.spare_axis_0([int_attribute(step.node, "axis", 1)])


def _quantise_by_range(step: Step) -> None:
    raise Mixes("would find one range for all the frames")


def _gemm(step: Step) -> None:
    step.allow([0, 2])
    need(step.is_stacked(0) and not int_attribute(step.node, "transA", 0))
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
    shape, copies = step.shape(), not int_attribute(step.node, "allowzero", 0)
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
    need(keeps_plain_axes(node) and "tf_" not in step.text("coordinate_transformation_mode"))
    # With fewer axes the runtime interpolates along all, and a NaN spreads even at weight 0.
    need(len(step.shape()) > 3 or step.text("mode") in ("", "nearest"))
    if len(node.input) < 4 or not node.input[3]:
        scales = step.sizes.listed(node, 1 if step.sizes.opset < 11 else 2, "scales") or []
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
"""Each raises Mixes, or else the node's outputs are stacked."""
