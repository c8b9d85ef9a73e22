"""An ONNX graph, indexed for walking. Nothing here recurses on its depth."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import onnx
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, TypeProto, helper

from ..core import dtypes
from ..core.values import TensorType

Shape: TypeAlias = tuple[int | None, ...]
"""None is a size that is not known."""

_RANDOM_OPS = frozenset(
    [
        "Bernoulli",
        "Multinomial",
        "RandomNormal",
        "RandomNormalLike",
        "RandomUniform",
        "RandomUniformLike",
    ]
)


_SIGNS_OF_QUANTISING = ("uantize", "QLinear", "Integer", "NBits", "QGemm", "QAttention")
"""Found in the names of operators on 8 bits or fewer."""


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def all_nodes(graph: GraphProto) -> Iterator[NodeProto]:
    """With those in the bodies of an If or Loop."""
    for node in graph.node:
        yield node
        for body in subgraphs(node):
            yield from all_nodes(body)


def is_quantised(graph: GraphProto) -> bool:
    operators = {node.op_type for node in all_nodes(graph)}
    return any(sign in name for name in operators for sign in _SIGNS_OF_QUANTISING)


def reads_of(node: NodeProto) -> tuple[str, ...]:
    """A node's inputs, and the outer tensors that the bodies of an If or Loop read."""
    names = list(node.input)
    for body in subgraphs(node):
        local = {value.name for value in body.input} | {value.name for value in body.initializer}
        local.update(name for inner in body.node for name in inner.output)
        used = [name for inner in body.node for name in reads_of(inner)]
        used += [value.name for value in body.output]
        names += [name for name in used if name not in local]
    return tuple(name for name in dict.fromkeys(names) if name)


def is_random(node: NodeProto) -> bool:
    return node.op_type in _RANDOM_OPS or any(
        is_random(inner) for body in subgraphs(node) for inner in body.node
    )


def attribute_of(node: NodeProto, name: str, default: Any = None) -> Any:
    found = (helper.get_attribute_value(item) for item in node.attribute if item.name == name)
    value = next(found, default)
    return value.decode() if isinstance(value, bytes) else value


def shape_of(kind: TypeProto) -> Shape | None:
    if not kind.tensor_type.HasField("shape"):
        return None
    return tuple(
        size.dim_value if size.dim_value > 0 else None for size in kind.tensor_type.shape.dim
    )


@dataclass(frozen=True, eq=False)
class Graph:
    nodes: Sequence[NodeProto]
    """In an order that can be run. Elsewhere a node is known by its index here."""
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    weights: Mapping[str, TensorProto]
    types: Mapping[str, TypeProto]
    opsets: Sequence[onnx.OperatorSetIdProto]
    ir_version: int

    @classmethod
    def of(cls, model: ModelProto) -> "Graph":
        graph = model.graph
        values = (*graph.value_info, *graph.output, *graph.input)
        return cls(
            nodes=list(graph.node),
            inputs=tuple(value.name for value in graph.input),
            outputs=tuple(dict.fromkeys(value.name for value in graph.output)),
            weights={weight.name: weight for weight in graph.initializer},
            types={value.name: value.type for value in values},
            opsets=list(model.opset_import),
            ir_version=model.ir_version,
        )

    @cached_property
    def opset(self) -> int:
        return max((o.version for o in self.opsets if o.domain in ("", "ai.onnx")), default=1)

    @cached_property
    def reads(self) -> list[tuple[str, ...]]:
        return [reads_of(node) for node in self.nodes]

    @cached_property
    def producer(self) -> dict[str, int]:
        return {
            name: index for index, node in enumerate(self.nodes) for name in node.output if name
        }

    @cached_property
    def consumers(self) -> dict[str, list[int]]:
        """Any tensor can be looked up."""
        consumers = defaultdict(list)
        for index, names in enumerate(self.reads):
            for name in names:
                consumers[name].append(index)
        return consumers

    @cached_property
    def constants(self) -> set[str]:
        """The weights, and all that is computed from weights alone."""
        constants = set(self.weights)
        for node, names in zip(self.nodes, self.reads, strict=True):
            if constants.issuperset(names) and not is_random(node):
                constants.update(name for name in node.output if name)
        return constants

    def is_constant(self, node: int) -> bool:
        return not self.constants.isdisjoint(self.nodes[node].output)

    def variables(self, node: int) -> list[str]:
        """What a node reads that differs from frame to frame."""
        return [name for name in self.reads[node] if name not in self.constants]

    def ancestors(self, tensors: Iterable[str], stop: set[int] | None = None) -> set[int]:
        """The nodes that these tensors need, not looking at or past those in `stop`."""
        found: set[int] = set()
        names = list(tensors)
        while names:
            node = self.producer.get(names.pop())
            if node is not None and node not in found and not (stop and node in stop):
                found.add(node)
                names.extend(self.reads[node])
        return found

    def element_type(self, tensor: str) -> int:
        """0 for a sequence, a map or an optional value."""
        if tensor in self.weights:
            return self.weights[tensor].data_type
        return self.types[tensor].tensor_type.elem_type if tensor in self.types else 0

    def shape(self, tensor: str) -> Shape | None:
        if tensor in self.weights:
            return tuple(self.weights[tensor].dims)
        return shape_of(self.types[tensor]) if tensor in self.types else None

    def tensor_type(self, tensor: str) -> TensorType:
        dtype = dtypes.numpy_type(self.element_type(tensor))
        return TensorType(tensor, dtype.name, self.shape(tensor))

    def _type(self, tensor: str) -> TypeProto:
        if tensor in self.weights:
            return helper.make_tensor_type_proto(self.element_type(tensor), self.shape(tensor))
        return self.types.get(tensor, TypeProto())

    def extract(
        self, nodes: Iterable[int], inputs: Iterable[str], outputs: Sequence[str]
    ) -> ModelProto:
        """A model of these nodes alone, with the weights that they read.

        onnx.utils.Extractor would lose the outer tensors that the body of an If or Loop reads.
        """
        ordered = sorted(nodes)
        read = dict.fromkeys([*(name for node in ordered for name in self.reads[node]), *outputs])
        inputs = list(inputs)
        graph = helper.make_graph(
            [self.nodes[node] for node in ordered],
            "slice",
            [helper.make_value_info(name, self._type(name)) for name in inputs],
            [
                # Without shapes, so that a wrong guess at one can do no harm.
                helper.make_tensor_value_info(name, self.element_type(name), None)
                if self.element_type(name) and name not in inputs
                else helper.make_value_info(name, self._type(name))
                for name in outputs
            ],
            [self.weights[name] for name in read if name in self.weights and name not in inputs],
        )
        return helper.make_model(graph, opset_imports=self.opsets, ir_version=self.ir_version)
