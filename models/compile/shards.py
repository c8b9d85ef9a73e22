"""Splitting one dense or conv layer by its output units.

    x -> dense -> relu -> softmax      becomes      x -> dense[:k] -> relu -.
                                                    x -> dense[k:] -> relu -+-> concat -> softmax

Each shard owns its copy of the layer and of the followers that treat units one by one. The rest
of the role floats (see roles.py), so the concat and the softmax run wherever the result is used.
Quantised weights are split as they are stored, so that each shard computes in 8 bits too.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise

import numpy as np
from onnx import NodeProto, TensorProto, TypeProto, helper

from ...core.values import Array
from ...errors import ModelError
from ..graph import Graph, Shape, attribute_of, is_random
from ..layers import ACTIVATIONS, ARITHMETIC, PASSIVE
from ..model import Model
from ..weights import constant_value, stored_tensor
from .roles import Span

_DIVISIBLE = frozenset({"Gemm", "MatMul", "Conv"})
_HEAVY = _DIVISIBLE | frozenset(
    [
        "Attention",
        "ConvInteger",
        "ConvTranspose",
        "GRU",
        "If",
        "Loop",
        "LSTM",
        "MatMulInteger",
        "MatMulNBits",
        "QGemm",
        "QLinearConv",
        "QLinearMatMul",
        "RNN",
        "Scan",
    ]
)
_POOLS = frozenset({"MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool"})


@dataclass
class Rewrite:
    """What takes the place of a sharded role's nodes."""

    nodes: dict[int, list[tuple[NodeProto, int | None]]] = field(default_factory=dict)
    """For a node that was split: the new nodes, each with its shard, or None if it floats."""
    weights: dict[str, TensorProto] = field(default_factory=dict)
    types: dict[str, TypeProto] = field(default_factory=dict)


def shard(model: Model, span: Span, subject: str) -> Rewrite:
    """`subject` opens the sentence of an error, and names the role."""
    return _Splitter(model, span, subject).split()


def units_to_share(model: Model, nodes: Iterable[int]) -> int:
    """The most shards that a role of these nodes could have; 0 if it cannot be split."""
    graph = model.graph
    try:
        node = graph.nodes[_layer_to_split(model, nodes, "")]
    except ModelError:
        return 0
    kernel = graph.shape(node.input[1]) or ()
    return _pieces(node, kernel) if len(kernel) > 1 else 0


def divide_units(units: int, shares: Sequence[float]) -> list[slice]:
    """Runs of units in proportion to the shares, none of them empty."""
    ends = [round(units * share / sum(shares)) for share in accumulate(shares)]
    for index in range(len(ends)):
        least = ends[index - 1] + 1 if index else 1
        ends[index] = min(max(ends[index], least), units - (len(ends) - 1 - index))
    return [slice(start, stop) for start, stop in pairwise([0, *ends])]


