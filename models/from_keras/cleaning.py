"""Making tf2onnx's graph look as if it had been written layer by layer."""

import re
from dataclasses import replace

from onnx import ModelProto

from ...store import Store
from ...values import Array
from ..graph import Graph
from ..layers import Names, in_steps
from ..model import Traits
from ..weights import constant_value, stored_tensor

_CALL_SCOPE = re.compile(r"(Stateful)?PartitionedCall(_\d+)?/")


def clean(model: ModelProto, withheld: dict[str, Array], traits: Traits, store: Store) -> None:
    """Alters `model`, and empties `withheld`."""
    _put_back(model, withheld, store)
    _fold_constants(model, store)
    graph = Graph.of(model)
    needed = graph.ancestors(graph.outputs)

    def surviving(names: Names) -> Names:
        alive = {
            name: tuple(tensor for tensor in tensors if graph.producer.get(tensor) in needed)
            for name, tensors in names.items()
        }
        return {name: tensors for name, tensors in alive.items() if tensors}

    traits = replace(traits, names=surviving(traits.names), layers=surviving(traits.layers))
    traits.attach(model)
    steps = in_steps(graph, [*traits.layers.values(), graph.outputs])
    del model.graph.node[:]
    model.graph.node.extend(graph.nodes[node] for step in steps for node in step)
    _drop_call_scopes(model)


def _put_back(model: ModelProto, withheld: dict[str, Array], store: Store) -> None:
    inputs = [value for value in model.graph.input if value.name not in withheld]
    del model.graph.input[:]
    model.graph.input.extend(inputs)
    while withheld:
        model.graph.initializer.append(stored_tensor(*withheld.popitem(), store))


def _fold_constants(model: ModelProto, store: Store) -> None:
    """Else each node would transpose its kernels whenever it loads them, and hold them twice."""
    graph = Graph.of(model)
    kept = [node for node in range(len(graph.nodes)) if not graph.is_constant(node)]
    read = dict.fromkeys([*(name for node in kept for name in graph.reads[node]), *graph.outputs])
    for name in read:
        if name in graph.constants and name not in graph.weights:
            value = constant_value(graph, name, store)
            model.graph.initializer.append(stored_tensor(name, value, store))
    del model.graph.node[:]
    model.graph.node.extend(graph.nodes[node] for node in kept)


def _drop_call_scopes(model: ModelProto) -> None:
    """What is left of a name is the path of its layer. ONNX Runtime wants names to be unique."""
    taken = {node.name for node in model.graph.node}
    for node in model.graph.node:
        if (name := _CALL_SCOPE.sub("", node.name)) not in taken:
            node.name = name
            taken.add(name)
