"""Choosing a replica of each part for an attempt. No I/O, no threads and no clock."""

from collections import Counter
from collections.abc import Iterable

from ..values import INITIALIZER, Address, Edge, Placement, Route


class Router:
    """Nodes, and the links between them, are down until they are reported up."""

    def __init__(self, placement: Placement, edges: Iterable[Edge]) -> None:
        self.placement = placement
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
        self._turn = [0] * len(placement)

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

    def take(self, route: Route) -> None:
        for part, address in enumerate(route):
            self._unfinished[part, address] += 1
            self._turn[part] = self.placement[part].index(address) + 1

    def give_back(self, route: Route) -> None:
        self._unfinished.subtract(enumerate(route))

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
        """In turn, but a replica with more unfinished frames waits: a faster one gets more."""
        replicas, turn = self.placement[part], self._turn[part]
        in_turn = [a for a in replicas[turn:] + replicas[:turn] if a in self._nodes]
        return sorted(in_turn, key=lambda address: self._unfinished[part, address])
