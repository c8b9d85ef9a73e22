"""The rates of all the stages that a group of nodes could run: forecast.py, in bulk."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from ...core.values import Array, Codec
from ...engine.memory import Need
from ..costs.facts import Group, Machine, Stage
from ..costs.parts import INITIALIZER_HOST, Costs, handling_ms, link_ms
from .splits import sharded

_CACHED_BYTES = 200e6


class Boundary(NamedTuple):
    cut: int
    codec: Codec
    copies: int = 1


def _most_between(cuts: Sequence[int], of: Callable[[int, int], int]) -> Array:
    runs = np.array([0, *map(of, cuts, cuts[1:])], float)
    return np.maximum.accumulate(np.triu(np.tile(runs, (len(cuts), 1)), 1), axis=1)


class Table:
    """The rate of a stage between any two boundaries, in frames a millisecond."""

    def __init__(
        self,
        costs: Costs,
        cuts: Sequence[int],
        shards: Mapping[int, Sequence[int]],
        codecs: Sequence[Codec],
        batches: Sequence[int],
    ) -> None:
        """`shards` has the counts of them to try, by the cut before their layer."""
        self._costs, self._batches, self._shards, chain = costs, batches, shards, costs.chain
        self.boundaries = [
            Boundary(cut, codec, copies)
            for cut in cuts
            for codec in (codecs if 0 < cut < len(chain) else codecs[:1])
            for copies in (1, *shards.get(cut, ()))
        ]
        self._cuts = np.array([boundary.cut for boundary in self.boundaries])
        self._copies = np.array([boundary.copies for boundary in self.boundaries], float)
        self._plain = np.array([chain.sent(boundary.cut) for boundary in self.boundaries], float)
        self._packed = np.array([chain.sent(*boundary[:2]) for boundary in self.boundaries], float)
        self._messages = np.array(
            [chain.messages(boundary.cut) for boundary in self.boundaries], float
        )
        self._at = np.searchsorted(cuts, self._cuts)
        self._all_cuts = np.array(cuts)
        weights = np.array(chain.weights_before, float)[self._all_cuts]
        self._weights = weights - weights[:, None]
        self._held, self._largest = (_most_between(cuts, of) for of in (costs.held, costs.largest))
        kept = max(int(_CACHED_BYTES / 4 / len(self.boundaries) ** 2 / len(batches) / 2), 2)
        self._alone = lru_cache(kept)(self._rates_alone)
        self._together = lru_cache(kept)(self._rates_together)
        self._ends = cache(self._costs_at_boundaries)
        self._sharded = cache(self._rates_as_shards)

    def first_rates(self) -> Array:
        """What the initializer can send to each boundary at the model's start."""
        receive, _, send, out = self._ends(self._costs.machines[INITIALIZER_HOST])
        rates: Array = (self._cuts == 0) / np.maximum(np.maximum(send + receive[-1], out), 1e-9)
        # Every layout bears the cost of one copy, so it must not hide which of them is best.
        rates[0] = np.inf
        return rates

    def rates(self, nodes: Group) -> Array:
        """By batch size, first boundary and last boundary."""
        machines = tuple(self._costs.machines[node] for node in nodes)
        rates = self._together(machines)
        if starts := [start for start, counts in self._shards.items() if len(nodes) in counts]:
            rates = rates.copy()
            for start in starts:
                for batch, size in enumerate(self._batches):
                    if found := self._sharded(nodes, start, size):
                        rates[batch][found[0]] = found[1]
        return rates

    def stage(self, nodes: Group, first: int, last: int) -> Stage:
        start, stop, rates = self.boundaries[first], self.boundaries[last], self.rates(nodes)
        batch = self._batches[int(rates[:, first, last].argmax())]
        if start.copies > 1 and (shards := sharded(self._costs, start.cut, nodes, batch)):
            return replace(shards, codec=stop.codec)
        number = self._batches.index(batch)
        able = (n for n in nodes if self._alone(self._costs.machines[n])[number, first, last])
        return Stage(start.cut, stop.cut, (tuple(able),), codec=stop.codec, batch=batch)

    def _costs_at_boundaries(self, machine: Machine) -> tuple[Array, Array, Array, Array]:
        """To receive, on the processor and the link; and to send, likewise."""
        encode, decode = np.array([machine.codec(boundary.codec) for boundary in self.boundaries]).T
        handling = handling_ms(machine, self._messages, self._packed)
        link = link_ms(machine, self._packed)
        send = encode * self._plain / 1e6 + handling * self._copies
        return decode * self._plain / 1e6 + handling, link, send, link * self._copies

    def _rates_alone(self, machine: Machine) -> Array:
        receive, into, send, out = self._ends(machine)
        overhead, link = receive[:, None] + send, np.maximum(into[:, None], out)
        rates = []
        for batch in self._batches:
            time = self._compute_ms(machine, batch)[np.ix_(self._at, self._at)]
            rates.append(1 / np.maximum(np.maximum(time + overhead, link), 1e-9))
        as_replicas: Array = np.array(rates, np.float32) * (self._copies == 1)[:, None]
        return as_replicas

    def _compute_ms(self, machine: Machine, batch: int) -> Array:
        """Between any two cuts. Infinite for what does not fit."""
        cuts, chain = self._all_cuts, self._costs.chain
        need = Need(self._weights, self._held * batch, self._largest)  # type: ignore[arg-type]  # Many at once.
        arriving, sent = (
            np.array([*map(f, cuts.tolist())]) for f in (chain.arriving_bytes, chain.sent)
        )
        queue = batch * (arriving[:, None] + sent)
        fast, lean = (
            np.array(self._costs.time_before(machine, mode, batch))[cuts] for mode in (False, True)
        )
        time = np.where(need.fast > machine.room, lean - lean[:, None], fast - fast[:, None])
        fits = (need.lean + queue <= machine.room) & (cuts > cuts[:, None])
        return np.where(fits, time, np.inf)

    def _rates_together(self, machines: tuple[Machine, ...]) -> Array:
        if len(machines) == 1:
            return self._alone(machines[0])
        # Groups mostly come as the one before with another node, so the first sum is cached.
        total: Array = self._together(machines[:-1]) + self._alone(machines[-1])
        return total

    def _rates_as_shards(
        self, nodes: Group, start: int, batch: int
    ) -> tuple[tuple[Array, ...], Array] | None:
        costs = self._costs
        if (stage := sharded(costs, start, nodes, batch)) is None:
            return None
        first = np.flatnonzero((self._cuts == start) & (self._copies == len(nodes)))
        last = np.flatnonzero(self._cuts == stage.stop)
        slowest = np.full((len(first), len(last)), 1e-9)
        for node, piece in zip(nodes, costs.pieces(stage), strict=True):
            machine = costs.machines[node]
            receive, into, send, out = self._ends(machine)
            # A shard sends a share of the bytes, but as many messages.
            messages = machine.message_ms * (self._messages * self._copies)[last]
            time = costs.compute_ms(stage, piece, node, piece.need.fast > machine.room)
            time += receive[first, None] + (send[last] - messages) * piece.share + messages
            link = np.maximum(into[first, None], out[last] * piece.share)
            slowest = np.maximum(slowest, np.maximum(time, link))
        return np.ix_(first, last), 1 / slowest
