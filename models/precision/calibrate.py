"""The range of each tensor, from running the float graph on frames."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import numpy as np

from ...core.store import Store
from ...core.values import Array, Tensors
from ...engine.ort import OrtEngine
from ..graph import Graph
from ..shapes import shapes_in_a_run
from ..weights import save_slice

Frames: TypeAlias = Callable[[], Iterable[Tensors]]
"""The same frames each time, as the model takes them. Only one is in memory at once."""

_BYTES_AT_ONCE = 128_000_000
"""Of one frame's tensors. A model with more is run several times."""
_FLAT_BELOW = -8.0
"""x * sigmoid(x) and its kin are all but 0 from here down, so no codes are spent there."""
_FRAMES_COVERED = 0.9
"""The share of frames whose extremes a range holds. One odd frame must not coarsen all others."""


class Range(NamedTuple):
    low: float
    high: float
    means: Array
    """Of each channel."""


@dataclass
class _Observed:
    lows: list[float] = field(default_factory=list)
    highs: list[float] = field(default_factory=list)
    sums: Array = field(default_factory=lambda: np.zeros(1))

    def add(self, values: Array) -> None:
        low, high = float(values.min(initial=0)), float(values.max(initial=0))
        if values.size and np.isfinite([low, high]).all():
            self.lows.append(low)
            self.highs.append(high)
            if values.ndim > 2 and len(self.sums) in (1, values.shape[1]):
                channels = values.reshape(*values.shape[:2], -1)
                self.sums = self.sums + channels.mean(axis=2).mean(axis=0)

    @property
    def range(self) -> Range:
        low = np.quantile(self.lows or [0], 1 - _FRAMES_COVERED)
        high = np.quantile(self.highs or [0], _FRAMES_COVERED)
        return Range(float(low), float(high), self.sums / max(len(self.lows), 1))


def open_for(graph: Graph, tensors: Sequence[str], store: Store) -> OrtEngine:
    """An engine that computes these tensors of a frame."""
    nodes = graph.ancestors(tensors)
    inputs = [n for n in graph.inputs if n in tensors or not nodes.isdisjoint(graph.consumers[n])]
    return OrtEngine(store.path(save_slice(graph.extract(nodes, inputs, tensors), store).graph))


def calibrate(
    graph: Graph, tensors: Collection[str], frames: Frames, store: Store
) -> dict[str, Range]:
    observed = {name: _Observed() for name in (*graph.inputs, *graph.producer) if name in tensors}
    for group in _groups(graph, list(observed), next(iter(frames())), store):
        with closing(open_for(graph, group, store)) as engine:
            for frame in frames():
                for name, values in engine.run(frame).items():
                    observed[name].add(values)
    ranges = {name: each.range for name, each in observed.items()}
    return {
        name: found._replace(low=max(found.low, _FLAT_BELOW)) if _is_gated(graph, name) else found
        for name, found in ranges.items()
    }


def _groups(graph: Graph, tensors: list[str], frame: Tensors, store: Store) -> Iterator[list[str]]:
    shapes = shapes_in_a_run(graph, graph.ancestors(tensors), frame, store)
    group: list[str] = []
    total = 0
    for name in tensors:
        size = 4 * int(np.prod(shapes[name]))
        if group and total + size > _BYTES_AT_ONCE:
            yield group
            group, total = [], 0
        group.append(name)
        total += size
    yield group


def _is_gated(graph: Graph, name: str) -> bool:
    """Whether only an activation reads it, and one that is flat far below zero."""
    readers = [graph.nodes[index] for index in graph.consumers[name]]
    if name in graph.outputs or not 1 <= len(readers) <= 2:
        return False
    if len(readers) == 1:
        return readers[0].op_type in ("HardSwish", "Gelu", "Mish")
    gate, product = readers
    is_product = product.op_type == "Mul" and set(product.input) == {name, gate.output[0]}
    return is_product and gate.op_type in ("Sigmoid", "HardSigmoid")
