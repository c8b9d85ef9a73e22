"""Layers, which are how users see a graph: an operator with its bias and activation."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

from .graph import Graph

Names: TypeAlias = Mapping[str, tuple[str, ...]]
"""For each name, the tensors that end it."""

ACTIVATIONS = frozenset(
    [
        "Abs",
        "Celu",
        "Clip",
        "Elu",
        "Erf",
        "Exp",
        "Gelu",
        "HardSigmoid",
        "HardSwish",
        "LeakyRelu",
        "Log",
        "Max",
        "Min",
        "Mish",
        "Neg",
        "Pow",
        "PRelu",
        "Reciprocal",
        "Relu",
        "Selu",
        "Sigmoid",
        "Softplus",
        "Softsign",
        "Sqrt",
        "Swish",
        "Tanh",
        "ThresholdedRelu",
    ]
)
ARITHMETIC = frozenset({"Add", "Sub", "Mul", "Div", "BatchNormalization"})
PASSIVE = frozenset({"Identity", "Dropout", "Cast"})
QUANTISERS = frozenset({"QuantizeLinear", "DequantizeLinear"})

_LONGEST_ACTIVATION = 24
"""In nodes. GELU, written out and quantised, is the longest that is in use."""


@dataclass(frozen=True)
class Layer:
    name: str
    nodes: tuple[int, ...]
    outputs: tuple[str, ...]


class Layers:
    """A graph's layers in running order, and every name that a cut may use."""

    def __init__(self, graph: Graph, extra_names: Names, stated: Names | None = None) -> None:
        """`stated` are the layers that an importer knows of. The rest are read off the graph."""
        self._graph = graph
        self._extra_names = extra_names
        self._stated = stated or {}
        self.all = sorted(_group(graph, self._stated), key=lambda layer: layer.nodes[-1])
        self.of_node = {node: layer for layer in self.all for node in layer.nodes}

    def find(self, name: str) -> tuple[str, ...]:
        """The tensors that end a role which runs until `name`; none for an unknown name."""
        if tensors := self._by_name.get(name):
            return tensors
        return self._by_scope.get(name.strip("/"), ())

    def maker(self, tensor: str) -> Layer | None:
        """None for an input, a constant, or a name that the model lacks."""
        return self.of_node.get(self._graph.producer.get(tensor, -1))

    def names(self) -> list[str]:
        """The names worth offering to someone who has misspelt one."""
        return [*self._extra_names, *(layer.name for layer in self.all), *self._by_scope]

    def blocks(self) -> Mapping[str, list[str]]:
        """For any layer's name, the other names that end at it and take in several layers."""
        ending = defaultdict(list)
        several = {
            name: ends
            for name, ends in self._by_scope.items()
            if len(ends) > 1 and name not in self._by_name
        }
        for name, ends in (several | dict(self._extra_names)).items():
            layer = self.of_node.get(max(self._graph.producer[end] for end in ends))
            is_long_form = "/" in name and self.find(name.rpartition("/")[2]) == ends
            if layer and not is_long_form and not self._is_name_of(layer, name):
                ending[layer.name].append(name)
        return ending

    def _is_name_of(self, layer: Layer, name: str) -> bool:
        is_short_form = layer.name in self._stated and layer.name.endswith(f"/{name}")
        return name == layer.name or (is_short_form and "/" in name)

    @cached_property
    def _by_name(self) -> dict[str, tuple[str, ...]]:
        """Later entries win: a layer over a node, and a node over a tensor."""
        graph = self._graph
        nodes = [graph.nodes[index] for index in self.of_node]
        return {
            **{name: (name,) for node in nodes for name in node.output if name},
            **{node.name: tuple(filter(None, node.output)) for node in nodes if node.name},
            **{layer.name: layer.outputs for layer in self.all},
            **self._extra_names,
        }

    @cached_property
    def _by_scope(self) -> dict[str, tuple[str, ...]]:
        """Blocks, read from names such as `layer1.0.conv1` and `/body/layer1/conv1/Conv`.

        A block may go by the last element of its path alone, if no other block ends so.
        """
        scopes: dict[str, list[str]] = defaultdict(list)
        for layer in self.all:
            path = layer.name.strip("/")
            # A dot in a stated name, as in Keras' `tf.math.add`, marks no block.
            for separator in re.finditer("/" if layer.name in self._stated else "[/.]", path):
                scopes[path[: separator.start()]].extend(layer.outputs)
        by_last_element = defaultdict(list)
        for scope in scopes:
            by_last_element[scope.rpartition("/")[2]].append(scope)
        short = {last: paths[0] for last, paths in by_last_element.items() if len(paths) == 1}
        return {name: tuple(scopes[scope]) for name, scope in short.items()} | {
            scope: tuple(tensors) for scope, tensors in scopes.items()
        }


