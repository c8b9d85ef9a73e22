"""The size of each tensor of the tiled roles, the axis of its rows, and what cannot be tiled."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from onnx import helper

from ....core import dtypes
from ....engine.base import EngineError
from ....errors import ModelError
from ...graph import Graph
from ...layers import Layer
from ...model import Model
from ...shapes import for_one_frame, known_shape, shapes_in_a_run
from .rules import SLIDING, Rule, Sized, rule_for

_FIRST_SPATIAL_AXIS = 2
_MAX_COLOURS = 4
_WHOLE_PICTURE = ("Global", "Reduce", "Flatten", "Gemm", "MatMul", "Instance", "Dynamic", "Softmax")
"""How the names begin of operators that, where no rule fits them, mix all the rows."""


@dataclass(frozen=True, eq=False)
class TiledRole:
    parts: range
    shares: Sequence[float]
    nodes: Sequence[int]
    """In running order."""
    subject: str
    """Opens the sentence of an error, and names the role."""


def find_sizes(
    model: Model, graph: Graph, ends: list[str], size: tuple[int, int] | None, subject: str
) -> Sized:
    """Of `ends` and all that they need. `subject` opens the sentence of an error."""
    nodes = graph.ancestors(ends)
    inputs = [name for name in graph.inputs if not nodes.isdisjoint(graph.consumers[name])]
    inferred = for_one_frame(graph.extract(nodes, inputs, ends), size)
    types, frame = dict(graph.types), {}
    for name in inputs:
        stated, shape = graph.shape(name), known_shape(inferred, name)
        if stated is None or shape is None:
            raise ModelError(
                f"{subject} has tiles, which are cut for one size, but {model.name} leaves the "
                f"size of '{name}' open. If that is a picture, add `size: [HEIGHT, WIDTH]` and "
                "`scale` under `input`; if not, export the model with a fixed size."
            )
        element = graph.element_type(name)
        types[name] = helper.make_tensor_type_proto(element, [*stated[:1], *shape[1:]])
        frame[name] = np.zeros(shape, dtypes.numpy_type(element))
    try:
        shapes = shapes_in_a_run(graph, nodes, frame, model.store)
    except EngineError as error:
        raise ModelError(
            f"{subject} has tiles, but their rows cannot be counted, because {model.name} fails "
            f"on a blank frame: {error}\nCheck `size` under `input`, or give the role `nodes`."
        ) from None
    shapes |= {name: tuple(weight.dims) for name, weight in graph.weights.items()}
    certain = {name for name in shapes if known_shape(inferred, name) is not None}
    return Sized(replace(graph, types=types), shapes, certain | graph.constants, model.store)


class RowAxes:
    """Raises ModelError at the first layer that cannot be computed in rows."""

    def __init__(self, model: Model, sized: Sized, roles: Sequence[TiledRole]) -> None:
        self._model, self._sized, self._graph = model, sized, sized.graph
        self.role_of: Mapping[int, TiledRole] = {n: role for role in roles for n in role.nodes}
        self.axes: dict[int, int] = {}
        """For each node, the axis of the rows in its outputs."""
        nodes = sorted(self.role_of)
        for index in sorted(nodes, key=lambda n: self._graph.nodes[n].op_type not in SLIDING):
            if index not in self.axes:
                self._spread(index, self._likely_axis(index))
        self.rules = {index: self._checked_rule(index) for index in nodes}

    def as_sent(self, name: str) -> str:
        """The tensor before any dequantising, which floats to its reader."""
        index = self._graph.producer.get(name, -1)
        if index >= 0 and self._graph.nodes[index].op_type == "DequantizeLinear":
            return self.as_sent(self._graph.nodes[index].input[0])
        return name

    def maker(self, name: str) -> int:
        """The node that a tensor comes from, looking past dequantising; or -1."""
        return self._graph.producer.get(self.as_sent(name), -1)

    def readers(self, name: str) -> Iterator[int]:
        """Likewise."""
        for index in self._graph.consumers[name]:
            node = self._graph.nodes[index]
            if node.op_type == "DequantizeLinear" and node.input[0] == name:
                yield from self.readers(node.output[0])
            else:
                yield index

    def layer(self, index: int) -> Layer:
        name = next(filter(None, self._graph.nodes[index].output))
        return self._model.layers.of_node[self._model.graph.producer[name]]

    def _likely_axis(self, index: int) -> int:
        node = self._graph.nodes[index]
        shape = self._sized.shapes.get(node.output[0], ())
        has_colours_last = len(shape) > 2 and shape[-1] <= _MAX_COLOURS < shape[-3]
        if has_colours_last and node.op_type not in SLIDING:
            return len(shape) - 3
        return _FIRST_SPATIAL_AXIS

    def _rule(self, index: int, axis: int) -> Rule | None:
        return rule_for(self._sized, self._graph.nodes[index], axis)

    def _links(self, index: int, axis: int) -> list[tuple[int, int]]:
        """The makers of a node's inputs, each with the axis that it would have to split."""
        rule, inputs = self._rule(index, axis), self._graph.nodes[index].input
        return [(self.maker(inputs[at]), its) for at, its in rule.axes.items()] if rule else []

    def _spread(self, first: int, its_axis: int) -> None:
        """Follow the rows from one node, forwards and backwards, through every Transpose."""
        waiting = [(first, its_axis)]
        while waiting:
            index, axis = waiting.pop()
            if index in self.axes or index not in self.role_of:
                continue
            self.axes[index] = axis
            waiting += self._links(index, axis)
            for name in filter(None, self._graph.nodes[index].output):
                for reader in self.readers(name):
                    rank = len(self._sized.shapes.get(self._graph.nodes[reader].output[0], ()))
                    waiting += [
                        (reader, other)
                        for other in range(rank)
                        if (index, axis) in self._links(reader, other)
                    ]

    def _checked_rule(self, index: int) -> Rule:
        node, rule = self._graph.nodes[index], self._rule(index, self.axes[index])
        if rule is None:
            if node.op_type.startswith(_WHOLE_PICTURE):
                raise self._refusal(index, f"needs the whole picture for its {node.op_type}")
            raise self._refusal(index, f"cannot be split by rows, because of its {node.op_type}")
        for position, name in enumerate(node.input):
            maker, axis = self.maker(name), rule.axes.get(position)
            if maker not in self.role_of:
                if axis is not None and name not in self._sized.certain:
                    raise self._refusal(index, f"reads '{name}', whose size may vary by frame")
            elif axis is None:
                if self.role_of[maker] is self.role_of[index]:
                    raise self._refusal(index, f"needs the whole of '{name}'")
            elif axis != self.axes[maker] or not self._dequantises_by_rows(name, axis):
                raise self._refusal(index, f"needs the whole of '{name}'")
        return rule

    def _dequantises_by_rows(self, name: str, axis: int) -> bool:
        index = self._graph.producer[name]
        return index in self.role_of or self._rule(index, axis) is not None

    def _refusal(self, index: int, reason: str) -> ModelError:
        role, layer = self.role_of[index], self.layer(index)
        layers = [self.layer(node) for node in role.nodes]
        before = [other for other in layers if other.nodes[-1] < layer.nodes[0]]
        remedy = "Give the role `nodes` in place of `tiles`."
        if before:
            nearest = max(before, key=lambda other: other.nodes[-1])
            remedy = f"End the role at '{nearest.name}', and run what follows in one without tiles."
        return ModelError(
            f"{role.subject} has tiles, but its layer '{layer.name}' {reason}. {remedy}"
        )
