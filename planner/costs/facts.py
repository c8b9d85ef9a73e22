"""The planner's types: the model as a chain of layers, the machines, and a layout."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import Literal, NamedTuple, TypeAlias

from ...core.values import Address, Codec
from ...engine.memory import LEAN_TO_COPIED, QUEUED_FRAMES, Need

BATCH = 8
"""The size of batch that is measured and planned. Larger ones gain little, and add latency."""

Split: TypeAlias = Literal["nodes", "shards", "tiles"]
Goal: TypeAlias = Literal["throughput", "latency"]
Group: TypeAlias = tuple[Address, ...]


@dataclass(frozen=True)
class Layer:
    """Sizes are in bytes, for one frame."""

    name: str
    weights: int = 0
    held: int = 0
    """The most that tensors take while it runs."""
    until: tuple[str, ...] = ()
    """The names that end a role just after it. Empty, if no cut can be made there."""
    sends: Mapping[Codec, int] = field(default_factory=dict)
    """What such a cut would send. A codec that is not listed saves nothing."""
    tensors: int = 1
    """In how many pieces."""
    reuse: int = 0
    """How often a frame uses each weight: once in a dense layer, once a pixel in a convolution."""
    units: int = 0
    """That shards could share out."""
    rows: int = 0
    """That tiles could share out."""
    reach: float = 0.0
    """What it reads beyond a band of its input, above and below together, as a share of all."""
    only_reshapes: bool = False
    is_softmax: bool = False
    largest: int = 0
    """Of the weights that fast loading copies."""


@dataclass(frozen=True, eq=False)
class Chain:
    """A cut is known by the number of layers before it."""

    layers: tuple[Layer, ...]
    input_bytes: int
    preparing_bytes: int = 0
    """What turning a frame into the model's input takes."""

    def __len__(self) -> int:
        return len(self.layers)

    @cached_property
    def cuts(self) -> list[int]:
        """With both ends."""
        inner = (cut for cut, layer in enumerate(self.layers[:-1], 1) if layer.until)
        return [0, *inner, len(self)]

    @cached_property
    def weights_before(self) -> list[int]:
        return [0, *accumulate(layer.weights for layer in self.layers)]

    @cached_property
    def reach_before(self) -> list[float]:
        return [0, *accumulate(layer.reach for layer in self.layers)]

    @cached_property
    def tileable(self) -> int:
        """Tiles can take the layers before this cut."""
        return next((cut for cut, layer in enumerate(self.layers) if not layer.rows), len(self))

    @cached_property
    def shardable(self) -> dict[int, int]:
        """From the cut before each layer that shards can take, to the cut at which they end."""
        cuts, found = set(self.cuts), {}
        for index in (n for n, layer in enumerate(self.layers) if layer.units > 1):
            # Each shard can flatten for itself, which saves a hop.
            start = index - (index - 1 in cuts and self.layers[index - 1].only_reshapes)
            if start not in cuts:
                continue
            # A closing softmax is run by the initializer, and needs no node.
            if index + 2 == len(self) and self.layers[-1].is_softmax:
                found[start] = len(self)
            elif index + 1 in cuts:
                found[start] = index + 1
        return found

    def weights(self, start: int, stop: int) -> int:
        return self.weights_before[stop] - self.weights_before[start]

    def need(self, start: int, stop: int) -> Need:
        """Of one slice with these layers, for one frame."""
        held = max((layer.held for layer in self.layers[start:stop]), default=0)
        largest = max((layer.largest for layer in self.layers[start:stop]), default=0)
        return Need(self.weights(start, stop), held, largest)

    def frame_bytes(self, start: int, stop: int) -> int:
        """For the frames that wait at, and leave, a slice with these layers."""
        return self.arriving_bytes(start) + self.sent(stop)

    def arriving_bytes(self, cut: int) -> int:
        return (QUEUED_FRAMES + 1) * self.sent(cut) + (0 if cut else self.preparing_bytes)

    def sharded_layer(self, start: int) -> Layer:
        return self.layers[start + self.layers[start].only_reshapes]

    def sent(self, cut: int, codec: Codec = "none") -> int:
        if not cut:
            return self.input_bytes
        sends = self.layers[cut - 1].sends
        return sends.get(codec, sends.get("none", 0))

    def messages(self, cut: int) -> int:
        return self.layers[cut - 1].tensors if cut else 1


class CodecCost(NamedTuple):
    """For each megabyte of the plain tensor."""

    encode_ms: float = 0.0
    decode_ms: float = 0.0


@dataclass(frozen=True, eq=False)
class Machine:
    """Nodes of one kind share one of these."""

    megabits: float
    layers_ms: tuple[float, ...] = ()
    lean_ms: tuple[float, ...] = ()
    """With no room for the runtime's own copy of the weights."""
    memory: int = 2**62
    own_memory: int = 0
    """What the node takes of that before it holds a slice."""
    round_trip_ms: float = 0.0
    message_ms: float = 0.0
    """The processor's time to send a tensor, or to receive one."""
    megabyte_ms: float = 0.0
    """And on top of that, for each megabyte of it."""
    codecs: Mapping[Codec, CodecCost] = field(default_factory=dict)
    batched_dense: float = 1.0
    """A dense layer's time for a frame in a batch, against its time for a frame alone."""
    batched_other: float = 1.0
    int8_speedup: float = 0.0
    """Of a convolution, against float32. 0 if it is not known."""
    copies_weights: bool = False
    """Whether its engine holds them twice, and has no lean loading."""

    @property
    def room(self) -> int:
        """For slices, counted as if they were lean."""
        free = self.memory - self.own_memory
        return int(LEAN_TO_COPIED * free) if self.copies_weights else free

    @cached_property
    def model_ms(self) -> float:
        return sum(self.layers_ms)

    def codec(self, codec: Codec) -> CodecCost:
        return self.codecs.get(codec, CodecCost())


@dataclass(frozen=True)
class Fleet:
    nodes: Mapping[Address, Machine]
    initializer: Machine
    decode_ms: float = 0.0
    """The initializer's time for a frame, with all its cores at work."""
    heartbeat_ms: float = math.inf
    """From one to the next, on each link."""


@dataclass(frozen=True)
class Stage:
    """A role: the layers between two cuts."""

    start: int
    stop: int
    parts: tuple[Group, ...]
    """The replicas of each part."""
    split: Split = "nodes"
    shares: tuple[float, ...] = (1.0,)
    codec: Codec = "none"
    batch: int = 1

    @property
    def nodes(self) -> Group:
        return tuple(node for replicas in self.parts for node in replicas)


Layout: TypeAlias = tuple[Stage, ...]


def nodes_of(layout: Layout) -> Group:
    return tuple(dict.fromkeys(node for stage in layout for node in stage.nodes))