class RewrittenLayers(Layers):
    """Those of a graph that a pass has rewritten, under the names that they had before it."""

    def __init__(self, graph: Graph, before: Layers, aliases: Mapping[str, str]) -> None:
        """`aliases` has the tensor that stands for each one that is gone."""
        self._before, self._aliases = before, aliases
        # Layers that were merged go by the last one's name, which cuts both graphs alike.
        ends = {self._now(layer.outputs): layer.name for layer in before.all}
        in_order = sorted(ends, key=lambda tensors: max(map(graph.producer.__getitem__, tensors)))
        super().__init__(graph, {}, {ends[tensors]: tensors for tensors in in_order})

    def find(self, name: str) -> tuple[str, ...]:
        return self._now(self._before.find(name)) or super().find(name)

    def names(self) -> list[str]:
        return self._before.names()

    def blocks(self) -> Mapping[str, list[str]]:
        return self._before.blocks()

    def _now(self, tensors: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self._aliases.get(name, name) for name in tensors))


def in_steps(graph: Graph, ends: Iterable[Iterable[str]]) -> Iterator[list[int]]:
    """For each set of tensors, the nodes that it needs and that no earlier one does."""
    taken: set[int] = set()
    for tensors in ends:
        nodes = graph.ancestors(tensors, stop=taken)
        taken |= nodes
        yield sorted(node for node in nodes if not graph.is_constant(node))


def _group(graph: Graph, stated: Names) -> Iterator[Layer]:
    taken: set[int] = set()
    for name, nodes in zip(stated, in_steps(graph, stated.values()), strict=True):
        if nodes:
            taken.update(nodes)
            yield Layer(name, tuple(nodes), stated[name])
    for first, node in enumerate(graph.nodes):
        if first not in taken and not graph.is_constant(first):
            nodes = _with_followers(graph, first)
            taken.update(nodes)
            outputs = tuple(filter(None, graph.nodes[nodes[-1]].output))
            yield Layer(node.name or outputs[0], tuple(nodes), outputs)


def _with_followers(graph: Graph, first: int) -> list[int]:
    """Extend a layer to the end of its activation.

    An activation may be several nodes, as in x * sigmoid(x). So a layer may end only where
    nothing but its last node is read from outside.
    """
    nodes, complete = [first], 1
    tensors = set(graph.nodes[first].output)
    activated = graph.nodes[first].op_type in ACTIVATIONS
    allowed = QUANTISERS | PASSIVE | (frozenset() if activated else ARITHMETIC | ACTIVATIONS)
    while len(nodes) < _LONGEST_ACTIVATION:
        readers = {node for name in tensors for node in graph.consumers[name]}.difference(nodes)
        followers = [
            node
            for node in readers
            if graph.nodes[node].op_type in allowed and tensors.issuperset(graph.variables(node))
        ]
        if not followers or not tensors.isdisjoint(graph.outputs):
            break
        nodes.append(min(followers))
        tensors.update(graph.nodes[nodes[-1]].output)
        activated |= graph.nodes[nodes[-1]].op_type in ACTIVATIONS
        if len(readers) == 1:
            complete = len(nodes)
            if activated:
                allowed = QUANTISERS | PASSIVE
    return nodes[:complete]
