"""Which frame is sent when, and what is sent again.

    admit -> waiting -> in flight -> finished or failed
                ^           |
                '-----------'   a node or link on its route went down, or a node had no room

Each sending is a new attempt, and only a frame's latest attempt counts. So a frame ends exactly
once, however many of its earlier attempts are still on their way. Events come in as method
calls; `decide` then returns what to do about them.

Each deployment has a router. After a `switch`, frames in flight go on by the earlier one, and its
events name it. Whatever is sent, or sent again, takes the new one.
"""

import heapq
import random
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeAlias

from ...core.values import Address, Attempt, Route
from .router import Router

SHORTEST_PAUSE_S = 0.02
LONGEST_PAUSE_S = 60.0
"""Above the time of the slowest step, which holds its room until it ends."""

PAUSE_GROWTH = 1.25
"""Gentle, or a pipeline that has lost a few times seldom gets another turn against its rival."""

SUSPECT_AFTER_CRASHES = 2
"""Such a frame may be the cause. It travels alone, so that one more crash settles the matter."""

PAUSE_FOR_EACH_CRASH_S = 0.25
"""So that nodes which died together are all known to be down before a frame is sent again. It
would otherwise go to the next of them, and be blamed for that crash too."""


@dataclass(frozen=True)
class Send:
    attempt: Attempt
    route: Route


@dataclass(frozen=True)
class Abandon:
    """Tell this node that the dispatcher's `abandoned` attempts are not wanted."""

    address: Address


@dataclass(frozen=True)
class GiveUp:
    frame: int
    crashed: Address


Action: TypeAlias = Send | Abandon | GiveUp


@dataclass
class _Frame:
    router: Router
    attempts: int = 0
    crashes: int = 0
    route: Route = ()
    lost_at: set[Address] = field(default_factory=set)
    """Where its attempts were lost since it was last blamed. A node's neighbour often reports a
    broken link before the initializer hears of the crash that broke it."""


