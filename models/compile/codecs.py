"""Which tensors travel in a role's `compress`. The codecs themselves are in codec_graphs.py.

Only activations lose anything, as floats or in their 8-bit form. Other integers, results, and
floats that come from shapes or masks alone are compressed without loss.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, replace

from onnx import ModelProto, TensorProto

from ...core.values import INITIALIZER, LOSSY_CODECS, Codec, Edge
from ..graph import Graph, attribute_of
from .codec_graphs import BITS, BYTES, Coded, quantiser, restorer
from .cut import Cut

_FLOATS = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16, TensorProto.BFLOAT16)
_WEIGHTED = ("Conv", "Gather", "Gemm", "MatMul")
_FROM_INTEGERS = ("ConvInteger", "DequantizeLinear", "MatMulInteger")
_QUANTISING = ("QuantizeLinear", "DynamicQuantizeLinear", "QLinear", "QGemm")
_MOVING = ("Concat", "Flatten", "MaxPool", "Reshape", "Slice", "Transpose")
_CHANNELS_FIRST = ("Conv", "ConvInteger", "ConvTranspose", "QLinearConv")
_CHANNELS_LAST = ("Gather", "Gemm", "LayerNormalization", "MatMul", "MatMulInteger")

_MIN_IN_A_RANGE = 16
"""A range takes up to 8 bytes, so with fewer values it would cost more than their codes."""


@dataclass(frozen=True)
class Codecs:
    edges: list[Edge]
    """In place of the cut's."""
    quantisers: dict[int, ModelProto]
    restorers: dict[int, ModelProto]
    """Each by part."""


def apply_codecs(pieces: Cut, sized: Graph) -> Codecs:
    """`sized` is the cut's whole graph, with the shapes of one frame."""
    codecs = [role.compress for role, _ in pieces.parts]
    activations = _activations(sized) if LOSSY_CODECS.intersection(codecs) else set()
    edges: list[Edge] = []
    leaving: dict[int, dict[str, Coded]] = defaultdict(dict)
    arriving: dict[int, list[Coded]] = defaultdict(list)
    for edge in pieces.edges:
        codec = "none" if edge.source == INITIALIZER else codecs[edge.source]
        is_lossy = codec in LOSSY_CODECS and edge.tensor in activations
        if (
            is_lossy
            and edge.target != INITIALIZER
            and (coded := _coded(pieces, sized, edge, codec))
        ):
            leaving[edge.source][edge.tensor] = coded
            arriving[edge.target].append(coded)
            for name, bits in ((coded.codes, BITS.get(codec, 8)), (coded.ranges, 8)):
                edges.append(replace(edge, tensor=name, packed_bits=bits, stands_for=edge.tensor))
        else:
            edges.append(edge if codec == "none" else replace(edge, packed_bits=8))
    return Codecs(
        edges,
        {part: quantiser(list(tensors.values())) for part, tensors in leaving.items()},
        {part: restorer(tensors) for part, tensors in arriving.items()},
    )


def _coded(pieces: Cut, sized: Graph, edge: Edge, codec: Codec) -> Coded | None:
    name = edge.tensor
    declared = Graph.of(pieces.graphs[edge.target])
    kind, shape = declared.element_type(name), sized.shape(name) or declared.shape(name)
    is_reducible = codec in ("q4", "q2") and kind in BYTES and _is_8_bit_form(sized, name)
    if not (kind in _FLOATS or is_reducible) or (shape is not None and not _is_enough(shape)):
        return None
    if codec == "fp16" and kind in (TensorProto.FLOAT16, TensorProto.BFLOAT16):
        return None
    axes = _axes_of_a_range(sized, name, shape) if shape else ()
    return Coded(name, kind, codec, axes, len(shape or ()))


def _is_8_bit_form(graph: Graph, name: str) -> bool:
    """Of real values, and not a mask or an index that fits a byte."""
    while (index := graph.producer.get(name)) is not None:
        node = graph.nodes[index]
        if node.op_type.startswith(_QUANTISING):
            return name == node.output[0]
        if node.op_type not in _MOVING:
            break
        name = node.input[0]
    return False


def _axes_of_a_range(graph: Graph, name: str, shape: tuple[int | None, ...]) -> tuple[int, ...]:
    rank = len(shape)
    choices = [{0, channel_axis(graph, name, rank)}, {0}] if rank > 2 else [{0}]
    for apart in choices:
        axes = tuple(axis for axis in range(rank) if axis not in apart)
        if _is_enough(tuple(shape[axis] for axis in axes)):
            return axes
    return ()


def _is_enough(sizes: tuple[int | None, ...]) -> bool:
    return math.prod(size or _MIN_IN_A_RANGE for size in sizes) >= _MIN_IN_A_RANGE


def channel_axis(graph: Graph, name: str, rank: int) -> int:
    """Where the layer that made the tensor put its channels, and where they have moved since."""
    origins, axis = list(range(rank)), 1
    while (index := graph.producer.get(name)) is not None:
        node = graph.nodes[index]
        if node.op_type in _CHANNELS_LAST:
            axis = rank - 1
        if node.op_type in (*_CHANNELS_FIRST, *_CHANNELS_LAST) or not graph.variables(index):
            break
        perm = attribute_of(node, "perm", ())
        if len(perm) == rank:
            origins = [perm[origin] for origin in origins]
        name = graph.variables(index)[0]
    return origins.index(axis)


def _activations(graph: Graph) -> set[str]:
    """What is computed from the values of a float input, or from a layer's weights."""
    found = {name for name in graph.inputs if graph.element_type(name) in _FLOATS}
    for index, node in enumerate(graph.nodes):
        if graph.is_constant(index) or node.op_type in ("Shape", "Size"):
            continue
        is_layer = node.op_type in _FROM_INTEGERS or (
            node.op_type in _WEIGHTED
            and any(n in graph.constants and graph.element_type(n) in _FLOATS for n in node.input)
        )
        if is_layer or not found.isdisjoint(graph.reads[index]):
            found.update(node.output)
    return found
