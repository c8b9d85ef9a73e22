"""The shortest time for one frame. A node may serve in many stages, as they follow each other.

Layouts grow a stage at a time. A beam keeps the best few that reach each cut. For a small case,
all that could still beat the beam's result are then tried, which is exact.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import accumulate, combinations

from ...core.values import Address, Codec
from ..costs.facts import Group, Layout, Stage
from ..costs.forecast import MemoryUse, crossing_ms, running_ms
from ..costs.parts import Costs
from .cuts import heaviest_shardable, thinned
from .splits import USUAL_PARTS, sharded, tiled

_BEAM_CUTS = 20
_BEAM_SHARDABLE = 4
_EXACT_NODES = 4
_EXACT_CUTS = 10
_EXACT_TRIES = 50_000


@dataclass(frozen=True)
class _Partial:
    stages: Layout
    """The first is the initializer's."""
    held: dict[Address, MemoryUse]
    lean: frozenset[Address] = frozenset()
    running_ms: float = 0.0
    crossing_ms: float = 0.0
    fullest: float = 0.0
    """The largest share of its memory that any node has used."""

    @property
    def time_ms(self) -> float:
        return self.running_ms + self.crossing_ms


def quickest(costs: Costs, codecs: Sequence[Codec]) -> Layout | None:
    search = _Search(costs, codecs)
    search.with_a_beam()
    if len(costs.fleet.nodes) <= _EXACT_NODES and len(costs.chain.cuts) <= _EXACT_CUTS:
        search.exhaustively(search.empty)
    return search.best.stages[1:-1] if search.best else None


