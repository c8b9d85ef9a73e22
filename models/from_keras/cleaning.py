"""Making tf2onnx's graph look as if it had been written layer by layer."""

from dataclasses import replace

from onnx import GraphProto, ModelProto

from ...core.store import Store
from ...core.values import Array
from ..graph import Graph, subgraphs
from ..layers import Names, in_steps
from ..model import Traits
from ..weights import constant_value, stored_tensor


def clean(model: ModelProto, withheld: dict[str, Array], traits: Traits, store: Store) -> None:
    """Alters `model`, and empties `withheld`."""
    _mend(model.graph)
    _put_back(model, withheld, store)
    _fold_constants(model, store)
    graph = Graph.of(model)
    layers = _surviving(traits.layers, graph)
    replace(traits, names=_surviving(traits.names, graph), layers=layers).attach(model)
    steps = in_steps(graph, [*layers.values(), graph.outputs])
    del model.graph.node[:]
    model.graph.node.extend(graph.nodes[node] for step in steps for node in step)


def _mend(graph: GraphProto) -> None:
    """tf2onnx may leave an Identity with several inputs, which ONNX does not allow."""
    for node in graph.node:
        if node.op_type == "Identity":
            del node.input[1:]
        for body in subgraphs(node):
            _mend(body)


def _surviving(names: Names, graph: Graph) -> Names:
    """Without the tensors that no output needs. A layer that makes an output ends at that."""
    needed = graph.ancestors(graph.outputs)
    ends = {tensor for tensors in names.values() for tensor in tensors}
    as_output = {}
    for output in graph.outputs:
        tensor = output
        while tensor not in ends and (source := _copied(tensor, graph)):
            tensor = source
        as_output[tensor] = output
    alive = {
        name: tuple(as_output.get(t, t) for t in tensors if graph.producer.get(t) in needed)
        for name, tensors in names.items()
    }
    return {name: tensors for name, tensors in alive.items() if tensors}


def _copied(tensor: str, graph: Graph) -> str | None:
    node = graph.nodes[graph.producer[tensor]] if tensor in graph.producer else None
    return node.input[0] if node and node.op_type == "Identity" else None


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
