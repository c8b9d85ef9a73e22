"""Layouts in which a node serves in several stages, for a model whose weights are the trouble.

Shards of a large dense layer have little to compute, so nodes that do nothing else are wasted.
"""

from collections.abc import Iterator
from dataclasses import replace

from ..costs.facts import Layout, Stage
from ..costs.forecast import MemoryUse, memory_use
from ..costs.parts import Costs
from .cuts import heaviest_shardable
from .splits import MAX_PARTS, sharded

_MAX_SHARDED = 3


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