class _Search:
    def __init__(self, costs: Costs, codecs: Sequence[Codec]) -> None:
        self.best: _Partial | None = None
        self.empty = _Partial((costs.feeding(),), {})
        self._costs, self._chain, self._codecs = costs, costs.chain, codecs
        machines = costs.fleet.nodes
        self._by_speed = tuple(sorted(machines, key=lambda node: machines[node].model_ms))
        by_link = tuple(sorted(self._by_speed, key=lambda node: -machines[node].megabits))
        sizes = {min(size, len(machines)) for size in USUAL_PARTS} - {1}
        self._groups = sorted(
            {self._in_order(order[:size]) for order in (self._by_speed, by_link) for size in sizes}
        )
        self._tries = 0
        times = (map(min, each.layers_ms, each.lean_ms) for each in machines.values())
        on_all = [
            1 / sum(1 / max(time, 1e-9) for time in layer) for layer in zip(*times, strict=True)
        ]
        self._least_after = [*accumulate(reversed(on_all), initial=0.0)][::-1]
        self._crossing = cache(self._best_crossing)

    def with_a_beam(self) -> None:
        chain = self._chain
        starts = heaviest_shardable(self._costs, chain.shardable, _BEAM_SHARDABLE)
        keep = [*starts, *(chain.shardable[start] for start in starts)]
        keep.append(max(cut for cut in chain.cuts if cut <= chain.tileable))
        cuts = thinned(self._costs, _BEAM_CUTS, keep)
        beams: dict[int, list[_Partial]] = {0: [self.empty]}
        for stop in cuts[1:]:
            # For each last group: the quickest, and the one that leaves most room.
            kept: dict[object, list[_Partial]] = {}
            for start in reversed(cuts[: cuts.index(stop)]):
                shared = list(self._splits(start, stop, self._groups))
                for partial in beams[start]:
                    for stage in (*self._likely_singles(partial, start, stop), *shared):
                        self._keep(kept, partial, stage)
            found = {id(each): each for pair in kept.values() for each in pair}.values()
            beams[stop] = sorted(found, key=lambda partial: partial.time_ms)
        for partial in beams[len(chain)]:
            self._finish(partial)

    def exhaustively(self, partial: _Partial) -> None:
        start, nodes = partial.stages[-1].stop, self._by_speed
        if start == len(self._chain):
            self._finish(partial)
        groups = [g for size in range(2, len(nodes) + 1) for g in combinations(nodes, size)]
        for stop in (cut for cut in reversed(self._chain.cuts) if cut > start):
            singles = (Stage(start, stop, ((node,),)) for node in nodes)
            for stage in (*singles, *self._splits(start, stop, groups)):
                self._tries += 1
                if self._tries > _EXACT_TRIES:
                    return
                longer = self._with_room_for(partial, stage)
                if (
                    longer
                    and self._may_win(longer)
                    and self._may_win(longer := self._joined(longer))
                ):
                    self.exhaustively(longer)

    def _may_win(self, partial: _Partial) -> bool:
        """Even if all nodes shared the rest of the model at no cost."""
        min_ms = partial.time_ms + self._least_after[partial.stages[-1].stop]
        return self.best is None or min_ms < self.best.time_ms

    def _keep(self, kept: dict[object, list[_Partial]], partial: _Partial, stage: Stage) -> None:
        if (longer := self._with_room_for(partial, stage)) is None:
            return
        pair = kept.get((stage.split, stage.parts))
        is_roomier = pair is None or (pair[0].lean and longer.fullest < pair[1].fullest)
        if pair is None:
            kept[stage.split, stage.parts] = [self._joined(longer)] * 2
        elif is_roomier or longer.time_ms < pair[0].time_ms:
            longer = self._joined(longer)
            if longer.time_ms < pair[0].time_ms:
                pair[0] = longer
            if is_roomier or not pair[0].lean:
                pair[1] = longer if is_roomier else pair[0]

    def _likely_singles(self, partial: _Partial, start: int, stop: int) -> Iterator[Stage]:
        """The node that has the frame, and the quickest that have room, loaded fast or lean."""
        machines, sample = self._costs.machines, Stage(start, stop, ((),))
        need, queue = self._costs.pieces(sample)[0].need, self._costs.queue_bytes(sample)
        nodes = [partial.stages[-1].nodes[0]] if start else []
        for node in self._by_speed:
            use = partial.held.get(node, MemoryUse()).plus(need, queue)
            if use.least <= machines[node].room:
                fits_fast = use.fast <= machines[node].room
                if fits_fast or len(nodes) < 2:
                    nodes.append(node)
                if fits_fast:
                    break
        return (Stage(start, stop, ((node,),)) for node in dict.fromkeys(nodes))

    def _splits(self, start: int, stop: int, groups: Sequence[Group]) -> Iterator[Stage]:
        for nodes in groups:
            yield from filter(None, [tiled(self._costs, start, stop, nodes)])
            if self._chain.shardable.get(start) == stop:
                yield from filter(None, [sharded(self._costs, start, nodes)])

    def _with_room_for(self, partial: _Partial, stage: Stage) -> _Partial | None:
        """Without the time of the new cut, which costs more to find."""
        costs, held, fullest = self._costs, dict(partial.held), partial.fullest
        queue, lean = costs.queue_bytes(stage), set(partial.lean)
        for [node], piece in zip(stage.parts, costs.pieces(stage), strict=True):
            use = held[node] = held.get(node, MemoryUse()).plus(piece.need, queue)
            room = costs.machines[node].room
            if use.least > room:
                return None
            fullest = max(fullest, use.least / max(room, 1))
            if use.fast > room:
                lean.add(node)
        stages = (*partial.stages, stage)
        if len(lean) == len(partial.lean):
            running = partial.running_ms + running_ms(costs, stage, lean)
        else:  # A node that turns lean does so for all its parts.
            running = sum(running_ms(costs, each, lean) for each in stages[1:])
        return _Partial(stages, held, frozenset(lean), running, partial.crossing_ms, fullest)

    def _joined(self, partial: _Partial) -> _Partial:
        *earlier, before, after = partial.stages
        # How many layers the stage before has matters only through its last.
        time, codec = self._crossing(replace(before, start=max(before.stop - 1, 0)), after)
        stages = (*earlier, replace(before, codec=codec), after)
        return replace(partial, stages=stages, crossing_ms=partial.crossing_ms + time)

    def _best_crossing(self, before: Stage, after: Stage) -> tuple[float, Codec]:
        codecs = self._codecs if 0 < after.start < len(self._chain) else self._codecs[:1]
        times = [(crossing_ms(self._costs, before, after, codec), codec) for codec in codecs]
        return min(times, key=lambda pair: pair[0])

    def _finish(self, partial: _Partial) -> None:
        whole = self._joined(replace(partial, stages=(*partial.stages, self._costs.collecting())))
        if self.best is None or whole.time_ms < self.best.time_ms:
            self.best = whole

    def _in_order(self, nodes: Group) -> Group:
        return tuple(node for node in self._by_speed if node in nodes)
