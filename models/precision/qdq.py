"""Writing a graph's 8-bit form, as QuantizeLinear (Q) and DequantizeLinear (DQ) nodes.

    convolution     x -> Q -> DQ -> Conv -> Relu -> Q -> DQ         with calibrated ranges
    dense layer     x -> Div -> Q -> DQ -> MatMul -> Mul            each row by its own range
                    '-> the row's largest magnitude --^

A transformer's ranges differ too much from token to token to be fixed ahead. One range for all
rows would let the frames of a batch change each other's results.

A tensor's own name goes to its last DQ, so that every name that a cut may use still holds.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper

from ...core.store import Store
from ...core.values import Array
from ..graph import Graph, attribute_of
from ..weights import constant_value, stored_tensor
from .calibrate import Range
from .fold import copy_of
from .scheme import Scheme

_LARGEST_WEIGHT = 64
"""x86 without VNNI adds two products in 16 bits. With 255 * 64 * 2, that cannot overflow."""
_LARGEST_DEPTHWISE_WEIGHT = 127
"""Those kernels widen first, on every processor."""
_LARGEST_BIAS = 2**30
_TINY = 1e-12
_WEIGHTS_AT_ONCE = 4_000_000
_FIRST_OPSET_WITH_AXES_AS_INPUT = 18


def quantised(
    graph: Graph, scheme: Scheme, dense: Collection[int], ranges: Mapping[str, Range], store: Store
) -> Graph:
    writer = _Writer(graph, scheme, ranges, store)
    for name in graph.inputs:
        writer.finish(name)
    for index, node in enumerate(graph.nodes):
        if index in dense:
            writer.dense(node)
        else:
            writer.copy(index)
        for name in node.output:
            writer.finish(name)
    return replace(graph, nodes=writer.nodes, weights=writer.weights)


class _Writer:
    def __init__(
        self, graph: Graph, scheme: Scheme, ranges: Mapping[str, Range], store: Store
    ) -> None:
        self._graph, self._scheme, self._ranges, self._store = graph, scheme, ranges, store
        self._rows: dict[str, tuple[str, str]] = {}
        self.nodes: list[NodeProto] = []
        self.weights: dict[str, TensorProto] = dict(graph.weights)

    def copy(self, index: int) -> None:
        node = self._graph.nodes[index]
        inputs = list(node.input)
        if index in self._scheme.nodes:
            inputs = [self._restored(n) if n in self._scheme.scale_of else n for n in inputs]
        if index in self._scheme.convolutions:
            inputs[1:] = self._kernel_and_bias(node)
        self.nodes.append(copy_of(node, inputs, [*map(self._unrounded, node.output)]))

    def finish(self, name: str) -> None:
        """Gives a tensor its 8-bit form, if it has one."""
        if name in self._scheme.scale_of:
            grid = self._constants(f"{name} (8 bits)", *self._grid(name))
            codes = self._add("QuantizeLinear", f"{name} (8 bits)", self._unrounded(name), *grid)
            self._add("DequantizeLinear", self._restored(name), codes, *grid)

    def dense(self, node: NodeProto) -> None:
        [name], kernel = node.output, constant_value(self._graph, node.input[1], self._store)
        codes, scales = _rounded(kernel if attribute_of(node, "transB", 0) else kernel.T)
        scales = scales * np.float32(attribute_of(node, "alpha", 1.0))
        weights = self._dequantised(f"{name} (8-bit weights)", codes.T, scales, axis=1)
        rows, steps = self._rows_of(node.input[0])
        self._add("MatMul", f"{name} (product)", rows, weights)
        self.nodes[-1].name = node.name
        bias, unrounded = "".join(node.input[2:]), self._unrounded(name)
        scaled = self._add(
            "Mul", f"{name} (scaled)" if bias else unrounded, f"{name} (product)", steps
        )
        if bias and (beta := attribute_of(node, "beta", 1.0)) != 1:
            factor = self._constants(f"{name} (beta)", np.array(beta, np.float32))
            bias = self._add("Mul", f"{name} (shift)", bias, *factor)
        if bias:
            self._add("Add", unrounded, scaled, bias)

    def _rows_of(self, name: str) -> tuple[str, str]:
        """A tensor's rows as whole numbers from -127 to 127, and the step of each row."""
        if name not in self._rows:
            numbers = np.float32(1 / 127), np.float32(_TINY), np.float32(1), np.uint8(128)
            share, tiny, *grid = self._constants(f"{name} (rows)", *map(np.array, numbers))
            sizes = self._add("Abs", f"{name} (magnitudes)", name)
            if self._graph.opset < _FIRST_OPSET_WITH_AXES_AS_INPUT:
                largest = self._add("ReduceMax", f"{name} (largest)", sizes, axes=[-1])
            else:
                axes = self._constants(f"{name} (largest)", np.array([-1], np.int64))
                largest = self._add("ReduceMax", f"{name} (largest)", sizes, *axes)
            steps = self._add("Mul", f"{name} (bare steps)", largest, share)
            steps = self._add("Add", f"{name} (steps)", steps, tiny)
            rows = self._add("Div", f"{name} (in steps)", name, steps)
            codes = self._add("QuantizeLinear", f"{name} (8-bit rows)", rows, *grid)
            self._rows[name] = self._add("DequantizeLinear", f"{name} (rows)", codes, *grid), steps
        return self._rows[name]

    def _kernel_and_bias(self, conv: NodeProto) -> list[str]:
        graph, (name, source) = self._graph, (conv.output[0], conv.input[0])
        kernel = constant_value(graph, conv.input[1], self._store)
        units, groups = len(kernel), attribute_of(conv, "group", 1)
        bias = np.zeros(units)
        if any(conv.input[2:]):
            bias = constant_value(graph, conv.input[2], self._store).astype(np.float64)
        step = float(self._grid(source)[0])
        is_depthwise = groups == units and kernel.shape[1] == 1 and groups > 1
        largest = _LARGEST_DEPTHWISE_WEIGHT if is_depthwise else _LARGEST_WEIGHT
        # A channel whose weights are all but zero would need more than 32 bits for its bias.
        codes, scales = _rounded(kernel, largest, np.abs(bias) / step / _LARGEST_BIAS)
        # The rounding shifts each output's mean, and the bias takes that back.
        taps = (each.reshape(*kernel.shape[:2], -1).sum(2, np.float64) for each in (codes, kernel))
        errors = next(taps) * scales[:, None] - next(taps)
        means = np.broadcast_to(self._ranges[source].means, groups * kernel.shape[1])
        bias = bias - (errors * means.reshape(groups, -1).repeat(units // groups, axis=0)).sum(1)
        bias_scales = scales * np.float32(step)
        bias_codes = np.rint(bias / bias_scales).astype(np.int32)
        return [
            self._dequantised(f"{name} (8-bit kernel)", codes, scales, axis=0),
            self._dequantised(f"{name} (32-bit bias)", bias_codes, bias_scales, axis=0),
        ]

    def _grid(self, name: str) -> tuple[Array, Array]:
        """The step between two codes, and the code of zero."""
        low, high, _ = self._ranges[self._scheme.scale_of[name]]
        step = (high - low) / 255 if high - low > _TINY else 1 / 255
        return np.array(step, np.float32), np.array(round(-low / step), np.uint8)

    def _is_only_rounded(self, name: str) -> bool:
        """Otherwise layers in float go on reading it as it was computed."""
        graph, scheme = self._graph, self._scheme
        is_inner = name in scheme.read and name in graph.producer and name not in graph.outputs
        return name in scheme.made or (is_inner and scheme.nodes.issuperset(graph.consumers[name]))

    def _unrounded(self, name: str) -> str:
        return f"{name} (unrounded)" if self._is_only_rounded(name) else name

    def _restored(self, name: str) -> str:
        return name if self._is_only_rounded(name) else f"{name} (rounded)"

    def _dequantised(self, name: str, codes: Array, scales: Array, axis: int) -> str:
        inputs = self._constants(name, codes, scales, np.zeros(len(scales), codes.dtype))
        return self._add("DequantizeLinear", name, *inputs, axis=axis)

    def _constants(self, name: str, *values: Array) -> list[str]:
        names = [f"{name}:{number}" for number in range(len(values))]
        for each, value in zip(names, values, strict=True):
            self.weights[each] = stored_tensor(each, value, self._store)
        return names

    def _add(self, op: str, output: str, *inputs: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(op, inputs, [output], output, **attributes))
        return output


def _rounded(
    weights: Array, largest: int = _LARGEST_WEIGHT, finest: "Array | float" = 0.0
) -> tuple[Array, Array]:
    """Codes, and a scale for each index of axis 0. A large layer is taken in pieces."""
    codes, scales = np.empty(weights.shape, np.int8), np.empty(len(weights), np.float32)
    scales[:] = np.maximum(finest, _TINY)
    count = max(_WEIGHTS_AT_ONCE // weights[0].size, 1)
    for rows in (slice(start, start + count) for start in range(0, len(weights), count)):
        piece = weights[rows].reshape(len(scales[rows]), -1)
        scales[rows] = np.maximum(np.abs(piece).max(axis=1) / largest, scales[rows])
        windows = (piece / scales[rows, None]).reshape(-1, weights[0, 0].size)
        codes[rows] = _keeping_sums(windows).clip(-largest, largest).reshape(codes[rows].shape)
    return codes, scales


def _keeping_sums(windows: Array) -> Array:
    """Each row in whole numbers, whose errors cancel as far as they can.

    Neighbouring pixels are alike, so it is the error of a window's sum that reaches the output.
    """
    nearest: Array = np.rint(windows)
    if windows.shape[1] == 1:
        return nearest
    errors = nearest - windows
    excess = np.rint(errors.sum(axis=1, keepdims=True))
    # Those that were rounded farthest in the direction of the excess go the other way.
    ranks = np.argsort(np.argsort(-errors * np.sign(excess), axis=1), axis=1)
    nearest -= np.sign(excess) * (ranks < np.abs(excess))
    return nearest
