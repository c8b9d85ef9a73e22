"""Fewer cuts to search among, for a long model."""

from bisect import bisect_right
from collections.abc import Collection

from ..costs.parts import Costs


def thinned(costs: Costs, most: int, keep: Collection[int] = ()) -> list[int]:
    """In each run of layers with a like share of the time and weights, the cut that sends least."""
    chain = costs.chain
    if len(chain.cuts) <= most:
        return chain.cuts
    times = costs.time_before(next(iter(costs.fleet.nodes.values())), False, 1)
    weights = chain.weights_before

    def progress(cut: int) -> float:
        return (2 * times[cut] / (times[-1] or 1) + weights[cut] / (weights[-1] or 1)) / 3

    marks = [number / most for number in range(1, most)]
    best: dict[int, int] = {}
    for cut in chain.cuts[1:-1]:
        run = bisect_right(marks, progress(cut))
        if run not in best or chain.sent(cut) <= chain.sent(best[run]):
            best[run] = cut
    return sorted({0, *best.values(), *keep, len(chain)})


def heaviest_shardable(costs: Costs, starts: Collection[int], most: int) -> list[int]:
    return sorted(
        sorted(starts, key=lambda start: -costs.chain.sharded_layer(start).weights)[:most]
    )
