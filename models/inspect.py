"""Each layer's shape, weights and work, and the bytes that a cut after it would send."""

import math
from dataclasses import dataclass

from .compile.roles import crossings
from .graph import Graph, attribute_of, subgraphs
from .layers import QUANTISERS
from .model import Model
from .shapes import for_one_frame, known_shape, tensor_bytes
from .weights import weight_bytes


@dataclass(frozen=True)
class LayerFacts:
    """For one frame. None is a figure that depends on the frame."""

    name: str
    operators: tuple[str, ...]
    outputs: tuple[str, ...]
    shape: tuple[int | None, ...] | None
    """Of the first output."""
    weight_bytes: int
    multiply_adds: int | None
    cut_tensors: int
    cut_bytes: int | None
    can_cut: bool
    also_ends: tuple[str, ...]
    """The blocks whose last layer this is."""


def survey(model: Model, size: tuple[int, int] | None = None) -> list[LayerFacts]:
    """`size` is the picture's, for a model that leaves it open."""
    graph = for_one_frame(model.proto, size or model.known_size)
    counted: dict[str, int] = {}
    blocks = model.layers.blocks()
    facts = []
    for layer, crossing in zip(model.layers.all, crossings(model), strict=True):
        weights = weight_bytes(graph, layer.nodes)
        operators = [graph.nodes[node].op_type for node in layer.nodes]
        facts.append(
            LayerFacts(
                name=layer.name,
                operators=_worth_showing(operators),
                outputs=layer.outputs,
                shape=graph.shape(layer.outputs[0]),
                weight_bytes=sum(size for name, size in weights.items() if name not in counted),
                multiply_adds=_total([_multiply_adds(graph, node) for node in layer.nodes]),
                cut_tensors=len(crossing),
                cut_bytes=_total([tensor_bytes(graph, name) for name in crossing]),
                can_cut=all(map(model.graph.element_type, crossing)),
                also_ends=tuple(blocks[layer.name]),
            )
        )
        counted |= weights
    return facts


def _worth_showing(operators: list[str]) -> tuple[str, ...]:
    """Without those that only change how a layer's values are held, unless there are no others."""
    working = [op for op in operators if op not in QUANTISERS | {"Identity", "Transpose"}]
    return tuple(dict.fromkeys(working or operators))


def _total(figures: list[int | None]) -> int | None:
    return None if None in figures else sum(filter(None, figures))


def _multiply_adds(graph: Graph, index: int) -> int | None:
    """Only convolutions and matrix products count; beside them the rest is small."""
    node = graph.nodes[index]
    if any(subgraphs(node)):
        return None
    if "Conv" not in node.op_type and "MatMul" not in node.op_type and "Gemm" not in node.op_type:
        return 0
    first, output = known_shape(graph, node.input[0]), known_shape(graph, node.output[0])
    if first is None or output is None:
        return None
    if "Conv" not in node.op_type:
        return math.prod(output) * first[0 if attribute_of(node, "transA", 0) else -1]
    kernel = known_shape(graph, node.input[3 if node.op_type == "QLinearConv" else 1])
    positions = first if node.op_type == "ConvTranspose" else output
    return None if kernel is None else math.prod(positions) * math.prod(kernel[1:])
