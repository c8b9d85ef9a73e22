"""What one frame shows of a model: the shape of each tensor, and how well it compresses."""

import hashlib
import tempfile
import time
from bisect import bisect_left
from dataclasses import dataclass, replace
from pathlib import Path
from typing import get_args

import numpy as np
from onnx import ModelProto, helper
from PIL import Image

from ...cluster.config import Role
from ...core import dtypes
from ...core.store import digest_of_values
from ...core.values import Codec, Edge, Tensors
from ...engine.base import EngineError
from ...engine.ort import OrtEngine
from ...errors import FrameError, ModelError
from ...initializer.inputs import DECODERS, prepare
from ...models.cache import cached, code_digest
from ...models.compile.codecs import apply_codecs
from ...models.compile.compiler import Compiled
from ...models.compile.cut import Cut
from ...models.compile.roles import as_sent, floats
from ...models.compile.tiles.axes import RowAxes, TiledRole, find_sizes
from ...models.graph import Graph
from ...models.local_run import made_up_inputs, model_inputs
from ...models.model import Model
from ...models.shapes import shapes_in_a_run
from ...models.weights import values_of
from ...proto import wire_pb2 as wire
from ...proto.framing import encode, packed
from ...sources.frame import Frame
from ...sources.items import as_frame

_CODE = code_digest("planner/measure")

_HEIGHT, _WIDTH = 480, 640
_DECODINGS = 5

_WEIGHED_BYTES = 100e6
_MAX_WEIGHED = 80
_WORTH_WEIGHING = 4096


class SampleError(ModelError):
    """The frame to measure with will not do."""


@dataclass(frozen=True)
class Coding:
    quantiser: bytes
    restorer: bytes
    """Both are empty if nothing is lost."""
    edges: list[Edge]

    @classmethod
    def of(cls, sized: Graph, tensors: list[str], codec: Codec) -> "Coding":
        """As a role with this `compress` would send these tensors of the graph."""
        reader = sized.extract([], tensors, tensors)
        parts = [(Role("", (), compress=codec), 0), (Role("", ()), 0)]
        edges = [Edge(name, 0, 1) for name in tensors]
        codecs = apply_codecs(Cut(parts, {1: reader}, edges, ModelProto()), sized)
        ends = (codecs.quantisers.get(0), codecs.restorers.get(1))
        quantiser, restorer = (end.SerializeToString() if end else b"" for end in ends)
        return cls(quantiser, restorer, codecs.edges)

    @property
    def sends(self) -> list[wire.Send]:
        return [wire.Send(tensor=e.tensor, packed_bits=e.packed_bits) for e in self.edges]

    def sizes(self, values: Tensors) -> dict[str, int]:
        """The bytes that travel for each tensor."""
        made = OrtEngine(self.quantiser, threads=1).run(values) if self.quantiser else {}
        sizes = dict.fromkeys(values, 0)
        for edge in self.edges:
            array = made[edge.tensor] if edge.stands_for else values[edge.tensor]
            sizes[edge.stands_for or edge.tensor] += len(
                packed(encode(array), edge.packed_bits).data
            )
        return sizes


@dataclass(frozen=True)
class Sample:
    tensors: Tensors
    """As the model takes them."""
    size: int
    """In bytes, as they travel."""
    decode_ms: float
    """For a frame, with all of this machine's cores at work."""
    guess: str = ""
    """The shapes, if the model leaves them open and no frame was given."""


def take_sample(whole: Compiled, frame: Frame | None) -> Sample:
    deployment = whole.deployment
    if frame is not None:
        try:
            return _decoded(frame, whole)
        except FrameError as error:
            raise SampleError(f"cannot measure with {frame.source}: {error}") from None
    if deployment.picture:
        with tempfile.TemporaryDirectory() as folder:
            _landscape().save(path := Path(folder, "sample.jpg"), quality=90)
            return _decoded(as_frame(path), whole)
    [tensors] = made_up_inputs(deployment, 1)
    is_open = any(kind.shape is None or None in kind.shape[1:] for kind in deployment.inputs)
    shapes = ", ".join(f"{name} {list(array.shape)}" for name, array in tensors.items())
    return Sample(tensors, _size(tensors), 0, shapes if is_open else "")


