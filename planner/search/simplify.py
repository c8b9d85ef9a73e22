"""Taking out of a layout the nodes, stages, batches and codecs that gain too little."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import harmonic_mean

from ...core.values import Address, Codec
from ..costs.facts import Goal, Layout, Stage, nodes_of
from ..costs.forecast import Forecast, forecast
from ..costs.parts import Costs, link_ms
from .splits import replicated

STRAGGLER = 6
"""Results leave in order, so a replica that is this many times slower holds the others up."""

WORTH_A_CODEC = 1.02
_WORTH_A_STAGE = 1.01
_WORTH_A_BATCH = 1.2
"""A batch multiplies the latency."""

_AS_FAST = 0.999


def merit(seen: Forecast, goal: Goal) -> float:
    return seen.fits * (seen.fps if goal == "throughput" else 1 / max(seen.latency_ms, 1e-9))


def simplified(costs: Costs, layout: Layout, goal: Goal, codecs: Sequence[Codec]) -> Layout:
    layout = _without_stragglers(costs, layout)
    if goal == "throughput":
        layout = _with_fewer_stages(costs, layout)
    for plainer, worth in ((_unbatched, _WORTH_A_BATCH), (_milder, WORTH_A_CODEC)):
        least = merit(forecast(costs, layout), goal) / worth
        for index in range(len(layout)):
            for stage in plainer(layout[index], codecs):
                changed = (*layout[:index], stage, *layout[index + 1 :])
                if merit(forecast(costs, changed), goal) >= least:
                    layout = changed
                    break
    return layout


def nodes_in_reserve(costs: Costs, layout: Layout) -> int:
    """How many replicas could go at no cost. Plans keep them, as forecasts err and nodes fail."""
    before, least = len(nodes_of(layout)), forecast(costs, layout).fps * _AS_FAST

    def with_first(index: int, count: int) -> Layout:
        stage = replace(layout[index], parts=(layout[index].nodes[:count],))
        return (*layout[:index], stage, *layout[index + 1 :])

    for index in (n for n, stage in enumerate(layout) if stage.split == "nodes"):
        fewest = 1 + bisect_left(
            range(1, len(layout[index].nodes)),
            True,
            key=lambda count: forecast(costs, with_first(index, count)).fps >= least,
        )
        layout = with_first(index, fewest)
    return before - len(nodes_of(layout))


def _with_fewer_stages(costs: Costs, layout: Layout) -> Layout:
    """Where the bottleneck is elsewhere, a cut only adds delay and a way to fail."""
    least, index = forecast(costs, layout).fps / _WORTH_A_STAGE, 0
    while index + 1 < len(layout):
        if stage := _merged(costs, *layout[index : index + 2]):
            shorter = _without_stragglers(costs, (*layout[:index], stage, *layout[index + 2 :]))
            if merit(forecast(costs, shorter), "throughput") >= least:
                layout = shorter
                continue
        index += 1
    return layout


def _merged(costs: Costs, one: Stage, other: Stage) -> Stage | None:
    if one.split != "nodes" or other.split != "nodes":
        return None
    stage = replace(other, start=one.start, batch=min(one.batch, other.batch))
    return replicated(costs, stage, nodes_of((one, other)))


def _without_stragglers(costs: Costs, layout: Layout) -> Layout:
    def without(index: int, stage: Stage) -> Stage:
        if stage.split != "nodes" or len(stage.nodes) == 1:
            return stage
        times = {node: time_ms(index, node) for node in stage.nodes}
        usual = harmonic_mean(times.values())
        return replace(stage, parts=(tuple(n for n in times if times[n] < STRAGGLER * usual),))

    def time_ms(index: int, node: Address) -> float:
        stage, machine = layout[index], costs.machines[node]
        piece, codec = costs.pieces(stage)[0], layout[index - 1].codec if index else "none"
        size = max(costs.chain.sent(stage.start, codec), costs.chain.sent(stage.stop, stage.codec))
        compute = costs.compute_ms(stage, piece, node, piece.need.fast > machine.room)
        return max(compute + machine.message_ms, link_ms(machine, float(size)), 1e-9)

    return tuple(without(index, stage) for index, stage in enumerate(layout))


def _unbatched(stage: Stage, _: Sequence[Codec]) -> Iterator[Stage]:
    if stage.batch > 1:
        yield replace(stage, batch=1)


def _milder(stage: Stage, codecs: Sequence[Codec]) -> Iterator[Stage]:
    return (replace(stage, codec=codec) for codec in codecs[: codecs.index(stage.codec)])
