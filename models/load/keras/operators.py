"""Translations of the TensorFlow operators that tf2onnx lacks, or gets wrong without a word."""

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import TensorProto
from tf2onnx import onnx_opset  # noqa: F401  Importing it registers the stock translations.
from tf2onnx.handler import tf_op

from ....core import dtypes
from ....errors import ModelError
from ...builder import OPSET

_STOCK = dict(tf_op.create_mapping(OPSET, None))
_BICUBIC_STEPS = 1024
"""TensorFlow looks its weights up in a table, with this many entries from one pixel to the next."""


class _Rewrite:
    """Adds ONNX nodes in the place of one TensorFlow node."""

    def __init__(self, graph: Any, node: Any) -> None:
        self.graph, self.node = graph, node
        self.inputs: list[str] = list(node.input)
        self.dtype = np.dtype(dtypes.numpy_type(graph.get_dtype(node.input[0])))
        self._constants = 0

    def add(self, kind: str, *inputs: str, **attributes: Any) -> str:
        node = self.graph.make_node(kind, [*inputs], attributes, op_name_scope=self.node.name)
        return str(node.output[0])

    def constant(self, value: Any, dtype: Any = np.float32) -> str:
        self._constants += 1
        name = f"{self.node.name}/constant_{self._constants}"
        return str(self.graph.make_const(name, np.array(value, dtype)).output[0])

    def flag(self, name: str) -> bool:
        return bool(self.node.get_attr_value(name, 0))

    def end_with(self, kind: str, *inputs: str, **attributes: Any) -> None:
        node = self.node
        kept = {"outputs": node.output, "shapes": node.output_shapes, "dtypes": node.output_dtypes}
        self.graph.remove_node(node.name)
        self.graph.make_node(kind, [*inputs], attributes, name=node.name, **kept)

    def end_as_usual(self, first_input: str | None = None) -> None:
        if first_input:
            self.graph.copy_shape(self.inputs[0], first_input)
            self.graph.replace_input(self.node, self.inputs[0], first_input, 0)
        translate, options = _STOCK[self.node.type]
        translate(self.graph, self.node, **options)


def handlers(refusals: list[ModelError]) -> dict[str, Any]:
    """For tf2onnx, which may swallow what a handler raises. So refusals are collected."""

    def handler(translate: Callable[[_Rewrite], None]) -> Any:
        def handle(graph: Any, node: Any, *_: Any) -> None:
            try:
                translate(_Rewrite(graph, node))
            except ModelError as refusal:
                refusals.append(refusal)

        return handle, []

    return {name: handler(translate) for name, translate in _TRANSLATIONS.items()}


def _erfc(op: _Rewrite) -> None:
    """TensorFlow writes GELU with erfc, which ONNX lacks."""
    op.end_with("Sub", op.constant(1, op.dtype), op.add("Erf", *op.inputs))


def _floor_div(op: _Rewrite) -> None:
    """ONNX's Div rounds integers towards zero."""
    if op.dtype.kind != "i":
        op.end_as_usual()
        return
    x, y = op.inputs
    op.end_with("Div", op.add("Sub", x, op.add("Mod", x, y)), y)


def _floor_mod(op: _Rewrite) -> None:
    if op.dtype.kind == "i":
        op.end_with("Mod", *op.inputs)
    else:
        op.end_as_usual()


def _one_hot(op: _Rewrite) -> None:
    """A negative index sets nothing in TensorFlow, but counts from the end in ONNX."""
    if op.dtype.kind != "i":
        op.end_as_usual()
        return
    indices, depth = (op.add("Cast", name, to=TensorProto.INT64) for name in op.inputs[:2])
    is_negative = op.add("Less", indices, op.constant(0, np.int64))
    op.end_as_usual(op.add("Where", is_negative, depth, indices))


def _resize_nearest(op: _Rewrite) -> None:
    """ONNX's Resize divides where TensorFlow multiplies, and so picks other pixels at times."""
    rows = op.add("Gather", op.inputs[0], _nearest_pixels(op, 1), axis=1)
    op.end_with("Gather", rows, _nearest_pixels(op, 2), axis=2)


def _nearest_pixels(op: _Rewrite, axis: int) -> str:
    """TensorFlow's formula, step by step in float32."""

    def length(known: int | None, sizes: Callable[[], str], index: int) -> str:
        if known:
            return op.constant(known)
        size = op.add("Gather", sizes(), op.constant(index, np.int64))
        return op.add("Cast", size, to=TensorProto.FLOAT)

    known_old, known_new = _sides(op)[axis - 1]
    old = length(known_old, lambda: op.add("Shape", op.inputs[0]), axis)
    new = length(known_new, lambda: op.inputs[1], axis - 1)
    one, half = op.constant(1), op.constant(0.5)
    last = op.add("Sub", old, one)
    places = op.add("Range", op.constant(0), new, one)
    if op.flag("align_corners"):
        scale = op.add("Div", last, op.add("Max", op.add("Sub", new, one), one))
        places = op.add("Add", op.add("Mul", places, scale), half)
    else:
        if op.flag("half_pixel_centers"):
            places = op.add("Add", places, half)
        places = op.add("Mul", places, op.add("Div", old, new))
    return op.add("Cast", op.add("Min", op.add("Floor", places), last), to=TensorProto.INT64)


def _resize_bilinear(op: _Rewrite) -> None:
    op.end_as_usual(_as_float(op))


def _resize_bicubic(op: _Rewrite) -> None:
    is_exact = all(old and new and old * _BICUBIC_STEPS % (2 * new) == 0 for old, new in _sides(op))
    if not is_exact or not op.flag("half_pixel_centers"):
        raise _inexact(op, "bicubic", "in a ratio such as 1 to 2")
    op.end_as_usual(_as_float(op))


def _resize_area(op: _Rewrite) -> None:
    factors = [old // new for old, new in _sides(op) if old and new and old % new == 0]
    if len(factors) < 2 or op.flag("align_corners"):
        raise _inexact(op, "area", "shrink by a whole factor")
    planes = op.add("Transpose", _as_float(op), perm=[0, 3, 1, 2])
    means = op.add("AveragePool", planes, kernel_shape=factors, strides=factors)
    op.end_with("Transpose", means, perm=[0, 2, 3, 1])


def _as_float(op: _Rewrite) -> str:
    """TensorFlow interpolates in float32, and ONNX in the type of the picture."""
    if op.dtype == np.float32:
        return op.inputs[0]
    return op.add("Cast", op.inputs[0], to=TensorProto.FLOAT)


def _sides(op: _Rewrite) -> list[tuple[int | None, int | None]]:
    """The old and new height, then width. None where it is open."""
    old, new = (
        [side if side and side > 0 else None for side in (op.graph.get_shape(name) or [0] * 4)[1:3]]
        for name in (op.inputs[0], op.node.output[0])
    )
    return list(zip(old, new, strict=True))


def _inexact(op: _Rewrite, method: str, exact_case: str) -> ModelError:
    return ModelError(
        f"the model uses {method} resizing (in '{op.node.name}'), which ONNX computes differently "
        f"unless the sizes are fixed and {exact_case}. Use bilinear or nearest interpolation, or "
        "resize the pictures before the model."
    )


_TRANSLATIONS = {
    "Erfc": _erfc,
    "FloorDiv": _floor_div,
    "FloorMod": _floor_mod,
    "OneHot": _one_hot,
    "ResizeArea": _resize_area,
    "ResizeBicubic": _resize_bicubic,
    "ResizeBilinear": _resize_bilinear,
    "ResizeNearestNeighbor": _resize_nearest,
}