def _decoded(frame: Frame, whole: Compiled) -> Sample:
    inputs = prepare(frame, whole)
    started = time.thread_time()
    for _ in range(_DECODINGS):
        prepare(frame, whole)
    each_ms = 1000 * (time.thread_time() - started) / _DECODINGS
    tensors = model_inputs(whole.deployment, inputs.tensors, inputs.are_pixels)
    return Sample(tensors, _size(inputs.tensors), each_ms / DECODERS)


def _size(tensors: Tensors) -> int:
    return sum(array.nbytes for array in tensors.values())


def _landscape() -> Image.Image:
    """Noise with a photo's spectrum, so that it decodes, and compresses, much as one does."""
    noise = np.random.default_rng(0).standard_normal((4, _HEIGHT, _WIDTH))
    frequency = np.hypot(np.fft.fftfreq(_HEIGHT)[:, None], np.fft.rfftfreq(_WIDTH))
    light, *tints = np.fft.irfft2(np.fft.rfft2(noise) / np.maximum(frequency, 1 / _WIDTH))
    colours = light[..., None] + 0.4 * np.stack(tints, axis=-1)
    pixels = 128 + 60 * (colours - colours.mean()) / colours.std()
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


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
    return cached(whole.model.store, key, Trace, lambda _: (), lambda: _trace(whole, sample), _CODE)


def _trace(whole: Compiled, sample: Sample) -> Trace:
    model, graph = whole.model, whole.model.graph
    try:
        shapes = shapes_in_a_run(graph, range(len(graph.nodes)), sample.tensors, model.store)
    except EngineError as error:
        raise SampleError(
            f"{model.name} fails on the frame to measure with: {error}\n"
            "Name a typical frame: `layerline plan FRAME.npz`, with the model's inputs by name."
        ) from None
    found = Trace({name: shapes[name] for name in shapes if name not in graph.constants}, {}, {})
    return Trace(found.shapes, _ratios(model, sample, found), _bands(whole, found))


def _ratios(model: Model, sample: Sample, found: Trace) -> dict[Codec, dict[str, float]]:
    graph = model.graph
    ends = [as_sent(graph, name) for layer in model.layers.all for name in layer.outputs]
    ends = [name for name in dict.fromkeys(ends) if name in graph.producer]
    large = [name for name in ends if found.size(graph, name) >= _WORTH_WEIGHING]
    total = sum(found.size(graph, name) for name in large)
    # An odd step does not fall in with the layers of a repeated block.
    names = large[:: int(max(total / _WEIGHED_BYTES, len(large) / _MAX_WEIGHED)) | 1]
    made, sized = values_of(graph, names, sample.tensors, model.store), found.sized(graph)
    values = {name: made[name] for name in names}
    return {
        codec: {
            name: size / found.size(graph, name)
            for name, size in Coding.of(sized, names, codec).sizes(values).items()
        }
        for codec in get_args(Codec)[1:]
    }


def _bands(whole: Compiled, found: Trace) -> dict[str, tuple[int, float]]:
    model, picture = whole.model, whole.deployment.picture
    layers = model.layers.all
    flat = (n for n, each in enumerate(layers) if len(found.shapes.get(each.outputs[0], ())) != 4)
    layers = layers[: next(flat, len(layers))]
    ends = [name for layer in layers for name in layer.outputs]
    if not ends:
        return {}
    try:
        size = (picture.height, picture.width) if picture else None
        sized = find_sizes(model, model.graph, ends, size, "")
    except ModelError:
        return {}

    def survey(count: int) -> RowAxes | None:
        nodes = sorted(node for layer in layers[:count] for node in layer.nodes)
        nodes = [node for node in nodes if not floats(model.graph, node)]
        try:
            return RowAxes(model, sized, [TiledRole(range(2), (1, 1), nodes, "")])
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
