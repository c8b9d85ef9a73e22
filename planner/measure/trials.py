"""What nodes are asked to time: the model in runs of layers, and the codecs."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

import numpy as np
from onnx import TensorProto

from ...core import dtypes
from ...core.values import Array, Codec, Tensors
from ...engine.memory import Need
from ...models.builder import Nodes, small_model
from ...models.compile.roles import as_sent
from ...models.graph import Graph
from ...models.model import Model
from ...models.shapes import with_inferred_types
from ...models.weights import all_tensors, location, values_of
from ...proto import wire_pb2 as wire
from ..costs.facts import Chain
from .trace import Coding, Trace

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
        # As at a real cut, what is quantised arrives and leaves so.
        sent = {n: as_sent(graph, n) if n in graph.producer else n for n in (*given, *leaving)}
        nodes |= {graph.producer[name] for name in given if sent[name] != name}
        given = [*dict.fromkeys(sent[name] for name in given)]
        leaving = [
            *dict.fromkeys(name if name in graph.outputs else sent[name] for name in leaving)
        ]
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

    def evened(self, times: Mapping[int, float]) -> dict[int, float]:
        """Layers that do the same work, as in repeated blocks, each get the mean of their times.

        Runs are timed one after another, so noise would otherwise decide where the cuts fall.
        """
        alike = defaultdict(list)
        for index in times:
            alike[self._work_of(index)].append(index)
        means = ((group, fmean(times[index] for index in group)) for group in alike.values())
        return {index: mean for group, mean in means for index in group}

    def _work_of(self, layer: int) -> Hashable:
        graph, shapes = self.model.graph, self.trace.shapes
        return tuple(
            (
                node.op_type,
                *(attribute.SerializeToString() for attribute in node.attribute),
                *((graph.element_type(n), shapes.get(n) or graph.shape(n)) for n in node.input),
                *(shapes.get(name) for name in node.output),
            )
            for node in map(graph.nodes.__getitem__, self.model.layers.all[layer].nodes)
        )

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


def codec_trial(codec: Codec, in_8_bits: bool) -> wire.Trial:
    """Of a megabyte or so."""
    shape = (1, 256 * (4 if in_8_bits else 1), 28, 28)
    given = wire.Trial.Input(name="x", dtype=TensorProto.FLOAT, shape=shape)
    nodes = Nodes("codec")
    if in_8_bits:
        after_relu = np.random.default_rng(0).normal(0, 40, shape).clip(0, 255).astype(np.uint8)
        given.name = nodes.add("QuantizeLinear", "x", nodes.constant(1, TensorProto.FLOAT))
        given.dtype, given.data = TensorProto.UINT8, after_relu.tobytes()
    graph = small_model(nodes.all, {"x": TensorProto.FLOAT}, {given.name: given.dtype}, shape=shape)
    coding = Coding.of(Graph.of(with_inferred_types(graph)), [given.name], codec)
    return wire.Trial(
        graph=coding.quantiser, restorer=coding.restorer, sends=coding.sends, inputs=[given]
    )
