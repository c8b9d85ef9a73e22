"""How large tensors are for one frame, and so how much memory running a slice takes."""

from collections import Counter

from onnx import ModelProto

from .. import dtypes
from .graph import Graph
from .tidy import with_inferred_types


def for_one_frame(model: ModelProto, size: tuple[int, int] | None) -> Graph:
    """The graph with a batch of one, and with this picture size where the model leaves it open."""
    proto = ModelProto()
    proto.CopyFrom(model)
    for value in proto.graph.input:
        sizes = value.type.tensor_type.shape.dim
        if len(sizes) > 1 and not sizes[0].dim_value:
            sizes[0].dim_value = 1
        open_sizes = [item for item in sizes if not item.dim_value]
        if size and len(sizes) == 4 and len(open_sizes) == 2:
            open_sizes[0].dim_value, open_sizes[1].dim_value = size
    return Graph.of(with_inferred_types(proto))


def known_shape(graph: Graph, tensor: str) -> list[int] | None:
    shape = graph.shape(tensor)
    return None if shape is None or None in shape else [size or 0 for size in shape]


def tensor_bytes(graph: Graph, tensor: str) -> int | None:
    shape = known_shape(graph, tensor)
    return None if shape is None else dtypes.byte_size(graph.element_type(tensor), shape)


def working_bytes(piece: Graph, sized: Graph) -> int:
    """The most that a slice's tensors take at once. Sizes that depend on the frame count as 0."""
    readers = Counter(name for names in piece.reads for name in names) + Counter(piece.outputs)
    held = {name: tensor_bytes(sized, name) or 0 for name in piece.inputs}
    total = peak = sum(held.values())
    for node, names in zip(piece.nodes, piece.reads, strict=True):
        for name in node.output:
            held[name] = tensor_bytes(sized, name) or 0
            total += held[name]
        peak = max(peak, total)
        readers.subtract(names)
        # What is computed from weights is computed once, and kept.
        is_kept = piece.constants if node.op_type != "DequantizeLinear" else ()
        held |= {name: 0 for name in node.output if name in is_kept}
        total -= sum(held.pop(name, 0) for name in names if not readers[name])
    return peak
