"""The shapes of a model's tensors for one frame, and the memory that they take."""

from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

from ..core import dtypes
from ..core.store import Store
from ..core.values import Array
from ..engine.base import EngineError
from ..engine.ort import OrtEngine
from ..errors import ModelError
from .graph import Graph
from .model import Model
from .normal_form import with_inferred_types
from .weights import constant_value, save_slice

_MAX_ROUNDS = 30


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
        node.output[0]: numpy_helper.from_array(np.array(shape, np.int64), node.output[0])
        for node in (graph.nodes if unknown else ())
        if node.op_type == "Shape" and not node.attribute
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


@dataclass(frozen=True)
class Sized:
    """A graph, with the shapes that one frame gives to the tensors up to its last tile."""

    graph: Graph
    """Its inputs take no other size, so that the runtime refuses what tiles would get wrong."""
    shapes: Mapping[str, tuple[int, ...]]
    certain: Collection[str]
    """The tensors whose shapes are known not to depend on the values in a frame."""
    store: Store

    @property
    def opset(self) -> int:
        return next(item.version for item in self.graph.opsets if item.domain in ("", "ai.onnx"))

    def value(self, name: str) -> Array:
        return constant_value(self.graph, name, self.store)


def measure(
    model: Model, graph: Graph, ends: list[str], size: tuple[int, int] | None, subject: str
) -> Sized:
    """Of `ends` and all that they need. `subject` opens the sentence of an error."""
    nodes = graph.ancestors(ends)
    inputs = [name for name in graph.inputs if not nodes.isdisjoint(graph.consumers[name])]
    inferred = for_one_frame(graph.extract(nodes, inputs, ends), size)
    types, frame = dict(graph.types), {}
    for name in inputs:
        stated, shape = graph.shape(name), known_shape(inferred, name)
        if stated is None or shape is None:
            raise ModelError(
                f"{subject} has tiles, which are cut for one size, but {model.name} leaves the "
                f"size of '{name}' open. If that is a picture, add `size: [HEIGHT, WIDTH]` and "
                "`scale` under `input`; if not, export the model with a fixed size."
            )
        element = graph.element_type(name)
        types[name] = helper.make_tensor_type_proto(element, [*stated[:1], *shape[1:]])
        frame[name] = np.zeros(shape, dtypes.numpy_type(element))
    try:
        shapes = _shapes_in_a_run(graph, nodes, frame, model.store)
    except EngineError as error:
        raise ModelError(
            f"{subject} has tiles, but their rows cannot be counted, because {model.name} fails "
            f"on a blank frame: {error}\nCheck `size` under `input`, or give the role `nodes`."
        ) from None
    certain = {name for name in shapes if known_shape(inferred, name) is not None}
    return Sized(replace(graph, types=types), shapes, certain | graph.constants, model.store)


def _shapes_in_a_run(
    graph: Graph, nodes: set[int], frame: dict[str, Array], store: Store
) -> dict[str, tuple[int, ...]]:
    """Inference will not do: with ceil_mode, it can count a row that the runtime leaves out."""
    made = [name for node in sorted(nodes) for name in graph.nodes[node].output]
    asked = {f"{name}#shape": name for name in made if graph.element_type(name)}
    probe = graph.extract(nodes, frame, [])
    for node in probe.graph.node:
        node.ClearField("name")  # Shards share theirs, which one graph must not.
    for shape, name in asked.items():
        probe.graph.node.append(helper.make_node("Shape", [name], [shape]))
        probe.graph.output.append(helper.make_tensor_value_info(shape, TensorProto.INT64, None))
    found = OrtEngine(store.path(save_slice(probe, store).graph), optimise=False).run(frame)
    return {
        **{name: tuple(weight.dims) for name, weight in graph.weights.items()},
        **{name: array.shape for name, array in frame.items()},
        **{name: tuple(found[shape].tolist()) for shape, name in asked.items()},
    }
