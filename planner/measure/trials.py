"""What nodes are asked to time: the model in runs of layers, and a few stock graphs."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from onnx import TensorProto, helper

from ...core import dtypes
from ...core.store import digest_of_values
from ...core.values import Array, Codec, Tensors
from ...engine.memory import Need
from ...models.builder import small_model
from ...models.graph import Graph
from ...models.model import Model
from ...models.weights import all_tensors, location, values_of
from ...proto import wire_pb2 as wire
from ..costs.facts import Chain
from .trace import Coding, Trace

DENSE_WIDTH = 4096

_INPUT = {"x": TensorProto.FLOAT}
_CODEC_SHAPE = (1, 256, 28, 28)
CODEC_MEGABYTES = 256 * 28 * 28 * 4 / 1e6

_MAX_LAYERS = 400
_MAX_WEIGHTS = 500_000_000
_REAL_VALUES_BYTES = 16_384
"""A tensor up to this size may hold shapes or indices, which cannot be made up."""

_RUNTIME_SUFFIX = re.compile(r"(_nchwc|_bn|_token_\d+|_quant|/\w+Fusion/?|_FusedActivation)+$")


@dataclass(frozen=True, eq=False)
class ModelTrials:
    model: Model
    chain: Chain
    trace: Trace
    sample: Tensors

    @cached_property
    def whole(self) -> Need:
        return self.chain.need(0, len(self.chain))

    def runs(self, room: int) -> Iterator[range]:
        """The longest that fit when loaded fast. Layers that do not even fit alone are left out."""
        chain, start = self.chain, 0
        ends = chain.cuts[1:]
        while ends:
            fitting = [stop for stop in ends[:_MAX_LAYERS] if self._fits(start, stop, room)]
            stop = fitting[-1] if fitting else ends[0]
            if fitting:
                yield range(start, stop)
            start, ends = stop, ends[ends.index(stop) + 1 :]

    def trial(self, run: range) -> wire.Trial:
        """Blocks."""
        graph, layers = self.model.graph, self.model.layers.all[run.start : run.stop]
        nodes = {node for layer in layers for node in layer.nodes}
        reads = dict.fromkeys(name for node in sorted(nodes) for name in graph.reads[node])
        given = [
            n for n in reads if n not in graph.constants and graph.producer.get(n) not in nodes
        ]
        made = [name for node in sorted(nodes) for name in graph.nodes[node].output if name]
        leaving = [
            n for n in made if n in graph.outputs or not nodes.issuperset(graph.consumers[n])
        ]
        nodes |= graph.ancestors(name for name in reads if name in graph.constants)
        piece = graph.extract(nodes, given, leaving or made[-1:])
        files = {file: t.data_type for t in all_tensors(piece.graph) if (file := location(t))}
        sizes = {file: self.model.store.path(file).stat().st_size for file in files}
        return wire.Trial(
            graph=piece.SerializeToString(),
            inputs=map(self._input, given),
            working_bytes=self.chain.need(run.start, run.stop).working,
            settings=wire.Assignment(file_sizes=sizes),
            by_operator=True,
            float_files=[file for file, kind in files.items() if kind == TensorProto.FLOAT],
        )

    def share_out(self, run: range, timings: wire.Timings, usual: Sequence[float]) -> list[float]:
        """The run's time among its layers. The runtime fuses and renames operators."""
        times, layer = dict.fromkeys(run, 0.0), run.start
        for operator in timings.operators:
            name = operator.name.removeprefix("fused ")
            found = self._layer_of.get(name, self._layer_of.get(_RUNTIME_SUFFIX.sub("", name), -1))
            layer = found if found in run else layer
            times[layer] += operator.ms
        weights = list(times.values()) if any(times.values()) else usual[run.start : run.stop]
        return [timings.ms * weight / sum(weights) for weight in weights]

    def _fits(self, start: int, stop: int, room: int) -> bool:
        need = self.chain.need(start, stop)
        return need.weights <= _MAX_WEIGHTS and need.fast <= room

    def _input(self, name: str) -> wire.Trial.Input:
        kind, shape = self.model.graph.element_type(name), self.trace.shapes.get(name, ())
        data = dtypes.to_raw(self._real_values[name]) if name in self._real_values else b""
        return wire.Trial.Input(name=name, dtype=kind, shape=shape, data=bytes(data))

    @cached_property
    def _real_values(self) -> dict[str, Array]:
        graph, size = self.model.graph, self.trace.size
        small = [name for name in self.trace.shapes if 0 < size(graph, name) <= _REAL_VALUES_BYTES]
        values = values_of(graph, small, self.sample, self.model.store)
        return {name: values[name] for name in small}

    @cached_property
    def _layer_of(self) -> dict[str, int]:
        nodes = self.model.graph.nodes
        return {
            name: index
            for index, layer in enumerate(self.model.layers.all)
            for node in layer.nodes
            for name in (nodes[node].name, *nodes[node].output)
            if name
        }


def convolution_trial(batch: int = 1) -> wire.Trial:
    return _stock("Conv", (batch, 64, 56, 56), (64, 64, 3, 3))


def dense_trial(units: int, batch: int = 1) -> wire.Trial:
    return _stock("MatMul", (batch, DENSE_WIDTH), (DENSE_WIDTH, units))


def codec_trial(codec: Codec) -> wire.Trial:
    graph = small_model([], _INPUT, _INPUT, shape=_CODEC_SHAPE)
    coding = Coding.of(Graph.of(graph), ["x"], codec)
    return wire.Trial(
        graph=coding.quantiser,
        restorer=coding.restorer,
        sends=coding.sends,
        inputs=[wire.Trial.Input(name="x", dtype=TensorProto.FLOAT, shape=_CODEC_SHAPE)],
    )


def _stock(op: str, shape: tuple[int, ...], kernel: tuple[int, ...]) -> wire.Trial:
    weight = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=kernel)
    weight.data_location, file = TensorProto.EXTERNAL, digest_of_values(op)
    weight.external_data.add(key="location", value=file)
    node = helper.make_node(op, ["x", "w"], ["y"])
    graph = small_model([node], _INPUT, {"y": TensorProto.FLOAT}, [weight], shape)
    return wire.Trial(
        graph=graph.SerializeToString(),
        inputs=[wire.Trial.Input(name="x", dtype=TensorProto.FLOAT, shape=shape)],
        settings=wire.Assignment(file_sizes={file: dtypes.byte_size(TensorProto.FLOAT, kernel)}),
    )
