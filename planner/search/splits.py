"""The ways in which a stage's nodes divide its work: replicas, shards and tiles."""

from collections.abc import Iterable
from dataclasses import replace

from ...core.values import Address
from ...engine.memory import Need
from ..costs.facts import Group, Stage
from ..costs.parts import QUEUED_FRAMES, Costs

MAX_PARTS = 16
"""Of one role. Beyond that, the copies of its input cost more than further nodes give."""

USUAL_PARTS = (2, 3, 4, 6, 8, 12, MAX_PARTS)

_STEPS = 1000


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
    fixed = batch * (Need(0, costs.held(start, stop)).lean + QUEUED_FRAMES * chain.sent(start))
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
