"""How a layout would run."""

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal, NamedTuple, TypeAlias

from ...core.values import Address, Codec
from ...engine.memory import Need
from .facts import Layout, Stage
from .parts import INITIALIZER_HOST, Costs, Traffic

Resource: TypeAlias = Literal["processor", "incoming link", "outgoing link"]

_RESOURCES: tuple[Resource, ...] = ("processor", "incoming link", "outgoing link")
_BALANCING_ROUNDS = 60
_MAX_BEATING = 0.5
_SHARPNESS = 12
"""Times vary, so stages that are nearly as slow as the slowest hold it up now and then. Three
equal stages lose 9% by this, and eight 16%. It is fitted to runs on emulated boards."""


class Busy(NamedTuple):
    """Milliseconds a frame."""

    processor: float = 0.0
    incoming: float = 0.0
    outgoing: float = 0.0


class MemoryUse(NamedTuple):
    """All that a node's parts take."""

    lean: int = 0
    fast: int = 0
    queue: int = 0

    def plus(self, need: Need, queue: int) -> "MemoryUse":
        return MemoryUse(self.lean + need.lean, self.fast + need.fast, max(self.queue, queue))

    @property
    def least(self) -> int:
        return self.lean + self.queue


@dataclass(frozen=True)
class NodeForecast:
    busy: Busy
    """For each frame of the whole cluster."""
    memory: int
    lacks: int
    """Bytes of memory."""

    @property
    def bottleneck(self) -> Resource:
        return _RESOURCES[self.busy.index(max(self.busy))]


@dataclass(frozen=True)
class Forecast:
    fps: float
    """If the bottleneck never had to wait. The search goes by this."""
    likely_fps: float
    latency_ms: float
    """Of a frame that travels alone."""
    nodes: dict[Address, NodeForecast]
    """With the initializer."""

    @property
    def rate(self) -> str:
        """The frames a second, as they are shown."""
        return f"{self.likely_fps:,.0f}" if self.likely_fps >= 100 else f"{self.likely_fps:.3g}"

    @property
    def fits(self) -> bool:
        return not any(node.lacks for node in self.nodes.values())

    @property
    def bottleneck(self) -> Address:
        return max(self.nodes, key=lambda address: max(self.nodes[address].busy))


def forecast(costs: Costs, layout: Layout) -> Forecast:
    held = memory_use(costs, layout)
    lean = {node for node, use in held.items() if use.fast > costs.machines[node].room}
    stages = (costs.feeding(), *layout, costs.collecting())
    busy = _balanced(_parts(costs, stages, lean))
    feeder = busy[INITIALIZER_HOST]
    busy[INITIALIZER_HOST] = feeder._replace(processor=max(feeder.processor, costs.fleet.decode_ms))
    nodes = {}
    for node, times in busy.items():
        machine, use = costs.machines[node], held.get(node, MemoryUse())
        memory = machine.own_memory + (use.lean if node in lean else use.fast)
        nodes[node] = NodeForecast(times, memory, max(use.least - machine.room, 0))
    latency = sum(crossing_ms(costs, one, other, one.codec) for one, other in pairwise(stages))
    latency += sum(running_ms(costs, stage, lean) for stage in layout)
    slowest_ms = max(*map(max, busy.values()), 1e-6)
    return Forecast(1000 / slowest_ms, 1000 / _likely_ms(costs, stages, busy), latency, nodes)


def _likely_ms(costs: Costs, stages: Layout, busy: dict[Address, Busy]) -> float:
    """From one result to the next, with the allowances for heartbeats and for jitter."""

    def time_ms(node: Address) -> float:
        beating = _links(stages, node) * costs.machines[node].message_ms / costs.fleet.heartbeat_ms
        return max(*busy[node], busy[node].processor / (1 - min(beating, _MAX_BEATING)), 1e-6)

    busiest = {max(stage.nodes, key=lambda node: max(busy[node])) for stage in stages}
    times = [time_ms(node) for node in busiest]
    crowding: float = sum((time / max(times)) ** _SHARPNESS for time in times)
    return max(times) * math.pow(crowding, 1 / _SHARPNESS)


def _links(stages: Layout, node: Address) -> int:
    """Each has a heartbeat. Two nodes that send to each other have one each way."""
    callers, called = {INITIALIZER_HOST}, set[Address]()
    for one, other in pairwise(stages[1:-1]):
        callers.update(one.nodes if node in other.nodes else ())
        called.update(other.nodes if node in one.nodes else ())
    return len(callers - {node}) + len(called - {node})


