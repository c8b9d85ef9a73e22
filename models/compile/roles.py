"""Which role runs each node.

Some nodes belong to no role. They *float*: every part that needs such a node's output gets its
own copy of the node. Arithmetic on weights floats. So does DequantizeLinear, which makes a cut
in a quantised model fall on the small integer tensor, with the runtime's fused groups whole.
"""

from dataclasses import dataclass

from ...cluster.config import Config, Role
from ...errors import ModelError, did_you_mean
from ..graph import Graph
from ..model import Model


@dataclass(frozen=True)
class Span:
    """The nodes that one role runs."""

    role: Role
    nodes: frozenset[int]


def floats(graph: Graph, node: int) -> bool:
    return graph.is_constant(node) or graph.nodes[node].op_type == "DequantizeLinear"


def as_sent(graph: Graph, tensor: str) -> str:
    """What travels for a tensor that a node makes: its quantised form, if it has one."""
    node = graph.producer[tensor]
    return graph.nodes[node].input[0] if floats(graph, node) and graph.variables(node) else tensor


def divide(model: Model, config: Config) -> list[Span]:
    """The roles in running order, each with the nodes that it takes."""
    graph = model.graph
    ends = {role.name: _ends(model, config, role) for role in config.roles}
    roles = sorted(
        config.roles,
        key=lambda role: (
            max(graph.producer[name] for name in ends[role.name])
            if role.until
            else len(graph.nodes)
        ),
    )
    taken: set[int] = set()
    spans: list[Span] = []
    for role in roles:
        nodes = graph.ancestors(ends[role.name], stop=taken)
        nodes |= _quantisers_after(graph, nodes) - taken
        taken |= nodes
        span = Span(role, frozenset(node for node in nodes if not floats(graph, node)))
        only_joins = not role.until and spans and len(spans[-1].role.parts) > 1
        if not span.nodes and spans and not only_joins:
            raise ModelError(
                f"{config.origin.at('roles', role.name)}role '{role.name}' has nothing to run: "
                f"the roles up to '{spans[-1].role.name}' already take all its layers. "
                "End them earlier, or remove this role."
            )
        spans.append(span)
    left = [node for node in range(len(graph.nodes)) if not (node in taken or floats(graph, node))]
    if left:
        raise ModelError(
            f"{config.origin.at('roles', roles[-1].name, 'until')}no role runs "
            f"'{model.layers.of_node[left[0]].name}' or what follows it. Remove `until` from role "
            f"'{roles[-1].name}', or add a role without `until` to run the rest."
        )
    return spans


def find_layer(model: Model, name: str, subject: str) -> tuple[str, ...]:
    """The tensors that end a layer. `subject` opens the sentence that says there is none."""
    if tensors := model.layers.find(name):
        return tensors
    raise ModelError(
        f"{subject} '{name}', but {model.name} has no such layer."
        f"{did_you_mean(name, model.layers.names())}\n"
        f"`layerline inspect {model.name}` lists the layers."
    )


def _ends(model: Model, config: Config, role: Role) -> list[str]:
    subject = f"{config.origin.at('roles', role.name, 'until')}role '{role.name}' ends at"
    ends = [tensor for name in role.until for tensor in find_layer(model, name, subject)]
    return ends or list(model.graph.outputs)


def _quantisers_after(graph: Graph, nodes: set[int]) -> set[int]:
    """The nodes that the runtime would fuse with these, and that a cut must not part from them."""

    def readers(node: int) -> list[int]:
        return [reader for name in graph.nodes[node].output for reader in graph.consumers[name]]

    def quantises(node: int) -> bool:
        return graph.nodes[node].op_type == "QuantizeLinear" and len(graph.variables(node)) == 1

    found: set[int] = set()
    for node in nodes:
        for reader in () if floats(graph, node) else readers(node):
            if quantises(reader):
                found.add(reader)
            elif (
                graph.nodes[reader].op_type in ("Relu", "Clip")
                and len(graph.variables(reader)) == 1
            ):
                after = readers(reader)
                if after and all(map(quantises, after)):
                    found.update([reader, *after])
    return found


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