class _Splitter:
    def __init__(self, model: Model, span: Span, subject: str) -> None:
        self._model = model
        self._graph = model.graph
        self._span = span
        self._subject = subject
        self._rewrite = Rewrite()
        self._runs: list[slice] = []
        self._dequantisers: list[NodeProto] = []
        """Of the weights that were split for the node in hand."""
        # For each split tensor, the axis of its units, counted from the end as broadcasting does.
        self._axes: dict[str, int] = {}

    def split(self) -> Rewrite:
        self._split_layer(_layer_to_split(self._model, self._span.nodes, self._subject))
        for index in sorted(self._span.nodes - self._rewrite.nodes.keys()):
            self._split_follower(index)
        return self._rewrite

    def _split_layer(self, index: int) -> None:
        node = self._graph.nodes[index]
        kernel = self._value(_as_stored(self._graph, node.input[1]))
        if kernel.ndim < 2:
            raise _refusal(
                self._subject, self._model.layers.of_node[index].name, "has a single output"
            )
        kernel_axis, axis = _kernel_axis(node), 1 - kernel.ndim if node.op_type == "Conv" else -1
        groups, pieces = attribute_of(node, "group", 1), _pieces(node, kernel.shape)
        shares = [part.share for part in self._span.role.parts]
        if pieces < len(shares):
            raise ModelError(
                f"{self._subject} has {len(shares)} shards, but its layer has only {pieces} "
                f"{'groups' if groups > 1 else 'outputs'} to share out. Use at most that many."
            )
        runs = divide_units(pieces, shares)
        units = kernel.shape[kernel_axis] // pieces
        self._runs = [slice(run.start * units, run.stop * units) for run in runs]
        copies = self._copy(index, axis, {1: kernel_axis, 2: -1})
        if groups > 1:
            for number, run in enumerate(runs):
                self._keep_groups(index, copies[number], number, run, kernel.shape[1])

    def _keep_groups(self, index: int, conv: NodeProto, number: int, run: slice, size: int) -> None:
        indices, picked = f"{conv.output[0]}.channels", f"{conv.output[0]}.input"
        self._add_weight(indices, np.arange(run.start * size, run.stop * size, dtype=np.int64))
        before = _dequantiser(self._graph, conv.input[0])
        if before and _has_one_scale(self._graph, before):
            nodes = [
                helper.make_node("Gather", [before.input[0], indices], [f"{picked} 8"], axis=1),
                helper.make_node(before.op_type, [f"{picked} 8", *before.input[1:]], [picked]),
            ]
        else:
            nodes = [helper.make_node("Gather", [conv.input[0], indices], [picked], axis=1)]
        self._rewrite.nodes[index][:0] = [(node, number) for node in nodes]
        conv.input[0] = picked
        next(item for item in conv.attribute if item.name == "group").i = run.stop - run.start

    def _split_follower(self, index: int) -> None:
        node = self._graph.nodes[index]
        variables = self._graph.variables(index)
        axes = {self._axes[name] for name in variables if name in self._axes}
        if len(axes) != 1 or len(node.output) != 1:
            return
        axis = axes.pop()
        for name in variables:  # Such as the scale of each row, which is the same for all units.
            shape = self._graph.shape(name) or ()
            if name not in self._axes and not (node.op_type == "Mul" and shape[axis:][:1] == (1,)):
                return
        rank = len(self._graph.shape(node.input[0]) or ())
        per_channel = rank + axis == 1
        if node.op_type == "BatchNormalization" or node.op_type in _POOLS:
            if per_channel:
                self._copy(index, axis, dict.fromkeys(range(1, 5), 0))
        elif node.op_type == "Transpose":
            if order := attribute_of(node, "perm"):
                self._copy(index, order.index(len(order) + axis) - len(order), {})
        elif node.op_type == "QuantizeLinear":
            if _has_one_scale(self._graph, node):
                self._copy(index, axis, {})
        elif node.op_type in ACTIVATIONS | ARITHMETIC | PASSIVE:
            self._copy(index, axis, dict.fromkeys(range(len(node.input)), axis))

    def _copy(self, index: int, axis: int, weight_axes: dict[int, int]) -> list[NodeProto]:
        """Give each shard a copy of a node, with its run of the weights at these positions."""
        node = self._graph.nodes[index]
        inputs = [
            self._split_input(index, name, weight_axes.get(position))
            for position, name in enumerate(node.input)
        ]
        whole = node.output[0]
        outputs = self._shard_names(whole)
        copies = []
        for number, output in enumerate(outputs):
            copy = NodeProto(op_type=node.op_type, domain=node.domain, name=node.name)
            copy.attribute.extend(node.attribute)
            copy.input.extend(names[number] for names in inputs)
            copy.output.append(output)
            copies.append(copy)
            self._rewrite.types[output] = self._shard_type(whole, axis, self._runs[number])
        # Opsets before 11 count axes from the front only.
        rank = len(self._graph.shape(whole) or ())
        concat = helper.make_node("Concat", outputs, [whole], axis=rank + axis)
        floating, self._dequantisers = [(each, None) for each in self._dequantisers], []
        owned = zip(copies, range(len(copies)), strict=True)
        self._rewrite.nodes[index] = [*floating, *owned, (concat, None)]
        self._axes[whole] = axis
        return copies

    def _split_input(self, index: int, name: str, axis: int | None) -> list[str]:
        """What each shard reads in place of `name`."""
        if name in self._axes:
            return self._shard_names(name)
        if axis is not None and name in self._graph.constants:
            if node := _dequantiser(self._graph, name):
                return self._split_quantised(index, node, axis)
            value = self._value(name)
            if -value.ndim <= axis < value.ndim and value.shape[axis] > 1:
                names = self._shard_names(f"{name}@{index}{axis:+}")
                for piece, run in zip(names, self._runs, strict=True):
                    self._add_weight(piece, value.swapaxes(axis, 0)[run].swapaxes(axis, 0))
                return names
        return [name] * len(self._runs)

    def _split_quantised(self, index: int, node: NodeProto, axis: int) -> list[str]:
        codes = self._split_input(index, node.input[0], axis)
        if codes[0] == node.input[0]:
            return [node.output[0]] * len(self._runs)
        rank = self._value(node.input[0]).ndim
        scale_axis = 0 if (attribute_of(node, "axis", 1) - axis) % rank == 0 else None
        grid = [self._split_input(index, name, scale_axis) for name in node.input[1:]]
        names = self._shard_names(f"{node.output[0]}@{index}")
        for name, *inputs in zip(names, codes, *grid, strict=True):
            self._dequantisers.append(helper.make_node(node.op_type, inputs, [name]))
            self._dequantisers[-1].attribute.extend(node.attribute)
        return names

    def _shard_names(self, name: str) -> list[str]:
        return [f"{name}[{run.start}:{run.stop}]" for run in self._runs]

    def _shard_type(self, whole: str, axis: int, run: slice) -> TypeProto:
        shape = list(self._graph.shape(whole) or ())
        if shape:
            shape[axis] = run.stop - run.start
        return helper.make_tensor_type_proto(self._graph.element_type(whole), shape or None)

    def _value(self, name: str) -> Array:
        return constant_value(self._graph, name, self._model.store)

    def _add_weight(self, name: str, value: Array) -> None:
        self._rewrite.weights[name] = stored_tensor(name, value, self._model.store)


