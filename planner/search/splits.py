"""The ways in which a stage's nodes divide its work: replicas, shards and tiles.

Shards of a large dense layer have little to compute, so nodes that do nothing else are wasted.
Some layouts therefore let a node serve in several stages.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from ...core.values import Address
from ...engine.memory import Need
from ..costs.facts import Group, Layout, Stage
from ..costs.forecast import MemoryUse, memory_use
from ..costs.parts import Costs
from .cuts import heaviest_shardable

MAX_PARTS = 16
"""Of one role. Beyond that, the copies of its input cost more than further nodes give."""

USUAL_PARTS = (2, 3, 4, 6, 8, 12, MAX_PARTS)

_STEPS = 1000

_MAX_SHARDED = 3


def replicated(costs: Costs, stage: Stage, nodes: Iterable[Address]) -> Stage | None:
    """On those of the nodes that have room for it. None if there are none."""
    least = costs.pieces(stage)[0].need.lean + costs.queue_bytes(stage)
    able = tuple(node for node in nodes if costs.machines[node].room >= least)
    return replace(stage, parts=(able,)) if able else None


def sharded(costs: Costs, start: int, nodes: Group, batch: int = 1) -> Stage | None:
    """Shares follow the nodes' speeds, as far as their memory allows. None if it cannot be."""
    chain, stop = costs.chain, costs.chain.shardable[start]
    if not 1 < len(nodes) <= min(chain.sharded_layer(start).units, MAX_PARTS):
        return None
    weights = max(chain.weights(start, stop), 1)
    fixed = batch * (Need(0, costs.held(start, stop)).lean + chain.frame_bytes(start, stop))
    # Less a margin for the rounding of the shares.
    most = [(costs.machines[node].room - fixed) / weights * 0.99 for node in nodes]
    if min(most) <= 0 or sum(most) < 1:
        return None
    shares = _within(_speeds(costs, start, stop, nodes), most)
    parts = tuple((node,) for node in nodes)
    return Stage(start, stop, parts, "shards", _rounded(shares), batch=batch)


def tiled(costs: Costs, start: int, stop: int, nodes: Group) -> Stage | None:
    chain = costs.chain
    if stop > chain.tileable or not 1 < len(nodes) <= min(chain.layers[stop - 1].rows, MAX_PARTS):
        return None
    # By the whole model's speed, so that tiles of neighbouring roles line up.
    shares = _rounded(_speeds(costs, 0, len(chain), nodes))
    return Stage(start, stop, tuple((node,) for node in nodes), "tiles", shares)


def _speeds(costs: Costs, start: int, stop: int, nodes: Group) -> list[float]:
    times = (costs.time_before(costs.machines[node], False, 1) for node in nodes)
    return [1 / max(before[stop] - before[start], 1e-6) for before in times]


def _within(wanted: list[float], most: list[float]) -> list[float]:
    """Shares of 1 in these proportions. What one cannot take goes to the others."""
    shares, left, weight = [0.0] * len(wanted), 1.0, sum(wanted)
    for index in sorted(range(len(wanted)), key=lambda i: most[i] / wanted[i]):
        shares[index] = min(left * wanted[index] / max(weight, wanted[index]), most[index])
        left, weight = left - shares[index], weight - wanted[index]
    return shares


def _rounded(shares: list[float]) -> tuple[float, ...]:
    """As they are written in the file: the largest is 1."""
    return tuple(max(round(share / max(shares) * _STEPS), 1) / _STEPS for share in shares)


def sharded_on_all_nodes(costs: Costs) -> Iterator[Layout]:
    """The heaviest layers as shards on all nodes, and the rest as replicas wherever they fit."""
    chain, machines = costs.chain, costs.fleet.nodes
    roomiest = tuple(sorted(machines, key=lambda node: -machines[node].room))[:MAX_PARTS]
    for count in range(1, min(len(chain.shardable), _MAX_SHARDED) + 1):
        starts = heaviest_shardable(costs, chain.shardable, count)
        shards = [stage for start in starts if (stage := sharded(costs, start, roomiest))]
        ends = [0, *(cut for stage in shards for cut in (stage.start, stage.stop)), len(chain)]
        rest = [Stage(a, b, ((),)) for a, b in zip(ends[::2], ends[1::2], strict=True) if a < b]
        layout = tuple(sorted([*shards, *rest], key=lambda stage: stage.start))
        # The lighter ones get a node each first, or the heaviest would leave them no room.
        lightest_first = sorted(rest, key=lambda stage: _time_ms(costs, stage))
        for stage in lightest_first:
            layout = _with_replicas(costs, layout, stage, stage is lightest_first[-1])
        if shards and all(stage.nodes for stage in layout):
            yield layout


def with_heaviest_replicated(costs: Costs, layout: Layout) -> Iterator[Layout]:
    """The stage with most to compute, on every node that has room for it too."""
    if whole := [stage for stage in layout if stage.split == "nodes"]:
        yield _with_replicas(costs, layout, max(whole, key=lambda s: _time_ms(costs, s)), True)


def _with_replicas(costs: Costs, layout: Layout, stage: Stage, on_all: bool) -> Layout:
    held = memory_use(costs, layout)
    need, queue = costs.pieces(stage)[0].need, costs.queue_bytes(stage)
    left = {
        node: machine.room - held.get(node, MemoryUse()).plus(need, queue).least
        for node, machine in costs.fleet.nodes.items()
        if node not in stage.nodes
    }
    able = [node for node in left if left[node] >= 0]
    if not on_all:
        able = sorted(able, key=lambda node: -left[node])[:1]
    wider = replace(stage, parts=((*stage.nodes, *able),))
    return tuple(wider if each == stage else each for each in layout)


def _time_ms(costs: Costs, stage: Stage) -> float:
    before = costs.time_before(next(iter(costs.fleet.nodes.values())), False, 1)
    return before[stage.stop] - before[stage.start]