def memory_use(costs: Costs, layout: Layout) -> dict[Address, MemoryUse]:
    held: dict[Address, MemoryUse] = {}
    for stage in layout:
        for replicas, piece in zip(stage.parts, costs.pieces(stage), strict=True):
            for node in replicas:
                held[node] = held.get(node, MemoryUse()).plus(piece.need, costs.queue_bytes(stage))
    return held


def running_ms(costs: Costs, stage: Stage, lean: set[Address] | frozenset[Address]) -> float:
    """For a frame alone: until the slowest part is done, on a replica."""
    alone = stage if stage.batch == 1 else replace(stage, batch=1)
    return max(
        _mean_ms([costs.compute_ms(alone, piece, node, node in lean) for node in replicas])
        for replicas, piece in zip(stage.parts, costs.pieces(stage), strict=True)
    )


def crossing_ms(costs: Costs, before: Stage, after: Stage, codec: Codec) -> float:
    """For a frame alone: encoding, the busiest link, and decoding follow each other."""
    senders, receivers = costs.traffic(before, after, codec)
    out, into = [*map(_mean, senders)], [*map(_mean, receivers)]
    wire = max(max(each.out_ms for each in out), max(each.in_ms for each in into))
    delay = max(costs.machines[node].round_trip_ms for node in (*before.nodes, *after.nodes)) / 2
    handling = max(each.send_ms for each in out) + max(each.receive_ms for each in into)
    return handling + (wire + delay if wire else 0)


def _mean_ms(times: list[float]) -> float:
    """Replicas get frames in proportion to their speeds."""
    return times[0] if len(times) == 1 else len(times) / sum(1 / max(t, 1e-9) for t in times)


def _mean(replicas: dict[Address, Traffic]) -> Traffic:
    if len(replicas) == 1:
        return next(iter(replicas.values()))
    columns = zip(*(vars(each).values() for each in replicas.values()), strict=True)
    return Traffic(*(sum(column) / len(replicas) for column in columns))


def _parts(costs: Costs, stages: Layout, lean: set[Address]) -> list[dict[Address, Busy]]:
    """For each part, what a frame costs the replica that gets it."""
    cuts = [costs.traffic(one, other, one.codec) for one, other in pairwise(stages)]
    fed, collected = cuts[0][0][0][INITIALIZER_HOST], cuts[-1][1][0][INITIALIZER_HOST]
    parts = [
        {INITIALIZER_HOST: Busy(fed.send_ms + collected.receive_ms, collected.in_ms, fed.out_ms)}
    ]
    for stage, ((_, into), (out, _)) in zip(stages[1:-1], pairwise(cuts), strict=True):
        for piece, received, sent in zip(costs.pieces(stage), into, out, strict=True):
            parts.append({})
            for node in received:
                compute = costs.compute_ms(stage, piece, node, node in lean)
                processor = received[node].receive_ms + compute + sent[node].send_ms
                parts[-1][node] = Busy(processor, received[node].in_ms, sent[node].out_ms)
    return parts


def _balanced(parts: list[dict[Address, Busy]]) -> dict[Address, Busy]:
    """Replicas share their frames so that they are equally busy, as the dispatcher has them do."""
    weights = [{node: 1 / max(*busy, 1e-9) for node, busy in part.items()} for part in parts]
    totals = _totals(parts, weights)
    has_shared_nodes = len(totals) < sum(map(len, parts))
    for _ in range(_BALANCING_ROUNDS if has_shared_nodes else 0):
        for shares in weights:
            lightest = min(max(*totals[node], 1e-9) for node in shares)
            for node in shares:
                shares[node] *= lightest / max(*totals[node], 1e-9)
        totals = _totals(parts, weights)
    return totals


def _totals(
    parts: list[dict[Address, Busy]], weights: list[dict[Address, float]]
) -> dict[Address, Busy]:
    totals: dict[Address, Busy] = defaultdict(Busy)
    for part, shares in zip(parts, weights, strict=True):
        whole = sum(shares.values())
        for node, (processor, incoming, outgoing) in part.items():
            share, so_far = shares[node] / whole, totals[node]
            totals[node] = Busy(
                so_far.processor + processor * share,
                so_far.incoming + incoming * share,
                so_far.outgoing + outgoing * share,
            )
    return dict(totals)
