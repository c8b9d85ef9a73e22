"""Choosing a replica of each part for an attempt.

Replicas take strict turns, so the jitter of equal machines does not tip the balance. When turns
would leave one idle while another has a queue, they are unequal: for a while, frames then go to
whichever has the fewest unfinished. That says little in a long pipeline, where a frame is mostly
at other parts. So once their times are known to differ, each is given an equal amount of work.
A replica that is at its limit comes last.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping

from ...core.values import INITIALIZER, Address, Edge, Placement, Route

_UNEVEN_ROUNDS = 12


class Router:
    """Nodes, and the links between them, are down until they are reported up."""

    def __init__(self, placement: Placement, edges: Iterable[Edge]) -> None:
        self.placement = placement
        self.limits: Mapping[int, Mapping[Address, int]] = {}
        """By part: the most unfinished frames that its slow replicas should have."""
        self.times: Mapping[int, Mapping[Address, float]] = {}
        """By part, if its replicas are unequal: each one's time for a frame."""
        self._flows = {
            (e.source, e.target) for e in edges if INITIALIZER not in (e.source, e.target)
        }
        parts = range(len(placement))
        self._feeders = [[source for source, target in self._flows if target == p] for p in parts]
        # The earlier choices that still matter once a route has come as far as each part.
        self._relevant = [sorted({s for s, t in self._flows if s < p <= t}) for p in parts]
        self._nodes: set[Address] = set()
        self._links: set[tuple[Address, Address]] = set()
        self._unfinished: Counter[tuple[int, Address]] = Counter()
        self._work: dict[tuple[int, Address], float] = {}
        self._latest = [0.0] * len(placement)
        self._turn = [0] * len(placement)
        self._uneven_routes = [0] * len(placement)

    def node_up(self, address: Address) -> None:
        self._nodes.add(address)

    def node_down(self, address: Address) -> None:
        self._nodes.discard(address)
        self._links = {link for link in self._links if link[0] != address}

    def link_up(self, source: Address, target: Address) -> None:
        self._links.add((source, target))

    def link_down(self, source: Address, target: Address) -> None:
        self._links.discard((source, target))

    def uses_link(self, route: Route, source: Address, target: Address) -> bool:
        return any((route[a], route[b]) == (source, target) for a, b in self._flows)

    def find(self) -> Route | None:
        """The best route that works now."""
        return self._complete((), set())

    def works(self, route: Route) -> bool:
        links = ((route[source], route[target]) for source, target in self._flows)
        return all(at in self._in_turn(part) for part, at in enumerate(route)) and all(
            link in self._links for link in links if link[0] != link[1]
        )

    def take(self, route: Route) -> None:
        for part, address in enumerate(route):
            if self._would_starve(part):
                self._uneven_routes[part] = _UNEVEN_ROUNDS * len(self.placement[part])
            self._uneven_routes[part] = max(self._uneven_routes[part] - 1, 0)
            self._unfinished[part, address] += 1
            if part in self.times:
                self._work[part, address] = self._latest[part] = self._work_with_one_more(
                    part, address
                )
            self._turn[part] = self.placement[part].index(address) + 1

    def give_back(self, route: Route) -> None:
        for replica in enumerate(route):
            self._unfinished[replica] -= 1

    def _complete(self, route: Route, dead_ends: set[tuple[int, Route]]) -> Route | None:
        part = len(route)
        if part == len(self.placement):
            return route
        situation = (part, tuple(route[earlier] for earlier in self._relevant[part]))
        if situation in dead_ends:
            return None
        for address in self._candidates(part):
            feeders = {route[feeder] for feeder in self._feeders[part]} - {address}
            reachable = all((feeder, address) in self._links for feeder in feeders)
            if reachable and (found := self._complete((*route, address), dead_ends)):
                return found
        dead_ends.add(situation)
        return None

    def _candidates(self, part: int) -> list[Address]:
        in_turn = self._in_turn(part)
        if part in self.times:
            self._sort_by_work(part, in_turn)
        elif self._uneven_routes[part] or self._would_starve(part):
            in_turn.sort(key=lambda address: self._unfinished[part, address])
        if limits := self.limits.get(part):
            in_turn.sort(key=lambda at: self._unfinished[part, at] >= limits.get(at, math.inf))
        return in_turn

    def _sort_by_work(self, part: int, replicas: list[Address]) -> None:
        """Times can be wrong, so one with twice its share of the unfinished frames must wait."""
        rates = {address: 1 / self._time(part, address) for address in replicas}
        each = sum(self._unfinished[part, at] for at in replicas) / (sum(rates.values()) or 1)
        replicas.sort(
            key=lambda at: (
                self._unfinished[part, at] > 2 * each * rates[at] + 1,
                self._work_with_one_more(part, at),
            )
        )

    def _work_with_one_more(self, part: int, address: Address) -> float:
        """One that was away does not make up for it."""
        work = self._work.get((part, address), 0) + self._time(part, address)
        return max(work, self._latest[part])

    def _time(self, part: int, address: Address) -> float:
        times = self.times[part]
        return times.get(address) or max(times.values())

    def _in_turn(self, part: int) -> list[Address]:
        replicas, turn = self.placement[part], self._turn[part]
        return [address for address in replicas[turn:] + replicas[:turn] if address in self._nodes]

    def _would_starve(self, part: int) -> bool:
        """Whether the turn is that of a replica with a queue, while another has nothing to do."""
        loads = [self._unfinished[part, address] for address in self._in_turn(part)]
        return 0 in loads and loads[0] > 1
