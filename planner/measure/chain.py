"""A traced model as the planner's chain."""

import math
from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from ...core.values import Codec
from ...models import layers
from ...models.compile.compiler import Compiled
from ...models.compile.memory import NORMALISER_COPIES
from ...models.compile.roles import as_sent, floats
from ...models.compile.shards import units_to_share
from ...models.weights import INLINE_BYTES, largest_copied, weight_bytes
from ..costs.facts import Chain, Layer
from .trace import Trace

_RESHAPING = ("Flatten", "Reshape", "Transpose")
_MAX_ENDS = 16
_NODE_BYTES = 500
"""In a slice's graph, which a node holds twice."""


def chain_of(
    whole: Compiled, trace: Trace, input_bytes: int, order: Sequence[layers.Layer]
) -> Chain:
    """`order` is any in which the model's layers can run."""
    walk = _Walk(whole, trace)
    picture, graph = whole.deployment.picture, whole.model.graph
    preparing = (NORMALISER_COPIES + 1) * trace.size(graph, picture.tensor) if picture else 0
    return Chain(tuple(map(walk.take, order)), input_bytes, preparing)


class _Walk:
    def __init__(self, whole: Compiled, trace: Trace) -> None:
        self._model, self._graph, self._trace = whole.model, whole.model.graph, trace
        graph, self._blocks = self._graph, whole.model.layers.blocks()
        self._results = set(whole.deployment.outputs.values())
        self._unread = Counter(name for names in graph.reads for name in names)
        self._live = {name for name in graph.inputs if self._unread[name]}
        self._ends: dict[str, layers.Layer] = {}
        self._taken: set[int] = set()
        self._weights: set[str] = set()
        self._usual = {c: fmean(each.values()) for c, each in trace.ratios.items() if each}

    def take(self, layer: layers.Layer) -> Layer:
        graph, held = self._graph, 0
        for node in layer.nodes:
            self._live.update(filter(None, graph.nodes[node].output))
            held = max(held, sum(map(self._size, self._live)))
            self._unread.subtract(graph.reads[node])
            self._live = {n for n in self._live if self._unread[n] or n in self._results}
            for name in graph.variables(node):
                if maker := self._model.layers.maker(name):
                    self._ends.pop(maker.name, None)
        self._ends[layer.name] = layer
        self._taken.update(layer.nodes)
        crossing = {as_sent(graph, name) for name in self._live if self._travels(name)}
        can_cut = all(map(graph.element_type, crossing)) and len(self._ends) <= _MAX_ENDS
        can_cut &= not all(floats(graph, node) for node in layer.nodes)
        rows, reach = self._trace.bands.get(layer.name, (0, 0.0))
        weights = weight_bytes(graph, layer.nodes)
        new = [size for name, size in weights.items() if name not in self._weights]
        self._weights.update(weights)
        inline = sum(size for size in new if size < INLINE_BYTES)
        return Layer(
            name=layer.name,
            weights=sum(new) + inline + 2 * _NODE_BYTES * len(layer.nodes),
            held=held,
            until=self._until(layer) if can_cut else (),
            sends=self._sends(crossing),
            tensors=max(len(crossing), 1),
            reuse=self._reuse(layer) if weights else 0,
            units=units_to_share(self._model, layer.nodes),
            rows=rows,
            reach=reach,
            only_reshapes=all(graph.nodes[n].op_type in _RESHAPING for n in layer.nodes),
            largest=largest_copied(graph, layer.nodes),
            is_softmax=graph.nodes[layer.nodes[0]].op_type == "Softmax",
        )

    def _size(self, name: str) -> int:
        return self._trace.size(self._graph, name)

    def _travels(self, name: str) -> bool:
        """Inputs come from the initializer, and of some tensors only the shape is wanted."""
        graph = self._graph
        later = (graph.nodes[n].op_type for n in graph.consumers[name] if n not in self._taken)
        is_wanted = name in self._results or any(op not in ("Shape", "Size") for op in later)
        return name in graph.producer and is_wanted

    def _sends(self, crossing: set[str]) -> dict[Codec, int]:
        sends: dict[Codec, int] = {"none": sum(map(self._size, crossing))}
        for codec, usual in self._usual.items():
            ratios = self._trace.ratios[codec]
            sends[codec] = round(sum(self._size(n) * ratios.get(n, usual) for n in crossing))
        return sends

    def _until(self, last: layers.Layer) -> tuple[str, ...]:
        """The layers so far that none of the others needs; or a block, if that is the same."""
        find, producer = self._model.layers.find, self._graph.producer
        wanted = {name for layer in self._ends.values() for name in layer.outputs}
        for block in sorted(self._blocks[last.name], key=len):
            if wanted.issubset(find(block)) and all(
                producer[n] in self._taken for n in find(block)
            ):
                return (block,)
        return tuple(
            layer.name if find(layer.name) == layer.outputs else layer.outputs[0]
            for layer in self._ends.values()
        )

    def _reuse(self, layer: layers.Layer) -> int:
        for node in map(self._graph.nodes.__getitem__, layer.nodes):
            shape = self._trace.shapes.get(node.output[0], ())
            if "Conv" in node.op_type:
                return math.prod(shape) // max(math.prod(shape[1:2]), 1)
            if "MatMul" in node.op_type or "Gemm" in node.op_type:
                return math.prod(shape[:-1])
        return 0
