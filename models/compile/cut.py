"""Cutting a graph into one small model for each part, and finding the edges between them."""

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, replace

from onnx import ModelProto, NodeProto

from ...cluster.config import Config, Role
from ...core.values import INITIALIZER, Edge
from ...errors import ModelError
from ..graph import Graph
from ..model import Model
from .roles import Span, divide, nearest_cuts
from .shards import shard
from .tiles.axes import TiledRole
from .tiles.rewrite import tile


@dataclass(frozen=True)
class Cut:
    parts: list[tuple[Role, int]]
    """Each part's role, and its number among the shards or tiles."""
    graphs: dict[int, ModelProto]
    """By part. The initializer has one if outputs reach it in pieces."""
    edges: list[Edge]
    whole: ModelProto
    """All the parts as one graph, in which the tensors of shards and tiles have their names too.

    Its inputs have the sizes that the parts take, which tiles may have narrowed."""


def cut(
    model: Model, config: Config, outputs: Sequence[str], size: tuple[int, int] | None = None
) -> Cut:
    """`size` is that of the pictures, if the deployment takes any.

    Tensors cross a cut in the plain ONNX layout: the runtime's blocked one is no faster.
    """
    spans = divide(model, config)
    parts = [(s.role, number) for s in spans for number in range(len(s.role.parts))]
    graph, owners = _split_shards(model, config, spans)
    if tiled := _tiled_roles(config, parts, owners):
        graph, owners = tile(model, graph, owners, tiled, outputs, size)
    _keep_shapes_with_their_tensors(graph, owners)
    last = len(parts) - 1
    tracer = _Tracer(graph, owners, joiner=None if last in owners else last)
    nodes = {part: tracer.trace(part, outputs) for part in (INITIALIZER, *range(last, -1, -1))}

    for edge in tracer.edges:
        if not graph.element_type(edge.tensor):
            raise _cannot_cross(model, config, edge, parts[edge.source][0])
    graphs = {}
    for part, its_nodes in nodes.items():
        inputs = sorted(edge.tensor for edge in tracer.edges if edge.target == part)
        if part != INITIALIZER and not (inputs and tracer.wanted[part]):
            raise _idle(config, *parts[part])
        if part != INITIALIZER or its_nodes:
            produced = list(outputs) if part == INITIALIZER else sorted(tracer.wanted[part])
            graphs[part] = graph.extract(its_nodes, inputs, produced)
    edges = sorted(tracer.edges, key=lambda edge: (edge.source, edge.target, edge.tensor))
    return Cut(parts, graphs, edges, graph.extract(range(len(graph.nodes)), graph.inputs, outputs))


def _split_shards(
    model: Model, config: Config, spans: list[Span]
) -> tuple[Graph, list[int | None]]:
    """The graph with its sharded layers rewritten, and the part that owns each of its nodes."""
    graph = model.graph
    weights, types = dict(graph.weights), dict(graph.types)
    placed: dict[int, list[tuple[NodeProto, int | None]]] = {}
    first = 0
    for span in spans:
        role = span.role
        if len(role.parts) == 1 or role.tiled:
            placed |= {index: [(graph.nodes[index], first)] for index in span.nodes}
        else:
            subject = f"{config.origin.at('roles', role.name, 'shards')}role '{role.name}'"
            rewrite = shard(model, span, subject)
            weights |= rewrite.weights
            types |= rewrite.types
            for index, nodes in rewrite.nodes.items():
                placed[index] = [(node, None if n is None else first + n) for node, n in nodes]
        first += len(role.parts)
    steps = [s for index, node in enumerate(graph.nodes) for s in placed.get(index, [(node, None)])]
    rewritten = replace(graph, nodes=[node for node, _ in steps], weights=weights, types=types)
    return rewritten, [owner for _, owner in steps]


def _tiled_roles(
    config: Config, parts: list[tuple[Role, int]], owners: list[int | None]
) -> list[TiledRole]:
    """So far, the first part of such a role owns all its nodes."""
    tiled = []
    for first, (role, number) in enumerate(parts):
        if role.tiled and len(role.parts) > 1 and number == 0:
            subject = f"{config.origin.at('roles', role.name, 'tiles')}role '{role.name}'"
            nodes = [node for node, owner in enumerate(owners) if owner == first]
            if not nodes:
                raise ModelError(f"{subject} has tiles, but no layer to split. Remove the role.")
            shares = [part.share for part in role.parts]
            tiled.append(TiledRole(range(first, first + len(shares)), shares, nodes, subject))
    return tiled


