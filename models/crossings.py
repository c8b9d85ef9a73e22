"""The tensors that would travel if a model were cut after a layer."""

from .model import Model
from .roles import as_sent


def crossings(model: Model) -> list[set[str]]:
    """For each layer, what a first role that ends there would send on."""
    graph = model.graph
    # Sets of nodes are the bits of an integer, so that a large graph takes seconds and not hours.
    readers = {
        name: sum(1 << node for node in graph.consumers[name])
        | (name in graph.outputs) << len(graph.nodes)
        for name in graph.producer
    }
    needed: dict[int, int] = {}
    crossing: dict[int, set[str]] = {}
    for index, node in enumerate(graph.nodes):
        feeders = [graph.producer[n] for n in graph.variables(index) if n in graph.producer]
        needed[index] = 1 << index
        candidates = set(filter(None, node.output))
        for feeder in feeders:
            needed[index] |= needed[feeder]
            candidates |= crossing[feeder]
        crossing[index] = {name for name in candidates if readers[name] & ~needed[index]}

    return [
        {as_sent(graph, name) for name in crossing[layer.nodes[-1]]} for layer in model.layers.all
    ]


def nearest_cuts(model: Model, tensor: str) -> list[str]:
    """The last layer before a tensor is made, and the first after, at which a cut can be made."""
    made = model.graph.producer[tensor]
    possible = [
        layer
        for layer, crossing in zip(model.layers.all[:-1], crossings(model), strict=False)
        if all(map(model.graph.element_type, crossing))
    ]
    before = [layer.name for layer in possible if layer.nodes[-1] < made]
    after = [layer.name for layer in possible if layer.nodes[-1] > made]
    return before[-1:] + after[:1]