class Dispatcher:
    def __init__(
        self, router: Router, window: int, chance: Callable[[], float] = random.random
    ) -> None:
        self.router = router
        self.full_window = window
        self.window = window
        self.replayed = 0
        self.route_for: Callable[[int], Route | None] = lambda _: self.router.find()
        """For the frame that is next. A route that it gives is always taken."""
        self._after_refusal = self._after_crash = 0.0
        self._pause = SHORTEST_PAUSE_S
        self._chance = chance
        self._frames: dict[int, _Frame] = {}
        self._next_frame = 0
        self._waiting: list[int] = []
        self._in_flight: dict[int, _Frame] = {}
        self._abandoned: dict[int, int] = {}
        self._finished_since_resize = 0
        self._to_tell: set[Address] = set()
        self._given_up: list[GiveUp] = []

    @property
    def oldest(self) -> int:
        """No frame before this one is wanted any more."""
        return next(iter(self._frames), self._next_frame)

    @property
    def abandoned(self) -> list[Attempt]:
        """The last abandoned attempt of each frame from `oldest` on."""
        return [Attempt(*item) for item in self._abandoned.items() if item[0] >= self.oldest]

    @property
    def paused_until(self) -> float:
        return max(self._after_refusal, self._after_crash)

    @property
    def in_flight(self) -> int:
        return len(self._in_flight)

    @property
    def has_waiting(self) -> bool:
        return bool(self._waiting)

    def is_current(self, attempt: Attempt) -> bool:
        frame = self._in_flight.get(attempt.frame)
        return frame is not None and frame.attempts == attempt.number + 1

    def set_full_window(self, window: int) -> None:
        """One that refusals have narrowed still regrows slowly."""
        is_narrowed = self.window < self.full_window
        self.window, self.full_window = min(self.window, window) if is_narrowed else window, window

    def switch(self, router: Router, window: int) -> None:
        self.router, self.full_window = router, window
        self._resize(window)

    def in_flight_by(self, router: Router) -> int:
        return len(self._routed(router, lambda _: True))

    def admit(self, frame: int) -> None:
        """Frames come in rising order."""
        self._frames[frame] = _Frame(self.router)
        self._next_frame = frame + 1
        heapq.heappush(self._waiting, frame)

    def finished(self, attempt: Attempt, is_early: bool = False) -> bool:
        """False for an attempt that no longer counts, whose result must be discarded.

        If it `is_early`, nodes still work on it, and are told to stop.
        """
        if not self.is_current(attempt):
            return False
        if is_early:
            self._abandon(attempt.frame)
        else:
            frame = self._in_flight.pop(attempt.frame)
            frame.router.give_back(frame.route)
        del self._frames[attempt.frame]
        self._pause = SHORTEST_PAUSE_S
        self._finished_since_resize += 1
        if self.window < self.full_window and self._finished_since_resize >= 4 * self.window:
            self._resize(self.window + 1)
        return True

    def failed(self, attempt: Attempt) -> bool:
        """The frame itself is at fault. False for an attempt that no longer counts."""
        if not self.is_current(attempt):
            return False
        self._abandon(attempt.frame)
        del self._frames[attempt.frame]
        return True

    def cancel(self, frame: int) -> None:
        if frame in self._in_flight:
            self._abandon(frame)
        elif frame in self._frames:
            self._waiting.remove(frame)
            heapq.heapify(self._waiting)
        self._frames.pop(frame, None)
        self._given_up = [each for each in self._given_up if each.frame != frame]

    def refused(self, attempt: Attempt, now: float) -> None:
        if not self.is_current(attempt):
            return
        self._replay(attempt.frame)
        self._resize(max(self.window // 2, 1))
        self._after_refusal = now + self._pause * (0.5 + self._chance())
        # A frame that is refused on its own has met another pipeline, or its own earlier attempt
        # still running. Longer pauses let that drain, and chance keeps rivals out of step.
        if not self._in_flight:
            self._pause = min(PAUSE_GROWTH * self._pause, LONGEST_PAUSE_S)

    def node_up(self, address: Address, router: Router | None = None) -> None:
        (router or self.router).node_up(address)
        self._to_tell.add(address)  # Tensors of abandoned attempts may yet reach it.

    def node_down(
        self, address: Address, *, crashed: bool, now: float = 0.0, router: Router | None = None
    ) -> None:
        router = router or self.router
        router.node_down(address)
        for number in self._routed(router, lambda route: address in route):
            self._frames[number].lost_at.add(address)
            self._replay(number)
        for number in [n for n, frame in self._frames.items() if address in frame.lost_at]:
            self._frames[number].lost_at.remove(address)
            if crashed:
                self._blame(number, address, now)

    def link_up(self, source: Address, target: Address) -> None:
        self.router.link_up(source, target)

    def link_down(self, source: Address, target: Address, router: Router | None = None) -> None:
        router = router or self.router
        router.link_down(source, target)
        for number in self._routed(router, lambda route: router.uses_link(route, source, target)):
            self._frames[number].lost_at.add(target)
            self._replay(number)

    def drop_all(self) -> None:
        for number in list(self._in_flight):
            self._abandon(number)
        self._frames.clear()
        self._waiting.clear()
        self._given_up.clear()

    def decide(self, now: float) -> list[Action]:
        """Call after any event, and again at `paused_until`."""
        actions: list[Action] = [*self._given_up, *map(Abandon, sorted(self._to_tell))]
        self._given_up, self._to_tell = [], set()
        while now >= self.paused_until and self._may_send():
            if (route := self.route_for(self._waiting[0])) is None:
                break
            number = heapq.heappop(self._waiting)
            frame = self._in_flight[number] = self._frames[number]
            actions.append(Send(Attempt(number, frame.attempts), route))
            self.replayed += frame.attempts > 0
            frame.attempts += 1
            frame.route, frame.router = route, self.router
            self.router.take(route)
        return actions

    def _may_send(self) -> bool:
        if not self._waiting or len(self._in_flight) >= self.window:
            return False
        if not self._in_flight:
            return True
        # A suspect in flight is alone, so any one frame in flight tells whether there is one.
        pair = (self._frames[self._waiting[0]], next(iter(self._in_flight.values())))
        return all(frame.crashes < SUSPECT_AFTER_CRASHES for frame in pair)

    def _routed(self, router: Router, matches: Callable[[Route], bool]) -> list[int]:
        frames = self._in_flight.items()
        return [n for n, frame in frames if frame.router is router and matches(frame.route)]

    def _blame(self, number: int, crashed: Address, now: float) -> None:
        frame = self._frames[number]
        frame.crashes += 1
        frame.lost_at.clear()
        if number in self._in_flight:  # It may be a suspect now, and must then travel alone.
            self._replay(number)
        if frame.crashes > SUSPECT_AFTER_CRASHES:
            self.cancel(number)
            self._given_up.append(GiveUp(number, crashed))
        else:
            self._after_crash = max(self._after_crash, now + frame.crashes * PAUSE_FOR_EACH_CRASH_S)

    def _replay(self, number: int) -> None:
        self._abandon(number)
        heapq.heappush(self._waiting, number)

    def _abandon(self, number: int) -> None:
        frame = self._in_flight.pop(number)
        frame.router.give_back(frame.route)
        self._abandoned = {**dict(self.abandoned), number: frame.attempts - 1}
        self._to_tell.update(frame.route)

    def _resize(self, window: int) -> None:
        self.window, self._finished_since_resize = window, 0
