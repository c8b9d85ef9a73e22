"""Folding what follows a convolution into it, so that its result is rounded to 8 bits only once.

    Conv -> Transpose -> BatchNormalization -> Relu      becomes      Conv -> Relu -> Transpose

Runtimes do this for float graphs, but cannot once a QuantizeLinear stands in between.
"""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

import numpy as np
from onnx import NodeProto, helper

from ...core.store import Store
from ...core.values import Array
from ..graph import Graph, attribute_of, subgraphs
from ..weights import constant_value, stored_tensor

CLAMPS = ("Relu", "Clip")


def copy_of(node: NodeProto, inputs: Collection[str], outputs: Collection[str]) -> NodeProto:
    copy = NodeProto()
    copy.CopyFrom(node)
    copy.input[:], copy.output[:] = inputs, outputs
    return copy


def only_reader(graph: Graph, tensor: str, kept: Collection[str] = ()) -> int | None:
    """The one node that reads this tensor, if it reads no other that varies."""
    readers = graph.consumers[tensor]
    if len(readers) != 1 or tensor in graph.outputs or tensor in kept:
        return None
    return readers[0] if graph.variables(readers[0]) == [tensor] else None


def has_fixed_weights(graph: Graph, index: int) -> bool:
    node = graph.nodes[index]
    return not node.domain and graph.variables(index) == [node.input[0]]


def fold(graph: Graph, kept: Collection[str], store: Store) -> tuple[Graph, dict[str, str]]:
    """With the tensor that stands for each one that is gone. Those in `kept` all stay."""
    graph, aliases = _without_identities(graph, kept)
    weights, types = dict(graph.weights), dict(graph.types)
    placed: dict[int, list[NodeProto]] = {}
    for index, conv in enumerate(graph.nodes):
        if conv.op_type != "Conv" or not has_fixed_weights(graph, index):
            continue
        kernel = constant_value(graph, conv.input[1], store)
        chain = _Chain(conv.output[0], list(range(kernel.ndim)))
        while (reader := only_reader(graph, chain.end, kept)) is not None:
            if not chain.take(graph, reader, store):
                break
        if all(graph.nodes[node].op_type in CLAMPS for node in chain.nodes):
            continue
        has_bias = any(conv.input[2:])
        bias = constant_value(graph, conv.input[2], store) if has_bias else np.zeros(len(kernel))
        folded = {
            f"{chain.end} (kernel)": kernel * chain.gain.reshape(-1, *[1] * (kernel.ndim - 1)),
            f"{chain.end} (bias)": bias * chain.gain + chain.shift,
        }
        for name, value in folded.items():
            weights[name] = stored_tensor(name, value.astype(kernel.dtype), store)
        nodes = chain.after(copy_of(conv, [conv.input[0], *folded], conv.output))
        for node in nodes[:-1]:
            types[node.output[0]] = graph.types[conv.output[0]]
        placed |= {node: [] for node in (index, *chain.nodes)} | {chain.nodes[-1]: nodes}
        aliases |= {graph.nodes[node].output[0]: chain.end for node in (index, *chain.nodes[:-1])}
    nodes = [new for index, node in enumerate(graph.nodes) for new in placed.get(index, [node])]
    aliases = {name: aliases.get(other, other) for name, other in aliases.items()}
    return replace(graph, nodes=nodes, weights=weights, types=types), aliases


def _without_identities(graph: Graph, kept: Collection[str]) -> tuple[Graph, dict[str, str]]:
    aliases: dict[str, str] = {}
    nodes = []
    for node in graph.nodes:
        inputs = [aliases.get(name, name) for name in node.input]
        if (
            node.op_type == "Identity"
            and inputs[0] in graph.producer
            and node.output[0] not in (*kept, *graph.outputs)
            and not any(any(subgraphs(graph.nodes[n])) for n in graph.consumers[node.output[0]])
        ):
            aliases[node.output[0]] = inputs[0]
        else:
            nodes.append(copy_of(node, inputs, node.output))
    return replace(graph, nodes=nodes), aliases


@dataclass
class _Chain:
    """What follows a convolution: together, clamp(x * gain + shift) with its axes in `order`."""

    end: str
    order: list[int]
    nodes: list[int] = field(default_factory=list)
    gain: Array = field(default_factory=lambda: np.ones(1))
    shift: Array = field(default_factory=lambda: np.zeros(1))
    clamp: NodeProto | None = None

    def take(self, graph: Graph, index: int, store: Store) -> bool:
        node = graph.nodes[index]
        if node.op_type == "Transpose":
            order = attribute_of(node, "perm", range(len(self.order))[::-1])
            self.order = [self.order[axis] for axis in order]
        elif self.clamp or node.domain or any(node.output[1:]):
            return False
        elif node.op_type in CLAMPS:
            self.clamp = node
        elif line := self._as_line(graph, node, store):
            self.gain, self.shift = self.gain * line[0], self.shift * line[0] + line[1]
        else:
            return False
        self.nodes.append(index)
        self.end = node.output[0]
        return True

    def after(self, conv: NodeProto) -> list[NodeProto]:
        nodes = [conv]
        conv.output[0] = f"{self.end} (convolved)"
        if self.clamp:
            inputs = [conv.output[0], *self.clamp.input[1:]]
            nodes.append(copy_of(self.clamp, inputs, [f"{self.end} (clamped)"]))
        if self.order != sorted(self.order):
            nodes.append(helper.make_node("Transpose", nodes[-1].output, [""], perm=self.order))
        nodes[-1].output[0] = self.end
        return nodes

    def _as_line(self, graph: Graph, node: NodeProto, store: Store) -> tuple[Array, Array] | None:
        """The node as a gain and a shift for each channel, if it is that."""
        op, is_first = node.op_type, node.input[0] == self.end
        if op not in ("BatchNormalization", "Add", "Sub", "Mul", "Div"):
            return None
        values = [constant_value(graph, name, store) for name in node.input if name != self.end]
        if op == "BatchNormalization":
            if not is_first or self.order[1] != 1 or attribute_of(node, "training_mode", 0):
                return None
            scale, bias, mean, variance = (value.astype(np.float64) for value in values)
            gain = scale / np.sqrt(variance + attribute_of(node, "epsilon", 1e-5))
            return gain, bias - mean * gain
        if len(values) != 1 or values[0].ndim > len(self.order):
            return None
        sizes = (1,) * (len(self.order) - values[0].ndim) + values[0].shape
        value = values[0].astype(np.float64).ravel()
        if sizes[self.order.index(1)] != value.size:
            return None
        one, zero = np.ones(1), np.zeros(1)
        if op == "Div":
            return (1 / value, zero) if is_first and value.all() else None
        if op == "Sub":
            return (one, -value) if is_first else (-one, value)
        return (one, value) if op == "Add" else (value, zero)
