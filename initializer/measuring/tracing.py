"""What one frame shows of a model: the shape of each tensor, and how well it compresses."""

import hashlib
from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass, replace

from onnx import TensorProto, helper

from ...core import dtypes
from ...core.store import digest_of_values
from ...core.values import Array, Codec, Tensors
from ...engine.ort import Engine, EngineError
from ...errors import ModelError
from ...models.cache import cached
from ...models.compile.compiler import Compiled
from ...models.compile.roles import floats
from ...models.compile.tiles.axes import Survey, TiledRole
from ...models.graph import Graph
from ...models.model import Model
from ...models.shapes import measure
from ...models.weights import save_slice
from ...planner.search import ALL_CODECS
from ...proto.framing import encode
from .codecs import Coding
from .sample import Sample

_WEIGHED_BYTES = 100e6
_MOST_WEIGHED = 80
_WORTH_WEIGHING = 4096


@dataclass(frozen=True)
class Trace:
    shapes: dict[str, tuple[int, ...]]
    ratios: dict[Codec, dict[str, float]]
    """What is left of a tensor's bytes. Of a large model, only some tensors are listed."""
    bands: dict[str, tuple[int, float]]
    """For each layer that tiles can take: its `rows` and `reach`."""

    def sized(self, graph: Graph) -> Graph:
        types = {
            name: helper.make_tensor_type_proto(graph.element_type(name), shape)
            for name, shape in self.shapes.items()
        }
        return replace(graph, types={**graph.types, **types})

    def size(self, graph: Graph, name: str) -> int:
        kind = graph.element_type(name)
        is_sized = name in self.shapes and kind != dtypes.STRING
        return dtypes.byte_size(kind, self.shapes[name]) if is_sized else 0


def trace(whole: Compiled, sample: Sample) -> Trace:
    content = [
        (name, array.shape, hashlib.sha256(encode(array).data).hexdigest())
        for name, array in sample.tensors.items()
    ]
    key = digest_of_values("trace", whole.deployment.id, content)
    return cached(whole.model.store, key, Trace, lambda _: (), lambda: _trace(whole, sample))


def values_of(model: Model, tensors: Tensors, names: Iterable[str]) -> dict[str, Array]:
    graph, wanted = model.graph, [name for name in dict.fromkeys(names) if name not in tensors]
    if not wanted:
        return dict(tensors)
    probe = save_slice(graph.extract(graph.ancestors(wanted), tensors, wanted), model.store)
    return {**tensors, **Engine(model.store.path(probe.graph), optimise=False).run(tensors)}


def _trace(whole: Compiled, sample: Sample) -> Trace:
    model = whole.model
    try:
        found = Trace(_shapes(model, sample.tensors), {}, {})
    except EngineError as error:
        remedy = (
            "Name a typical frame: `layerline plan FRAME.npz`, with the model's inputs by name."
        )
        raise ModelError(
            f"{model.name} fails on the frame to measure with: {error}\n{remedy}"
        ) from None
    return Trace(found.shapes, _ratios(model, sample, found), _bands(whole, found))


def _shapes(model: Model, tensors: Tensors) -> dict[str, tuple[int, ...]]:
    """From a run, as they may depend on the frame."""
    graph = model.graph
    made = [n for n in graph.producer if n not in graph.constants and graph.element_type(n)]
    probe = graph.extract(range(len(graph.nodes)), tensors, [])
    for name in made:
        probe.graph.node.append(helper.make_node("Shape", [name], [f"{name}#shape"]))
        probe.graph.output.append(
            helper.make_tensor_value_info(f"{name}#shape", TensorProto.INT64, None)
        )
    path = model.store.path(save_slice(probe, model.store).graph)
    found = Engine(path, optimise=False).run(tensors) if made else {}
    return {name: array.shape for name, array in tensors.items()} | {
        name: tuple(found[f"{name}#shape"].tolist()) for name in made
    }


def _ratios(model: Model, sample: Sample, found: Trace) -> dict[Codec, dict[str, float]]:
    graph = model.graph
    ends = [name for layer in model.layers.all for name in layer.outputs]
    large = [name for name in ends if found.size(graph, name) >= _WORTH_WEIGHING]
    total = sum(found.size(graph, name) for name in large)
    # An odd step does not fall in with the layers of a repeated block.
    names = large[:: int(max(total / _WEIGHED_BYTES, len(large) / _MOST_WEIGHED)) | 1]
    made, sized = values_of(model, sample.tensors, names), found.sized(graph)
    values = {name: made[name] for name in names}
    return {
        codec: {
            name: size / found.size(graph, name)
            for name, size in Coding.of(sized, names, codec).sizes(values).items()
        }
        for codec in (*ALL_CODECS[1:], "fp16", "q2")
    }


def _bands(whole: Compiled, found: Trace) -> dict[str, tuple[int, float]]:
    model, picture = whole.model, whole.deployment.picture
    layers = model.layers.all
    flat = (n for n, each in enumerate(layers) if len(found.shapes.get(each.outputs[0], ())) != 4)
    layers = layers[: next(flat, len(layers))]
    ends = [name for layer in layers for name in layer.outputs]
    try:
        size = (picture.height, picture.width) if picture else None
        sized = measure(model, model.graph, ends, size, "") if ends else None
    except ModelError:
        sized = None

    def survey(count: int) -> Survey | None:
        nodes = sorted(node for layer in layers[:count] for node in layer.nodes)
        nodes = [node for node in nodes if not floats(model.graph, node)]
        try:
            return Survey(model, sized, [TiledRole(range(2), (1, 1), nodes, "")]) if sized else None
        except ModelError:
            return None

    count = bisect_left(range(1, len(layers) + 1), True, key=lambda count: survey(count) is None)
    if not count or (rows := survey(count)) is None:
        return {}
    bands = {}
    for layer in layers[:count]:
        nodes = [node for node in layer.nodes if node in rows.rules]
        windows = [rows.rules[node].window for node in nodes]
        reach = sum(max(each.size - each.stride, 0) / each.height for each in windows)
        height = found.shapes[layer.outputs[0]][rows.axes[nodes[-1]] if nodes else 2]
        bands[layer.name] = height, reach
    return bands