def _layer_to_split(model: Model, nodes: Iterable[int], subject: str) -> int:
    graph = model.graph
    heavy = [
        index
        for index in sorted(nodes)
        if graph.nodes[index].op_type in _HEAVY or is_random(graph.nodes[index])
    ]
    names = [model.layers.of_node[index].name for index in heavy]
    if not heavy:
        raise ModelError(
            f"{subject} has shards, but no dense or conv layer to split. "
            "End it at such a layer, or give it `nodes` in place of `shards`."
        )
    if len(heavy) > 1:
        previous = model.layers.maker(graph.variables(heavy[-1])[0])
        raise ModelError(
            f"{subject} has shards, which split one dense or conv layer, but it holds "
            f"{len(heavy)}, from '{names[0]}' to '{names[-1]}'. End it at '{names[0]}', or put "
            f"a role before it that ends at '{previous.name if previous else names[-2]}'."
        )
    node = graph.nodes[heavy[0]]
    stored = [_as_stored(graph, name) for name in node.input[1:2]]
    feeders = [graph.nodes[index] for index in graph.ancestors(stored)]
    if node.op_type not in _DIVISIBLE:
        reason = f"is a {node.op_type}, and only Gemm, MatMul and Conv can be split"
    elif graph.variables(heavy[0]) != [node.input[0]]:
        reason = "has no fixed weights to split"
    elif any(feeder.op_type == "DequantizeLinear" for feeder in feeders):
        reason = "is quantised in a form that splitting would change"
    else:
        return heavy[0]
    raise _refusal(subject, names[0], reason)


def _dequantiser(graph: Graph, name: str) -> NodeProto | None:
    """The node that makes this tensor from codes, with one scale or a list of them."""
    node = graph.nodes[graph.producer[name]] if name in graph.producer else None
    if node and node.op_type == "DequantizeLinear" and not node.domain:
        return None if attribute_of(node, "block_size", 0) else node
    return None


def _as_stored(graph: Graph, weight: str) -> str:
    return node.input[0] if (node := _dequantiser(graph, weight)) else weight


def _has_one_scale(graph: Graph, node: NodeProto) -> bool:
    return node.input[1] in graph.constants and graph.shape(node.input[1]) in ((), (1,))


def _refusal(subject: str, layer: str, reason: str) -> ModelError:
    return ModelError(
        f"{subject} has shards, but its layer '{layer}' {reason}. "
        "Give the role `nodes` in place of `shards`."
    )


def _kernel_axis(node: NodeProto) -> int:
    """That of the output units."""
    return 0 if node.op_type == "Conv" or attribute_of(node, "transB", 0) else -1


def _pieces(node: NodeProto, kernel: Shape) -> int:
    """A grouped convolution is split between its groups, each with its own input channels."""
    groups: int = attribute_of(node, "group", 1)
    return groups if groups > 1 else kernel[_kernel_axis(node)] or 0
