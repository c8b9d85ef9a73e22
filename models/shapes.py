"""Finding the shapes of a model's tensors, and the memory that they take.

    with_inferred_types     what ONNX can infer for any frame
    for_one_frame           the same for a given size, and past shapes that the graph computes
    shapes_in_a_run         exact, from the runtime: inference can count a row too many with
                            ceil_mode, and cannot see sizes that depend on a frame's values

compile/batch/sizes.py asks something else: which sizes grow with the count of frames.
"""

from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

import numpy as np
import onnx
from onnx import ModelProto, TensorProto, TypeProto, helper, numpy_helper

from ..core import dtypes
from ..core.store import Store
from ..core.values import Tensors
from ..engine.base import EngineError
from ..engine.ort import OrtEngine
from .graph import Graph, attribute_of, shape_of
from .weights import open_probe

_MAX_ROUNDS = 30


def with_inferred_types(model: ModelProto) -> ModelProto:
    """A copy that states the type, and where it can the shape, of each tensor.

    What the file claims about inner tensors is dropped, as are the names of variable sizes:
    exporters get both wrong, and the runtime would take them at their word.
    """
    bare = ModelProto()
    bare.CopyFrom(model)
    del bare.graph.value_info[:]
    for value in bare.graph.output:
        if value.type.HasField("tensor_type"):
            value.type.tensor_type.ClearField("shape")
    for value in bare.graph.input:
        _forget_symbols(value.type)
    try:
        typed = onnx.shape_inference.infer_shapes(bare, data_prop=True)
    except onnx.shape_inference.InferenceError:
        return bare
    for value in (*typed.graph.value_info, *typed.graph.output):
        _forget_symbols(value.type)
    return typed


def _forget_symbols(kind: TypeProto) -> None:
    if (shape := shape_of(kind)) is not None:
        kind.CopyFrom(helper.make_tensor_type_proto(kind.tensor_type.elem_type, shape))


def for_one_frame(model: ModelProto, size: tuple[int, ...] | None) -> Graph:
    """The graph with a batch of one, and with this size where the model leaves it open: a
    picture's height and width, or a text's tokens."""
    proto = ModelProto()
    proto.CopyFrom(model)
    for value in proto.graph.input:
        sizes = value.type.tensor_type.shape.dim
        if len(sizes) > 1 and not sizes[0].dim_value:
            sizes[0].dim_value = 1
        open_sizes = [item for item in sizes if not item.dim_value]
        if size and len(open_sizes) == len(size) and len(sizes) in (2 * len(size), len(size) + 1):
            for item, length in zip(open_sizes, size, strict=True):
                item.dim_value = length
    graph = sized = Graph.of(with_inferred_types(proto))
    for _ in range(_MAX_ROUNDS):
        if not (simpler := _with_shape_arithmetic_done(sized)):
            break
        sized = Graph.of(with_inferred_types(simpler))
    return replace(graph, types={**graph.types, **sized.types})


def _with_shape_arithmetic_done(graph: Graph) -> ModelProto | None:
    """Inference cannot follow a Reshape whose shape is computed. None if nothing can be gained."""
    unknown = [name for name in graph.producer if known_shape(graph, name) is None]
    measured = {
        node.output[0]: numpy_helper.from_array(
            np.array(shape[attribute_of(node, "start") : attribute_of(node, "end")], np.int64),
            node.output[0],
        )
        for node in (graph.nodes if unknown else ())
        if node.op_type == "Shape"
        if (shape := known_shape(graph, node.input[0])) is not None
    }
    if not measured:
        return None
    graph = _given(graph, measured)
    wanted = sorted(
        {
            name
            for tensor in unknown
            if tensor in graph.producer and tensor not in graph.constants
            for name in graph.reads[graph.producer[tensor]]
            if name in graph.constants and name not in graph.weights
            if graph.element_type(name) == TensorProto.INT64
        }
    )
    with suppress(EngineError):
        arithmetic = graph.extract(graph.ancestors(wanted), [], wanted).SerializeToString()
        values = OrtEngine(arithmetic, threads=1, optimise=False).run({})
        graph = _given(graph, {n: numpy_helper.from_array(v, n) for n, v in values.items()})
    return graph.extract(range(len(graph.nodes)), graph.inputs, graph.outputs)


def _given(graph: Graph, values: dict[str, TensorProto]) -> Graph:
    nodes = [node for node in graph.nodes if values.keys().isdisjoint(node.output)]
    return replace(graph, nodes=nodes, weights={**graph.weights, **values})


def shapes_in_a_run(
    graph: Graph, nodes: Collection[int], frame: Tensors, store: Store
) -> dict[str, tuple[int, ...]]:
    """Of the frame's tensors, and all that these nodes make of them."""
    made = [name for node in sorted(nodes) for name in graph.nodes[node].output]
    asked = {f"{name}#shape": name for name in made if graph.element_type(name)}
    probe = graph.extract(nodes, frame, [])
    for node in probe.graph.node:
        node.ClearField("name")  # Shards share theirs, which one graph must not.
    for shape, name in asked.items():
        probe.graph.node.append(helper.make_node("Shape", [name], [shape]))
        probe.graph.output.append(helper.make_tensor_value_info(shape, TensorProto.INT64, None))
    found = open_probe(probe, store).run(frame) if asked else {}
    return {name: array.shape for name, array in frame.items()} | {
        name: tuple(found[shape].tolist()) for shape, name in asked.items()
    }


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
            held[name] = 0 if _stays_in_8_bits(piece, name) else tensor_bytes(sized, name) or 0
            total += held[name]
        peak = max(peak, total)
        readers.subtract(names)
        # What is computed from weights is computed once, and kept.
        is_kept = piece.constants if node.op_type != "DequantizeLinear" else ()
        held |= {name: 0 for name in node.output if name in is_kept}
        total -= sum(held.pop(name, 0) for name in names if not readers[name])
    return peak


def _stays_in_8_bits(graph: Graph, name: str) -> bool:
    """The runtime never dequantises the weights of a layer whose input is quantised too."""

    def is_dequantised(tensor: str) -> bool:
        index = graph.producer.get(tensor)
        return index is not None and graph.nodes[index].op_type == "DequantizeLinear"

    readers = [graph.nodes[index] for index in graph.consumers[name]]
    return (
        name in graph.constants
        and is_dequantised(name)
        and all(n.op_type in ("Conv", "MatMul") and is_dequantised(n.input[0]) for n in readers)
    )
