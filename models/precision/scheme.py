"""Which layers can run in int8, and which tensors then have 8 bits."""

import math
from collections.abc import Collection
from dataclasses import dataclass

from onnx import TensorProto

from ..graph import Graph, attribute_of
from .fold import CLAMPS, has_fixed_weights, only_reader

_WEIGHTED = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_JOINS = ("Add", "Concat", "AveragePool")
_MOVERS = ("MaxPool", "Transpose", "Reshape", "Slice", "Split", "Pad", "Squeeze", "Unsqueeze")
"""They make no new values, so their outputs keep their input's scale."""

_FEWEST_DENSE_WEIGHTS = 4096
"""With fewer, scaling the input takes longer than the product."""
_MOST_FIXED_WEIGHTS = 32
"""A layer with no more only decodes, as the one does that averages YOLOv8's box distributions."""
_LARGEST_HEAD = 0.1
"""As a share of the work. A larger last layer is most of what int8 could gain."""
_OPEN_SIDE = 64


@dataclass(frozen=True)
class Candidates:
    """Each layer by its node, with its share of the model's multiplications."""

    convolutions: dict[int, float]
    dense: dict[int, float]
    features: list[str]
    """What the last layers read: where the error of the others is measured."""


def find_candidates(sized: Graph) -> Candidates:
    """The last layers stay in float: a detector's mix boxes and scores, of very unlike ranges."""
    work = {
        index: _multiplications(sized, index)
        for index, node in enumerate(sized.nodes)
        if node.op_type in _WEIGHTED and not sized.is_constant(index)
    }
    shares = {index: each / (sum(work.values()) or 1) for index, each in work.items()}
    layers = {index for index in work if _weights(sized, index) > _MOST_FIXED_WEIGHTS}
    last = sorted(layers - sized.ancestors(sized.nodes[index].input[0] for index in layers))
    heads = [index for index in last if shares[index] <= _LARGEST_HEAD]
    features = [sized.nodes[n].input[0] if n in heads else sized.nodes[n].output[0] for n in last]
    body = {index: shares[index] for index in sorted(layers.difference(heads))}
    return Candidates(
        {index: share for index, share in body.items() if _is_convolution(sized, index)},
        {index: share for index, share in body.items() if _is_dense(sized, index)},
        [name for name in dict.fromkeys(features) if name in sized.producer],
    )


def _weights(graph: Graph, index: int) -> int:
    if not has_fixed_weights(graph, index):
        return 0
    return math.prod(size or 0 for size in graph.shape(graph.nodes[index].input[1]) or [0])


def _multiplications(graph: Graph, index: int) -> int:
    """Sizes that depend on the frame are guessed, in the convolutions' favour."""
    node = graph.nodes[index]
    if "Conv" in node.op_type:
        pixels = graph.shape(node.output[0] if node.op_type == "Conv" else node.input[0])
        sides = (pixels or [None] * 4)[2:]
        return _weights(graph, index) * math.prod(side or _OPEN_SIDE for side in sides)
    left, made = (graph.shape(name) or [None] for name in (node.input[0], node.output[0]))
    rows = math.prod(size or 1 for size in made[:-1])
    return rows * (_weights(graph, index) or (left[-1] or 1) * (made[-1] or 1))


def _is_convolution(graph: Graph, index: int) -> bool:
    node = graph.nodes[index]
    return node.op_type == "Conv" and graph.element_type(node.input[1]) == TensorProto.FLOAT


def _is_dense(graph: Graph, index: int) -> bool:
    node = graph.nodes[index]
    return (
        node.op_type in ("Gemm", "MatMul")
        and graph.element_type(node.input[1]) == TensorProto.FLOAT
        and len(graph.shape(node.input[1]) or ()) == 2
        and _weights(graph, index) >= _FEWEST_DENSE_WEIGHTS
        and not attribute_of(node, "transA", 0)
    )


class Scheme:
    """The nodes that run on 8-bit tensors, given the convolutions that do.

    Between two of those, what only adds, pools or moves values does too, so that a cut there sends
    8 bits. Any other activation than a clamp runs in float.
    """

    def __init__(self, graph: Graph, convolutions: Collection[int]) -> None:
        self._graph = graph
        self.convolutions = frozenset(convolutions)
        self.nodes = self._needed(self._possible())
        self.made = {name for index in self.nodes for name in self._results(index)}
        """Tensors that exist only in 8 bits."""
        self.read = {name for index in self.nodes for name in graph.variables(index)}
        self.scale_of: dict[str, str] = {}
        """For each 8-bit tensor, the one whose range it takes."""
        for index in sorted(self.nodes):
            inputs, moves = graph.variables(index), graph.nodes[index].op_type in _MOVERS
            self.scale_of |= {name: name for name in inputs if name not in self.scale_of}
            for name in self._results(index):
                self.scale_of[name] = self.scale_of[inputs[0]] if moves else name

    def _results(self, index: int) -> list[str]:
        """After any clamp, which the range then does the work of."""
        graph, node = self._graph, self._graph.nodes[index]
        reader = None if node.op_type in _MOVERS else only_reader(graph, node.output[0])
        is_clamped = reader is not None and graph.nodes[reader].op_type in CLAMPS
        return list(
            graph.nodes[reader].output if reader is not None and is_clamped else node.output
        )

    def _possible(self) -> list[int]:
        graph, made, nodes = self._graph, set[str](), []
        read = {graph.nodes[index].input[0] for index in self.convolutions}
        for index, node in enumerate(graph.nodes):
            inputs = graph.variables(index)
            if node.op_type in _MOVERS:
                fits = inputs == node.input[:1] and inputs[0] in made and self._only_moves(index)
            else:
                fits = node.op_type in _JOINS and not made.isdisjoint(inputs)
                fits &= all(name in made or name in read for name in node.input)
            if index in self.convolutions or (fits and not node.domain):
                nodes.append(index)
                made.update(self._results(index))
        return nodes

    def _only_moves(self, index: int) -> bool:
        node = self._graph.nodes[index]
        if node.op_type == "Pad":
            return not any(node.input[2:3])  # Zero is in every range, and other values may not be.
        return node.op_type == "Split" or len(node.output) == 1

    def _needed(self, possible: list[int]) -> set[int]:
        """Those that lead to a convolution. After the last one, float loses nothing more."""
        wanted, nodes = set[str](), set[int]()
        for index in reversed(possible):
            if index in self.convolutions or not wanted.isdisjoint(self._results(index)):
                nodes.add(index)
                wanted.update(self._graph.variables(index))
        return nodes
