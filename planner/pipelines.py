"""Fitting the search for throughput to the size of the case: all ways, or the likely ones."""

from collections.abc import Iterable, Sequence
from math import sqrt

from ..values import Codec
from . import pools
from .costs import Costs
from .forecast import forecast
from .layout import Layout, Stage, nodes_of
from .rates import Table
from .splitting import MOST_PARTS, USUAL_PARTS
from .thinning import heaviest_shardable, thinned
from .throughput import fastest

_WORK = 3e8
"""Moves times pairs of joints, for one pass: about a second."""

_MOST_MOVES = 7000
_MOST_JOINTS = 600
_FEWEST_CUTS = 24
_MOST_SHARDABLE = 4


def pipeline(costs: Costs, codecs: Sequence[Codec], batches: Sequence[int]) -> Layout | None:
    """The most frames a second with each node in one stage."""
    chain, fleet = costs.chain, costs.fleet
    if pools.count_every_way(fleet) <= _MOST_MOVES:
        ways = [list(pools.every_way(fleet))]
        starts = heaviest_shardable(costs, _worth_sharding(costs, max(batches)), _MOST_SHARDABLE)
        counts: Sequence[int] = range(2, MOST_PARTS + 1)
    else:
        ways = [list(pools.in_order(order)) for order in pools.promising_orders(fleet)]
        starts = heaviest_shardable(costs, _worth_sharding(costs, 1), _MOST_SHARDABLE // 2)
        counts = USUAL_PARTS
    shards = {start: [n for n in counts if n <= len(fleet.nodes)] for start in starts}
    keep = [*starts, *(chain.shardable[start] for start in starts)]
    joints = min(sqrt(_WORK / sum(map(len, ways)) / len(batches)), _MOST_JOINTS)
    if len(chain.cuts) <= max(joints / len(codecs), _FEWEST_CUTS):
        table = Table(costs, chain.cuts, shards, codecs, batches)
        return _fastest_of(costs, (fastest(table, moves) for moves in ways))

    # First the groups of nodes, with few cuts and codecs. Then those, with the groups settled.
    extremes = list(dict.fromkeys([codecs[0], codecs[-1]]))
    cuts = thinned(costs, max(int(joints / len(extremes)), _FEWEST_CUTS), keep)
    table = Table(costs, cuts, shards, extremes, batches)
    if rough := _fastest_of(costs, (fastest(table, moves) for moves in ways)):
        keep += [stage.stop for stage in rough]
        shards = {stage.start: [len(stage.parts)] for stage in rough if stage.split == "shards"}
        groups = [stage.nodes for stage in rough]
    else:  # Few cuts may be too few to fill small nodes.
        groups = [(node,) for node in fleet.nodes]
    table = Table(costs, thinned(costs, _MOST_JOINTS // len(codecs), keep), shards, codecs, batches)
    moves = [pools.Move(number, number + 1, group) for number, group in enumerate(groups)]
    return _fastest_of(costs, [rough, fastest(table, moves)])


def _worth_sharding(costs: Costs, batch: int) -> list[int]:
    """Where every node could run the layer at ease, replicas are faster than shards."""
    poorest = min(machine.room for machine in costs.fleet.nodes.values())
    stages = [Stage(*ends, ((),), batch=batch) for ends in costs.chain.shardable.items()]
    return [
        s.start for s in stages if costs.pieces(s)[0].need.fast + costs.queue_bytes(s) > poorest
    ]


def _fastest_of(costs: Costs, layouts: Iterable[Layout | None]) -> Layout | None:
    def merit(layout: Layout) -> tuple[float, int]:
        return forecast(costs, layout).fps, -len(nodes_of(layout))

    return max(filter(None, layouts), key=merit, default=None)
