"""The sizes that tiles are cut for."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np
from onnx import TensorProto, helper

from ...core import dtypes
from ...core.store import Store
from ...core.values import Array
from ...engine.ort import Engine, EngineError
from ...errors import ModelError
from ..footprint import for_one_frame, known_shape
from ..graph import Graph
from ..model import Model
from ..weights import constant_value, save_slice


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
    found = Engine(store.path(save_slice(probe, store).graph), optimise=False).run(frame)
    return {
        **{name: tuple(weight.dims) for name, weight in graph.weights.items()},
        **{name: array.shape for name, array in frame.items()},
        **{name: tuple(found[shape].tolist()) for shape, name in asked.items()},
    }
