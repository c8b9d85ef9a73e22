"""The most frames a second, with each node in one stage: by all ways, or by the likely ones.

A pipeline is as fast as its slowest stage, and a stage's rate depends only on its nodes and on
its two *boundaries*: the cut, the codec there, and how many shards want a copy. So the best way to
reach a boundary with certain nodes taken is all that must be remembered. Given every cut and every
way to take nodes, that is exact.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from math import sqrt

import numpy as np

from ...core.values import Array, Codec
from ..costs.facts import Layout, Stage, nodes_of
from ..costs.forecast import forecast
from ..costs.parts import Costs
from .cuts import heaviest_shardable, thinned
from .groups import Move, count_every_way, every_way, in_order, in_turn, promising_orders, regrouped
from .rates import Table
from .splits import MAX_PARTS, USUAL_PARTS

_WORK = 3e8
"""Moves times pairs of boundaries, for one pass: about a second."""

_MAX_MOVES = 7000
_MAX_BOUNDARIES = 600
_MIN_CUTS = 24
_MAX_SHARDABLE = 4


def pipeline(costs: Costs, codecs: Sequence[Codec], batches: Sequence[int]) -> Layout | None:
    """The most frames a second with each node in one stage."""
    fleet = costs.fleet
    if count_every_way(fleet) <= _MAX_MOVES:
        shards = _shard_counts(costs, max(batches), _MAX_SHARDABLE, range(2, MAX_PARTS + 1))
        return _among(costs, [list(every_way(fleet))], shards, codecs, batches)
    shards = _shard_counts(costs, 1, _MAX_SHARDABLE // 2, USUAL_PARTS)
    ways = [list(in_order(order)) for order in promising_orders(fleet)]
    if not (likely := _among(costs, ways, shards, codecs, batches)):
        return None
    keep = [*_ends(costs, shards), *(stage.stop for stage in likely)]
    table = Table(costs, thinned(costs, _MIN_CUTS, keep), shards, _extremes(codecs), batches)
    unused = tuple(node for node in fleet.nodes if node not in nodes_of(likely))
    groups = regrouped(table, [*(stage.nodes for stage in likely), *filter(None, [unused])])
    better = _best_path(table, in_turn(groups))
    return _fastest_of(costs, [likely, better and _recut(costs, better, codecs, batches)])


def _best_path(table: Table, moves: Iterable[Move]) -> Layout | None:
    """`moves` come in the order of the states that they start from."""
    best = {0: table.first_rates().astype(np.float32)}
    came: dict[int, list[Move]] = {}
    for before, onward in groupby(moves, key=lambda move: move.before):
        reached = np.flatnonzero(best.get(before, ()))
        for move in onward if len(reached) else ():
            rates = _onward(table, best[before], reached, move).max(axis=0)
            best[move.after] = np.maximum(best.get(move.after, rates), rates)
            came.setdefault(move.after, []).append(move)
    state = max(sorted(best), key=lambda state: best[state][-1])
    if not best[state][-1]:
        return None
    stages, boundary = [], len(table.boundaries) - 1
    while state:
        for move in came[state]:
            reached = np.flatnonzero(best[move.before])
            rates = _onward(table, best[move.before], reached, move)[:, boundary]
            if rates.max() >= best[state][boundary]:
                break
        first = int(reached[rates.argmax()])
        stages.append(table.stage(move.nodes, first, boundary))
        state, boundary = move.before, first
    return tuple(reversed(stages))


def _onward(table: Table, best: Array, reached: Array, move: Move) -> Array:
    rates: Array = table.rates(move.nodes)[:, reached].max(axis=0)
    return np.minimum(rates, best[reached, None], out=rates)


def _among(
    costs: Costs,
    ways: Sequence[Sequence[Move]],
    shards: Mapping[int, Sequence[int]],
    codecs: Sequence[Codec],
    batches: Sequence[int],
) -> Layout | None:
    chain = costs.chain
    boundaries = min(sqrt(_WORK / sum(map(len, ways)) / len(batches)), _MAX_BOUNDARIES)
    if len(chain.cuts) <= max(boundaries / len(codecs), _MIN_CUTS):
        table = Table(costs, chain.cuts, shards, codecs, batches)
        return _fastest_of(costs, (_best_path(table, moves) for moves in ways))

    # First the groups of nodes, with few cuts and codecs. Then those, with the groups settled.
    extremes, keep = _extremes(codecs), _ends(costs, shards)
    cuts = thinned(costs, max(int(boundaries / len(extremes)), _MIN_CUTS), keep)
    table = Table(costs, cuts, shards, extremes, batches)
    if rough := _fastest_of(costs, (_best_path(table, moves) for moves in ways)):
        return _recut(costs, rough, codecs, batches)
    # Few cuts may be too few to fill small nodes.
    table = Table(
        costs, thinned(costs, _MAX_BOUNDARIES // len(codecs), keep), shards, codecs, batches
    )
    return _best_path(table, in_turn((node,) for node in costs.fleet.nodes))


def _recut(
    costs: Costs, rough: Layout, codecs: Sequence[Codec], batches: Sequence[int]
) -> Layout | None:
    """The same groups of nodes, with many more cuts and every codec."""
    cuts = thinned(costs, _MAX_BOUNDARIES // len(codecs), [stage.stop for stage in rough])
    shards = {stage.start: [len(stage.parts)] for stage in rough if stage.split == "shards"}
    table = Table(costs, cuts, shards, codecs, batches)
    return _fastest_of(costs, [rough, _best_path(table, in_turn(s.nodes for s in rough))])


def _extremes(codecs: Sequence[Codec]) -> list[Codec]:
    return list(dict.fromkeys([codecs[0], codecs[-1]]))


def _ends(costs: Costs, shards: Mapping[int, Sequence[int]]) -> list[int]:
    return [*shards, *(costs.chain.shardable[start] for start in shards)]


def _shard_counts(
    costs: Costs, batch: int, max_layers: int, counts: Sequence[int]
) -> dict[int, list[int]]:
    starts = heaviest_shardable(costs, _worth_sharding(costs, batch), max_layers)
    return {start: [n for n in counts if n <= len(costs.fleet.nodes)] for start in starts}


def _worth_sharding(costs: Costs, batch: int) -> list[int]:
    """Where every node could run the layer loaded fast, replicas are faster than shards."""
    poorest = min(machine.room for machine in costs.fleet.nodes.values())
    stages = [Stage(*ends, ((),), batch=batch) for ends in costs.chain.shardable.items()]
    return [
        s.start for s in stages if costs.pieces(s)[0].need.fast + costs.queue_bytes(s) > poorest
    ]


def _fastest_of(costs: Costs, layouts: Iterable[Layout | None]) -> Layout | None:
    def merit(layout: Layout) -> tuple[float, int]:
        return forecast(costs, layout).fps, -len(nodes_of(layout))

    return max(filter(None, layouts), key=merit, default=None)
