"""Where sequences' state is kept. Each node has room for some, and the initializer shares it out.

A slot outlives its sequence, so that one which begins with the same tokens can go on from there.
It is evicted only when another sequence needs its room.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from ...core.values import Address, Route
from .router import Router

_LONG_START = 128


def shared_length(held: Sequence[int], tokens: Sequence[int]) -> int:
    """The last of `tokens` never counts: only running it gives the next."""
    most = min(len(held), len(tokens) - 1)
    return next((n for n in range(most) if held[n] != tokens[n]), most)


@dataclass(eq=False)
class Slot:
    route: Route
    numbers: tuple[int, ...]
    """By which each part's node knows it."""
    tokens: list[int] = field(default_factory=list)
    """Those that every part is known to hold."""
    writers: list[int] = field(default_factory=list)
    """The piece that brought each."""
    is_in_use: bool = True

    def shared_length(self, tokens: Sequence[int]) -> int:
        return shared_length(self.tokens, tokens)

    def is_worth_taking(self, tokens: Sequence[int]) -> bool:
        """A shared greeting is not worth the loss of another conversation."""
        enough = min(len(self.tokens) / 2, len(tokens) - 1, _LONG_START)
        return self.shared_length(tokens) >= max(enough, 1)


class Slots:
    """Those of one deployment."""

    def __init__(self, router: Router, capacity: Callable[[Address], int]) -> None:
        self._router = router
        self._capacity = capacity
        self._slots: list[Slot] = []
        """The least recently used first."""

    def claim(self, tokens: Sequence[int]) -> Slot | None:
        """One that holds the start of these tokens, or nothing. None if a sequence must wait."""
        idle = [s for s in self._slots if not s.is_in_use and self._router.works(s.route)]
        best = max(idle, key=lambda slot: slot.shared_length(tokens), default=None)
        if best is None or not best.is_worth_taking(tokens):
            route = self._route()
            if route and (new := self._new(route, may_evict=False)):
                return new
            if not idle:
                return self._new(route, may_evict=True) if route else None
            best = idle[0]
        shared = best.shared_length(tokens)
        del best.tokens[shared:], best.writers[shared:]
        best.is_in_use = True
        return best

    def positions_held(self, part: int, address: Address) -> int:
        return sum(len(slot.tokens) for slot in self._slots if slot.route[part] == address)

    def release(self, slot: Slot) -> None:
        """Its sequence has ended."""
        slot.is_in_use = False
        self._slots.remove(slot)
        self._slots.append(slot)

    def forget(self, slot: Slot) -> None:
        self._slots.remove(slot)

    def forget_idle_on(self, address: Address) -> None:
        self._slots = [slot for slot in self._slots if slot.is_in_use or address not in slot.route]

    def _route(self) -> Route | None:
        self._router.limits = {
            part: {address: self._capacity(address) for address in replicas}
            for part, replicas in enumerate(self._router.placement)
        }
        return self._router.find()

    def _new(self, route: Route, may_evict: bool) -> Slot | None:
        numbers = []
        for part, address in enumerate(route):
            here = [slot for slot in self._slots if slot.route[part] == address]
            free = set(range(self._capacity(address))) - {slot.numbers[part] for slot in here}
            if not free:
                oldest = next((slot for slot in here if not slot.is_in_use), None)
                if oldest is None or not may_evict:
                    return None
                self.forget(oldest)
                free = {oldest.numbers[part]}
            numbers.append(min(free))
        self._slots.append(Slot(route, tuple(numbers)))
        return self._slots[-1]