def _keep_shapes_with_their_tensors(graph: Graph, owners: list[int | None]) -> None:
    """Where a part wants only a tensor's shape, let the shape travel and not the tensor."""
    for name, producer in graph.producer.items():
        if owners[producer] is None:
            continue
        readers = graph.consumers[name]
        measurers = {node for node in readers if graph.nodes[node].op_type in ("Shape", "Size")}
        receivers = {owners[node] for node in readers if node not in measurers}
        for node in measurers:
            if owners[node] not in receivers:
                owners[node] = owners[producer]


class _Tracer:
    """Works from the last part to the first: what a part reads is what earlier ones must send."""

    def __init__(self, graph: Graph, owners: list[int | None], joiner: int | None) -> None:
        """`joiner` is a last part that owns no node, and so is there to join shards or tiles."""
        self._graph = graph
        self._owners = owners
        self._joiner = joiner
        self.edges: set[Edge] = set()
        self.wanted: dict[int, set[str]] = defaultdict(set)

    def trace(self, part: int, outputs: Iterable[str]) -> set[int]:
        """The nodes that a part runs. Every later part must have been traced."""
        roots, delivered = self.wanted[part], set()
        if part == INITIALIZER:
            for name in outputs:
                source = self._maker_of_output(name)
                if source == INITIALIZER:
                    roots.add(name)
                else:
                    self._connect(name, source, INITIALIZER)
                    delivered.add(name)
        nodes, received = self._walk(roots, part, delivered)
        for name, source in received.items():
            # The initializer holds pixels, not the input that they become, so it asks for that.
            self._connect(name, 0 if source == part else source, part)
        return nodes

    def _maker_of_output(self, name: str) -> int:
        node = self._graph.producer.get(name)
        if node is not None and (owner := self._owners[node]) is not None:
            return owner
        sources = set(self._walk([name], INITIALIZER)[1].values()) - {INITIALIZER}
        if len(sources) > 1:
            return INITIALIZER if self._joiner is None else self._joiner
        return sources.pop() if sources else 0

    def _walk(
        self, roots: Iterable[str], part: int, given: Container[str] = ()
    ) -> tuple[set[int], dict[str, int]]:
        """Back from the roots, over this part's nodes and floating ones, to tensors of others."""
        graph = self._graph
        nodes: set[int] = set()
        received: dict[str, int] = {}
        names = list(roots)
        while names:
            name = names.pop()
            node = graph.producer.get(name)
            if name in given:
                continue
            if node is None:
                if name not in graph.weights:
                    received[name] = INITIALIZER
            elif (owner := self._owners[node]) is not None and owner != part:
                received[name] = owner
            elif node not in nodes:
                nodes.add(node)
                names.extend(graph.reads[node])
        return nodes, received

    def _connect(self, name: str, source: int, target: int) -> None:
        self.edges.add(Edge(name, source, target))
        if source != INITIALIZER:
            self.wanted[source].add(name)


def _idle(config: Config, role: Role, number: int) -> ModelError:
    subject = f"{config.origin.at('roles', role.name)}role '{role.name}'"
    if role.tiled and len(role.parts) > 1:
        return ModelError(
            f"{subject} has {len(role.parts)} tiles, but no later layer reads the rows of tile "
            f"{number + 1}. Use fewer tiles, or end the role at another layer."
        )
    return ModelError(
        f"{subject} has nothing to do with a frame. Let it take more layers, or remove it."
    )


def _cannot_cross(model: Model, config: Config, edge: Edge, role: Role) -> ModelError:
    if INITIALIZER in (edge.source, edge.target):
        return ModelError(
            f"'{edge.tensor}' of {model.name} is a sequence or map, but a model's inputs and "
            "outputs must be tensors. Export the model with plain tensors."
        )
    nearest = " or ".join(f"'{name}'" for name in nearest_cuts(model, edge.tensor))
    return ModelError(
        f"{config.origin.at('roles', role.name, 'until')}role '{role.name}' cannot end there: "
        f"'{edge.tensor}' would have to travel, and it is a sequence or map, not a tensor. "
        + (f"End the role at {nearest}." if nearest else "Run the whole model as one role.")
    )
