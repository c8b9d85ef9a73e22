"""Taking out of a layout what does not pay its way."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import harmonic_mean

from ..values import Address, Codec
from .costs import Costs, link_ms
from .forecast import Forecast, forecast
from .layout import Goal, Layout, Stage

STRAGGLER = 6
"""Results leave in order, so a replica that is this many times slower holds the others up."""

_WORTH_A_CODEC = 1.02
_WORTH_A_BATCH = 1.2
"""A batch multiplies the latency."""


def tidied(costs: Costs, layout: Layout, goal: Goal, codecs: Sequence[Codec]) -> Layout:
    def merit(seen: Forecast) -> float:
        return seen.fits * (seen.fps if goal == "throughput" else 1 / max(seen.latency_ms, 1e-9))

    layout = _without_stragglers(costs, layout)
    for plainer, worth in ((_unbatched, _WORTH_A_BATCH), (_milder, _WORTH_A_CODEC)):
        least = merit(forecast(costs, layout)) / worth
        for index in range(len(layout)):
            for stage in plainer(layout[index], codecs):
                changed = (*layout[:index], stage, *layout[index + 1 :])
                if merit(forecast(costs, changed)) >= least:
                    layout = changed
                    break
    return layout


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
